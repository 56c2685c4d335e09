//! Turns a column of messages into ids and labels.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, RecordBatch};
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::BoundStep;
use super::tokenize::{GROWTH, cut_rows, find_column, id_lists, ids_field, labels_field, refuse_overwriting};
use crate::column::{ColumnPath, Names, item_field};
use crate::dataset::description::{listed, spelled};
use crate::dataset::nested::lifted;
use crate::dataset::outline::Outline;
use crate::dataset::{Dataset, Step};
use crate::error::{Error, Result, bail, error};
use crate::meaning::Role;
use crate::source::json_at;
use crate::text::{ChatEncoder, ChatOptions, ChatOutcome, ChatRow, EncodedChats, Labels, Tokenizer};
use crate::type_name::type_name;

/// The options of [`Dataset::chat`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use]
pub struct Chat {
    column: ColumnPath,
    #[serde(default)]
    tools: Beside,
    #[serde(default)]
    system: Beside,
    #[serde(default)]
    empty: EmptyChats,
    tokenizer: Tokenizer,
    #[serde(flatten)]
    options: ChatOptions,
}

/// A column beside the messages.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Beside {
    /// The one with the usual name, if there is one.
    #[default]
    Usual,
    Column(ColumnPath),
    Nothing,
}

impl Beside {
    fn find(
        &self,
        fields: &Fields,
        messages: &Names,
        usual: &str,
        fits: fn(&DataType) -> bool,
    ) -> Result<Option<Input>> {
        let (names, field) = match self {
            Self::Nothing => return Ok(None),
            Self::Column(path) => find_column(fields, path, "chat")?,
            Self::Usual => {
                let names = [&messages[..messages.len() - 1], &[usual.to_owned()]].concat();
                let found = find_column(fields, &names.into(), "chat").ok();
                let found = found.filter(|(names, field)| names != messages && fits(field.data_type()));
                return Ok(found.map(|(names, field)| Input { names, field }));
            }
        };
        Input { names, field }.checked(fits, if usual == "tools" { "a list of tools" } else { "text" }).map(Some)
    }
}

/// What becomes of a chat that has nothing to learn, such as one with no reply. A batch of those has a loss of NaN.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EmptyChats {
    /// It is an error.
    #[default]
    Error,
    /// Its row is left out.
    Drop,
    /// It stays, with labels that are all -100.
    Keep,
}

impl Chat {
    /// Tokenises the messages in `column`. Each has `role` and `content`, or ShareGPT's `from` and `value`.
    pub fn new(column: impl Into<ColumnPath>, tokenizer: &Tokenizer) -> Self {
        Self {
            column: column.into(),
            tools: Beside::Usual,
            system: Beside::Usual,
            empty: EmptyChats::Error,
            tokenizer: tokenizer.clone(),
            options: ChatOptions::default(),
        }
    }

    /// Jinja text, a `.jinja` file, or the name of one of the tokenizer's templates. By default it is its own.
    pub fn template(mut self, template: impl Into<String>) -> Self {
        self.options.template = Some(template.into());
        self
    }

    /// The column with each chat's tools. By default it is `tools`, if there is one.
    pub fn tools(mut self, column: impl Into<ColumnPath>) -> Self {
        self.tools = Beside::Column(column.into());
        self
    }

    /// Leaves a column named `tools` out of the chats.
    pub fn no_tools(mut self) -> Self {
        self.tools = Beside::Nothing;
        self
    }

    /// The column with each chat's system prompt. By default it is `system`, if there is one.
    pub fn system(mut self, column: impl Into<ColumnPath>) -> Self {
        self.system = Beside::Column(column.into());
        self
    }

    /// Leaves a column named `system` out of the chats.
    pub fn no_system(mut self) -> Self {
        self.system = Beside::Nothing;
        self
    }

    /// What becomes of a chat that has nothing to learn.
    pub fn empty(mut self, empty: EmptyChats) -> Self {
        self.empty = empty;
        self
    }

    /// Which tokens are learned.
    pub fn labels(mut self, labels: Labels) -> Self {
        self.options.labels = labels;
        self
    }

    /// Cuts longer chats.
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

    pub(in crate::dataset) fn describe(&self) -> String {
        format!("chat(['{}'])", self.column)
    }

    pub(crate) fn columns(&self) -> &[ColumnPath] {
        std::slice::from_ref(&self.column)
    }

    /// It reads no file, so options from a user are [`Self::pinned`] first.
    pub(in crate::dataset) fn bind(&self, data: &[Dataset]) -> Result<(Outline, Arc<BoundStep>)> {
        let fields = data[0].outline().schema.fields();
        let (names, field) = find_column(fields, &self.column, "chat")?;
        let messages = Input { names, field }.checked(is_list_or_text, "a list of messages")?;
        let tools = self.tools.find(fields, &messages.names, "tools", is_list_or_text)?;
        let system = self.system.find(fields, &messages.names, "system", is_text)?;
        let inputs = [Some(messages), tools, system];
        let columns: Vec<Names> = inputs.iter().flatten().map(|input| input.names.clone()).collect();
        let encoder = ChatEncoder::new(&self.tokenizer, &self.options)?;
        let ids = ids_field("input_ids", Some(Role::Ids), encoder.padding_id.map(i64::from));
        let made = vec![ids, labels_field(Role::TokenLabels)];
        refuse_overwriting(fields, &columns, &made, "")?;
        let remarks = vec![cut_rows(&columns[0], self.options.max_length)];
        let step = Chatting { inputs, columns, made, empty: self.empty, encoder };
        data[0].bind_step(Arc::new(step), |bound| bound.remarks = remarks)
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
        let drops_empty = chat.empty == EmptyChats::Drop;
        let chats = self.then(chat.pinned()?)?;
        if drops_empty { chats.filter("length(labels) > 0") } else { Ok(chats) }
    }
}

struct Input {
    names: Names,
    field: FieldRef,
}

impl Input {
    fn checked(self, fits: fn(&DataType) -> bool, expected: &str) -> Result<Self> {
        if fits(self.field.data_type()) {
            return Ok(self);
        }
        let found = type_name(self.field.data_type());
        Err(error!(Type, "expected {expected}, found {found}").in_column(self.names.join(".")))
    }
}

fn is_text(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8 | DataType::LargeUtf8 | DataType::Null)
}

fn is_list_or_text(data_type: &DataType) -> bool {
    is_text(data_type) || item_field(data_type).is_some()
}

struct Chatting {
    /// The messages, the tools and the system prompts.
    inputs: [Option<Input>; 3],
    /// The paths of those that there are.
    columns: Vec<Names>,
    made: Vec<Field>,
    empty: EmptyChats,
    encoder: ChatEncoder,
}

impl Chatting {
    /// Adds one row to `encoded`, and tells whether it was cut. A chat that is to be dropped gets no ids.
    fn encode(&self, arrays: &[Option<ArrayRef>], row: usize, encoded: &mut EncodedChats) -> Result<bool> {
        let read = |at: usize| match (&arrays[at], &self.inputs[at]) {
            (Some(array), Some(input)) => json_at(array, &input.field, row),
            _ => Ok(Value::Null),
        };
        let first = encoded.ids.len();
        let chat = ChatRow { messages: read(0)?, tools: read(1)?, system: read(2)? };
        let ChatOutcome { was_cut, has_labels } = self.encoder.encode(chat, encoded)?;
        match self.empty {
            EmptyChats::Error if !has_labels => {
                let cause = if was_cut { "within max_length" } else { "from the assistant" };
                bail!(Value, "the chat has nothing to learn {cause}: empty='drop' leaves out such chats")
            }
            EmptyChats::Drop if !has_labels => {
                encoded.ids.truncate(first);
                encoded.labels.truncate(first);
            }
            _ => {}
        }
        Ok(was_cut)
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
        let arrays = self.inputs.iter().map(|input| input.as_ref().map(|input| lifted(rows, &input.names)).transpose());
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        let (mut encoded, mut ends, mut were_cut) = (EncodedChats::default(), Vec::new(), Vec::new());
        for row in 0..rows.num_rows() {
            let was_cut = self.encode(&arrays, row, &mut encoded);
            were_cut.push(was_cut.map_err(|error| error.in_column(self.columns[0].join(".")).at_row(row as u64))?);
            ends.push(encoded.ids.len());
        }
        let were_cut = Arc::new(BooleanArray::from(were_cut));
        Ok(vec![id_lists(encoded.ids, &ends)?, id_lists(encoded.labels, &ends)?, were_cut])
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
