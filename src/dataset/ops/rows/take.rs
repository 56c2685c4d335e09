//! Selects rows by index.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::dataset::Dataset;
use crate::dataset::exec::RowMap;
use crate::dataset::info::{DatasetInfo, Draws};
use crate::dataset::selection::Selection;
use crate::error::{Result, bail};
use crate::memory::Threads;
use crate::tensor::Index;

impl Dataset {
    /// The rows that an index array, a slice or a mask selects, in that order.
    /// A mix is indexed as its datasets concatenated.
    ///
    /// ```
    /// let data = sheaf::Dataset::open("data/reviews.parquet")?;
    /// assert_eq!(data.take(&(10..30).into())?.len()?, 20);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn take(&self, index: &Index) -> Result<Self> {
        self.take_rows(index.rows(Threads::shared().run(|| self.row_count())?)?)
    }

    pub(in crate::dataset) fn take_rows(&self, rows: Vec<u64>) -> Result<Self> {
        if rows.len() >= u32::MAX as usize {
            bail!(Limit, "take got {} rows, but the limit is {}", rows.len(), u32::MAX - 1);
        }
        self.then(Take(rows.into()))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Take(pub Arc<[u64]>);

impl Take {
    pub(in crate::dataset) fn describe(&self) -> String {
        format!("take({} rows)", self.0.len())
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, ())> {
        Ok((DatasetInfo { draws: Draws::EachOnce, ..inputs[0].info().clone() }, ()))
    }

    pub(super) fn is_ascending(&self) -> bool {
        self.0.is_sorted_by(|a, b| a < b)
    }

    pub(in crate::dataset) fn rows(&self) -> RowMap {
        if !self.is_ascending() {
            return RowMap::Taken(self.0.clone());
        }
        let mut rows = self.0.iter().peekable();
        let end = self.0.last().map_or(0, |last| last + 1);
        RowMap::Kept(Selection::of(end, |row| rows.next_if(|&&next| next == row).is_some()).into())
    }
}
