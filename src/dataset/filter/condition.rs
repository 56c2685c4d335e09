//! A typed condition: what it gives for rows, and what it could give for a section's statistics.

use std::cmp::Ordering::{Equal, Greater, Less};
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::length::length;
use arrow::compute::{and_kleene, cast, is_null, not, or_kleene};
use arrow::datatypes::UInt32Type;
use arrow::util::display::array_value_to_string;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, Int64Array, RecordBatch};
use arrow_schema::DataType;

use super::categories::Categories;
use super::chronology::SpelledTime;
use super::compare::Comparison;
use super::members::Members;
use crate::column::Names;
use crate::dataset::nested::{ListLevel, column};
use crate::error::{Error, Result};
use crate::source::{Statistics, conform_array};

/// A column with one value a row, or the length of one.
#[derive(Clone)]
pub(super) struct Operand {
    pub path: Names,
    pub length: bool,
    pub data_type: DataType,
}

impl Operand {
    pub fn blame(&self, error: Error) -> Error {
        error.in_column(self.path.join("."))
    }

    fn values(&self, chunk: &RecordBatch) -> Result<ArrayRef> {
        let stored = column(chunk, &self.path)?;
        match stored.data_type() {
            DataType::Dictionary(_, plain) => self.of(conform_array(&stored, plain, "")?),
            _ => self.of(stored),
        }
    }

    /// What `test` gives for each row. Each entry of a dictionary is tested once.
    fn test(&self, chunk: &RecordBatch, test: impl Fn(&ArrayRef) -> Result<BooleanArray>) -> Result<BooleanArray> {
        let stored = column(chunk, &self.path)?;
        // An error names a row, so it is left to the rows.
        if let Some(dictionary) = stored.as_any_dictionary_opt()
            && dictionary.values().len() <= 4 * stored.len()
            && let Ok(met) = test(&self.of(dictionary.values().clone())?)
        {
            let met: Vec<bool> = met.values().iter().collect();
            let keys = cast(dictionary.keys(), &DataType::UInt32)?;
            let keys: &[u32] = keys.as_primitive::<UInt32Type>().values();
            let rows = BooleanBuffer::collect_bool(keys.len(), |row| *met.get(keys[row] as usize).unwrap_or(&false));
            return Ok(BooleanArray::new(rows, stored.logical_nulls()));
        }
        test(&self.values(chunk)?)
    }

    /// The column's `values`, or their lengths.
    fn of(&self, values: ArrayRef) -> Result<ArrayRef> {
        if !self.length {
            return Ok(values);
        }
        let lengths: Vec<i64> = match ListLevel::of(&values) {
            Some(level) => level.lengths().map(|length| length as i64).collect(),
            None if values.data_type().is_binary() => return Ok(cast(&length(&values)?, &DataType::Int64)?),
            None => {
                let texts = cast(&values, &DataType::Utf8View)?;
                texts.as_string_view().iter().map(|text| text.map_or(0, |text| text.chars().count() as i64)).collect()
            }
        };
        Ok(Arc::new(Int64Array::new(lengths.into(), values.logical_nulls())))
    }
}

/// A condition in SQL's logic, where null is a third value.
#[derive(Clone)]
pub(super) enum Condition {
    Constant(Option<bool>),
    Not(Box<Condition>),
    All(Vec<Condition>),
    Any(Vec<Condition>),
    IsNull(Operand),
    /// With one value of the operand's own type.
    Compare(Operand, Comparison, ArrayRef),
    /// As `Compare`, where the operand is text and the value spells a time.
    Chronological(Operand, Comparison, ArrayRef, SpelledTime),
    Pair(Operand, Comparison, Operand),
    /// As `Pair`, by the order of their categories.
    RankedPair(Operand, Comparison, Operand, Arc<Categories>),
    Among(Operand, Arc<Members>),
}

/// The values that a condition may take on some rows.
#[derive(Clone, Copy)]
pub(super) struct Outcomes {
    pub yes: bool,
    pub no: bool,
    pub null: bool,
}

impl Outcomes {
    const UNKNOWN: Self = Self { yes: true, no: true, null: true };

    fn only(value: Option<bool>) -> Self {
        Self { yes: value == Some(true), no: value == Some(false), null: value.is_none() }
    }

    fn not(self) -> Self {
        Self { yes: self.no, no: self.yes, ..self }
    }

    fn and(self, other: Self) -> Self {
        let null = (self.null && (other.yes || other.null)) || (other.null && self.yes);
        Self { yes: self.yes && other.yes, no: self.no || other.no, null }
    }
}

impl Condition {
    pub fn evaluate(&self, chunk: &RecordBatch) -> Result<BooleanArray> {
        let constant = |value| BooleanArray::new(BooleanBuffer::collect_bool(chunk.num_rows(), |_| value), None);
        match self {
            Self::Constant(value) => Ok(value.map_or_else(|| BooleanArray::new_null(chunk.num_rows()), constant)),
            Self::Not(inner) => Ok(not(&inner.evaluate(chunk)?)?),
            Self::All(parts) => {
                parts.iter().try_fold(constant(true), |all, part| Ok(and_kleene(&all, &part.evaluate(chunk)?)?))
            }
            Self::Any(parts) => {
                parts.iter().try_fold(constant(false), |any, part| Ok(or_kleene(&any, &part.evaluate(chunk)?)?))
            }
            Self::IsNull(operand) => Ok(is_null(&column(chunk, &operand.path)?)?),
            Self::Compare(operand, how, value) => operand.test(chunk, |values| how.with_value(values, value)),
            Self::Chronological(operand, how, _, time) => {
                operand.test(chunk, |texts| time.compare(texts, *how).map_err(|error| operand.blame(error)))
            }
            Self::Pair(left, how, right) => how.with_column(&left.values(chunk)?, &right.values(chunk)?),
            Self::RankedPair(left, how, right, categories) => how
                .with_column(&categories.ranks_of(&left.values(chunk)?)?, &categories.ranks_of(&right.values(chunk)?)?),
            Self::Among(operand, members) => operand.test(chunk, |values| members.contains(values)),
        }
    }

    /// What it may give in a section of `rows` rows.
    pub fn foresee(&self, rows: u64, statistics: &dyn Fn(&[String]) -> Statistics) -> Outcomes {
        let foresee = |part: &Self| part.foresee(rows, statistics);
        let operand = match self {
            Self::Constant(value) => return Outcomes::only(*value),
            Self::Not(inner) => return foresee(inner).not(),
            Self::All(parts) => return parts.iter().map(foresee).fold(Outcomes::only(Some(true)), Outcomes::and),
            Self::Any(parts) => {
                return parts
                    .iter()
                    .map(|part| foresee(part).not())
                    .fold(Outcomes::only(Some(true)), Outcomes::and)
                    .not();
            }
            Self::IsNull(operand)
            | Self::Compare(operand, ..)
            | Self::Chronological(operand, ..)
            | Self::Among(operand, _)
                if !operand.length && !operand.data_type.is_nested() =>
            {
                operand
            }
            _ => return Outcomes::UNKNOWN,
        };
        let known = statistics(&operand.path);
        let (some_null, some_value) = (known.nulls != Some(0), known.nulls != Some(rows));
        if let Self::IsNull(_) = self {
            return Outcomes { yes: some_null, no: some_value, null: false };
        }
        let (yes, no) = self.foresee_values(operand, known).unwrap_or((true, true));
        Outcomes { yes: yes && some_value, no: no && some_value, null: some_null }
    }

    /// Whether values between the bounds may make it true, and false. None if there are no sound bounds.
    fn foresee_values(&self, operand: &Operand, known: Statistics) -> Option<(bool, bool)> {
        let holds =
            |left: &ArrayRef, how: Comparison, right: &ArrayRef| Some(how.with_value(left, right).ok()?.value(0));
        let bound = |value: Option<ArrayRef>| {
            cast(&value?, &operand.data_type).ok().filter(|value| value.len() == 1 && value.is_valid(0))
        };
        let (min, max) = (bound(known.min)?, bound(known.max)?);
        holds(&min, Comparison::AT_MOST, &max).filter(|&sound| sound)?;
        // The bounds say nothing of NaN.
        let may_be_nan = operand.data_type.is_floating();
        match self {
            Self::Chronological(_, how, _, time) if holds(&min, Comparison::EQUAL, &max)? => {
                time.compare(&min, *how).ok().map(|met| (met.value(0), !met.value(0)))
            }
            Self::Chronological(_, how, _, time) => {
                let [min, max] = [min, max].map(|bound| array_value_to_string(&bound, 0).ok());
                let met = how.accepts(Some(time.order_between(&min?, &max?)?));
                Some((met, !met))
            }
            Self::Compare(_, how, value) => {
                let orders = [
                    (Some(Less), holds(&min, Comparison::BELOW, value)?),
                    (
                        Some(Equal),
                        holds(&min, Comparison::AT_MOST, value)? && holds(&max, Comparison::AT_LEAST, value)?,
                    ),
                    (Some(Greater), holds(value, Comparison::BELOW, &max)?),
                    (None, may_be_nan),
                ];
                let may_give =
                    |outcome| orders.iter().any(|&(order, possible)| possible && how.accepts(order) == outcome);
                Some((may_give(true), may_give(false)))
            }
            Self::Among(_, members) => {
                let (low, high) = (members.search(&min).ok()?[0], members.search(&max).ok()?[0]);
                let one_member = low.is_ok() && holds(&min, Comparison::EQUAL, &max)? && !may_be_nan;
                Some((low.is_ok() || low != high, !one_member))
            }
            _ => None,
        }
    }
}
