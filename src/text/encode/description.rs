//! A validated `tokenizer.json`, with its settings applied.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::not_a_tokenizer;
use crate::error::{Result, bail};
use crate::text::config::Config;

pub(super) struct Description {
    /// The JSON without padding and truncation, and without dropout, which would make the ids nondeterministic.
    pub parts: Value,
    /// The components that the settings may have changed, as they go into a chat's fingerprint.
    pub overridden: Value,
    /// One past the largest id.
    pub id_count: u32,
    pub padding_id: Option<u32>,
    pub truncates_left: bool,
}

impl Description {
    pub fn new(json: &str, config: &Config) -> Result<Self> {
        let mut parts: Value = serde_json::from_str(json).map_err(not_a_tokenizer)?;
        if !parts["model"].is_object() {
            bail!(Value, "this is not a tokenizer.json: it has no \"model\"");
        }
        check_tables(&parts["normalizer"])?;
        let padding_id = parts["padding"].take()["pad_id"].as_u64().and_then(|id| i32::try_from(id).ok());
        let saved_truncation = parts["truncation"].take();
        let side = config.text("truncation_side").or(saved_truncation["direction"].as_str());
        let truncates_left = side.is_some_and(|side| side.eq_ignore_ascii_case("left"));
        if let Some(dropout) = parts["model"].get_mut("dropout") {
            *dropout = Value::Null;
        }
        config.rebuild(&mut parts);
        let overridden = ["normalizer", "pre_tokenizer", "added_tokens"].map(|part| parts[part].clone()).into();
        let next_id = count_ids(&parts)?;
        config.add_named_tokens(&mut parts, next_id.into());
        Ok(Self {
            id_count: count_ids(&parts)?,
            parts,
            overridden,
            padding_id: padding_id.map(|id| id as u32),
            truncates_left,
        })
    }
}

/// The ids of the added tokens that are marked as special.
pub(super) fn special_ids(parts: &Value) -> Vec<u32> {
    let special = added_tokens(parts).iter().filter(|token| token["special"] == true);
    special.filter_map(|token| Some(token["id"].as_u64()? as u32)).collect()
}

pub(super) fn added_tokens(parts: &Value) -> &[Value] {
    parts["added_tokens"].as_array().map_or(&[], Vec::as_slice)
}

fn count_ids(parts: &Value) -> Result<u32> {
    let in_model = match &parts["model"]["vocab"] {
        Value::Array(scored) => (scored.len() as u64).checked_sub(1),
        by_entry => by_entry.as_object().and_then(|ids| ids.values().filter_map(Value::as_u64).max()),
    };
    match added_tokens(parts).iter().filter_map(|token| token["id"].as_u64()).chain(in_model).max() {
        Some(id) if id > i32::MAX as u64 => bail!(Value, "it has the id {id}, and ids must fit in int32"),
        largest => Ok(largest.map_or(0, |id| id as u32 + 1)),
    }
}

/// A SentencePiece character map starts with the size of its trie, which `tokenizers` allocates unchecked.
fn check_tables(normalizer: &Value) -> Result<()> {
    if normalizer["type"] == "Precompiled" {
        let table = normalizer["precompiled_charsmap"].as_str().and_then(|text| STANDARD.decode(text).ok());
        let holds_trie = |table: Vec<u8>| {
            table
                .split_first_chunk()
                .is_some_and(|(size, rest)| (4..=rest.len()).contains(&(u32::from_le_bytes(*size) as usize)))
        };
        if !table.is_some_and(holds_trie) {
            bail!(Damaged, "its table of characters, precompiled_charsmap, is damaged");
        }
    }
    normalizer["normalizers"].as_array().into_iter().flatten().try_for_each(check_tables)
}
