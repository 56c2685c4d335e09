//! The special tokens that a tokenizer puts around a text or a pair.

use serde_json::Value;
use tokenizers_stable::{Encoding, PostProcessor, PostProcessorWrapper, Token};

use super::{failed, not_a_tokenizer};
use crate::error::Result;
use crate::panics::catch_decoder_panic;

/// One stretch of the result, with its `token_type_ids`.
#[derive(Clone, Copy)]
pub(super) struct FrameSlot {
    pub content: SlotContent,
    pub type_id: i32,
}

#[derive(Clone, Copy)]
pub(super) enum SlotContent {
    Id(i32),
    /// The tokens of the first or the second text.
    Text(usize),
}

/// Asks the post-processor what it makes of `texts` texts, each of one token with an id that no vocabulary has.
pub(super) fn frame(post_processor: &Value, texts: usize, special_tokens: bool) -> Result<Vec<FrameSlot>> {
    if post_processor.is_null() {
        return Ok((0..texts)
            .map(|text| FrameSlot { content: SlotContent::Text(text), type_id: text as i32 })
            .collect());
    }
    let processor: PostProcessorWrapper = serde_json::from_str(&post_processor.to_string()).map_err(not_a_tokenizer)?;
    let marker = |text: u32| Encoding::from_tokens(vec![Token::new(u32::MAX - text, "a".into(), (0, 1))], text);
    let process = || processor.process(marker(0), (texts == 2).then(|| marker(1)), special_tokens).map_err(failed);
    let framed = catch_decoder_panic(process)?;
    let slot = |(&id, &type_id): (&u32, &u32)| {
        let content = i32::try_from(id).map_or(SlotContent::Text((u32::MAX - id).min(1) as usize), SlotContent::Id);
        FrameSlot { content, type_id: type_id as i32 }
    };
    Ok(framed.get_ids().iter().zip(framed.get_type_ids()).map(slot).collect())
}
