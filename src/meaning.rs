//! What a column means beyond its type. It is kept in the metadata of its field, so steps carry it along.

use std::ops::Range;

use arrow_schema::{Field, FieldRef, Metadata};
use serde::{Deserialize, Serialize};

use crate::column::{item_field, with_item};
use crate::ranges::merge_near;
use crate::tensor::DType;

const KEY: &str = "sheaf.meaning";

/// The label that PyTorch's losses ignore.
pub(crate) const IGNORED_LABEL: i64 = -100;

/// It lies on the field that a path names, or on its items if a step has put the column in lists.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Meaning {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    /// The value that its lists are padded with, unless a loader's `Pad` has a fill.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub padding: Option<i64>,
    /// The name of each position of a stacked vector.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stacked: Vec<String>,
    /// Whether a spec says that its innermost lists are no vectors, even if all have one length.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_ragged: bool,
    /// Whether each position of its outermost axis was scaled by statistics of its own, so that it is no time axis.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_scaled_by_position: bool,
    /// Whether the text that its dates were read from had the day before the month, if it showed that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub day_first: Option<bool>,
    /// Whether it has the type of a token file, which a batch widens. Held so, it takes half the memory.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_stored_ids: bool,
    /// Whether its boxes or points were drawn on an image of the size in the columns `height` and `width`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_stated_size: bool,
    /// The ids of the tokenizer that made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<TokenIds>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    /// Token ids.
    Ids,
    /// Token ids of documents that nothing ends, although their tokenizer has an end token.
    UnendedIds,
    /// A label for each of the ids beside it.
    TokenLabels,
    /// The ids of a target text, which has a length of its own.
    TargetLabels,
    /// A text for each time step, of which a window has its anchor's.
    AtAnchor,
}

/// What masking needs to know of a tokenizer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TokenIds {
    /// One past the largest id.
    pub count: u32,
    pub mask: Option<u32>,
    /// Sorted and apart.
    special: Vec<Range<u32>>,
}

impl TokenIds {
    pub fn new(count: u32, mask: Option<u32>) -> Self {
        Self { count, mask, special: Vec::new() }
    }

    pub fn with_special(self, ids: impl IntoIterator<Item = u32>) -> Self {
        let all = ids.into_iter().map(|id| id..id.saturating_add(1)).chain(self.special);
        let merged = merge_near(all.map(|ids| ids.start.into()..ids.end.into()).collect(), 0);
        Self { special: merged.into_iter().map(|ids| ids.start as u32..ids.end as u32).collect(), ..self }
    }

    /// A bit for each id, as far as the last special one.
    pub fn special_bits(&self) -> Vec<u64> {
        let mut bits = vec![0; self.special.iter().map(|ids| ids.end as usize).max().unwrap_or(0).div_ceil(64)];
        self.special.iter().cloned().flatten().for_each(|id| bits[id as usize / 64] |= 1 << (id % 64));
        bits
    }

    /// How many ids are not special.
    pub fn ordinary_count(&self) -> u32 {
        self.count - self.special.iter().map(|ids| ids.end.min(self.count).saturating_sub(ids.start)).sum::<u32>()
    }

    pub fn nth_ordinary(&self, nth: u32) -> u32 {
        self.special.iter().fold(nth, |id, ids| if ids.start <= id { id + ids.len() as u32 } else { id })
    }
}

/// A column with the type that [`Meaning::in_a_batch`] gives its ids.
pub(crate) fn as_in_a_batch(field: &FieldRef) -> FieldRef {
    let widened = item_field(field.data_type()).and_then(|item| {
        let stored = DType::of_arrow(item.data_type())?;
        let dtype = Some(Meaning::of(field).in_a_batch(stored)).filter(|&dtype| dtype != stored)?;
        Some(with_item(field.data_type(), item.as_ref().clone().with_data_type(dtype.storage()).into()))
    });
    widened.map_or_else(|| field.clone(), |data_type| field.as_ref().clone().with_data_type(data_type).into())
}

/// What the column `name` holds, by the name of its [`Role`], for adapters that make a model's batches.
#[doc(hidden)]
pub fn column_role(schema: &arrow_schema::Schema, name: &str) -> Option<String> {
    let role = Meaning::of(schema.field_with_name(name).ok()?).role?;
    Some(serde_json::to_value(role).ok()?.as_str()?.to_owned())
}

impl Meaning {
    /// Metadata that cannot be read means nothing, since another release may have written it.
    pub fn of(field: &Field) -> Self {
        let mut levels = std::iter::successors(Some(field), |list| item_field(list.data_type()).map(AsRef::as_ref));
        let text = levels.find_map(|level| level.metadata().get(KEY));
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    /// The dtype in a batch of values that are stored as `dtype`. Ids come as `int32`, which an embedding takes.
    pub fn in_a_batch(&self, dtype: DType) -> DType {
        let is_narrow = matches!(dtype, DType::UInt8 | DType::Int8 | DType::UInt16 | DType::Int16 | DType::UInt32);
        if is_narrow && self.is_stored_ids { DType::Int32 } else { dtype }
    }

    /// `field` with this meaning in place of any that it had.
    pub fn given_to(&self, field: Field) -> Field {
        let mut metadata: Metadata = field.metadata().clone();
        metadata.remove(KEY);
        if *self != Self::default() {
            metadata.insert(KEY, serde_json::to_string(self).expect("it is plain data"));
        }
        field.with_metadata(metadata)
    }
}
