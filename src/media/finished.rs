//! An image, or a clip, that only has to be written into a batch.

use std::sync::Arc;

use super::along::Placement;
use super::augment::Planes;
use super::cache::Picture;
use super::geometry::{Rect, Size};
use super::pixels::Sample;
use super::slot::{Placing, SlotWriter};
use crate::error::Result;

pub struct Finished {
    pub(super) body: Body,
    pub(super) placement: Placement,
    pub(super) erased: Option<Rect>,
    /// The other frames of a clip that starts with this one.
    pub(super) later_frames: Vec<Finished>,
}

pub(super) enum Body {
    /// A part of a picture's bytes, which are flipped as they are written.
    Part(Arc<Picture>, Rect),
    Bytes(Planes<u8>),
    Floats(Planes<f32>, Sample),
    Ids(Planes<f32>),
}

impl Finished {
    pub(super) fn size(&self) -> Size {
        self.placement.cut.size
    }

    /// The frames of a clip, or just the image.
    pub(super) fn frames(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.later_frames)
    }

    /// Runs `consume`, and then recycles the pictures that nothing else holds.
    pub(super) fn recycle_after(self, consume: impl FnOnce(Self)) {
        let picture =
            |frame: &Self| if let Body::Part(picture, _) = &frame.body { Some(picture.clone()) } else { None };
        let pictures: Vec<_> = self.frames().filter_map(picture).collect();
        consume(self);
        pictures.into_iter().filter_map(Arc::into_inner).for_each(|picture| picture.pixels.recycle());
    }

    /// A video's frames may change their size.
    pub(super) fn largest_size(&self) -> Size {
        self.frames().map(Self::size).fold(Size::default(), |largest, size| Size {
            height: largest.height.max(size.height),
            width: largest.width.max(size.width),
        })
    }

    /// Lets go of a picture of which it shows little. A clip's frames are all held until the last is decoded.
    pub(super) fn compact(mut self) -> Result<Self> {
        if let Body::Part(picture, part) = &self.body
            && 2 * part.size.pixels() <= picture.pixels.size.pixels()
        {
            let pixels = picture.pixels.converted(*part, picture.pixels.channels)?;
            self.body = Body::Part(Arc::new(pixels.into()), part.size.into());
        }
        Ok(self)
    }

    /// Writes every byte of the slot of one frame, which has that `size`.
    pub(super) fn write(&self, writer: &SlotWriter, size: Size, slot: &mut [u8]) {
        match &self.body {
            Body::Part(picture, part) => {
                let flipped = self.placement.cut.flipped;
                writer.write(Placing { pixels: &picture.pixels, part: *part, flipped, slot: size }, slot)
            }
            Body::Bytes(planes) => writer.write_bytes(planes, size, slot),
            Body::Floats(planes, sample) => writer.write_deep(planes, *sample, size, slot),
            Body::Ids(planes) => writer.write_ids(planes, 0.0, size, slot),
        }
        if let Some(part) = self.erased {
            writer.erase(part, size, slot);
        }
    }
}
