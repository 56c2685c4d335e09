//! A dataset that draws from several in fixed proportions.

use serde::{Deserialize, Serialize};

use super::chain::{aligned, chain, mixture_parts};
use crate::dataset::Dataset;
use crate::dataset::mixture::Mixture;
use crate::dataset::outline::{Draws, Outline};
use crate::error::{Result, bail};
use crate::memory::Threads;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Mix {
    /// Of each input. A mix among them has been taken apart.
    pub shares: Vec<f64>,
    /// The rows of an epoch, unless they follow the number of rows that there are.
    pub rows: Option<u64>,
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
        match dataset.node().get::<Mix>() {
            _ if len == 0 && weight > 0.0 => {
                bail!(Value, "dataset {index} of the mix has no rows, but a weight of {weight}")
            }
            Some(inner) => {
                parts.extend(dataset.parents().iter().cloned());
                shares.extend(inner.shares.iter().map(|within| within * (weight / total)));
            }
            None => {
                parts.push(dataset.clone());
                shares.push(weight / total);
            }
        }
    }
    let stored: u64 = Threads::shared().run(|| parts.iter().map(Dataset::row_count).sum())?;
    Dataset::new(Mix { shares, rows: rows.or((stored != own_rows).then_some(own_rows)) }, aligned(&parts))
}

impl Mix {
    pub(in crate::dataset) fn describe(&self) -> String {
        let shares: Vec<String> = self.shares.iter().map(|share| format!("{share:.3}")).collect();
        format!("mix([{}]{})", shares.join(", "), self.rows.map(|rows| format!(", rows={rows}")).unwrap_or_default())
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(Outline, ())> {
        Ok((chain(inputs, "mix", Draws::Shares)?, ()))
    }

    pub(in crate::dataset) fn mixture(&self, parts: &[Dataset]) -> Result<Mixture> {
        let drawn = mixture_parts(parts, &self.shares)?;
        let stored = drawn.last().map_or(0, |last| last.rows.end);
        Ok(Mixture::new(drawn, self.rows, stored))
    }
}
