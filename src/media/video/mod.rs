//! Frames of videos, by their time or as clips.
//!
//! [`mp4`] or FFmpeg's [`demuxer`] lists the packets of a file's [`track`]. Its [`index`] finds a frame and the packets that
//! it needs. [`decoding`] runs those through a [`codec`] of [`ffmpeg`], and [`frame`] converts the result to RGB.
//! [`clips`] does that for a batch of whole videos, and [`cells`] for a batch of single frames, once for each group of
//! frames. [`frame_cache`] chooses which frames are cached for later batches.

#[cfg(feature = "audio")]
mod audio;
mod avformat;
mod cells;
mod clips;
mod codec;
mod decoding;
mod demuxer;
mod depth;
mod ffmpeg;
mod frame;
mod frame_cache;
mod index;
mod mp4;
mod mpeg4;
mod nal;
mod track;

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[cfg(feature = "audio")]
pub(crate) use audio::FfmpegAudioDecoder;
pub(crate) use cells::FrameCell;
pub(crate) use clips::ClipWork;
pub(crate) use depth::DepthScale;
pub use ffmpeg::{find_ffmpeg_in, try_find_ffmpeg_in};
pub(crate) use index::FrameTimes;

use self::decoding::Decoders;
use self::frame_cache::{Claims, FrameUses, Served};
use self::index::VideoIndex;
use crate::error::{Error, Result};
use crate::memory::{PerProcess, Threads};
use crate::source::{Blob, Root};

/// The memory limit for the indexes of a loader's videos: about one and a half million frames.
const MAX_INDEX_BYTES: usize = 64 << 20;
/// How many groups of remote frames are fetched at once.
const REQUESTS: usize = 32;
/// These threads only wait for the network.
static FETCH_THREADS: Threads = Threads::new(Some(REQUESTS));

/// Loads FFmpeg. The error says what to install.
pub(crate) fn check_codecs() -> Result<()> {
    ffmpeg::Ffmpeg::get().map(drop)
}

impl FrameTimes {
    /// Reads a video's index.
    pub fn read(root: &Root, path: &str) -> Result<Self> {
        Ok(VideoIndex::read(&*root.open(path)?)?.times)
    }
}

/// A loader's bounded cache of indexes and decoders. A file is open only while it is read.
pub(crate) struct Videos(PerProcess<OpenVideos>);

#[derive(Default)]
struct OpenVideos {
    known: Mutex<KnownVideos>,
    decoders: Decoders,
    served: Served,
    claims: Claims,
}

#[derive(Default)]
struct KnownVideos {
    by_name: HashMap<String, Arc<Video<'static>>>,
    oldest_first: VecDeque<String>,
    bytes: usize,
}

struct Video<'a> {
    /// Unique among all the videos that have been opened.
    serial: u64,
    name: String,
    /// Changes when the file does.
    stamp: u64,
    blob: Arc<dyn Blob + 'a>,
    index: VideoIndex,
    uses: FrameUses,
}

impl<'a> Video<'a> {
    fn open(name: String, stamp: u64, blob: Arc<dyn Blob + 'a>) -> Result<Self> {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let index = VideoIndex::read(&*blob)?;
        let uses = FrameUses::new(index.packets.len());
        Ok(Self { serial: OPENED.fetch_add(1, Relaxed), name, stamp, blob, index, uses })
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
    /// Caches `video`, evicting the oldest if needed, unless another thread has opened it meanwhile.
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

/// Adds the video's name to the message, since an error's `file` is the file that contains the cell.
fn in_video(name: &str, error: Error) -> Error {
    match error.message().contains(name) {
        true => error,
        false => Error::new(error.kind(), format_args!("the video {name}: {}", error.message())).caused_by(error),
    }
}
