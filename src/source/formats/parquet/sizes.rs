//! The decoded size of column chunks: as the footer states it, and as their pages show it.

use arrow_schema::DataType;
use parquet::basic::Type as Physical;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};

use super::leaf::LeafColumn;
use super::page::{ColumnChunk, HEADER_GUESS, PageHeader, PageKind, PageTable, Pages, is_dictionary_encoding};
use super::source::OpenFile;
use crate::error::Result;
use crate::source::rows::sizing::in_proportion;
use crate::source::rows::table::Section;
use crate::source::schema::size::OFFSET_BYTES;

/// The size estimated from the footer alone. Version 1 of the order depends on it.
pub(super) fn stated(leaf: &LeafColumn, chunk: &ColumnChunkMetaData, group: &RowGroupMetaData) -> u64 {
    let values = chunk.num_values() as u64;
    let bytes = match (&leaf.data_type, leaf.key_bytes) {
        (_, Some(key_bytes)) => values * key_bytes as u64,
        (DataType::Null | DataType::Boolean, _) => values.div_ceil(8),
        _ => value_bytes(leaf, chunk, stated_text_bytes(chunk)),
    };
    bytes.saturating_add(list_bytes(leaf, group))
}

/// The size with dictionaries expanded. `entry_bytes` is the mean length of the dictionary's entries, if needed.
pub(super) fn expanded(
    leaf: &LeafColumn,
    chunk: &ColumnChunkMetaData,
    group: &RowGroupMetaData,
    entry_bytes: Option<u64>,
) -> u64 {
    let nulls = chunk.statistics().and_then(|statistics| statistics.null_count_opt()).unwrap_or(0);
    let looked_up = (chunk.num_values() as u64).saturating_sub(nulls).saturating_mul(entry_bytes.unwrap_or(0));
    let bytes =
        value_bytes(leaf, chunk, stated_text_bytes(chunk).max(looked_up)).saturating_add(list_bytes(leaf, group));
    bytes.max(stated(leaf, chunk, group))
}

fn stated_text_bytes(chunk: &ColumnChunkMetaData) -> u64 {
    chunk.unencoded_byte_array_data_bytes().unwrap_or(chunk.uncompressed_size()) as u64
}

fn value_bytes(leaf: &LeafColumn, chunk: &ColumnChunkMetaData, text: u64) -> u64 {
    let values = chunk.num_values() as u64;
    match &leaf.data_type {
        DataType::Null => 0,
        DataType::Boolean => values,
        DataType::FixedSizeBinary(width) => values.saturating_mul(*width as u64),
        other => match other.primitive_width() {
            Some(width) => values * width as u64,
            None => text.saturating_add(OFFSET_BYTES * values),
        },
    }
}

fn list_bytes(leaf: &LeafColumn, group: &RowGroupMetaData) -> u64 {
    OFFSET_BYTES * u64::from(leaf.lists()) * group.num_rows() as u64
}

/// Whether the length of the chunk's strings can be estimated only from its dictionary.
pub(super) fn needs_dictionary_for_size(leaf: &LeafColumn, chunk: &ColumnChunkMetaData) -> bool {
    leaf.is_string_or_binary()
        && chunk.unencoded_byte_array_data_bytes().is_none()
        && chunk.encodings().any(is_dictionary_encoding)
}

/// Whether the column's rows may differ in size.
pub(super) fn varies(leaf: &LeafColumn) -> bool {
    leaf.is_string_or_binary() || leaf.layers.iter().any(|layer| layer.is_list && layer.fixed_size.is_none())
}

/// The mean entry length of each chunk's dictionary, from the dictionary page's header.
pub(super) fn entry_bytes(source: &OpenFile, chunks: &[ColumnChunk]) -> Result<Vec<u64>> {
    let reader = source.reader_of(chunks.iter().map(|chunk| header_range(chunk, chunk.byte_range.start)))?;
    let of_chunk = |chunk| {
        let header = Pages::new(chunk, reader.clone())?.header(chunk.byte_range.start);
        Ok(mean_entry(&header.map_err(|error| error.in_column(&chunk.leaf.name))?))
    };
    chunks.iter().map(of_chunk).collect()
}

fn mean_entry(first_page: &PageHeader) -> u64 {
    let mean =
        first_page.uncompressed.checked_div(first_page.entries).filter(|_| first_page.kind == PageKind::Dictionary);
    (mean.unwrap_or(0) as u64).saturating_sub(OFFSET_BYTES)
}

fn header_range(chunk: &ColumnChunk, start: u64) -> std::ops::Range<u64> {
    start..chunk.byte_range.end.min(start + HEADER_GUESS as u64)
}

/// How a chunk's `bytes` are distributed over its rows, page by page.
pub(super) fn profile(source: &OpenFile, chunk: &ColumnChunk, table: &PageTable, bytes: u64) -> Result<Vec<Section>> {
    let locations = table.find(std::slice::from_ref(&(0..chunk.rows)));
    let starts = locations
        .iter()
        .filter(|location| location.header.is_none())
        .map(|location| location.byte_range.start)
        .chain([chunk.byte_range.start]);
    let mut pages = Pages::new(chunk, source.reader_of(starts.map(|start| header_range(chunk, start)))?)?;
    let entry_bytes = mean_entry(&pages.header(chunk.byte_range.start)?) + OFFSET_BYTES;
    let mut weights: Vec<Section> = Vec::new();
    for location in locations {
        let header = location.header.clone().map_or_else(|| pages.header(location.byte_range.start), Ok)?;
        let weight = match chunk.metadata.column_type() {
            Physical::BYTE_ARRAY if header.uses_dictionary() => header.entries as u64 * entry_bytes,
            Physical::BYTE_ARRAY => header.uncompressed as u64,
            _ => header.entries as u64,
        };
        // A page in which no row starts continues the previous row.
        match weights.last_mut().filter(|_| location.rows.is_empty()) {
            Some(before) => before.bytes += weight,
            None => weights.push(Section { rows: location.rows.len() as u64, bytes: weight }),
        }
    }
    Ok(in_proportion(&weights, bytes))
}
