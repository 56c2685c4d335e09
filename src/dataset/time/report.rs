//! What `sheaf inspect` reports about the series' times.

use std::collections::BTreeMap;

use chrono::Datelike;

use super::every::Interval;
use super::grid::{epoch_day, is_month_end, months_from_year_0};
use super::{Clock, Every, Grid, TimeSpan, business_days};
use crate::dataset::Dataset;
use crate::error::Result;
use crate::memory::Threads;

/// Irregular times can have a different interval at every time step, so only this many distinct intervals are counted.
const MAX_DISTANCES: usize = 10_000;

#[derive(Default)]
pub(crate) struct TimeReport {
    pub column: String,
    /// The most common interval between consecutive time steps.
    pub usual_interval: Option<Every>,
    pub gaps: u64,
    pub missing_steps: u64,
    pub series_with_gaps: u64,
    /// The time steps that have the same time as the previous one.
    pub duplicates: u64,
    pub off_grid: u64,
    /// The earliest and the latest start, and the same for the ends.
    pub starts: [String; 2],
    pub ends: [String; 2],
}

/// The interval between two times, in the largest calendar unit that fits.
fn distance(clock: &Clock, from: i64, to: i64) -> Option<Every> {
    if clock.data_type().is_floating() {
        return None;
    }
    if clock.data_type().is_integer() {
        return Some(to.checked_sub(from)?.into());
    }
    let locals = clock.has_calendar().then(|| clock.local(from).zip(clock.local(to))).flatten();
    Some(Every(match locals.filter(|(from, to)| from.time() == to.time() && from.date() != to.date()) {
        Some((from, to)) if from.day() == to.day() || (is_month_end(from.date()) && is_month_end(to.date())) => {
            Interval::Months(months_from_year_0(to.date()) - months_from_year_0(from.date()))
        }
        Some((from, to)) => Interval::Days((to.date() - from.date()).num_days()),
        None => Interval::Nanoseconds(i128::from(to.abs_diff(from)) * clock.nanoseconds_in_a_tick()),
    }))
}

impl Dataset {
    /// None unless the dataset has series whose time is a date or a number.
    pub(crate) fn time_report(&self) -> Result<Option<TimeReport>> {
        let Ok((path, clock)) = self.time_column("") else { return Ok(None) };
        Threads::shared().run(|| {
            let mut report = TimeReport { column: path.join("."), ..TimeReport::default() };
            // Sortable text may not parse as times, and then there is nothing to report.
            let Ok(spans) = self.find_intervals(&clock, &mut report) else { return Ok(None) };
            let ends = |end: fn(&TimeSpan) -> i64| {
                Some([spans.iter().map(end).min()?, spans.iter().map(end).max()?].map(|tick| clock.show(tick)))
            };
            let Some((starts, ends)) = ends(|span| span.first).zip(ends(|span| span.last)) else { return Ok(None) };
            report.starts = starts;
            report.ends = ends;
            if let Some(every) = report.usual_interval {
                self.count_gaps(&Grid::new(clock, every)?, &mut report)?;
            }
            Ok(Some(report))
        })
    }

    /// Finds the usual interval and the duplicates, and returns each series' first and last time.
    fn find_intervals(&self, clock: &Clock, report: &mut TimeReport) -> Result<Vec<TimeSpan>> {
        let mut spans: Vec<TimeSpan> = Vec::new();
        let mut distances: BTreeMap<Every, u64> = BTreeMap::new();
        let mut has_weekend = false;
        self.scan_times(|row, ticks| {
            let is_on_weekend =
                |&tick: &i64| clock.local(tick).is_some_and(|local| business_days::is_weekend(epoch_day(local.date())));
            has_weekend = has_weekend || !clock.has_calendar() || ticks.iter().any(is_on_weekend);
            for &tick in ticks {
                let Some(span) = spans.get_mut(row) else {
                    spans.push(TimeSpan::between(tick, tick));
                    continue;
                };
                let before = std::mem::replace(&mut span.last, tick);
                report.duplicates += u64::from(before == tick);
                let found = if before == tick { None } else { distance(clock, before, tick) };
                if let Some(every) =
                    found.filter(|every| distances.len() < MAX_DISTANCES || distances.contains_key(every))
                {
                    *distances.entry(every).or_default() += 1;
                }
            }
            Ok(())
        })?;
        let skips_weekends = !has_weekend && distances.contains_key(&Every(Interval::Days(3)));
        report.usual_interval = match distances.into_iter().rev().max_by_key(|(_, count)| *count) {
            Some((Every(Interval::Days(1)), _)) if skips_weekends => Some(Every(Interval::BusinessDays(1))),
            commonest => commonest.map(|(every, _)| every),
        };
        Ok(spans)
    }

    fn count_gaps(&self, grid: &Grid, report: &mut TimeReport) -> Result<()> {
        let mut spans: Vec<TimeSpan> = Vec::new();
        self.scan_times(|row, ticks| {
            for span in ticks.iter().map(|&tick| grid.span_of(tick)) {
                match spans.get_mut(row) {
                    Some(known) => known.merge(span),
                    None => spans.push(span),
                }
            }
            Ok(())
        })?;
        // The state of the current series, which may be visited in several slices.
        let mut open_row = 0;
        let mut latest = 0;
        let mut has_gap = false;
        self.scan_times(|row, ticks| {
            let own = grid.over(&spans[row])?;
            if open_row != row {
                open_row = row;
                latest = 0;
                has_gap = false;
            }
            for &tick in ticks {
                let (position, is_exact) = own.position(tick)?;
                report.off_grid += u64::from(!is_exact);
                if position > latest + 1 {
                    report.gaps += 1;
                    report.missing_steps += position - latest - 1;
                    report.series_with_gaps += u64::from(!has_gap);
                    has_gap = true;
                }
                latest = position;
            }
            Ok(())
        })
    }
}
