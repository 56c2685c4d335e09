//! An image or a clip that is ready to be written into a batch.

use std::sync::Arc;

use super::along::Placement;
use super::augment::Planes;
use super::cache::DecodedImage;
use super::geometry::{Rect, Size};
use super::pixels::Sample;
use super::slot::{CropToWrite, SlotWriter};
use crate::error::Result;

pub struct Finished {
    pub(super) body: Body,
    pub(super) placement: Placement,
    pub(super) erased: Option<Rect>,
    /// The remaining frames, if this is the first frame of a clip.
    pub(super) later_frames: Vec<Finished>,
}

pub(super) enum Body {
    /// A region of an 8-bit image, which is flipped as it is written.
    Part(Arc<DecodedImage>, Rect),
    Bytes(Planes<u8>),
    Floats(Planes<f32>, Sample),
    Ids(Planes<f32>),
}

impl Finished {
    pub(super) fn size(&self) -> Size {
        self.placement.crop.size
    }

    /// The frames of a clip, or just the image.
    pub(super) fn frames(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.later_frames)
    }

    /// Runs `consume`, and then recycles the images that have no other reference.
    pub(super) fn recycle_after(self, consume: impl FnOnce(Self)) {
        let image_of =
            |frame: &Self| if let Body::Part(decoded, _) = &frame.body { Some(decoded.clone()) } else { None };
        let images: Vec<_> = self.frames().filter_map(image_of).collect();
        consume(self);
        images.into_iter().filter_map(Arc::into_inner).for_each(|decoded| decoded.pixels.recycle());
    }

    /// A video's frames may change their size.
    pub(super) fn largest_size(&self) -> Size {
        self.frames().map(Self::size).fold(Size::default(), |largest, size| Size {
            height: largest.height.max(size.height),
            width: largest.width.max(size.width),
        })
    }

    /// Frees an image that is mostly cropped away, since a clip's frames all stay in memory until the last is decoded.
    pub(super) fn compact(mut self) -> Result<Self> {
        if let Body::Part(decoded, part) = &self.body
            && 2 * part.size.pixels() <= decoded.pixels.size.pixels()
        {
            let pixels = decoded.pixels.converted(*part, decoded.pixels.channels)?;
            self.body = Body::Part(Arc::new(pixels.into()), part.size.into());
        }
        Ok(self)
    }

    /// Writes every byte of one frame's slot, which has this `size`.
    pub(super) fn write(&self, writer: &SlotWriter, size: Size, slot: &mut [u8]) {
        match &self.body {
            Body::Part(decoded, part) => {
                let flipped = self.placement.crop.flipped;
                writer.write(CropToWrite { pixels: &decoded.pixels, part: *part, flipped, slot: size }, slot)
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
