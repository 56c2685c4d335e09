//! Turns a batch's frame cells into pictures, decoding each group of frames once for all that are wanted of it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rayon::prelude::*;

use super::codec::VideoCodec;
use super::decoding::{Afterwards, Decoders, Packets};
use super::depth::DepthScale;
use super::frame::Frame;
use super::keeping::{Claims, FrameKeeper, Spent};
use super::{OpenVideos, REQUESTS, Video, Videos, WAITING, in_video};
use crate::error::{Error, Result};
use crate::media::{Image, ImageCache, Picture};
use crate::source::Root;

/// The frame of the video at `path` that is nearest to `timestamp`, in seconds.
pub(crate) struct FrameCell<'a> {
    pub path: &'a str,
    pub timestamp: f64,
    /// A depth camera's [`DepthScale`].
    pub depth: Option<&'a str>,
}

/// Takes a cell's position and its picture.
type Deliver<'a> = &'a (dyn Fn(usize, Result<Arc<Picture>>) + Sync);

/// The cells that want frames of one group.
struct GroupJob<'a> {
    video: Arc<Video<'static>>,
    depth: Option<&'a str>,
    cells_by_frame: BTreeMap<u32, Vec<usize>>,
    /// What has been fetched ahead of the decoding.
    packets: Option<Packets>,
}

struct Work<'a> {
    decoders: &'a Decoders,
    image: &'a Image,
    kept: Option<&'a ImageCache>,
    spent: &'a Spent,
    claims: &'a Claims,
    deliver: Deliver<'a>,
}

impl Videos {
    /// Calls `deliver` once for each of `cells`, in parallel. Gives the time that the threads took, together.
    pub fn pictures(
        &self,
        cells: &[FrameCell<'_>],
        image: &Image,
        root: &Root,
        kept: Option<&ImageCache>,
        deliver: Deliver<'_>,
    ) -> Duration {
        let open = self.in_this_process();
        let mut jobs = plan(open, cells, root, deliver);
        let kept = kept.filter(|_| image.is_resized() || !is_in_order(&jobs, cells.len()));
        let work = Work { decoders: &open.decoders, image, kept, spent: &open.spent, claims: &open.claims, deliver };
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

/// Whether most of a batch's cells want a frame soon after that of the cell before.
///
/// A decoder then goes on where it stopped, which costs less than fresh memory for frames of full size.
fn is_in_order(jobs: &[GroupJob], cells: usize) -> bool {
    const NEAR_FRAMES: u32 = 8;
    let following = |job: &GroupJob| {
        let wanted = job.cells_by_frame.iter().map(|(&frame, cells)| (frame, cells[0]));
        let pairs = wanted.clone().zip(wanted.skip(1));
        pairs.filter(|(one, next)| next.0 - one.0 <= NEAR_FRAMES && next.1 == one.1 + 1).count()
    };
    4 * jobs.iter().map(following).sum::<usize>() >= 3 * cells
}

/// Runs the parallel iterators of `read` on threads enough to hide a remote store's delay.
fn overlapping<T: Send>(root: &Root, read: impl FnOnce() -> T + Send) -> T {
    match root.is_remote().then(|| WAITING.pool()) {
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
        let place = paths.binary_search(&cell.path).expect("every path is listed");
        let found = videos[place].clone().and_then(|video| Ok((video.index.frame_at(cell.timestamp)?, video)));
        match found {
            Ok((frame, video)) => {
                let job = jobs.entry((place, video.index.group_of(frame).start, cell.depth));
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
    fn keeper(&self, depth: Option<&'a str>) -> Option<FrameKeeper<'a>> {
        self.kept.map(|kept| FrameKeeper { kept, spent: self.spent, image: self.image, depth })
    }

    /// Reads what `job` will decode. An error is left for the decoding to meet.
    fn fetch(&self, job: &mut GroupJob) {
        self.deliver_kept(job);
        if let Some(frames) = self.frames_to_decode(job) {
            job.packets = Packets::for_frames(&job.video, &frames, Afterwards::MayContinue).ok();
        }
    }

    /// It leaves the job open if another thread is decoding its group to keep it, unless it `waits` for that.
    fn run(&self, job: &mut GroupJob, waits: bool) {
        self.deliver_kept(job);
        let Some(&first) = job.cells_by_frame.keys().next() else { return };
        let claim =
            self.keeper(job.depth).filter(FrameKeeper::has_room).map(|_| self.claims.claim(&job.video, first, waits));
        match claim {
            Some(None) => return,
            Some(Some(_)) => self.deliver_kept(job),
            None => {}
        }
        let Some(frames) = self.frames_to_decode(job) else { return };
        let Err(error) = self.decode(job, &frames) else { return };
        // A damaged frame fails only the cells that need it, whatever else the batch holds.
        while let Some((&frame, _)) = job.cells_by_frame.first_key_value() {
            let outcome = if frames.len() == 1 { Err(error.clone()) } else { self.decode(job, &[frame]) };
            if let Err(error) = outcome {
                self.deliver(job, frame, Err(&in_video(&job.video.name, error)));
            }
        }
    }

    fn deliver_kept(&self, job: &mut GroupJob) {
        let Some(keeper) = self.keeper(job.depth) else { return };
        for frame in job.cells_by_frame.keys().copied().collect::<Vec<_>>() {
            if let Some(picture) = keeper.get(&job.video, frame) {
                self.deliver(job, frame, Ok(&picture));
            }
        }
    }

    fn frames_to_decode(&self, job: &GroupJob) -> Option<Vec<u32>> {
        let wanted: Vec<u32> = job.cells_by_frame.keys().copied().collect();
        match self.keeper(job.depth) {
            _ if wanted.is_empty() => None,
            Some(keeper) => Some(keeper.with_neighbours(&job.video, wanted)),
            None => Some(wanted),
        }
    }

    fn decode(&self, job: &mut GroupJob, frames: &[u32]) -> Result<()> {
        let video = job.video.clone();
        let packets = job.packets.take();
        let depth = job.depth.map(DepthScale::parse).transpose()?;
        self.decoders.decode(&video, frames, packets, Afterwards::MayContinue, &mut |number, frame| {
            // The values of single frames of AV1 are part of what stays the same between releases.
            let frame = Frame { stretches_odd_chroma: video.index.setup.codec != VideoCodec::Av1, ..frame };
            let picture = frame.to_picture(self.image, video.index.orientation, depth.as_ref())?;
            match self.keeper(job.depth) {
                Some(keeper) if job.cells_by_frame.contains_key(&number) => {
                    keeper.keep_wanted(&video, number, &picture)
                }
                Some(keeper) => keeper.keep_neighbour(&video, number, &picture),
                None => {}
            }
            self.deliver(job, number, Ok(&picture));
            Ok(())
        })
    }

    /// Settles the cells that want `frame`.
    fn deliver(&self, job: &mut GroupJob, frame: u32, outcome: Result<&Arc<Picture>, &Error>) {
        for cell in job.cells_by_frame.remove(&frame).unwrap_or_default() {
            (self.deliver)(cell, outcome.cloned().map_err(Error::clone));
        }
    }
}
