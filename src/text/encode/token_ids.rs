//! Finds a tokenizer's special ids and its mask token.

use super::frame::{SlotContent, frame};
use crate::error::Result;
use crate::meaning::TokenIds;
use crate::text::Tokenizer;

/// The settings of BERT and RoBERTa name no mask token, and leave it to their classes.
const USUAL_MASKS: [&str; 4] = ["[MASK]", "<mask>", "<MASK>", "<|mask|>"];

impl Tokenizer {
    pub(crate) fn token_ids(&self) -> Result<TokenIds> {
        let encoder = self.for_text()?;
        let tokens = self.special_tokens(&encoder);
        let named = tokens.values().filter_map(|text| encoder.id_of(text.as_str()?));
        let around = frame(&encoder.post_processor, 1, true).unwrap_or_default().into_iter();
        let around = around.filter_map(|slot| match slot.content {
            SlotContent::Id(id) => Some(id as u32),
            SlotContent::Text(_) => None,
        });
        let usual = || USUAL_MASKS.iter().find_map(|text| encoder.id_of(text));
        let mask = self.special_id("mask_token", &encoder).or_else(usual);
        let special = encoder.special_ids.iter().copied().chain(named).chain(around).chain(encoder.padding_id);
        Ok(TokenIds::new(encoder.id_count, mask).with_special(special.chain(mask)))
    }
}
