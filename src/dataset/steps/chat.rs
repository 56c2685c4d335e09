//! Turns a column of messages into ids and labels.

use std::sync::Arc;

use arrow::datatypes::Float64Type;
use arrow::util::display::array_value_to_string;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::kept::Remark;
use super::tokenize::{
    GROWTH, cut_rows, find_column, holds_json, id_lists, ids_field, labels_field, refuse_overwriting,
};
use crate::column::{ColumnPath, Names, item_field};
use crate::dataset::description::{listed, spelled};
use crate::dataset::nested::lifted;
use crate::dataset::{Dataset, Step};
use crate::error::{Error, Result, error};
use crate::meaning::Role;
use crate::text::{ChatEncoder, ChatOptions, ChatOutcome, EncodedChats, Labels, Tokenizer};

/// The options of [`Dataset::chat`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use]
pub struct Chat {
    column: ColumnPath,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tools: Option<ColumnPath>,
    tokenizer: Tokenizer,
    #[serde(flatten)]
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

    /// These options as they are stored: with the text of a template's file, and with the day only if it is written.
    pub(crate) fn pinned(mut self) -> Result<Self> {
        let is_file = |template: &&mut String| template.ends_with(".jinja") && !template.contains('{');
        if let Some(template) = self.options.template.as_mut().filter(is_file) {
            let text = std::fs::read_to_string(&template).map_err(|cause| Error::from(cause).in_file(&*template))?;
            *template = text.trim_start_matches('\u{feff}').to_owned();
        }
        self.options.date = ChatEncoder::new(&self.tokenizer, &self.options)?.date.map(|date| date.to_string());
        Ok(self)
    }

    /// The step for a table with these columns. It reads no file, so options from a user are [`Self::pinned`] first.
    pub(crate) fn bind(&self, fields: &Fields) -> Result<Chatting> {
        let mut columns = vec![column_of_lists(fields, &self.column, "messages")?];
        if let Some(tools) = &self.tools {
            columns.push(column_of_lists(fields, tools, "tools")?);
        }
        let (columns, read): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        let encoder = ChatEncoder::new(&self.tokenizer, &self.options)?;
        let ids = ids_field("input_ids", Some(Role::Ids), encoder.padding_id.map(i64::from));
        let made = vec![ids, labels_field(Role::TokenLabels)];
        refuse_overwriting(fields, &columns, &made, "")?;
        let unlearned = Remark {
            column: columns[0].join("."),
            finding: "have nothing to learn".into(),
            cure: "leave out chats that the assistant does not answer, or raise max_length",
        };
        let remarks = vec![cut_rows(&columns[0], self.options.max_length), unlearned];
        Ok(Chatting { columns, fields: read, made, encoder, remarks })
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
        let step = chat.pinned()?.bind(self.outline().schema.fields())?;
        let remarks = step.remarks.clone();
        self.apply_to_text(step, remarks)
    }
}

/// A column of lists, or of JSON text.
fn column_of_lists(fields: &Fields, path: &ColumnPath, items: &str) -> Result<(Names, FieldRef)> {
    let (names, field) = find_column(fields, path, "chat")?;
    match field.data_type() {
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Null => Ok((names, field)),
        list if item_field(list).is_some() => Ok((names, field)),
        other => {
            let found = other.to_string().to_lowercase();
            Err(error!(Type, "expected a list of {items}, found {found}").in_column(names.join(".")))
        }
    }
}

pub(crate) struct Chatting {
    /// The messages, and perhaps the tools.
    columns: Vec<Names>,
    fields: Vec<FieldRef>,
    made: Vec<Field>,
    encoder: ChatEncoder,
    pub(super) remarks: Vec<Remark>,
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
        Ok(self.made.clone())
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
