//! Hides the latency of remote files.
//!
//! ```text
//! files::prefetch ─────▶ file ──────────────────▶ disk ─────────────▶ store
//! prefetches bytes       deduplicates concurrent  caches bytes in     sends the
//! before decoding        requests                 the cache folder    requests
//! ```

mod disk;
mod file;

pub(in crate::source) use self::disk::DiskCache;
#[cfg(feature = "cloud")]
pub(in crate::source) use self::disk::SIZE_OPTION;
pub(in crate::source) use self::file::RemoteFile;
use crate::memory::Threads;

/// The most concurrent requests to one server.
pub(in crate::source) const MAX_REQUESTS: usize = 128;

/// The thread pool for work that mostly waits on requests, such as opening files.
pub(in crate::source) static WAITING: Threads = Threads::new(Some(MAX_REQUESTS));
