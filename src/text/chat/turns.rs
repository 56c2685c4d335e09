//! Finds the assistant's turns in a rendered chat.
//!
//! A turn is the text that its message adds to the earlier messages and their generation prompt. Many templates render
//! earlier messages differently once the chat continues: they drop old reasoning, or move the system prompt. The turn
//! is then searched for between the neighbouring messages.

use std::cell::OnceCell;
use std::ops::Range;

use super::messages::{Conversation, ProbePosition};
use super::template::{ChatTemplate, Rendered};
use crate::error::{Result, bail};

/// The longest marker, such as `<|im_start|>`.
const MAX_MARKER_BYTES: usize = 48;

/// The byte ranges of `whole` to train on, in order: all replies, or only the last.
pub(super) fn of_assistant(
    template: &ChatTemplate,
    chat: &Conversation,
    whole: &Rendered,
    only_last: bool,
) -> Result<Vec<Range<usize>>> {
    let turns = Turns { template, chat, whole: &whole.text, anchors: vec![OnceCell::new(); chat.messages.len()] };
    let replies = &chat.replies[if only_last { chat.replies.len().saturating_sub(1) } else { 0 }..];
    if !template.has_generation_tags() {
        return turns.of(replies);
    }
    let mut spans = whole.generated.clone();
    if replies.len() < chat.replies.len() {
        let last = turns.of(replies)?;
        spans.retain(|span| last.iter().any(|turn| span.start < turn.end && turn.start < span.end));
    }
    for turn in turns.of(&chat.unlearned_replies)? {
        spans.retain(|span| span.end <= turn.start || turn.end <= span.start);
    }
    Ok(spans)
}

struct Turns<'a> {
    template: &'a ChatTemplate,
    chat: &'a Conversation,
    whole: &'a str,
    /// For each message, an offset within its text in `whole`, if the template renders it.
    anchors: Vec<OnceCell<Option<usize>>>,
}

impl Turns<'_> {
    fn of(&self, replies: &[usize]) -> Result<Vec<Range<usize>>> {
        let mut spans = Vec::new();
        for &reply in replies {
            let turn = self.turn(reply)?;
            let late_text = self.late_text(reply, turn.end)?;
            spans.extend([turn].into_iter().chain(late_text));
        }
        Ok(spans)
    }

    /// A reply's text with its end marker, if it is rendered after the results of its tool calls, as in Gemma's
    /// templates.
    fn late_text(&self, reply: usize, end_of_calls: usize) -> Result<Option<Range<usize>>> {
        let Some(result) = self.chat.last_result(reply) else { return Ok(None) };
        let find = |position| self.find_change(reply, position, self.chat.messages.len(), false, self.whole);
        let Some(start) = find(ProbePosition::Start).filter(|&start| start >= end_of_calls) else { return Ok(None) };
        let end_of_text = find(ProbePosition::End).unwrap_or(start).max(start);
        let is_after_all = self.anchor(result).is_none_or(|anchor| anchor < start);
        let end = if is_after_all { self.end(result, end_of_text)? } else { None };
        Ok(Some(start..end.unwrap_or(0).max(end_of_text)))
    }

    fn turn(&self, reply: usize) -> Result<Range<usize>> {
        if let Some(start) = self.start(reply)?
            && let Some(end) = self.end(reply, start)?
            && start <= end
        {
            return Ok(start..end);
        }
        bail!(
            Value,
            "the chat template writes message {reply} in a way that its tokens cannot be told apart: pass template= \
             with {{% generation %}} tags, or labels='all'"
        )
    }

    fn start(&self, reply: usize) -> Result<Option<usize>> {
        let prompt = match self.render(reply, true) {
            Ok(prompt) if self.whole.starts_with(&prompt) => return Ok(Some(prompt.len())),
            Ok(prompt) => prompt,
            Err(_) if reply == 0 => return self.end_of_first_prompt(),
            Err(error) => return Err(error),
        };
        let Some((before, in_whole)) = (0..reply).rev().find_map(|at| Some((at, self.anchor(at)?))) else {
            return Ok(Some(shared_start(&prompt, self.whole)));
        };
        let in_prompt = self.find_change(before, ProbePosition::Middle, reply, true, &prompt);
        Ok(in_prompt.map(|in_prompt| in_whole + shared_start(&prompt[in_prompt..], &self.whole[in_whole..])))
    }

    /// Most templates fail on an empty chat, so if the assistant speaks first, its generation prompt is searched for.
    fn end_of_first_prompt(&self) -> Result<Option<usize>> {
        let plain = self.render(1, false)?;
        let prompted = self.render(1, true)?;
        let prompt = &prompted[shared_start(&prompted, &plain)..];
        let opening = &self.whole[..self.anchor(0).unwrap_or(self.whole.len())];
        let length = longest(prompt.len(), |length| prompt.get(..length).map(|part| opening.contains(part)));
        Ok(opening.find(&prompt[..length]).map(|at| at + shared_start(prompt, &self.whole[at..])))
    }

    fn end(&self, reply: usize, start: usize) -> Result<Option<usize>> {
        let style = &self.template.style;
        let count = self.chat.messages.len();
        if reply + 1 == count {
            let unprompted = self.whole.strip_suffix(&style.final_suffix).filter(|_| style.always_prompts);
            return Ok(Some(unprompted.unwrap_or(self.whole).len()));
        }
        let so_far = self.render(reply + 1, false)?;
        let unfinished = so_far
            .strip_suffix(&style.final_suffix)
            .filter(|_| style.always_prompts || !self.whole.starts_with(&so_far));
        let is_open = style.is_open_ended && (style.final_suffix.is_empty() || unfinished.is_some());
        let so_far = unfinished.unwrap_or(&so_far);
        let end = if self.whole.starts_with(so_far) {
            so_far.len()
        } else {
            let limit = (reply + 1..count).find_map(|at| self.anchor(at)).unwrap_or(self.whole.len());
            let Some(region) = self.whole.get(start..limit) else { return Ok(None) };
            let ending = |length: usize| so_far.get(so_far.len() - length..);
            let length = longest(so_far.len().min(region.len()), |length| Some(region.contains(ending(length)?)));
            let found = ending(length).filter(|_| length > 0 || is_open).and_then(|ending| region.find(ending));
            let Some(at) = found else { return Ok(None) };
            start + at + length
        };
        Ok(Some(end + if is_open { leading_marker(&self.whole[end..]) } else { 0 }))
    }

    fn anchor(&self, message: usize) -> Option<usize> {
        *self.anchors[message].get_or_init(|| {
            self.find_change(message, ProbePosition::Middle, self.chat.messages.len(), false, self.whole)
        })
    }

    /// The offset at which `text`, rendered from the first `count` messages, changes when a probe is inserted in
    /// `message`.
    fn find_change(
        &self,
        message: usize,
        position: ProbePosition,
        count: usize,
        is_prompted: bool,
        text: &str,
    ) -> Option<usize> {
        let mut messages = self.chat.messages[..count].to_vec();
        messages[message] = self.chat.with_probe(message, position)?;
        let with_probe = self.template.render(&messages, &self.chat.context, is_prompted).ok()?.text;
        (with_probe != text).then(|| common_prefix(text, &with_probe))
    }

    fn render(&self, count: usize, add_generation_prompt: bool) -> Result<String> {
        Ok(self.template.render(&self.chat.messages[..count], &self.chat.context, add_generation_prompt)?.text)
    }
}

/// Binary search for the greatest length up to `most` that `holds`, which must also be true for all shorter lengths.
/// `holds` returns None for a length inside a character.
fn longest(most: usize, holds: impl Fn(usize) -> Option<bool>) -> usize {
    let whole = |length: usize| (0..=length).rev().find_map(|length| Some((length, holds(length)?)));
    let mut low = 0;
    let mut high = most;
    while low < high {
        let middle = high - (high - low) / 2;
        if whole(middle).is_some_and(|(_, holds)| holds) { low = middle } else { high = middle - 1 }
    }
    whole(low).map_or(0, |(length, _)| length)
}

fn common_prefix(a: &str, b: &str) -> usize {
    a.floor_char_boundary(a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count())
}

/// The length of the common prefix of `expected` and `text`, excluding a marker that matches only in part, as `<think>`
/// and `</think>` do.
pub(super) fn shared_start(expected: &str, text: &str) -> usize {
    let shared = common_prefix(expected, text);
    let opening = expected[..shared].rfind(['<', '[']);
    opening.filter(|&at| at + leading_marker(&expected[at..]) > shared).unwrap_or(shared)
}

/// The length of a leading marker such as `<|user|>` or `[INST]` in `text`, including whitespace before it, or else 0.
pub(super) fn leading_marker(text: &str) -> usize {
    let mark = text.trim_start();
    let closing = match mark.as_bytes().first() {
        Some(b'<') => b'>',
        Some(b'[') => b']',
        _ => return 0,
    };
    let length = mark.bytes().take(MAX_MARKER_BYTES).position(|byte| byte == closing);
    length.map_or(0, |length| text.len() - mark.len() + length + 1)
}
