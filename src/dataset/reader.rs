//! All the rows of a dataset as a stream of record batches.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_schema::{ArrowError, Schema};

use super::Dataset;
use super::mixture::{Mixture, MixturePart};
use super::nested::leaf_paths;
use super::scan::pieces;
use crate::error::{Result, bail};
use crate::memory::{Threads, check_available};
use crate::panics::catch_bug;
use crate::source::Table;

type Ranges = Box<dyn Iterator<Item = Range<u64>> + Send>;

impl Dataset {
    /// The rows in order, a few megabytes at a time.
    ///
    /// A mix yields each part's share in turn, from its first row. Weighted rows are sampled once, and yielded in
    /// order.
    pub fn reader(&self) -> Result<impl RecordBatchReader + Send + use<>> {
        crate::source::check(self.schema().fields(), "")?;
        let (table, ranges) = Threads::shared().run(|| self.ranges_to_read())?;
        Ok(stream(table, ranges))
    }

    /// As [`Self::reader`] for a source, including the columns that only a later step can make readable. The schema
    /// keeps the order of categories.
    pub(crate) fn stored_rows(&self) -> Result<impl RecordBatchReader + Send + use<>> {
        let table = self.table()?;
        let all = Threads::shared().run(|| pieces(&*table, table.schema()))?;
        let fields = Threads::shared().run(|| self.fields_with_categories())?;
        let schema = Schema::new_with_metadata(fields, table.schema().metadata().clone());
        Ok(RecordBatchIterator::new(stream(table, Box::new(all.into_iter())), Arc::new(schema)))
    }

    /// All the rows of the `first` columns in one batch, including columns that only a later step can make readable.
    /// A series may be truncated to its first `steps` time steps.
    pub(crate) fn unchecked_rows(&self, first: usize, steps: u32) -> Result<RecordBatch> {
        let columns = Vec::from_iter(self.schema().fields().iter().take(first).map(|own| vec![own.name().clone()]));
        Threads::shared().run(|| {
            let table = self.first_steps(steps)?;
            let wanted = crate::column::prune(table.schema(), &columns);
            let all = Vec::from_iter(Some(0..self.row_count()?).filter(|rows| !rows.is_empty()));
            let chunks = if all.is_empty() { Vec::new() } else { catch_bug(|| table.read(&all, &wanted))? };
            Ok(arrow::compute::concat_batches(&wanted, &chunks)?)
        })
    }

    fn ranges_to_read(&self) -> Result<(Arc<dyn Table>, Ranges)> {
        if self.mixture()?.is_some_and(Mixture::has_weights) {
            return self.drawn_once()?.ranges_to_read();
        }
        let (table, _) = self.rows_to_scan(&leaf_paths(self.info().schema.fields()))?;
        let all = pieces(&*table, table.schema())?;
        Ok(match self.mixture()? {
            Some(mixture) => (table, Box::new(in_turn(mixture, &all).into_iter().flatten())),
            None => (table, Box::new(all.into_iter())),
        })
    }

    /// The rows that [`Self::reader`] yields, as a fixed dataset that is not sampled.
    pub(super) fn drawn_once(&self) -> Result<Self> {
        if !self.is_drawn() {
            return Ok(self.clone());
        }
        let mixture = Threads::shared().run(|| self.mixture())?.expect("the dataset is sampled");
        let count = mixture.epoch_rows();
        if count >= u32::MAX.into() {
            bail!(Limit, "this needs all {count} sampled rows at once, but the limit is {}; lower rows=", u32::MAX - 1);
        }
        check_available(count as usize * size_of::<u64>())?;
        let mut rows = Vec::with_capacity(count as usize);
        for MixturePart { rows: own, quota, weights, .. } in &mixture.parts {
            let before = rows.len();
            match weights {
                Some(weights) => {
                    rows.extend(weights.draw(0, 0..*quota, *quota).map(|row| own.start + row));
                    rows[before..].sort_unstable();
                }
                None => rows.extend(own.clone().cycle().take(*quota as usize)),
            }
        }
        self.take_rows(rows)
    }
}

/// For each part, its pieces repeated until its quota is met.
fn in_turn(mixture: &Mixture, pieces: &[Range<u64>]) -> Vec<impl Iterator<Item = Range<u64>> + Send + use<>> {
    let each = |part: &MixturePart| {
        super::scan::clipped(pieces, &part.rows).into_iter().cycle().scan(part.quota, |left, piece| {
            let rows = (piece.end - piece.start).min(*left);
            *left -= rows;
            (rows > 0).then_some(piece.start..piece.start + rows)
        })
    };
    mixture.parts.iter().map(each).collect()
}

fn stream(table: Arc<dyn Table>, ranges: Ranges) -> impl RecordBatchReader + Send {
    let schema = table.schema().clone();
    let read = move |range: Range<u64>| -> Vec<Result<RecordBatch, ArrowError>> {
        match Threads::shared().run(|| catch_bug(|| table.read(&[range], table.schema()))) {
            Ok(chunks) => chunks.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(ArrowError::ExternalError(Box::new(error)))],
        }
    };
    RecordBatchIterator::new(ranges.flat_map(read), schema)
}
