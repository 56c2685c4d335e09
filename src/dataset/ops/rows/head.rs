//! The first rows of a dataset.

use crate::dataset::Dataset;
use crate::dataset::node::Node;
use crate::error::Result;
use crate::memory::Threads;

/// A filter is tried on prefixes of these lengths before it runs on all rows.
const TRIED_ROWS: [u64; 2] = [1 << 14, 1 << 20];

impl Dataset {
    /// The first `count` rows, or all if there are fewer. A filter stops early once it has found enough, unless a
    /// later step is fitted or grouped.
    ///
    /// ```
    /// let good = sheaf::Dataset::open("data/reviews.parquet")?.filter("stars >= 4")?;
    /// assert_eq!(good.head(5)?.len()?, 5);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn head(&self, count: u64) -> Result<Self> {
        Threads::shared().run(|| self.first_rows(count))
    }

    fn first_rows(&self, count: u64) -> Result<Self> {
        if self.is_filtered_row_by_row() {
            if !matches!(self.node(), Node::Filter(_)) {
                return self.input().first_rows(count)?.then(self.node().clone());
            }
            // Errors are ignored: they may come from a later row, or from too few rows to infer a date format.
            for tried in TRIED_ROWS.into_iter().filter(|&tried| tried >= count) {
                let before = self.input().first_rows(tried)?;
                let kept = before.then(self.node().clone())?;
                if kept.row_count().is_ok_and(|rows| rows >= count || before.row_count().is_ok_and(|all| all < tried)) {
                    return kept.take_first(count);
                }
            }
        }
        self.take_first(count)
    }

    fn take_first(&self, count: u64) -> Result<Self> {
        self.take_rows((0..count.min(self.row_count()?)).collect())
    }

    /// Whether this is a filter, or follows one through row-wise steps only.
    fn is_filtered_row_by_row(&self) -> bool {
        match self.node() {
            _ if self.is_grouped() || self.is_drawn() || self.inputs().len() != 1 => false,
            Node::Filter(_) => true,
            Node::Map(map) if map.is_whole => false,
            Node::Robot(_) => false,
            node => node.keeps_rows() && self.input().is_filtered_row_by_row(),
        }
    }
}
