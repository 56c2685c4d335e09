//! Decides how an epoch samples its rows: each once, from the parts of a mix, or by weight.

use std::ops::Range;

use super::{LoaderData, SizedTable};
use crate::dataset::{Mixture, quotas};
use crate::error::{Error, Result, error};
use crate::layout::Anchors;
use crate::plan::{DataSummary, MixPart, OrderVersion, Quotas, Weights, WindowRate};
use crate::ranges::share;
use crate::source::Section;

/// The sections that overlap `rows`, clipped to that range.
fn sections_of(all: &[Section], rows: &Range<u64>) -> Vec<Section> {
    let mut own = Vec::new();
    let mut start = 0;
    for section in all {
        let count = (start + section.rows).min(rows.end).saturating_sub(start.max(rows.start));
        if count > 0 {
            own.push(Section { rows: count, bytes: share(section.bytes, count, section.rows) });
        }
        start += section.rows;
    }
    own
}

/// How many random windows one part gives in an epoch, and the sampling weight of each of its rows.
struct WindowDraws {
    rows: Range<u64>,
    quota: u64,
    weights: Weights,
}

impl LoaderData {
    pub(super) fn add_parts(&self, summary: &mut DataSummary, sized: &SizedTable) -> Result<()> {
        let mixture = self.dataset.mixture()?;
        let anchors = self.layout.anchors();
        let total = anchors.and_then(|anchors| Some((anchors, anchors.total?))).filter(|_| sized.rows > 0);
        let plan_bytes = match self.version {
            OrderVersion::First => 0,
            OrderVersion::Second | OrderVersion::Third | OrderVersion::Fourth => self.order.plan_bytes_per_row(),
        };
        let with_plan = |Section { rows, bytes }| Section { rows, bytes: bytes.saturating_add(rows * plan_bytes) };
        let part = |rows: Range<u64>, quota, weights| MixPart {
            sections: sections_of(&sized.sections, &rows).into_iter().map(with_plan).collect(),
            rows,
            usual_quota: quota,
            quota,
            drawn_before: 0,
            window_rate: None,
            weights,
        };
        let parts = match (total, mixture) {
            (Some((anchors, total)), _) => {
                let drawn = self.draws_of_windows(summary, anchors, total)?.into_iter();
                drawn.map(|WindowDraws { rows, quota, weights }| part(rows, quota, Some(weights.into()))).collect()
            }
            (None, Some(mixture)) => {
                mixture.parts.iter().map(|own| part(own.rows.clone(), own.quota, own.weights.clone())).collect()
            }
            (None, None) => vec![part(0..sized.rows, sized.rows, None)],
        };
        summary.left_out = match (&summary.slices, anchors) {
            (Some(slices), _) => {
                self.dataset.row_count()? - slices.chunk_by(|a, b| a.series == b.series).count() as u64
            }
            (None, Some(anchors)) => {
                (0..sized.rows as usize).filter(|&row| summary.candidates(anchors, row).count == 0).count() as u64
            }
            (None, None) => 0,
        };
        summary.parts = parts;
        summary.mixed = total.is_some() || mixture.is_some();
        if let Some(mixture) = mixture.filter(|_| self.version >= OrderVersion::Third) {
            let shares: Vec<f64> = mixture.parts.iter().map(|part| part.share).collect();
            summary.quotas = Some(Quotas::new(&shares, total.map_or(mixture.epoch_rows(), |(_, total)| total)));
            if let Some(anchors) = anchors.filter(|_| total.is_none() && mixture.parts.len() > 1) {
                share_windows(summary, anchors, mixture)?;
            }
        }
        Ok(())
    }

    /// Divides `total` random windows among the parts. Each sampled row yields one window, and a row's weight is
    /// proportional to its number of anchors.
    fn draws_of_windows(&self, summary: &DataSummary, anchors: &Anchors, total: u64) -> Result<Vec<WindowDraws>> {
        let of_series = |series: Range<u64>| match &summary.slices {
            Some(all) => {
                let first_of = |series: u64| all.partition_point(|slice| slice.series < series) as u64;
                first_of(series.start)..first_of(series.end)
            }
            None => series,
        };
        let count = |row: u64| f64::from(summary.candidates(anchors, row as usize).count);
        let Some(mixture) = self.dataset.mixture()? else {
            let rows = of_series(0..self.dataset.row_count()?);
            let weights = Weights::new(rows.clone().map(count).collect());
            return Ok(vec![WindowDraws { rows, quota: total, weights }]);
        };
        let shares: Vec<f64> = mixture.parts.iter().map(|part| part.share).collect();
        let mut drawn = Vec::new();
        for (index, (part, quota)) in mixture.parts.iter().zip(quotas(&shares, total)).enumerate() {
            let rows = of_series(part.rows.clone());
            let weights = Weights::new(rows.clone().map(|row| count(row) * part.chance(self.row_index(row))).collect());
            let is_drawn = if self.version >= OrderVersion::Third { part.share > 0.0 } else { quota > 0 };
            if is_drawn && weights.are_all_zero() {
                return Err(has_no_window(index));
            }
            drawn.push(WindowDraws { rows, quota, weights });
        }
        Ok(drawn)
    }
}

/// Makes the weights of a mix apply to windows, not series. The two agree if all series have equally many windows.
///
/// By default an epoch has as many windows as all the series together, and the mix's `rows` scales that number.
fn share_windows(summary: &mut DataSummary, anchors: &Anchors, mixture: &Mixture) -> Result<()> {
    let windows: Vec<u32> =
        (0..summary.lengths.len()).map(|row| anchors.number(summary.candidates(anchors, row)) as u32).collect();
    if windows.iter().all(|&own| own == windows[0]) {
        return Ok(());
    }
    let all: f64 = windows.iter().copied().map(f64::from).sum();
    let in_an_epoch = all * mixture.epoch_rows() as f64 / windows.len() as f64;
    for (index, (part, planned)) in mixture.parts.iter().zip(&mut summary.parts).enumerate() {
        if part.share == 0.0 {
            continue;
        }
        let mean: f64 = part.rows.clone().map(|row| part.chance(row) * f64::from(windows[row as usize])).sum();
        if mean == 0.0 {
            return Err(has_no_window(index));
        }
        let (draws, rate) = WindowRate::for_part(part.share * in_an_epoch, part.rows.end - part.rows.start, mean);
        planned.usual_quota = draws;
        planned.quota = draws;
        planned.window_rate = Some(rate);
    }
    summary.quotas = None;
    Ok(())
}

fn has_no_window(part: usize) -> Error {
    error!(Value, "dataset {part} of the mix has a weight, and no series that is long enough for a window")
}
