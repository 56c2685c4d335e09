//! Keeps the rows that match a condition.

use serde::{Deserialize, Serialize};

use crate::dataset::Dataset;
use crate::dataset::exec::RowMap;
use crate::dataset::filter::RowFilter;
use crate::dataset::info::{DatasetInfo, is_default};
use crate::dataset::selection::Selection;
use crate::error::Result;
use crate::memory::Threads;

impl Dataset {
    /// The rows that match a SQL condition on the current columns. After grouping, `length(x)` counts time steps.
    ///
    /// A column with a vocabulary is compared by its values. The parts of a mix keep their weights.
    ///
    /// ```
    /// let good = sheaf::Dataset::open("data/reviews.parquet")?.filter("stars >= 4")?;
    /// assert!(good.filter("stars < 4")?.is_empty()?);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn filter(&self, condition: &str) -> Result<Self> {
        self.then(Filter { condition: condition.trim().to_owned(), compares_codes: false })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Filter {
    pub condition: String,
    /// The behaviour of order versions 1 and 2, for resuming a state that was saved with them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub compares_codes: bool,
}

impl Filter {
    pub(in crate::dataset) fn describe(&self) -> String {
        format!("filter(\"{}\")", self.condition)
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, RowFilter)> {
        let compile = || RowFilter::new(&self.condition, &inputs[0], self.compares_codes);
        Ok((inputs[0].info().clone(), Threads::shared().run(compile)?))
    }
}

impl RowFilter {
    pub(in crate::dataset) fn rows(&self, own: &Dataset) -> Result<RowMap> {
        cached_rows(own, own.input().row_count()?, || self.select(own.input()))
    }
}

/// The rows that `own` keeps of its input's `rows`: from the cache folder, or else from `select`.
pub(super) fn cached_rows(own: &Dataset, rows: u64, select: impl FnOnce() -> Result<Selection>) -> Result<RowMap> {
    let load = |words: &[u64]| Selection::from_words(words, rows);
    Ok(RowMap::Kept(own.memo().with("rows").get_or_compute_words(load, Selection::to_words, select)?.into()))
}
