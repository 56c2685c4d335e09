//! The decoded chunks that batches are gathered from.

use arrow_array::RecordBatch;
use rayon::prelude::*;

use super::records::Records;
use super::view::{ChunkLocation, View};
use super::{lengths, stored_padding};
use crate::error::{Error, Result};
use crate::layout::{Axis, Column, FillRule, Layout, Partition};
use crate::spec::SpecType;

/// Decoded rows, numbered from 0 across chunks. An error about a row reports that number.
pub(crate) struct Chunks {
    /// For each of the layout's readings, a view of each chunk.
    pub(super) views: Vec<Vec<View>>,
    /// For each reading, whether any chunk contains a null.
    pub(super) has_nulls: Vec<bool>,
    /// For each column, an earlier column whose lists have the same lengths and padding, so that one trace serves both.
    pub(super) same_trace_as: Vec<Option<usize>>,
    pub(super) records: Option<Records>,
    rows: Partition,
}

impl Chunks {
    /// Processes the chunks sequentially, which needs no thread pool.
    pub fn new(layout: &Layout, chunks: &[RecordBatch]) -> Result<Self> {
        Self::from_views(layout, chunks, chunks.iter().map(|chunk| views(layout, chunk)).collect())
    }

    /// As [`Self::new`], on the current thread pool.
    pub fn in_parallel(layout: &Layout, chunks: &[RecordBatch]) -> Result<Self> {
        Self::from_views(layout, chunks, chunks.par_iter().map(|chunk| views(layout, chunk)).collect())
    }

    fn from_views(layout: &Layout, chunks: &[RecordBatch], by_chunk: Vec<Result<Vec<View>>>) -> Result<Self> {
        let rows = Partition::new(chunks.iter().map(|chunk| chunk.num_rows() as u64));
        let mut views: Vec<Vec<View>> = layout.readings.iter().map(|_| Vec::with_capacity(chunks.len())).collect();
        for (chunk, of_chunk) in by_chunk.into_iter().enumerate() {
            let of_chunk = of_chunk.map_err(|error| after(rows.start(chunk), error))?;
            views.iter_mut().zip(of_chunk).for_each(|(all, view)| all.push(view));
        }
        let has_nulls = views.iter().map(|views| views.iter().any(|view| view.nulls.is_some())).collect();
        Ok(Self { same_trace_as: same_trace_as(layout, &views), has_nulls, views, records: None, rows })
    }

    /// Speeds up random access to single rows, if that takes at most `room` more bytes.
    pub fn for_shuffling(self, layout: &Layout, room: u64) -> Result<Self> {
        let mut widths = vec![None; layout.readings.len()];
        for column in layout.columns.iter().filter(|column| column.is_scalar(layout)) {
            if let SpecType::Tensor(dtype) = layout.readings[column.reading].leaf.content {
                widths[column.reading] = Some(dtype.width());
            }
        }
        let records = Records::new(&self.views, &widths, &self.has_nulls, &Vec::from_iter(self.rows.sizes()), room)?;
        Ok(Self { records, ..self })
    }

    /// Concatenates the rows of `all` without copying their values.
    pub fn join(all: &[&Self]) -> Self {
        let views = |reading: usize| all.iter().flat_map(|chunks| chunks.views[reading].iter().cloned()).collect();
        let rows = Partition::new(all.iter().flat_map(|chunks| chunks.rows.sizes()));
        let has_nulls = |reading: usize| all.iter().any(|chunks| chunks.has_nulls[reading]);
        let earlier = |(column, earlier): (usize, &Option<usize>)| {
            earlier.filter(|_| all.iter().all(|chunks| chunks.same_trace_as[column] == *earlier))
        };
        let readings = 0..all[0].views.len();
        Self {
            views: readings.clone().map(views).collect(),
            has_nulls: readings.map(has_nulls).collect(),
            same_trace_as: all[0].same_trace_as.iter().enumerate().map(earlier).collect(),
            records: None,
            rows,
        }
    }

    pub fn len(&self) -> u64 {
        self.rows.total()
    }

    #[inline]
    pub(super) fn locate(&self, row: u64) -> ChunkLocation {
        let (chunk, index) = self.rows.find(row);
        ChunkLocation { chunk, index: index as usize }
    }

    /// The length of each row, for the epoch plan: see [`lengths::measure`].
    pub fn lengths(&self, layout: &Layout) -> Vec<u32> {
        let Some(column) = layout.measured.map(|column| &layout.columns[column]) else { return Vec::new() };
        if !layout.also_measured.is_empty() {
            return self.longest_of_pairs(layout);
        }
        let chunks = self.views[column.reading].iter().zip(self.rows.sizes());
        let measure = |view, row| lengths::measure(layout, column, view, row).try_into().unwrap_or(u32::MAX);
        chunks.flat_map(|(view, rows)| (0..rows as usize).map(move |row| measure(view, row))).collect()
    }

    fn longest_of_pairs(&self, layout: &Layout) -> Vec<u32> {
        let longest = |chunk: usize, row: usize| {
            let length = |(column, axis): (&Column, &Axis)| {
                axis.length.unwrap_or_else(|| self.views[column.reading][chunk].length(row, 0).min(axis.cut))
            };
            layout.bucketed().map(length).max().unwrap_or(0).try_into().unwrap_or(u32::MAX)
        };
        let chunks = self.rows.sizes().enumerate();
        chunks.flat_map(|(chunk, rows)| (0..rows as usize).map(move |row| longest(chunk, row))).collect()
    }
}

fn views(layout: &Layout, chunk: &RecordBatch) -> Result<Vec<View>> {
    let view = |reading| View::new(chunk, reading).map_err(|error| error.in_column(reading.leaf.path()));
    let mut views = layout.readings.iter().map(view).collect::<Result<Vec<_>>>()?;
    lengths::check_alignment(layout, &views, chunk.num_rows())?;
    stored_padding::trim(layout, &mut views, chunk.num_rows())?;
    Ok(views)
}

fn same_trace_as(layout: &Layout, views: &[Vec<View>]) -> Vec<Option<usize>> {
    /// Lists with equal lengths are usually neighbours, and a wide table must not compare every pair.
    const NEARBY: usize = 8;
    let alike = |one: &Column, other: &Column| {
        let same_lists = || views[one.reading].iter().zip(&views[other.reading]).all(|(a, b)| a.levels == b.levels);
        let traits = |column: &Column| (column.lengths, column.missing == FillRule::Edge);
        !one.rules.is_empty() && one.rules == other.rules && traits(one) == traits(other) && same_lists()
    };
    let columns = &layout.columns;
    let earlier =
        |column: usize| (0..column).rev().take(NEARBY).find(|&other| alike(&columns[column], &columns[other]));
    (0..columns.len()).map(earlier).collect()
}

fn after(rows: u64, error: Error) -> Error {
    match error.row() {
        Some(row) => error.at_row(rows + row),
        None => error,
    }
}
