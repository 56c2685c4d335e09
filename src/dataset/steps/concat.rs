//! Lays datasets end to end.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use arrow_schema::{DataType, Field, Schema};

use super::Step;
use super::chain::{chain, fingerprint_across, mixture_parts};
use crate::column::{ColumnPath, Names};
use crate::dataset::Dataset;
use crate::dataset::fingerprint::Fingerprint;
use crate::dataset::mixture::Mixture;
use crate::dataset::origin::Origin;
use crate::dataset::row_map::RowMap;
use crate::error::{Result, bail};
use crate::memory::Threads;

/// The rows of `datasets`, end to end.
///
/// Columns are matched by name, and widened as those of files are. One that they do not agree on is an error only
/// if it is read. If one of them is a mix or has weights, an epoch draws from each as many rows as it has.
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
    Threads::shared().run(|| chain(datasets.to_vec(), "concat", datasets.iter().any(Dataset::is_drawn), Concat))
}

/// Each of `datasets` with an `int64` column of its position among them, for [`concat()`] or [`crate::mix`].
pub fn mark_parts(datasets: &[Dataset], name: &str) -> Result<Vec<Dataset>> {
    let mark = |(dataset, part): (&Dataset, i64)| {
        dataset.check_is_free(name, "source")?;
        dataset.apply(Mark { name: name.to_owned(), part })
    };
    datasets.iter().zip(0..).map(mark).collect()
}

struct Concat;

impl Origin for Concat {
    fn describe(&self) -> String {
        "concat()".to_owned()
    }

    fn fingerprint(&self, own: &Dataset) -> Fingerprint {
        fingerprint_across(&own.0.inputs).with_step("concat")
    }

    fn row_map(&self, _own: &Dataset) -> Result<RowMap> {
        Ok(RowMap::Chained)
    }

    fn mixture(&self, own: &Dataset) -> Result<Mixture> {
        let lens = own.0.inputs.iter().map(Dataset::len).collect::<Result<Vec<_>>>()?;
        let rows: u64 = lens.iter().sum();
        let shares: Vec<f64> = lens.iter().map(|&len| len as f64 / rows.max(1) as f64).collect();
        let chosen = (rows != own.row_count()?).then_some(rows);
        Ok(Mixture::new(mixture_parts(&own.0.inputs, &shares)?, chosen, rows))
    }

    fn source_of(&self, _path: &[String]) -> Option<Names> {
        None
    }
}

struct Mark {
    name: String,
    part: i64,
}

impl Step for Mark {
    fn describe(&self) -> String {
        format!("mark('{}', {})", self.name, self.part)
    }

    fn fingerprint(&self) -> Option<String> {
        Some(self.describe())
    }

    fn reads(&self) -> Vec<ColumnPath> {
        Vec::new()
    }

    fn makes(&self, _read: &Schema) -> Result<Vec<Field>> {
        Ok(vec![Field::new(&self.name, DataType::Int64, false)])
    }

    fn apply(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        Ok(vec![Arc::new(Int64Array::from_value(self.part, rows.num_rows()))])
    }
}
