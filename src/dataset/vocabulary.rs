//! Turns the values of a text or integer column into codes.

use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use arrow::compute::cast;
use arrow::datatypes::{Int64Type, UInt64Type};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, Int64Array, LargeStringArray};
use arrow_schema::{DataType, FieldRef, Fields};

use super::nested::{Reach, descend, retyped};
use super::reshaped::Change;
use super::scan::{scan, steps};
use crate::column::{Names, field_at, innermost, prune};
use crate::error::{Result, bail, error};
use crate::source::Table;

/// One value of a [`Vocabulary`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Word {
    /// A value of an integer column.
    Int(i128),
    /// A value of a text column.
    Text(String),
}

impl From<&str> for Word {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Word {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<i64> for Word {
    fn from(value: i64) -> Self {
        Self::Int(value.into())
    }
}

impl std::fmt::Display for Word {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Text(text) => write!(f, "'{text}'"),
        }
    }
}

/// The values that a column's `int64` codes stand for.
///
/// ```
/// // Padding is 0, any other colour 1, red 2 and blue 3.
/// let colours = sheaf::Vocabulary::new(["red", "blue"]).reserved(2).unknown(1);
/// assert_eq!(colours.values().unwrap().len(), 2);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Vocabulary {
    values: Option<Arc<[Word]>>,
    reserved: u32,
    unknown: Option<i64>,
}

impl Vocabulary {
    /// These values, in the order of their codes.
    pub fn new(values: impl IntoIterator<Item = impl Into<Word>>) -> Self {
        Self { values: Some(values.into_iter().map(Into::into).collect()), ..Self::auto() }
    }

    /// The sorted distinct values of the rows kept.
    pub fn auto() -> Self {
        Self { values: None, reserved: 0, unknown: None }
    }

    /// The code of the first value.
    pub fn reserved(self, reserved: u32) -> Self {
        Self { reserved, ..self }
    }

    /// The code of any other value. Without one, such a value is an error.
    pub fn unknown(self, code: i64) -> Self {
        Self { unknown: Some(code), ..self }
    }

    /// Its values, unless they are yet to be found.
    pub fn values(&self) -> Option<&[Word]> {
        self.values.as_deref()
    }

    /// What [`Self::reserved`] set.
    pub fn first_code(&self) -> u32 {
        self.reserved
    }

    /// What [`Self::unknown`] set.
    pub fn unknown_code(&self) -> Option<i64> {
        self.unknown
    }

    pub(super) fn with_values(&self, values: Vec<Word>) -> Self {
        Self { values: Some(values.into()), ..*self }
    }

    /// Checks that it suits the column at `path`.
    pub(super) fn check(&self, fields: &Fields, path: &[String]) -> Result<()> {
        let leaf = innermost(field_at(fields, path).expect("the path is resolved").data_type());
        if !leaf.is_string() && !leaf.is_integer() && !leaf.is_null() {
            bail!(Type, "a vocabulary is for text or integers, found {leaf}");
        }
        let mut seen = AHashSet::new();
        for word in self.values().unwrap_or_default() {
            if !leaf.is_null() && matches!(word, Word::Text(_)) != leaf.is_string() {
                bail!(Type, "the vocabulary has {word}, but the column holds {leaf}");
            }
            if !seen.insert(word) {
                bail!(Value, "the vocabulary has {word} twice");
            }
        }
        Ok(())
    }
}

/// A [`Word`] that borrows its text.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Seen<'a> {
    Int(i128),
    Text(&'a str),
}

impl From<Seen<'_>> for Word {
    fn from(seen: Seen<'_>) -> Self {
        match seen {
            Seen::Int(value) => Self::Int(value),
            Seen::Text(text) => text.into(),
        }
    }
}

/// Hands `visit` the values of a text or integer array.
fn with_words<T>(
    array: &ArrayRef,
    visit: impl for<'a> FnOnce(&mut dyn Iterator<Item = Option<Seen<'a>>>) -> T,
) -> Result<T> {
    Ok(match array.data_type() {
        DataType::UInt64 => {
            visit(&mut array.as_primitive::<UInt64Type>().iter().map(|value| Some(Seen::Int(value?.into()))))
        }
        text if text.is_string() => {
            visit(&mut cast(&array, &DataType::Utf8View)?.as_string_view().iter().map(|text| text.map(Seen::Text)))
        }
        _ => visit(
            &mut cast(&array, &DataType::Int64)?
                .as_primitive::<Int64Type>()
                .iter()
                .map(|value| Some(Seen::Int(value?.into()))),
        ),
    })
}

/// The sorted distinct values at `path`.
pub(super) fn distinct(table: &dyn Table, path: &Names) -> Result<Vec<Word>> {
    let (wanted, mut all) = (prune(table.schema(), std::slice::from_ref(path)), AHashSet::new());
    let find = |_, chunk: &_| {
        with_words(&descend(chunk, path, &mut |_| {})?, |words| {
            words.flatten().collect::<AHashSet<_>>().into_iter().map(Word::from).collect::<Vec<_>>()
        })
    };
    let merge = |found| {
        all.extend(found);
        Ok(())
    };
    scan(table, &wanted, &steps(table, &wanted), find, merge)?;
    let mut sorted: Vec<Word> = all.into_iter().collect();
    sorted.sort_unstable();
    Ok(sorted)
}

/// Words as text for the cache, each after a letter that tells its kind.
pub(super) fn words_to_array(words: &[Word]) -> ArrayRef {
    Arc::new(LargeStringArray::from_iter_values(words.iter().map(|word| match word {
        Word::Int(value) => format!("i{value}"),
        Word::Text(text) => format!("t{text}"),
    })))
}

pub(super) fn words_from_array(array: &ArrayRef) -> Option<Vec<Word>> {
    let word = |stored: Option<&str>| match stored?.split_at_checked(1)? {
        ("i", digits) => digits.parse().ok().map(Word::Int),
        (_, text) => Some(text.into()),
    };
    array.as_string_opt::<i64>()?.iter().map(word).collect()
}

/// Looks up codes.
#[derive(Default)]
pub(super) struct Coder {
    ints: AHashMap<i128, i64>,
    texts: AHashMap<String, i64>,
    unknown: Option<i64>,
}

impl Coder {
    pub fn new(vocabulary: &Vocabulary) -> Self {
        let mut coder = Self { unknown: vocabulary.unknown, ..Self::default() };
        for (word, code) in vocabulary.values().unwrap_or_default().iter().zip(i64::from(vocabulary.reserved)..) {
            match word {
                Word::Int(value) => coder.ints.insert(*value, code),
                Word::Text(text) => coder.texts.insert(text.clone(), code),
            };
        }
        coder
    }

    fn code(&self, row: usize, word: Seen<'_>) -> Result<i64> {
        let code = match word {
            Seen::Int(value) => self.ints.get(&value),
            Seen::Text(text) => self.texts.get(text),
        };
        code.copied().or(self.unknown).ok_or_else(|| {
            let found = Word::from(word);
            error!(Value, "expected a value of the vocabulary, found {found}; unknown= gives such values a code")
                .at_row(row as u64)
        })
    }
}

impl Change for Coder {
    const REACH: Reach = Reach::Values;

    fn field(&self, field: &FieldRef) -> Result<FieldRef> {
        Ok(retyped(field, DataType::Int64))
    }

    fn values(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let codes: Result<Vec<i64>> = with_words(values, |words| {
            words.enumerate().map(|(row, word)| word.map_or(Ok(0), |word| self.code(row, word))).collect()
        })?;
        Ok(Arc::new(Int64Array::new(codes?.into(), values.logical_nulls())))
    }
}
