//! Concatenates datasets.

use serde::{Deserialize, Serialize};

use super::chain::{aligned, chain, mixture_parts};
use crate::dataset::Dataset;
use crate::dataset::info::{DatasetInfo, Draws};
use crate::dataset::mixture::Mixture;
use crate::dataset::ops::columns::Mark;
use crate::error::{Result, bail};

/// The rows of `datasets`, concatenated.
///
/// Columns are matched by name, and widened in the same way as across files. A column that the datasets disagree on is
/// an error only if it is read. If one is a mix or has weights, an epoch samples from each as many rows as it has.
///
/// ```
/// let reviews = sheaf::Dataset::open("data/reviews.parquet")?;
/// let both = sheaf::concat(&sheaf::mark_parts(&[reviews.clone(), reviews], "source")?)?;
/// assert_eq!((both.len()?, both.filter("source = 1")?.len()?), (2000, 1000));
/// # Ok::<(), sheaf::Error>(())
/// ```
pub fn concat(datasets: &[Dataset]) -> Result<Dataset> {
    if datasets.is_empty() {
        bail!(Value, "concat expects some datasets, found none");
    }
    Dataset::new(Concat {}, aligned(datasets))
}

/// Each of `datasets` with an `int64` column of its index among them, for [`concat()`] or [`crate::mix`].
pub fn mark_parts(datasets: &[Dataset], name: &str) -> Result<Vec<Dataset>> {
    datasets.iter().zip(0..).map(|(dataset, part)| dataset.then(Mark { name: name.to_owned(), part })).collect()
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Concat {}

impl Concat {
    pub(in crate::dataset) fn describe(&self) -> String {
        "concat()".to_owned()
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, ())> {
        Ok((chain(inputs, "concat", Draws::EachOnce)?, ()))
    }

    pub(in crate::dataset) fn mixture(&self, own: &Dataset) -> Result<Mixture> {
        let lens = own.parents().iter().map(Dataset::len).collect::<Result<Vec<_>>>()?;
        let rows: u64 = lens.iter().sum();
        let shares: Vec<f64> = lens.iter().map(|&len| len as f64 / rows.max(1) as f64).collect();
        let chosen = (rows != own.row_count()?).then_some(rows);
        Ok(Mixture::new(mixture_parts(own.parents(), &shares)?, chosen, rows))
    }
}
