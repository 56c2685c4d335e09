//! Matches a key column of one dataset with the other's, whose name, type and codes may differ.

use std::sync::Arc;

use arrow::compute::kernels::cmp::neq;
use arrow::compute::{cast, nullif};
use arrow::datatypes::{Float64Type, Int64Type};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, Int64Array};
use arrow_schema::{DataType, Field, Fields, TimeUnit};

use crate::column::{ColumnPath, Names, field_at, innermost};
use crate::dataset::Dataset;
use crate::dataset::expression::is_instant;
use crate::dataset::keys::for_each_block;
use crate::dataset::nested::lifted_at;
use crate::dataset::time::{Clock, TextTimes, mixed_zones};
use crate::dataset::vocabulary::{Coding, Word};
use crate::error::{Result, error};
use crate::source::{conform_array, widen_fields};
use crate::type_name::type_name;

/// One column of the key.
pub(super) struct JoinKey {
    /// The column's path in the other dataset.
    pub theirs: Names,
    /// A type that can represent the keys of both datasets.
    pub data_type: DataType,
    /// The vocabulary of each side. Equal codes may mean different values.
    pub codings: [Option<Arc<Coding>>; 2],
    /// Whether either side has dates, which are in the zone of the other side's times.
    has_dates: bool,
    /// Whether either side has text, whose times may be finer than the common type.
    pub has_text: bool,
}

impl JoinKey {
    pub fn new(data: &Dataset, other: &Dataset, path: &Names) -> Result<Self> {
        // A nested field is matched by its last name if the other dataset has no such path.
        let names = [path.join("."), path[path.len() - 1].clone()].map(ColumnPath::from);
        let theirs =
            other.scalars(&names[..1], "join's on").or_else(|error| other.scalars(&names[1..], "").map_err(|_| error));
        let theirs =
            theirs.map_err(|error| error.reworded(|message| format!("in the other dataset, {message}")))?.remove(0);
        let ours = innermost(lifted_at(data.info().schema.fields(), path).data_type()).clone();
        let own_type = field_at(other.info().schema.fields(), &theirs).expect("the path is resolved").data_type();
        let coding = |of: &Dataset, path: &Names| of.info().coding(path).cloned();
        let mut codings = [coding(data, path), coding(other, &theirs)];
        // Class names are used only if the other side has text.
        let is_encoded_text = |coding: &Arc<Coding>| !coding.is_labels && coding.word_type.is_string();
        if !ours.is_string() && !own_type.is_string() && !codings.iter().flatten().any(is_encoded_text) {
            codings = codings.map(|coding| coding.filter(|coding| !coding.is_labels));
        }
        check_encoded_types(&codings, [&ours, own_type])?;
        for pair in [(&ours, own_type), (own_type, &ours)] {
            if let (zoned @ DataType::Timestamp(_, Some(_)), DataType::Timestamp(_, None)) = pair {
                return Err(mixed_zones(&type_name(zoned)));
            }
        }
        let data_type = match &codings {
            [Some(_), _] => DataType::Int64,
            [None, Some(_)] if ours.is_string() => DataType::LargeUtf8,
            [None, Some(_)] => DataType::Int64,
            [None, None] => {
                let [our_fields, their_fields] = [comparable_type(&ours, own_type), comparable_type(own_type, &ours)]
                    .map(|own| Fields::from(vec![Field::new("key", own, true)]));
                let mismatch = |_| {
                    let [ours, theirs] = [&ours, own_type].map(type_name);
                    error!(
                        Type,
                        "join cannot match {ours} with the other dataset's {theirs}; spec= can make them agree"
                    )
                };
                widen_fields(&our_fields, &their_fields).map_err(mismatch)?[0].data_type().clone()
            }
        };
        let has_dates = [&ours, own_type].iter().any(|own| matches!(own, DataType::Date32 | DataType::Date64));
        let has_text = ours.is_string() || own_type.is_string();
        Ok(Self { theirs, data_type, codings, has_dates, has_text })
    }

    /// Converts either dataset's keys to the common type. A time that does not fit it, such as the year 9999 in
    /// nanoseconds, equals no time of the other side and becomes null.
    pub fn conform(&self, keys: &ArrayRef, day_first: Option<bool>) -> Result<ArrayRef> {
        let keys = self.conform_except_unit(keys, day_first)?;
        if *keys.data_type() == self.data_type {
            return Ok(keys);
        }
        let conformed = cast(&keys, &self.data_type)?;
        if !matches!(keys.data_type(), DataType::Timestamp(TimeUnit::Nanosecond, _)) {
            return Ok(conformed);
        }
        let is_rounded = neq(&cast(&conformed, keys.data_type())?, &keys)?;
        Ok(nullif(&conformed, &is_rounded)?)
    }

    /// Like [`Self::conform`], but a timestamp may have another unit than the common type, so that it stays exact.
    /// A date becomes its midnight in the other side's zone.
    ///
    /// If `day_first` is none, the order of day and month in text is inferred from `keys` alone.
    pub fn conform_except_unit(&self, keys: &ArrayRef, day_first: Option<bool>) -> Result<ArrayRef> {
        match (keys.data_type(), &self.data_type) {
            (text, to) if text.is_string() && is_instant(to) => {
                let format = TextTimes { day_first, ..TextTimes::compared_with(to) };
                format.parse_exactly(keys, self.has_dates)
            }
            (DataType::Date32 | DataType::Date64, DataType::Timestamp(_, zone @ Some(_))) => {
                Clock::of(&DataType::Timestamp(TimeUnit::Second, zone.clone()))?.midnights(keys)
            }
            (DataType::Date32, DataType::Timestamp(..)) => {
                Ok(cast(keys, &DataType::Timestamp(TimeUnit::Second, None))?)
            }
            (DataType::Date64, DataType::Timestamp(..)) => {
                Ok(cast(keys, &DataType::Timestamp(TimeUnit::Millisecond, None))?)
            }
            (DataType::Timestamp(..), DataType::Timestamp(..)) => Ok(keys.clone()),
            _ if self.codings[1].is_some() => conform_array(&as_integers(keys)?, &self.data_type, ""),
            _ => conform_array(keys, &self.data_type, ""),
        }
    }

    /// Whether `row` of our conformed `keys` may lack a match only because its code represents many values.
    pub fn hides_value(&self, keys: &ArrayRef, row: usize) -> bool {
        let [ours, theirs] = self.codings.each_ref().map(|own| own.as_ref().filter(|own| !own.declared.is_lossless()));
        let code = keys.as_primitive_opt::<Int64Type>().map(|codes| codes.value(row));
        let has_no_value = |coding: &Arc<Coding>| {
            coding.vocabulary().is_ok_and(|all| code.and_then(|code| all.decode(code)).is_none())
        };
        keys.is_valid(row) && (theirs.is_some() || ours.is_some_and(has_no_value))
    }

    /// Converts the other dataset's keys to our encoding. A key that has no code in our vocabulary becomes null.
    pub fn translate(&self, keys: &ArrayRef) -> Result<ArrayRef> {
        if self.codings.iter().all(Option::is_none) {
            return self.conform(keys, None);
        }
        let mut words: Vec<Option<Word>> = Vec::with_capacity(keys.len());
        match &self.codings[1] {
            Some(theirs) => {
                let vocabulary = theirs.vocabulary()?;
                let codes = cast(keys, &DataType::Int64)?;
                words.extend(codes.as_primitive::<Int64Type>().iter().map(|code| vocabulary.decode(code?).cloned()));
            }
            None => for_each_block(&[as_integers(keys)?], keys.len(), &mut |block| {
                words.extend(block.iter().map(|key| Some(Word::of_key((*key)?, keys.data_type().is_string()))));
            })?,
        }
        let ours = self.codings[0].as_ref().map(|ours| ours.vocabulary()).transpose()?;
        if self.data_type.is_string() {
            let text = |word: Option<Word>| if let Some(Word::Text(text)) = word { Some(text) } else { None };
            return Ok(Arc::new(words.into_iter().map(text).collect::<arrow_array::LargeStringArray>()));
        }
        let number = |word: &Option<Word>| match (word.as_ref()?, ours) {
            (word, Some(vocabulary)) => vocabulary.listed_code(word),
            (Word::Int(value), None) => i64::try_from(*value).ok(),
            (_, None) => None,
        };
        Ok(Arc::new(words.iter().map(number).collect::<Int64Array>()))
    }
}

/// The type to convert `own` to for matching with `other`: text becomes timestamps, dates take the other's zone, and
/// integers become decimals if no integer type can represent both sides.
fn comparable_type(own: &DataType, other: &DataType) -> DataType {
    const ANY_INTEGER: DataType = DataType::Decimal128(20, 0);
    match (own, other) {
        (DataType::UInt64, signed) | (signed, DataType::UInt64) if signed.is_signed_integer() => ANY_INTEGER,
        _ if own.is_integer() && other.is_decimal() => ANY_INTEGER,
        (DataType::Date32 | DataType::Date64, DataType::Timestamp(_, Some(_))) => other.clone(),
        (text, DataType::Timestamp(_, zone)) if text.is_string() => {
            DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
        }
        (text, dates) if text.is_string() && is_instant(dates) => DataType::Timestamp(TimeUnit::Microsecond, None),
        _ => own.clone(),
    }
}

/// Rejects an encoded key whose values can never equal the other side's, such as text and numbers.
fn check_encoded_types(codings: &[Option<Arc<Coding>>; 2], stored: [&DataType; 2]) -> Result<()> {
    // A vocabulary with only hash buckets may not know the type of its values.
    let has_no_values = |coding: &Arc<Coding>| coding.declared.values().is_some_and(<[Word]>::is_empty);
    if codings.iter().all(Option::is_none) || codings.iter().flatten().any(has_no_values) {
        return Ok(());
    }
    let types = [0, 1].map(|side| codings[side].as_ref().map_or(stored[side], |coding| &coding.word_type));
    let are_numbers = types.iter().all(|own| own.is_numeric() || **own == DataType::Boolean);
    if are_numbers || types.iter().all(|own| own.is_string()) || types.iter().any(|own| own.is_null()) {
        return Ok(());
    }
    let [ours, theirs] = types.map(type_name);
    Err(error!(
        Type,
        "join cannot match {ours} with the other dataset's {theirs}; make them agree with spec= before encoding"
    ))
}

/// Converts floats, decimals and bools to the integers that a vocabulary stores. Any other number becomes null.
fn as_integers(keys: &ArrayRef) -> Result<ArrayRef> {
    match keys.data_type() {
        DataType::Boolean => Ok(cast(keys, &DataType::Int64)?),
        own if own.is_floating() || own.is_decimal() => {
            let integers = cast(keys, &DataType::Int64)?;
            // Arrow's comparison tells -0.0 from 0.0, so floats are checked by their fraction.
            let is_fraction = if own.is_floating() {
                let floats = cast(keys, &DataType::Float64)?;
                BooleanArray::from_unary(floats.as_primitive::<Float64Type>(), |value| value.fract() != 0.0)
            } else {
                neq(&cast(&integers, own)?, keys)?
            };
            Ok(nullif(&integers, &is_fraction)?)
        }
        _ => Ok(keys.clone()),
    }
}
