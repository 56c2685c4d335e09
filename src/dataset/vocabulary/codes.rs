//! Looks up the codes of values, and the values of codes.

use std::sync::{Arc, OnceLock};

use arrow::buffer::ScalarBuffer;
use arrow::compute::{cast, nullif};
use arrow::datatypes::{Float64Type, Int64Type};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, Int64Array, LargeStringArray, UInt64Array};
use arrow_schema::DataType;
use twox_hash::XxHash64;

use super::{Vocabulary, Word};
use crate::dataset::keys::{BLOCK, for_each_block, integer_of_key, is_text, only_dictionary, with_integer_key};
use crate::dataset::numbering::{NONE, Numbering};
use crate::error::{Error, Result, error};
use crate::memory::{get_or_make, written};

impl Word {
    pub(super) fn is_text(&self) -> bool {
        matches!(self, Self::Text(_))
    }

    pub(in crate::dataset) fn of_key(key: &[u8], is_text: bool) -> Self {
        if is_text {
            Self::Text(str::from_utf8(key).map_or_else(|_| String::from_utf8_lossy(key).into_owned(), str::to_owned))
        } else {
            Self::Int(integer_of_key(key))
        }
    }

    fn with_key<T>(&self, visit: impl FnOnce(&[u8]) -> T) -> T {
        match self {
            Self::Int(value) => with_integer_key(*value, visit),
            Self::Text(text) => visit(text.as_bytes()),
        }
    }
}

/// The values of a vocabulary. Clones share the index, which is built on first use.
pub(super) struct Words {
    pub list: Vec<Word>,
    index: OnceLock<Numbering>,
}

impl Words {
    pub fn new(list: Vec<Word>) -> Arc<Self> {
        Arc::new(Self { list, index: OnceLock::new() })
    }

    fn index(&self) -> &Numbering {
        get_or_make(&self.index, || {
            let mut numbering = Numbering::with_capacity(self.list.len() + BLOCK);
            let mut numbers = Vec::new();
            for words in self.list.chunks(BLOCK) {
                if words.iter().all(Word::is_text) {
                    numbers.clear();
                    let keys =
                        words.iter().map(|word| if let Word::Text(text) = word { Some(text.as_bytes()) } else { None });
                    numbering.number_block(&Vec::from_iter(keys), &mut numbers);
                } else {
                    words.iter().for_each(|word| _ = word.with_key(|key| numbering.number(Some(key))));
                }
            }
            numbering
        })
    }

    /// A value that is a duplicate, or whose type differs from the first value's.
    pub fn find_invalid(&self) -> Option<&Word> {
        let is_repeat = |at: usize| self.list[at].with_key(|key| self.index().find(Some(key))) != Some(at as u32);
        let repeat = (self.index().len() < self.list.len()).then(|| (0..self.list.len()).find(|&at| is_repeat(at)));
        let mistyped = || self.list.iter().position(|word| word.is_text() != self.list[0].is_text());
        mistyped().or(repeat.flatten()).map(|at| &self.list[at])
    }
}

impl std::fmt::Debug for Words {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.list.fmt(f)
    }
}

#[inline(always)]
fn bucket_of(key: &[u8], buckets: u32) -> i64 {
    (XxHash64::oneshot(0, key) % u64::from(buckets)) as i64
}

fn not_listed(word: &Word) -> Error {
    error!(Value, "expected a value of the vocabulary, found {word}; unknown= or buckets= gives such values a code")
}

/// Floats with NaN replaced by null.
pub(in crate::dataset) fn without_nan(floats: &ArrayRef) -> Result<ArrayRef> {
    let wide = cast(floats, &DataType::Float64)?;
    Ok(nullif(floats, &BooleanArray::from_unary(wide.as_primitive::<Float64Type>(), f64::is_nan))?)
}

/// Whether a type is a decimal with no places, as Snowflake and Oracle export integers.
pub(super) fn is_whole_decimal(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(data_type, Decimal32(_, 0) | Decimal64(_, 0) | Decimal128(_, 0) | Decimal256(_, 0))
}

/// Converts values to text or integers. pandas stores an integer column that has nulls as floats, with NaN for null.
pub(super) fn as_words(values: &ArrayRef) -> Result<ArrayRef> {
    if *values.data_type() == DataType::Boolean {
        return Ok(cast(values, &DataType::Int64)?);
    }
    if is_whole_decimal(values.data_type()) {
        let integers = cast(values, &DataType::Int64)?;
        return match (0..values.len()).find(|&row| integers.is_null(row) && values.is_valid(row)) {
            Some(row) => {
                Err(error!(Value, "a vocabulary's integers must fit int64; cast the column to VARCHAR with compute")
                    .at_row(row as u64))
            }
            None => Ok(integers),
        };
    }
    if !values.data_type().is_floating() {
        return Ok(values.clone());
    }
    let floats = cast(&without_nan(values)?, &DataType::Float64)?;
    let is_whole = |value: &f64| value.fract() == 0.0 && value.abs() <= (1u64 << f64::MANTISSA_DIGITS) as f64;
    let mut valid = floats.as_primitive::<Float64Type>().iter().zip(0..).filter_map(|(value, row)| Some((value?, row)));
    match valid.find(|(value, _)| !is_whole(value)) {
        Some((value, row)) => Err(error!(Type, "a vocabulary is for text or integers, found {value}").at_row(row)),
        None => Ok(cast(&floats, &DataType::Int64)?),
    }
}

/// These methods require a vocabulary whose values are known.
impl Vocabulary {
    fn index(&self) -> &Numbering {
        self.values.as_ref().expect("its values have been found").index()
    }

    pub(in crate::dataset) fn listed_code(&self, word: &Word) -> Option<i64> {
        Some(i64::from(self.reserved) + i64::from(word.with_key(|key| self.index().find(Some(key)))?))
    }

    fn other_code(&self, key: &[u8]) -> Option<i64> {
        if self.buckets == 0 {
            return self.unknown;
        }
        Some(i64::from(self.reserved) + self.index().len() as i64 + bucket_of(key, self.buckets))
    }

    pub(super) fn code_of(&self, word: &Word) -> Result<i64> {
        self.check_kind(word)?;
        self.listed_code(word).or_else(|| word.with_key(|key| self.other_code(key))).ok_or_else(|| not_listed(word))
    }

    fn check_kind(&self, word: &Word) -> Result<()> {
        match self.values().and_then(<[Word]>::first).filter(|first| first.is_text() != word.is_text()) {
            Some(first) => Err(error!(Type, "expected a value such as {first}, found {word}")),
            None => Ok(()),
        }
    }

    /// The codes of a vocabulary that has only hash buckets, which needs no lookup.
    fn hashed(&self, values: &ArrayRef) -> Result<ScalarBuffer<i64>> {
        let of_null = self.unknown.unwrap_or(0);
        let columns = std::slice::from_ref(values);
        if let Some(encoded) = only_dictionary(columns).filter(|own| own.values().len() < values.len()) {
            let of_entries = self.hashed(encoded.values())?;
            let code = |key: Option<u32>| key.map_or(of_null, |key| of_entries[key as usize]);
            return written(values.len(), |codes| {
                codes.iter_mut().zip(encoded.keys()).for_each(|(out, key)| *out = code(key))
            });
        }
        let code = |key: &[u8]| i64::from(self.reserved) + bucket_of(key, self.buckets);
        let mut outcome = Ok(());
        let codes = written(values.len(), |codes: &mut [i64]| {
            if let Some(texts) = values.as_string_opt::<i32>() {
                let ends = texts.offsets().windows(2);
                let keys = ends.map(|ends| &texts.value_data()[ends[0] as usize..ends[1] as usize]);
                codes.iter_mut().zip(keys).for_each(|(out, key)| *out = code(key));
                texts
                    .nulls()
                    .iter()
                    .for_each(|nulls| (!nulls.inner()).set_indices().for_each(|row| codes[row] = of_null));
                return;
            }
            let mut codes = codes.iter_mut();
            outcome = for_each_block(columns, values.len(), &mut |keys| {
                keys.iter().zip(&mut codes).for_each(|(key, out)| *out = key.map_or(of_null, code));
            });
        });
        outcome.and(codes)
    }

    /// An error's row is the index in `values`.
    pub(in crate::dataset) fn codes(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let values = as_words(values)?;
        if self.buckets > 0 && self.values().is_some_and(<[Word]>::is_empty) {
            let nulls = values.logical_nulls().filter(|_| self.unknown.is_none());
            return Ok(Arc::new(Int64Array::new(self.hashed(&values)?, nulls)));
        }
        let columns = std::slice::from_ref(&values);
        let is_text = is_text(&values);
        let is_same_type = self.values().and_then(<[Word]>::first).is_none_or(|first| first.is_text() == is_text);
        let numbers =
            if is_same_type { self.index().find_rows(columns, values.len())? } else { vec![NONE; values.len()] };
        let mut problem = None;
        let mut outcome = Ok(());
        let codes = written(values.len(), |codes: &mut [i64]| {
            codes
                .iter_mut()
                .zip(&numbers)
                .for_each(|(code, &number)| *code = i64::from(self.reserved) + i64::from(number));
            if !numbers.contains(&NONE) {
                return;
            }
            let mut rows = 0..values.len();
            outcome = for_each_block(columns, values.len(), &mut |keys| {
                for (&key, row) in keys.iter().zip(&mut rows).filter(|(_, row)| numbers[*row] == NONE) {
                    let code = key
                        .map_or(Some(self.unknown.unwrap_or(0)), |key| self.other_code(key).filter(|_| is_same_type));
                    if code.is_none() && problem.is_none() {
                        let word = Word::of_key(key.unwrap_or_default(), is_text);
                        problem = self.code_of(&word).err().map(|error| error.at_row(row as u64));
                    }
                    codes[row] = code.unwrap_or(0);
                }
            });
        })?;
        problem.map_or(outcome, Err)?;
        let nulls = values.logical_nulls().filter(|_| self.unknown.is_none());
        Ok(Arc::new(Int64Array::new(codes, nulls)))
    }

    /// The value of each code, as `word_type`: large text, `bool`, `uint64` or `int64`.
    pub(in crate::dataset) fn words(&self, codes: &ArrayRef, word_type: &DataType) -> Result<ArrayRef> {
        let codes = cast(codes, &DataType::Int64)?;
        let words = codes.as_primitive::<Int64Type>().iter().map(|code| self.decode(code?));
        let integer = |word: Option<&Word>| if let Some(&Word::Int(value)) = word { Some(value) } else { None };
        Ok(match word_type {
            DataType::Boolean => Arc::new(words.map(|word| Some(integer(word)? != 0)).collect::<BooleanArray>()),
            DataType::Int64 => Arc::new(words.map(|word| integer(word)?.try_into().ok()).collect::<Int64Array>()),
            DataType::UInt64 => Arc::new(words.map(|word| integer(word)?.try_into().ok()).collect::<UInt64Array>()),
            _ => {
                let texts = words.map(|word| if let Some(Word::Text(text)) = word { Some(text) } else { None });
                Arc::new(texts.collect::<LargeStringArray>())
            }
        })
    }
}
