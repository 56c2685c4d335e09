//! A decoded frame's planes, scaled and turned into RGB.

use std::borrow::Cow;
use std::sync::Arc;

use yuv::{YuvPlanarImage, YuvRange, YuvStandardMatrix};

use super::depth::DepthScale;
use crate::error::{Result, bail, error};
use crate::media::geometry::{Orientation, Viewport};
use crate::media::pixels::{Sample, floats, try_with_capacity};
use crate::media::resize::{ResizeSource, resize, resize_plane};
use crate::media::{DecodedImage, Filter, Image, Pixels, Size};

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
            _ => bail!(Damaged, "its pixel format, {name}, is not supported: encode it as yuv420p"),
        };
        Ok(Self { layout, bits, is_full_range: name.starts_with("yuvj") })
    }

    pub fn planes(self) -> usize {
        if self.layout == PlaneLayout::Gray { 1 } else { 3 }
    }

    pub fn sample_bytes(self) -> usize {
        self.bits.div_ceil(8) as usize
    }

    /// The vertical and horizontal subsampling factors of a plane.
    fn subsampling(self, plane: usize) -> (usize, usize) {
        match (self.layout, plane) {
            (PlaneLayout::Yuv420, 1..) => (2, 2),
            (PlaneLayout::Yuv422, 1..) => (1, 2),
            _ => (1, 1),
        }
    }

    pub fn plane_size(self, plane: usize, frame: Size) -> Size {
        let (down, across) = self.subsampling(plane);
        Size { height: frame.height.div_ceil(down), width: frame.width.div_ceil(across) }
    }
}

/// A stream's colour metadata, as FFmpeg's `AVColorSpace` and `AVColorRange`.
#[derive(Clone, Copy)]
pub(super) struct Colours {
    pub matrix: i64,
    pub range: i64,
}

impl Colours {
    pub const FULL_RANGE: i64 = 2;
    const UNKNOWN_RANGE: i64 = 0;
    const UNKNOWN_MATRIX: i64 = 2;

    /// Fills in unknown values from the container.
    /// Some decoders report a limited range when the stream has no metadata.
    pub fn or(self, container: Option<Self>) -> Self {
        match container {
            Some(container) if self.matrix == Self::UNKNOWN_MATRIX => {
                Self { range: self.range.max(container.range), ..container }
            }
            Some(container) if self.range == Self::UNKNOWN_RANGE => Self { range: container.range, ..self },
            _ => self,
        }
    }

    /// A stream with no matrix is BT.601, whatever its size.
    fn standard_matrix(self) -> YuvStandardMatrix {
        match self.matrix {
            1 => YuvStandardMatrix::Bt709,
            4 => YuvStandardMatrix::Fcc,
            // The crate's own tables for SMPTE 240 have its two coefficients swapped.
            7 => YuvStandardMatrix::Custom(0.212, 0.087),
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

/// 8-bit samples, and their row stride.
type PlaneRows<'a> = (Cow<'a, [u8]>, usize);

impl Plane<'_> {
    /// The plane's 8-bit samples, resized.
    fn stretched(&self, size: Size) -> Result<Vec<u8>> {
        Ok(resize_plane(self.bytes, self.stride, 1, Viewport::of(self.size.into(), size))?.bytes)
    }

    /// Maps each sample through `value`.
    fn to_floats(&self, bits: u32, value: impl Fn(u16) -> f32) -> Result<Pixels> {
        let width = bits.div_ceil(8) as usize;
        let samples = self.bytes.chunks(self.stride).flat_map(|row| row[..self.size.width * width].chunks_exact(width));
        let level = |sample: &[u8]| sample.iter().rfold(0, |all, &byte| all << 8 | u16::from(byte));
        Pixels::of_fractions(samples.map(level).map(value), self.size, 1, Sample::Float)
    }

    /// A copy of the samples as bytes, with no gaps between the rows.
    fn packed(&self, bits: u32) -> Result<Pixels> {
        let narrow = |sample: &[u8; 2]| {
            let rounded = u32::from(u16::from_le_bytes(*sample)) + (1 << (bits - 9));
            (rounded >> (bits - 8)).min(255) as u8
        };
        let mut bytes = try_with_capacity(self.size.pixels())?;
        let width = self.size.width;
        for row in self.bytes.chunks(self.stride) {
            match bits {
                8 => bytes.extend_from_slice(&row[..width]),
                _ => bytes.extend(row.as_chunks().0[..width].iter().map(narrow)),
            }
        }
        Ok(Pixels { bytes, size: self.size, channels: 1, sample: Sample::Byte })
    }
}

pub(super) struct Frame<'a> {
    pub planes: Vec<Plane<'a>>,
    pub format: PixelFormat,
    pub colours: Colours,
    /// Whether the chroma of a frame with an odd height is interpolated to fit, as in FFmpeg, instead of repeated.
    pub stretches_odd_chroma: bool,
}

impl<'a> Frame<'a> {
    pub fn size(&self) -> Size {
        self.planes[0].size
    }

    /// The frame, upright and resized.
    pub fn to_image(
        &self,
        image: &Image,
        orientation: Orientation,
        depth: Option<&DepthScale>,
    ) -> Result<Arc<DecodedImage>> {
        let size = orientation.turn(image.resized(orientation.turn(self.size()))?);
        let pixels = match depth {
            Some(scale) => self.to_depths(size, scale, image.filter)?,
            None => self.to_rgb(size, image.deep_sample(), image.filter)?,
        };
        Ok(Arc::new(DecodedImage::from(pixels.upright(orientation)?).resized_from(orientation.turn(self.size()))))
    }

    /// The frame in RGB at `size`. The planes are scaled first, since they have half the samples of the result.
    ///
    /// Samples of more than 8 bits become the type `deep`.
    fn to_rgb(&self, size: Size, deep: Sample, filter: Filter) -> Result<Pixels> {
        if self.format.bits > 8 && deep == Sample::Float {
            return self.to_floats(size, filter);
        }
        let is_whole = size == self.size();
        let is_odd = |side: usize| side % 2 == 1;
        let stretches_chroma = self.stretches_odd_chroma && is_whole && is_odd(size.height) && self.format.bits == 8;
        let mut format = self.format;
        format.layout = match format.layout {
            PlaneLayout::Yuv420 | PlaneLayout::Yuv422 if !is_whole => PlaneLayout::Yuv444,
            PlaneLayout::Yuv420 | PlaneLayout::Yuv422 if stretches_chroma && is_odd(size.width) => PlaneLayout::Yuv444,
            PlaneLayout::Yuv420 if format.bits > 8 || stretches_chroma => PlaneLayout::Yuv422,
            layout => layout,
        };
        let plane = |(at, plane): (usize, &Plane<'a>)| match format.plane_size(at, size) {
            wanted if is_whole && format.bits == 8 && wanted == plane.size => Ok((plane.bytes.into(), plane.stride)),
            wanted if stretches_chroma => Ok((plane.stretched(wanted)?.into(), wanted.width)),
            wanted => Ok((self.plane_at(at, size, filter)?.into(), wanted.width)),
        };
        let planes: Vec<PlaneRows> = self.planes.iter().enumerate().map(plane).collect::<Result<_>>()?;
        let mut pixels = Pixels::new(size, 3)?;
        let (y, u, v) = match (format.layout, &planes[..]) {
            (PlaneLayout::Gbr, [green, blue, red]) => return Ok(interleave([red, green, blue], pixels)),
            (_, [y, u, v]) => (y, u, v),
            (_, gray) => return Ok(interleave([&gray[0], &gray[0], &gray[0]], pixels)),
        };
        let width = size.width as u32;
        let image = YuvPlanarImage {
            y_plane: &y.0,
            y_stride: y.1 as u32,
            u_plane: &u.0,
            u_stride: u.1 as u32,
            v_plane: &v.0,
            v_stride: v.1 as u32,
            width,
            height: size.height as u32,
        };
        let convert = match format.layout {
            PlaneLayout::Yuv420 => yuv::yuv420_to_rgb,
            PlaneLayout::Yuv422 => yuv::yuv422_to_rgb,
            _ => yuv::yuv444_to_rgb,
        };
        let range = if self.is_full_range() { YuvRange::Full } else { YuvRange::Limited };
        convert(&image, &mut pixels.bytes, 3 * width, range, self.colours.standard_matrix())
            .map_err(|cause| error!(Bug, "a frame cannot be converted to RGB: {cause}"))?;
        Ok(pixels)
    }

    /// The distances that the first plane encodes, at `size`.
    fn to_depths(&self, size: Size, scale: &DepthScale, filter: Filter) -> Result<Pixels> {
        let distances = scale.millimetres(self.format.bits);
        let distance = |level: u16| distances[usize::from(level).min(distances.len() - 1)];
        let depths = self.planes[0].to_floats(self.format.bits, distance)?;
        self.resized(0, Pixels { sample: Sample::Quantity, ..depths }, size, filter)
    }

    /// Grey or RGB from 0 to 1, at full bit depth.
    fn to_floats(&self, size: Size, filter: Filter) -> Result<Pixels> {
        let bits = self.format.bits;
        let is_yuv = !matches!(self.format.layout, PlaneLayout::Gray | PlaneLayout::Gbr);
        let top = ((1 << bits) - 1) as f32;
        let step = (1 << (bits - 8)) as f32;
        let plane = |at: usize| {
            let (zero, span) = match (is_yuv, at, self.is_full_range()) {
                (false, ..) | (_, 0, true) => (0.0, top),
                (_, _, true) => (128.0 * step, top),
                (_, 0, false) => (16.0 * step, 219.0 * step),
                (_, _, false) => (128.0 * step, 224.0 * step),
            };
            self.resized(at, self.planes[at].to_floats(bits, |level| (f32::from(level) - zero) / span)?, size, filter)
        };
        if self.planes.len() == 1 {
            return plane(0);
        }
        let weights = self.colours.standard_matrix().get_kr_kb();
        let kr = weights.kr;
        let kb = weights.kb;
        let rgb = |((first, second), third): ((f32, f32), f32)| {
            if !is_yuv {
                return [third, first, second];
            }
            let red = first + 2.0 * (1.0 - kr) * third;
            let blue = first + 2.0 * (1.0 - kb) * second;
            [red, (first - kr * red - kb * blue) / (1.0 - kr - kb), blue].map(|value| value.clamp(0.0, 1.0))
        };
        let planes = [plane(0)?, plane(1)?, plane(2)?];
        let [first, second, third] = planes.each_ref().map(|plane| floats(&plane.bytes));
        Pixels::of_fractions(first.zip(second).zip(third).flat_map(rgb), size, 3, Sample::Float)
    }

    fn is_full_range(&self) -> bool {
        self.format.is_full_range || self.colours.range == Colours::FULL_RANGE
    }

    /// A plane's bytes, with a sample for each pixel of `size` unless that is the frame's own size.
    ///
    /// Above 8 bits, FFmpeg shifts subsampled chroma from the left of its pixels to the centre, and interpolates rows.
    fn plane_at(&self, at: usize, size: Size, filter: Filter) -> Result<Vec<u8>> {
        if self.format.bits == 8 && filter != Filter::Nearest {
            let Plane { bytes, stride, .. } = self.planes[at];
            let (view, shrink) = self.view_of(at, size, filter);
            return Ok(resize_plane(bytes, stride, shrink, view)?.bytes);
        }
        let mut plane = self.planes[at].packed(self.format.bits)?;
        let (down, across) = if self.format.bits > 8 { self.format.subsampling(at) } else { (1, 1) };
        if across == 2 {
            for row in plane.bytes.chunks_exact_mut(plane.size.width) {
                for left in 1..row.len() {
                    row[left - 1] = ((3 * u16::from(row[left - 1]) + u16::from(row[left]) + 2) / 4) as u8;
                }
            }
        }
        if size != self.size() {
            return Ok(self.resized(at, plane, size, filter)?.bytes);
        }
        if down == 1 {
            return Ok(plane.bytes);
        }
        let doubled = Size { height: 2 * plane.size.height, ..plane.size };
        let part = Size { height: size.height, ..doubled }.into();
        let view = Viewport { region: plane.size.into(), size: doubled, part, filter: Filter::Bilinear };
        Ok(resize(ResizeSource { pixels: &plane, part: plane.size.into(), shrink: 1 }, view)?.bytes)
    }

    /// The samples of the plane `at`, with one for each pixel of `size`.
    fn resized(&self, at: usize, plane: Pixels, size: Size, filter: Filter) -> Result<Pixels> {
        if plane.size == size && size == self.size() {
            return Ok(plane);
        }
        let (view, shrink) = self.view_of(at, size, filter);
        resize(ResizeSource { pixels: &plane, part: plane.size.into(), shrink }, view)
    }

    /// The view that resizes the plane `at`, and the plane's downscaling factor relative to that view.
    fn view_of(&self, at: usize, size: Size, filter: Filter) -> (Viewport, usize) {
        // If a side is odd, half of the last chroma sample is outside the frame.
        let (whole, shrink) =
            if self.format.subsampling(at) == (2, 2) { (self.size(), 2) } else { (self.planes[at].size, 1) };
        (Viewport::of(whole.into(), size).with(filter), shrink)
    }
}

fn interleave(planes: [&PlaneRows; 3], mut pixels: Pixels) -> Pixels {
    for (top, row) in pixels.bytes.as_chunks_mut().0.chunks_exact_mut(pixels.size.width).enumerate() {
        let [red, green, blue] = planes.map(|(bytes, stride)| &bytes[top * stride..][..row.len()]);
        for (left, pixel) in row.iter_mut().enumerate() {
            *pixel = [red[left], green[left], blue[left]];
        }
    }
    pixels
}
