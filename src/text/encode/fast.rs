//! Version 1 of `tokenizers`, for the tokenizers and texts on which it agrees with 0.23.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use serde_json::{Map, Value};
use tokenizers::{EncodeOptions, Tokenizer};

use super::Token;
use super::bert::Bert;
use super::description::added_tokens;
use super::lazy::Lazy;
use crate::panics::catch_decoder_panic;

/// Far larger than any real vocabulary. The engine's tables have a slot for every id up to the largest.
const MAX_IDS: u32 = 1 << 24;

pub(super) struct Fast {
    tokenizer: Tokenizer,
    /// Replaces the engine's own normaliser.
    bert: Option<Bert>,
    options: EncodeOptions,
    added: HashSet<u32>,
    is_byte_level: bool,
    /// Whether 0.23 would exclude leading and trailing spaces from a token's offsets.
    trims_offsets: bool,
    /// One past the largest real id. Higher ids are placeholders for bytes that the vocabulary lacks.
    id_count: u32,
    has_placeholders: bool,
    /// Indexed by id, and built when offsets are first needed.
    token_bytes: Lazy<Vec<TokenBytes>>,
}

#[derive(Default)]
struct TokenBytes {
    bytes: Box<[u8]>,
    is_added: bool,
}

impl Fast {
    /// Returns None if the engine rejects this tokenizer, or is known to give different ids for it.
    pub fn new(mut description: Value, id_count: u32, splits_special: bool) -> Option<Self> {
        if id_count > MAX_IDS || is_known_to_differ(&description) {
            return None;
        }
        let trims_offsets = description["post_processor"].to_string().contains("\"trim_offsets\":true");
        let bert = Bert::of(&description, splits_special);
        if bert.is_some() {
            description["normalizer"] = Value::Null;
        }
        description["post_processor"] = Value::Null;
        description["decoder"] = Value::Null;
        catch_decoder_panic(|| Ok(tokenizers::canonicalize_value(&mut description).ok())).ok()??;

        let added = added_tokens(&description).iter().filter_map(|token| Some(token["id"].as_u64()? as u32)).collect();
        let is_byte_level = description["model"]["byte_level"] == true;
        let has_placeholders = is_byte_level && add_missing_bytes(&mut description, id_count)?;
        let json = description.to_string();
        let tokenizer = catch_decoder_panic(|| Ok(tokenizers::from_json(&json).ok())).ok()??;
        let options = EncodeOptions::no_specials().with_encode_special_tokens(splits_special);
        let token_bytes = Lazy::new();
        let fast = Self {
            tokenizer,
            bert,
            options,
            added,
            is_byte_level,
            trims_offsets,
            id_count,
            has_placeholders,
            token_bytes,
        };
        // An unsupported pattern fails only when it is run.
        fast.encode("a", &mut Vec::new()).then_some(fast)
    }

    /// Replaces `tokens` with the tokens of `text`, and returns whether that succeeded.
    pub fn encode(&self, text: &str, tokens: &mut Vec<Token>) -> bool {
        tokens.clear();
        match &self.bert {
            Some(bert) => bert.normalize(text).is_some_and(|text| self.run_engine(&text, tokens)),
            None => self.run_engine(text, tokens),
        }
    }

    fn run_engine(&self, text: &str, tokens: &mut Vec<Token>) -> bool {
        matches!(catch_decoder_panic(|| Ok(self.tokenizer.encode_into(text, &self.options, tokens))), Ok(Ok(())))
            && !(self.has_placeholders && tokens.iter().map(|token| token.id()).max() >= Some(self.id_count))
    }

    /// Computes offsets by matching the tokens' bytes against the text. This fails if normalisation changed the text.
    pub fn encode_with_offsets(&self, text: &str, tokens: &mut Vec<Token>) -> Option<Vec<Range<usize>>> {
        if self.trims_offsets || !self.encode(text, tokens) {
            return None;
        }
        let token_bytes = self.token_bytes.get_or_build(|| {
            let bytes = byte_characters().zip(0..=u8::MAX).collect();
            (0..self.id_count).map(|id| self.bytes_of(id, &bytes)).collect()
        });
        let mut offsets = Vec::with_capacity(tokens.len());
        let mut at = 0;
        let mut starts_segment = true;
        for token in tokens.iter() {
            let TokenBytes { bytes, is_added } = token_bytes.get(token.id() as usize)?;
            let rest = &text.as_bytes()[at..];
            let mut bytes = &bytes[..];
            if starts_segment && !self.is_byte_level && !rest.starts_with(b" ") {
                // SentencePiece prepends a space to each text segment, and attributes it to the first character.
                bytes = bytes.strip_prefix(b" ").unwrap_or(bytes);
            }
            if !rest.starts_with(bytes) {
                return None;
            }
            offsets.push(at..at + bytes.len().max(1));
            at += bytes.len();
            starts_segment = *is_added;
        }
        (at == text.len()).then_some(offsets)
    }

    pub fn token_text_of(&self, id: u32) -> Option<String> {
        self.tokenizer.id_to_token(id).filter(|_| id < self.id_count)
    }

    pub fn id_of(&self, token: &str) -> Option<u32> {
        self.tokenizer.token_to_id(token).filter(|&id| id < self.id_count)
    }

    fn bytes_of(&self, id: u32, bytes: &HashMap<char, u8>) -> TokenBytes {
        let Some(entry) = self.token_text_of(id) else { return TokenBytes::default() };
        if self.added.contains(&id) {
            return TokenBytes { bytes: entry.into_bytes().into(), is_added: true };
        }
        let fallback_byte =
            entry.strip_prefix("<0x").and_then(|rest| u8::from_str_radix(rest.strip_suffix('>')?, 16).ok());
        let bytes = match fallback_byte {
            _ if self.is_byte_level => entry.chars().filter_map(|c| bytes.get(&c).copied()).collect(),
            Some(byte) => vec![byte],
            None => entry.replace('▁', " ").into_bytes(),
        };
        TokenBytes { bytes: bytes.into(), is_added: false }
    }
}

/// The character that represents each byte in a byte-level vocabulary: the byte itself if printable, or else one above
/// 255.
fn byte_characters() -> impl Iterator<Item = char> {
    let mut spare = '\u{100}'..;
    (0..=u8::MAX).filter_map(move |byte| match byte {
        b'!'..=b'~' | 0xa1..=0xac | 0xae..=0xff => Some(char::from(byte)),
        _ => spare.next(),
    })
}

/// Whether the engine is known to produce different ids than 0.23 for this kind of tokenizer.
fn is_known_to_differ(description: &Value) -> bool {
    let model = &description["model"];
    let splitter = description["pre_tokenizer"].to_string();
    // The engine matches a whole word in the vocabulary without its end-of-word suffix.
    let is_set = |affix: &str| model[affix].as_str().is_some_and(|text| !text.is_empty());
    let has_affixes =
        !model["merges"].is_null() && (is_set("continuing_subword_prefix") || is_set("end_of_word_suffix"));
    // The engine inserts SentencePiece's `▁` before it matches normalised added tokens, and not after.
    let adds_normalised = added_tokens(description).iter().any(|token| token["normalized"] == true);
    // The engine treats the first character that survives normalisation as the start of the text.
    let loses_start = splitter.contains("\"first\"") && !description["normalizer"].is_null();
    has_affixes || (splitter.contains("Metaspace") && (adds_normalised || loses_start))
}

/// Adds each byte that the vocabulary lacks, with ids from `first` on, since the engine requires all bytes.
///
/// Returns whether any were missing, or None if adding them would shift the ids of added tokens.
fn add_missing_bytes(description: &mut Value, first: u32) -> Option<bool> {
    let vocabulary: &Map<String, Value> = description["model"]["vocab"].as_object()?;
    let in_utf8 = byte_characters().enumerate().filter(|(byte, _)| matches!(byte, 0x00..=0xbf | 0xc2..=0xf4));
    let entries = in_utf8.map(|(_, c)| c.to_string());
    let missing: Vec<String> = entries.filter(|entry| !vocabulary.contains_key(entry)).collect();
    if missing.is_empty() {
        return Some(false);
    }
    let is_in_model = |token: &Value| token["content"].as_str().is_some_and(|text| vocabulary.contains_key(text));
    if !added_tokens(description).iter().all(is_in_model) {
        return None;
    }
    description["model"]["vocab"].as_object_mut()?.extend(missing.into_iter().zip((first..).map(Value::from)));
    Some(true)
}
