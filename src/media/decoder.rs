//! [`Image`] as a [`Decoder`]: decodes a column's cells to images, and writes the images into their slots.

use std::sync::Arc;

use super::along::Placement;
use super::augment::{Augmentation, Planes};
use super::cache::{DecodedImage, ImageCache};
use super::codec::{Encoded, RowStarts};
use super::crop::ChosenCrop;
use super::finished::{Body, Finished};
use super::geometry::{Rect, Size, Viewport};
use super::image::{ColorMode, Image};
use super::pixels::{Pixels, Sample};
use super::resize::{ResizeSource, resize_levels};
use super::slot::SlotWriter;
use super::video::{ClipWork, FrameCell, Videos, check_codecs};
use super::views;
use crate::decode::{Cell, CellColumn, Cells, Content, Damaged, DecodedCache, Decoder, Outputs, Slot, View};
use crate::error::{Error, Result, bail, error};
use crate::tensor::{DType, Scalar};

/// A JPEG's size is nearly always within this many bytes of its start.
const HEADER_BYTES: u64 = 64 << 10;

/// The decoding state for one column of one loader.
pub struct ImageDecoder {
    pub(super) image: Image,
    pub(super) cache: Arc<ImageCache>,
    pub(super) row_starts: DecodedCache<RowStarts>,
    writer: SlotWriter,
    videos: Videos,
    has_frames: bool,
}

impl Decoder for Image {
    type State = ImageDecoder;
    type Decoded = Finished;

    fn open(&self, column: &CellColumn) -> Result<(ImageDecoder, Outputs)> {
        self.check()?;
        let has_frames = column.has_timestamps();
        let resources = column.resources;
        self.check_clips_of(column)?;
        let is_video = has_frames || self.frames.is_some();
        if is_video {
            check_codecs()?;
        }
        let cache = Arc::new(resources.decoded_cache());
        if is_video && self.mode == ColorMode::Index {
            bail!(Value, "mode='index' is for image files, and these are frames of a video");
        }
        if let Some(option) = self.colour_option().filter(|_| column.has_depths) {
            bail!(Value, "it is a depth map, which has no colours for {option} to change: leave that out");
        }
        if column.has_depths && !self.dtype.is_float() {
            bail!(
                Value,
                "it is a depth map, whose millimetres do not fit in uint8: use Image(mode='gray', dtype='float32')"
            );
        }
        // LeRobot stores depth images as whole millimetres or as floats of metres.
        let unit = |sample| match (sample, column.has_depths) {
            (Sample::Byte | Sample::Float, false) => self.full_level(),
            (Sample::Byte, true) => 255.0,
            (Sample::Float, true) => 65535.0,
            (Sample::Quantity, true) if !has_frames => 1000.0,
            (Sample::Quantity, _) => 1.0,
        };
        let writer = SlotWriter::new(self, unit)?;
        let state = ImageDecoder {
            image: self.clone(),
            cache,
            row_starts: resources.decoded_cache(),
            writer,
            videos: Videos::new(),
            has_frames,
        };

        let size = self.fixed_size();
        let axes = self.axes(size.map(|size| size.height), size.map(|size| size.width));
        let mut outputs = self.pixel_outputs(axes).mask_damaged(self.damaged == Damaged::Mask);
        if size.is_none() {
            outputs = outputs.with("_size", [Some(2)], DType::Int64);
        }
        if self.boxes {
            outputs = outputs.with_per_row("_box", &[4], DType::Int64).with_per_row("_flipped", &[], DType::Bool);
        }
        outputs.blank_shape = self.blank_size().map(|size| self.shape_at(size));
        if self.sizes.is_some() {
            outputs = outputs.classed_under(ImageCache::key(&(&self.sizes, self.exif, self.damaged == Damaged::Mask)));
        }
        outputs.followers = self.along.iter().map(|(path, along)| (path.clone(), along.follower(self))).collect();
        Ok((state, outputs))
    }

    fn decode(&self, state: &ImageDecoder, cell: &Cell) -> Result<Finished> {
        views::decode(&[(state, cell.key())], cell).remove(0)
    }

    fn decode_batch(
        &self,
        state: &ImageDecoder,
        cells: &Cells,
        done: &(dyn Fn(usize, Result<Finished>) + Sync),
    ) -> Result<()> {
        Self::decode_views(&[View { decoder: self, state, cells }], &|_, index, finished| done(index, finished))
    }

    fn decode_views(all: &[View<Self>], done: &(dyn Fn(usize, usize, Result<Finished>) + Sync)) -> Result<()> {
        let done = |view: usize, index: usize, finished: Result<Finished>| {
            if let Some(finished) = finished.as_ref().ok().filter(|_| !all[view].decoder.along.is_empty()) {
                all[view].cells.note_motion(index, Arc::new(finished.placement.clone()));
            }
            done(view, index, finished)
        };
        let mut of_files = Vec::new();
        for (view, View { decoder, state, cells }) in all.iter().enumerate() {
            let done = |index, finished| done(view, index, finished);
            match decoder.frames {
                Some(_) => state.decode_clips(cells, &done)?,
                None if state.has_frames => state.decode_frames(cells, &done)?,
                None => of_files.push(view),
            }
        }
        views::decode_batch(all, of_files, &done)
    }

    fn measure(&self, state: &ImageDecoder, cell: &Cell) -> Result<usize> {
        let size = match cell.content {
            _ if state.has_frames || self.frames.is_some() => state.videos.frame_size(cell)?,
            Content::Null => return Err(null_image()),
            Content::Bytes(bytes) => Encoded::peek(bytes, self)?.size(),
            Content::Path(path) | Content::Frame { path, .. } => {
                self.size_of_file(cell, path).map_err(|error| with_path(cell, error))?
            }
        };
        Ok(self.listed_size(size).map_or(0, |(position, _)| position))
    }

    fn shape(&self, finished: &Finished, _output: usize) -> Vec<usize> {
        self.shape_at(finished.largest_size())
    }

    fn write(&self, state: &ImageDecoder, finished: &Finished, output: usize, slot: &mut Slot) {
        // A clip's mask comes second.
        if self.frames.is_some() && output == 1 {
            return slot.values()[..=finished.later_frames.len()].fill(true);
        }
        let output = output - usize::from(self.frames.is_some() && output > 1);
        // A fixed size has no `_size`, so the outputs after it come one earlier.
        match output + usize::from(output > 0 && self.fixed_size().is_some()) {
            0 => {
                let size = self.size_in(slot.shape());
                let bytes = slot.overwrite();
                let mut out_slots = bytes.chunks_exact_mut(bytes.len() / self.frames.unwrap_or(1));
                for (frame, frame_slot) in finished.frames().zip(&mut out_slots) {
                    frame.write(&state.writer, size, frame_slot);
                }
                out_slots.for_each(|padding| padding.fill(0));
            }
            1 => slot.values().copy_from_slice(&[finished.size().height as i64, finished.size().width as i64]),
            2 => slot.values().copy_from_slice(&finished.placement.crop.crop_box),
            _ => slot.values()[0] = finished.placement.crop.flipped,
        }
    }

    fn root(&self) -> Option<&str> {
        self.root.as_ref().map(|root| root.0.as_str())
    }
}

impl Image {
    /// The size that a damaged image is bucketed with, if there is a list of sizes.
    pub(super) fn blank_size(&self) -> Option<Size> {
        self.sizes.as_ref()?.first().copied()
    }

    fn shape_at(&self, size: Size) -> Vec<usize> {
        self.frames.into_iter().chain(self.axes(size.height, size.width)).collect()
    }

    fn size_of_file(&self, cell: &Cell, path: &str) -> Result<Size> {
        let file = cell.root.open(path)?;
        let access = file.open()?;
        let start = access.read_range(0..file.size().min(HEADER_BYTES))?;
        let is_whole = start.len() as u64 == file.size();
        // Other formats may have their orientation after their pixels.
        match Encoded::peek(&start, self) {
            Ok(encoded) if is_whole || encoded.is_jpeg() => Ok(encoded.size()),
            _ => Ok(Encoded::peek(&access.read_range(0..file.size())?, self)?.size()),
        }
    }
}

impl ImageDecoder {
    fn decode_clips(&self, cells: &Cells, done: &(dyn Fn(usize, Result<Finished>) + Sync)) -> Result<()> {
        let work = ClipWork {
            videos: &self.videos,
            image: &self.image,
            sampling: self.image.sampling().expect("the column is of clips"),
            cache: Some(&*self.cache).filter(|cache| self.image.is_resized() && cache.is_in_use()),
            finish: &|decoded, key| self.crop_and_augment(decoded, key)?.compact(),
        };
        let joined = |mut frames: Vec<Finished>| {
            let first = frames.remove(0);
            Finished { later_frames: frames, ..first }
        };
        work.run(cells, &|index, frames| match frames.map(joined) {
            Ok(clip) => clip.recycle_after(|clip| done(index, Ok(clip))),
            Err(error) => done(index, Err(error)),
        })
    }

    fn decode_frames(&self, cells: &Cells, done: &(dyn Fn(usize, Result<Finished>) + Sync)) -> Result<()> {
        let all = cells.as_slice();
        for (index, null) in all.iter().enumerate().filter(|(_, cell)| cell.is_null()) {
            done(index, self.image.decode(self, null));
        }
        let cache = Some(&*self.cache).filter(|cache| cache.is_in_use());
        for (root, indices) in cells.by_root(|_| true) {
            let frame = |&index: &usize| match all[index].content {
                Content::Frame { path, timestamp, depth } => Some(FrameCell { path, timestamp, depth }),
                _ => None,
            };
            let frames: Vec<FrameCell> = indices.iter().filter_map(frame).collect();
            let finish = |at: usize, decoded: Result<Arc<DecodedImage>>| {
                done(indices[at], decoded.and_then(|decoded| self.crop_and_augment(decoded, all[indices[at]].key())))
            };
            cells.add_time(
                cells.threads.run(|| Ok(self.videos.decode_frames(&frames, &self.image, root, cache, &finish)))?,
            );
        }
        Ok(())
    }

    /// Crops and augments a resized image. With the same `key`, images of one size get the same random draws.
    pub(super) fn crop_and_augment(&self, decoded: Arc<DecodedImage>, key: u64) -> Result<Finished> {
        let DecodedImage { original, whole, orientation, .. } = *decoded;
        let crop = self.image.choose_crop(original, whole, key)?;
        let placement = Placement { original, whole, orientation, crop, warps: Vec::new() };
        if crop.part.size == crop.resized {
            let part = crop.part.within(decoded.part);
            return self.augment_crop(decoded, part, placement, key);
        }
        let source = ResizeSource { pixels: &decoded.pixels, part: decoded.part, shrink: 1 };
        let pixels = resize_levels(source, Viewport::of(crop.part, crop.resized).with(self.image.resampling()))?;
        self.augment_crop(Arc::new(pixels.into()), crop.resized.into(), placement, key)
    }

    /// `part` of the image's pixels is the crop, which may still need more channels and a border.
    pub(super) fn augment_crop(
        &self,
        decoded: Arc<DecodedImage>,
        part: Rect,
        placement: Placement,
        key: u64,
    ) -> Result<Finished> {
        let image = &self.image;
        let crop = &placement.crop;
        if decoded.pixels.channels != image.mode.channels() {
            let pixels = decoded.pixels.converted(part, image.mode.channels())?;
            return self.augment_crop(Arc::new(pixels.into()), part.size.into(), placement, key);
        }
        let augmentation = Augmentation::draw(image, crop.size, key);
        let pixels = &decoded.pixels;
        let body = match pixels.sample {
            _ if image.mode == ColorMode::Index => Body::Ids(self.checked_ids(floats_of(pixels, part, crop, 0.0)?)?),
            Sample::Byte if !augmentation.has_operations() && !crop.has_border() => Body::Part(decoded, part),
            Sample::Byte => Body::Bytes(augmentation.apply(Planes::of(pixels, part, crop, 0, |[level]| level)?)?),
            Sample::Quantity if let Some(option) = image.colour_option() => {
                bail!(
                    Value,
                    "the image contains floats in their own unit, which {option} cannot change: leave that out"
                )
            }
            sample => Body::Floats(augmentation.apply(floats_of(pixels, part, crop, 0.0)?)?, sample),
        };
        let placement = Placement { warps: augmentation.warps().collect(), ..placement };
        Ok(Finished { body, placement, erased: augmentation.erased, later_frames: Vec::new() })
    }

    fn checked_ids(&self, ids: Planes<f32>) -> Result<Planes<f32>> {
        let dtype = self.image.dtype;
        if dtype.width() <= size_of::<u16>() || Scalar::from(-1).to_bytes(dtype).is_err() {
            let ends = ids.values.iter().fold([0f32; 2], |[least, most], &id| [least.min(id), most.max(id)]);
            if let Some(id) = ends.into_iter().map(|id| id as i32).find(|&id| Scalar::from(id).to_bytes(dtype).is_err())
            {
                bail!(Value, "the image contains the id {id}, which does not fit in {dtype}: pass dtype='int32'");
            }
        }
        Ok(ids)
    }
}

/// The crop as floats of the same values, with its border and flip.
pub(super) fn floats_of(pixels: &Pixels, part: Rect, crop: &ChosenCrop, fill: f32) -> Result<Planes<f32>> {
    match pixels.sample {
        Sample::Byte => Planes::of(pixels, part, crop, fill, |[level]| level.into()),
        Sample::Float | Sample::Quantity => Planes::of(pixels, part, crop, fill, f32::from_ne_bytes),
    }
}

pub(super) fn null_image() -> Error {
    error!(
        Value,
        "expected an image, found a null: Image(damaged='mask') gives zeros and a mask. If such rows have their image in \
         another column, join the two, as with compute({{'image': 'coalesce(jpg, png)'}})"
    )
}

/// Adds the cell's path to the message, since an error's `file` is the file that contains the cell.
pub(super) fn with_path(cell: &Cell, error: Error) -> Error {
    match cell.path().map(|path| cell.root.name_of(path)).filter(|name| !error.message().contains(name)) {
        Some(name) => Error::new(error.kind(), format!("{name}: {}", error.message())).caused_by(error),
        None => error,
    }
}
