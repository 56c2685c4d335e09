//! Adds each row's position as a column.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use serde::{Deserialize, Serialize};

use crate::column::{Names, prune};
use crate::dataset::Dataset;
use crate::dataset::exec::Mapping;
use crate::dataset::info::DatasetInfo;
use crate::dataset::nested::{batch_of, leaf_paths};
use crate::error::Result;
use crate::source::{Section, Sizing, Table};

/// The name for row positions that a later step consumes. No user's column has this name.
pub(crate) const HIDDEN_ROW: &str = "\0row";

impl Dataset {
    /// Adds each row's current position as an `int64` column, which later filters and splits preserve.
    ///
    /// ```
    /// let late = sheaf::Dataset::open("data/reviews.parquet")?.number("row")?.filter("row >= 900")?;
    /// assert_eq!(late.len()?, 100);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn number(&self, name: &str) -> Result<Self> {
        self.then(Number(name.to_owned()))
    }
}

/// The name of the column.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Number(String);

impl Number {
    pub(in crate::dataset) fn describe(&self) -> String {
        if self.0 == HIDDEN_ROW { String::new() } else { format!("number('{}')", self.0) }
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, Arc<RowNumbers>)> {
        inputs[0].check_is_free(&self.0, "number")?;
        let before = inputs[0].info();
        let numbers = Arc::new(RowNumbers(self.0.clone()));
        let added = Arc::new(Field::new(&self.0, DataType::Int64, false));
        let fields = [before.schema.fields().to_vec(), vec![added]].concat();
        let schema = Arc::new(Schema::new_with_metadata(fields, before.schema.metadata().clone()));
        Ok((before.with_columns(schema, |path| numbers.source_of(path)), numbers.clone()))
    }
}

/// The name of the column, which is the last.
pub(crate) struct RowNumbers(String);

impl RowNumbers {
    fn is_in(&self, wanted: &Schema) -> bool {
        wanted.fields().last().is_some_and(|field| *field.name() == self.0)
    }

    pub(in crate::dataset) fn source_of(&self, path: &[String]) -> Option<Names> {
        (path[0] != self.0).then(|| path.to_vec())
    }
}

impl Mapping for RowNumbers {
    fn needed(&self, inner: &SchemaRef, wanted: &SchemaRef) -> SchemaRef {
        prune(inner, &leaf_paths(wanted.fields()))
    }

    fn sections(&self, inner: &dyn Table, wanted: &SchemaRef, sizing: Sizing) -> Result<Vec<Section>> {
        let each = if self.is_in(wanted) { 8 } else { 0 };
        let sections = inner.sections_by(&self.needed(inner.schema(), wanted), sizing)?.into_iter();
        Ok(sections.map(|Section { rows, bytes }| Section { rows, bytes: bytes + each * rows }).collect())
    }

    fn apply(&self, chunk: &RecordBatch, rows: &[Range<u64>], wanted: &SchemaRef) -> Result<RecordBatch> {
        let numbers =
            || Arc::new(Int64Array::from_iter_values(rows.iter().cloned().flatten().map(|row| row as i64))) as ArrayRef;
        let columns = chunk.columns().iter().cloned().chain(self.is_in(wanted).then(numbers));
        batch_of(wanted, columns.collect(), chunk.num_rows())
    }
}
