//! Checks a row's messages, and brings the ways that people write them to the one that templates read.

use minijinja::value::{Serde, Value as Jinja};
use serde_json::{Map, Value};

use super::template::ChatTemplate;
use crate::error::{Error, Result, bail, error};

const ROLES: [&str; 7] = ["system", "developer", "user", "assistant", "tool", "function", "ipython"];
/// The names under which a message may hold its reasoning.
const REASONING: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];

pub(super) struct Conversation {
    pub messages: Vec<Jinja>,
    /// The positions of the assistant's messages.
    pub replies: Vec<usize>,
    pub tools: Jinja,
}

impl Conversation {
    pub fn new(messages: Value, tools: Value, template: &ChatTemplate) -> Result<Self> {
        let mut conversation = Self { messages: Vec::new(), replies: Vec::new(), tools: read_tools(tools)? };
        let messages = match parse_if_text(messages, "messages")? {
            Value::Array(messages) if messages.is_empty() => bail!(Value, "the chat has no messages"),
            Value::Array(messages) => messages,
            other => bail!(Value, "expected a list of messages, found {}", kind_of(&other)),
        };
        for (at, message) in messages.into_iter().enumerate() {
            let message = read_message(message, template)
                .map_err(|error| Error::new(error.kind(), format_args!("message {at} {}", error.message())))?;
            if message["role"] == "assistant" {
                conversation.replies.push(at);
            }
            conversation.messages.push(Serde(message).into());
        }
        Ok(conversation)
    }
}

fn read_tools(tools: Value) -> Result<Jinja> {
    match parse_if_text(tools, "tools")? {
        Value::Null => Ok(().into()),
        Value::Array(tools) => tools.into_iter().map(|tool| Ok(Serde(parse_if_text(tool, "a tool")?))).collect(),
        other => bail!(Value, "expected a list of tools, found {}", kind_of(&other)),
    }
}

/// Files whose rows differ in shape often hold them as JSON text. Empty text stands for none.
fn parse_if_text(value: Value, what: &str) -> Result<Value> {
    match value {
        Value::String(text) if text.is_empty() => Ok(Value::Null),
        Value::String(text) => serde_json::from_str(&text)
            .map_err(|cause| error!(Value, "expected {what}, found text that is not JSON: {cause}")),
        other => Ok(other),
    }
}

/// Its errors go on from "message 3".
fn read_message(message: Value, template: &ChatTemplate) -> Result<Map<String, Value>> {
    let Value::Object(mut message) = message else {
        bail!(Value, "is {}, and should have a role and content", kind_of(&message));
    };
    message.retain(|_, value| !value.is_null());
    if !message.contains_key("role") {
        rename_from_sharegpt(&mut message);
    }
    let Some(role) = message.get("role").and_then(Value::as_str) else {
        bail!(Value, "has no 'role' or 'from' that is text");
    };
    if !ROLES.contains(&role) && !template.names(role) {
        bail!(
            Value,
            "has the role '{role}', which is not one of {}, and which the template does not name",
            ROLES.join(", ")
        );
    }
    match message.get("content") {
        Some(Value::Array(parts)) => {
            let text = join_parts(parts)?;
            if !template.takes_parts || parts.iter().any(Value::is_string) {
                message["content"] = text.into();
            }
        }
        None if !message.contains_key("tool_calls") => bail!(Value, "has no content"),
        Some(number @ (Value::Number(_) | Value::Bool(_))) => message["content"] = number.to_string().into(),
        _ => {}
    }
    if let Some(reasoning) = REASONING.iter().find_map(|name| message.get(*name)).cloned() {
        message.entry("thinking").or_insert(reasoning.clone());
        message.insert("reasoning_content".into(), reasoning);
    }
    Ok(message)
}

fn rename_from_sharegpt(message: &mut Map<String, Value>) {
    let Some(speaker) = message.shift_remove("from") else { return };
    let role = match speaker.as_str() {
        Some("human") => "user".into(),
        Some("gpt") => "assistant".into(),
        Some("observation") => "tool".into(),
        _ => speaker,
    };
    message.insert("role".into(), role);
    if let Some(content) = message.shift_remove("value") {
        message.insert("content".into(), content);
    }
}

fn join_parts(parts: &[Value]) -> Result<String> {
    let mut text = String::new();
    for part in parts {
        match (part.as_str().or_else(|| part["text"].as_str()), part["type"].as_str()) {
            (Some(piece), _) => text.push_str(piece),
            (None, Some(kind)) if kind != "text" => bail!(Value, "has a part of type '{kind}', and only text is taken"),
            (None, _) => bail!(Value, "has a part with no text"),
        }
    }
    Ok(text)
}

fn kind_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a bool",
        Value::Number(_) => "a number",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}
