//! Arithmetic and numeric functions. Integer overflow is an error, and floats follow IEEE 754.

use std::sync::Arc;

use arrow::compute::kernels::{cmp, numeric};
use arrow::compute::{binary, cast};
use arrow::datatypes::{Decimal128Type, Float32Type, Float64Type, Int8Type, Int64Type};
use arrow::util::display::array_value_to_string;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, BooleanArray, Datum, Float64Array, PrimitiveArray};
use arrow_schema::ArrowError;
use arrow_schema::DataType::{self, *};

use super::cast::converted;
use super::choose::choose;
use super::literal::Literal;
use super::operand::{Operand, Values};
use super::times;
use super::types::{Coercion, DIGITS, MAX_SCALE, Term, common_type, working_type};
use crate::error::{Error, Result, error};
use crate::memory::{with_best_instructions, written};
use crate::type_name::type_name;

/// Functions of integers below this use a lookup table, since counts are mostly small.
const LOOKUP_TABLE_SIZE: usize = 4096;

fn zero() -> Term {
    Term::Literal(Literal::Number("0".into()))
}

/// A numeric argument, converted to its working type.
fn number(name: &str, term: &Term) -> Result<Operand> {
    term.check(name, "a number", DataType::is_numeric)?;
    term.clone().into_type(&common_type(std::slice::from_ref(term), Coercion::Arithmetic, name)?)
}

fn floats(values: &ArrayRef) -> &Float64Array {
    values.as_primitive::<Float64Type>()
}

/// Applies `function` to each value, with a `float64` result.
pub(super) fn map_floats(operand: Operand, function: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Result<Operand> {
    if operand.data_type == Float32 {
        let widened = move |value: f32| function(value.into());
        return Ok(operand.map(Float64, move |values| unary::<Float32Type, Float64Type>(values, &widened)));
    }
    let operand = converted(operand, &Float64, false)?;
    Ok(operand.map(Float64, move |values| unary::<Float64Type, Float64Type>(values, &function)))
}

/// Like Arrow's `unary`, but with this processor's vector instructions and into reused memory.
fn unary<I: ArrowPrimitiveType, O: ArrowPrimitiveType>(
    values: &ArrayRef,
    function: &impl Fn(I::Native) -> O::Native,
) -> Result<ArrayRef> {
    let values = values.as_primitive::<I>();
    let results = written(values.len(), |out: &mut [O::Native]| {
        with_best_instructions(
            #[inline(always)]
            || {
                for (out, &value) in out.iter_mut().zip(&values.values()[..]) {
                    *out = function(value);
                }
            },
        )
    })?;
    Ok(Arc::new(PrimitiveArray::<O>::new(results, values.nulls().cloned())))
}

/// As [`map_floats`], but `float32` stays `float32`.
fn map_keeping_width(operand: Operand, function: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Result<Operand> {
    let data_type = if operand.data_type == Float32 { Float32 } else { Float64 };
    converted(map_floats(operand, function)?, &data_type, false)
}

/// Applies `function` to the unscaled value of each decimal. The result has this `scale`.
fn map_decimals(operand: Operand, scale: i8, function: impl Fn(i128) -> i128 + Send + Sync + 'static) -> Operand {
    operand.map(Decimal128(DIGITS, scale), move |values| {
        let result = values.as_primitive::<Decimal128Type>().unary::<_, Decimal128Type>(&function);
        Ok(Arc::new(result.with_precision_and_scale(DIGITS, scale)?))
    })
}

pub(super) fn arithmetic(sign: &'static str, mut terms: Vec<Term>) -> Result<Operand> {
    if let [only] = &terms[..] {
        let only = number(sign, only)?;
        match sign {
            "+" => return Ok(only),
            // `0 - 0.0` is not `-0.0`.
            _ if only.data_type.is_floating() => return map_keeping_width(only, |value| -value),
            _ => terms = vec![zero(), Term::Typed(only)],
        }
    }
    if matches!(sign, "+" | "-") && terms.iter().any(|term| term.data_type().is_ok_and(|own| own.is_temporal())) {
        return times::arithmetic(sign, terms);
    }
    terms.iter().try_for_each(|term| term.check(sign, "numbers", DataType::is_numeric))?;
    let mut result = common_type(&terms, Coercion::Arithmetic, sign)?;
    if (sign == "/" || (sign == "//" && !result.is_integer())) && result != Float32 {
        result = Float64;
    }
    let mut types = [result.clone(), result.clone()];
    if sign == "*" && result.is_decimal() {
        let scale = |term: &Term| match term.data_type().map(|own| working_type(&own)) {
            Ok(Decimal128(_, scale)) => scale,
            _ => 0,
        };
        let scales = [scale(&terms[0]), scale(&terms[1])];
        let is_exact = scales[0] + scales[1] <= MAX_SCALE;
        result = if is_exact { Decimal128(DIGITS, scales[0] + scales[1]) } else { Float64 };
        types = scales.map(|scale| if is_exact { Decimal128(DIGITS, scale) } else { Float64 });
    }
    let both = terms.into_iter().zip(&types).map(|(term, own)| term.into_type(own)).collect::<Result<Vec<_>>>()?;
    Ok(binary_call(sign, both, result))
}

/// Calls Arrow's kernel for the operator `sign`, whose result has the type `result`.
pub(super) fn binary_call(sign: &'static str, both: Vec<Operand>, result: DataType) -> Operand {
    let kernel: fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError> = match sign {
        "+" => numeric::add,
        "-" => numeric::sub,
        "*" => numeric::mul,
        "%" => numeric::rem,
        _ => numeric::div,
    };
    Operand::call(both, result, move |both| kernel(&both[0], &both[1]).map_err(|cause| failure(sign, both, &cause)))
}

/// The error for a failed operation. Only the error for a single row reaches the user.
fn failure(sign: &str, both: &[Values], cause: &ArrowError) -> Error {
    let [left, right] = [&both[0].array, &both[1].array].map(|own| match own.is_empty() {
        true => String::new(),
        false => array_value_to_string(own, 0).unwrap_or_default(),
    });
    if matches!(cause, ArrowError::DivideByZero) {
        return error!(Value, "divides by zero in {left} {sign} {right}; nullif(x, 0) makes such a divisor null");
    }
    let data_type = both[0].array.data_type();
    let wider = if data_type.primitive_width() < Some(8) { "BIGINT" } else { "DOUBLE" };
    error!(Value, "overflows {} in {left} {sign} {right}; widen it with CAST(x AS {wider})", type_name(data_type))
}

pub(super) fn abs(name: &'static str, terms: Vec<Term>) -> Result<Operand> {
    let value = number(name, &terms[0])?;
    let data_type = value.data_type.clone();
    if data_type.is_floating() {
        return map_keeping_width(value, f64::abs);
    }
    if data_type.is_unsigned_integer() {
        return Ok(value);
    }
    Ok(Operand::call([zero().into_type(&data_type)?, value], data_type, |both| {
        let negated = numeric::sub(&both[0], &both[1]).map_err(|cause| failure("-", both, &cause))?;
        choose(cmp::gt(&both[0], &both[1])?.values(), &Values::array(negated), &both[1])
    }))
}

pub(super) fn sign(name: &'static str, terms: Vec<Term>) -> Result<Operand> {
    Ok(converted(number(name, &terms[0])?, &Float64, false)?.map(Int8, |values| {
        Ok(Arc::new(floats(values).unary::<_, Int8Type>(|value| i8::from(value > 0.0) - i8::from(value < 0.0))))
    }))
}

pub(super) fn floor_or_ceil(name: &'static str, terms: Vec<Term>) -> Result<Operand> {
    let value = number(name, &terms[0])?;
    match (value.data_type.clone(), name) {
        (Decimal128(_, scale), _) => {
            let unit = 10i128.pow(scale as u32);
            let lift = if name == "floor" { 0 } else { unit - 1 };
            Ok(map_decimals(value, 0, move |digits| digits.saturating_add(lift).div_euclid(unit)))
        }
        (_, "floor") => map_keeping_width(value, f64::floor),
        _ => map_keeping_width(value, f64::ceil),
    }
}

pub(super) fn trunc(name: &'static str, terms: Vec<Term>) -> Result<Operand> {
    let value = number(name, &terms[0])?;
    match value.data_type {
        Decimal128(_, scale) => Ok(map_decimals(value, 0, move |digits| digits / 10i128.pow(scale as u32))),
        Float32 | Float64 => map_keeping_width(value, f64::trunc),
        _ => Ok(value),
    }
}

/// Rounds half away from zero.
pub(super) fn round(name: &'static str, terms: Vec<Term>) -> Result<Operand> {
    let value = number(name, &terms[0])?;
    let places = terms.get(1).cloned().unwrap_or_else(zero);
    places.check(name, "an integer number of decimal places", DataType::is_integer)?;
    let places = places.into_type(&Int64)?;
    let places = places.as_constant().and_then(|own| own.as_primitive::<Int64Type>().iter().next()?);
    let places = places.ok_or_else(|| error!(Value, "expects a constant number of decimal places for round()"))?;
    let data_type = value.data_type.clone();
    if data_type.is_floating() {
        let unit = 10f64.powf(places.unsigned_abs().min(308) as f64);
        return map_keeping_width(value, move |value| match places {
            ..0 => (value / unit).round() * unit,
            _ => Some((value * unit).round() / unit).filter(|own| own.is_finite()).unwrap_or(value),
        });
    }
    let scale = if let Decimal128(_, scale) = data_type { scale } else { 0 };
    let places = places.clamp(-i64::from(MAX_SCALE) - 2, scale.into()) as i8;
    if places == scale {
        return Ok(value);
    }
    let unit = 10i128.pow((scale - places) as u32);
    let zeros = 10i128.pow((-places).max(0) as u32);
    let rounded = map_decimals(converted(value, &Decimal128(DIGITS, scale), false)?, places.max(0), move |digits| {
        (digits.saturating_add(digits.signum() * (unit / 2)) / unit).saturating_mul(zeros)
    });
    if data_type.is_integer() { converted(rounded, &data_type, false) } else { Ok(rounded) }
}

pub(super) fn float_function(
    name: &'static str,
    terms: Vec<Term>,
    function: impl Fn(f64) -> f64 + Send + Sync + 'static,
) -> Result<Operand> {
    let value = number(name, &terms[0])?;
    if !value.data_type.is_integer() || value.data_type == UInt64 {
        return map_floats(value, function);
    }
    Ok(value.map(Float64, move |values| {
        let integers = cast(values, &Int64)?;
        let integers = integers.as_primitive::<Int64Type>();
        let table: Vec<f64> =
            (0..LOOKUP_TABLE_SIZE.min(integers.len() / 8)).map(|integer| function(integer as f64)).collect();
        let result = written(integers.len(), |out: &mut [f64]| {
            for (out, &integer) in out.iter_mut().zip(integers.values()) {
                *out = table.get(integer as usize).copied().unwrap_or_else(|| function(integer as f64));
            }
        })?;
        Ok(Arc::new(Float64Array::new(result, integers.nulls().cloned())))
    }))
}

pub(super) fn pow(name: &'static str, terms: Vec<Term>) -> Result<Operand> {
    let float = |term: &Term| converted(number(name, term)?, &Float64, false);
    let both = [float(&terms[0])?, float(&terms[1])?];
    if both[1].as_constant().is_some_and(|own| floats(own).iter().eq([Some(2.0)])) {
        return map_floats(both[0].clone(), |value| value * value);
    }
    Ok(Operand::call(both, Float64, |both| {
        let rows = Values::rows(both);
        let powers: Float64Array =
            binary(floats(&both[0].broadcast(rows)?), floats(&both[1].broadcast(rows)?), f64::powf)?;
        Ok(Arc::new(powers))
    }))
}

pub(super) fn test(name: &'static str, terms: Vec<Term>, test: fn(f64) -> bool) -> Result<Operand> {
    let value = converted(number(name, &terms[0])?, &Float64, false)?;
    Ok(value.map(Boolean, move |values| Ok(Arc::new(BooleanArray::from_unary(floats(values), test)))))
}
