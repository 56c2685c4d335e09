//! A batch's arrays, which it either owns or views as a sub-batch of a larger batch.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};

use super::batch::{Batch, BatchCounts, Values};

/// The arrays of a sub-batch are sliced lazily, on first access.
#[derive(Clone)]
pub(super) struct Contents {
    values: OnceLock<Vec<Values>>,
    /// None once the arrays may have been modified.
    sub_batch: Option<SubBatch>,
}

#[derive(Clone)]
struct SubBatch {
    whole: Arc<Batch>,
    number: usize,
    rows: usize,
}

impl From<Vec<Values>> for Contents {
    fn from(values: Vec<Values>) -> Self {
        Self { values: values.into(), sub_batch: None }
    }
}

impl Deref for Contents {
    type Target = Vec<Values>;

    fn deref(&self) -> &Vec<Values> {
        self.values.get_or_init(|| {
            let SubBatch { whole, number, rows } =
                self.sub_batch.as_ref().expect("only a sub-batch has no arrays of its own");
            let slice = |values: &Values| match values {
                Values::Tensor(tensor) => Values::Tensor(tensor.rows(number * rows..(number + 1) * rows)),
                Values::Text(text) => Values::Text(text.slice(number * rows, *rows)),
            };
            whole.values.iter().map(slice).collect()
        })
    }
}

impl DerefMut for Contents {
    fn deref_mut(&mut self) -> &mut Vec<Values> {
        let _: &Vec<Values> = self;
        self.sub_batch = None;
        self.values.get_mut().expect("they were just made")
    }
}

impl Batch {
    /// Splits the batch into batches of `rows` rows. Nothing is padded, so each equals the result of collating it
    /// alone.
    pub(crate) fn into_sub_batches(self, rows: usize) -> impl Iterator<Item = Self> {
        let whole = Arc::new(self);
        (0..whole.rows / rows).map(move |number| Self {
            layout: whole.layout.clone(),
            rows,
            values: Contents {
                values: OnceLock::new(),
                sub_batch: Some(SubBatch { whole: whole.clone(), number, rows }),
            },
            changed: None,
            extents: None,
            traces: None,
            counts: BatchCounts { rows: rows as u64, ..BatchCounts::default() },
        })
    }

    /// The larger batch that this one was collated in, and its index among the equal sub-batches.
    #[doc(hidden)]
    pub fn as_sub_batch(&self) -> Option<(&Arc<Self>, usize)> {
        self.values.sub_batch.as_ref().map(|sub_batch| (&sub_batch.whole, sub_batch.number))
    }
}
