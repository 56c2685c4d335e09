//! What a column means beyond its type. This is stored in the field's metadata, so steps preserve it.

use std::ops::Range;

use arrow_schema::{Field, FieldRef, Metadata};
use serde::{Deserialize, Serialize};

use crate::column::{item_field, with_item};
use crate::ranges::merge_near;
use crate::tensor::DType;

const KEY: &str = "sheaf.meaning";

/// The label that PyTorch's losses ignore.
pub(crate) const IGNORED_LABEL: i64 = -100;

/// Stored on the field that a path names, or on its item field if a step has wrapped the column in lists.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Meaning {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    /// The value that pads the column's lists, unless a loader's `Pad` has a fill.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub padding: Option<i64>,
    /// The name of each position of a stacked vector.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stacked: Vec<String>,
    /// Whether a spec declares the innermost lists to be ragged, even if they all have the same length.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_ragged: bool,
    /// Whether each position of the outermost axis was scaled with its own statistics, so it is not a time axis.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_scaled_by_position: bool,
    /// Whether the column's dates were parsed day-first. None if the text did not show the order.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub day_first: Option<bool>,
    /// Whether the column's dates had a two-digit year first, as in `24/01/15`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_year_first: bool,
    /// Whether the column has a token file's narrow dtype. Only batches widen it, which halves the memory.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_stored_ids: bool,
    /// Whether the column's boxes or points refer to an image of the size in the columns `height` and `width`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_stated_size: bool,
    /// The vocabulary size and special ids of the tokenizer that produced the column.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<TokenIds>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    /// Token ids.
    Ids,
    /// Token ids of documents with no end token, although their tokenizer has one.
    UnendedIds,
    /// A label for each token id in the same row.
    TokenLabels,
    /// The token ids of a target text, which has its own length.
    TargetLabels,
    /// A text for each time step. A window takes the text at its anchor.
    AtAnchor,
}

/// The facts about a tokenizer that token masking needs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TokenIds {
    /// One past the largest id.
    pub count: u32,
    pub mask: Option<u32>,
    /// Sorted and disjoint.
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

    /// A bit for each id, up to the last special id.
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

/// The field with the dtype that its ids have in a batch: see [`Meaning::in_a_batch`].
pub(crate) fn as_in_a_batch(field: &FieldRef) -> FieldRef {
    let widened = item_field(field.data_type()).and_then(|item| {
        let stored = DType::of_arrow(item.data_type())?;
        let dtype = Some(Meaning::of(field).in_a_batch(stored)).filter(|&dtype| dtype != stored)?;
        Some(with_item(field.data_type(), item.as_ref().clone().with_data_type(dtype.storage()).into()))
    });
    widened.map_or_else(|| field.clone(), |data_type| field.as_ref().clone().with_data_type(data_type).into())
}

/// The name of the [`Role`] of the column `name`, for adapters that build a model's batches.
#[doc(hidden)]
pub fn column_role(schema: &arrow_schema::Schema, name: &str) -> Option<String> {
    let role = Meaning::of(schema.field_with_name(name).ok()?).role?;
    Some(serde_json::to_value(role).ok()?.as_str()?.to_owned())
}

impl Meaning {
    /// Metadata that cannot be parsed is ignored, since another release may have written it.
    pub fn of(field: &Field) -> Self {
        let mut levels = std::iter::successors(Some(field), |list| item_field(list.data_type()).map(AsRef::as_ref));
        let text = levels.find_map(|level| level.metadata().get(KEY));
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    /// The dtype in a batch for values stored as `dtype`. Token ids become `int32`, which an embedding accepts.
    pub fn in_a_batch(&self, dtype: DType) -> DType {
        let is_narrow = matches!(dtype, DType::UInt8 | DType::Int8 | DType::UInt16 | DType::Int16 | DType::UInt32);
        if is_narrow && self.is_stored_ids { DType::Int32 } else { dtype }
    }

    /// `field` with this meaning, replacing any earlier one.
    pub fn given_to(&self, field: Field) -> Field {
        let mut metadata: Metadata = field.metadata().clone();
        metadata.remove(KEY);
        if *self != Self::default() {
            metadata.insert(KEY, serde_json::to_string(self).expect("it is plain data"));
        }
        field.with_metadata(metadata)
    }
}
