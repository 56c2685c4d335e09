//! What a loader needs beside its usual parts when it decodes cells.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::collate::{Chunks, measure_cells};
use crate::column::ColumnPath;
use crate::dataset::{Dataset, portions, scan};
use crate::decode::{AnyDecoder, Resources, Roots};
use crate::error::Result;
use crate::layout::{Decoded, Decoders, Layout};
use crate::memory::Threads;
use crate::source::Table;

/// The batches whose files may be on their way at once.
const WAITERS: usize = 8;

pub(super) struct Decoding {
    /// Batches of remote files are made on these, so that no thread that decodes waits for the network.
    pub waiters: Option<Threads>,
    room: Arc<AtomicU64>,
}

/// None if there are no `entries`.
pub(super) fn decoders(
    entries: Vec<(ColumnPath, Arc<dyn AnyDecoder>)>,
    data: &Dataset,
    threads: &Arc<Threads>,
) -> Option<Decoders> {
    if entries.is_empty() {
        return None;
    }
    let (cache, data) = (data.cache(), data.clone());
    let roots = move |path: &[String], root: Option<&str>| match root {
        Some(_) => data.home().root(root).map(Roots::one),
        None => Roots::of(&data.homes_of(path)),
    };
    Some(Decoders { entries, resources: Arc::new(Resources::new(threads.clone(), cache, Box::new(roots))) })
}

impl Decoding {
    pub fn new(layout: &Layout, decoders: &Decoders) -> Self {
        let is_remote = layout.decoded().any(|column| column.fields.path.is_some() && column.decoder.roots.is_remote());
        Self { waiters: is_remote.then(|| Threads::new(Some(WAITERS))), room: decoders.resources.room.clone() }
    }

    /// The memory in which decoders may keep their results.
    pub fn set_room(&self, bytes: u64) {
        self.room.store(bytes, Relaxed);
    }
}

/// The length of every row, as the decoder of `column` measures its cell.
pub(super) fn cell_lengths(table: &dyn Table, layout: &Layout, column: &Decoded) -> Result<Arc<[u32]>> {
    let measure = |first: u64, chunk: &_| {
        let chunks = Chunks::new(layout, std::slice::from_ref(chunk))?;
        measure_cells(layout, column, &chunks, &|row, step| table.source_of(first + row, step).files)
    };
    let mut lengths = Vec::new();
    scan(table, &layout.wanted, &portions(table, &layout.wanted)?, measure, |part| {
        lengths.extend(part);
        Ok(())
    })?;
    Ok(lengths.into())
}
