//! Finds the assistant's turns in a rendered chat.

use std::ops::Range;

use super::messages::Conversation;
use super::template::{ChatTemplate, Rendered};
use crate::error::{Result, bail};

/// The bytes of `whole` that the assistant wrote, in order.
pub(super) fn of_assistant(
    template: &ChatTemplate,
    chat: &Conversation,
    whole: &Rendered,
) -> Result<Vec<Range<usize>>> {
    if template.has_generation_tags() {
        return Ok(whole.generated.clone());
    }
    let chat = Prefixes { template, chat, whole: &whole.text };
    chat.chat.replies.iter().map(|&reply| chat.turn(reply)).collect()
}

/// Renders the first messages of a chat, to see where they end in the whole.
struct Prefixes<'a> {
    template: &'a ChatTemplate,
    chat: &'a Conversation,
    whole: &'a str,
}

impl Prefixes<'_> {
    /// What the message at `reply` adds to the earlier ones and their generation prompt.
    fn turn(&self, reply: usize) -> Result<Range<usize>> {
        match (self.start(reply)?, self.end(reply)?) {
            (Some(start), Some(end)) if start <= end => Ok(start..end),
            _ => bail!(
                Value,
                "the chat template rewrites earlier turns or its generation prompt, so the tokens of message {reply} \
                 cannot be told apart: pass template= with {{% generation %}} tags, or labels='all'"
            ),
        }
    }

    fn start(&self, reply: usize) -> Result<Option<usize>> {
        match self.render(reply, true) {
            Ok(before) => Ok(self.whole.starts_with(&before).then_some(before.len())),
            Err(_) if reply == 0 => self.end_of_first_prompt(),
            Err(error) => Err(error),
        }
    }

    /// Most templates fail on no messages, so where the assistant speaks first its prompt is looked for.
    fn end_of_first_prompt(&self) -> Result<Option<usize>> {
        let (plain, prompted) = (self.render(1, false)?, self.render(1, true)?);
        let prompt = prompted.strip_prefix(&plain);
        Ok(prompt.and_then(|prompt| Some(self.whole.find(prompt)? + prompt.len())))
    }

    fn end(&self, reply: usize) -> Result<Option<usize>> {
        if reply + 1 == self.chat.messages.len() {
            return Ok(Some(self.whole.len()));
        }
        let so_far = self.render(reply + 1, false)?;
        // Some templates close a finished chat with the end token, which is no part of a turn in its middle.
        let unclosed = self.template.end_token().and_then(|token| so_far.strip_suffix(token));
        let prefix = [Some(so_far.as_str()), unclosed].into_iter().flatten().find(|text| self.whole.starts_with(text));
        Ok(prefix.map(str::len))
    }

    fn render(&self, count: usize, add_generation_prompt: bool) -> Result<String> {
        Ok(self.template.render(&self.chat.messages[..count], &self.chat.tools, add_generation_prompt)?.text)
    }
}
