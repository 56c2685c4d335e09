//! Validates a row's messages, and normalizes the common formats to the one that templates read.

use minijinja::value::Value as Jinja;
use serde_json::{Map, Value, json};

use super::json::dumps;
use super::python::{to_jinja, to_jinja_map};
use super::template::{ChatContext, ChatTemplate};
use crate::error::{Error, Result, bail, error};
use crate::source::long_integers;

pub(super) const ROLES: [&str; 7] = ["system", "developer", "user", "assistant", "tool", "function", "ipython"];
/// The keys under which a message may store its reasoning.
const REASONING: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];

/// A private-use character that does not occur in chats.
const PROBE: char = '\u{10fffd}';

/// The cells of one row. Null means no tools, no system prompt or no variables.
#[derive(Clone, Default)]
pub(crate) struct ChatRow {
    pub messages: Value,
    pub tools: Value,
    pub system: Value,
    pub variables: Value,
    /// How many of the last messages are the completion, if the row separates prompt and completion.
    pub completion: Option<usize>,
}

/// Where a probe character is inserted in a message. Templates test a text's ends, so the middle disturbs them least.
#[derive(Clone, Copy)]
pub(super) enum ProbePosition {
    Start,
    Middle,
    End,
}

pub(super) struct Conversation {
    plain: Vec<Map<String, Value>>,
    pub messages: Vec<Jinja>,
    /// The positions of the assistant's messages that are trained on, and of those with a weight of 0.
    pub replies: Vec<usize>,
    pub unlearned_replies: Vec<usize>,
    pub context: ChatContext,
}

impl Conversation {
    pub fn new(messages: Value, context: ChatContext, system: &Value, template: &ChatTemplate) -> Result<Self> {
        let messages = match parse_if_text(messages, "messages")? {
            Value::Array(messages) if messages.is_empty() => bail!(Value, "the chat has no messages"),
            Value::Array(messages) => messages,
            other => bail!(Value, "expected a list of messages, found {}", kind_of(&other)),
        };
        let read = |(at, message)| {
            read_message(message, template)
                .map_err(|error| Error::new(error.kind(), format_args!("message {at} {}", error.message())))
        };
        let mut plain = messages.into_iter().enumerate().map(read).collect::<Result<Vec<_>>>()?;
        add_system_prompt(&mut plain, system, template)?;
        let has_weight = |at: &usize| plain[*at].get("weight").is_none_or(|weight| *weight != 0.0 && *weight != false);
        let (replies, unlearned_replies) =
            (0..plain.len()).filter(|&at| plain[at]["role"] == "assistant").partition(has_weight);
        let messages = plain.iter().map(to_jinja_map).collect();
        Ok(Self { plain, messages, replies, unlearned_replies, context })
    }

    /// The position of the last tool result for a reply, if the reply has both tool calls and text.
    pub fn last_result(&self, reply: usize) -> Option<usize> {
        let own = &self.plain[reply];
        let has_both = own.contains_key("tool_calls") && own.get("content").is_some_and(|content| content != "");
        let is_result =
            |&at: &usize| ["tool", "function", "ipython"].iter().any(|role| self.plain[at]["role"] == *role);
        (reply + 1..self.plain.len()).take_while(is_result).last().filter(|_| has_both)
    }

    /// The message at `at` with a probe character inserted in its text.
    pub fn with_probe(&self, at: usize, position: ProbePosition) -> Option<Jinja> {
        let mut message = self.plain[at].clone();
        let content = message.get_mut("content")?;
        match if content.is_array() { content.pointer_mut("/0/text")? } else { content } {
            Value::String(text) => {
                let start = text.len() - text.trim_start().len();
                let within = match position {
                    ProbePosition::Start | ProbePosition::End if text.trim().is_empty() => return None,
                    ProbePosition::Start => 0,
                    ProbePosition::Middle => text.trim().len() / 2,
                    ProbePosition::End => text.trim().len(),
                };
                text.insert(text.floor_char_boundary(start + within), PROBE);
            }
            Value::Object(result) => drop(result.insert(PROBE.into(), 0.into())),
            _ => return None,
        }
        Some(to_jinja_map(&message))
    }

    /// The messages without their tool calls, if any call is not also mentioned in its message's text.
    pub fn without_calls(&self) -> Option<Vec<Jinja>> {
        let is_written_out = |message: &Map<String, Value>, call: &Value| {
            let name = call.get("function").unwrap_or(call)["name"].as_str();
            message.get("content").and_then(Value::as_str).zip(name).is_some_and(|(text, name)| text.contains(name))
        };
        let has_calls = |message: &Map<String, Value>| {
            let calls = message.get("tool_calls").and_then(Value::as_array);
            calls.is_some_and(|calls| !calls.iter().all(|call| is_written_out(message, call)))
        };
        let without = |mut message: Map<String, Value>| {
            message.shift_remove("tool_calls");
            to_jinja_map(&message)
        };
        self.plain.iter().any(has_calls).then(|| self.plain.iter().cloned().map(without).collect())
    }
}

fn add_system_prompt(messages: &mut Vec<Map<String, Value>>, system: &Value, template: &ChatTemplate) -> Result<()> {
    if system.is_null() || *system == "" {
        return Ok(());
    }
    let message = read_message(json!({"role": "system", "content": system}), template)?;
    if messages[0]["role"] != "system" {
        messages.insert(0, message);
    } else if messages[0].get("content") != message.get("content") {
        bail!(Value, "the chat has a system message, and another in its column: system=False leaves the column out");
    }
    Ok(())
}

pub(super) fn read_tools(tools: Value) -> Result<Jinja> {
    let read = || match parse_if_text(tools, "tools")? {
        Value::Null => Ok(().into()),
        Value::Array(tools) => tools.into_iter().map(|tool| Ok(to_jinja(&parse_if_text(tool, "a tool")?))).collect(),
        other => bail!(Value, "expected a list of tools, found {}", kind_of(&other)),
    };
    read().map_err(|error: Error| error!(Value, "{}; tools=False leaves their column out", error.message()))
}

pub(super) fn read_variables(variables: Value) -> Result<Option<Jinja>> {
    let read = || match parse_if_text(variables, "the template's variables")? {
        Value::Null => Ok(None),
        Value::Object(variables) => Ok(Some(to_jinja_map(&variables))),
        other => bail!(Value, "expected the template's variables as an object, found {}", kind_of(&other)),
    };
    read().map_err(|error: Error| error!(Value, "{}; template_kwargs=False leaves their column out", error.message()))
}

/// Files whose rows differ in structure often store them as JSON text. Empty text means null.
fn parse_if_text(value: Value, what: &str) -> Result<Value> {
    match value {
        Value::String(text) if text.is_empty() => Ok(Value::Null),
        Value::String(text) => long_integers::parse(&text)
            .map_err(|cause| error!(Value, "expected {what}, found text that is not JSON: {cause}")),
        other => Ok(other),
    }
}

/// Error messages continue a sentence that starts like "message 3".
fn read_message(message: Value, template: &ChatTemplate) -> Result<Map<String, Value>> {
    let Value::Object(mut message) = message else {
        bail!(Value, "is {}, and should have a role and content", kind_of(&message));
    };
    message.retain(|_, value| !value.is_null());
    if !message.contains_key("role") {
        rename_from_sharegpt(&mut message);
    }
    read_tool_calls(&mut message, template)?;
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
    let has_calls = message.contains_key("tool_calls") || message.contains_key("function_call");
    match message.get_mut("content") {
        Some(Value::Array(parts)) => {
            parts.iter_mut().filter_map(Value::as_object_mut).for_each(|part| part.retain(|_, value| !value.is_null()));
            let text = join_parts(parts)?;
            if !template.style.takes_parts || parts.iter().any(Value::is_string) {
                message["content"] = text.into();
            }
        }
        None if !has_calls => bail!(Value, "has no content"),
        Some(number @ (Value::Number(_) | Value::Bool(_))) => *number = number.to_string().into(),
        Some(Value::String(text)) if let Some(digits) = long_integers::digits(text) => *text = digits.to_owned(),
        _ => {}
    }
    if let Some(text) = message.get_mut("content").filter(|content| template.style.needs_parts && content.is_string()) {
        *text = json!([{"type": "text", "text": text}]);
    }
    if let Some(reasoning) = REASONING.iter().find_map(|name| message.get(*name)).cloned() {
        message.entry("thinking").or_insert(reasoning.clone());
        message.insert("reasoning_content".into(), reasoning);
    }
    Ok(message)
}

/// Converts ShareGPT's and OpenAI's older function calls to `tool_calls`, in the form that `template` expects.
fn read_tool_calls(message: &mut Map<String, Value>, template: &ChatTemplate) -> Result<()> {
    let mut functions = None;
    if message.get("role").is_some_and(|role| role == "function_call") && !template.names("function_call") {
        message["role"] = "assistant".into();
        functions = message.shift_remove("content");
    } else if message.contains_key("function_call")
        && !message.contains_key("tool_calls")
        && !template.mentions("function_call")
    {
        functions = message.shift_remove("function_call");
    }
    let as_call = |function| json!({"type": "function", "function": function});
    let read = |calls| parse_if_text(calls, "").map_err(|_| error!(Value, "has a tool call that is not JSON"));
    let calls = match functions.map(read).transpose()? {
        Some(Value::Array(functions)) => functions.into_iter().map(as_call).collect(),
        Some(Value::Null) | None => read(message.get_mut("tool_calls").map(Value::take).unwrap_or_default())?,
        Some(function) => json!([as_call(function)]),
    };
    let mut calls = match calls {
        Value::Array(calls) => calls.into_iter().map(read).collect::<Result<Vec<_>>>()?,
        Value::Null => Vec::new(),
        other => bail!(Value, "has tool calls that are {}, and should be a list", kind_of(&other)),
    };
    if calls.is_empty() {
        // Many templates treat any message with this key as a tool call.
        message.shift_remove("tool_calls");
        return Ok(());
    }
    let style = &template.style;
    for call in &mut calls {
        let path = if call.get("function").is_some() { "/function/arguments" } else { "/arguments" };
        match call.pointer_mut(path) {
            Some(arguments @ Value::Object(_)) if style.needs_text_arguments => *arguments = dumps(arguments).into(),
            Some(arguments) if !style.takes_text_arguments => {
                if let Some(Ok(parsed @ Value::Object(_))) = arguments.as_str().map(long_integers::parse) {
                    *arguments = parsed;
                }
            }
            _ => {}
        }
    }
    message.insert("tool_calls".into(), calls.into());
    let content = message.get("content").cloned();
    if content.as_ref().is_none_or(|content| content == "") && !style.empty_contents.contains(&content) {
        match style.empty_contents.first() {
            Some(Some(empty)) => drop(message.insert("content".into(), empty.clone())),
            Some(None) => drop(message.shift_remove("content")),
            None => {}
        }
    }
    Ok(())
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
            (None, Some(kind)) if kind != "text" => {
                bail!(Value, "has a part of type '{kind}', and only text is supported")
            }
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
