//! Takes one column's cells from where they are to finished pictures, on all threads.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rayon::prelude::*;

use super::codec::Encoded;
use super::crop::ChosenCrop;
use super::geometry::{Rect, Size, Viewport};
use super::image::{Crop, Image};
use super::kept::{KeptPictures, Picture};
use super::pixels::Pixels;
use super::resize::{ResizeSource, resize};
use super::slot::{Placing, SlotWriter};
use super::video::{FrameCell, Videos};
use crate::error::{Error, Result};
use crate::memory::Threads;
use crate::source::Root;

/// Where a picture is.
#[derive(Clone, Copy)]
pub(crate) enum Cell<'a> {
    Bytes(&'a [u8]),
    Path(&'a str),
    Frame { path: &'a str, timestamp: f64 },
}

/// A cell, which of the decoder's roots its path lies under, and the key of its random crop and flip.
#[derive(Clone, Copy)]
pub(crate) struct PictureRequest<'a> {
    pub cell: Cell<'a>,
    pub root: usize,
    pub draw: u64,
}

/// A picture that only has to be written into a batch.
pub(crate) struct Finished {
    picture: Arc<Picture>,
    /// Of the picture's pixels.
    part: Rect,
    pub crop_box: [i64; 4],
    pub flipped: bool,
}

impl Finished {
    pub fn size(&self) -> Size {
        self.part.size
    }
}

/// The decoder of one column of one loader.
pub(crate) struct PictureDecoder {
    pub image: Image,
    roots: Vec<Root>,
    pub kept: Arc<KeptPictures>,
    threads: Arc<Threads>,
    writer: SlotWriter,
    videos: Videos,
}

impl PictureDecoder {
    pub fn new(image: Image, roots: Vec<Root>, kept: Arc<KeptPictures>, threads: Arc<Threads>) -> Result<Self> {
        image.check()?;
        Ok(Self { writer: SlotWriter::new(&image)?, image, roots, kept, threads, videos: Videos::new() })
    }

    /// Whether [`Self::decode`] may wait for the network, and so is better called from outside its threads.
    pub fn is_remote(&self) -> bool {
        self.roots.iter().any(Root::is_remote)
    }

    /// Calls `each` once for every request, with its index, from any thread. Gives the time that the threads spent.
    pub fn decode(
        &self,
        requests: &[PictureRequest],
        each: &(dyn Fn(usize, Result<Finished>) + Sync),
    ) -> Result<Duration> {
        let mut spent = Duration::ZERO;
        for (number, root) in self.roots.iter().enumerate() {
            let under_it = requests.iter().copied().enumerate().filter(|(_, request)| request.root == number);
            let (indices, requests): (Vec<usize>, Vec<PictureRequest>) = under_it.unzip();
            if !requests.is_empty() {
                spent += self.decode_under(root, &requests, &|index, finished| each(indices[index], finished))?;
            }
        }
        Ok(spent)
    }

    fn decode_under<'a>(
        &self,
        root: &Root,
        requests: &[PictureRequest<'a>],
        each: &(dyn Fn(usize, Result<Finished>) + Sync),
    ) -> Result<Duration> {
        let frame = |request: &PictureRequest<'a>| match request.cell {
            Cell::Frame { path, timestamp } => Some(FrameCell { path, timestamp }),
            _ => None,
        };
        if let Some(frames) = requests.iter().map(frame).collect::<Option<Vec<_>>>() {
            let kept = Some(&*self.kept).filter(|kept| self.image.resize.is_some() && kept.is_in_use());
            let finish = |index: usize, picture: Result<Arc<Picture>>| {
                each(index, picture.and_then(|picture| self.of_picture(picture, requests[index].draw)))
            };
            return self.threads.run(|| Ok(self.videos.pictures(&frames, &self.image, root, kept, &finish)));
        }
        let downloads = self.download(root, requests);
        self.in_parallel(requests.len(), &|index| {
            each(index, self.finished(root, requests[index], downloads[index].as_ref()))
        })
    }

    /// Does `work` for each number below `count`, and gives the time that the threads spent.
    pub fn in_parallel(&self, count: usize, work: &(dyn Fn(usize) + Sync)) -> Result<Duration> {
        let timed = |index| {
            let start = Instant::now();
            work(index);
            start.elapsed()
        };
        self.threads.run(|| Ok((0..count).into_par_iter().with_max_len(1).map(timed).sum()))
    }

    /// Writes every byte of a slot for pictures of `size`, which the finished one does not pass.
    pub fn write(&self, finished: &Finished, size: Size, slot: &mut [u8]) {
        let Finished { picture, part, flipped, .. } = finished;
        self.writer.write(Placing { pixels: &picture.pixels, part: *part, flipped: *flipped, slot: size }, slot);
    }

    /// The remote files that are not kept, asked for all at once.
    fn download(&self, root: &Root, requests: &[PictureRequest]) -> Vec<Option<Result<bytes::Bytes>>> {
        let mut downloads = vec![None; requests.len()];
        if root.is_remote() {
            let wanted = requests.iter().enumerate().filter_map(|(index, request)| match request.cell {
                Cell::Path(path) if self.kept.key_of_path(self.path_key(root, path)).is_none() => Some((index, path)),
                _ => None,
            });
            let (indices, paths): (Vec<usize>, Vec<&str>) = wanted.unzip();
            for (index, download) in indices.into_iter().zip(root.read_all(&paths)) {
                downloads[index] = Some(download);
            }
        }
        downloads
    }

    fn finished(
        &self,
        root: &Root,
        request: PictureRequest,
        download: Option<&Result<bytes::Bytes>>,
    ) -> Result<Finished> {
        let path = match request.cell {
            Cell::Bytes(bytes) => return self.of_bytes(bytes, None, request.draw),
            Cell::Path(path) => path,
            Cell::Frame { .. } => unreachable!("a column's cells are all frames, or none is"),
        };
        let path_key = self.path_key(root, path);
        if let Some(picture) = self.kept.key_of_path(path_key).and_then(|key| self.kept.get(key)) {
            return self.of_picture(picture, request.draw);
        }
        let bytes = download.cloned().unwrap_or_else(|| root.read(path))?;
        self.of_bytes(&bytes, Some(path_key), request.draw).map_err(|error| {
            Error::new(error.kind(), format_args!("{}: {}", root.name_of(path), error.message())).caused_by(error)
        })
    }

    fn of_bytes(&self, bytes: &[u8], path_key: Option<u64>, draw: u64) -> Result<Finished> {
        if self.image.resize.is_none() {
            let encoded = Encoded::new(bytes)?;
            let cut = self.image.cut(encoded.size(), draw)?;
            let pixels = encoded.decode(Viewport::of(cut.part, cut.resized), self.image.mode)?;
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
                self.kept.insert(key, &picture)?;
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
        let pixels = encoded.decode(Viewport { region: encoded.size().into(), size: whole, part }, self.image.mode)?;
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
            return Ok(Finished { picture, part, crop_box, flipped });
        }
        let mut pixels: Pixels = picture.pixels.converted(part, channels)?;
        if pixels.size != cut.size {
            pixels = pixels.bordered(cut.border, cut.size)?;
        }
        Ok(Finished { picture: Arc::new(pixels.into()), part: cut.size.into(), crop_box, flipped })
    }

    fn path_key(&self, root: &Root, path: &str) -> u64 {
        self.key(&(root.place(), path))
    }

    /// With the options that decide what is kept of a picture.
    fn key(&self, picture: &impl std::hash::Hash) -> u64 {
        let Image { resize, mode, size, crop, .. } = &self.image;
        KeptPictures::key(&(resize, mode, size.filter(|_| *crop == Crop::Center), picture))
    }
}

impl fmt::Debug for PictureDecoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decoder").finish_non_exhaustive()
    }
}
