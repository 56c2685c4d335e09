//! Splits every series by time, so that no training value is later than a test value.

use std::fmt;
use std::sync::Arc;

use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

use crate::dataset::Dataset;
use crate::dataset::exec::{RowMap, SeriesSlice};
use crate::dataset::info::DatasetInfo;
use crate::dataset::selection::Selection;
use crate::dataset::series::{Series, Timelines};
use crate::dataset::time::{Clock, Grid, TimeSpan};
use crate::error::{Error, Result, bail, error};

/// Where [`Dataset::split_time`] splits. A time step exactly at the cut belongs to the later split.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cut {
    /// A time such as `2024-01-31` or `2024-01-31 09:30:00`, in the column's zone unless it has its own.
    Time(String),
    /// A time, for a column of integers.
    Integer(i64),
    /// A fraction of the distinct times, rounded down.
    Share(f64),
    /// This many time steps before the end of each series.
    Last(u32),
}

impl From<&str> for Cut {
    fn from(time: &str) -> Self {
        Self::Time(time.to_owned())
    }
}

impl From<i64> for Cut {
    fn from(time: i64) -> Self {
        Self::Integer(time)
    }
}

impl From<f64> for Cut {
    fn from(share: f64) -> Self {
        Self::Share(share)
    }
}

impl fmt::Display for Cut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Time(time) => write!(f, "'{time}'"),
            Self::Integer(time) => write!(f, "{time}"),
            Self::Share(share) => write!(f, "{share}"),
            Self::Last(steps) => write!(f, "last={steps}"),
        }
    }
}

impl Dataset {
    /// Returns one more dataset than there are cuts. Each has the time steps from its earlier cut up to its later cut.
    ///
    /// The time steps before a split are its history. Windows look back into the history, but it contains no anchor,
    /// and the split's rows and statistics omit it. A split omits any series with no time step in its range. Earlier
    /// and later steps are fitted on the first split.
    ///
    /// ```
    /// let sales = sheaf::Dataset::builder("data/sales.parquet").group_by(["store"]).order_by("day").open()?;
    /// let parts = sales.split_time(["2024-12-01"])?;
    /// assert_eq!(parts[1].filter("length(sales) = 31")?.len()?, 12);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn split_time(&self, cuts: impl IntoIterator<Item = impl Into<Cut>>) -> Result<Vec<Self>> {
        let cuts: Vec<Cut> = cuts.into_iter().map(Into::into).collect();
        self.parts(cuts.len() + 1, |part| SplitTime { cuts: cuts.clone(), part })
    }
}

/// One of the splits. Split 0 is the training set.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SplitTime {
    pub cuts: Vec<Cut>,
    pub part: usize,
}

impl SplitTime {
    pub(crate) fn describe(&self) -> String {
        format!("split_time({})[{}]", list_cuts(&self.cuts), self.part)
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, Cuts)> {
        let data = &inputs[0];
        let cuts = &self.cuts;
        if cuts.iter().any(|cut| matches!(cut, Cut::Last(_))) {
            return self.bind_from_ends(data);
        }
        let is_by_position = data.info().series.as_ref().is_some_and(|series| series.is_timed_by_position);
        let clock = if is_by_position { Clock::of(&DataType::Int64)? } else { data.time_column("split_time")?.1 };
        if cuts.is_empty() {
            bail!(Value, "split_time needs at least one cut");
        }
        let tick = |cut: &Cut| match cut {
            Cut::Time(text) => clock.tick_of_text(text).map(Some),
            Cut::Integer(time) => clock.tick_of_number(*time).map(Some),
            Cut::Last(_) => Ok(None),
            Cut::Share(share) if *share > 0.0 && *share < 1.0 => Ok(None),
            Cut::Share(share) => {
                let hint = if clock.data_type().is_floating() { "; pass a time as text, as in '1.5'" } else { "" };
                bail!(Value, "a float is a share of the times, above 0 and below 1, but found {share}{hint}")
            }
        };
        let ticks = cuts.iter().map(tick).collect::<Result<Vec<_>>>()?;
        let shares = cuts.iter().filter_map(|cut| if let Cut::Share(share) = cut { Some(*share) } else { None });
        if !ticks.iter().flatten().is_sorted_by(|a, b| a < b) || !shares.is_sorted_by(|a, b| a < b) {
            return Err(out_of_order(cuts));
        }
        let series = data.series();
        let grid = if is_by_position {
            Some(Grid::new(clock, 1.into())?)
        } else {
            series.grid.clone().filter(|_| !series.may_repeat_times)
        };
        Ok((self.info(data), Cuts { node: self.clone(), ticks, grid }))
    }

    fn bind_from_ends(&self, data: &Dataset) -> Result<(DatasetInfo, Cuts)> {
        let steps = self.cuts.iter().map(|cut| if let Cut::Last(steps @ 1..) = cut { Some(steps) } else { None });
        if !steps.collect::<Option<Vec<_>>>().is_some_and(|steps| steps.is_sorted_by(|a, b| a > b)) {
            bail!(
                Value,
                "split_time takes times, or else last= of falling counts above 0, but found {}",
                list_cuts(&self.cuts)
            );
        }
        if !data.is_grouped() {
            bail!(Value, "split_time needs series: call group_by first, or with_time for lists");
        }
        let mut info = self.info(data);
        // With repeated times, a count of time steps does not determine the last time.
        info.series.iter_mut().filter(|own| own.may_repeat_times).for_each(|series| series.grid = None);
        Ok((info, Cuts { node: self.clone(), ticks: Vec::new(), grid: None }))
    }

    fn info(&self, data: &Dataset) -> DatasetInfo {
        let series = Series { has_history: data.has_history() || self.part > 0, ..data.series().clone() };
        DatasetInfo { series: Some(series), ..data.info().of_part(self.part) }
    }
}

fn out_of_order(cuts: &[Cut]) -> Error {
    error!(Value, "each cut of split_time must be later than the one before, but found {}", list_cuts(cuts))
}

fn list_cuts(cuts: &[Cut]) -> String {
    cuts.iter().map(Cut::to_string).collect::<Vec<_>>().join(", ")
}

/// For each cut, its tick and the number of each series' time steps before it.
pub(crate) type FoundCuts = Arc<[(i64, Arc<[u32]>)]>;

pub(crate) struct Cuts {
    node: SplitTime,
    /// The tick of each cut that is not a fraction. Empty if the cuts are counted from the ends.
    ticks: Vec<Option<i64>>,
    /// The grid, if it determines the time of every time step, so that no times need to be read.
    grid: Option<Grid>,
}

fn span_of(timelines: &Timelines, row: usize) -> TimeSpan {
    let by_position = || TimeSpan::between(0, i64::from(timelines.lengths[row]) - 1);
    timelines.spans.as_ref().and_then(|spans| spans.get(row)).unwrap_or_else(by_position)
}

impl Cuts {
    /// The sorted distinct times of all time steps outside the history.
    fn distinct_times(&self, data: &Dataset) -> Result<Vec<i64>> {
        let mut all = Vec::new();
        let mut distinct = 0;
        let mut add = |ticks: &[i64]| {
            all.extend(ticks);
            if all.len() > 2 * distinct + (1 << 16) {
                all.sort();
                all.dedup();
                distinct = all.len();
            }
        };
        match &self.grid {
            None => data.scan_times(|_, ticks| {
                add(ticks);
                Ok(())
            })?,
            Some(grid) => {
                let timelines = data.timelines()?;
                let mut seen = ahash::AHashSet::new();
                for (row, &length) in timelines.lengths.iter().enumerate() {
                    let span = span_of(timelines, row);
                    let history = timelines.history_of(row);
                    if seen.insert((span.to_words(), history)) {
                        let own = grid.over(&span)?;
                        add(&(history..length).map(|step| own.tick(step.into())).collect::<Result<Vec<_>>>()?);
                    }
                }
            }
        }
        all.sort();
        all.dedup();
        Ok(all)
    }

    fn find(&self, data: &Dataset) -> Result<FoundCuts> {
        let find = || if self.ticks.is_empty() { self.find_from_ends(data) } else { self.find_at_times(data) };
        data.0.rows.cuts.get_or_make(format!("{:?}", self.node.cuts), find)
    }

    fn find_from_ends(&self, data: &Dataset) -> Result<FoundCuts> {
        let timelines = data.timelines()?;
        let before = |last: u32| {
            let lengths = timelines.lengths.iter().enumerate();
            lengths.map(|(row, length)| length.saturating_sub(last).max(timelines.history_of(row))).collect()
        };
        let steps = self.node.cuts.iter().filter_map(|cut| if let Cut::Last(last) = cut { Some(*last) } else { None });
        Ok(steps.map(|last| (0, before(last))).collect())
    }

    fn find_at_times(&self, data: &Dataset) -> Result<FoundCuts> {
        let times = if self.ticks.contains(&None) { self.distinct_times(data)? } else { Vec::new() };
        let tick = |(cut, tick): (&Cut, &Option<i64>)| match cut {
            Cut::Share(share) => times.get((times.len() as f64 * share) as usize).copied().unwrap_or(i64::MAX),
            _ => tick.expect("only a share has no tick"),
        };
        let ticks: Vec<i64> = self.node.cuts.iter().zip(&self.ticks).map(tick).collect();
        if !ticks.is_sorted() && !times.is_empty() {
            return Err(out_of_order(&self.node.cuts));
        }
        let timelines = data.timelines()?;
        let history = || (0..timelines.lengths.len()).map(|row| timelines.history_of(row));
        let mut all: Vec<(i64, Arc<[u32]>)> = ticks.into_iter().map(|tick| (tick, history().collect())).collect();
        let mut found =
            Vec::from_iter(all.iter_mut().map(|(cut, before)| (*cut, Arc::get_mut(before).expect("it is new"))));
        let Some(grid) = &self.grid else {
            data.scan_times(|row, ticks| {
                for (cut, before) in &mut found {
                    before[row] += ticks.partition_point(|tick| tick < cut) as u32;
                }
                Ok(())
            })?;
            return Ok(all.into());
        };
        for (row, &length) in timelines.lengths.iter().enumerate() {
            let own = grid.over(&span_of(timelines, row))?;
            for (cut, before) in &mut found {
                before[row] = before[row].max(own.steps_before(*cut, length.into())? as u32);
            }
        }
        Ok(all.into())
    }

    /// This split's slice of each input series, skipping empty slices.
    fn slices(&self, data: &Dataset) -> Result<impl Iterator<Item = SeriesSlice> + Clone> {
        let found = self.find(data)?;
        let timelines = data.timelines()?;
        let slice = move |(row, &length): (usize, &u32)| {
            let start =
                self.node.part.checked_sub(1).map_or(timelines.history_of(row), |earlier| found[earlier].1[row]);
            SeriesSlice {
                row: row as u64,
                steps: start..found.get(self.node.part).map_or(length, |(_, before)| before[row]),
            }
        };
        Ok(timelines.lengths.iter().enumerate().map(slice).filter(|slice| !slice.steps.is_empty()))
    }

    pub fn is_last(&self) -> bool {
        self.node.part == self.node.cuts.len()
    }

    pub(in crate::dataset) fn rows(&self, own: &Dataset) -> Result<RowMap> {
        let mut kept = self.slices(own.input())?.peekable();
        let rows = own.input().row_count()?;
        if kept.peek().is_none() && rows > 0 {
            bail!(
                Value,
                "{} has no time step, since no series reaches into it; move the cut between the earliest and the latest \
                 time, which `sheaf inspect` shows",
                self.node.describe()
            );
        }

        Ok(RowMap::Kept(Selection::of(rows, |row| kept.next_if(|slice| slice.row == row).is_some()).into()))
    }

    pub(in crate::dataset) fn timelines(&self, own: &Dataset) -> Result<Timelines> {
        let data = own.input();
        let found = self.find(data)?;
        let slices = self.slices(data)?;
        let mut spans = Timelines::carried(own)?.spans;
        if let (Some(grid), Some(whole), Some((cut, _))) = (&own.series().grid, &spans, found.get(self.node.part)) {
            let truncated = |(span, slice): (TimeSpan, SeriesSlice)| {
                let own = grid.over(&span)?;
                let (last_position, _) = own.position(span.last)?;
                let steps = if self.ticks.is_empty() {
                    slice.steps.end.into()
                } else {
                    own.steps_before(*cut, last_position + 1)?
                };
                Ok(span.ending_at(own.tick(steps.saturating_sub(1))?))
            };
            spans = Some(whole.starting_at(0).zip(slices.clone()).map(truncated).collect::<Result<_>>()?);
        }
        let before = data.timelines()?;
        // There may be millions of series, so share the vectors if every series is kept.
        if own.row_count()? == before.lengths.len() as u64 {
            let cut = |part: usize| found.get(part).map(|(_, steps)| steps.clone());
            let history = self.node.part.checked_sub(1).map_or_else(|| before.history.clone(), cut);
            return Ok(Timelines {
                lengths: cut(self.node.part).unwrap_or_else(|| before.lengths.clone()),
                history,
                spans,
            });
        }
        Ok(Timelines {
            lengths: slices.clone().map(|slice| slice.steps.end).collect(),
            history: own.has_history().then(|| slices.map(|slice| slice.steps.start).collect()),
            spans,
        })
    }
}
