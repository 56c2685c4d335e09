//! A dataset that draws from several in fixed proportions.

use super::chain::{chain, fingerprint_across, mixture_parts};
use super::split::second_share;
use crate::column::Names;
use crate::dataset::Dataset;
use crate::dataset::fingerprint::{Fingerprint, combined_hash};
use crate::dataset::mixture::Mixture;
use crate::dataset::origin::Origin;
use crate::dataset::row_map::RowMap;
use crate::error::{Result, bail};
use crate::memory::Threads;
use crate::warning::{Warning, WarningKind};

pub(in crate::dataset) struct Mix {
    /// Of each input. A mix among them has been taken apart.
    shares: Vec<f64>,
    mixture: Mixture,
}

/// A dataset of `rows` rows an epoch, drawn from `datasets` in proportion to `weights`.
///
/// `rows` defaults to the sum of their lengths. A part repeats a row only after it has given all of its rows.
/// Columns are joined as in [`crate::concat`].
///
/// ```
/// let reviews = |stars| sheaf::Dataset::builder("data/reviews.parquet").filter(stars).open();
/// let balanced = sheaf::mix(&[reviews("stars < 3")?, reviews("stars >= 3")?], &[1.0, 1.0], Some(500))?;
/// assert_eq!(balanced.len()?, 500);
/// # Ok::<(), sheaf::Error>(())
/// ```
pub fn mix(datasets: &[Dataset], weights: &[f64], rows: Option<u64>) -> Result<Dataset> {
    if datasets.is_empty() || datasets.len() != weights.len() {
        bail!(Value, "mix expects some datasets and a weight for each, found {} and {}", datasets.len(), weights.len());
    }
    let total: f64 = weights.iter().sum();
    if !(total > 0.0 && total.is_finite()) || weights.iter().any(|&weight| weight < 0.0) {
        bail!(Value, "mix expects finite weights that are not negative and not all zero, found {weights:?}");
    }
    if rows == Some(0) {
        bail!(Value, "mix expects rows of at least 1, found 0");
    }
    let (mut parts, mut shares, mut own_rows) = (Vec::new(), Vec::new(), 0u64);
    for (index, (dataset, &weight)) in datasets.iter().zip(weights).enumerate() {
        let len = dataset.len()?;
        own_rows = own_rows.saturating_add(len);
        match dataset.0.origin.as_mix() {
            _ if len == 0 && weight > 0.0 => {
                bail!(Value, "dataset {index} of the mix has no rows, but a weight of {weight}")
            }
            Some(inner) => {
                parts.extend(dataset.0.inputs.iter().cloned());
                shares.extend(inner.shares.iter().map(|within| within * (weight / total)));
            }
            None => {
                parts.push(dataset.clone());
                shares.push(weight / total);
            }
        }
    }
    Threads::shared().run(|| {
        let drawn = mixture_parts(&parts, &shares)?;
        let chosen = rows.or((drawn.last().map(|last| last.rows.end) != Some(own_rows)).then_some(own_rows));
        let mixture = Mixture::new(drawn, chosen, own_rows);
        let warning = never_drawn(&mixture);
        let mixed = chain(parts, "mix", true, Mix { shares, mixture })?;
        if let Some(warning) = warning {
            mixed.warnings().give(warning);
        }
        Ok(mixed)
    })
}

fn never_drawn(mixture: &Mixture) -> Option<Warning> {
    let (index, part) = mixture.parts.iter().enumerate().find(|(_, part)| part.share > 0.0 && part.quota == 0)?;
    let cause = format_args!(
        "the weight of dataset {index} of the mix comes to none of an epoch's {} rows, so it is never drawn",
        mixture.epoch_rows()
    );
    Some(Warning::new(
        WarningKind::Options,
        cause,
        format_args!("raise its weight, or pass rows={:.0} or more", (1.0 / part.share).ceil()),
    ))
}

impl Mix {
    pub(super) fn split(&self, own: &Dataset, fraction: f64, seed: u64) -> Result<(Dataset, Dataset)> {
        let (first, second): (Vec<_>, Vec<_>) =
            own.0.inputs.iter().map(|part| part.split(fraction, seed)).collect::<Result<_>>()?;
        let rows = self.mixture.epoch_rows();
        let held_out = second_share(rows, fraction);
        Ok((mix(&first, &self.shares, Some(rows - held_out))?, mix(&second, &self.shares, Some(held_out))?))
    }
}

impl Origin for Mix {
    fn describe(&self) -> String {
        let shares: Vec<String> = self.shares.iter().map(|share| format!("{share:.3}")).collect();
        format!("mix([{}], rows={})", shares.join(", "), self.mixture.epoch_rows())
    }

    fn identity(&self) -> Option<String> {
        Some(format!("mix {}", serde_json::json!((&self.shares, self.mixture.epoch_rows()))))
    }

    fn fingerprint(&self, own: &Dataset) -> Fingerprint {
        Fingerprint {
            mix: combined_hash(self.mixture.parts.iter().map(|part| part.quota)),
            ..fingerprint_across(&own.0.inputs)
        }
    }

    fn over_copies(&self, own: &Dataset) -> Result<Option<Dataset>> {
        let copies = own.0.inputs.iter().map(Dataset::over_copies).collect::<Result<Vec<_>>>()?;
        if copies.iter().all(Option::is_none) {
            return Ok(None);
        }
        let parts = copies.into_iter().zip(&own.0.inputs).map(|(copy, part)| copy.unwrap_or_else(|| part.clone()));
        mix(&Vec::from_iter(parts), &self.shares, Some(self.mixture.epoch_rows())).map(Some)
    }

    fn row_map(&self, _own: &Dataset) -> Result<RowMap> {
        Ok(RowMap::Chained)
    }

    fn mixture(&self, _own: &Dataset) -> Result<Mixture> {
        Ok(self.mixture.clone())
    }

    fn source_of(&self, _path: &[String]) -> Option<Names> {
        None
    }

    fn as_mix(&self) -> Option<&Mix> {
        Some(self)
    }
}
