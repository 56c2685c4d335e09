//! Measures each row's decoded length, such as the duration of an audio clip, for bucketing.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::UInt32Type;
use arrow_array::{ArrayRef, RecordBatch, UInt32Array};

use super::LoaderData;
use crate::collate::{Chunks, SourceOf, measure_cells, stamp_cells};
use crate::dataset::{combined_hash, locate, pieces, scan, stable_hash};
use crate::error::Result;
use crate::layout::Decoded;
use crate::memory::trim_heap;

/// The length of every row, as the decoder of `column` measures its cell.
///
/// The lengths are cached until the data, or a local file that it refers to, changes. Remote files are assumed not to
/// change.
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
    // The name of the cached column is the stamp of the files.
    if let Some(cached) = cache.get(key)
        && let Some(lengths) = cached.column(0).as_primitive_opt::<UInt32Type>()
        && let files = cached.schema_ref().field(0).name()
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

/// Runs `work` over all the rows, in order. Rows that are cached in memory are not read again.
fn each_chunk<T: Send>(data: &LoaderData, work: impl Fn(&Chunks, SourceOf) -> Result<T> + Sync) -> Result<Vec<T>> {
    let table = &*data.sized_table()?.table;
    let layout = &data.layout;
    let from = |first: u64, chunks: &Chunks| work(chunks, &|row, step| table.source_of(first + row, step).files);
    if let Some(cached_rows) = data.cached_rows()? {
        return Ok(vec![from(0, &cached_rows).map_err(|error| locate(table, error, |row| row))?]);
    }
    let of_chunk = |first: u64, chunk: &_| from(first, &Chunks::new(layout, std::slice::from_ref(chunk))?);
    let mut all = Vec::new();
    scan(table, &layout.wanted, &pieces(table, &layout.wanted)?, of_chunk, |part| {
        all.push(part);
        Ok(())
    })?;
    // Pools are read on other threads, which would not reuse this memory.
    trim_heap();
    Ok(all)
}
