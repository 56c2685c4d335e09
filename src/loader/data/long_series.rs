//! Splits series that are too long for a pool into slices, which overlap by the width of a window.

use std::sync::Arc;

use super::summary::check_has_no_series;
use super::{LoaderData, SizedTable};
use crate::collate::Chunks;
use crate::dataset::{SeriesSlice, pieces, scan};
use crate::error::{Result, error};
use crate::layout::{Form, Layout, Options, Pad, Sample, Windows};
use crate::plan::{Candidates, SliceAnchors};
use crate::ranges::share;
use crate::source::{Sizing, Table};

/// Equal to the number of pieces in a pool, so that slices are shuffled as well as pieces are.
const SLICES_PER_POOL: u64 = 64;

impl LoaderData {
    /// The window options, if a series is larger than a pool. Without windows, such a series is an error.
    pub(super) fn windows_over_long_series(&self) -> Result<Option<&Windows>> {
        if !self.dataset.is_grouped() {
            return Ok(None);
        }
        let memory = self.budget.memory;
        let timelines = self.dataset.timelines()?;
        let has_windows = self.layout.anchors().is_some();
        let own_share = |(row, bytes): (usize, u64)| {
            let all = timelines.lengths[row];
            let steps = if has_windows { all } else { all - timelines.history_of(row) };
            (row as u64, steps, share(bytes, steps.into(), all.into()))
        };
        let first_larger_than = |most: u64, sizing| -> Result<_> {
            let sizes = self.dataset.series_bytes(&self.layout.wanted, sizing)?;
            Ok(sizes.into_iter().enumerate().map(own_share).find(|(.., bytes)| *bytes > most))
        };
        let obstacle = match self.sliceable_windows() {
            Ok(windows) => return Ok(first_larger_than(self.pool_bytes(), self.sizing())?.map(|_| windows)),
            Err(obstacle) => obstacle,
        };
        // Use the size from the metadata, so that every group that an earlier release accepts is still accepted.
        let Some((row, steps, bytes)) = first_larger_than(self.budget.largest_group(), Sizing::Stated)? else {
            return Ok(None);
        };
        let name = self.dataset.name_group(row)?;
        let group = if name.is_empty() { "the series".to_owned() } else { format!("the group {name}") };
        let error = error!(
            Limit,
            "{group} has {steps} rows of {bytes} bytes in all, and a pool (the shuffle buffer) is at most half of memory={memory}; \
             raise memory to {} or more, or {obstacle}",
            2 * bytes
        );
        Err(self.dataset.table()?.locate(row, error))
    }

    /// The window options if the series can be read in slices, or else a hint on how to allow that.
    fn sliceable_windows(&self) -> Result<&Windows, &'static str> {
        let Form::Windows(windows) = &self.layout.form else { return Err("keep fewer columns") };
        for column in &self.layout.columns {
            let path = &self.layout.readings[column.reading].leaf.names;
            match column.time_axis() {
                Some(0) if self.dataset.can_be_sliced_at(path) => {}
                None if !self.dataset.has_steps_at(path) => {}
                Some(0) => {
                    return Err(
                        "put any map before the grouping, so that it can be read in slices (a LeRobot episode never is)",
                    );
                }
                _ => return Err("leave out keep and time_axis, so that it can be read in slices"),
            }
        }
        match self.dataset.is_drawn() && windows.anchors.total.is_none() {
            true => Err("draw with Windows(sample='random', total=n), so that it can be read in slices"),
            false => Ok(windows),
        }
    }

    /// Sizes a table of slices. Each row contains the time steps that some anchors of one series need.
    pub(super) fn size_in_slices(&self, windows: &Windows) -> Result<SizedTable> {
        let anchors = &windows.anchors;
        let timelines = self.dataset.timelines()?;
        let ends = if anchors.sample == Sample::Next { self.next_anchors(windows)? } else { timelines.lengths.clone() };
        let (before, after) = reach(windows);
        let mut slices = Vec::new();
        let mut all = Vec::new();
        for (row, bytes) in self.dataset.series_bytes(&self.layout.wanted, self.sizing())?.into_iter().enumerate() {
            let length = u64::from(timelines.lengths[row]);
            let own = anchors.candidates(ends[row], timelines.history_of(row));
            let steps_in = |size: u64| share(length, size, bytes).min(length);
            if own.count > 0 && bytes > self.pool_bytes() / 2 {
                // The first read of a series sorts it. Do that now, so that two pools do not both sort it.
                self.dataset.table()?.read_slice(row as u64, 0..1, &self.layout.wanted)?;
            }
            // Make a slice long relative to its overlap, unless a pool would then contain too few slices.
            let least = (before + after).saturating_mul(4).min(steps_in(self.pool_bytes() / 8));
            let steps = steps_in(self.pool_bytes() / SLICES_PER_POOL).max(least);
            let each = (steps / anchors.stride as u64).clamp(1, own.count.max(1).into()) as u32;
            for skipped in (0..own.count).step_by(each as usize) {
                let count = each.min(own.count - skipped);
                let anchor = |index: u32| u64::from(own.first) + u64::from(index) * anchors.stride as u64;
                let start = anchor(skipped).saturating_sub(before) as u32;
                let end =
                    (anchor(skipped + count - 1) + after).saturating_add(anchors.holdout as u64).min(length) as u32;
                let candidates = Candidates { first: anchor(skipped) as u32 - start, count };
                slices.push(SeriesSlice { row: row as u64, steps: start..end });
                all.push(SliceAnchors {
                    candidates,
                    offset: start,
                    series: row as u64,
                    before: skipped,
                    all: own.count,
                });
            }
        }
        if all.is_empty() {
            let path = self.layout.readings[self.layout.columns[0].reading].leaf.path();
            check_has_no_series(anchors, &ends, self.dataset.has_history(), &path)?;
        }
        let sized = self.size_table(Arc::new(self.dataset.slices(slices)?))?;
        Ok(SizedTable { streamed: true, slices: Some(all.into()), ..sized })
    }

    /// The time step after each series' last non-null value in the first span. Scans that column in slices.
    fn next_anchors(&self, windows: &Windows) -> Result<Arc<[u32]>> {
        let first = &self.layout.readings[self.layout.columns[0].reading];
        let only_first = Windows::new().span(first.leaf.names.clone(), [0]).sample(Sample::Next);
        let options = Options {
            padding: Pad::new().mask_nan(first.mask_nan).into(),
            form: Form::Windows(only_first),
            ..Options::default()
        };
        let layout = Layout::new(
            &crate::column::prune(&self.dataset.schema(), std::slice::from_ref(&first.leaf.names)),
            &options,
        )?;
        let holdout = windows.anchors.holdout;
        let lengths = &self.dataset.timelines()?.lengths;
        // Include the history, whose last non-null value may be the one just before the anchor.
        let mut slices = self.dataset.slices_to_scan(&layout.wanted, true)?;
        for SeriesSlice { row, steps } in &mut slices {
            steps.end = steps.end.min((lengths[*row as usize] as usize).saturating_sub(holdout) as u32);
        }
        slices.retain(|slice| !slice.steps.is_empty());
        let table = self.dataset.slices(slices.clone())?;
        let mut anchors = vec![0; lengths.len()];
        table.materialize(&layout.wanted, self.budget.memory)?;
        let measure = |first, chunk: &_| {
            Ok((first as usize, Chunks::new(&layout, std::slice::from_ref(chunk))?.lengths(&layout)))
        };
        scan(&table, &layout.wanted, &pieces(&table, &layout.wanted)?, measure, |(first, found)| {
            for (slice, anchor) in slices[first..].iter().zip(found).filter(|(_, anchor)| *anchor > 0) {
                anchors[slice.row as usize] = slice.steps.start + anchor;
            }
            Ok(())
        })?;
        Ok(anchors.into())
    }
}

/// The number of time steps that a window needs before its anchor, and from the anchor on. Each is at least one, to
/// detect the ends of the series.
fn reach(windows: &Windows) -> (u64, u64) {
    let each = windows.spans.iter().map(|span| span.offsets.reach());
    each.fold((1, 1), |(before, after), (past, future)| (before.max(past as u64), after.max(future as u64)))
}
