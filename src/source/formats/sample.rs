//! A hash of evenly spread bytes of a file, for formats whose footer stays the same when rows are reordered.

use std::sync::{Arc, OnceLock};

use twox_hash::XxHash64;

use crate::error::Result;
use crate::source::digest::hash_all;
use crate::source::storage::blob::Blob;

// Saved states contain these hashes, so the three constants are part of their format.
const WINDOW_BYTES: u64 = 4 << 10;
const MAX_WINDOWS_PER_FILE: u64 = 32;
/// The total for all files of a dataset, though each file gets at least two.
const MAX_WINDOWS: u64 = 256;

pub(in crate::source) struct ByteSample {
    blob: Arc<dyn Blob>,
    windows: u64,
    hash: OnceLock<u64>,
}

impl ByteSample {
    /// The sample of one file in a dataset of `files` files.
    pub fn of_opened(blob: &Arc<dyn Blob>, files: usize) -> Result<Self> {
        let windows = (MAX_WINDOWS / files as u64).clamp(2, MAX_WINDOWS_PER_FILE);
        let sample = Self { blob: blob.clone(), windows, hash: OnceLock::new() };
        // Hash a local file now, so that saving a state later does not need the file.
        if !blob.open()?.is_slow() {
            sample.hash()?;
        }
        Ok(sample)
    }

    pub fn hash(&self) -> Result<u64> {
        if let Some(&known) = self.hash.get() {
            return Ok(known);
        }
        let size = self.blob.size();
        let ranges: Vec<_> = match size / self.windows {
            ..=WINDOW_BYTES => std::iter::once(0..size).collect(),
            step => {
                let starts = (0..self.windows).map(|window| window * step + (step - WINDOW_BYTES) / 2);
                starts.map(|start| start..start + WINDOW_BYTES).collect()
            }
        };
        let windows = self.blob.open()?.read_ranges(&ranges)?;
        let hash = hash_all(windows.iter().map(|bytes| XxHash64::oneshot(size, bytes)));
        let _ = self.hash.set(hash);
        Ok(hash)
    }
}
