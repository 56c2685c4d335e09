//! Rows of a dataset by position, with no loader.

use std::ops::Range;
use std::sync::Arc;

use crate::collate::{Batch, Chunks, collate};
use crate::dataset::{Dataset, locate};
use crate::error::Result;
use crate::layout::{BatchPicks, Layout, Options};
use crate::memory::Threads;
use crate::tensor::Index;

impl Dataset {
    /// The rows that an integer, a slice, an index array or a mask chooses, as a padded batch. Only they are read.
    ///
    /// The rows of a mix are those of its parts, end to end.
    ///
    /// ```
    /// let data = sheaf::Dataset::open("data/reviews.parquet")?;
    /// assert_eq!(data.getitem(&(2..5).into())?.num_rows(), 3);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn getitem(&self, index: &Index) -> Result<Batch> {
        let layout = Arc::new(Layout::new(&self.schema(), &Options::default())?);
        crate::source::check(layout.wanted.fields(), "")?;
        let rows = index.rows(Threads::shared().run(|| self.row_count())?)?;
        layout.check_rows(rows.len() as u64)?;
        let mut read = rows.clone();
        read.sort_unstable();
        read.dedup();
        let ranges: Vec<Range<u64>> =
            read.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[run.len() - 1] + 1).collect();
        let selection = BatchPicks::of_rows(rows.iter().map(|row| read.partition_point(|other| other < row) as u64));
        Threads::shared().run(|| {
            let (table, position) = (self.own_table()?, |row: u64| read[row as usize]);
            let chunks = Chunks::in_parallel(&layout, &table.read(&ranges, &layout.wanted)?);
            chunks
                .and_then(|chunks| collate(&layout, &chunks, &selection, &position, &|_, _| None))
                .map_err(|error| locate(&*table, error, position))
        })
    }
}
