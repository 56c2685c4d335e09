//! Frames of MP4 videos, by their time.
//!
//! [`mp4`] reads a file's [`index`], which finds a frame and its packets. [`decoding`] runs those through a [`codec`]
//! of [`ffmpeg`], and [`frame`] makes RGB of the result. [`cells`] does that for a batch, once for each group of
//! frames, and [`keeping`] chooses what is kept for later batches.

mod cells;
mod codec;
mod decoding;
mod depth;
mod ffmpeg;
mod frame;
mod index;
mod keeping;
mod mp4;
mod nal;
mod samples;

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(crate) use cells::FrameCell;
pub(crate) use depth::DepthScale;
pub use ffmpeg::{find_ffmpeg_in, try_find_ffmpeg_in};
pub(crate) use index::FrameTimes;

use self::decoding::Decoders;
use self::index::VideoIndex;
use self::keeping::{Claims, FrameTurns, Spent};
use crate::decode::boxes;
use crate::error::Result;
use crate::memory::PerProcess;
use crate::source::{Blob, Root};

/// The most that the indexes of a loader's videos take. It holds about two million frames.
const MAX_INDEX_BYTES: usize = 64 << 20;

/// Loads FFmpeg, or says what to install.
pub(crate) fn check_codecs() -> Result<()> {
    ffmpeg::Ffmpeg::get().map(drop)
}

impl FrameTimes {
    /// Reads a video's index, which needs no FFmpeg.
    pub fn read(root: &Root, path: &str) -> Result<Self> {
        Ok(mp4::read_index(&*root.open(path)?)?.times)
    }
}

/// A loader's indexes and decoders, of which it keeps a bounded number. A file is open only while it is read.
pub(crate) struct Videos(PerProcess<OpenVideos>);

#[derive(Default)]
struct OpenVideos {
    known: Mutex<KnownVideos>,
    decoders: Decoders,
    spent: Spent,
    claims: Claims,
}

#[derive(Default)]
struct KnownVideos {
    by_name: HashMap<String, Arc<Video>>,
    oldest_first: VecDeque<String>,
    bytes: usize,
}

struct Video {
    /// Tells it from every other that has been opened.
    serial: u64,
    name: String,
    /// Changes when the file does.
    stamp: u64,
    blob: Arc<dyn Blob>,
    index: VideoIndex,
    turns: FrameTurns,
}

impl Videos {
    pub fn new() -> Self {
        Self(PerProcess::new())
    }

    fn in_this_process(&self) -> &OpenVideos {
        self.0.get_or_make(|| Ok(OpenVideos::default())).expect("making it cannot fail")
    }
}

impl OpenVideos {
    fn video(&self, root: &Root, path: &str) -> Result<Arc<Video>> {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let name = root.name_of(path);
        if let Some(video) = self.known().by_name.get(&name) {
            return Ok(video.clone());
        }
        let blob = root.open(path)?;
        let index = mp4::read_index(&*blob)?;
        let (serial, turns) = (OPENED.fetch_add(1, Relaxed), FrameTurns::new(index.packets.len()));
        let video = Video { serial, name, stamp: root.stamp(path)?, blob, index, turns };
        Ok(self.known().insert(video))
    }

    fn known(&self) -> MutexGuard<'_, KnownVideos> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl KnownVideos {
    /// Keeps `video` in place of the oldest, unless another thread has opened it meanwhile.
    fn insert(&mut self, video: Video) -> Arc<Video> {
        if let Some(earlier) = self.by_name.get(&video.name) {
            return earlier.clone();
        }
        self.bytes += video.index.bytes();
        while self.bytes > MAX_INDEX_BYTES
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.bytes -= self.by_name.remove(&oldest).map_or(0, |video| video.index.bytes());
        }
        let video = Arc::new(video);
        self.oldest_first.push_back(video.name.clone());
        self.by_name.insert(video.name.clone(), video.clone());
        video
    }
}
