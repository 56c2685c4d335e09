//! [`Image`] as a [`Decoder`]: takes a column's cells to finished pictures, and writes those into their slots.

use std::sync::Arc;

use super::cache::{ImageCache, Picture};
use super::codec::Encoded;
use super::crop::ChosenCrop;
use super::geometry::{Rect, Size, Viewport};
use super::image::{Channels, Crop, Image};
use super::pixels::{Pixels, Sample};
use super::resize::{ResizeSource, resize};
use super::slot::{Placing, SlotWriter};
use super::video::{ClipWork, FrameCell, Videos, check_codecs};
use crate::decode::{Cell, CellColumn, Cells, Content, Damaged, Decoder, Outputs, Slot};
use crate::error::{Error, Result, bail};
use crate::source::Root;
use crate::tensor::DType;

/// A picture that only has to be written into a batch.
pub struct Finished {
    picture: Arc<Picture>,
    /// Of the picture's pixels.
    part: Rect,
    crop_box: [i64; 4],
    flipped: bool,
    /// The other frames of a clip that starts with this one.
    later_frames: Vec<Finished>,
}

/// What decodes one column of one loader.
pub struct PictureDecoder {
    image: Image,
    kept: Arc<ImageCache>,
    writer: SlotWriter,
    videos: Videos,
    has_frames: bool,
}

impl Decoder for Image {
    type State = PictureDecoder;
    type Decoded = Finished;

    fn open(&self, column: &CellColumn) -> Result<(PictureDecoder, Outputs)> {
        self.check()?;
        let (has_frames, resources) = (column.has_timestamps(), column.resources);
        self.check_clips_of(column)?;
        if has_frames || self.frames.is_some() {
            check_codecs()?;
        }
        let kept = Arc::new(resources.decoded_cache());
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
        let state = PictureDecoder { image: self.clone(), kept, writer, videos: Videos::new(), has_frames };

        let size = self.fixed_size();
        let axes = self.axes(size.map(|size| size.height), size.map(|size| size.width));
        let mut outputs = self.pixel_outputs(axes.into()).mask_damaged(self.damaged == Damaged::Mask);
        if size.is_none() {
            outputs = outputs.with("_size", [Some(2)], DType::Int64);
        }
        if self.boxes {
            outputs = outputs.with_per_row("_box", &[4], DType::Int64).with_per_row("_flipped", &[], DType::Bool);
        }
        Ok((state, outputs))
    }

    fn decode(&self, state: &PictureDecoder, cell: &Cell) -> Result<Finished> {
        match cell.content {
            Content::Null => {
                bail!(Value, "expected a picture, found a null: Image(damaged='mask') gives zeros and a mask")
            }
            Content::Bytes(bytes) => state.of_bytes(bytes, None, cell.key()),
            Content::Path(path) => state.of_path(cell, path),
            Content::Frame { .. } => bail!(Value, "frames of a video are decoded by decode_batch"),
        }
    }

    fn decode_batch(
        &self,
        state: &PictureDecoder,
        cells: &Cells,
        done: &(dyn Fn(usize, Result<Finished>) + Sync),
    ) -> Result<()> {
        if self.frames.is_some() {
            return state.decode_clips(cells, done);
        }
        if state.has_frames {
            return state.decode_frames(cells, done);
        }
        let is_kept = |cell: &Cell, path: &str| state.kept.key_of_path(state.path_key(cell.root, path)).is_some();
        let will_read = |cell: &Cell| cell.path().is_some_and(|path| !is_kept(cell, path));
        cells.for_each(will_read, |index, cell| done(index, self.decode(state, cell)))
    }

    fn shape(&self, finished: &Finished, _output: usize) -> Vec<usize> {
        let Size { height, width } = finished.largest_size();
        self.frames.into_iter().chain(self.axes(height, width)).collect()
    }

    fn write(&self, state: &PictureDecoder, finished: &Finished, output: usize, slot: &mut Slot) {
        let Finished { part, crop_box, flipped, .. } = finished;
        // A clip's mask comes second.
        if self.frames.is_some() && output == 1 {
            return slot.values()[..=finished.later_frames.len()].fill(true);
        }
        let output = output - usize::from(self.frames.is_some() && output > 1);
        // A fixed size has no `_size`, so the outputs after it come one earlier.
        match output + usize::from(output > 0 && self.fixed_size().is_some()) {
            0 => {
                let first = usize::from(self.channels == Channels::First) + usize::from(self.frames.is_some());
                let size = Size { height: slot.shape()[first], width: slot.shape()[first + 1] };
                let bytes = slot.overwrite();
                let mut places = bytes.chunks_exact_mut(bytes.len() / self.frames.unwrap_or(1));
                for (frame, place) in finished.frames().zip(&mut places) {
                    let Finished { picture, part, flipped, .. } = frame;
                    state
                        .writer
                        .write(Placing { pixels: &picture.pixels, part: *part, flipped: *flipped, slot: size }, place);
                }
                places.for_each(|padding| padding.fill(0));
            }
            1 => slot.values().copy_from_slice(&[part.size.height as i64, part.size.width as i64]),
            2 => slot.values().copy_from_slice(crop_box),
            _ => slot.values()[0] = *flipped,
        }
    }

    fn root(&self) -> Option<&str> {
        self.root.as_ref().map(|place| place.0.as_str())
    }
}

impl Finished {
    /// The frames of a clip, or just the image.
    fn frames(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.later_frames)
    }

    /// A video's frames may change their size.
    fn largest_size(&self) -> Size {
        self.frames().map(|frame| frame.part.size).fold(Size::default(), |largest, size| Size {
            height: largest.height.max(size.height),
            width: largest.width.max(size.width),
        })
    }

    /// Lets go of a picture of which it shows little. A clip's frames are all held until the last is decoded.
    fn compact(self) -> Result<Self> {
        let pixels = &self.picture.pixels;
        if 2 * self.part.size.pixels() > pixels.size.pixels() {
            return Ok(self);
        }
        let picture = Arc::new(pixels.converted(self.part, pixels.channels)?.into());
        Ok(Self { picture, part: self.part.size.into(), ..self })
    }
}

impl PictureDecoder {
    fn decode_clips(&self, cells: &Cells, done: &(dyn Fn(usize, Result<Finished>) + Sync)) -> Result<()> {
        let work = ClipWork {
            videos: &self.videos,
            image: &self.image,
            sampling: self.image.sampling().expect("the column is of clips"),
            kept: Some(&*self.kept).filter(|kept| self.image.resize.is_some() && kept.is_in_use()),
            finish: &|picture, key| self.of_picture(picture, key)?.compact(),
        };
        let joined = |mut frames: Vec<Finished>| {
            let first = frames.remove(0);
            Finished { later_frames: frames, ..first }
        };
        work.run(cells, &|index, frames| done(index, frames.map(joined)))
    }

    fn decode_frames(&self, cells: &Cells, done: &(dyn Fn(usize, Result<Finished>) + Sync)) -> Result<()> {
        let all = cells.as_slice();
        for (index, null) in all.iter().enumerate().filter(|(_, cell)| cell.is_null()) {
            done(index, self.image.decode(self, null));
        }
        let kept = Some(&*self.kept).filter(|kept| kept.is_in_use());
        for (root, indices) in cells.by_root(|_| true) {
            let frame = |&index: &usize| match all[index].content {
                Content::Frame { path, timestamp, depth } => Some(FrameCell { path, timestamp, depth }),
                _ => None,
            };
            let frames: Vec<FrameCell> = indices.iter().filter_map(frame).collect();
            let finish = |at: usize, picture: Result<Arc<Picture>>| {
                done(indices[at], picture.and_then(|picture| self.of_picture(picture, all[indices[at]].key())))
            };
            cells.add_time(cells.threads.run(|| Ok(self.videos.pictures(&frames, &self.image, root, kept, &finish)))?);
        }
        Ok(())
    }

    fn of_path(&self, cell: &Cell, path: &str) -> Result<Finished> {
        let path_key = self.path_key(cell.root, path);
        if let Some(picture) = self.kept.key_of_path(path_key).and_then(|key| self.kept.get(key)) {
            return self.of_picture(picture, cell.key());
        }
        self.of_bytes(&cell.read()?, Some(path_key), cell.key()).map_err(|error| {
            let message = format!("{}: {}", cell.root.name_of(path), error.message());
            Error::new(error.kind(), message).caused_by(error)
        })
    }

    fn of_bytes(&self, bytes: &[u8], path_key: Option<u64>, draw: u64) -> Result<Finished> {
        if self.image.resize.is_none() {
            let encoded = Encoded::new(bytes)?;
            let cut = self.image.cut(encoded.size(), draw)?;
            let pixels = encoded.decode(Viewport::of(cut.part, cut.resized), &self.image)?;
            return self.of_cut(Arc::new(pixels.into()), cut.resized.into(), cut);
        }
        if !self.kept.is_in_use() {
            return self.of_picture(self.resized(bytes)?, draw);
        }
        // By content, so that no change of a file or a row can bring back a wrong picture.
        let key = self.key(&bytes);
        let picture = match self.kept.get(key) {
            Some(picture) => picture,
            None => {
                let picture = self.resized(bytes)?;
                self.kept.insert(key, &picture);
                picture
            }
        };
        if let Some(path_key) = path_key {
            self.kept.note_path(path_key, key);
        }
        self.of_picture(picture, draw)
    }

    fn resized(&self, bytes: &[u8]) -> Result<Arc<Picture>> {
        let encoded = Encoded::new(bytes)?;
        let whole = self.image.resized(encoded.size())?;
        let part = self.image.reachable(whole);
        let pixels = encoded.decode(Viewport { region: encoded.size().into(), size: whole, part }, &self.image)?;
        Ok(Arc::new(Picture { pixels, part, whole }))
    }

    fn of_picture(&self, picture: Arc<Picture>, draw: u64) -> Result<Finished> {
        let cut = self.image.cut(picture.whole, draw)?;
        if cut.part.size == cut.resized {
            let part = cut.part.within(picture.part);
            return self.of_cut(picture, part, cut);
        }
        let source = ResizeSource { pixels: &picture.pixels, part: picture.part, shrink: 1 };
        let pixels = resize(source, Viewport::of(cut.part, cut.resized))?;
        self.of_cut(Arc::new(pixels.into()), cut.resized.into(), cut)
    }

    /// `part` of the picture's pixels is the cut, which may yet lack channels and a border.
    fn of_cut(&self, picture: Arc<Picture>, part: Rect, cut: ChosenCrop) -> Result<Finished> {
        let (crop_box, flipped, channels) = (cut.crop_box(), cut.flipped, self.image.mode.channels());
        if picture.pixels.channels == channels && part.size == cut.size {
            return Ok(Finished { picture, part, crop_box, flipped, later_frames: Vec::new() });
        }
        let mut pixels: Pixels = picture.pixels.converted(part, channels)?;
        if pixels.size != cut.size {
            pixels = pixels.bordered(cut.border, cut.size)?;
        }
        Ok(Finished {
            picture: Arc::new(pixels.into()),
            part: cut.size.into(),
            crop_box,
            flipped,
            later_frames: Vec::new(),
        })
    }

    fn path_key(&self, root: &Root, path: &str) -> u64 {
        self.key(&(root.place(), path))
    }

    /// With the options that decide what is kept of a picture.
    fn key(&self, picture: &impl std::hash::Hash) -> u64 {
        let Image { resize, mode, size, crop, .. } = &self.image;
        ImageCache::key(&(resize, mode, self.image.deep_sample(), size.filter(|_| *crop == Crop::Center), picture))
    }
}
