//! Takes a clip from each whole video of a batch, decoding only the groups of frames that the clip needs.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use rayon::prelude::*;

use super::decoding::{Afterwards, Packets};
use super::frame_cache::FrameCache;
use super::{FETCH_THREADS, OpenVideos, REQUESTS, Video, Videos, in_video};
use crate::decode::{Cell, Cells, Content};
use crate::error::{Error, Result, bail};
use crate::media::clips::Sampling;
use crate::media::{DecodedImage, Image, ImageCache, Size};
use crate::source::{Access, Blob, Remote};

/// How the clips of one column are made.
pub(crate) struct ClipWork<'a, T> {
    pub videos: &'a Videos,
    pub image: &'a Image,
    pub sampling: Sampling,
    pub cache: Option<&'a ImageCache>,
    /// Crops and augments one frame, with its cell's seed.
    pub finish: &'a (dyn Fn(Arc<DecodedImage>, u64) -> Result<T> + Sync),
}

/// One cell's clip, before it is decoded.
struct Clip<'a> {
    video: Arc<Video<'a>>,
    /// The frames that were found in the cache, with their positions in the clip.
    cached: Vec<(usize, Arc<DecodedImage>)>,
    groups: Vec<Group>,
}

/// The frames of a clip that are decoded from one key frame.
struct Group {
    /// In order, each with its position in the clip.
    frames: Vec<(u32, usize)>,
    /// The packets, if they were prefetched.
    packets: Option<Packets>,
}

impl Group {
    fn numbers(&self) -> Vec<u32> {
        let mut numbers: Vec<u32> = self.frames.iter().map(|&(frame, _)| frame).collect();
        numbers.dedup();
        numbers
    }
}

impl<T: Send> ClipWork<'_, T> {
    /// Calls `done` with each cell's index and its frames, of which there is at least one.
    pub fn run(&self, cells: &Cells, done: &(dyn Fn(usize, Result<Vec<T>>) + Sync)) -> Result<()> {
        let all = cells.as_slice();
        let is_remote = cells.has_remote_files();
        let step = if is_remote { REQUESTS } else { all.len().max(1) };
        for (first, wave) in (0..).step_by(step).zip(all.chunks(step)) {
            let fetched: Vec<Option<Result<Clip>>> = match is_remote {
                true => FETCH_THREADS
                    .pool()?
                    .install(|| wave.par_iter().with_max_len(1).map(|cell| Some(self.fetch(cell))).collect()),
                false => wave.iter().map(|_| None).collect(),
            };
            let decode = |(at, fetched): (usize, Option<Result<Clip>>)| {
                let start = Instant::now();
                let cell = &wave[at];
                let frames = fetched.unwrap_or_else(|| self.plan(cell)).and_then(|clip| self.decode(clip, cell.key()));
                done(first + at, frames.map_err(|error| in_cell(cell, error)));
                cells.add_time(start.elapsed());
            };
            cells.threads.run(|| {
                fetched.into_par_iter().enumerate().with_max_len(1).for_each(decode);
                Ok(())
            })?;
        }
        Ok(())
    }

    fn open(&self) -> &OpenVideos {
        self.videos.in_this_process()
    }

    fn frame_cache(&self) -> Option<FrameCache<'_>> {
        self.cache.map(|cache| FrameCache { cache, served: &self.open().served, image: self.image, depth: None })
    }

    fn plan<'c>(&self, cell: &Cell<'c>) -> Result<Clip<'c>> {
        let video = self.open().video_of(cell, self.cache.is_some())?;
        let shown = video.index.frames_within(cell.segment())?;
        let mut cached = Vec::new();
        let mut missing = Vec::new();
        let frame_cache = self.frame_cache();
        for (position, at) in self.sampling.choose(shown.len(), cell.key()).into_iter().enumerate() {
            match frame_cache.as_ref().and_then(|frame_cache| frame_cache.get(&video, shown[at])) {
                Some(decoded) => cached.push((position, decoded)),
                None => missing.push((shown[at], position)),
            }
        }
        missing.sort_unstable();
        let groups = missing.chunk_by(|one, next| video.index.group_of(one.0).contains(&next.0));
        let groups = groups.map(|frames| Group { frames: frames.to_vec(), packets: None }).collect();
        Ok(Clip { video, cached, groups })
    }

    /// As [`Self::plan`], and prefetches the packets. A read error is reported later, by the decoding.
    fn fetch<'c>(&self, cell: &Cell<'c>) -> Result<Clip<'c>> {
        let mut clip = self.plan(cell)?;
        clip.groups.par_iter_mut().with_max_len(1).for_each(|group| {
            group.packets = Packets::for_frames(&clip.video, &group.numbers(), Afterwards::Stops).ok();
        });
        Ok(clip)
    }

    fn decode(&self, Clip { video, cached, groups }: Clip, key: u64) -> Result<Vec<T>> {
        let decoded: Vec<_> =
            groups.into_par_iter().with_max_len(1).map(|group| self.decode_group(&video, group, key)).collect();
        let mut frames = Vec::new();
        for (position, decoded) in cached {
            frames.push((position, (self.finish)(decoded, key)?));
        }
        for group in decoded {
            frames.extend(group?);
        }
        frames.sort_unstable_by_key(|(position, _)| *position);
        Ok(frames.into_iter().map(|(_, frame)| frame).collect())
    }

    fn decode_group(&self, video: &Video, mut group: Group, key: u64) -> Result<Vec<(usize, T)>> {
        let mut finished = Vec::new();
        let packets = group.packets.take();
        let frame_cache = self.frame_cache();
        self.open().decoders.decode(video, &group.numbers(), packets, Afterwards::Stops, &mut |number, frame| {
            let decoded = frame.to_image(self.image, video.index.orientation, None)?;
            if let Some(frame_cache) = &frame_cache {
                frame_cache.insert_wanted(video, number, &decoded);
            }
            let first = group.frames.partition_point(|&(frame, _)| frame < number);
            for &(_, position) in group.frames[first..].iter().take_while(|&&(frame, _)| frame == number) {
                finished.push((position, (self.finish)(decoded.clone(), key)?));
            }
            Ok(())
        })?;
        Ok(finished)
    }
}

impl Videos {
    /// The upright size of a cell's frames, as its container states it.
    pub fn frame_size(&self, cell: &Cell) -> Result<Size> {
        let video = self.in_this_process().video_of(cell, false).map_err(|error| in_cell(cell, error))?;
        Ok(video.index.upright_size)
    }
}

impl OpenVideos {
    /// A video that is stored in the cell is only hashed if its frames are cached.
    fn video_of<'c>(&self, cell: &Cell<'c>, caches_frames: bool) -> Result<Arc<Video<'c>>> {
        match cell.content {
            Content::Null => {
                bail!(Value, "expected a video, found a null: Image(damaged='mask') gives zeros and a mask")
            }
            Content::Bytes(bytes) => {
                let stamp = if caches_frames { ImageCache::key(&bytes) } else { 0 };
                Video::open(String::new(), stamp, Arc::new(InMemory(bytes))).map(Arc::new)
            }
            Content::Path(path) | Content::Frame { path, .. } => self.video(cell.root, path),
        }
    }
}

fn in_cell(cell: &Cell, error: Error) -> Error {
    match cell.content {
        Content::Null => error,
        Content::Bytes(_) => Error::new(error.kind(), format_args!("the video: {}", error.message())).caused_by(error),
        Content::Path(path) | Content::Frame { path, .. } => in_video(&cell.root.name_of(path), error),
    }
}

/// A video that is stored in a cell.
struct InMemory<'a>(&'a [u8]);

impl Blob for InMemory<'_> {
    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn open(&self) -> Result<Access<'_>> {
        Ok(Access::Remote(self))
    }
}

impl Remote for InMemory<'_> {
    fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        Ok(ranges
            .iter()
            .map(|range| Bytes::copy_from_slice(&self.0[range.start as usize..range.end as usize]))
            .collect())
    }

    fn is_slow(&self) -> bool {
        false
    }
}
