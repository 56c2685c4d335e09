//! Cuts every series at the same times, so that no part trains on what another is tested on.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow_schema::DataType;

use crate::dataset::Dataset;
use crate::dataset::memo::once;
use crate::dataset::origin::{Origin, Outline, mapped_rows};
use crate::dataset::row_map::RowMap;
use crate::dataset::selection::Selection;
use crate::dataset::series::{Series, Timelines};
use crate::dataset::tables::Stretch;
use crate::dataset::time::{Clock, Grid, TimeSpan};
use crate::error::{Result, bail};
use crate::source::Table;
use crate::warning::{Warning, WarningKind};

/// Where [`Dataset::split_time`] cuts. A time step that lies just there belongs to the later part.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Cut {
    /// A time such as `2024-01-31` or `2024-01-31 09:30:00`, in the column's zone unless it names one.
    Time(String),
    /// A time, where times are integers.
    Integer(i64),
    /// A share of the distinct times, rounded down.
    Share(f64),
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
        }
    }
}

impl Dataset {
    /// One dataset more than there are cuts. Each has the time steps from its earlier cut up to its later one.
    ///
    /// The time steps before a part are its history: windows look back into them, but no anchor lies there, and neither
    /// its rows nor its statistics have them. A series with no time step in a part is not in it.
    ///
    /// ```
    /// let sales = sheaf::Dataset::builder("data/sales.parquet").group_by(["store"]).order_by("day").open()?;
    /// let parts = sales.split_time(["2024-12-01"])?;
    /// assert_eq!(parts[1].filter("length(sales) = 31")?.len()?, 12);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn split_time(&self, cuts: impl IntoIterator<Item = impl Into<Cut>>) -> Result<Vec<Self>> {
        let cuts: Vec<Cut> = cuts.into_iter().map(Into::into).collect();
        let is_by_position = self.outline().series.as_ref().is_some_and(|series| series.is_timed_by_position);
        let clock = if is_by_position { Clock::of(&DataType::Int64)? } else { self.time_column("split_time")?.1 };
        if cuts.is_empty() {
            bail!(Value, "split_time needs at least one cut");
        }
        let tick = |cut: &Cut| match cut {
            Cut::Time(text) => clock.tick_of_text(text).map(Some),
            Cut::Integer(time) => clock.tick_of_number(*time).map(Some),
            Cut::Share(share) if *share > 0.0 && *share < 1.0 => Ok(None),
            Cut::Share(share) => {
                bail!(Value, "a float is a share of the times, above 0 and below 1, but found {share}")
            }
        };
        let ticks = cuts.iter().map(tick).collect::<Result<Vec<_>>>()?;
        let shares = cuts.iter().filter_map(|cut| if let Cut::Share(share) = cut { Some(*share) } else { None });
        if !ticks.iter().flatten().is_sorted_by(|a, b| a < b) || !shares.is_sorted_by(|a, b| a < b) {
            bail!(Value, "each cut of split_time must be later than the one before, but found {}", list_cuts(&cuts));
        }
        let series = self.series();
        let grid = if is_by_position {
            Some(Grid::new(clock, 1.into())?)
        } else {
            series.grid.clone().filter(|_| !series.may_repeat_times)
        };
        let cuts = Arc::new(Cuts { cuts, ticks, grid, found: OnceLock::new() });
        let part = |part: usize| {
            let series = Series { has_history: series.has_history || part > 0, ..series.clone() };
            self.derive(
                Outline { series: Some(series), ..self.outline().clone() },
                TimePart { cuts: cuts.clone(), part },
            )
        };
        Ok((0..=cuts.cuts.len()).map(part).collect())
    }
}

fn list_cuts(cuts: &[Cut]) -> String {
    cuts.iter().map(Cut::to_string).collect::<Vec<_>>().join(", ")
}

/// What the parts share.
struct Cuts {
    cuts: Vec<Cut>,
    /// Of those that are no share.
    ticks: Vec<Option<i64>>,
    /// If it gives the time of every time step, so that none need be read.
    grid: Option<Grid>,
    /// For each cut, its tick and each series' time steps before it.
    found: OnceLock<Vec<(i64, Vec<u32>)>>,
}

fn span_of(timelines: &Timelines, row: usize) -> TimeSpan {
    timelines.spans.as_ref().map_or(TimeSpan::between(0, i64::from(timelines.lengths[row]) - 1), |spans| spans[row])
}

impl Cuts {
    /// The times of all time steps but history, sorted and each once.
    fn distinct_times(&self, data: &Dataset) -> Result<Vec<i64>> {
        let (mut all, mut distinct) = (Vec::new(), 0);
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
                let (timelines, mut seen) = (data.timelines()?, ahash::AHashSet::new());
                for (row, &length) in timelines.lengths.iter().enumerate() {
                    let (span, history) = (span_of(timelines, row), timelines.history_of(row));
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

    fn find(&self, data: &Dataset) -> Result<&Vec<(i64, Vec<u32>)>> {
        once(&self.found, || {
            let times = if self.ticks.contains(&None) { self.distinct_times(data)? } else { Vec::new() };
            let tick = |(cut, tick): (&Cut, &Option<i64>)| match cut {
                Cut::Share(share) => times.get((times.len() as f64 * share) as usize).copied().unwrap_or(i64::MAX),
                _ => tick.expect("only a share has none"),
            };
            let ticks: Vec<i64> = self.cuts.iter().zip(&self.ticks).map(tick).collect();
            if !ticks.is_sorted() && !times.is_empty() {
                bail!(
                    Value,
                    "each cut of split_time must be later than the one before, but found {}",
                    list_cuts(&self.cuts)
                );
            }
            let timelines = data.timelines()?;
            let history: Vec<u32> = (0..timelines.lengths.len()).map(|row| timelines.history_of(row)).collect();
            let mut found: Vec<(i64, Vec<u32>)> = ticks.into_iter().map(|tick| (tick, history.clone())).collect();
            let Some(grid) = &self.grid else {
                data.scan_times(|row, ticks| {
                    for (cut, before) in &mut found {
                        before[row] += ticks.partition_point(|tick| tick < cut) as u32;
                    }
                    Ok(())
                })?;
                return Ok(found);
            };
            for (row, &length) in timelines.lengths.iter().enumerate() {
                let own = grid.over(&span_of(timelines, row))?;
                for (cut, before) in &mut found {
                    before[row] = before[row].max(own.steps_before(*cut, length.into())? as u32);
                }
            }
            Ok(found)
        })
    }
}

struct TimePart {
    cuts: Arc<Cuts>,
    part: usize,
}

impl TimePart {
    /// The time steps that it has of each series of its input, for those that have any.
    fn stretches(&self, data: &Dataset) -> Result<Vec<Stretch>> {
        let (found, timelines) = (self.cuts.find(data)?, data.timelines()?);
        let stretch = |(row, &length): (usize, &u32)| {
            let start = self.part.checked_sub(1).map_or(timelines.history_of(row), |earlier| found[earlier].1[row]);
            Stretch { row: row as u64, steps: start..found.get(self.part).map_or(length, |(_, before)| before[row]) }
        };
        Ok(timelines.lengths.iter().enumerate().map(stretch).filter(|stretch| !stretch.steps.is_empty()).collect())
    }

    fn is_last(&self) -> bool {
        self.part == self.cuts.cuts.len()
    }
}

impl Origin for TimePart {
    fn describe(&self) -> String {
        format!("split_time({})[{}]", list_cuts(&self.cuts.cuts), self.part)
    }

    fn row_map(&self, own: &Dataset) -> Result<RowMap> {
        let (stretches, rows) = (self.stretches(own.input())?, own.input().row_count()?);
        if stretches.is_empty() && rows > 0 {
            let cause = format_args!("{} has no time step, since no series reaches into it", self.describe());
            own.warnings().give(Warning::new(
                WarningKind::Options,
                cause,
                "`sheaf inspect` shows the earliest and latest times",
            ));
        }
        let mut kept = stretches.iter().peekable();
        Ok(RowMap::Kept(Selection::of(rows, |row| kept.next_if(|stretch| stretch.row == row).is_some()).into()))
    }

    fn table(&self, own: &Dataset) -> Result<Arc<dyn Table>> {
        own.row_map()?;
        if self.is_last() {
            return mapped_rows(own);
        }
        let with_history = |stretch: Stretch| Stretch { steps: 0..stretch.steps.end, ..stretch };
        Ok(Arc::new(own.input().stretches(self.stretches(own.input())?.into_iter().map(with_history).collect())?))
    }

    fn timelines(&self, own: &Dataset) -> Result<Timelines> {
        let (data, stretches) = (own.input(), self.stretches(own.input())?);
        let mut spans = Timelines::carried(own)?.spans;
        if let (Some(grid), Some(whole), Some((cut, _))) =
            (&own.series().grid, &spans, self.cuts.find(data)?.get(self.part))
        {
            let cut_short = |span: &TimeSpan| {
                let own = grid.over(span)?;
                let (last_position, _) = own.position(span.last)?;
                let steps = own.steps_before(*cut, last_position + 1)?;
                Ok(span.ending_at(own.tick(steps.saturating_sub(1))?))
            };
            spans = Some(whole.iter().map(cut_short).collect::<Result<_>>()?);
        }
        Ok(Timelines {
            lengths: stretches.iter().map(|stretch| stretch.steps.end).collect(),
            history: own.has_history().then(|| stretches.iter().map(|stretch| stretch.steps.start).collect()),
            spans,
        })
    }
}
