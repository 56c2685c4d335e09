//! Reads the encoded cells (bytes, paths or video frames) that a decoder takes, and measures them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use twox_hash::XxHash64;

use super::chunks::Chunks;
use crate::decode::{Cell, Cells, Content, Segment};
use crate::error::{Error, ErrorKind, Result};
use crate::layout::{CellFields, Decoded, Layout};
use crate::source::FilesId;
use crate::spec::SpecType;
use crate::tensor::{DType, Scalar};

/// Returns the source of a row of the chunks, or of one item of the row's outermost list.
pub(crate) type SourceOf<'a> = &'a dyn Fn(u64, Option<u64>) -> Option<FilesId>;

/// The decoder's length for each row of `chunks`, which has one cell per row. A masked cell has length 0.
pub(crate) fn measure_cells(
    layout: &Layout,
    decoded: &Decoded,
    chunks: &Chunks,
    source_of: SourceOf,
) -> Result<Vec<u32>> {
    let cells = single_cells(layout, decoded, chunks, source_of);
    let length = |(row, length): (usize, Result<usize>)| match length {
        Ok(length) => Ok(length.try_into().unwrap_or(u32::MAX)),
        Err(error) if should_mask(decoded, &cells.as_slice()[row], &error) => Ok(0),
        Err(error) => Err(error.in_column(&decoded.name).at_row(row as u64)),
    };
    decoded.decoder.measure(&cells)?.into_iter().enumerate().map(length).collect()
}

/// A hash that changes when a local file named by `chunks` changes. It is 0 if they name no local file.
pub(crate) fn stamp_cells(layout: &Layout, decoded: &Decoded, chunks: &Chunks, source_of: SourceOf) -> Result<u64> {
    let sum = AtomicU64::new(0);
    single_cells(layout, decoded, chunks, source_of).for_each(
        |_| false,
        |_, cell| {
            if let Some(path) = cell.path().filter(|_| !cell.root.is_remote()) {
                sum.fetch_add(XxHash64::oneshot(cell.root.stamp(path).unwrap_or(0), path.as_bytes()), Relaxed);
            }
        },
    )?;
    Ok(sum.into_inner())
}

fn single_cells<'a>(layout: &Layout, decoded: &'a Decoded, chunks: &'a Chunks, source_of: SourceOf) -> Cells<'a> {
    let cell = |row: u64| {
        let location = chunks.locate(row);
        let root = decoded.decoder.roots.of_source(|| source_of(row, None));
        Cell::new(content(layout, chunks, decoded, location.chunk, location.index), root, 0).within(segment(
            layout,
            chunks,
            decoded,
            location.chunk,
            location.index,
        ))
    };
    Cells::new((0..chunks.len()).map(cell).collect(), &decoded.decoder.threads)
}

pub(super) fn should_mask(decoded: &Decoded, cell: &Cell, error: &Error) -> bool {
    let is_damage = matches!(error.kind(), ErrorKind::Damaged | ErrorKind::NotFound | ErrorKind::Limit);
    decoded.decoder.outputs.masks_damaged && (is_damage || cell.is_null())
}

pub(super) fn content<'a>(
    layout: &Layout,
    chunks: &'a Chunks,
    decoded: &Decoded,
    chunk: usize,
    item: usize,
) -> Content<'a> {
    let view = |reading: Option<usize>| {
        let view = &chunks.views[reading?][chunk];
        view.is_valid(item).then_some(view)
    };
    let text = |reading| Some(view(reading)?.text.as_ref()?.get(item));
    let named = || {
        let path = std::str::from_utf8(text(decoded.fields.path)?).ok()?;
        let Some(reading) = decoded.fields.timestamp else { return Some(Content::Path(path)) };
        let timestamp = number_at(layout, chunks, reading, chunk, item)?;
        let depth = text(decoded.fields.depth).and_then(|depth| std::str::from_utf8(depth).ok());
        Some(Content::Frame { path, timestamp, depth })
    };
    text(decoded.fields.bytes).map(Content::Bytes).or_else(named).unwrap_or(Content::Null)
}

pub(super) fn segment(
    layout: &Layout,
    chunks: &Chunks,
    decoded: &Decoded,
    chunk: usize,
    item: usize,
) -> Option<Segment> {
    let read = |reading: Option<usize>| number_at(layout, chunks, reading?, chunk, item);
    let CellFields { start, duration, .. } = decoded.fields;
    start.or(duration).map(|_| Segment { start: read(start).unwrap_or(0.0), duration: read(duration) })
}

/// The number at `item`, or None for a null.
pub(super) fn number_at(layout: &Layout, chunks: &Chunks, reading: usize, chunk: usize, item: usize) -> Option<f64> {
    let view = &chunks.views[reading][chunk];
    let SpecType::Tensor(dtype) = layout.readings[reading].leaf.content else { return None };
    view.is_valid(item).then(|| as_float(dtype, &view.values[item * dtype.width()..][..dtype.width()]))
}

pub(super) fn as_float(dtype: DType, bytes: &[u8]) -> f64 {
    match Scalar::load(dtype, bytes) {
        Scalar::Int(number) => number as f64,
        Scalar::Float(number) => number,
    }
}
