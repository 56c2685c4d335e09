//! Turns a column of messages into ids and labels.

use std::sync::Arc;

use arrow::datatypes::Float64Type;
use arrow::util::display::array_value_to_string;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow_schema::{DataType, Field, FieldRef, Schema};
use serde_json::{Map, Value};

use super::kept::Remark;
use super::tokenize::{GROWTH, cut_rows, holds_json, id_lists, ids_field};
use crate::column::{ColumnPath, Names, item_field};
use crate::dataset::description::{listed, spelled};
use crate::dataset::nested::lifted;
use crate::dataset::{Dataset, Step};
use crate::error::{Result, error};
use crate::text::{ChatEncoder, ChatOptions, ChatOutcome, EncodedChats, Labels, Tokenizer};

/// The options of [`Dataset::chat`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Chat {
    column: ColumnPath,
    tools: Option<ColumnPath>,
    tokenizer: Tokenizer,
    options: ChatOptions,
}

impl Chat {
    /// Tokenises the messages in `column`. Each has `role` and `content`, or ShareGPT's `from` and `value`.
    pub fn new(column: impl Into<ColumnPath>, tokenizer: &Tokenizer) -> Self {
        Self { column: column.into(), tools: None, tokenizer: tokenizer.clone(), options: ChatOptions::default() }
    }

    /// Jinja text, a `.jinja` file, or the name of one of the tokenizer's templates. By default it is its own.
    pub fn template(mut self, template: impl Into<String>) -> Self {
        self.options.template = Some(template.into());
        self
    }

    /// The column with each chat's tools.
    pub fn tools(mut self, column: impl Into<ColumnPath>) -> Self {
        self.tools = Some(column.into());
        self
    }

    /// Which tokens are learned.
    pub fn labels(mut self, labels: Labels) -> Self {
        self.options.labels = labels;
        self
    }

    /// Cuts the end of longer chats.
    pub fn max_length(mut self, length: usize) -> Self {
        self.options.max_length = Some(length);
        self
    }

    /// Gives the template one more variable, such as `enable_thinking`.
    pub fn variable(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.options.variables.insert(name.into(), value.into());
        self
    }

    /// The day, as `2026-01-31`, for a template that writes it. By default it is today.
    pub fn date(mut self, date: impl Into<String>) -> Self {
        self.options.date = Some(date.into());
        self
    }
}

impl Dataset {
    /// Replaces messages by `input_ids`, as transformers' `apply_chat_template` gives them, and `labels`, which are
    /// -100 where there is nothing to learn.
    ///
    /// ```
    /// use sheaf::{Chat, Dataset, Tokenizer};
    ///
    /// let tokenizer = Tokenizer::open("data/tokenizer")?;
    /// let chats = Dataset::open("data/chats.jsonl")?.chat(Chat::new("messages", &tokenizer))?;
    /// assert_eq!(chats.filter("length(labels) = length(input_ids)")?.len()?, 200);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn chat(&self, chat: Chat) -> Result<Self> {
        let mut columns = vec![self.column_of_lists(&chat.column, "messages")?];
        if let Some(tools) = &chat.tools {
            columns.push(self.column_of_lists(tools, "tools")?);
        }
        let (columns, fields): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        let encoder = ChatEncoder::new(&chat.tokenizer, &chat.options)?;
        if let Some(warning) = encoder.warning() {
            self.warnings().give(warning);
        }
        let unlearned = Remark {
            column: columns[0].join("."),
            finding: "have nothing to learn".into(),
            cure: "leave out chats that the assistant does not answer, or raise max_length",
        };
        let remarks = vec![cut_rows(&columns[0], chat.options.max_length), unlearned];
        self.apply_to_text(Chatting { columns, fields, encoder }, remarks)
    }

    /// A column of lists, or of JSON text.
    fn column_of_lists(&self, path: &ColumnPath, items: &str) -> Result<(Names, FieldRef)> {
        let (names, field) = self.text_column(path, "chat")?;
        match field.data_type() {
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Null => Ok((names, field)),
            list if item_field(list).is_some() => Ok((names, field)),
            other => {
                let found = other.to_string().to_lowercase();
                Err(error!(Type, "expected a list of {items}, found {found}").in_column(names.join(".")))
            }
        }
    }
}

struct Chatting {
    /// The messages, and perhaps the tools.
    columns: Vec<Names>,
    fields: Vec<FieldRef>,
    encoder: ChatEncoder,
}

impl Chatting {
    fn encode(&self, arrays: &[ArrayRef], row: usize, encoded: &mut EncodedChats) -> Result<ChatOutcome> {
        let read = |at: usize| arrays.get(at).map_or(Ok(Value::Null), |array| json_at(array, &self.fields[at], row));
        self.encoder.encode(read(0)?, read(1)?, encoded)
    }
}

impl Step for Chatting {
    fn describe(&self) -> String {
        format!("chat({})", listed(&self.columns))
    }

    fn fingerprint(&self) -> Option<String> {
        Some(format!("chat {} {}", spelled(&self.columns), self.encoder.fingerprint))
    }

    fn reads(&self) -> Vec<ColumnPath> {
        self.columns.iter().cloned().map(ColumnPath::from).collect()
    }

    fn removes(&self) -> Vec<ColumnPath> {
        self.reads()
    }

    fn makes(&self, _read: &Schema) -> Result<Vec<Field>> {
        Ok(vec![ids_field("input_ids"), ids_field("labels")])
    }

    fn apply(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let arrays = self.columns.iter().map(|path| lifted(rows, path)).collect::<Result<Vec<_>>>()?;
        let (mut encoded, mut ends, mut outcomes) = (EncodedChats::default(), Vec::new(), Vec::new());
        for row in 0..rows.num_rows() {
            let outcome = self.encode(&arrays, row, &mut encoded);
            outcomes.push(outcome.map_err(|error| error.in_column(self.columns[0].join(".")).at_row(row as u64))?);
            ends.push(encoded.ids.len());
        }
        let flags =
            |flag: fn(&ChatOutcome) -> bool| Arc::new(BooleanArray::from(Vec::from_iter(outcomes.iter().map(flag))));
        Ok(vec![
            id_lists(encoded.ids, &ends)?,
            id_lists(encoded.labels, &ends)?,
            flags(|outcome| outcome.was_cut),
            flags(|outcome| !outcome.has_labels),
        ])
    }

    fn growth(&self, _made: usize) -> Result<f64> {
        Ok(GROWTH)
    }

    fn is_costly(&self) -> bool {
        true
    }

    fn is_kept(&self) -> bool {
        true
    }
}

/// One value as the JSON that it was probably read from.
///
/// A struct has the fields of all rows, so those that are null in this one are left out.
fn json_at(array: &ArrayRef, field: &Field, row: usize) -> Result<Value> {
    if array.is_null(row) {
        return Ok(Value::Null);
    }
    Ok(match array.data_type() {
        DataType::Null => Value::Null,
        DataType::Boolean => array.as_boolean().value(row).into(),
        DataType::Utf8 => text(array.as_string::<i32>().value(row), field)?,
        DataType::LargeUtf8 => text(array.as_string::<i64>().value(row), field)?,
        DataType::Float64 => array.as_primitive::<Float64Type>().value(row).into(),
        DataType::List(item) => list(&array.as_list::<i32>().value(row), item)?,
        DataType::LargeList(item) => list(&array.as_list::<i64>().value(row), item)?,
        DataType::FixedSizeList(item, _) => list(&array.as_fixed_size_list().value(row), item)?,
        DataType::Struct(fields) => {
            let mut object = Map::new();
            for (field, values) in fields.iter().zip(array.as_struct().columns()) {
                let value = json_at(values, field, row)?;
                if !value.is_null() {
                    object.insert(field.name().clone(), value);
                }
            }
            object.into()
        }
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            let entry = |at| {
                Ok((
                    array_value_to_string(entries.column(0), at)?,
                    json_at(entries.column(1), &entries.fields()[1], at)?,
                ))
            };
            Value::Object((0..entries.len()).map(entry).collect::<Result<_>>()?)
        }
        other => {
            let shown = array_value_to_string(array, row)?;
            if other.is_numeric() { shown.parse().map_or(Value::Null, Value::Number) } else { shown.into() }
        }
    })
}

fn text(text: &str, field: &Field) -> Result<Value> {
    if !holds_json(field) {
        return Ok(text.into());
    }
    serde_json::from_str(text).map_err(|cause| error!(Value, "expected JSON in '{}': {cause}", field.name()))
}

fn list(items: &ArrayRef, item: &Field) -> Result<Value> {
    (0..items.len()).map(|at| json_at(items, item, at)).collect()
}
