//! Says how an epoch draws its rows: each once, from the parts of a mix, or by weight.

use std::ops::Range;

use super::{DataSurvey, LoaderData};
use crate::dataset::{Mixture, quotas};
use crate::error::{Result, bail};
use crate::layout::Anchors;
use crate::plan::{Extent, MixPart, OrderVersion, Weights};
use crate::source::Section;
use crate::warning::{Warning, WarningKind};

/// How far a part's share of the windows may be from its weight before that is warned of.
const TOLERATED_STRAY: f64 = 0.1;

/// The sections of `rows`. One that reaches beyond them is cut.
fn sections_of(all: &[Section], rows: &Range<u64>) -> Vec<Section> {
    let (mut own, mut start) = (Vec::new(), 0);
    for section in all {
        let count = (start + section.rows).min(rows.end).saturating_sub(start.max(rows.start));
        let bytes = (u128::from(section.bytes) * u128::from(count) / u128::from(section.rows)) as u64;
        if count > 0 {
            own.push(Section { rows: count, bytes });
        }
        start += section.rows;
    }
    own
}

impl LoaderData {
    pub(super) fn add_parts(&self, extent: &mut Extent, survey: &DataSurvey) -> Result<()> {
        let (mixture, anchors) = (self.dataset.mixture()?, self.layout.anchors());
        let total = anchors.and_then(|anchors| Some((anchors, anchors.total?))).filter(|_| survey.rows > 0);
        let plan_bytes = match self.budget.version {
            OrderVersion::First => 0,
            OrderVersion::Second => self.order.plan_bytes_of_a_row(),
        };
        let with_plan = |Section { rows, bytes }| Section { rows, bytes: bytes.saturating_add(rows * plan_bytes) };
        let part = |rows: Range<u64>, quota, weights| MixPart {
            sections: sections_of(&survey.sections, &rows).into_iter().map(with_plan).collect(),
            rows,
            quota,
            weights,
        };
        let parts = match (total, mixture) {
            (Some((anchors, total)), _) => {
                let drawn = self.draws_of_windows(extent, anchors, total)?.into_iter();
                drawn.map(|(rows, quota, weights)| part(rows, quota, Some(weights.into()))).collect()
            }
            (None, Some(mixture)) => {
                if let Some(anchors) = anchors {
                    self.check_shares(extent, anchors, mixture);
                }
                mixture.parts.iter().map(|own| part(own.rows.clone(), own.quota, own.weights.clone())).collect()
            }
            (None, None) => vec![part(0..survey.rows, survey.rows, None)],
        };
        extent.left_out = match (&extent.stretches, total) {
            (Some(stretches), _) => {
                self.dataset.row_count()? - stretches.chunk_by(|a, b| a.series == b.series).count() as u64
            }
            (None, Some((anchors, _))) => {
                (0..survey.rows as usize).filter(|&row| extent.candidates(anchors, row).count == 0).count() as u64
            }
            (None, None) => 0,
        };
        (extent.parts, extent.mixed) = (parts, total.is_some() || mixture.is_some());
        Ok(())
    }

    /// For `total` windows, each part's rows, quota and weights. A row that is drawn gives one random window, and
    /// weighs as much as it has anchors.
    fn draws_of_windows(
        &self,
        extent: &Extent,
        anchors: &Anchors,
        total: u64,
    ) -> Result<Vec<(Range<u64>, u64, Weights)>> {
        let of_series = |series: Range<u64>| match &extent.stretches {
            Some(all) => {
                let first_of = |series: u64| all.partition_point(|stretch| stretch.series < series) as u64;
                first_of(series.start)..first_of(series.end)
            }
            None => series,
        };
        let count = |row: u64| f64::from(extent.candidates(anchors, row as usize).count);
        let Some(mixture) = self.dataset.mixture()? else {
            let rows = of_series(0..self.dataset.row_count()?);
            return Ok(vec![(rows.clone(), total, Weights::new(rows.map(count).collect()))]);
        };
        let shares: Vec<f64> = mixture.parts.iter().map(|part| part.share).collect();
        let mut drawn = Vec::new();
        for (index, (part, quota)) in mixture.parts.iter().zip(quotas(&shares, total)).enumerate() {
            let rows = of_series(part.rows.clone());
            let weights = Weights::new(rows.clone().map(|row| count(row) * part.chance(self.row_index(row))).collect());
            if quota > 0 && weights.are_all_zero() {
                bail!(Value, "dataset {index} of the mix has a weight, and no series that is long enough for a window");
            }
            drawn.push((rows, quota, weights));
        }
        Ok(drawn)
    }

    /// Warns if the weights of a mix, which are shares of its series, are far from the shares of its windows.
    fn check_shares(&self, extent: &Extent, anchors: &Anchors, mixture: &Mixture) {
        let windows_of = |row: u64| anchors.number(extent.candidates(anchors, row as usize)) as f64;
        let parts = mixture.parts.iter();
        let windows: Vec<f64> = parts
            .map(|part| {
                part.quota as f64 * part.rows.clone().map(|row| part.chance(row) * windows_of(row)).sum::<f64>()
            })
            .collect();
        let all: f64 = windows.iter().sum();
        let shares = mixture.parts.iter().zip(windows).map(|(part, windows)| (part.share, windows / all));
        if let Some((index, (weight, found))) =
            shares.enumerate().find(|(_, (weight, found))| (weight - found).abs() > TOLERATED_STRAY)
        {
            let (weight, found) = (100.0 * weight, 100.0 * found);
            let cause = format_args!(
                "dataset {index} of the mix has {weight:.0}% of the weight and gives {found:.0}% of the windows, since weights count series"
            );
            let cure = "Windows(sample='random', total=n) makes the weights shares of the windows";
            self.dataset.warnings().give(Warning::new(WarningKind::Options, cause, cure));
        }
    }
}
