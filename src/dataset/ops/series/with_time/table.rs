//! Reads rows as series, whole or in slices, and generates their times.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::OffsetBuffer;
use arrow_array::{Array, ArrayRef, FixedSizeListArray, LargeListArray, RecordBatch};
use arrow_schema::{DataType, FieldRef, Schema, SchemaRef};

use super::{TimeAxis, fixed_shape, series_field};
use crate::column::{Names, field_at, item_field, prune};
use crate::dataset::Dataset;
use crate::dataset::exec::{Mapped, Mapping};
use crate::dataset::items::Splice;
use crate::dataset::nested::{ListLevel, ReplaceDepth, batch_of, leaf_paths, replace_in};
use crate::dataset::scan::{locate, with_ranges};
use crate::dataset::series::Timelines;
use crate::error::{Result, error};
use crate::memory::detached;
use crate::source::{Section, Sizing, Table};

impl TimeAxis {
    pub(in crate::dataset) fn table(self: &Arc<Self>, own: &Dataset) -> Result<Arc<dyn Table>> {
        let timed =
            TimedRows { axis: self.clone(), timelines: own.timelines()?.clone(), are_groups: own.input().is_grouped() };
        Ok(Mapped::over(own.input().table()?, own.schema(), Arc::new(timed)))
    }
}

struct TimedRows {
    axis: Arc<TimeAxis>,
    timelines: Timelines,
    /// Whether the input is series already, which can be read in slices.
    are_groups: bool,
}

/// Some time steps of one row.
type RowSteps = (usize, Range<u64>);

impl TimedRows {
    fn lists_in(&self, wanted: &Schema) -> Vec<&Names> {
        self.axis.node.columns.iter().filter(|list| field_at(wanted.fields(), list).is_some()).collect()
    }

    fn without_time(&self, wanted: &Schema) -> SchemaRef {
        let others = wanted.fields().iter().filter(|field| *field.name() != self.axis.node.name);
        Arc::new(Schema::new(Vec::from_iter(others.cloned())))
    }

    fn all_steps(&self, row: u64) -> RowSteps {
        (row as usize, 0..self.timelines.lengths[row as usize].into())
    }

    /// `chunk` with its lists as series, and without the time. It has the time steps in `rows`.
    fn converted(&self, chunk: &RecordBatch, rows: &[RowSteps], wanted: &SchemaRef) -> Result<RecordBatch> {
        replace_in(chunk, &self.without_time(wanted), &self.lists_in(wanted), ReplaceDepth::Field, &|_, field, list| {
            let level = ListLevel::of(list).expect("binding checks that it is a list");
            let shape = fixed_shape(field)?;
            let lengths = level.sizes().map(|size| shape.as_ref().map_or(size, |shape| shape[0]));
            let expected = rows.iter().map(|(_, steps)| (steps.end - steps.start) as usize);
            if let Some((row, (found, expected))) = lengths.zip(expected.clone()).enumerate().find(|(_, (a, b))| a != b)
            {
                let first = self.axis.node.columns[0].join(".");
                let error = error!(
                    Value,
                    "expected {expected} time steps as in '{first}', found {found}; leave this column out of with_time, \
                     since windows take a longer list, and one stored as [feature][time], without it"
                );
                return Err(error.at_row(row as u64));
            }
            let field = series_field(field)?;
            let item = item_field(field.data_type()).expect("a series is a list");
            let items = unflattened(level.shown_items()?, item, expected.clone().sum())?;
            let list = LargeListArray::try_new(item.clone(), OffsetBuffer::from_lengths(expected), items, None)?;
            Ok((field, Arc::new(list) as ArrayRef))
        })
    }

    /// `others` with the times of `rows`, if they are wanted.
    fn with_times(&self, others: &RecordBatch, rows: &[RowSteps], wanted: &SchemaRef) -> Result<RecordBatch> {
        let mut columns = others.columns().to_vec();
        if let Some((at, field)) = wanted.fields().find(&self.axis.node.name) {
            let item = item_field(field.data_type()).expect("the time is a list").clone();
            let offsets = OffsetBuffer::from_lengths(rows.iter().map(|(_, steps)| (steps.end - steps.start) as usize));
            let times = self.times(rows).map_err(|error| error.in_column(field.name()))?;
            columns.insert(at, Arc::new(LargeListArray::try_new(item, offsets, times, None)?));
        }
        batch_of(wanted, columns, rows.len())
    }

    fn times(&self, rows: &[RowSteps]) -> Result<ArrayRef> {
        let grid = &self.axis.grid;
        let spans = self.timelines.spans.as_ref().expect("a grid has spans");
        let mut ticks = Vec::with_capacity(rows.iter().map(|(_, steps)| (steps.end - steps.start) as usize).sum());
        let mut previous = None;
        for (row, steps) in rows {
            let span = spans.get(*row).expect("each series has a span");
            // The series of a wide table all have the same times.
            if previous.replace((span, steps)) == Some((span, steps)) {
                ticks.extend_from_within(ticks.len() - (steps.end - steps.start) as usize..);
            } else {
                grid.over(&span)?.append_ticks(steps.clone(), &mut ticks)?;
            }
        }
        grid.clock.times(ticks)
    }
}

/// The elements of a tensor column as `count` values of `item`, which has the tensor's inner axes.
fn unflattened(values: ArrayRef, item: &FieldRef, count: usize) -> Result<ArrayRef> {
    match item.data_type() {
        DataType::FixedSizeList(inner, size) if values.data_type() != item.data_type() => {
            let values = unflattened(values, inner, count * *size as usize)?;
            Ok(Arc::new(FixedSizeListArray::try_new_with_length(inner.clone(), *size, values, None, count)?))
        }
        _ => Ok(values),
    }
}

impl Mapping for TimedRows {
    fn needed(&self, inner: &SchemaRef, wanted: &SchemaRef) -> SchemaRef {
        prune(inner, &leaf_paths(self.without_time(wanted).fields()))
    }

    fn sections(&self, inner: &dyn Table, wanted: &SchemaRef, sizing: Sizing) -> Result<Vec<Section>> {
        let sections = inner.sections_by(&self.needed(inner.schema(), wanted), sizing)?;
        if wanted.fields().find(&self.axis.node.name).is_none() {
            return Ok(sections);
        }
        let width = self.axis.grid.clock.data_type().primitive_width().unwrap_or(size_of::<i64>()) as u64;
        let with_times = |(rows, section): (Range<u64>, &Section)| {
            let steps: u64 = rows.map(|row| self.all_steps(row).1.end).sum();
            Section { rows: section.rows, bytes: section.bytes + width * steps + 8 * section.rows }
        };
        Ok(with_ranges(&sections).map(with_times).collect())
    }

    fn apply(&self, chunk: &RecordBatch, rows: &[Range<u64>], wanted: &SchemaRef) -> Result<RecordBatch> {
        let rows = Vec::from_iter(rows.iter().cloned().flatten().map(|row| self.all_steps(row)));
        self.with_times(&self.converted(chunk, &rows, wanted)?, &rows, wanted)
    }

    /// A list in a file can only be decoded whole. The slices are copied, so that they do not keep it in memory.
    fn slice_directly(
        &self,
        inner: &dyn Table,
        row: u64,
        steps: &[Range<u64>],
        wanted: &SchemaRef,
    ) -> Result<Option<Vec<RecordBatch>>> {
        if self.are_groups {
            return Ok(None);
        }
        let chunks = inner.read(std::slice::from_ref(&(row..row + 1)), &self.needed(inner.schema(), wanted))?;
        let chunk =
            chunks.iter().find(|chunk| chunk.num_rows() > 0).expect("a table returns the row that is asked for");
        let whole =
            self.converted(chunk, &[self.all_steps(row)], wanted).map_err(|error| locate(inner, error, |_| row))?;
        let slice = |steps: &Range<u64>| {
            let mut splice = Splice::default();
            splice.copy(steps.start as usize..steps.end as usize);
            splice.end_row(self.timelines.lengths[row as usize] as usize);
            let others = detached(&splice.apply_to(&whole, &self.lists_in(wanted), whole.schema_ref())?)?;
            self.with_times(&others, &[(row as usize, steps.clone())], wanted)
        };
        steps.iter().map(slice).collect::<Result<_>>().map(Some)
    }

    fn slice(
        &self,
        inner: &dyn Table,
        row: u64,
        steps: Range<u64>,
        chunk: RecordBatch,
        wanted: &SchemaRef,
    ) -> Result<RecordBatch> {
        let rows = [(row as usize, steps)];
        let others = self.converted(&chunk, &rows, wanted).map_err(|error| locate(inner, error, |_| row))?;
        self.with_times(&others, &rows, wanted)
    }

    fn source_step(&self, _inner: &dyn Table, _row: u64, step: u64) -> Option<u64> {
        self.are_groups.then_some(step)
    }
}
