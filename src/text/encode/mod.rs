//! Turns text into ids, with two engines.
//!
//! Version 1 of `tokenizers` is many times faster than 0.23, but supports only common tokenizers and returns no
//! offsets. Anything that it cannot encode exactly falls back to 0.23, which is the code that Python runs.

mod bert;
mod completion;
mod description;
mod fast;
mod frame;
mod lazy;
mod texts;
mod token_ids;

use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;
pub(super) use tokenizers::Token;

use super::config::Config;
use crate::error::{Error, Result, error};
use crate::memory::Threads;
use crate::panics::catch_decoder_panic;
pub(super) use completion::shared_length;
pub(crate) use completion::{CompletionEncoder, Truncation};
use description::Description;
use fast::Fast;
use lazy::Lazy;
pub(crate) use texts::{Append, EncodedTexts, TextEncoder, TextKind, TextOptions};

type Reference = tokenizers_stable::Tokenizer;

/// A built tokenizer. It does not pad, truncate or add special tokens.
pub(super) struct Encoder {
    json: Arc<str>,
    config: Config,
    post_processor: Value,
    /// The components of the `tokenizer.json` that `config` may have changed.
    pub overridden: Value,
    /// The id that the `tokenizer.json` pads with.
    pub padding_id: Option<u32>,
    /// Whether truncation removes the start of a text.
    pub truncates_left: bool,
    id_count: u32,
    special_ids: Vec<u32>,
    fast: Option<Fast>,
    /// Built on first use.
    reference: Lazy<Result<Reference>>,
}

impl Encoder {
    pub fn new(json: Arc<str>, config: Config) -> Result<Self> {
        let Description { parts, overridden, id_count, padding_id, truncates_left } = Description::new(&json, &config)?;
        let post_processor = parts["post_processor"].clone();
        let special_ids = description::special_ids(&parts);
        let splits_special = config.is_set("split_special_tokens");
        // The engine builds its hash tables with rayon, whose global pool would not survive a fork.
        let fast = Threads::shared().run(|| Ok(Fast::new(parts, id_count, splits_special)))?;
        let reference = Lazy::new();
        let encoder = Self {
            json,
            config,
            post_processor,
            overridden,
            padding_id,
            truncates_left,
            id_count,
            special_ids,
            fast,
            reference,
        };
        if encoder.fast.is_none() {
            encoder.reference()?;
        }
        Ok(encoder)
    }

    /// Replaces `tokens` with the tokens of `text`.
    pub fn encode(&self, text: &str, tokens: &mut Vec<Token>) -> Result<()> {
        if !self.fast.as_ref().is_some_and(|fast| fast.encode(text, tokens)) {
            let encoding = self.run(|reference| reference.encode_fast(text, false))?;
            *tokens = encoding.get_ids().iter().copied().map(Token::from).collect();
        }
        Ok(())
    }

    /// As [`Self::encode`], and also returns each token's byte range in `text`.
    pub fn encode_with_offsets(&self, text: &str, tokens: &mut Vec<Token>) -> Result<Vec<Range<usize>>> {
        if let Some(offsets) = self.fast.as_ref().and_then(|fast| fast.encode_with_offsets(text, tokens)) {
            return Ok(offsets);
        }
        let encoding = self.run(|reference| reference.encode(text, false))?;
        *tokens = encoding.get_ids().iter().copied().map(Token::from).collect();
        Ok(encoding.get_offsets().iter().map(|&(start, end)| start..end).collect())
    }

    /// The vocabulary's entry for `id`.
    pub fn token_text_of(&self, id: u32) -> Option<String> {
        match &self.fast {
            Some(fast) => fast.token_text_of(id),
            None => self.reference().ok()?.id_to_token(id),
        }
    }

    /// The id of the vocabulary's entry `token`.
    pub fn id_of(&self, token: &str) -> Option<u32> {
        match &self.fast {
            Some(fast) => fast.id_of(token),
            None => self.reference().ok()?.token_to_id(token),
        }
    }

    /// The range of `length` tokens that remains after truncating to `room`.
    pub fn kept(&self, length: usize, room: usize) -> Range<usize> {
        if self.truncates_left { length.saturating_sub(room)..length } else { 0..length.min(room) }
    }

    pub fn decode(&self, ids: &[i32]) -> Result<String> {
        let ids: Vec<u32> = ids.iter().map(|&id| id as u32).collect();
        self.run(|reference| reference.decode(&ids, false))
    }

    /// Runs the reference engine, which panics on a damaged character map and on a pattern that backtracks too far.
    fn run<T>(&self, work: impl FnOnce(&Reference) -> tokenizers_stable::Result<T>) -> Result<T> {
        let reference = self.reference()?;
        let outcome = catch_decoder_panic(|| Ok(work(reference)));
        let reason = |panic: &Error| panic.message().trim_start_matches("the data is damaged: ").to_owned();
        outcome.map_err(|panic| error!(Value, "the tokenizer failed: {}", reason(&panic)))?.map_err(failed)
    }

    fn reference(&self) -> Result<&Reference> {
        let build = || {
            let json = Description::new(&self.json, &self.config)?.parts.to_string();
            let mut reference = catch_decoder_panic(|| Reference::from_bytes(json).map_err(not_a_tokenizer))?;
            reference.set_encode_special_tokens(self.config.is_set("split_special_tokens"));
            Ok(reference)
        };
        self.reference.get_or_build(build).as_ref().map_err(Error::clone)
    }
}

fn not_a_tokenizer(cause: impl std::fmt::Display) -> Error {
    error!(Value, "this is not a tokenizer.json: {cause}")
}

fn failed(cause: tokenizers_stable::Error) -> Error {
    error!(Value, "the tokenizer failed: {cause}").caused_by(cause)
}

#[cfg(test)]
mod tests {
    use crate::text::Tokenizer;

    /// The fallback engine returns the same ids, so no other test would notice.
    #[test]
    fn a_usual_tokenizer_runs_on_the_fast_engine() {
        let encoder = Tokenizer::open("data/tokenizer").unwrap().for_chats().unwrap();
        let offsets = encoder.encode_with_offsets("<|im_start|>é a\n", &mut Vec::new()).unwrap();
        assert_eq!((&offsets[0], offsets.last().unwrap().end), (&(0..12), 17));
        assert!(encoder.reference.get().is_none());
    }
}
