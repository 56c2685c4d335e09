//! Turns text into ids, with two engines.
//!
//! Version 1 of `tokenizers` is many times faster than 0.23, but takes only the usual tokenizers and gives no offsets.
//! Whatever it cannot do exactly goes to 0.23, which is the code that Python runs.

mod fast;
mod frame;
mod texts;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use serde_json::Value;
pub(super) use tokenizers::pipeline::PipelineToken as Token;

use super::config::Config;
use crate::error::{Error, Result, bail, error};
use crate::memory::Threads;
use fast::Fast;
pub(crate) use texts::{Append, EncodedTexts, TextEncoder, TextOptions};

type Reference = tokenizers_stable::Tokenizer;

/// A built tokenizer. It neither pads nor cuts, and puts no special token around a text.
pub(super) struct Encoder {
    json: Arc<str>,
    config: Config,
    post_processor: Value,
    /// The parts of the `tokenizer.json` that `config` may have changed.
    pub settled: Value,
    /// The id that the `tokenizer.json` pads with.
    pub padding_id: Option<u32>,
    fast: Option<Fast>,
    /// Built when it is first needed.
    reference: OnceLock<Result<Reference>>,
}

impl Encoder {
    pub fn new(json: Arc<str>, config: Config) -> Result<Self> {
        let (description, padding_id) = describe(&json, &config)?;
        let post_processor = description["post_processor"].clone();
        let settled = ["normalizer", "pre_tokenizer", "added_tokens"].map(|part| description[part].clone()).into();
        // Its hash tables are built with rayon, whose global pool would not survive a fork.
        let fast = Threads::shared().run(|| Ok(Fast::new(description)))?;
        let encoder = Self { json, config, post_processor, settled, padding_id, fast, reference: OnceLock::new() };
        if encoder.fast.is_none() {
            encoder.reference()?;
        }
        Ok(encoder)
    }

    /// Replaces `tokens` by those of `text`.
    pub fn encode(&self, text: &str, tokens: &mut Vec<Token>) -> Result<()> {
        if !self.fast.as_ref().is_some_and(|fast| fast.encode(text, tokens)) {
            let encoding = self.reference()?.encode_fast(text, false).map_err(failed)?;
            *tokens = encoding.get_ids().iter().copied().map(Token::from).collect();
        }
        Ok(())
    }

    /// The same, and gives the bytes of `text` that each token stands for.
    pub fn encode_with_offsets(&self, text: &str, tokens: &mut Vec<Token>) -> Result<Vec<Range<usize>>> {
        if let Some(offsets) = self.fast.as_ref().and_then(|fast| fast.encode_with_offsets(text, tokens)) {
            return Ok(offsets);
        }
        let encoding = self.reference()?.encode(text, false).map_err(failed)?;
        *tokens = encoding.get_ids().iter().copied().map(Token::from).collect();
        Ok(encoding.get_offsets().iter().map(|&(start, end)| start..end).collect())
    }

    /// The vocabulary's entry for `id`.
    pub fn spell(&self, id: u32) -> Option<String> {
        match &self.fast {
            Some(fast) => fast.spell(id),
            None => self.reference().ok()?.id_to_token(id),
        }
    }

    /// The id of the vocabulary's entry `token`.
    pub fn id_of(&self, token: &str) -> Option<u32> {
        // An added token encodes as itself, which spares building the slow engine.
        let mut tokens = Vec::new();
        match (self.encode(token, &mut tokens), &tokens[..]) {
            (Ok(()), [only]) if self.spell(only.id()).as_deref() == Some(token) => Some(only.id()),
            _ => self.reference().ok()?.token_to_id(token),
        }
    }

    pub fn decode(&self, ids: &[i32]) -> Result<String> {
        let ids: Vec<u32> = ids.iter().map(|&id| id as u32).collect();
        self.reference()?.decode(&ids, false).map_err(failed)
    }

    fn reference(&self) -> Result<&Reference> {
        let build =
            || Reference::from_bytes(describe(&self.json, &self.config)?.0.to_string()).map_err(not_a_tokenizer);
        self.reference.get_or_init(build).as_ref().map_err(Error::clone)
    }
}

/// The `tokenizer.json` without what was not asked for. Dropout goes too, since it would draw other ids at each run.
fn describe(json: &str, config: &Config) -> Result<(Value, Option<u32>)> {
    let mut description: Value = serde_json::from_str(json).map_err(not_a_tokenizer)?;
    if !description["model"].is_object() {
        bail!(Value, "this is not a tokenizer.json: it has no \"model\"");
    }
    let padding_id = description["padding"]["pad_id"].as_u64().and_then(|id| id.try_into().ok());
    description["padding"] = Value::Null;
    description["truncation"] = Value::Null;
    if let Some(dropout) = description["model"].get_mut("dropout") {
        *dropout = Value::Null;
    }
    config.rebuild(&mut description);
    Ok((description, padding_id))
}

fn not_a_tokenizer(cause: impl std::fmt::Display) -> Error {
    error!(Value, "this is not a tokenizer.json: {cause}")
}

fn failed(cause: tokenizers_stable::Error) -> Error {
    error!(Value, "the tokenizer failed: {cause}").caused_by(cause)
}
