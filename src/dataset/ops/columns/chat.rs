//! Turns messages into ids and labels.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::Fields;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::BoundStep;
use super::chat_context::{
    Context, ContextColumns, Input, MESSAGES, MESSAGES_OR_TEXT, OptionalColumn, SCALAR, template_builders,
};
use super::text_step::{GROWTH, TextStep, described, flags, id_lists, ids_field, labels_field, truncated_rows};
use super::tokenize_rows::each_row;
use crate::column::{ColumnPath, Names};
use crate::dataset::Dataset;
use crate::dataset::info::{DatasetInfo, into_paths};
use crate::error::{Result, bail};
use crate::meaning::Role;
use crate::text::{
    ChatEncoder, ChatOptions, ChatOutcome, ChatRow, EncodedChats, Labels, Tokenizer, joined, message_of,
};

/// The options of [`Dataset::chat`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use]
pub struct Chat {
    #[serde(flatten)]
    messages: Messages,
    #[serde(flatten)]
    context: ContextColumns,
    #[serde(default)]
    empty: EmptyChats,
    tokenizer: Tokenizer,
    #[serde(flatten)]
    options: ChatOptions,
}

/// Where a chat's messages come from.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Messages {
    Column(ColumnPath),
    /// The messages of a prompt, and then the message of its completion.
    Columns(Vec<ColumnPath>),
    /// The messages of a prompt alone.
    Prompt(Vec<ColumnPath>),
    /// Each message's role, and the columns of its text.
    Roles(Vec<(String, Vec<ColumnPath>)>),
}

impl Messages {
    fn paths(&self) -> Vec<&ColumnPath> {
        match self {
            Self::Column(path) => vec![path],
            Self::Columns(paths) | Self::Prompt(paths) => paths.iter().collect(),
            Self::Roles(roles) => roles.iter().flat_map(|(_, paths)| paths).collect(),
        }
    }

    fn inputs(&self, fields: &Fields) -> Result<Vec<Input>> {
        let expected = match self {
            Self::Column(_) => MESSAGES,
            Self::Columns(_) | Self::Prompt(_) => MESSAGES_OR_TEXT,
            Self::Roles(roles) => match roles.iter().find(|(_, paths)| paths.is_empty()) {
                Some((role, _)) => bail!(Value, "the role '{role}' needs at least one column"),
                None => SCALAR,
            },
        };
        if self.paths().is_empty() {
            bail!(Value, "chat needs at least one column");
        }
        self.paths().into_iter().map(|path| Input::find(fields, path, expected)).collect()
    }

    /// Sets the messages of `chat` from one row, whose `cells` match [`Self::paths`].
    fn fill(&self, chat: &mut ChatRow, mut cells: Vec<Value>) -> Result<()> {
        chat.messages = match self {
            Self::Column(_) => cells.swap_remove(0),
            Self::Columns(_) | Self::Prompt(_) => {
                cells.extend(matches!(self, Self::Prompt(_)).then_some(Value::Null));
                let (messages, completion) = joined(cells)?;
                chat.completion = Some(completion);
                messages.into()
            }
            Self::Roles(roles) => {
                let mut cells = cells.into_iter();
                let messages = roles.iter().map(|(role, paths)| message_of(role, cells.by_ref().take(paths.len())));
                messages.filter_map(Result::transpose).collect::<Result<_>>()?
            }
        };
        Ok(())
    }
}

/// What to do with a chat that has no tokens to train on, such as one with no reply. A batch of those has a loss of
/// NaN.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EmptyChats {
    /// Raise an error.
    #[default]
    Error,
    /// Drop the row.
    Drop,
    /// Keep the row, with labels that are all -100.
    Keep,
}

impl Chat {
    /// Tokenizes the messages in `column`. Each has `role` and `content`, or ShareGPT's `from` and `value`.
    pub fn new(column: impl Into<ColumnPath>, tokenizer: &Tokenizer) -> Self {
        Self::of(Messages::Column(column.into()), tokenizer)
    }

    /// Joins the messages of a prompt and its completion, and trains on the last column, as TRL does.
    ///
    /// If the last two columns contain plain text, they are the user's message and the assistant's.
    pub fn joined(columns: impl IntoIterator<Item = impl Into<ColumnPath>>, tokenizer: &Tokenizer) -> Self {
        match <[ColumnPath; 1]>::try_from(into_paths(columns)) {
            Ok([column]) => Self::new(column, tokenizer),
            Err(columns) => Self::of(Messages::Columns(columns), tokenizer).labels(Labels::Completion),
        }
    }

    /// Builds one message for each role, from the text of its columns. Non-empty texts are separated by a blank line.
    ///
    /// The system message comes first, and the assistant's last.
    ///
    /// ```
    /// use sheaf::{Chat, Dataset, Tokenizer};
    ///
    /// let tokenizer = Tokenizer::open("data/tokenizer")?;
    /// let roles = [("user", ["prompt"]), ("assistant", ["completion"])];
    /// let chats = Dataset::open("data/answers.jsonl")?.chat(Chat::roles(roles, &tokenizer))?;
    /// assert_eq!(chats.filter("length(labels) > 0")?.len()?, 120);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn roles<R, C>(roles: impl IntoIterator<Item = (R, C)>, tokenizer: &Tokenizer) -> Self
    where
        R: Into<String>,
        C: IntoIterator<Item: Into<ColumnPath>>,
    {
        let mut roles: Vec<(String, _)> = roles.into_iter().map(|(role, own)| (role.into(), into_paths(own))).collect();
        roles.sort_by_key(|(role, _)| (role != "system", role != "developer", role == "assistant"));
        Self::of(Messages::Roles(roles), tokenizer)
    }

    fn of(messages: Messages, tokenizer: &Tokenizer) -> Self {
        Self {
            messages,
            context: ContextColumns::default(),
            empty: EmptyChats::Error,
            tokenizer: tokenizer.clone(),
            options: ChatOptions::default(),
        }
    }

    template_builders!();

    /// What to do with a chat that has no tokens to train on.
    pub fn empty(mut self, empty: EmptyChats) -> Self {
        self.empty = empty;
        self
    }

    /// Which tokens count in the loss.
    pub fn labels(mut self, labels: Labels) -> Self {
        self.options.labels = labels;
        self
    }

    /// Truncates longer chats.
    pub fn max_length(mut self, length: usize) -> Self {
        self.options.max_length = Some(length);
        self
    }

    pub(in crate::dataset) fn describe(&self) -> String {
        described("chat", self.messages.paths())
    }

    /// Switches to generation prompts if the data lacks the reply column. Returns whether the data has any of the
    /// columns.
    pub(crate) fn narrow(&mut self, has: impl Fn(&ColumnPath) -> bool) -> bool {
        let prompt = match &self.messages {
            Messages::Columns(paths) => {
                paths.split_last().filter(|(last, _)| !has(last)).map(|(_, others)| Messages::Prompt(others.to_vec()))
            }
            Messages::Roles(roles) => roles
                .split_last()
                .filter(|((role, paths), _)| role == "assistant" && !paths.iter().any(&has))
                .map(|(_, others)| Messages::Roles(others.to_vec())),
            Messages::Column(_) | Messages::Prompt(_) => None,
        };
        if let Some(prompt) = prompt {
            self.messages = prompt;
            self.options.labels = Labels::All;
            self.options.variables.insert("add_generation_prompt".into(), true.into());
        }
        self.messages.paths().into_iter().any(has)
    }

    /// This reads no file, so a user's options must be pinned first.
    pub(in crate::dataset) fn bind(&self, data: &[Dataset]) -> Result<(DatasetInfo, Arc<BoundStep>)> {
        if self.options.labels == Labels::Completion && !matches!(self.messages, Messages::Columns(_)) {
            bail!(Value, "labels='completion' needs a list of columns, a prompt's and a completion's: pass 'last'");
        }
        let fields = data[0].info().schema.fields();
        let inputs = self.messages.inputs(fields)?;
        let context = self.context.find(fields, &inputs)?;
        let columns: Vec<Names> = inputs.iter().chain(context.inputs()).map(|input| input.names.clone()).collect();
        let encoder = ChatEncoder::new(&self.tokenizer, &self.options)?;
        let ids = ids_field("input_ids", Some(Role::Ids), encoder.padding_id.map(i64::from));
        let made = vec![ids, labels_field(Role::TokenLabels)];
        let row_warnings = vec![truncated_rows(&columns[0], self.options.max_length)];
        let fingerprint = encoder.fingerprint.clone();
        let row_encoder =
            ChatRowEncoder { messages: self.messages.clone(), inputs, context, empty: self.empty, encoder };
        let encode = Box::new(move |rows: &RecordBatch| row_encoder.apply(rows));
        TextStep { name: "chat", columns, made, fingerprint, growth: GROWTH, encode }.bind(&data[0], row_warnings)
    }
}

impl Dataset {
    /// Replaces messages with `input_ids`, as transformers' `apply_chat_template` returns them, and `labels`, which are
    /// -100 for tokens that do not count in the loss.
    ///
    /// ```
    /// use sheaf::{Chat, Dataset, Tokenizer};
    ///
    /// let tokenizer = Tokenizer::open("data/tokenizer")?;
    /// let chats = Dataset::open("data/chats.jsonl")?.chat(Chat::new("messages", &tokenizer))?;
    /// assert_eq!(chats.filter("length(labels) = length(input_ids)")?.len()?, 200);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn chat(&self, mut chat: Chat) -> Result<Self> {
        let data = match &chat.messages {
            Messages::Column(_) => self.clone(),
            several => self.with_texts(several.paths(), "chat")?,
        };
        chat.options.pin(&chat.tokenizer)?;
        let fields = data.info().schema.fields();
        chat.context.pin(fields, &chat.messages.inputs(fields)?)?;
        let drops_empty = chat.empty == EmptyChats::Drop;
        let chats = data.then(chat)?;
        if drops_empty { chats.filter("length(labels) > 0") } else { Ok(chats) }
    }
}

struct ChatRowEncoder {
    messages: Messages,
    /// The columns of `messages`.
    inputs: Vec<Input>,
    context: Context,
    empty: EmptyChats,
    encoder: ChatEncoder,
}

impl ChatRowEncoder {
    fn apply(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let chat_at = self.context.read(rows)?;
        let columns = self.inputs.iter().map(|input| input.read(rows)).collect::<Result<Vec<_>>>()?;
        let mut encoded = EncodedChats::default();
        let mut ends = Vec::new();
        let were_truncated = each_row(rows, &self.inputs[0].names, |row| {
            let mut chat = chat_at(row)?;
            self.messages.fill(&mut chat, columns.iter().map(|column| column.at(row)).collect::<Result<_>>()?)?;
            let was_cut = self.encode(chat, &mut encoded)?;
            ends.push(encoded.ids.len());
            Ok(was_cut)
        })?;
        Ok(vec![id_lists(encoded.ids, &ends)?, id_lists(encoded.labels, &ends)?, flags(were_truncated)])
    }

    /// Adds one row to `encoded`, and returns whether it was truncated. A chat that is to be dropped gets no ids.
    fn encode(&self, chat: ChatRow, encoded: &mut EncodedChats) -> Result<bool> {
        let first = encoded.ids.len();
        let ChatOutcome { was_cut, has_labels } = self.encoder.encode(chat, encoded)?;
        match self.empty {
            EmptyChats::Error if !has_labels => {
                let cause = if was_cut { "within max_length" } else { "from the assistant" };
                bail!(Value, "the chat has nothing to learn {cause}: empty='drop' drops such chats")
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
