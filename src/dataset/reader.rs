//! All the rows of a dataset as a stream of record batches.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_schema::ArrowError;

use super::groups::DEFAULT_MEMORY;
use super::scan::steps;
use super::{Dataset, Mixture};
use crate::error::Result;
use crate::memory::Threads;
use crate::panics::catch_bug;
use crate::source::Table;

impl Dataset {
    /// Its rows in order, a few megabytes at a time. A mix gives each part's share in turn, from its first row.
    pub fn reader(&self) -> Result<impl RecordBatchReader + Send + use<>> {
        let table = Threads::shared().run(|| self.table_in_steps(DEFAULT_MEMORY))?;
        let all = steps(&*table, table.schema());
        let ranges: Box<dyn Iterator<Item = Range<u64>> + Send> = match self.mixture() {
            Some(mixture) => Box::new(drawn(mixture, &all).into_iter().flatten()),
            None => Box::new(all.into_iter()),
        };
        Ok(stream(table, ranges))
    }

    /// For the binding's pickles: a hash of the source, and its rows in the columns that the options use.
    #[doc(hidden)]
    pub fn source_rows(&self) -> (u64, impl RecordBatchReader + Send + use<>) {
        let recipe = self.recipes()[0];
        (recipe.identity(), stream(recipe.files.clone(), steps(&*recipe.files, recipe.files.schema()).into_iter()))
    }
}

/// For each part, its steps over and over until its quota is met.
fn drawn(mixture: &Mixture, steps: &[Range<u64>]) -> Vec<impl Iterator<Item = Range<u64>> + Send + use<>> {
    let each = |(part, &quota): (&Range<u64>, &u64)| {
        let clipped = steps.iter().map(|step| step.start.max(part.start)..step.end.min(part.end));
        clipped.filter(|step| !step.is_empty()).collect::<Vec<_>>().into_iter().cycle().scan(quota, |left, step| {
            let rows = (step.end - step.start).min(*left);
            *left -= rows;
            (rows > 0).then_some(step.start..step.start + rows)
        })
    };
    mixture.parts.iter().zip(&mixture.quotas).map(each).collect()
}

fn stream(table: Arc<dyn Table>, steps: impl Iterator<Item = Range<u64>> + Send) -> impl RecordBatchReader + Send {
    let schema = table.schema().clone();
    let read = move |step: Range<u64>| -> Vec<Result<RecordBatch, ArrowError>> {
        match Threads::shared().run(|| catch_bug(|| table.read(&[step], table.schema()))) {
            Ok(chunks) => chunks.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(ArrowError::ExternalError(Box::new(error)))],
        }
    };
    RecordBatchIterator::new(steps.flat_map(read), schema)
}
