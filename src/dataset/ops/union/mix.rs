//! A dataset that samples from several in fixed proportions.

use serde::{Deserialize, Serialize};

use super::chain::{aligned, chain, mixture_parts};
use crate::column::{ColumnPath, Names, all_paths};
use crate::dataset::Dataset;
use crate::dataset::info::{DatasetInfo, Draws};
use crate::dataset::mixture::{Mixture, MixturePart};
use crate::dataset::nested::outermost_list;
use crate::error::{Result, bail, error};
use crate::memory::Threads;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Mix {
    /// The share of each input. A nested mix has been flattened, if both mixes are by rows.
    pub shares: Vec<f64>,
    /// The rows per epoch. If None, it follows the number of rows in the data.
    pub rows: Option<u64>,
    /// The list column whose values the shares count. If None, they count rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<Names>,
}

/// A dataset of `rows` rows per epoch, sampled from `datasets` in proportion to `weights`.
///
/// `rows` defaults to the sum of their lengths. A part repeats a row only after it has yielded all of its rows.
/// Columns are matched as in [`crate::concat`].
///
/// ```
/// let reviews = |stars| sheaf::Dataset::builder("data/reviews.parquet").filter(stars).open();
/// let balanced = sheaf::mix(&[reviews("stars < 3")?, reviews("stars >= 3")?], &[1.0, 1.0], Some(500))?;
/// assert_eq!(balanced.len()?, 500);
/// # Ok::<(), sheaf::Error>(())
/// ```
pub fn mix(datasets: &[Dataset], weights: &[f64], rows: Option<u64>) -> Result<Dataset> {
    mixed(datasets, weights, rows, None)
}

/// As [`mix`], where the weights are shares of the values of the list `by`, such as tokens, and not of rows.
///
/// ```
/// let reviews = |length| sheaf::Dataset::builder("data/reviews.parquet").filter(length).open();
/// let parts = [reviews("length(input_ids) < 20")?, reviews("length(input_ids) >= 20")?];
/// assert_eq!(sheaf::mix_by(&parts, &[1.0, 1.0], None, "input_ids")?.len()?, 1000);
/// # Ok::<(), sheaf::Error>(())
/// ```
pub fn mix_by(datasets: &[Dataset], weights: &[f64], rows: Option<u64>, by: impl Into<ColumnPath>) -> Result<Dataset> {
    let by = by.into();
    let mut found = None;
    for data in datasets {
        let schema = data.schema();
        let names = by.resolve(&all_paths(schema.fields()), "by")?;
        if outermost_list(schema.fields(), &names).is_none() {
            return Err(error!(Type, "mix's by needs a list, such as input_ids").in_column(names.join(".")));
        }
        found = Some(names);
    }
    mixed(datasets, weights, rows, found)
}

fn mixed(datasets: &[Dataset], weights: &[f64], rows: Option<u64>, by: Option<Names>) -> Result<Dataset> {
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
    let mut parts = Vec::new();
    let mut shares = Vec::new();
    let mut own_rows = 0u64;
    for (index, (dataset, &weight)) in datasets.iter().zip(weights).enumerate() {
        let len = dataset.len()?;
        own_rows = own_rows.saturating_add(len);
        match dataset.node().get::<Mix>().filter(|inner| inner.by.is_none() && by.is_none()) {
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
    Dataset::new(Mix { shares, rows: rows.or((stored != own_rows).then_some(own_rows)), by }, aligned(&parts))
}

impl Mix {
    /// A mix of other parts with the same shares.
    pub(in crate::dataset) fn over(&self, parts: &[Dataset], rows: u64) -> Result<Dataset> {
        mixed(parts, &self.shares, Some(rows), self.by.clone())
    }

    pub(in crate::dataset) fn describe(&self) -> String {
        let shares: Vec<String> = self.shares.iter().map(|share| format!("{share:.3}")).collect();
        let rows = self.rows.map(|rows| format!(", rows={rows}")).unwrap_or_default();
        let by = self.by.as_ref().map(|by| format!(", by={}", by.join("."))).unwrap_or_default();
        format!("mix([{}]{rows}{by})", shares.join(", "))
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, ())> {
        Ok((chain(inputs, "mix", Draws::Shares)?, ()))
    }

    pub(in crate::dataset) fn mixture(&self, parts: &[Dataset]) -> Result<Mixture> {
        let drawn = match &self.by {
            None => mixture_parts(parts, &self.shares)?,
            Some(by) => self.parts_by_values(parts, by)?,
        };
        let stored = drawn.last().map_or(0, |last| last.rows.end);
        Ok(Mixture::new(drawn, self.rows, stored))
    }

    /// A dataset's share of the rows is its share of the values divided by the mean length of its sampled rows.
    fn parts_by_values(&self, datasets: &[Dataset], by: &Names) -> Result<Vec<MixturePart>> {
        let mut all: Vec<MixturePart> = Vec::new();
        for (index, (dataset, &share)) in datasets.iter().zip(&self.shares).enumerate() {
            let lengths = dataset.own_lengths(by)?;
            let mut own = mixture_parts(std::slice::from_ref(dataset), &[1.0])?;
            for part in &mut own {
                let is_whole = part.rows == (0..lengths.len() as u64);
                let rows = part.rows.start as usize..part.rows.end as usize;
                part.lengths = Some(if is_whole { lengths.clone() } else { lengths[rows].into() });
            }
            let mean: f64 = own.iter().map(|part| part.share * part.mean_length()).sum();
            if mean == 0.0 && share > 0.0 {
                let error = error!(Value, "dataset {index} of the mix has a weight, and no value in this list");
                return Err(error.in_column(by.join(".")));
            }
            let start = all.last().map_or(0, |last| last.rows.end);
            all.extend(own.into_iter().map(|part| MixturePart {
                rows: start + part.rows.start..start + part.rows.end,
                share: if share > 0.0 { part.share * share / mean } else { 0.0 },
                ..part
            }));
        }
        let total: f64 = all.iter().map(|part| part.share).sum();
        all.iter_mut().for_each(|part| part.share /= total);
        Ok(all)
    }
}
