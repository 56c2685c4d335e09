//! Masks, boxes and points that are transformed with their image.

use std::any::Any;

use super::augment::{Planes, Warp};
use super::codec::{Encoded, Request};
use super::crop::ChosenCrop;
use super::decoder::{floats_of, with_path};
use super::geometry::{Orientation, Size, Viewport};
use super::image::{ColorMode, Filter, Image};
use super::resize::{ResizeSource, resize};
use super::slot::SlotWriter;
use crate::decode::{Cell, CellColumn, Coordinates, Damaged, Decoder, Follower, Motion, Outputs, Slot};
use crate::error::{Result, bail};

/// A box with a smaller visible area, in square pixels, is only a rounding error.
const MIN_AREA: f64 = 1e-6;

/// The contents of a column that is resized, cropped and flipped with an image.
///
/// Coordinates are in pixels of the upright image, from its top left corner: the first pixel's centre is at 0.5.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Along {
    /// A segmentation mask, decoded as [`ColorMode::Index`].
    Mask {
        /// The id for borders, padding and missing masks.
        fill: i16,
    },
    /// Boxes as left, top, width and height.
    Xywh,
    /// Boxes as left, top, right and bottom.
    Xyxy,
    /// Points as x and y.
    Xy,
}

impl Along {
    pub(super) fn follower(self, image: &Image) -> Follower {
        match self {
            Self::Mask { fill } => {
                let mut mask = Image::new().mode(ColorMode::Index).damaged(image.damaged).exif(image.exif);
                mask.root = image.root.clone();
                mask.size = image.fixed_size();
                Follower::cells(MaskDecoder { image: mask, fill, blank_size: image.blank_size() })
            }
            Self::Xywh => Follower::Numbers(Coordinates::Xywh),
            Self::Xyxy => Follower::Numbers(Coordinates::Xyxy),
            Self::Xy => Follower::Numbers(Coordinates::Xy),
        }
    }
}

/// The geometric transforms that were applied to one image.
#[derive(Clone, PartialEq)]
pub(super) struct Placement {
    /// The upright size before and after `resize`.
    pub original: Size,
    pub whole: Size,
    pub orientation: Orientation,
    pub crop: ChosenCrop,
    pub warps: Vec<Warp>,
}

impl Placement {
    fn cropped(&self, [x, y]: [f64; 2]) -> [f64; 2] {
        let [top, left, height, width] = self.crop.crop_box.map(|number| number as f64);
        let Self { original, whole, .. } = self;
        let size = self.crop.size;
        let x = (x * whole.width as f64 / original.width as f64 - left) * size.width as f64 / width;
        let y = (y * whole.height as f64 / original.height as f64 - top) * size.height as f64 / height;
        [if self.crop.flipped { size.width as f64 - x } else { x }, y]
    }

    /// Transforms a point, and returns whether it stays inside the image after every transform.
    fn move_point(&self, point: &mut [f64; 2]) -> bool {
        let is_in = |size: Size, [x, y]: [f64; 2]| {
            (0.0..=size.width as f64).contains(&x) && (0.0..=size.height as f64).contains(&y)
        };
        let mut is_shown = is_in(self.original, *point);
        *point = self.cropped(*point);
        is_shown &= is_in(self.crop.size, *point);
        for warp in &self.warps {
            *point = warp.moved(*point);
            is_shown &= is_in(self.crop.size, *point);
        }
        is_shown
    }

    /// The bounding box of a box's visible area. It is clipped as a polygon, which keeps it tight after a rotation.
    fn moved_box(&self, [left, top, right, bottom]: [f64; 4]) -> Option<[f64; 4]> {
        let is_box = left < right && top < bottom && (right - left + bottom - top).is_finite();
        let corners = is_box.then_some([[left, top], [right, top], [right, bottom], [left, bottom]])?;
        let corners = clipped(corners.into_iter(), self.original);
        let mut corners = clipped(corners.into_iter().map(|corner| self.cropped(corner)), self.crop.size);
        for warp in &self.warps {
            corners = clipped(corners.into_iter().map(|corner| warp.moved(corner)), self.crop.size);
        }
        let bounds = corners.iter().map(|&[x, y]| [x, y, x, y]);
        let bounds = bounds.reduce(|all, [x, y, ..]| [all[0].min(x), all[1].min(y), all[2].max(x), all[3].max(y)]);
        bounds.filter(|[left, top, right, bottom]| (right - left) * (bottom - top) > MIN_AREA)
    }
}

/// Clips a convex polygon to an image.
fn clipped(corners: impl Iterator<Item = [f64; 2]>, size: Size) -> Vec<[f64; 2]> {
    let mut corners: Vec<_> = corners.collect();
    let edges = [(0, 0.0, 1.0), (1, 0.0, 1.0), (0, size.width as f64, -1.0), (1, size.height as f64, -1.0)];
    for (axis, edge, inwards) in edges {
        let depth = |corner: [f64; 2]| (corner[axis] - edge) * inwards;
        if corners.iter().all(|&corner| depth(corner) >= 0.0) {
            continue;
        }
        let mut kept = Vec::with_capacity(corners.len() + 1);
        for (&from, &to) in corners.iter().zip(corners.iter().cycle().skip(1)) {
            kept.extend((depth(from) >= 0.0).then_some(from));
            if (depth(from) >= 0.0) != (depth(to) >= 0.0) {
                let fraction = depth(from) / (depth(from) - depth(to));
                let mut crossing = [edge; 2];
                crossing[1 - axis] = from[1 - axis] + fraction * (to[1 - axis] - from[1 - axis]);
                kept.push(crossing);
            }
        }
        corners = kept;
    }
    corners
}

impl Motion for Placement {
    fn apply(&self, coordinates: Coordinates, numbers: &mut [f64]) -> bool {
        let moved = match (coordinates, &*numbers) {
            (Coordinates::Xywh, &[left, top, width, height]) => self
                .moved_box([left, top, left + width, top + height])
                .map(|[left, top, right, bottom]| [left, top, right - left, bottom - top]),
            (Coordinates::Xyxy, &[left, top, right, bottom]) => self.moved_box([left, top, right, bottom]),
            _ => return numbers.first_chunk_mut().is_some_and(|point| self.move_point(point)),
        };
        numbers.copy_from_slice(&moved.unwrap_or_default());
        moved.is_some()
    }

    fn original_size(&self) -> [usize; 2] {
        [self.original.height, self.original.width]
    }

    fn size(&self) -> [usize; 2] {
        [self.crop.size.height, self.crop.size.width]
    }

    fn is_same(&self, other: &dyn Motion) -> bool {
        (other as &dyn Any).downcast_ref::<Self>().is_some_and(|other| self.original == other.original)
    }
}

/// Decodes a mask, and applies its image's geometric transforms.
#[derive(Debug)]
pub(crate) struct MaskDecoder {
    image: Image,
    fill: i16,
    blank_size: Option<Size>,
}

impl MaskDecoder {
    fn moved(&self, bytes: &[u8], placement: &Placement) -> Result<Planes<f32>> {
        let Placement { original, whole, orientation, crop, warps } = placement;
        let mut encoded = Encoded::open(bytes, &self.image)?;
        let size = encoded.size();
        if !has_same_shape(size, *original) {
            // A mask of this shape was drawn on the stored image, before the EXIF rotation.
            if encoded.orientation() != Orientation::default() || !has_same_shape(orientation.turn(size), *original) {
                bail!(Damaged, "the mask is {size}, and its image is {original}");
            }
            encoded.set_orientation(*orientation);
        }
        let view = Viewport { region: encoded.size().into(), size: *whole, part: crop.part, filter: Filter::Nearest };
        let mut pixels = encoded.decode(Request { view, image: &self.image })?;
        if pixels.size != crop.resized {
            let view = Viewport::of(pixels.size.into(), crop.resized).with(Filter::Nearest);
            pixels = resize(ResizeSource { pixels: &pixels, part: pixels.size.into(), shrink: 1 }, view)?;
        }
        let planes = floats_of(&pixels, pixels.size.into(), crop, self.fill.into())?;
        warps.iter().try_fold(planes, |planes, warp| warp.apply(&planes, self.fill.into()))
    }
}

/// Whether two sizes have the same aspect ratio, to within a pixel of the smaller.
fn has_same_shape(one: Size, other: Size) -> bool {
    let longest = [one.height, one.width, other.height, other.width].into_iter().max().unwrap_or(0);
    (one.height * other.width).abs_diff(one.width * other.height) < longest
}

impl Decoder for MaskDecoder {
    type State = SlotWriter;
    type Decoded = Planes<f32>;

    fn open(&self, _: &CellColumn) -> Result<(SlotWriter, Outputs)> {
        let size = self.image.size;
        let axes = self.image.axes(size.map(|size| size.height), size.map(|size| size.width));
        let mut outputs = Outputs::new(axes, self.image.dtype).mask_damaged(self.image.damaged == Damaged::Mask);
        outputs.fill = self.fill;
        outputs.blank_shape = self.blank_size.map(|size| vec![size.height, size.width]);
        Ok((SlotWriter::new(&self.image, |_| 1.0)?, outputs))
    }

    fn decode(&self, _: &SlotWriter, cell: &Cell) -> Result<Planes<f32>> {
        let Some(placement) = cell.motion().and_then(|motion| (motion as &dyn Any).downcast_ref()) else {
            bail!(Damaged, "the mask's row has no image");
        };
        if cell.is_null() {
            bail!(Value, "expected a mask, found a null: Image(damaged='mask') gives a blank one and marks it");
        }
        let bytes = cell.read()?;
        self.moved(&bytes, placement).map_err(|error| with_path(cell, error))
    }

    fn shape(&self, planes: &Planes<f32>, _: usize) -> Vec<usize> {
        vec![planes.size.height, planes.size.width]
    }

    fn write(&self, writer: &SlotWriter, planes: &Planes<f32>, _: usize, slot: &mut Slot) {
        let size = self.image.size_in(slot.shape());
        writer.write_ids(planes, self.fill.into(), size, slot.overwrite());
    }

    fn root(&self) -> Option<&str> {
        Decoder::root(&self.image)
    }
}
