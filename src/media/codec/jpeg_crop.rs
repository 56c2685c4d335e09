//! Runs the JPEG library's routines on only the blocks under a crop.
//! Its own decoder would process whole rows of blocks.
//!
//! The earlier blocks must be entropy-decoded once, to find where each row starts. Later crops jump to those offsets.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use libjpeg_turbo_rs::decode::bitstream::{BitReader, BitReaderState};
use libjpeg_turbo_rs::decode::entropy::{McuComponentPlan, McuDecoder, resolve_mcu_plan};
use libjpeg_turbo_rs::decode::idct_scaled::{idct_1x1, idct_2x2, idct_4x4};
use libjpeg_turbo_rs::decode::marker::{JpegMetadata, MarkerReader};
use libjpeg_turbo_rs::simd::{self, SimdRoutines};

use crate::decode::Cached;
use crate::media::geometry::{Rect, Size};
use crate::media::pixels::Pixels;
use crate::memory::with_best_instructions;

const BLOCK: usize = 8;
/// The library upsamples narrower images by other rules.
const MIN_WIDTH: usize = 16;

static ROUTINES: LazyLock<SimdRoutines> = LazyLock::new(simd::detect);

/// The decoder's state at the start of each row of MCUs (minimum coded units), as far as the file has been read.
pub(in crate::media) struct RowStarts(Box<[OnceLock<(BitReaderState, McuDecoder)>]>);

impl RowStarts {
    /// For an image of this height.
    pub(super) fn new(height: usize) -> Self {
        Self((0..height.div_ceil(BLOCK)).map(|_| OnceLock::new()).collect())
    }
}

impl Cached for RowStarts {
    fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}

/// One component, within the MCUs under the crop.
struct Plane<'a> {
    pixels: Pixels,
    codes: McuComponentPlan<'a>,
    quantization: &'a [u16; 64],
    /// The component's blocks in one MCU.
    blocks: Size,
    /// The side of a decoded block.
    side: usize,
}

/// The RGB pixels of `part` of the image, after downscaling by `shrink`. They match the library's decoder exactly.
///
/// None unless the file is valid YCbCr with one scan and common subsampling. The library's decoder handles the rest.
#[inline(never)]
pub(super) fn decode(bytes: &[u8], part: Rect, shrink: usize, starts: Option<&RowStarts>) -> Option<Pixels> {
    let mut reader = MarkerReader::new(bytes);
    reader.set_scan_cap(1);
    let file = reader.read_markers().ok()?;
    let luma = luma_blocks(&file)?;
    // When downscaling, 4:2:0 chroma is decoded to blocks of twice the size instead of being upsampled.
    let subsampling = match (shrink, luma.height, luma.width) {
        (1, ..) => luma,
        (_, 1, 1) | (_, 2, 2) => Size { height: 1, width: 1 },
        _ => return None,
    };
    let side = BLOCK / shrink;
    let unit = Size { height: luma.height * side, width: luma.width * side };
    let whole =
        Rect::from(Size { height: file.frame.height.into(), width: file.frame.width.into() }).shrunk(shrink).size;
    let rows = units(part.top..part.bottom(), subsampling.height, unit.height, whole.height);
    let columns = units(part.left..part.right(), subsampling.width, unit.width, whole.width);

    let codes = resolve_mcu_plan(&file.frame, &file.scan, &file.dc_huffman_tables, &file.ac_huffman_tables).ok()?;
    let mut planes = Vec::new();
    for (codes, component) in codes.into_iter().zip(&file.frame.components) {
        let (blocks, side) = match planes.is_empty() {
            true => (luma, side),
            false => (Size { height: 1, width: 1 }, unit.width / subsampling.width),
        };
        let size = Size { height: rows.len() * blocks.height * side, width: columns.len() * blocks.width * side };
        let quantization = &file.quant_tables.get(usize::from(component.quant_table_index))?.as_ref()?.values;
        planes.push(Plane { pixels: Pixels::new(size, 1).ok()?, codes, quantization, blocks, side });
    }
    let scan = Scan {
        bytes: bytes.get(file.entropy_data_offset..)?,
        restart_interval: file.restart_interval.into(),
        units_across: whole.width.div_ceil(unit.width),
        starts: starts.map_or(&[], |starts| &starts.0),
    };
    let window = Rect::between(
        (rows.start * unit.height, columns.start * unit.width),
        (rows.end * unit.height, columns.end * unit.width),
    );
    let visible = Size {
        height: whole.height.min(window.bottom()) - window.top,
        width: whole.width.min(window.right()) - window.left,
    };
    scan.read(&mut planes, rows, columns)?;
    with_best_instructions(
        #[inline(always)]
        || to_rgb(&planes, part.within(window), visible, subsampling),
    )
}

/// The luma blocks in one MCU, if this module supports the file.
fn luma_blocks(file: &JpegMetadata) -> Option<Size> {
    let [luma, blue, red] = &file.frame.components[..] else { return None };
    let ids = [luma.id, blue.id, red.id];
    let is_ycbcr = file.saw_jfif_marker_at_first_sos
        || file.adobe_transform_at_first_sos.map_or(ids == [1, 2, 3], |kind| kind == 1);
    let is_one_scan = file.scans.len() == 1 && file.scan.components.iter().map(|own| own.component_id).eq(ids);
    let [luma, blue, red] = [luma, blue, red].map(|own| (own.vertical_sampling, own.horizontal_sampling));
    let has_common_sampling = matches!(luma, (1, 1) | (1, 2) | (2, 2)) && blue == (1, 1) && red == (1, 1);
    (is_ycbcr && is_one_scan && has_common_sampling && usize::from(file.frame.width) >= MIN_WIDTH)
        .then(|| Size { height: luma.0.into(), width: luma.1.into() })
}

/// The MCUs of length `unit` that cover `pixels`, and the neighbours that subsampled chroma is interpolated from.
fn units(pixels: Range<usize>, subsampling: usize, unit: usize, whole: usize) -> Range<usize> {
    let margin = subsampling - 1;
    pixels.start.saturating_sub(margin) / unit..(pixels.end + margin).min(whole).div_ceil(unit)
}

struct Scan<'a> {
    bytes: &'a [u8],
    /// In MCUs. 0 means no restarts.
    restart_interval: usize,
    units_across: usize,
    starts: &'a [OnceLock<(BitReaderState, McuDecoder)>],
}

impl Scan<'_> {
    /// Measured 20% slower as a separate function, or inside `with_best_instructions`.
    #[inline(always)]
    fn read(&self, planes: &mut [Plane], rows: Range<usize>, columns: Range<usize>) -> Option<()> {
        let mut bits = BitReader::new(self.bytes);
        let mut decoder = McuDecoder::new(planes.len());
        let mut coefficients = [0; 64];
        for row in 0..rows.end {
            if let Some(start) = self.starts.get(row) {
                let (state, predictions) = start.get_or_init(|| (bits.state(), decoder.clone()));
                bits = BitReader::resume_windowed(self.bytes, *state, true);
                decoder = predictions.clone();
            }
            let must_find_next = row + 1 < rows.end && self.starts.get(row + 1).and_then(OnceLock::get).is_none();
            let wanted_end = if row >= rows.start { columns.end } else { 0 };
            for column in 0..if must_find_next { self.units_across } else { wanted_end } {
                let unit = row * self.units_across + column;
                if self.restart_interval > 0 && unit > 0 && unit.is_multiple_of(self.restart_interval) {
                    bits.reset();
                    decoder.reset();
                }
                let is_wanted = row >= rows.start && columns.contains(&column);
                for plane in &mut *planes {
                    let McuComponentPlan { comp_idx, num_blocks, dc_table, ac_table } = plane.codes;
                    if !is_wanted {
                        // Nothing reads these coefficients, so the compiler leaves out their stores.
                        for _ in 0..num_blocks {
                            decoder.decode_block(&mut bits, comp_idx, dc_table, ac_table, &mut [0; 64]).ok()?;
                        }
                        continue;
                    }
                    let Size { height, width } = plane.blocks;
                    for down in (row - rows.start) * height..(row - rows.start + 1) * height {
                        for across in (column - columns.start) * width..(column - columns.start + 1) * width {
                            decoder.decode_block(&mut bits, comp_idx, dc_table, ac_table, &mut coefficients).ok()?;
                            plane.transform(&coefficients, down, across);
                        }
                    }
                }
                if bits.insufficient_data() {
                    return None;
                }
            }
        }
        Some(())
    }
}

impl Plane<'_> {
    #[inline(always)]
    fn transform(&mut self, coefficients: &[i16; 64], down: usize, across: usize) {
        match self.side {
            8 => self.put::<8, 64>(ROUTINES.idct_islow, coefficients, down, across),
            4 => self.put::<4, 16>(idct_4x4, coefficients, down, across),
            2 => self.put::<2, 4>(idct_2x2, coefficients, down, across),
            _ => self.pixels.bytes[down * self.pixels.size.width + across] = idct_1x1(coefficients, self.quantization),
        }
    }

    #[inline(always)]
    fn put<const SIDE: usize, const AREA: usize>(
        &mut self,
        inverse: fn(&[i16; 64], &[u16; 64], &mut [u8; AREA]),
        coefficients: &[i16; 64],
        down: usize,
        across: usize,
    ) {
        let mut block = [0; AREA];
        inverse(coefficients, self.quantization, &mut block);
        let width = self.pixels.size.width;
        for (top, row) in (down * SIDE..).zip(block.as_chunks::<SIDE>().0) {
            self.pixels.bytes[top * width + across * SIDE..][..SIDE].copy_from_slice(row);
        }
    }

    #[inline(always)]
    fn row(&self, top: usize) -> &[u8] {
        &self.pixels.bytes[top * self.pixels.size.width..][..self.pixels.size.width]
    }

    /// Upsamples one row of chroma to twice its width, with libjpeg's triangle filter.
    /// `sums` has a spare element at each end.
    #[inline(always)]
    fn upsample(&self, top: usize, visible: Size, subsampling: Size, sums: &mut [u16], out: &mut [u8]) {
        let own = top / subsampling.height;
        let (other, rounding) = match (subsampling.height, top % 2) {
            (1, _) => (own, [4, 8]),
            (_, 0) => (own.saturating_sub(1), [8, 7]),
            _ => ((own + 1).min((visible.height - 1) / 2), [8, 7]),
        };
        let last = sums.len() - 1;
        for ((sum, &own), &other) in sums[1..last].iter_mut().zip(self.row(own)).zip(self.row(other)) {
            *sum = 3 * u16::from(own) + u16::from(other);
        }
        sums[0] = sums[1];
        sums[last] = sums[last - 1];
        for (((pair, left), middle), right) in
            out.as_chunks_mut().0.iter_mut().zip(&*sums).zip(&sums[1..]).zip(&sums[2..])
        {
            let [first, second] = [3 * middle + left + rounding[0], 3 * middle + right + rounding[1]];
            *pair = (first >> 4 | second >> 4 << 8).to_le_bytes();
        }
    }
}

/// Converts `part` of the planes to RGB. `visible` is the size of the planes that is inside the image.
#[inline(always)]
fn to_rgb(planes: &[Plane], part: Rect, visible: Size, subsampling: Size) -> Option<Pixels> {
    let [luma, blue, red] = planes else { return None };
    let mut pixels = Pixels::new(part.size, 3).ok()?;
    let mut sums = vec![0; visible.width.div_ceil(2) + 2];
    let mut lines = [(); 2].map(|()| vec![0; visible.width + 1]);
    for (top, out) in (part.top..).zip(pixels.bytes.chunks_exact_mut(3 * part.size.width)) {
        let chroma = if subsampling.width == 1 {
            [blue.row(top), red.row(top)]
        } else {
            blue.upsample(top, visible, subsampling, &mut sums, &mut lines[0]);
            red.upsample(top, visible, subsampling, &mut sums, &mut lines[1]);
            [&lines[0][..], &lines[1][..]]
        };
        let [luma, blue, red] = [luma.row(top), chroma[0], chroma[1]].map(|line| &line[part.left..]);
        ROUTINES.ycbcr_to_rgb_row(luma, blue, red, out, part.size.width);
    }
    Some(pixels)
}

#[cfg(test)]
mod tests {
    use libjpeg_turbo_rs::{Decoder, Encoder, PixelFormat, ScalingFactor, Subsampling};

    use super::*;
    use crate::media::crop::random_position;
    use crate::random::Random;

    #[test]
    fn any_crop_has_the_pixels_of_the_librarys_whole_image() {
        let mut random = Random(3);
        for (subsampling, shrink) in [(Subsampling::S422, 1)]
            .into_iter()
            .chain([1, 4, 8].into_iter().flat_map(|shrink| [(Subsampling::S444, shrink), (Subsampling::S420, shrink)]))
        {
            for (height, width, restarts) in [(48, 32, 0), (37, 51, 3), (34, 18, 1), (1, 17, 0)] {
                let noise: Vec<u8> = (0..height * width * 3).map(|_| random.next() as u8).collect();
                let encoder = Encoder::new(&noise, width, height, PixelFormat::Rgb).subsampling(subsampling);
                let file = encoder.restart_blocks(restarts).encode().unwrap();
                let mut decoder = Decoder::new(&file).unwrap();
                decoder.set_scale(ScalingFactor::try_new(1, shrink as u32).unwrap());
                let image = decoder.decode_image().unwrap();
                let mut whole = Pixels::new(Size { height: image.height, width: image.width }, 3).unwrap();
                whole.bytes = image.data;
                let starts = RowStarts::new(height);
                for turn in 0..12 {
                    let [height, width] =
                        [image.height, image.width].map(|side| 1 + random.below(side as u64) as usize);
                    let part = if turn == 5 {
                        whole.size.into()
                    } else {
                        random_position(whole.size, Size { height, width }, &mut random)
                    };
                    let ours = decode(&file, part, shrink, (turn % 4 > 0).then_some(&starts)).unwrap();
                    assert_eq!(
                        ours.bytes,
                        whole.converted(part, 3).unwrap().bytes,
                        "{subsampling:?} {shrink} {part:?}"
                    );
                }
            }
        }
    }
}
