//! What a loader needs beside its usual parts when it decodes cells.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::AsArray;
use arrow::datatypes::UInt32Type;
use arrow_array::{ArrayRef, RecordBatch, UInt32Array};

use super::data::LoaderData;
use crate::collate::{Batch, Chunks, SourceOf, Values, measure_cells, stamp_cells};
use crate::column::ColumnPath;
use crate::dataset::{Dataset, combined_hash, locate, pieces, scan, stable_hash};
use crate::decode::{Resources, Roots};
use crate::error::{Result, error};
use crate::layout::{DecodeEntry, Decoded, Decoders, Layout};
use crate::memory::{Threads, give_back_freed};

/// The batches whose files may be on their way at once.
const WAITERS: usize = 8;

pub(super) struct Decoding {
    /// Batches of remote files are made on these, so that no thread that decodes waits for the network.
    pub waiters: Option<Threads>,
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
///
/// `cache` keeps them until the data changes, or a local file that it names. Remote files are taken to stay as they are.
pub(super) fn cell_lengths(data: &LoaderData, column: &Decoded) -> Result<Arc<[u32]>> {
    let measure = || {
        each_chunk(data, |chunks, source| measure_cells(&data.layout, column, chunks, source)).map(|all| all.concat())
    };
    let cache =
        data.decoders.as_ref().map(|decoders| &decoders.resources.cache).filter(|cache| cache.folder().is_some());
    let (Some(cache), Some(options)) = (cache, column.decoder.outputs.measure_key) else {
        return Ok(measure()?.into());
    };
    let key = combined_hash([stable_hash(["cell lengths", &column.name]), options]);
    let stamp = || -> Result<String> {
        let parts = each_chunk(data, |chunks, source| stamp_cells(&data.layout, column, chunks, source))?;
        Ok(parts.into_iter().fold(0, u64::wrapping_add).to_string())
    };
    // The column of lengths is named by the stamp of the files.
    if let Some(kept) = cache.get(key)
        && let Some(lengths) = kept.column(0).as_primitive_opt::<UInt32Type>()
        && let files = kept.schema_ref().field(0).name()
        && (files == "0" || *files == stamp()?)
    {
        return Ok(lengths.values()[..].into());
    }
    let files = if column.fields.path.is_some() { stamp()? } else { "0".into() };
    let lengths = measure()?;
    cache
        .put(key, &RecordBatch::try_from_iter([(files, Arc::new(UInt32Array::from(lengths.clone())) as ArrayRef)])?)?;
    Ok(lengths.into())
}

/// What `work` gives for all the rows, in order. Only streamed data is read for it.
fn each_chunk<T: Send>(data: &LoaderData, work: impl Fn(&Chunks, SourceOf) -> Result<T> + Sync) -> Result<Vec<T>> {
    let table = &*data.survey()?.table;
    let layout = &data.layout;
    let from = |first: u64, chunks: &Chunks| work(chunks, &|row, step| table.source_of(first + row, step).files);
    if let Some(held) = data.held()? {
        return Ok(vec![from(0, &held).map_err(|error| locate(table, error, |row| row))?]);
    }
    let of_chunk = |first: u64, chunk: &_| from(first, &Chunks::new(layout, std::slice::from_ref(chunk))?);
    let mut all = Vec::new();
    scan(table, &layout.wanted, &pieces(table, &layout.wanted)?, of_chunk, |part| {
        all.push(part);
        Ok(())
    })?;
    // Pools are read on other threads, which would not use this memory again.
    give_back_freed();
    Ok(all)
}

/// Refuses a batch that passes `max_tokens`, as one can whose files have grown since they were measured.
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
