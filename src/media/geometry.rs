//! Sizes, rectangles, and the eight EXIF orientations.

use std::fmt;

use super::image::Filter;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Size {
    pub height: usize,
    pub width: usize,
}

impl Size {
    pub fn pixels(self) -> usize {
        self.height.saturating_mul(self.width)
    }

    fn transposed(self) -> Self {
        Self { height: self.width, width: self.height }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} high and {} wide", self.height, self.width)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Rect {
    pub top: usize,
    pub left: usize,
    pub size: Size,
}

impl From<Size> for Rect {
    fn from(size: Size) -> Self {
        Self { top: 0, left: 0, size }
    }
}

impl Rect {
    pub fn between((top, left): (usize, usize), (bottom, right): (usize, usize)) -> Self {
        Self { top, left, size: Size { height: bottom - top, width: right - left } }
    }

    pub fn bottom(self) -> usize {
        self.top + self.size.height
    }

    pub fn right(self) -> usize {
        self.left + self.size.width
    }

    /// The same rectangle, relative to the corner of `outer`, which contains it.
    pub fn within(self, outer: Self) -> Self {
        Self { top: self.top - outer.top, left: self.left - outer.left, size: self.size }
    }

    /// The smallest rectangle that contains both.
    pub fn with(self, other: Self) -> Self {
        let end = (self.bottom().max(other.bottom()), self.right().max(other.right()));
        Self::between((self.top.min(other.top), self.left.min(other.left)), end)
    }

    /// The rectangle that covers this one after downscaling by `shrink`.
    pub fn shrunk(self, shrink: usize) -> Self {
        let end = (self.bottom().div_ceil(shrink), self.right().div_ceil(shrink));
        Self::between((self.top / shrink, self.left / shrink), end)
    }
}

/// The transform from an upright image to the stored image: mirrored first, and then transposed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Orientation {
    pub mirrors_rows: bool,
    pub mirrors_columns: bool,
    pub transposes: bool,
}

impl Orientation {
    /// From EXIF's values 1 to 8. Any other value means upright.
    pub fn of_exif(value: u8) -> Self {
        Self {
            mirrors_rows: matches!(value, 3 | 4 | 7 | 8),
            mirrors_columns: matches!(value, 2 | 3 | 6 | 7),
            transposes: matches!(value, 5..=8),
        }
    }

    pub fn to_exif(self) -> u8 {
        (1..=8).find(|&value| Self::of_exif(value) == self).expect("EXIF has all eight")
    }

    /// From a video's matrix, which shows pixel `(x, y)` at `(a x + c y, b x + d y)`.
    /// Rounds to the nearest quarter turn.
    pub fn of_matrix([a, b, c, d]: [f64; 4]) -> Self {
        let transposes = b.abs() > a.abs();
        let (across, down) = if transposes { (c, b) } else { (a, d) };
        Self { mirrors_rows: down < 0.0, mirrors_columns: across < 0.0, transposes }
    }

    /// Converts an upright size to the stored size, or the reverse.
    pub fn turn(self, size: Size) -> Size {
        if self.transposes { size.transposed() } else { size }
    }

    /// Maps a region of an upright image of size `whole` to stored coordinates.
    pub fn stored(self, part: Rect, whole: Size) -> Rect {
        let top = if self.mirrors_rows { whole.height - part.bottom() } else { part.top };
        let left = if self.mirrors_columns { whole.width - part.right() } else { part.left };
        let (top, left) = if self.transposes { (left, top) } else { (top, left) };
        Rect { top, left, size: self.turn(part.size) }
    }
}

/// The pixels to produce from an image: `region` is resized to `size`, and `part` of the result is kept.
///
/// The filter reads nothing outside `region`, but does read past the edges of `part`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Viewport {
    pub region: Rect,
    pub size: Size,
    pub part: Rect,
    pub filter: Filter,
}

/// A range along one axis of the source, in fractional pixels.
#[derive(Clone, Copy)]
pub(super) struct AxisRange {
    pub start: f64,
    pub len: f64,
    /// The number of source pixels per output pixel.
    pub step: f64,
}

impl AxisRange {
    /// The same range after downscaling by `shrink`, relative to the pixel `origin`.
    pub fn shrunk(self, shrink: usize, origin: usize) -> Self {
        let shrink = shrink as f64;
        Self { start: self.start / shrink - origin as f64, len: self.len / shrink, step: self.step / shrink }
    }

    /// The filter's radius around the centre of an output pixel, in source pixels.
    pub fn radius(self, filter: Filter) -> f64 {
        self.step.max(1.0) * if filter == Filter::Bicubic { 2.0 } else { 1.0 }
    }

    /// The source pixels that the filter reads for this range, clamped to `first..end`.
    fn reach(self, filter: Filter, first: usize, end: usize) -> (usize, usize) {
        let margin = if self.step == 1.0 { 0.0 } else { self.radius(filter) };
        (((self.start - margin) as usize).max(first), ((self.start + self.len + margin).ceil() as usize).min(end))
    }
}

impl Viewport {
    pub fn of(region: Rect, size: Size) -> Self {
        Self { region, size, part: size.into(), filter: Filter::Bilinear }
    }

    pub fn with(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// The same view in stored coordinates. `upright` is the image's size after applying its orientation.
    pub fn stored(self, orientation: Orientation, upright: Size) -> Self {
        Self {
            region: orientation.stored(self.region, upright),
            size: orientation.turn(self.size),
            part: orientation.stored(self.part, self.size),
            filter: self.filter,
        }
    }

    /// The source rows and columns that map to `part`.
    pub fn spans(self) -> (AxisRange, AxisRange) {
        let span = |origin: usize, from: usize, to: usize, start: usize, len: usize| {
            let step = from as f64 / to as f64;
            AxisRange { start: origin as f64 + start as f64 * step, len: len as f64 * step, step }
        };
        let Self { region, size, part, .. } = self;
        (
            span(region.top, region.size.height, size.height, part.top, part.size.height),
            span(region.left, region.size.width, size.width, part.left, part.size.width),
        )
    }

    /// The pixels of the source that the result depends on.
    pub fn needs(self) -> Rect {
        let (rows, columns) = self.spans();
        let (top, bottom) = rows.reach(self.filter, self.region.top, self.region.bottom());
        let (left, right) = columns.reach(self.filter, self.region.left, self.region.right());
        Rect::between((top, left), (bottom, right))
    }
}
