//! Encodes a text or a pair as `tokenizers` does: cut to a length, and framed by special tokens.

use std::sync::Arc;

use super::frame::{FrameSlot, SlotContent, frame};
use super::{Encoder, Token};
use crate::error::{Result, bail};
use crate::text::Tokenizer;

#[derive(Clone, Copy, Debug)]
pub(crate) struct TextOptions {
    pub is_pair: bool,
    pub max_length: Option<usize>,
    pub special_tokens: bool,
    pub append: Option<u32>,
}

pub(crate) struct TextEncoder {
    encoder: Arc<Encoder>,
    slots: Vec<FrameSlot>,
    /// What `max_length` leaves for the texts' own tokens.
    room: usize,
    is_pair: bool,
    /// Stands for all that decides the ids.
    pub fingerprint: String,
}

/// The ids of rows, end to end.
#[derive(Default)]
pub(crate) struct EncodedTexts {
    pub ids: Vec<i32>,
    /// Only for pairs.
    pub type_ids: Vec<i32>,
    scratch: [Vec<Token>; 2],
}

impl TextEncoder {
    pub fn new(tokenizer: &Tokenizer, options: TextOptions) -> Result<Self> {
        let TextOptions { is_pair, max_length, special_tokens, append } = options;
        let encoder = tokenizer.for_text()?;
        let slots = frame(&encoder.post_processor, 1 + usize::from(is_pair), special_tokens);
        let mut slots = slots.map_err(|error| error.in_file(tokenizer.name()))?;
        if let Some(id) = append {
            if encoder.spell(id).is_none() {
                bail!(Value, "append={id} is not an id of the tokenizer {}", tokenizer.name());
            }
            let type_id = slots.last().map_or(0, |slot| slot.type_id);
            slots.push(FrameSlot { content: SlotContent::Id(id as i32), type_id });
        }
        let added = slots.iter().filter(|slot| matches!(slot.content, SlotContent::Id(_))).count();
        let room = match max_length {
            Some(length) if length <= added => {
                bail!(Value, "max_length={length} leaves no room for text beside the {added} tokens that are added")
            }
            Some(length) => length - added,
            None => usize::MAX,
        };
        let (content, length, append) =
            (tokenizer.fingerprint(), max_length.unwrap_or(0), append.map_or(-1, i64::from));
        let fingerprint = format!("{content} {length} {special_tokens} {append}");
        Ok(Self { encoder, slots, room, is_pair, fingerprint })
    }

    /// Adds one row to `rows`, and tells whether it was cut.
    pub fn encode(&self, first: &str, second: Option<&str>, rows: &mut EncodedTexts) -> Result<bool> {
        let [first_tokens, second_tokens] = &mut rows.scratch;
        self.encoder.encode(first, first_tokens)?;
        if let Some(second) = second {
            self.encoder.encode(second, second_tokens)?;
        }
        let whole = [first_tokens.len(), second_tokens.len()];
        let kept = share_room(whole, self.room);
        for slot in &self.slots {
            match slot.content {
                SlotContent::Id(id) => rows.ids.push(id),
                SlotContent::Text(text) => {
                    rows.ids.extend(rows.scratch[text][..kept[text]].iter().map(|token| token.id() as i32));
                }
            }
            if self.is_pair {
                rows.type_ids.resize(rows.ids.len(), slot.type_id);
            }
        }
        Ok(kept != whole)
    }
}

/// Cuts the longer text first. If both must be cut, an odd token goes to the longer, or to the second of two as long.
fn share_room([first, second]: [usize; 2], room: usize) -> [usize; 2] {
    if first + second <= room {
        return [first, second];
    }
    let shorter = first.min(second).min(room / 2);
    if first > second { [room - shorter, shorter] } else { [shorter, room - shorter] }
}
