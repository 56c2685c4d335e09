//! The step that adds the text of its task to each episode, or to each frame.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, StringViewBuilder};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::Int64Type;
use arrow_array::{ArrayRef, LargeListArray, RecordBatch, StringArray, StringViewArray};
use arrow_schema::{DataType, Field, Schema};

use super::TASK_INDEX;
use crate::column::ColumnPath;
use crate::dataset::{Dataset, Step};
use crate::error::{Result, error};
use crate::meaning::{Meaning, Role};

pub(super) struct Task {
    /// The text of each task, by its number.
    texts: BTreeMap<i64, String>,
    /// Whether some episode has several tasks, so that each frame needs its own.
    is_per_frame: bool,
}

impl Task {
    /// Reads an episode's tasks from its frames, since its list in `meta` may be stale.
    pub fn of(episodes: &Dataset, texts: BTreeMap<i64, String>) -> Result<Self> {
        let mut is_per_frame = false;
        if texts.len() > 1 {
            for chunk in episodes.select([TASK_INDEX])?.reader()? {
                is_per_frame = numbers(&chunk?)?.iter().flatten().any(|numbers| {
                    let mut numbers = numbers.as_primitive::<Int64Type>().iter().flatten();
                    numbers.next().is_some_and(|first| numbers.any(|number| number != first))
                });
                if is_per_frame {
                    break;
                }
            }
        }
        Ok(Self { texts, is_per_frame })
    }

    fn text(&self, number: i64, row: usize) -> Result<&str> {
        self.texts.get(&number).map(String::as_str).ok_or_else(|| {
            error!(Value, "meta lists no task {number}; add it there, or drop the column 'task'")
                .in_column(TASK_INDEX)
                .at_row(row as u64)
        })
    }

    fn of_episodes(&self, episodes: &LargeListArray) -> Result<StringArray> {
        let text = |(row, numbers): (usize, Option<ArrayRef>)| {
            let first = numbers.and_then(|numbers| numbers.as_primitive::<Int64Type>().iter().flatten().next());
            first.map(|number| self.text(number, row)).transpose()
        };
        episodes.iter().enumerate().map(text).collect()
    }

    /// Each text is stored once, however many frames have it.
    fn of_frames(&self, episodes: &LargeListArray) -> Result<StringViewArray> {
        let mut texts = StringViewBuilder::new().with_deduplicate_strings();
        for row in 0..episodes.offsets().len() - 1 {
            for number in episodes.value(row).as_primitive::<Int64Type>() {
                texts.append_option(number.map(|number| self.text(number, row)).transpose()?);
            }
        }
        Ok(texts.finish())
    }
}

fn numbers(rows: &RecordBatch) -> Result<LargeListArray> {
    Ok(cast(&rows[TASK_INDEX], &DataType::new_large_list(DataType::Int64, true))?.as_list().clone())
}

impl Step for Task {
    fn describe(&self) -> String {
        "task()".into()
    }

    fn fingerprint(&self) -> Option<String> {
        Some(format!("task({})", serde_json::json!(self.texts)))
    }

    fn reads(&self) -> Vec<ColumnPath> {
        vec![TASK_INDEX.into()]
    }

    fn makes(&self, _read: &Schema) -> Result<Vec<Field>> {
        if !self.is_per_frame {
            return Ok(vec![Field::new("task", DataType::Utf8, true)]);
        }
        let field = Field::new("task", DataType::new_large_list(DataType::Utf8View, true), true);
        Ok(vec![Meaning { role: Some(Role::AtAnchor), ..Meaning::default() }.given_to(field)])
    }

    fn apply(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let episodes = numbers(rows)?;
        if !self.is_per_frame {
            return Ok(vec![Arc::new(self.of_episodes(&episodes)?)]);
        }
        let item = Arc::new(Field::new_list_field(DataType::Utf8View, true));
        let offsets = OffsetBuffer::from_lengths(episodes.offsets().lengths());
        Ok(vec![Arc::new(LargeListArray::try_new(item, offsets, Arc::new(self.of_frames(&episodes)?), None)?)])
    }

    /// An 8-byte number becomes a 16-byte view, or a few hundred numbers become one line of text.
    fn growth(&self, _made: usize) -> Result<f64> {
        Ok(if self.is_per_frame { 2.0 } else { 0.1 })
    }

    fn is_itemwise(&self) -> bool {
        self.is_per_frame
    }
}
