//! Adds each row's position as a column.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use crate::column::{Names, prune};
use crate::dataset::Dataset;
use crate::dataset::nested::{batch_of, leaf_paths};
use crate::dataset::origin::Origin;
use crate::dataset::tables::{Mapped, Mapping};
use crate::error::{Result, error};
use crate::source::{Section, Sizing, Table};

impl Dataset {
    /// Adds each row's present position as an `int64` column, which later filters and splits keep.
    ///
    /// ```
    /// let late = sheaf::Dataset::open("data/reviews.parquet")?.number("row")?.filter("row >= 900")?;
    /// assert_eq!(late.len()?, 100);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn number(&self, name: &str) -> Result<Self> {
        self.check_is_free(name, "number")?;
        let (before, numbers) = (&self.outline().schema, Arc::new(RowNumbers(name.to_owned())));
        let fields = [before.fields().to_vec(), vec![Arc::new(Field::new(name, DataType::Int64, false))]].concat();
        let schema = Arc::new(Schema::new_with_metadata(fields, before.metadata().clone()));
        Ok(self.derive(self.outline().with_columns(schema, |path| numbers.source_of(path)), numbers.clone()))
    }

    /// Refuses a new column whose name is taken.
    pub(super) fn check_is_free(&self, name: &str, step: &str) -> Result<()> {
        match self.outline().schema.fields().find(name) {
            Some(_) => {
                Err(error!(Value, "{step} would add a second column of this name; drop or rename one").in_column(name))
            }
            None => Ok(()),
        }
    }
}

/// The name of the column, which is the last.
struct RowNumbers(String);

impl RowNumbers {
    fn is_in(&self, wanted: &Schema) -> bool {
        wanted.fields().last().is_some_and(|field| *field.name() == self.0)
    }
}

impl Origin for Arc<RowNumbers> {
    fn describe(&self) -> String {
        format!("number('{}')", self.0)
    }

    fn keeps_rows(&self) -> bool {
        true
    }

    fn table(&self, own: &Dataset) -> Result<Arc<dyn Table>> {
        Ok(Mapped::over(own.input().table()?, own.schema(), self.clone()))
    }

    fn source_of(&self, path: &[String]) -> Option<Names> {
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
