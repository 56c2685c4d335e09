//! Columns that depend only on the time, such as a joined calendar, are computed once and shared by all the series.
//!
//! ```text
//! weekday    0 1 2 3 4 5 6 0 1      one value for each time that any series has
//! series a   ─────────────
//! series b       ─────────────      each row is a view of them
//! ```

use std::ops::Range;
use std::sync::Arc;

use ahash::AHashMap;
use arrow::buffer::OffsetBuffer;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, LargeListArray, LargeListViewArray, RecordBatch};
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};

use super::{Grid, TimeSpan};
use crate::column::{Names, innermost, item_field, prune};
use crate::dataset::Dataset;
use crate::dataset::exec::Mapping;
use crate::dataset::nested::{batch_of, column, lift};
use crate::dataset::operator::Operator;
use crate::dataset::scan::total_rows;
use crate::error::Result;

/// A view takes as much memory as a few values, so shorter series do not share.
const MIN_MEAN_STEPS: u64 = 16;
/// Sharing is used only if each time serves at least this many time steps.
const MIN_SHARING: u64 = 4;

/// The distinct times of some series.
#[derive(Default)]
struct SharedTimes {
    ticks: Vec<i64>,
    /// For each series, the offset of its first time in `ticks`, and its length.
    starts: Vec<i64>,
    lengths: Vec<i64>,
}

impl SharedTimes {
    /// `series` yields the first tick and the length of each series. Returns none if they overlap too little.
    fn new(grid: &Grid, stride: i64, series: impl Iterator<Item = (i64, u32)> + Clone) -> Result<Option<Self>> {
        let mut longest: AHashMap<i64, u32> = AHashMap::new();
        let mut all_steps = 0;
        for (first, length) in series.clone() {
            longest.entry(first).and_modify(|own| *own = length.max(*own)).or_insert(length);
            all_steps += u64::from(length);
        }
        let mut longest = Vec::from_iter(longest);
        longest.sort_unstable_by_key(|&(first, _)| (first.rem_euclid(stride), first));
        let mut shared = Self::default();
        let mut starts = AHashMap::new();
        for (first, length) in longest {
            // How many of this series' first times are already at the end of `ticks`.
            let overlap = match shared.ticks.last() {
                Some(&last) if last >= first && last.abs_diff(first).is_multiple_of(stride as u64) => {
                    last.abs_diff(first) / stride as u64 + 1
                }
                _ => 0,
            };
            starts.insert(first, shared.ticks.len() as i64 - overlap as i64);
            if let Some(more @ 1..) = u64::from(length).checked_sub(overlap) {
                if shared.ticks.len() as u64 + more > all_steps / MIN_SHARING {
                    return Ok(None);
                }
                let next = grid.over(&TimeSpan::between(first, first))?.tick(overlap)?;
                grid.over(&TimeSpan::between(next, next))?.append_ticks(0..more, &mut shared.ticks)?;
            }
        }
        (shared.starts, shared.lengths) = series.map(|(first, length)| (starts[&first], i64::from(length))).unzip();
        Ok(Some(shared))
    }
}

fn top_paths<'a>(fields: impl IntoIterator<Item = &'a FieldRef>) -> Vec<Names> {
    fields.into_iter().map(|field| vec![field.name().clone()]).collect()
}

impl Dataset {
    /// Like reading the table, but a column that depends only on the time may be returned as list views.
    pub(crate) fn read_sharing_times(&self, ranges: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let table = self.table()?;
        let (timed, others): (Vec<&FieldRef>, Vec<&FieldRef>) =
            wanted.fields().iter().partition(|field| self.is_grouped() && self.depends_only_on_time(field));
        let others = prune(wanted, &top_paths(others));
        // Another list must be read, since that is what validates the times.
        if timed.is_empty() || self.series().lists_in(&others).is_empty() {
            return table.read(ranges, wanted);
        }
        // On an error, read the series normally, so that the error gets a file and a row.
        let Ok(Some(views)) = self.views_of_times(ranges, &prune(wanted, &top_paths(timed))) else {
            return table.read(ranges, wanted);
        };
        let field =
            |field: &FieldRef| views.schema_ref().fields().find(field.name()).map_or(field, |(_, own)| own).clone();
        let schema = Arc::new(Schema::new(Vec::from_iter(wanted.fields().iter().map(field))));
        let mut done = 0;
        let join = |chunk: RecordBatch| {
            let own = views.slice(done, chunk.num_rows());
            done += chunk.num_rows();
            let find = |field: &FieldRef| {
                own.column_by_name(field.name()).or_else(|| chunk.column_by_name(field.name())).cloned()
            };
            batch_of(&schema, wanted.fields().iter().filter_map(find).collect(), chunk.num_rows())
        };
        table.read(ranges, &others)?.into_iter().map(join).collect()
    }

    /// The `timed` columns of the rows in `ranges`, unless sharing them would save little.
    fn views_of_times(&self, ranges: &[Range<u64>], timed: &SchemaRef) -> Result<Option<RecordBatch>> {
        let timelines = self.timelines()?;
        let (Some(grid), Some(spans)) = (&self.series().grid, &timelines.spans) else { return Ok(None) };
        let Some(stride) = grid.ticks_in_a_step().filter(|_| !self.series().may_repeat_times) else { return Ok(None) };
        let rows = ranges.iter().cloned().flatten().map(|row| row as usize);
        let steps: u64 = rows.clone().map(|row| u64::from(timelines.lengths[row])).sum();
        if steps < MIN_MEAN_STEPS * total_rows(ranges).max(1) {
            return Ok(None);
        }
        let series = rows.map(|row| (spans.get(row).expect("each series has a span").first, timelines.lengths[row]));
        let Some(SharedTimes { ticks, starts, lengths }) = SharedTimes::new(grid, stride, series)? else {
            return Ok(None);
        };
        let made = self.at_times(&grid.clock.times(ticks)?, timed)?;
        let views = |(field, list): (&FieldRef, &ArrayRef)| -> Result<(FieldRef, ArrayRef)> {
            let list = list.as_list::<i64>();
            let item = item_field(field.data_type()).expect("it is a list").clone();
            let views =
                LargeListViewArray::try_new(item, starts.clone().into(), lengths.clone().into(), list.value(0), None)?;
            Ok((Field::new(field.name(), views.data_type().clone(), true).into(), Arc::new(views)))
        };
        let (fields, columns): (Vec<_>, Vec<_>) =
            timed.fields().iter().zip(made.columns()).map(views).collect::<Result<_>>()?;
        batch_of(&Arc::new(Schema::new(fields)), columns, starts.len()).map(Some)
    }

    /// Whether each item of the column depends only on the time of its time step.
    fn depends_only_on_time(&self, field: &Field) -> bool {
        let is_plain = matches!(field.data_type(), DataType::LargeList(_)) && !innermost(field.data_type()).is_nested();
        let ([input], true) = (self.parents(), is_plain && self.is_grouped()) else { return false };
        let path = vec![field.name().clone()];
        let is_time = self.series().time.as_ref() == Some(&path);
        match (self.operator(), self.source_of(&path).as_deref()) {
            (Operator::Regular(_) | Operator::WithTime(_), _) => is_time,
            (Operator::Group(_), _) => false,
            (Operator::Extend(_), _) if !is_time => false,
            (_, Some([source])) => {
                input.info().schema.field_with_name(source).is_ok_and(|source| input.depends_only_on_time(source))
            }
            (Operator::Step(bound), None) => {
                let read = bound.read.fields();
                bound.step.is_itemwise()
                    && !bound.step.is_kept()
                    && !read.is_empty()
                    && read.iter().all(|field| input.depends_only_on_time(field))
            }
            _ => false,
        }
    }

    /// Computes the `wanted` columns for one series with these `times`. They must depend only on the time.
    fn at_times(&self, times: &ArrayRef, wanted: &SchemaRef) -> Result<RecordBatch> {
        let input = self.input();
        let columns: Result<Vec<ArrayRef>> = match self.operator() {
            Operator::Regular(_) | Operator::WithTime(_) => {
                let item = item_field(wanted.field(0).data_type()).expect("the time is a list").clone();
                let offsets = OffsetBuffer::from_lengths([times.len()]);
                Ok(vec![Arc::new(LargeListArray::try_new(item, offsets, times.clone(), None)?)])
            }
            Operator::Step(bound) => {
                let read = input.at_times(times, &bound.needed(&input.schema(), wanted))?;
                bound.prepare(wanted, None)?;
                return bound.apply(&read, &[], wanted);
            }
            _ => {
                let source = |path: &Names| self.source_of(path).expect("the column passes through");
                let sources = Vec::from_iter(top_paths(wanted.fields()).iter().map(source));
                let read = input.at_times(times, &prune(&input.schema(), &sources))?;
                sources
                    .iter()
                    .zip(wanted.fields())
                    .map(|(source, field)| lift(&column(&read, source)?, &[], field.data_type()))
                    .collect()
            }
        };
        batch_of(wanted, columns?, 1)
    }
}
