//! Frames of videos, by their time or as clips.
//!
//! [`mp4`] or FFmpeg's [`demuxer`] lists the packets of a file's [`track`]. Its [`index`] finds a frame and the packets that
//! it needs. [`decoding`] runs those through a [`codec`] of [`ffmpeg`], and [`frame`] makes RGB of the result.
//! [`clips`] does that for a batch of whole videos, and [`cells`] for a batch of single frames, once for each group of
//! frames. [`keeping`] chooses what is kept for later batches.

mod avformat;
mod cells;
mod clips;
mod codec;
mod decoding;
mod demuxer;
mod depth;
mod ffmpeg;
mod frame;
mod index;
mod keeping;
mod mp4;
mod mpeg4;
mod nal;
#[cfg(feature = "audio")]
mod sound;
mod track;

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(crate) use cells::FrameCell;
pub(crate) use clips::ClipWork;
pub(crate) use depth::DepthScale;
pub use ffmpeg::{find_ffmpeg_in, try_find_ffmpeg_in};
pub(crate) use index::FrameTimes;
#[cfg(feature = "audio")]
pub(crate) use sound::SoundDecoder;

use self::decoding::Decoders;
use self::index::VideoIndex;
use self::keeping::{Claims, FrameTurns, Spent};
use crate::error::{Error, Result};
use crate::memory::{PerProcess, Threads};
use crate::source::{Blob, Root};

/// The most that the indexes of a loader's videos take. It holds about one and a half million frames.
const MAX_INDEX_BYTES: usize = 64 << 20;
/// How many groups of remote frames are fetched at once.
const REQUESTS: usize = 32;
/// They only wait for the network.
static WAITING: Threads = Threads::new(Some(REQUESTS));

/// Loads FFmpeg, or says what to install.
pub(crate) fn check_codecs() -> Result<()> {
    ffmpeg::Ffmpeg::get().map(drop)
}

impl FrameTimes {
    /// Reads a video's index.
    pub fn read(root: &Root, path: &str) -> Result<Self> {
        Ok(VideoIndex::read(&*root.open(path)?)?.times)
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
    by_name: HashMap<String, Arc<Video<'static>>>,
    oldest_first: VecDeque<String>,
    bytes: usize,
}

struct Video<'a> {
    /// Tells it from every other that has been opened.
    serial: u64,
    name: String,
    /// Changes when the file does.
    stamp: u64,
    blob: Arc<dyn Blob + 'a>,
    index: VideoIndex,
    turns: FrameTurns,
}

impl<'a> Video<'a> {
    fn open(name: String, stamp: u64, blob: Arc<dyn Blob + 'a>) -> Result<Self> {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let index = VideoIndex::read(&*blob)?;
        let turns = FrameTurns::new(index.packets.len());
        Ok(Self { serial: OPENED.fetch_add(1, Relaxed), name, stamp, blob, index, turns })
    }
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
    fn video(&self, root: &Root, path: &str) -> Result<Arc<Video<'static>>> {
        let name = root.name_of(path);
        if let Some(video) = self.known().by_name.get(&name) {
            return Ok(video.clone());
        }
        let blob = root.open(path)?;
        let video = Video::open(name, root.stamp(path)?, blob)?;
        Ok(self.known().insert(video))
    }

    fn known(&self) -> MutexGuard<'_, KnownVideos> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl KnownVideos {
    /// Keeps `video` in place of the oldest, unless another thread has opened it meanwhile.
    fn insert(&mut self, video: Video<'static>) -> Arc<Video<'static>> {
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

/// Names the video in the message, since an error's file is the one that holds the cell.
fn in_video(name: &str, error: Error) -> Error {
    match error.message().contains(name) {
        true => error,
        false => Error::new(error.kind(), format_args!("the video {name}: {}", error.message())).caused_by(error),
    }
}
