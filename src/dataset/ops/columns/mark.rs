//! Labels each row with the part of a `concat` or a `mix` that it comes from.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use arrow_schema::{DataType, Field, Schema};
use serde::{Deserialize, Serialize};

use super::{BoundStep, Step};
use crate::column::ColumnPath;
use crate::dataset::Dataset;
use crate::dataset::info::DatasetInfo;
use crate::error::Result;

/// Adds a column in which every row has the index of its part.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub name: String,
    pub part: i64,
}

impl Mark {
    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, Arc<BoundStep>)> {
        inputs[0].check_is_free(&self.name, "source")?;
        inputs[0].bind_step(Arc::new(self.clone()), |_| {})
    }

    pub(in crate::dataset) fn describe(&self) -> String {
        format!("mark('{}', {})", self.name, self.part)
    }
}

impl Step for Mark {
    fn describe(&self) -> String {
        Self::describe(self)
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
