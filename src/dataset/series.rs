//! The metadata of a dataset of series: which lists run along time, and how long each series is.

use std::sync::Arc;

use arrow_schema::{DataType, Schema, SchemaRef};

use super::Dataset;
use super::exec::{RowMap, SeriesSlice, SeriesSlices};
use super::keys::describe_key;
use super::memo::once;
use super::nested::{column, leaf_paths, outermost_list};
use super::operator::Operator;
use super::scan::{DEFAULT_MEMORY, PIECE_BYTES, share, with_ranges};
use super::time::{Grid, Spans};
use crate::column::{Names, field_at, prune};
use crate::error::Result;
use crate::source::{Sizing, Table};

#[derive(Clone)]
pub(super) struct Series {
    /// The keys of `group_by` that are still columns.
    pub keys: Vec<Names>,
    /// The single column of `order_by`, or the column of `with_time`, until a step changes its values.
    pub time: Option<Names>,
    /// The lists with an item for each time step.
    pub lists: Vec<Names>,
    /// Lists that a user's function computed from `lists`. They are assumed to run along time, and are validated when
    /// sliced.
    pub unchecked: Vec<Names>,
    /// The lists that end in nulls appended by `extend`.
    pub extended: Vec<Names>,
    /// The grid of the time steps, if none is missing.
    pub grid: Option<Grid>,
    /// Whether several time steps may have the same time.
    pub may_repeat_times: bool,
    /// Whether the series is a whole table in file order, so that a time step's time is its index.
    pub is_timed_by_position: bool,
    /// Whether a series may start with time steps that windows only look back into.
    pub has_history: bool,
    /// Whether a slice of a series can be read without the rest.
    pub can_be_sliced: bool,
}

impl Series {
    /// Series with no keys and no time, whose time steps are the items of `lists`.
    pub fn of_lists(lists: Vec<Names>) -> Self {
        Self {
            keys: Vec::new(),
            time: None,
            lists,
            unchecked: Vec::new(),
            extended: Vec::new(),
            grid: None,
            may_repeat_times: true,
            is_timed_by_position: false,
            has_history: false,
            can_be_sliced: true,
        }
    }

    /// The same series with another schema. `sources` pairs each new leaf with the old leaf whose values it has.
    pub fn with_columns(&self, schema: &Schema, sources: &[(Names, Names)]) -> Self {
        let renamed = |old: &Names| sources.iter().find(|(_, source)| source == old).map(|(leaf, _)| leaf.clone());
        let lists_of = |old: &[Names]| {
            let leaves = sources.iter().filter(|(_, source)| old.iter().any(|list| source.starts_with(list)));
            let mut lists: Vec<Names> =
                leaves.filter_map(|(leaf, _)| Some(outermost_list(schema.fields(), leaf)?.to_vec())).collect();
            lists.dedup();
            lists
        };
        Self {
            keys: self.keys.iter().filter_map(renamed).collect(),
            time: self.time.as_ref().and_then(renamed),
            lists: lists_of(&self.lists),
            unchecked: lists_of(&self.unchecked),
            extended: lists_of(&self.extended),
            ..self.clone()
        }
    }

    fn all_lists(&self) -> impl Iterator<Item = &Names> {
        self.lists.iter().chain(&self.unchecked)
    }

    pub fn has_steps_at(&self, path: &[String]) -> bool {
        self.all_lists().any(|list| path.starts_with(list))
    }

    /// The lists of time steps that `wanted` has.
    pub fn lists_in(&self, wanted: &Schema) -> Vec<&Names> {
        self.all_lists().filter(|list| field_at(wanted.fields(), list).is_some()).collect()
    }
}

/// The length, history and span of each row's series.
#[derive(Clone)]
pub(crate) struct Timelines {
    /// The number of time steps, including the history.
    pub lengths: Arc<[u32]>,
    /// The number of time steps that are history, if any series may have some.
    pub history: Option<Arc<[u32]>>,
    /// The span on the grid, if there is a grid.
    pub(super) spans: Option<Spans>,
}

impl Timelines {
    /// The timelines of the input rows that `own` keeps.
    pub(super) fn carried(own: &Dataset) -> Result<Self> {
        let inputs = own.parents().iter().map(Dataset::timelines).collect::<Result<Vec<_>>>()?;
        let rows = own.row_map()?;
        let series = own.series();
        let history = |input: &&Self| input.history.clone().unwrap_or_else(|| vec![0; input.lengths.len()].into());
        let spans: Option<Vec<_>> = inputs.iter().map(|input| input.spans.clone()).collect();
        Ok(Self {
            lengths: carry(rows, inputs.iter().map(|input| input.lengths.clone()).collect()),
            history: series.has_history.then(|| carry(rows, inputs.iter().map(history).collect())),
            spans: spans.filter(|_| series.grid.is_some()).map(|spans| carry_spans(rows, &spans)),
        })
    }

    pub fn history_of(&self, row: usize) -> u32 {
        self.history.as_ref().map_or(0, |history| history[row])
    }
}

fn carry_spans(rows: &RowMap, inputs: &[Spans]) -> Spans {
    let own = |row: u64| inputs[0].get(row as usize).expect("each series has a span");
    match rows {
        RowMap::Same | RowMap::Own => inputs[0].clone(),
        RowMap::Kept(selection) if selection.len() == inputs[0].starting_at(0).len() as u64 => inputs[0].clone(),
        RowMap::Kept(selection) => selection.rows().map(own).collect(),
        RowMap::Taken(rows) => rows.iter().copied().map(own).collect(),
        RowMap::Chained => inputs.iter().flat_map(|spans| spans.starting_at(0)).collect(),
    }
}

fn carry<T: Copy>(rows: &RowMap, inputs: Vec<Arc<[T]>>) -> Arc<[T]> {
    match rows {
        RowMap::Same | RowMap::Own => inputs[0].clone(),
        RowMap::Kept(selection) if selection.len() == inputs[0].len() as u64 => inputs[0].clone(),
        RowMap::Kept(selection) => selection.pick(&inputs[0]).into(),
        RowMap::Taken(rows) => rows.iter().map(|&row| inputs[0][row as usize]).collect(),
        RowMap::Chained => inputs.concat().into(),
    }
}

impl Dataset {
    /// Panics unless the dataset is grouped.
    pub(super) fn series(&self) -> &Series {
        self.info().series.as_ref().expect("the dataset is grouped")
    }

    /// The parent's rows that this dataset keeps, each truncated to its length here.
    pub(super) fn truncated_table(&self) -> Result<Arc<dyn Table>> {
        let RowMap::Kept(selection) = self.row_map()? else {
            unreachable!("a step that truncates series selects rows")
        };
        let slice = |(row, &length): (u64, &u32)| SeriesSlice { row, steps: 0..length };
        Ok(Arc::new(self.input().slices(selection.rows().zip(self.timelines()?.lengths.iter()).map(slice).collect())?))
    }

    pub(crate) fn has_history(&self) -> bool {
        self.info().series.as_ref().is_some_and(|series| series.has_history)
    }

    /// Whether `split_time` has removed later time steps from the series.
    pub(crate) fn ends_at_a_cut(&self) -> bool {
        matches!(self.operator(), Operator::SplitTime(cuts) if !cuts.is_last())
            || (self.is_grouped() && self.parents().iter().any(Self::ends_at_a_cut))
    }

    /// Whether the list at `path` has an item for each time step of a series.
    pub(crate) fn has_steps_at(&self, path: &[String]) -> bool {
        self.info().series.as_ref().is_some_and(|series| series.has_steps_at(path))
    }

    /// Whether the list at `path` has an item for each time step, and can be read in slices.
    pub(crate) fn can_be_sliced_at(&self, path: &[String]) -> bool {
        self.info().series.as_ref().is_some_and(|series| series.can_be_sliced && series.has_steps_at(path))
    }

    /// Formats the keys of a group that are still columns, such as `store=3`.
    pub(crate) fn name_group(&self, row: u64) -> Result<String> {
        let table = self.table()?;
        let keys = &self.series().keys;
        let chunks = table.read(std::slice::from_ref(&(row..row + 1)), &prune(table.schema(), keys))?;
        Ok(describe_key(keys, &keys.iter().map(|key| column(&chunks[0], key)).collect::<Result<Vec<_>>>()?, 0))
    }

    /// A table with one row per slice. `slices` must be sorted by row.
    pub(crate) fn slices(&self, slices: Vec<SeriesSlice>) -> Result<SeriesSlices> {
        Ok(SeriesSlices::new(self.table()?, self.series().clone(), self.timelines()?.lengths.clone(), slices))
    }

    /// The rows without their history, which only windows see.
    pub(crate) fn own_table(&self) -> Result<Arc<dyn Table>> {
        if !self.has_history() {
            return self.table();
        }
        let make = || -> Result<Arc<dyn Table>> {
            let timelines = self.timelines()?;
            let own = |(row, &length): (usize, &u32)| SeriesSlice {
                row: row as u64,
                steps: timelines.history_of(row)..length,
            };
            Ok(Arc::new(self.slices(timelines.lengths.iter().enumerate().map(own).collect())?))
        };
        once(&self.0.lazy.own_table, make).cloned()
    }

    /// As [`Self::own_table`], with only the first `count` time steps of each series if every list can be sliced.
    pub(super) fn first_steps(&self, count: u32) -> Result<Arc<dyn Table>> {
        let is_fixed = |list: &Names| {
            field_at(self.info().schema.fields(), list)
                .is_some_and(|field| matches!(field.data_type(), DataType::FixedSizeList(..)))
        };
        let is_sliceable =
            |series: &Series| series.can_be_sliced && series.unchecked.is_empty() && !series.lists.iter().any(is_fixed);
        if !self.info().series.as_ref().is_some_and(is_sliceable) {
            return self.own_table();
        }
        let timelines = self.timelines()?;
        let first = |(row, &length): (usize, &u32)| {
            let start = timelines.history_of(row);
            SeriesSlice { row: row as u64, steps: start..length.min(start.saturating_add(count)) }
        };
        Ok(Arc::new(self.slices(timelines.lengths.iter().enumerate().map(first).collect())?))
    }

    /// The estimated decoded size of each series in the `wanted` columns, including its history.
    pub(crate) fn series_bytes(&self, wanted: &SchemaRef, sizing: Sizing) -> Result<Vec<u64>> {
        let table = self.table()?;
        let lengths = &self.timelines()?.lengths;
        let mut leaves = leaf_paths(wanted.fields());
        leaves.retain(|leaf| self.series().has_steps_at(leaf));
        let mut all = Vec::with_capacity(lengths.len());
        for (rows, section) in with_ranges(&table.sections_by(&prune(table.schema(), &leaves), sizing)?) {
            let lengths = &lengths[rows.start as usize..rows.end as usize];
            let steps = lengths.iter().copied().map(u64::from).sum();
            let items = section.bytes.saturating_sub(8 * section.rows * leaves.len() as u64);
            all.extend(lengths.iter().map(|&length| share(items, length.into(), steps)));
        }
        Ok(all)
    }

    /// The rows without their history, prepared for a pass over `paths`.
    pub(super) fn rows_to_scan(&self, paths: &[Names]) -> Result<(Arc<dyn Table>, SchemaRef)> {
        let table = self.own_table()?;
        let wanted = prune(&self.info().schema, paths);
        table.materialize(&wanted, DEFAULT_MEMORY)?;
        Ok((table, wanted))
    }

    /// Like [`Self::rows_to_scan`], for a pass that ignores row boundaries. A long series may become several rows.
    pub(super) fn values_to_scan(&self, paths: &[Names]) -> Result<(Arc<dyn Table>, SchemaRef)> {
        let (table, wanted) = self.rows_to_scan(paths)?;
        if paths.is_empty() || !paths.iter().all(|path| self.can_be_sliced_at(path)) {
            return Ok((table, wanted));
        }
        let slices = self.slices_to_scan(&wanted, false)?;
        let is_sliced = slices.len() > self.timelines()?.lengths.len();
        Ok((if is_sliced { Arc::new(self.slices(slices)?) } else { table }, wanted))
    }

    /// The time steps of every series, in slices no larger than a piece if the series can be sliced.
    pub(crate) fn slices_to_scan(&self, wanted: &SchemaRef, with_history: bool) -> Result<Vec<SeriesSlice>> {
        let timelines = self.timelines()?;
        let mut slices = Vec::new();
        for (row, (&length, bytes)) in
            timelines.lengths.iter().zip(self.series_bytes(wanted, Sizing::FOR_PIECES)?).enumerate()
        {
            let fitting = share(length.into(), PIECE_BYTES / 2, bytes).clamp(1, length.into()) as u32;
            let steps = if self.series().can_be_sliced { fitting } else { length };
            let starts = (if with_history { 0 } else { timelines.history_of(row) }..length).step_by(steps as usize);
            slices.extend(
                starts.map(|start| SeriesSlice {
                    row: row as u64,
                    steps: start..length.min(start.saturating_add(steps)),
                }),
            );
        }
        Ok(slices)
    }
}
