//! A decoded frame's planes, scaled and turned into RGB.

use yuv::{YuvPlanarImage, YuvRange, YuvStandardMatrix};

use crate::error::{Result, bail, error};
use crate::media::geometry::Viewport;
use crate::media::pixels::room_for;
use crate::media::resize::{ResizeSource, resize};
use crate::media::{Pixels, Size};

#[derive(Clone, Copy, PartialEq, Eq)]
enum PlaneLayout {
    Gray,
    Yuv420,
    Yuv422,
    Yuv444,
    /// Planes of green, blue and red.
    Gbr,
}

#[derive(Clone, Copy)]
pub(super) struct PixelFormat {
    layout: PlaneLayout,
    bits: u32,
    is_full_range: bool,
}

impl PixelFormat {
    /// The format that FFmpeg calls `name`.
    pub fn named(name: &str) -> Result<Self> {
        let depths = [("10le", 10), ("12le", 12)];
        let deep = depths.into_iter().find_map(|(suffix, bits)| Some((name.strip_suffix(suffix)?, bits)));
        let (planes, bits) = deep.unwrap_or((name, 8));
        let layout = match planes {
            "gray" => PlaneLayout::Gray,
            "yuv420p" | "yuvj420p" => PlaneLayout::Yuv420,
            "yuv422p" | "yuvj422p" => PlaneLayout::Yuv422,
            "yuv444p" | "yuvj444p" => PlaneLayout::Yuv444,
            "gbrp" => PlaneLayout::Gbr,
            _ => bail!(Value, "its pixel format, {name}, is not read: encode it as yuv420p"),
        };
        Ok(Self { layout, bits, is_full_range: name.starts_with("yuvj") })
    }

    pub fn planes(self) -> usize {
        if self.layout == PlaneLayout::Gray { 1 } else { 3 }
    }

    pub fn sample_bytes(self) -> usize {
        self.bits.div_ceil(8) as usize
    }

    /// How many pixels down and across share one sample of a plane.
    fn coarseness(self, plane: usize) -> (usize, usize) {
        match (self.layout, plane) {
            (PlaneLayout::Yuv420, 1..) => (2, 2),
            (PlaneLayout::Yuv422, 1..) => (1, 2),
            _ => (1, 1),
        }
    }

    pub fn plane_size(self, plane: usize, frame: Size) -> Size {
        let (down, across) = self.coarseness(plane);
        Size { height: frame.height.div_ceil(down), width: frame.width.div_ceil(across) }
    }
}

/// What a stream says of its colours, as FFmpeg's `AVColorSpace` and `AVColorRange`.
#[derive(Clone, Copy)]
pub(super) struct Colours {
    pub matrix: i64,
    pub range: i64,
}

impl Colours {
    const FULL_RANGE: i64 = 2;

    /// A stream that names none is BT.601, whatever its size.
    fn standard_matrix(self) -> YuvStandardMatrix {
        match self.matrix {
            1 => YuvStandardMatrix::Bt709,
            4 => YuvStandardMatrix::Fcc,
            7 => YuvStandardMatrix::Smpte240,
            9 | 10 => YuvStandardMatrix::Bt2020,
            _ => YuvStandardMatrix::Bt601,
        }
    }
}

pub(super) struct Plane<'a> {
    pub bytes: &'a [u8],
    pub stride: usize,
    pub size: Size,
}

impl Plane<'_> {
    /// A copy of its samples as bytes, with no gaps between the rows.
    fn packed(&self, bits: u32) -> Result<Pixels> {
        let narrow = |sample: &[u8; 2]| {
            let rounded = u32::from(u16::from_le_bytes(*sample)) + (1 << (bits - 9));
            (rounded >> (bits - 8)).min(255) as u8
        };
        let (mut bytes, width) = (room_for(self.size.pixels())?, self.size.width);
        for row in self.bytes.chunks(self.stride) {
            match bits {
                8 => bytes.extend_from_slice(&row[..width]),
                _ => bytes.extend(row.as_chunks().0[..width].iter().map(narrow)),
            }
        }
        Ok(Pixels { bytes, size: self.size, channels: 1 })
    }
}

pub(super) struct Frame<'a> {
    pub planes: Vec<Plane<'a>>,
    pub format: PixelFormat,
    pub colours: Colours,
}

impl Frame<'_> {
    pub fn size(&self) -> Size {
        self.planes[0].size
    }

    /// The frame in RGB at `size`. The planes are scaled first, since they have half the samples of the result.
    pub fn to_rgb(&self, size: Size) -> Result<Pixels> {
        let planes = (0..self.planes.len()).map(|at| self.plane_at(at, size)).collect::<Result<Vec<_>>>()?;
        let mut format = self.format;
        if size != self.size() && matches!(format.layout, PlaneLayout::Yuv420 | PlaneLayout::Yuv422) {
            format.layout = PlaneLayout::Yuv444;
        }
        let mut pixels = Pixels::new(size, 3)?;
        let (y, u, v) = match (format.layout, &planes[..]) {
            (PlaneLayout::Gbr, [green, blue, red]) => return Ok(interleave([red, green, blue], pixels)),
            (_, [y, u, v]) => (y, u, v),
            (_, gray) => return Ok(interleave([&gray[0], &gray[0], &gray[0]], pixels)),
        };
        let (width, height, chroma) = (size.width as u32, size.height as u32, format.plane_size(1, size).width as u32);
        let image = YuvPlanarImage {
            y_plane: y,
            y_stride: width,
            u_plane: u,
            u_stride: chroma,
            v_plane: v,
            v_stride: chroma,
            width,
            height,
        };
        let convert = match format.layout {
            PlaneLayout::Yuv420 => yuv::yuv420_to_rgb,
            PlaneLayout::Yuv422 => yuv::yuv422_to_rgb,
            _ => yuv::yuv444_to_rgb,
        };
        let is_full_range = format.is_full_range || self.colours.range == Colours::FULL_RANGE;
        let range = if is_full_range { YuvRange::Full } else { YuvRange::Limited };
        convert(&image, &mut pixels.bytes, 3 * width, range, self.colours.standard_matrix())
            .map_err(|cause| error!(Bug, "a frame cannot be converted to RGB: {cause}"))?;
        Ok(pixels)
    }

    /// A plane as it is if `size` is the frame's own, and else with a sample for each pixel of `size`.
    fn plane_at(&self, at: usize, size: Size) -> Result<Vec<u8>> {
        let plane = self.planes[at].packed(self.format.bits)?;
        if size == self.size() {
            return Ok(plane.bytes);
        }
        // Where a side is odd, half of the last coarse sample lies outside the frame.
        let (whole, shrink) = if self.format.coarseness(at) == (2, 2) { (self.size(), 2) } else { (plane.size, 1) };
        Ok(resize(ResizeSource { pixels: &plane, part: plane.size.into(), shrink }, Viewport::of(whole.into(), size))?
            .bytes)
    }
}

fn interleave([red, green, blue]: [&[u8]; 3], mut pixels: Pixels) -> Pixels {
    for (at, pixel) in pixels.bytes.as_chunks_mut().0.iter_mut().enumerate() {
        *pixel = [red[at], green[at], blue[at]];
    }
    pixels
}
