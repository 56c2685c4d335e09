//! Builds a chat from several columns: a prompt and its completion, or a text for each role.

use serde_json::{Value, json};

use super::messages::ROLES;
use crate::error::{Result, bail};
use crate::source::long_integers;

/// One column's contribution to a chat.
pub(crate) enum ChatCell {
    Null,
    Text(String),
    Messages(Vec<Value>),
}

impl From<Value> for ChatCell {
    fn from(cell: Value) -> Self {
        match cell {
            Value::Null => Self::Null,
            Value::Array(messages) => Self::Messages(messages),
            Value::Object(_) => Self::Messages(vec![cell]),
            Value::String(text) if let Some(messages) = parse_messages(&text) => Self::Messages(messages),
            scalar => Self::Text(into_text(scalar)),
        }
    }
}

impl ChatCell {
    /// The cell's messages. Plain text becomes one message of `role`.
    pub fn into_messages(self, role: &str) -> Vec<Value> {
        match self {
            Self::Null => Vec::new(),
            Self::Text(text) => vec![json!({"role": role, "content": text})],
            Self::Messages(messages) => messages,
        }
    }
}

/// Parses `text` as a JSON list of messages, if it is one. A reply may be other JSON with a key `role` or `from`.
pub(in crate::text) fn parse_messages(text: &str) -> Option<Vec<Value>> {
    let opens_objects = text.trim_start().strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('{'));
    let Value::Array(messages) = opens_objects.then(|| long_integers::parse(text))?.ok()? else { return None };
    let is_message = |message: &Value| {
        let is_known = speaker(message).is_some_and(|own| ROLES.contains(&own) || ["human", "gpt"].contains(&own));
        is_known || message.get("content").is_some() || message["value"].is_string()
    };
    (messages.iter().all(|message| speaker(message).is_some()) && messages.iter().any(is_message)).then_some(messages)
}

fn speaker(message: &Value) -> Option<&str> {
    message["role"].as_str().or(message["from"].as_str())
}

pub(in crate::text) fn is_reply(message: &Value) -> bool {
    matches!(speaker(message), Some("assistant" | "gpt"))
}

pub(in crate::text) fn is_instruction(message: &Value) -> bool {
    matches!(speaker(message), Some("system" | "developer"))
}

/// Whether a chat can start with this message, which excludes replies.
pub(in crate::text) fn opens_chat(message: &Value) -> bool {
    is_instruction(message) || matches!(speaker(message), Some("user" | "human"))
}

fn into_text(scalar: Value) -> String {
    match scalar {
        Value::String(text) => long_integers::digits(&text).map(str::to_owned).unwrap_or(text),
        other => other.to_string(),
    }
}

/// Concatenates the messages of all cells, and returns how many came from the last cell. Plain text is the assistant's
/// in the last cell, and otherwise the user's.
pub(crate) fn joined(cells: Vec<Value>) -> Result<(Vec<Value>, usize)> {
    let count = cells.len();
    let mut messages = Vec::new();
    let mut prompt_length = 0;
    for (at, cell) in cells.into_iter().map(ChatCell::from).enumerate() {
        if matches!(cell, ChatCell::Text(_)) && at + 2 < count {
            bail!(
                Value,
                "only the last two of a chat's columns may contain text: give the columns of each role, as in \
                 chat({{'system': ..., 'user': [...], 'assistant': ...}})"
            );
        }
        prompt_length = messages.len();
        messages.extend(cell.into_messages(if at + 1 == count { "assistant" } else { "user" }));
    }
    let completion = messages.len() - prompt_length;
    Ok((messages, completion))
}

/// Builds one message of `role`, with each non-empty cell as a paragraph. Returns None if all cells are null.
pub(crate) fn message_of(role: &str, cells: impl Iterator<Item = Value>) -> Result<Option<Value>> {
    let mut content: Option<String> = None;
    for cell in cells.filter(|cell| !cell.is_null()) {
        if cell.is_array() || cell.is_object() {
            bail!(Value, "expected text for the role '{role}', found a list or an object");
        }
        let text = into_text(cell);
        let content = content.get_or_insert_default();
        if !content.is_empty() && !text.is_empty() {
            content.push_str("\n\n");
        }
        content.push_str(&text);
    }
    if content.is_none() && role == "user" {
        bail!(Value, "the user's text is null: leave out such rows with where=");
    }
    let is_kept = |content: &String| !content.is_empty() || ["user", "assistant"].contains(&role);
    Ok(content.filter(is_kept).map(|content| json!({"role": role, "content": content})))
}
