//! Encodes a prompt and its completion as one text, as TRL does.

use super::texts::{EncodedTexts, TextEncoder, TextKind, TextOptions};
use crate::error::{Result, bail};
use crate::text::{IGNORED, Tokenizer};

/// What `max_length` did to a row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Truncation {
    Whole,
    Cut,
    /// Truncation left no token to train on, so the row has no ids.
    Emptied,
}

pub(crate) struct CompletionEncoder {
    prompt: TextEncoder,
    /// Encodes the prompt and the completion as one text, with any appended token.
    pub whole: TextEncoder,
    max_length: usize,
}

/// Where a completion starts. Tokens may merge across the end of the prompt, so this is where the ids first differ.
pub(in crate::text) fn shared_length<T: PartialEq>(prompt: &[T], whole: &[T]) -> usize {
    prompt.iter().zip(whole).take_while(|(ours, theirs)| ours == theirs).count()
}

impl CompletionEncoder {
    pub fn new(tokenizer: &Tokenizer, options: &TextOptions) -> Result<Self> {
        if options.max_length == Some(0) {
            bail!(Value, "max_length must be at least 1");
        }
        let kind = TextKind { follows_class: true, ..TextKind::default() };
        let untruncated = TextOptions { max_length: None, ..options.clone() };
        Ok(Self {
            whole: TextEncoder::new(tokenizer, &untruncated, kind)?,
            prompt: TextEncoder::new(tokenizer, &TextOptions { append: None, ..untruncated }, kind)?,
            max_length: options.max_length.unwrap_or(usize::MAX),
        })
    }

    /// The ids of a prompt, alone or with a completion, without truncation.
    pub fn ids(&self, prompt: &str, completion: Option<&str>) -> Result<Vec<i32>> {
        let mut row = EncodedTexts::default();
        match completion {
            Some(completion) => self.whole.encode(&[prompt, completion].concat(), None, &mut row)?,
            None => self.prompt.encode(prompt, None, &mut row)?,
        };
        Ok(row.ids)
    }

    /// Adds one row to `rows`. A truncated row loses its end token too, since its text does not end there.
    pub fn encode(&self, prompt: &str, completion: Option<&str>, rows: &mut EncodedTexts) -> Result<Truncation> {
        let ids = self.ids(prompt, completion)?;
        let kept = self.whole.encoder.kept(ids.len(), self.max_length);
        let truncation = if kept.len() < ids.len() { Truncation::Cut } else { Truncation::Whole };
        if completion.is_some() {
            let start = shared_length(&self.ids(prompt, None)?, &ids);
            if truncation == Truncation::Cut && start >= kept.end {
                return Ok(Truncation::Emptied);
            }
            rows.labels.extend(kept.clone().map(|at| if at < start { IGNORED } else { ids[at] }));
        }
        rows.ids.extend(&ids[kept]);
        Ok(truncation)
    }
}
