//! Finds a tokenizer's special ids and its mask token.

use super::frame::{FrameSlot, frame};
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
        let around = frame(&encoder.post_processor, 1, true).unwrap_or_default();
        let around = around.iter().filter_map(FrameSlot::special_id);
        let usual = || USUAL_MASKS.iter().find_map(|text| encoder.id_of(text));
        let mask = self.special_id("mask_token", &encoder).or_else(usual);
        let special = encoder.special_ids.iter().copied().chain(named).chain(around).chain(encoder.padding_id);
        Ok(TokenIds::new(encoder.id_count, mask).with_special(special.chain(mask)))
    }
}
