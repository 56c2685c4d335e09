//! Turns a long-format table into one row per series.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::order::{ParseTimes, Rank};
use super::regular::{Duplicates, Regular};
use crate::column::{ColumnPath, Names, field_at};
use crate::dataset::Dataset;
use crate::dataset::description::listed;
use crate::dataset::groups::{GroupIndex, Grouped, Grouping};
use crate::dataset::info::{DatasetInfo, Draws, into_paths, is_default};
use crate::dataset::lengths::checked_length;
use crate::dataset::memo::once;
use crate::dataset::ops::columns::Encode;
use crate::dataset::series::{Series, Timelines};
use crate::dataset::time::{Every, Round};
use crate::error::{Result, bail};
use crate::source::Table;

/// The options of [`Dataset::group_by`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GroupBy {
    pub(in crate::dataset) keys: Vec<ColumnPath>,
    order: Vec<ColumnPath>,
    constants: Vec<ColumnPath>,
    every: Option<Every>,
    is_every_row: bool,
    duplicates: Option<Duplicates>,
    round: Option<Round>,
}

impl GroupBy {
    /// One row for each value of `keys`, in order of first appearance. With no key, the whole table is one series.
    pub fn new(keys: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Self {
        Self { keys: into_paths(keys), ..Self::default() }
    }

    /// Sorts the rows of each group by this column. Each further call adds a column that breaks ties.
    pub fn order_by(mut self, path: impl Into<ColumnPath>) -> Self {
        self.order.push(path.into());
        self
    }

    /// Keeps columns with one value per group from becoming lists. Python and the command call it `static`.
    pub fn static_columns(mut self, paths: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Self {
        self.constants.extend(into_paths(paths));
        self
    }

    /// The interval of the single [`Self::order_by`] column. Time steps missing between a series' first and last are
    /// inserted, with their time and with nulls in other columns. A time off the grid is an error, unless
    /// [`Self::round`] moves it.
    pub fn every(self, every: impl Into<Every>) -> Self {
        Self { every: Some(every.into()), is_every_row: false, ..self }
    }

    /// Makes each row one time step, however far apart the times are, as for trading days: `every="row"`.
    pub fn every_row(self) -> Self {
        Self { every: None, is_every_row: true, ..self }
    }

    /// How rows with the same keys and time are handled. By default they are an error with [`Self::every`] and with
    /// windows.
    pub fn duplicates(self, duplicates: Duplicates) -> Self {
        Self { duplicates: Some(duplicates), ..self }
    }

    /// Moves each time to the grid of [`Self::every`]. [`Self::duplicates`] merges the rows that then have one time.
    pub fn round(self, round: Round) -> Self {
        Self { round: Some(round), ..self }
    }

    /// Whether a dataset's options request groups. An empty list of keys alone does not.
    pub(in crate::dataset) fn is_asked_for(&self) -> Result<bool> {
        if self.round.is_some() && self.every.is_none() {
            bail!(Value, "round moves each time to a grid, so it needs an interval such as every='1h'");
        }
        if self.order.is_empty() && (self.every.is_some() || self.duplicates.is_some()) {
            let option = if self.every.is_some() { "every" } else { "duplicates" };
            bail!(Value, "{option} is about the time of each row, so it needs order_by");
        }
        Ok(!self.keys.is_empty() || !self.order.is_empty())
    }

    pub(in crate::dataset) fn has_static_columns(&self) -> bool {
        !self.constants.is_empty()
    }
}

impl Dataset {
    /// Combines the rows with the same keys into one row. The other columns become lists.
    ///
    /// ```
    /// let by_store = sheaf::GroupBy::new(["store"]).order_by("day").static_columns(["region"]);
    /// assert_eq!(sheaf::Dataset::open("data/sales.parquet")?.group_by(&by_store)?.len()?, 12);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn group_by(&self, options: &GroupBy) -> Result<Self> {
        options.is_asked_for()?;
        // Rare keys, and keys new in the test split, share a code but must stay separate groups.
        let keys = self.expand(&options.keys, "group_by")?;
        match self.node().get::<Encode>().filter(|encode| encode.fitted_paths().any(|path| keys.contains(path))) {
            Some(encode) => self.input().drawn_once()?.group(options, encode.clone()),
            None => self.drawn_once()?.group(options, Encode::default()),
        }
    }

    /// Groups the rows, and encodes the columns of `encode`.
    ///
    /// Grouping and sorting use the original values, so their columns are encoded afterwards. The others are encoded
    /// first.
    pub(in crate::dataset) fn group(&self, options: &GroupBy, encode: Encode) -> Result<Self> {
        let mut node = Group {
            keys: self.to_read(&options.keys, "group_by")?,
            order: self.to_read(&options.order, "order_by")?,
            constants: self.to_read(&options.constants, "static")?,
            every: options.every,
            allows_ties: options.is_every_row || options.duplicates.is_some(),
            allows_gaps: options.is_every_row,
        };
        let deciding = [&node.keys[..], &node.order, &node.constants].concat();
        let is_late =
            |(paths, _): &(Vec<Names>, _)| paths.iter().any(|own| deciding.iter().any(|at| own.starts_with(at)));
        let (late, early) = encode.0.into_iter().partition(is_late);
        let coded = self.encoded(Encode(early), self)?;
        let mut ranks = Vec::new();
        let mut flat = coded.clone();
        for path in &mut node.order {
            let is_text = field_at(flat.info().schema.fields(), path).is_some_and(|own| own.data_type().is_string());
            let as_integers = options.every.is_some_and(|every| every.is_count());
            let rank = if options.every.is_none() { Rank::of(self, path)? } else { None };
            // Text is parsed only if it needs a grid, a zone, or an order of days and months.
            let time_format = if is_text && !as_integers && rank.is_none() { self.text_times(path)? } else { None };
            if is_text && (options.every.is_some() || time_format.is_some()) {
                flat = flat.then(ParseTimes {
                    column: path.clone(),
                    as_integers,
                    time_format: time_format.unwrap_or_default(),
                })?;
            } else if let Some(rank) = rank {
                *path = vec![rank.name()];
                ranks.push(path.clone());
                flat = flat.then(rank)?;
            }
        }
        let duplicates =
            options.duplicates.unwrap_or(if node.every.is_some() { Duplicates::Error } else { Duplicates::Keep });
        let regular = Regular { order: node.order.clone(), every: node.every, duplicates, round: options.round };
        let mut grouped = flat.then(node)?;
        if regular.every.is_some() || duplicates != Duplicates::Keep {
            grouped = grouped.then(regular)?;
        }
        if !ranks.is_empty() {
            grouped = grouped.pick(grouped.all_but(&ranks)?)?;
        }
        grouped.encoded(Encode(late), &coded)
    }

    pub(in crate::dataset) fn group_index(&self, grouping: &Grouping) -> Result<&Arc<GroupIndex>> {
        once(&self.0.rows.group_index, || {
            let rows = self.input().row_count()?;
            let build = || GroupIndex::build(&*self.input().rows_to_scan(&grouping.paths())?.0, grouping);
            let load = |words: &[u64]| GroupIndex::from_words(words, rows);
            self.memo().with("groups").get_or_compute_words(load, GroupIndex::to_words, build).map(Arc::new)
        })
    }

    pub(in crate::dataset) fn grouped_table(&self, grouping: &Grouping) -> Result<Arc<dyn Table>> {
        let flat = self.input().own_table()?;
        let group_index = self.group_index(grouping)?.clone();
        Ok(Arc::new(Grouped::new(flat, grouping.clone(), group_index, self.memo().with("gathered"))))
    }

    pub(in crate::dataset) fn group_timelines(&self, grouping: &Grouping) -> Result<Timelines> {
        let group_index = self.group_index(grouping)?;
        let spans = grouping.grid.is_some().then(|| group_index.spans.clone());
        Ok(Timelines {
            lengths: group_index.lengths().map(checked_length).collect::<Result<_>>()?,
            history: None,
            spans,
        })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Group {
    pub keys: Vec<Names>,
    pub order: Vec<Names>,
    pub constants: Vec<Names>,
    pub every: Option<Every>,
    /// Whether the user has said how to handle rows with the same time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allows_ties: bool,
    /// Whether the user has passed `every="row"`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allows_gaps: bool,
}

impl Group {
    pub(in crate::dataset) fn describe(&self) -> String {
        format!("group_by({}, order_by={})", listed(&self.keys), listed(&self.order))
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, Grouping)> {
        let data = &inputs[0];
        let Self { keys, order, constants, every, .. } = self.clone();
        let mut grouping = Grouping { keys, order, constants, grid: None };
        data.check_has(&grouping.paths(), "group_by")?;
        grouping.check(data.info().schema.fields())?;
        grouping.grid = every.map(|every| data.grid_of(&self.order, every)).transpose()?;
        let schema = grouping.schema(&data.info().schema);
        let is_in_list = |time: &&Names| !grouping.is_scalar(time);
        let series = Series {
            keys: self.keys.clone(),
            time: self.order.first().filter(is_in_list).filter(|_| self.order.len() == 1).cloned(),
            is_timed_by_position: self.keys.is_empty() && self.order.is_empty(),
            ..Series::of_lists(grouping.lists(&schema))
        };
        Ok((DatasetInfo { schema, series: Some(series), draws: Draws::EachOnce, ..data.info().clone() }, grouping))
    }

    /// The same groups with only their keys, their order and `more`, which are cheaper to gather than all the columns.
    pub(in crate::dataset) fn thin(&self, own: &Dataset, flat: &Dataset, more: Option<Names>) -> Result<Dataset> {
        let thin = flat.only(self.keys.iter().chain(&self.order).cloned().chain(more))?;
        own.with_same_rows(Self { constants: Vec::new(), ..self.clone() }, vec![thin])
    }
}
