//! Chats and their tools, which must reach a template exactly as written.
//!
//! A struct has one key order, and one type per key. Any part of a chat that this would change stays JSON text.

use arrow_schema::DataType;

use super::shape::{JsonKind, JsonShape};

/// The keys of a message that a template renders.
const RENDERED_KEYS: [&str; 8] =
    ["content", "value", "reasoning_content", "thinking", "tool_calls", "function_call", "tool_responses", "tools"];

impl JsonShape {
    fn member(&self, key: &str) -> Option<&Self> {
        self.index_of(key, 0).map(|index| &self.members[index].1)
    }

    fn has(&self, key: &str) -> bool {
        self.member(key).is_some()
    }

    fn saw(&self, kind: JsonKind) -> bool {
        self.first[kind as usize].is_some()
    }

    pub(super) fn is_message(&self) -> bool {
        let has_text = |key| self.member(key).is_some_and(|member| member.saw(JsonKind::Text));
        (has_text("role") && (self.has("content") || self.has("tool_calls"))) || (has_text("from") && has_text("value"))
    }

    pub(super) fn lists_messages(&self) -> bool {
        self.item.as_ref().is_some_and(|item| item.is_message())
    }

    /// Whether this is a list of tools, or of tool calls.
    pub(super) fn lists_tools(&self) -> bool {
        self.item.as_ref().is_some_and(|tool| {
            tool.member("function").is_some_and(|function| function.has("name"))
                || (tool.has("name") && ["parameters", "input_schema", "arguments"].iter().any(|key| tool.has(key)))
        })
    }

    /// Whether one Arrow type reproduces each of these values as written. A struct's null means a missing key.
    pub(super) fn survives_typing(&self) -> bool {
        let has_one_kind = self.first.iter().flatten().count() <= 1 && !self.saw(JsonKind::Special);
        let keeps_numbers = self.numbers.data_type().is_some_and(|own| own != DataType::Float64 || !self.has_whole);
        let is_read_as_time = self.saw(JsonKind::Text) && !self.has_other_text;
        let keeps_keys = !self.keys_change_order && self.repeated.is_none() && !self.is_sparse();
        has_one_kind
            && keeps_numbers
            && keeps_keys
            && !is_read_as_time
            && self.item.as_ref().is_none_or(|item| item.survives_typing())
            && self.members.iter().all(|(_, member)| !member.has_null && member.survives_typing())
    }

    /// Whether all its values are strings.
    pub(super) fn is_text(&self) -> bool {
        ![JsonKind::Bool, JsonKind::Number, JsonKind::List, JsonKind::Object].into_iter().any(|kind| self.saw(kind))
    }

    pub(super) fn has_text(&self) -> bool {
        self.saw(JsonKind::Text) || self.saw(JsonKind::Special)
    }
}

pub(super) fn is_rendered(key: &str) -> bool {
    RENDERED_KEYS.contains(&key)
}
