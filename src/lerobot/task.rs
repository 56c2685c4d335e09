//! The step that gives each episode the text of its first task.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::Int64Type;
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, Schema};

use super::TASK_INDEX;
use crate::column::ColumnPath;
use crate::dataset::Step;
use crate::error::{Result, error};

/// The text of each task, by its number.
pub(super) struct FirstTask(pub BTreeMap<i64, String>);

impl Step for FirstTask {
    fn describe(&self) -> String {
        "task()".into()
    }

    fn fingerprint(&self) -> Option<String> {
        Some(format!("task({})", serde_json::json!(self.0)))
    }

    fn reads(&self) -> Vec<ColumnPath> {
        vec![TASK_INDEX.into()]
    }

    fn makes(&self, _read: &Schema) -> Result<Vec<Field>> {
        Ok(vec![Field::new("task", DataType::Utf8, true)])
    }

    /// The first frame says which task that is: an episode's own list of tasks is in no order.
    fn apply(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let numbers = cast(rows.column(0), &DataType::new_large_list(DataType::Int64, true))?;
        let text = |(row, numbers): (u64, Option<ArrayRef>)| {
            let first = numbers.and_then(|numbers| numbers.as_primitive::<Int64Type>().iter().flatten().next());
            let unlisted = |number| {
                error!(Value, "meta lists no task {number}; add it there, or drop the column 'task'")
                    .in_column(TASK_INDEX)
                    .at_row(row)
            };
            first.map(|number| self.0.get(&number).ok_or_else(|| unlisted(number))).transpose()
        };
        let texts = (0..).zip(numbers.as_list::<i64>().iter()).map(text).collect::<Result<StringArray>>()?;
        Ok(vec![Arc::new(texts)])
    }

    /// One line of text for some hundreds of numbers.
    fn growth(&self, _made: usize) -> Result<f64> {
        Ok(0.1)
    }
}
