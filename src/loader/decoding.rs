//! The extra threads, memory and checks of a loader that decodes images, video or audio.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::data::LoaderData;
use crate::collate::{Batch, Values};
use crate::column::ColumnPath;
use crate::dataset::Dataset;
use crate::decode::{Resources, Roots};
use crate::error::{Result, error};
use crate::layout::{DecodeEntry, Decoders, Layout};
use crate::memory::Threads;

/// The number of batches whose files may be downloading at once.
const DOWNLOAD_THREADS: usize = 8;

pub(super) struct Decoding {
    /// Batches of remote files are built on these threads, so that no decoding thread waits for the network.
    pub download_threads: Option<Threads>,
    room: Arc<AtomicU64>,
}

/// None if there are no `entries`.
pub(super) fn decoders(
    entries: Vec<(ColumnPath, DecodeEntry)>,
    data: &Dataset,
    threads: &Arc<Threads>,
) -> Option<Decoders> {
    if entries.is_empty() {
        return None;
    }
    let cache = data.cache();
    let data = data.clone();
    let roots = move |path: &[String], root: Option<&str>| match root {
        Some(_) => data.data_location().root(root).map(Roots::one),
        None => Roots::of(&data.data_locations_of(path)),
    };
    Some(Decoders { entries, resources: Arc::new(Resources::new(threads.clone(), cache, Box::new(roots))) })
}

impl Decoding {
    pub fn new(layout: &Layout, decoders: &Decoders) -> Self {
        let is_remote = layout.decoded().any(|column| column.fields.path.is_some() && column.decoder.roots.is_remote());
        Self {
            download_threads: is_remote.then(|| Threads::new(Some(DOWNLOAD_THREADS))),
            room: decoders.resources.room.clone(),
        }
    }

    /// Sets the memory that decoders may use to cache their results.
    pub fn set_cache_budget(&self, bytes: u64) {
        self.room.store(bytes, Relaxed);
    }
}

/// Rejects a batch that exceeds `max_tokens`, which happens if a file has grown since it was measured.
pub(super) fn check_budget(data: &LoaderData, batch: &Batch) -> Result<()> {
    let (Some(cells), Some(tokens)) = (data.layout.measured_cells(), data.options.max_tokens) else { return Ok(()) };
    let Some(column) = data.layout.measured.map(|column| &data.layout.columns[column]) else { return Ok(()) };
    let Some(mask) = cells.decoder.outputs.arrays.iter().position(|array| array.is_mask()) else { return Ok(()) };
    match batch.iter().nth(column.output + mask) {
        Some((_, Values::Tensor(mask))) if mask.shape().len() == 2 && mask.shape()[0] * mask.shape()[1] > tokens => {
            let cause = "a file has grown since its length was measured: open the dataset again, with an empty cache";
            Err(error!(Io, "{cause}").in_column(&cells.name))
        }
        _ => Ok(()),
    }
}
