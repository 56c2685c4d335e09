//! Reads most of the series at once by scattering interleaved rows straight to their positions on the grid.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::OffsetBuffer;
use arrow_array::{ArrayRef, LargeListArray, RecordBatch};
use arrow_schema::{FieldRef, SchemaRef};

use super::{Duplicates, Rules};
use crate::column::{Names, item_field, prune};
use crate::dataset::Dataset;
use crate::dataset::fixed_width::width_of;
use crate::dataset::groups::InterleavedRows;
use crate::dataset::nested::{batch_of, column, leaf_paths, lift};
use crate::dataset::operator::Operator;
use crate::dataset::scan::is_most;
use crate::dataset::series::{Series, Timelines};
use crate::dataset::time::Grid;
use crate::error::Result;
use crate::memory::try_map;
use crate::source::Table;

/// Later steps process about this many time steps at once, so that the values stay in the CPU cache.
const CHUNK_STEPS: usize = 1 << 19;

pub(super) struct ScatteredSeries {
    rows: InterleavedRows,
    grid: Grid,
    time: Names,
    series: Series,
    timelines: Timelines,
}

impl ScatteredSeries {
    /// None unless the rows of the series of `own` are interleaved, and each row must have its own exact grid position.
    pub fn new(rules: &Rules, own: &Dataset) -> Result<Option<Self>> {
        let groups = own.input();
        let (Some(grid), Duplicates::Error, false, Operator::Group(grouping)) =
            (&rules.grid, rules.duplicates, rules.rounds_down, groups.operator())
        else {
            return Ok(None);
        };
        let Some(rows) = InterleavedRows::new(groups.input().own_table()?, grouping, groups.group_index(grouping)?)
        else {
            return Ok(None);
        };
        Ok(Some(Self {
            rows,
            grid: grid.clone(),
            time: rules.order[0].clone(),
            series: own.series().clone(),
            timelines: own.timelines()?.clone(),
        }))
    }

    /// None unless the rows of `groups` are still interleaved, and the `wanted` lists have fixed-width items.
    pub fn read(
        &self,
        groups: &dyn Table,
        ranges: &[Range<u64>],
        wanted: &SchemaRef,
    ) -> Result<Option<Vec<RecordBatch>>> {
        let lengths = &self.timelines.lengths;
        let lists = self.series.lists_in(wanted);
        let has_width = |list: &&Names| {
            let item = wanted.field_with_name(&list[0]).ok().and_then(|field| item_field(field.data_type()));
            list.len() == 1 && item.is_some_and(|item| width_of(item.data_type()).is_some())
        };
        let is_worth_it = groups.is_scattered() && is_most(ranges, lengths.len() as u64);
        if !is_worth_it || lists.is_empty() || !lists.iter().all(has_width) {
            return Ok(None);
        }
        let offsets = Vec::from_iter(
            OffsetBuffer::<i64>::from_lengths(lengths.iter().map(|&steps| steps as usize))
                .iter()
                .map(|&at| at as usize),
        );
        let stored = Vec::from_iter(lists.iter().copied().filter(|list| **list != self.time));
        let Some(values) = self.rows.scatter(&stored, &offsets)? else { return Ok(None) };
        let mut scalars = leaf_paths(wanted.fields());
        scalars.retain(|leaf| !self.series.has_steps_at(leaf));
        let scalars = groups.read(ranges, &prune(groups.schema(), &scalars))?.remove(0);
        let chunk = |(rows, before): (Range<usize>, usize)| {
            let steps = offsets[rows.start]..offsets[rows.end];
            let own_offsets = OffsetBuffer::from_lengths(lengths[rows.clone()].iter().map(|&steps| steps as usize));
            let make = |field: &FieldRef| -> Result<ArrayRef> {
                let path = std::slice::from_ref(field.name());
                let items = match stored.iter().position(|list| *list == path) {
                    Some(at) => values[at].slice(steps.start, steps.len()),
                    None if path == self.time => self.times(rows.clone())?,
                    None => return lift(&column(&scalars, path)?.slice(before, rows.len()), &[], field.data_type()),
                };
                let item = item_field(field.data_type()).expect("it is a list").clone();
                Ok(Arc::new(LargeListArray::try_new(item, own_offsets.clone(), items, None)?))
            };
            batch_of(wanted, wanted.fields().iter().map(make).collect::<Result<_>>()?, rows.len())
        };
        try_map(chunks_of(ranges, &offsets), chunk).map(Some)
    }

    fn times(&self, rows: Range<usize>) -> Result<ArrayRef> {
        let spans = self.timelines.spans.as_ref().expect("a grid has spans");
        let mut ticks = Vec::new();
        for (span, &length) in spans.starting_at(rows.start).zip(&self.timelines.lengths[rows]) {
            self.grid.over(&span)?.append_ticks(0..length.into(), &mut ticks)?;
        }
        self.grid.clock.times(ticks)
    }
}

/// The series of each chunk, and how many of the series in `ranges` precede them.
fn chunks_of(ranges: &[Range<u64>], offsets: &[usize]) -> Vec<(Range<usize>, usize)> {
    let mut chunks = Vec::new();
    let mut before = 0;
    for range in ranges {
        let mut rest = range.start as usize..range.end as usize;
        while !rest.is_empty() {
            let count = offsets[rest.clone()].partition_point(|&start| start < offsets[rest.start] + CHUNK_STEPS);
            chunks.push((rest.start..rest.start + count, before));
            rest.start += count;
            before += count;
        }
    }
    chunks
}
