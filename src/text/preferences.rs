//! Encodes a prompt with a chosen and a rejected completion, as TRL's `DPOTrainer` prepares them.

use serde_json::Value;

use super::chat::{ChatCell, ChatEncoder, ChatRow, is_instruction, is_reply, opens_chat, parse_messages};
use super::encode::{CompletionEncoder, Truncation, shared_length};
use crate::error::{Result, bail};

/// The ids of a prompt, and of the chosen and the rejected completion that follow it.
pub(crate) struct PreferenceIds {
    pub prompt: Vec<i32>,
    pub completions: [Vec<i32>; 2],
}

impl PreferenceIds {
    /// Without a `prompt`, the common prefix of the two texts is the prompt.
    pub fn of_texts(encoder: &CompletionEncoder, prompt: Option<&str>, texts: [&str; 2]) -> Result<Self> {
        if texts.iter().all(|text| parse_messages(text).is_some()) {
            bail!(Value, "the column contains messages as JSON text: template='default' reads them as chats");
        }
        let shared = if prompt.is_some() { 0 } else { shared_text(texts) };
        let prompt = prompt.unwrap_or(&texts[0][..shared]);
        let [chosen, rejected] = texts.map(|text| encoder.ids(prompt, Some(&text[shared..])));
        Ok(Self::new(encoder.ids(prompt, None)?, [chosen?, rejected?]))
    }

    /// `chat` has the row's tools, system prompt and variables. Plain text is a user's prompt or an assistant's reply.
    pub fn of_chats(encoder: &ChatEncoder, chat: &ChatRow, prompt: ChatCell, replies: [ChatCell; 2]) -> Result<Self> {
        let [chosen, rejected] = replies.map(|reply| reply.into_messages("assistant"));
        if chosen.is_empty() || rejected.is_empty() {
            bail!(Value, "a preference needs a chosen and a rejected reply, and one has no messages");
        }
        let shared = shared_length(&chosen, &rejected).min(chosen.len().min(rejected.len()) - 1);
        // Many datasets store whole chats in both columns, and repeat the prompt in a third.
        let (prompt, repeated) = match prompt {
            ChatCell::Messages(prompt) if prompt.is_empty() => (chosen[..shared].to_vec(), shared),
            ChatCell::Messages(prompt) if chosen[..shared].starts_with(&prompt) => {
                let repeated = prompt.len();
                (prompt, repeated)
            }
            ChatCell::Messages(prompt) => (prompt, 0),
            ChatCell::Text(_) if shared == 0 && (opens_chat(&chosen[0]) || opens_chat(&rejected[0])) => bail!(
                Value,
                "the chosen and the rejected chat start with different messages, so they do not share a prompt: give \
                 both the same start, or only their replies"
            ),
            text @ ChatCell::Text(_) if shared == 0 || is_reply(&chosen[0]) => (text.into_messages("user"), 0),
            text @ ChatCell::Text(_) if chosen[..shared].iter().all(is_instruction) && is_reply(&chosen[shared]) => {
                ([&chosen[..shared], &text.into_messages("user")].concat(), shared)
            }
            ChatCell::Text(_) | ChatCell::Null => (chosen[..shared].to_vec(), shared),
        };
        if prompt.is_empty() {
            bail!(Value, "the row has no prompt, and its two chats start with no message that they share");
        }
        let ids = |completion: &[Value]| {
            let messages = [&prompt[..], completion].concat().into();
            encoder.ids(ChatRow { messages, completion: Some(completion.len()), ..chat.clone() }, completion.is_empty())
        };
        Ok(Self::new(ids(&[])?, [ids(&chosen[repeated..])?, ids(&rejected[repeated..])?]))
    }

    /// A prompt that awaits a completion.
    pub fn of_prompt(prompt: Vec<i32>) -> Self {
        Self { prompt, completions: Default::default() }
    }

    pub fn of_chat_prompt(encoder: &ChatEncoder, chat: ChatRow, prompt: ChatCell) -> Result<Self> {
        let messages = prompt.into_messages("user");
        if messages.is_empty() {
            bail!(Value, "the prompt is null or has no messages");
        }
        encoder.ids(ChatRow { messages: messages.into(), completion: Some(0), ..chat }, true).map(Self::of_prompt)
    }

    fn new(mut prompt: Vec<i32>, mut completions: [Vec<i32>; 2]) -> Self {
        for whole in &completions {
            prompt.truncate(shared_length(&prompt, whole));
        }
        for whole in &mut completions {
            whole.drain(..prompt.len());
        }
        Self { prompt, completions }
    }

    /// Truncates each completion so that together with the prompt it has at most `max_length` ids.
    pub fn truncate(&mut self, max_length: usize) -> Truncation {
        let room = max_length.saturating_sub(self.prompt.len());
        let is_whole = self.completions.iter().all(|ids| ids.len() <= room);
        self.completions.iter_mut().for_each(|ids| ids.truncate(room));
        if room == 0 {
            self.prompt.clear();
            return Truncation::Emptied;
        }
        if is_whole { Truncation::Whole } else { Truncation::Cut }
    }
}

/// The length of the prompt that both texts start with. Each completion keeps at least one character, and the space
/// before the first difference.
fn shared_text([chosen, rejected]: [&str; 2]) -> usize {
    let mut last = 0;
    for ((at, ours), theirs) in chosen.char_indices().zip(rejected.chars()) {
        if ours != theirs {
            return at - usize::from(chosen[..at].ends_with(' '));
        }
        last = at;
    }
    last
}
