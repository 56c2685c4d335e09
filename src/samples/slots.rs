//! The values at one level of nesting, without splitting arrays.

use super::value::{ArrayElements, SampleValue};
use crate::tensor::{DType, Tensor};

/// Consecutive slots of one level: all the subarrays under an array's first `axis` axes, or any other single value.
#[derive(Clone, Copy)]
pub(super) struct Slots<'a> {
    pub value: &'a SampleValue,
    axis: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SlotKind {
    Number,
    Text,
    Bytes,
    List,
    Dict,
}

impl<'a> Slots<'a> {
    pub const NULL: Self = Self { value: &SampleValue::Null, axis: 0 };

    pub fn of(value: &'a SampleValue) -> Self {
        Self { value, axis: 0 }
    }

    /// The shape of the whole array. Other values have no axes.
    pub fn shape(self) -> &'a [usize] {
        match self.value {
            SampleValue::Tensor(tensor) => tensor.shape(),
            SampleValue::Array(array) => &array.shape,
            _ => &[],
        }
    }

    pub fn elements(self) -> Option<&'a ArrayElements> {
        if let SampleValue::Array(array) = self.value { Some(&array.elements) } else { None }
    }

    pub fn tensor(self) -> Option<&'a Tensor> {
        match (self.value, self.elements()) {
            (SampleValue::Tensor(tensor), _)
            | (_, Some(ArrayElements::Masked(tensor, _) | ArrayElements::Zoned(tensor, _))) => Some(tensor),
            _ => None,
        }
    }

    pub fn entries(self) -> Option<&'a [(String, SampleValue)]> {
        if let SampleValue::Dict(entries) = self.value { Some(entries) } else { None }
    }

    pub fn count(self) -> usize {
        self.shape()[..self.axis].iter().product()
    }

    /// The length of each slot, if they are lists.
    pub fn list_len(self) -> Option<usize> {
        match self.value {
            SampleValue::List(items) => Some(items.len()),
            _ => self.shape().get(self.axis).copied(),
        }
    }

    /// Whether the slots are inside an array. Only an array's first axis is ragged.
    pub fn are_within_array(self) -> bool {
        self.axis > 0
    }

    /// The shape and dtype of each slot.
    pub fn part_type(self) -> (&'a [usize], Option<DType>) {
        (&self.shape()[self.axis..], self.tensor().map(Tensor::dtype))
    }

    /// Appends the slots of the level below, if these are lists.
    pub fn push_items(self, items: &mut Vec<Self>) {
        let axes = self.shape().len();
        match (self.value, self.elements()) {
            (SampleValue::List(values), _) => items.extend(values.iter().map(Self::of)),
            (_, Some(ArrayElements::Objects(values))) if self.axis + 1 == axes => {
                items.extend(values.iter().map(Self::of))
            }
            _ if self.axis < axes => items.push(Self { axis: self.axis + 1, ..self }),
            _ => {}
        }
    }

    /// None for a null, which is compatible with any kind.
    pub fn kind(self) -> Option<SlotKind> {
        Some(match (self.value, self.elements()) {
            (SampleValue::Null, _) => return None,
            _ if self.list_len().is_some() => SlotKind::List,
            (SampleValue::Dict(_), _) => SlotKind::Dict,
            (SampleValue::Text(_), _) | (_, Some(ArrayElements::Text(_))) => SlotKind::Text,
            (SampleValue::Bytes(_), _) | (_, Some(ArrayElements::Bytes(_))) => SlotKind::Bytes,
            _ => SlotKind::Number,
        })
    }
}

/// The number of slots in a level.
pub(super) fn count_all(level: &[Slots]) -> usize {
    level.iter().map(|slots| slots.count()).fold(0, usize::saturating_add)
}

impl SlotKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Number => "a number",
            Self::Text => "a string",
            Self::Bytes => "bytes",
            Self::List => "a list or an array",
            Self::Dict => "a dict",
        }
    }
}
