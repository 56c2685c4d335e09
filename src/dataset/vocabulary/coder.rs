//! Looks up the codes of values.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, Int64Array};
use twox_hash::XxHash64;

use super::{Vocabulary, Word};
use crate::dataset::keys::{integer_of_key, with_integer_key};
use crate::dataset::numbering::Numbering;
use crate::error::{Error, Result, error};

impl Word {
    pub(super) fn is_text(&self) -> bool {
        matches!(self, Self::Text(_))
    }

    pub(in crate::dataset) fn of_key(key: &[u8], is_text: bool) -> Self {
        if is_text { Self::Text(String::from_utf8_lossy(key).into_owned()) } else { Self::Int(integer_of_key(key)) }
    }

    fn with_key<T>(&self, visit: impl FnOnce(&[u8]) -> T) -> T {
        match self {
            Self::Int(value) => with_integer_key(*value, visit),
            Self::Text(text) => visit(text.as_bytes()),
        }
    }
}

/// A vocabulary that has its values, each of them once.
pub(in crate::dataset) struct Coder {
    pub vocabulary: Vocabulary,
    numbers: Numbering,
}

fn not_listed(word: &Word) -> Error {
    error!(Value, "expected a value of the vocabulary, found {word}; unknown= or buckets= gives such values a code")
}

impl Coder {
    pub fn new(vocabulary: &Vocabulary) -> Self {
        let mut numbers = Numbering::default();
        for word in vocabulary.values().unwrap_or_default() {
            word.with_key(|key| numbers.number(Some(key)));
        }
        Self { vocabulary: vocabulary.clone(), numbers }
    }

    /// The code of one of its own values.
    fn listed(&self, key: &[u8]) -> Option<i64> {
        Some(i64::from(self.vocabulary.reserved) + i64::from(self.numbers.find(Some(key))?))
    }

    fn other(&self, key: &[u8]) -> Option<i64> {
        let Vocabulary { reserved, unknown, buckets, .. } = self.vocabulary;
        let Some(bucket) = XxHash64::oneshot(0, key).checked_rem(buckets.into()) else { return unknown };
        Some(i64::from(reserved) + self.numbers.len() as i64 + bucket as i64)
    }

    pub fn code_of(&self, word: &Word) -> Result<i64> {
        word.with_key(|key| self.listed(key).or_else(|| self.other(key))).ok_or_else(|| not_listed(word))
    }

    /// The code that a value of another vocabulary has here, if it is listed.
    pub fn listed_word(&self, word: &Word) -> Option<i64> {
        word.with_key(|key| self.listed(key))
    }

    /// The codes of text or integers. An error gives the position in `values` as its row.
    pub fn codes(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let (unknown, mut codes, mut fault) = (self.vocabulary.unknown, Vec::with_capacity(values.len()), None);
        self.numbers.find_rows(std::slice::from_ref(values), values.len(), |key, number| {
            if let Some(number) = number {
                return codes.push(i64::from(self.vocabulary.reserved) + i64::from(number));
            }
            let code = key.map_or(Some(unknown.unwrap_or(0)), |key| self.other(key));
            if code.is_none() && fault.is_none() {
                let word = Word::of_key(key.unwrap_or_default(), values.data_type().is_string());
                fault = Some(not_listed(&word).at_row(codes.len() as u64));
            }
            codes.push(code.unwrap_or(0));
        })?;
        if let Some(fault) = fault {
            return Err(fault);
        }
        let nulls = values.logical_nulls().filter(|_| unknown.is_none());
        Ok(Arc::new(Int64Array::new(codes.into(), nulls)))
    }
}
