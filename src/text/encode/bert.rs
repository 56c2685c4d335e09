//! BERT's normaliser with a fast path for ASCII. The library looks up each character in several Unicode tables.

use serde_json::Value;
use tokenizers::normalizers::BertNormalizer;
use tokenizers::pipeline::Normalize;

use super::description::added_tokens;

/// With more added tokens, a linear search would cost more than the fast path saves.
const MAX_ADDED: usize = 256;

pub(super) struct Bert {
    normalizer: BertNormalizer,
    /// The added tokens, longest first. They are matched before normalisation, and left unchanged.
    added: Vec<String>,
    starts_added: [bool; 256],
}

impl Bert {
    /// Returns None for other normalisers, and if added tokens are not matched literally.
    pub fn of(description: &Value, splits_special: bool) -> Option<Self> {
        let own = &description["normalizer"];
        let tokens = added_tokens(description);
        let is_plain = |token: &Value| token["normalized"] == false && token["single_word"] != true;
        let splits_at_spaces = description["pre_tokenizer"]["type"] == "BertPreTokenizer";
        if own["type"] != "BertNormalizer" || !splits_at_spaces || splits_special {
            return None;
        }
        if tokens.len() > MAX_ADDED || !tokens.iter().all(is_plain) {
            return None;
        }
        let flag = |name: &str| own[name].as_bool();
        let normalizer = BertNormalizer::new(
            flag("clean_text")?,
            flag("handle_chinese_chars")?,
            flag("strip_accents"),
            flag("lowercase")?,
        );
        let mut added: Vec<String> =
            tokens.iter().map(|token| Some(token["content"].as_str()?.into())).collect::<Option<_>>()?;
        added.sort_by_key(|token| std::cmp::Reverse(token.len()));
        let mut starts_added = [false; 256];
        for token in &added {
            starts_added[usize::from(*token.as_bytes().first()?)] = true;
        }
        Some(Self { normalizer, added, starts_added })
    }

    /// Normalises text for an engine without a normaliser. Returns None if the result would match different added
    /// tokens.
    pub fn normalize(&self, text: &str) -> Option<String> {
        let mut out = String::with_capacity(text.len());
        let mut positions = Vec::new();
        let mut done = 0;
        for (at, token) in self.added_in(text) {
            self.append(&text[done..at], &mut out)?;
            positions.push((out.len(), token));
            out.push_str(token);
            done = at + token.len();
        }
        self.append(&text[done..], &mut out)?;
        let is_same = out == text || self.added_in(&out).eq(positions);
        is_same.then_some(out)
    }

    /// Printable ASCII is only lowercased, and no character is reordered across it.
    fn append(&self, mut text: &str, out: &mut String) -> Option<()> {
        let is_printable = |byte: u8| (b' '..=b'~').contains(&byte);
        while !text.is_empty() {
            let (ascii, rest) = text.split_at(text.bytes().position(|byte| !is_printable(byte)).unwrap_or(text.len()));
            let start = out.len();
            out.push_str(ascii);
            if self.normalizer.lowercase {
                out[start..].make_ascii_lowercase();
            }
            let (other, rest) = rest.split_at(rest.bytes().position(is_printable).unwrap_or(rest.len()));
            if !other.is_empty() {
                out.push_str(&self.normalizer.normalize(other).ok()?);
            }
            text = rest;
        }
        Some(())
    }

    /// Each added token in `text` with its offset, from left to right.
    fn added_in<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (usize, &'a str)> {
        let mut at = 0;
        std::iter::from_fn(move || {
            loop {
                at += text.as_bytes()[at..].iter().position(|&byte| self.starts_added[usize::from(byte)])?;
                let start = at;
                let found = self.added.iter().find(|token| text.as_bytes()[start..].starts_with(token.as_bytes()));
                at += found.map_or(1, String::len);
                if let Some(token) = found {
                    return Some((start, token.as_str()));
                }
            }
        })
    }
}
