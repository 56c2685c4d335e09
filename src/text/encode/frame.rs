//! The special tokens that a tokenizer puts around a text or a pair.

use serde_json::Value;
use tokenizers_stable::{Encoding, PostProcessor, PostProcessorWrapper, Token};

use super::{Encoder, failed, not_a_tokenizer};
use crate::error::{Result, bail, error};
use crate::panics::catch_decoder_panic;
use crate::text::Tokenizer;

/// One element of the output, a special token or a text, with its `token_type_ids`.
#[derive(Clone, Copy)]
pub(super) struct FrameSlot {
    pub content: SlotContent,
    pub type_id: i32,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SlotContent {
    Id(i32),
    /// The tokens of the first or the second text.
    Text(usize),
}

impl FrameSlot {
    /// None if the slot is a text.
    pub fn special_id(&self) -> Option<u32> {
        match self.content {
            SlotContent::Id(id) => Some(id as u32),
            SlotContent::Text(_) => None,
        }
    }
}

/// Finds the frame by running the post-processor on `texts` texts, each a single token with an id outside any
/// vocabulary.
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
    if let Some(id) = framed.get_ids().iter().find(|&&id| id > i32::MAX as u32 && u32::MAX - id >= texts as u32) {
        bail!(Value, "it has the id {id}, and ids must fit in int32");
    }
    let slot = |(&id, &type_id): (&u32, &u32)| {
        let content = i32::try_from(id).map_or(SlotContent::Text((u32::MAX - id).min(1) as usize), SlotContent::Id);
        FrameSlot { content, type_id: type_id as i32 }
    };
    Ok(framed.get_ids().iter().zip(framed.get_type_ids()).map(slot).collect())
}

/// The frame of a translation tokenizer, which has a language token. `tokenizer.json` stores at most the source's
/// frame.
pub(super) fn language_frame(
    tokenizer: &Tokenizer,
    encoder: &Encoder,
    texts: usize,
    is_target: bool,
) -> Result<Option<Vec<FrameSlot>>> {
    let config = tokenizer.config();
    let Some((rules, end)) = config.language_tokens().zip(tokenizer.special_id("eos_token", encoder)) else {
        return Ok(None);
    };
    let language = match config.text(if is_target { "tgt_lang" } else { "src_lang" }) {
        Some(language) => language,
        None if is_target => bail!(
            Value,
            "labels need a target language, and this tokenizer has none: pass the object that \
             AutoTokenizer.from_pretrained(..., tgt_lang=...) gives"
        ),
        None => rules.default_source,
    };
    let token = if rules.is_seamless { format!("__{}__", language.trim_matches('_')) } else { language.to_owned() };
    let id = encoder.id_of(&token).or_else(|| tokenizer.special_id("unk_token", encoder).filter(|_| !is_target));
    let id = id.ok_or_else(|| error!(Value, "the language '{language}' is not one of its tokens"))?;
    let language = SlotContent::Id(id as i32);
    let end = SlotContent::Id(end as i32);
    let mut contents: Vec<_> = (0..texts).map(SlotContent::Text).chain([end]).collect();
    contents.insert(if rules.comes_last { contents.len() } else { 0 }, language);
    if rules.is_seamless && is_target {
        contents.insert(0, end);
    }
    Ok(Some(contents.into_iter().map(|content| FrameSlot { content, type_id: 0 }).collect()))
}
