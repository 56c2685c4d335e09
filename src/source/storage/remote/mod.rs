//! Hides the latency of remote files.
//!
//! ```text
//! files::ahead ────────▶ file ──────────────────▶ disk ─────────────▶ store
//! asks for bytes before  shares them among those  keeps them in the   makes the
//! they are decoded       who want them meanwhile  dataset's cache     requests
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
