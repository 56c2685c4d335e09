//! Decodes a batch's frame cells to images. Each group of frames (GOP) is decoded once for all the cells that need it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rayon::prelude::*;

use super::codec::VideoCodec;
use super::decoding::{Afterwards, Decoders, Packets};
use super::depth::DepthScale;
use super::frame::Frame;
use super::frame_cache::{Claims, FrameCache, Served};
use super::{FETCH_THREADS, OpenVideos, REQUESTS, Video, Videos, in_video};
use crate::error::{Error, Result};
use crate::media::{DecodedImage, Image, ImageCache};
use crate::source::Root;

/// The frame that the video at `path` shows at `timestamp`, in seconds.
pub(crate) struct FrameCell<'a> {
    pub path: &'a str,
    pub timestamp: f64,
    /// A depth camera's [`DepthScale`].
    pub depth: Option<&'a str>,
}

/// Receives a cell's position and its image.
type Deliver<'a> = &'a (dyn Fn(usize, Result<Arc<DecodedImage>>) + Sync);

/// The cells that need frames from one group.
struct GroupJob<'a> {
    video: Arc<Video<'static>>,
    depth: Option<&'a str>,
    cells_by_frame: BTreeMap<u32, Vec<usize>>,
    /// The packets, if they were prefetched.
    packets: Option<Packets>,
}

struct Work<'a> {
    decoders: &'a Decoders,
    image: &'a Image,
    cache: Option<&'a ImageCache>,
    served: &'a Served,
    claims: &'a Claims,
    deliver: Deliver<'a>,
}

impl Videos {
    /// Calls `deliver` once for each of `cells`, in parallel. Returns the time summed over all threads.
    pub fn decode_frames(
        &self,
        cells: &[FrameCell<'_>],
        image: &Image,
        root: &Root,
        cache: Option<&ImageCache>,
        deliver: Deliver<'_>,
    ) -> Duration {
        let open = self.in_this_process();
        let mut jobs = plan(open, cells, root, deliver);
        let cache = cache.filter(|_| image.is_resized() || !is_in_order(&jobs, cells.len()));
        let work = Work { decoders: &open.decoders, image, cache, served: &open.served, claims: &open.claims, deliver };
        let nanoseconds = AtomicU64::new(0);
        for wave in jobs.chunks_mut(if root.is_remote() { REQUESTS } else { usize::MAX }) {
            if root.is_remote() {
                overlapping(root, || wave.par_iter_mut().with_max_len(1).for_each(|job| work.fetch(job)));
            }
            // The groups that other batches are decoding come last.
            for waits in [false, true] {
                let open_jobs: Vec<_> = wave.iter_mut().filter(|job| !job.cells_by_frame.is_empty()).collect();
                open_jobs.into_par_iter().with_max_len(1).for_each(|job| {
                    let start = Instant::now();
                    work.run(job, waits);
                    nanoseconds.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
                });
            }
        }
        Duration::from_nanos(nanoseconds.into_inner())
    }
}

/// Whether most of a batch's cells need a frame shortly after the previous cell's frame.
///
/// A decoder then continues where it stopped, which is cheaper than allocating full-size frames for the cache.
fn is_in_order(jobs: &[GroupJob], cells: usize) -> bool {
    const NEAR_FRAMES: u32 = 8;
    let following = |job: &GroupJob| {
        let wanted = job.cells_by_frame.iter().map(|(&frame, cells)| (frame, cells[0]));
        let pairs = wanted.clone().zip(wanted.skip(1));
        pairs.filter(|(one, next)| next.0 - one.0 <= NEAR_FRAMES && next.1 == one.1 + 1).count()
    };
    4 * jobs.iter().map(following).sum::<usize>() >= 3 * cells
}

/// Runs the parallel iterators of `read` on enough threads to hide a remote store's latency.
fn overlapping<T: Send>(root: &Root, read: impl FnOnce() -> T + Send) -> T {
    match root.is_remote().then(|| FETCH_THREADS.pool()) {
        Some(Ok(pool)) => pool.install(read),
        _ => read(),
    }
}

/// Finds each cell's frame, and delivers the error of any that has none.
fn plan<'a>(open: &OpenVideos, cells: &[FrameCell<'a>], root: &Root, deliver: Deliver<'_>) -> Vec<GroupJob<'a>> {
    let mut paths: Vec<&str> = cells.iter().map(|cell| cell.path).collect();
    paths.sort_unstable();
    paths.dedup();
    let videos: Vec<_> = overlapping(root, || paths.par_iter().map(|path| open.video(root, path)).collect());
    let mut jobs = BTreeMap::new();
    for (at, cell) in cells.iter().enumerate() {
        let position = paths.binary_search(&cell.path).expect("every path is listed");
        let found = videos[position].clone().and_then(|video| Ok((video.index.frame_at(cell.timestamp)?, video)));
        match found {
            Ok((frame, video)) => {
                let job = jobs.entry((position, video.index.group_of(frame).start, cell.depth));
                let job = job.or_insert(GroupJob {
                    video,
                    depth: cell.depth,
                    cells_by_frame: BTreeMap::new(),
                    packets: None,
                });
                job.cells_by_frame.entry(frame).or_default().push(at);
            }
            Err(error) => deliver(at, Err(in_video(&root.name_of(cell.path), error))),
        }
    }
    jobs.into_values().collect()
}

impl<'a> Work<'a> {
    fn frame_cache(&self, depth: Option<&'a str>) -> Option<FrameCache<'a>> {
        self.cache.map(|cache| FrameCache { cache, served: self.served, image: self.image, depth })
    }

    /// Prefetches the packets of `job`. Any error is reported later, by the decoding.
    fn fetch(&self, job: &mut GroupJob) {
        self.deliver_cached(job);
        if let Some(frames) = self.frames_to_decode(job) {
            job.packets = Packets::for_frames(&job.video, &frames, Afterwards::MayContinue).ok();
        }
    }

    /// Leaves the job unfinished if another thread is decoding its group for the cache, unless `waits` is set.
    fn run(&self, job: &mut GroupJob, waits: bool) {
        self.deliver_cached(job);
        let Some(&first) = job.cells_by_frame.keys().next() else { return };
        let claim = self
            .frame_cache(job.depth)
            .filter(FrameCache::has_room)
            .map(|_| self.claims.claim(&job.video, first, waits));
        match claim {
            Some(None) => return,
            Some(Some(_)) => self.deliver_cached(job),
            None => {}
        }
        let Some(frames) = self.frames_to_decode(job) else { return };
        let Err(error) = self.decode(job, &frames) else { return };
        // A damaged frame fails only the cells that need it, whatever else is in the batch.
        while let Some((&frame, _)) = job.cells_by_frame.first_key_value() {
            let outcome = if frames.len() == 1 { Err(error.clone()) } else { self.decode(job, &[frame]) };
            if let Err(error) = outcome {
                self.deliver(job, frame, Err(&in_video(&job.video.name, error)));
            }
        }
    }

    fn deliver_cached(&self, job: &mut GroupJob) {
        let Some(frame_cache) = self.frame_cache(job.depth) else { return };
        for frame in job.cells_by_frame.keys().copied().collect::<Vec<_>>() {
            if let Some(decoded) = frame_cache.get(&job.video, frame) {
                self.deliver(job, frame, Ok(&decoded));
            }
        }
    }

    fn frames_to_decode(&self, job: &GroupJob) -> Option<Vec<u32>> {
        let wanted: Vec<u32> = job.cells_by_frame.keys().copied().collect();
        match self.frame_cache(job.depth) {
            _ if wanted.is_empty() => None,
            Some(frame_cache) => Some(frame_cache.with_neighbours(&job.video, wanted)),
            None => Some(wanted),
        }
    }

    fn decode(&self, job: &mut GroupJob, frames: &[u32]) -> Result<()> {
        let video = job.video.clone();
        let packets = job.packets.take();
        let depth = job.depth.map(DepthScale::parse).transpose()?;
        self.decoders.decode(&video, frames, packets, Afterwards::MayContinue, &mut |number, frame| {
            // The pixel values of single AV1 frames must stay the same between releases.
            let frame = Frame { stretches_odd_chroma: video.index.setup.codec != VideoCodec::Av1, ..frame };
            let decoded = frame.to_image(self.image, video.index.orientation, depth.as_ref())?;
            match self.frame_cache(job.depth) {
                Some(frame_cache) if job.cells_by_frame.contains_key(&number) => {
                    frame_cache.insert_wanted(&video, number, &decoded)
                }
                Some(frame_cache) => frame_cache.insert_neighbour(&video, number, &decoded),
                None => {}
            }
            self.deliver(job, number, Ok(&decoded));
            Ok(())
        })
    }

    /// Delivers the outcome to the cells that need `frame`.
    fn deliver(&self, job: &mut GroupJob, frame: u32, outcome: Result<&Arc<DecodedImage>, &Error>) {
        for cell in job.cells_by_frame.remove(&frame).unwrap_or_default() {
            (self.deliver)(cell, outcome.cloned().map_err(Error::clone));
        }
    }
}
