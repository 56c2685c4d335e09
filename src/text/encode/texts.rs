//! Encodes a text or a pair as `tokenizers` does: truncated to a length, and framed by special tokens.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::frame::{FrameSlot, SlotContent, frame, language_frame};
use super::{Encoder, Token};
use crate::error::{Result, bail, error};
use crate::text::{IGNORED, Tokenizer};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TextOptions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_length: Option<usize>,
    pub special_tokens: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub append: Option<Append>,
}

impl Default for TextOptions {
    fn default() -> Self {
        Self { max_length: None, special_tokens: true, append: None }
    }
}

/// The token to append to each text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Append {
    Id(u32),
    /// The tokenizer's end token.
    Eos,
    /// An entry of the vocabulary.
    Token(String),
    Nothing,
}

impl Append {
    fn id(&self, tokenizer: &Tokenizer, encoder: &Encoder) -> Result<Option<u32>> {
        let name = tokenizer.name();
        let found = match self {
            Self::Nothing => return Ok(None),
            Self::Id(id) => encoder
                .token_text_of(*id)
                .map(|_| *id)
                .ok_or_else(|| format!("append={id} is not an id of the tokenizer {name}")),
            Self::Token(token) => {
                encoder.id_of(token).ok_or_else(|| format!("append='{token}' is not a token of the tokenizer {name}"))
            }
            Self::Eos => tokenizer.special_id("eos_token", encoder).ok_or_else(|| {
                format!("the tokenizer {name} names no eos_token: give append= the end token's text or id")
            }),
        };
        found.map(Some).map_err(|message| error!(Value, "{message}"))
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct TextKind {
    pub is_pair: bool,
    /// Whether the texts are targets, which a translation tokenizer marks with the target language.
    pub is_target: bool,
    /// Whether the tokenizer's class in transformers overrides `tokenizer.json` in how text is split.
    pub follows_class: bool,
}

pub(crate) struct TextEncoder {
    pub(super) encoder: Arc<Encoder>,
    slots: Vec<FrameSlot>,
    /// `max_length` minus the special tokens.
    room: usize,
    /// The start and end tokens that are added. A text that already has them is stripped of them first.
    start: Option<u32>,
    end: Option<u32>,
    pub gives_type_ids: bool,
    pub padding_id: Option<u32>,
    /// Whether texts get no end token although the tokenizer has one, and the user did not choose that.
    pub is_unended: bool,
    /// Identifies everything that determines the ids.
    pub fingerprint: String,
}

/// The ids of several rows, concatenated.
#[derive(Default)]
pub(crate) struct EncodedTexts {
    pub ids: Vec<i32>,
    /// Only for pairs, and only if the tokenizer produces them.
    pub type_ids: Vec<i32>,
    /// Only for words and completions.
    pub labels: Vec<i32>,
    scratch: [Vec<Token>; 2],
    /// The id and the label of each token of a row's words.
    tagged: Vec<(i32, i32)>,
}

impl TextEncoder {
    pub fn new(tokenizer: &Tokenizer, options: &TextOptions, kind: TextKind) -> Result<Self> {
        let &TextOptions { max_length, special_tokens, .. } = options;
        let encoder = if kind.follows_class { tokenizer.for_chats() } else { tokenizer.for_text() }?;
        let texts = 1 + usize::from(kind.is_pair);
        let marked = if special_tokens { language_frame(tokenizer, &encoder, texts, kind.is_target) } else { Ok(None) };
        let slots = marked.transpose().unwrap_or_else(|| frame(&encoder.post_processor, texts, special_tokens));
        let mut slots = slots.map_err(|error| error.in_file(tokenizer.name()))?;
        let last = slots.last().and_then(FrameSlot::special_id);
        let start = slots
            .first()
            .and_then(FrameSlot::special_id)
            .filter(|&id| last.is_none() || tokenizer.special_id("bos_token", &encoder) == Some(id));
        let is_unended =
            options.append.is_none() && last.is_none() && tokenizer.special_id("eos_token", &encoder).is_some();
        let append = options.append.as_ref().map_or(Ok(None), |append| append.id(tokenizer, &encoder))?;
        let end = append.filter(|_| matches!(options.append, Some(Append::Eos)));
        if let Some(id) = append.filter(|_| end.is_none() || end != last) {
            let type_id = slots.last().map_or(0, |slot| slot.type_id);
            slots.push(FrameSlot { content: SlotContent::Id(id as i32), type_id });
        }
        let added = slots.iter().filter_map(FrameSlot::special_id).count();
        let room = match max_length {
            Some(length) if length <= added => {
                bail!(Value, "max_length={length} leaves no room for text beside the {added} tokens that are added")
            }
            Some(length) => length - added,
            None => usize::MAX,
        };
        let content = tokenizer.fingerprint();
        let length = max_length.unwrap_or(0);
        let append = append.map_or(-1, i64::from);
        let fingerprint = format!("{content} {length} {special_tokens} {append}");
        let padding_id = tokenizer.padding_id(&encoder);
        let gives_type_ids = kind.is_pair && tokenizer.config().gives_type_ids();
        Ok(Self { encoder, slots, room, start, end, gives_type_ids, padding_id, is_unended, fingerprint })
    }

    /// Adds one row to `rows`, and returns whether it was truncated.
    pub fn encode(&self, first: &str, second: Option<&str>, rows: &mut EncodedTexts) -> Result<bool> {
        let [first_tokens, second_tokens] = &mut rows.scratch;
        self.encoder.encode(first, first_tokens)?;
        if let Some(second) = second {
            self.encoder.encode(second, second_tokens)?;
        }
        if first_tokens.first().is_some_and(|token| Some(token.id()) == self.start) {
            first_tokens.remove(0);
        }
        let last_tokens = if second.is_some() { &mut *second_tokens } else { &mut *first_tokens };
        last_tokens.pop_if(|token| Some(token.id()) == self.end);
        let whole = [first_tokens.len(), second_tokens.len()];
        let kept = truncate_pair(whole, self.room);
        for slot in &self.slots {
            match slot.content {
                SlotContent::Id(id) => rows.ids.push(id),
                SlotContent::Text(text) => {
                    let tokens = &rows.scratch[text][self.encoder.kept(whole[text], kept[text])];
                    rows.ids.extend(tokens.iter().map(|token| token.id() as i32));
                }
            }
            if self.gives_type_ids {
                rows.type_ids.resize(rows.ids.len(), slot.type_id);
            }
        }
        Ok(kept != whole)
    }

    /// Adds one row of words to `rows`, with each word's tag on its first token, and returns whether it was truncated.
    pub fn encode_words<'a>(
        &self,
        words: impl Iterator<Item = Result<(&'a str, i32)>>,
        rows: &mut EncodedTexts,
    ) -> Result<bool> {
        let EncodedTexts { ids, labels, scratch: [tokens, _], tagged, .. } = rows;
        tagged.clear();
        for word in words {
            let (word, tag) = word?;
            self.encoder.encode(word, tokens)?;
            let tags = std::iter::once(tag).chain(std::iter::repeat(IGNORED));
            tagged.extend(tokens.iter().map(|token| token.id() as i32).zip(tags));
        }
        let kept = &tagged[self.encoder.kept(tagged.len(), self.room)];
        for slot in &self.slots {
            let own = match slot.content {
                SlotContent::Id(id) => &[(id, IGNORED)][..],
                SlotContent::Text(_) => kept,
            };
            ids.extend(own.iter().map(|&(id, _)| id));
            labels.extend(own.iter().map(|&(_, label)| label));
        }
        Ok(kept.len() < tagged.len())
    }
}

/// Truncates the longer text first. If both are truncated, an odd token goes to the longer, or on a tie to the second.
fn truncate_pair([first, second]: [usize; 2], room: usize) -> [usize; 2] {
    if first + second <= room {
        return [first, second];
    }
    let shorter = first.min(second).min(room / 2);
    if first > second { [room - shorter, shorter] } else { [shorter, room - shorter] }
}
