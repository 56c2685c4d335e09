//! A typed condition, evaluated on rows or on a section's statistics.

use std::cmp::Ordering::{Equal, Greater, Less};
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use arrow::compute::{and_kleene, cast, is_null, not, or_kleene};
use arrow::datatypes::UInt32Type;
use arrow::util::display::array_value_to_string;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray};
use arrow_schema::DataType;

use super::categories::Categories;
use super::chronology::TimeLiteral;
use super::compare::Comparison;
use super::members::Members;
use super::operand::{Operand, Rows};
use crate::error::Result;
use crate::source::Statistics;

impl Operand {
    /// The result of `test` for each row. Each entry of a dictionary is tested once.
    fn test(&self, rows: &Rows, test: impl Fn(&ArrayRef) -> Result<BooleanArray>) -> Result<BooleanArray> {
        let stored = self.encoded(rows)?;
        let Some(dictionary) = stored.as_any_dictionary_opt() else { return test(&stored) };
        // On an error, fall back to the rows, so that the error can name one.
        if dictionary.values().len() <= 4 * stored.len()
            && let Ok(met) = test(dictionary.values())
        {
            let met: Vec<bool> = met.values().iter().collect();
            let keys = cast(dictionary.keys(), &DataType::UInt32)?;
            let keys: &[u32] = keys.as_primitive::<UInt32Type>().values();
            let rows = BooleanBuffer::collect_bool(keys.len(), |row| *met.get(keys[row] as usize).unwrap_or(&false));
            return Ok(BooleanArray::new(rows, stored.logical_nulls()));
        }
        test(&self.evaluate(rows)?)
    }
}

/// The rows that are true, and not null.
pub(super) fn is_true(met: &BooleanArray) -> BooleanBuffer {
    met.nulls().map_or_else(|| met.values().clone(), |nulls| met.values() & nulls.inner())
}

/// A condition in SQL's three-valued logic.
#[derive(Clone)]
#[expect(private_interfaces, reason = "only this module looks inside")]
pub(in crate::dataset) enum Condition {
    Constant(Option<bool>),
    Not(Box<Condition>),
    All(Vec<Condition>),
    Any(Vec<Condition>),
    IsNull(Operand),
    /// A comparison with a scalar of the operand's type.
    Compare(Operand, Comparison, ArrayRef),
    /// As `Compare`, where the operand is text and the value parses as a time.
    Chronological(Operand, Comparison, ArrayRef, TimeLiteral),
    Pair(Operand, Comparison, Operand),
    /// As `Pair`, for ordered categoricals.
    RankedPair(Operand, Comparison, Operand, Arc<Categories>),
    In(Operand, Arc<Members>),
}

/// The values that a condition may take on some rows.
#[derive(Clone, Copy)]
pub(in crate::dataset) struct Outcomes {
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
    /// The rows for which the condition is true.
    pub fn met(&self, rows: &Rows) -> Result<BooleanBuffer> {
        Ok(is_true(&self.evaluate(rows)?))
    }

    pub(super) fn evaluate(&self, rows: &Rows) -> Result<BooleanArray> {
        match self {
            Self::Constant(None) => Ok(BooleanArray::new_null(rows.len)),
            Self::Constant(Some(value)) => Ok(BooleanBuffer::collect_bool(rows.len, |_| *value).into()),
            Self::Not(inner) => Ok(not(&inner.evaluate(rows)?)?),
            Self::All(parts) => Self::join(parts, false, rows),
            Self::Any(parts) => Self::join(parts, true, rows),
            Self::IsNull(operand) => Ok(is_null(&operand.encoded(rows)?)?),
            Self::Compare(operand, how, value) => operand.test(rows, |values| how.with_value(values, value)),
            Self::Chronological(operand, how, _, time) => {
                operand.test(rows, |texts| time.compare(texts, *how).map_err(|error| operand.add_column_name(error)))
            }
            Self::Pair(left, how, right) => how.with_column(&left.evaluate(rows)?, &right.evaluate(rows)?),
            Self::RankedPair(left, how, right, categories) => {
                let ranks = |operand: &Operand| categories.ranks_of(&operand.evaluate(rows)?);
                how.with_column(&ranks(left)?, &ranks(right)?)
            }
            Self::In(operand, members) => operand.test(rows, |values| members.contains(values)),
        }
    }

    /// OR if `deciding` is true, otherwise AND.
    /// Short-circuits: a row that is already decided raises no error in a later operand.
    fn join(parts: &[Self], deciding: bool, rows: &Rows) -> Result<BooleanArray> {
        let join = if deciding { or_kleene } else { and_kleene };
        let mut joined = Self::Constant(Some(!deciding)).evaluate(rows)?;
        for part in parts {
            let own = match part.computes() {
                true if deciding => part.evaluate(&rows.restricted_to(&!&is_true(&joined)))?,
                true => part.evaluate(&rows.restricted_to(&!&is_true(&not(&joined)?)))?,
                false => part.evaluate(rows)?,
            };
            joined = join(&joined, &own)?;
        }
        Ok(joined)
    }

    fn computes(&self) -> bool {
        match self {
            Self::Constant(_) => false,
            Self::Not(inner) => inner.computes(),
            Self::All(parts) | Self::Any(parts) => parts.iter().any(Self::computes),
            Self::Pair(left, _, right) | Self::RankedPair(left, _, right, _) => {
                left.is_computed() || right.is_computed()
            }
            Self::IsNull(own) | Self::Compare(own, ..) | Self::Chronological(own, ..) | Self::In(own, _) => {
                own.is_computed()
            }
        }
    }

    /// The possible results in a section of `rows` rows.
    pub fn possible_outcomes(&self, rows: u64, statistics: &dyn Fn(&[String]) -> Statistics) -> Outcomes {
        let possible_outcomes = |part: &Self| part.possible_outcomes(rows, statistics);
        let (operand, path) = match self {
            Self::Constant(value) => return Outcomes::only(*value),
            Self::Not(inner) => return possible_outcomes(inner).not(),
            Self::All(parts) => {
                return parts.iter().map(possible_outcomes).fold(Outcomes::only(Some(true)), Outcomes::and);
            }
            Self::Any(parts) => {
                return parts
                    .iter()
                    .map(|part| possible_outcomes(part).not())
                    .fold(Outcomes::only(Some(true)), Outcomes::and)
                    .not();
            }
            Self::IsNull(operand)
            | Self::Compare(operand, ..)
            | Self::Chronological(operand, ..)
            | Self::In(operand, _)
                if let Some(path) = operand.stored_path().filter(|_| !operand.data_type.is_nested()) =>
            {
                (operand, path)
            }
            _ => return Outcomes::UNKNOWN,
        };
        let known = statistics(path);
        let some_null = known.nulls != Some(0);
        let some_value = known.nulls != Some(rows);
        if let Self::IsNull(_) = self {
            return Outcomes { yes: some_null, no: some_value, null: false };
        }
        let (yes, no) = self.possible_values(operand, known).unwrap_or((true, true));
        Outcomes { yes: yes && some_value, no: no && some_value, null: some_null }
    }

    /// Whether values between the bounds can make the condition true, and false. `None` if the bounds are not usable.
    fn possible_values(&self, operand: &Operand, known: Statistics) -> Option<(bool, bool)> {
        let holds =
            |left: &ArrayRef, how: Comparison, right: &ArrayRef| Some(how.with_value(left, right).ok()?.value(0));
        let bound = |value: Option<ArrayRef>| {
            cast(&value?, &operand.data_type).ok().filter(|value| value.len() == 1 && value.is_valid(0))
        };
        let min = bound(known.min)?;
        let max = bound(known.max)?;
        holds(&min, Comparison::AT_MOST, &max).filter(|&is_ordered| is_ordered)?;
        // Min and max statistics ignore NaN.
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
            Self::In(_, members) => {
                let low = members.search(&min).ok()?[0];
                let high = members.search(&max).ok()?[0];
                let one_member = low.is_ok() && holds(&min, Comparison::EQUAL, &max)? && !may_be_nan;
                Some((low.is_ok() || low != high, !one_member))
            }
            _ => None,
        }
    }
}
