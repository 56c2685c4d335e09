//! Hides the wait for files that lie behind a network.
//!
//! ```text
//! ahead ──────────────▶ file ─────────────────▶ disk ─────────────▶ store
//! asks for bytes before  shares them among those  keeps them in the   makes the
//! they are decoded       who want them meanwhile  dataset's cache     requests
//! ```

mod ahead;
mod disk;
mod file;

pub(super) use self::ahead::{SectionRows, allowance_for_guesses, read_ahead};
pub(super) use self::disk::DiskCache;
#[cfg(feature = "cloud")]
pub(super) use self::disk::SIZE_OPTION;
pub(super) use self::file::RemoteFile;
use crate::memory::Threads;

/// The most requests that one server has at once.
pub(super) const MAX_REQUESTS: usize = 128;

/// For work that is mostly a chain of requests, such as opening files.
pub(super) static WAITING: Threads = Threads::new(Some(MAX_REQUESTS));
