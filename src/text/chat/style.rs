//! Detects which inputs a template accepts and how it ends a turn, by rendering small chats.

use minijinja::value::{Serde, Value as Jinja};
use serde_json::{Value, json};

use super::template::{ChatContext, ChatTemplate};
use super::turns::{leading_marker, shared_start};
use crate::error::{ErrorKind, Result};

const QUESTION: &str = "a-question";
const ANSWER: &str = "an-answer";
const ARGUMENTS: &str = r#"{"a_key":"a-value"}"#;

#[derive(Default)]
pub(super) struct Style {
    /// Whether the template accepts content that is a list of parts.
    pub takes_parts: bool,
    /// Whether the template accepts only such content, as vision models' templates do.
    pub needs_parts: bool,
    /// Whether the template is known to render tool calls.
    pub writes_calls: bool,
    /// Whether the template renders a call's arguments unchanged if they are JSON text.
    pub takes_text_arguments: bool,
    /// Whether the template accepts arguments only as JSON text.
    pub needs_text_arguments: bool,
    /// The forms of empty content with which the template renders a tool call. None means that the key is absent.
    pub empty_contents: Vec<Option<Value>>,
    /// The text that the template appends after the last reply, but not after earlier replies.
    pub final_suffix: String,
    /// Whether that text is the generation prompt, which the template adds even when it is not requested.
    pub always_prompts: bool,
    /// Whether a reply has no end marker, so that a model stops by generating the next speaker's marker.
    pub is_open_ended: bool,
}

impl Style {
    /// Fails for a template that exceeds the limits on the smallest chat.
    pub fn of(template: &ChatTemplate) -> Result<Self> {
        let with_text =
            match try_render(template, &[message("user", QUESTION.into()), message("assistant", ANSWER.into())]) {
                Err(error) if error.kind() == ErrorKind::Limit => return Err(error),
                outcome => outcome.unwrap_or_default(),
            };
        let mut style = Self::default();
        let parts = |text| json!([{"type": "text", "text": text}]);
        // A template for plain text fails on parts, omits them, or prints the list itself.
        let with_parts = render(template, &[message("user", parts(QUESTION)), message("assistant", parts(ANSWER))]);
        style.takes_parts = [QUESTION, ANSWER].iter().all(|said| {
            with_parts.contains(said) && ['\'', '"'].iter().all(|quote| !with_parts.contains(&format!("{said}{quote}")))
        });
        style.needs_parts = style.takes_parts && !with_text.contains(QUESTION);
        let content = |text| if style.takes_parts { parts(text) } else { Value::from(text) };
        let chat = [("user", QUESTION), ("assistant", ANSWER), ("user", QUESTION)];
        let chat = chat.map(|(role, text)| message(role, content(text)));
        style.try_endings(template, &chat);
        style.try_calls(template, &chat[0]);
        Ok(style)
    }

    fn try_endings(&mut self, template: &ChatTemplate, chat: &[Value]) {
        let finished = render(template, &chat[..2]);
        let continued = render(template, chat);
        let Some(((before, last), (_, middle))) = finished.split_once(ANSWER).zip(continued.split_once(ANSWER)) else {
            return;
        };
        let after_marker = last[leading_marker(last)..].trim_start();
        self.always_prompts = !after_marker.is_empty() && before.ends_with(after_marker) && !middle.starts_with(last);
        let closing = if self.always_prompts { last.len() - after_marker.len() } else { shared_start(last, middle) };
        self.final_suffix = last[closing..].to_owned();
        self.is_open_ended = last[..closing].trim().is_empty();
    }

    fn try_calls(&mut self, template: &ChatTemplate, question: &Value) {
        let render_call = |content: &Option<Value>, arguments: &Value| {
            let function = json!({"name": "a_tool", "arguments": arguments});
            let call = json!({"id": "call00001", "type": "function", "function": function});
            let mut reply = json!({"role": "assistant", "tool_calls": [call]});
            if let Some(content) = content {
                reply["content"] = content.clone();
            }
            render(template, &[question.clone(), reply])
        };
        let as_object = json!({"a_key": "a-value"});
        let as_text = Value::from(ARGUMENTS);
        let mut takes_objects = false;
        for content in [None, Some(Value::from("")), Some(Value::Null)] {
            let texts = [render_call(&content, &as_object), render_call(&content, &as_text)];
            takes_objects |= texts[0].contains("a-value");
            self.takes_text_arguments |= texts[1].contains(ARGUMENTS) && !texts[1].contains(&format!("{{{ARGUMENTS}"));
            if texts
                .iter()
                .any(|text| text.contains("a-value") && !(content == Some(Value::Null) && text.contains("None")))
            {
                self.empty_contents.push(content);
            }
        }
        self.needs_text_arguments = self.takes_text_arguments && !takes_objects;
        self.writes_calls = !self.empty_contents.is_empty();
    }
}

fn message(role: &str, content: Value) -> Value {
    json!({"role": role, "content": content})
}

/// Returns empty text if the template rejects these messages.
fn render(template: &ChatTemplate, messages: &[Value]) -> String {
    try_render(template, messages).unwrap_or_default()
}

fn try_render(template: &ChatTemplate, messages: &[Value]) -> Result<String> {
    let messages: Vec<Jinja> = messages.iter().map(|message| Serde(message).into()).collect();
    template.render(&messages, &ChatContext { tools: ().into(), variables: None }, false).map(|rendered| rendered.text)
}
