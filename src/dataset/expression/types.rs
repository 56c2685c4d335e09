//! The types of literals, and type coercion by DuckDB's rules.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Decimal128Array, Float64Array, LargeStringArray, new_null_array};
use arrow_schema::DataType::{self, *};

use super::cast::{cast_value, converted};
use super::literal::Literal;
use super::operand::Operand;
use crate::error::{Error, Result, error};
use crate::type_name::type_name;

/// The precision of decimal arithmetic.
pub(super) const DIGITS: u8 = 38;
/// A decimal with a larger scale is treated as a float.
pub(super) const MAX_SCALE: i8 = 18;

/// An operand, or a literal whose type depends on its context.
#[derive(Clone)]
pub(super) enum Term {
    Typed(Operand),
    Literal(Literal),
}

impl Term {
    /// The term's type without any context.
    pub fn data_type(&self) -> Result<DataType> {
        match self {
            Self::Typed(operand) => Ok(operand.data_type.clone()),
            Self::Literal(literal) => Ok(literal.value()?.data_type().clone()),
        }
    }

    pub fn operand(self) -> Result<Operand> {
        match self {
            Self::Typed(operand) => Ok(operand),
            Self::Literal(literal) => Ok(Operand::constant(literal.value()?)),
        }
    }

    /// Casts the term. A literal that does not fit is an error now, and a column's value when it is read.
    pub fn into_type(self, to: &DataType) -> Result<Operand> {
        match self {
            Self::Typed(operand) => converted(operand, to, false),
            Self::Literal(literal) => Ok(Operand::constant(cast_value(&literal.value()?, to)?)),
        }
    }

    pub fn add_column_name(&self, error: Error) -> Error {
        if let Self::Typed(operand) = self { operand.add_column_name(error) } else { error }
    }

    /// Rejects the term as an argument of `function`, unless it is null or its type `fits`.
    pub fn check(&self, function: &str, expected: &str, fits: fn(&DataType) -> bool) -> Result<()> {
        let found = self.data_type()?;
        if found.is_null() || fits(&found) {
            return Ok(());
        }
        let found = type_name(&found);
        Err(self.add_column_name(error!(
            Type,
            "expects {expected} for {function}, found {found}; CAST(x AS type) converts"
        )))
    }
}

impl Literal {
    /// The literal's value in its default type.
    fn value(&self) -> Result<ArrayRef> {
        Ok(match self {
            Self::Null => new_null_array(&Null, 1),
            Self::Bool(value) => Arc::new(BooleanArray::from(vec![*value])),
            Self::Text(text) => Arc::new(LargeStringArray::from(vec![text.as_str()])),
            Self::Number(digits) => return number(digits),
        })
    }
}

fn number(digits: &str) -> Result<ArrayRef> {
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let exact = format!("{whole}{fraction}").parse::<i128>().ok();
    let exact = exact.filter(|value| value.unsigned_abs() < 10u128.pow(DIGITS.into()));
    let Some(value) = exact.filter(|_| fraction.len() <= MAX_SCALE as usize) else {
        let float = digits.parse::<f64>().map_err(|_| error!(Value, "cannot read the number {digits}"))?;
        return Ok(Arc::new(Float64Array::from(vec![float])));
    };
    let decimal = Decimal128Array::from(vec![value]).with_precision_and_scale(DIGITS, fraction.len() as i8)?;
    let decimal: ArrayRef = Arc::new(decimal);
    let integer = [Int32, Int64, UInt64].iter().find_map(|integer| cast_value(&decimal, integer).ok());
    Ok(integer.filter(|_| !digits.contains('.')).unwrap_or(decimal))
}

/// The type that kernels use for values of `data_type`.
pub(super) fn working_type(data_type: &DataType) -> DataType {
    match *data_type {
        Float16 => Float32,
        Utf8 => LargeUtf8,
        Date64 => Date32,
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) if (0..=MAX_SCALE).contains(&scale) => {
            Decimal128(DIGITS, scale)
        }
        Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => Float64,
        _ => data_type.clone(),
    }
}

/// The operation that needs a common type. Signed and unsigned integers are promoted differently for each.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Coercion {
    Arithmetic,
    Choice,
}

/// The type that can represent all `terms`. An integer or text literal adopts the type of the other terms if it fits.
pub(super) fn common_type(terms: &[Term], coercion: Coercion, function: &str) -> Result<DataType> {
    let adapts = |term: &&Term| matches!(term, Term::Literal(Literal::Number(_) | Literal::Text(_)));
    let is_text = |term: &&Term| matches!(term, Term::Literal(Literal::Text(_)));
    let (adapting, typed): (Vec<&Term>, Vec<&Term>) = terms.iter().partition(adapts);
    let (texts, numbers): (Vec<&Term>, Vec<&Term>) = adapting.into_iter().partition(is_text);
    let mut common = Null;
    for term in typed.into_iter().chain(numbers).chain(texts) {
        let own = working_type(&term.data_type()?);
        let may_adapt = (own.is_integer() && common.is_integer()) || (own.is_string() && !common.is_null());
        if may_adapt && matches!(term, Term::Literal(_)) && term.clone().into_type(&common).is_ok() {
            continue;
        }
        common = widened(&common, &own, coercion).ok_or_else(|| {
            let [first, second] = [&common, &own].map(type_name);
            let error = error!(Type, "cannot mix {first} and {second} in {function}; CAST(x AS type) converts");
            terms.iter().fold(term.add_column_name(error), |error, term| term.add_column_name(error))
        })?;
    }
    Ok(if common.is_null() { Int32 } else { common })
}

/// `terms` in their [`common_type`].
pub(super) fn unified(terms: Vec<Term>, coercion: Coercion, function: &str) -> Result<Vec<Operand>> {
    let common = common_type(&terms, coercion, function)?;
    terms.into_iter().map(|term| term.into_type(&common)).collect()
}

fn widened(left: &DataType, right: &DataType, coercion: Coercion) -> Option<DataType> {
    if left == right {
        return Some(left.clone());
    }
    let one_way = |left: &DataType, right: &DataType| match (left, right) {
        (Null, other) => Some(other.clone()),
        (Boolean, other) if other.is_integer() => Some(other.clone()),
        (Float64, other) if other.is_numeric() => Some(Float64),
        (Float32, other) if other.is_numeric() && *other != Float64 => Some(Float32),
        (Decimal128(_, first), Decimal128(_, second)) => Some(Decimal128(DIGITS, *first.max(second))),
        (Decimal128(..), other) if other.is_integer() => Some(left.clone()),
        (Timestamp(..), Date32) | (LargeBinary, Binary) => Some(left.clone()),
        (Timestamp(first, zone), Timestamp(second, other)) => {
            Some(Timestamp(*first.max(second), zone.clone().or(other.clone())))
        }
        (Duration(first), Duration(second)) => Some(Duration(*first.max(second))),
        _ if left.is_integer() && right.is_integer() => wider_integer(left, right, coercion),
        _ => None,
    };
    one_way(left, right).or_else(|| one_way(right, left))
}

/// `None` if the arguments have to be swapped.
fn wider_integer(left: &DataType, right: &DataType, coercion: Coercion) -> Option<DataType> {
    let is_wider = left.primitive_width() > right.primitive_width();
    match (left.is_signed_integer(), right.is_signed_integer()) {
        (false, true) => None,
        _ if is_wider => Some(left.clone()),
        (true, false) => Some(match (right, coercion) {
            (UInt8, Coercion::Choice) => Int16,
            (UInt16, Coercion::Choice) => Int32,
            _ => Int64,
        }),
        _ => None,
    }
}
