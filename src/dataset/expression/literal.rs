//! Converts a literal to a column's type, and records the direction of any rounding so that comparisons stay exact.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use arrow::compute::kernels::cast_utils::string_to_time_nanoseconds;
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{Float64Type, i256};
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BinaryArray, BooleanArray, Decimal256Array, Float64Array, StringArray};
use arrow_schema::DataType;

use super::compare::{is_instant, nanoseconds_in, order_exactly};
use crate::dataset::time::Clock;
use crate::error::{Error, Result, bail, error};
use crate::time_text::Moment;
use crate::type_name::type_name;

const MAX_DIGITS: u8 = 76;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Literal {
    Null,
    Bool(bool),
    /// The digits as written.
    Number(String),
    Text(String),
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::Number(digits) => write!(f, "the number {digits}"),
            Self::Text(text) => write!(f, "the text '{text}'"),
        }
    }
}

impl Literal {
    /// A value of `data_type` that is equal or adjacent to the literal, and how it compares with the literal.
    pub fn nearest_value(&self, data_type: &DataType) -> Result<(ArrayRef, Ordering)> {
        let exactly = |value: ArrayRef| {
            Ok((
                cast_with_options(&value, data_type, &CastOptions { safe: false, ..Default::default() })?,
                Ordering::Equal,
            ))
        };
        let nearest = match (self, data_type) {
            (Self::Bool(value), DataType::Boolean) => return exactly(Arc::new(BooleanArray::from(vec![*value]))),
            (Self::Number(bit), DataType::Boolean) if bit == "0" || bit == "1" => {
                return Self::Bool(bit == "1").nearest_value(data_type);
            }
            (Self::Text(text), _) if data_type.is_string() => {
                return exactly(Arc::new(StringArray::from(vec![text.as_str()])));
            }
            (Self::Text(text), _) if data_type.is_binary() => {
                return exactly(Arc::new(BinaryArray::from_vec(vec![text.as_bytes()])));
            }
            (
                Self::Text(text),
                DataType::Date32
                | DataType::Date64
                | DataType::Timestamp(..)
                | DataType::Time32(_)
                | DataType::Time64(_),
            ) => {
                return parse_time_literal(text, data_type);
            }
            (Self::Number(digits) | Self::Text(digits), _) if data_type.is_floating() => {
                nearest_float(digits, data_type)
            }
            (Self::Number(digits) | Self::Text(digits), _) if data_type.is_numeric() => {
                nearest_exact(digits, data_type)
            }
            _ => None,
        };
        nearest.ok_or_else(|| self.type_mismatch(data_type))
    }

    fn type_mismatch(&self, data_type: &DataType) -> Error {
        let hint = match data_type {
            _ if data_type.is_nested() => "; length() measures a list",
            _ if is_instant(data_type) => "; write a date as '2024-01-31'",
            _ if data_type.is_string() => "; text goes in single quotes",
            _ => "",
        };
        error!(Type, "cannot compare {} with {self}{hint}", type_name(data_type))
    }

    /// The order of two numbers to 30 decimal places. Very large numbers are equal.
    pub fn order_when_scaled(&self, other: &Self) -> Option<Ordering> {
        let (Self::Number(left), Self::Number(right)) = (self, other) else { return None };
        Some(scaled(left, 30)?.0.cmp(&scaled(right, 30)?.0))
    }

    pub fn order(&self, other: &Self) -> Result<Ordering> {
        let order = match (self, other) {
            (Self::Bool(left), Self::Bool(right)) => Some(left.cmp(right)),
            (Self::Text(left), Self::Text(right)) => Some(left.cmp(right)),
            (Self::Number(left), Self::Number(right)) => {
                // Floats tell apart the numbers that are too large or too small to scale.
                let as_floats = || left.parse::<f64>().ok()?.partial_cmp(&right.parse().ok()?);
                self.order_when_scaled(other).filter(|order| order.is_ne()).or_else(as_floats)
            }
            _ => None,
        };
        order.ok_or_else(|| error!(Type, "cannot compare {self} with {other}"))
    }
}

/// `number` times `10^scale`, truncated towards zero, and how that compares with the exact product.
fn scaled(number: &str, scale: i8) -> Option<(i256, Ordering)> {
    let (negative, unsigned) =
        number.strip_prefix('-').map_or((false, number.trim_start_matches('+')), |rest| (true, rest));
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    if digits.is_empty() || !digits.bytes().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let digits = digits.trim_start_matches('0');
    let before_point =
        digits.len() as i64 - fraction.len() as i64 + i64::from(exponent.parse::<i32>().ok()?) + i64::from(scale);
    let (size, side) = match before_point.max(0) as usize {
        _ if digits.is_empty() => (i256::ZERO, Ordering::Equal),
        count if count > MAX_DIGITS.into() => (i256::MAX, Ordering::Less),
        count => {
            let (kept, dropped) = digits.split_at(count.min(digits.len()));
            let side = if dropped.bytes().all(|digit| digit == b'0') { Ordering::Equal } else { Ordering::Less };
            (i256::from_string(&format!("0{kept:0<count$}"))?, side)
        }
    };
    Some(if negative { (-size, side.reverse()) } else { (size, side) })
}

fn nearest_exact(number: &str, data_type: &DataType) -> Option<(ArrayRef, Ordering)> {
    let (value, side) = scaled(number, precision_and_scale(data_type).map_or(0, |(_, scale)| scale))?;
    clamp(value, side, data_type)
}

fn precision_and_scale(data_type: &DataType) -> Option<(u8, i8)> {
    use DataType::{Decimal32, Decimal64, Decimal128, Decimal256};
    match *data_type {
        Decimal32(digits, scale) | Decimal64(digits, scale) | Decimal128(digits, scale) | Decimal256(digits, scale) => {
            Some((digits, scale))
        }
        _ => None,
    }
}

/// The nearest value that an integer or decimal type can represent.
fn clamp(value: i256, side: Ordering, data_type: &DataType) -> Option<(ArrayRef, Ordering)> {
    let power = |base: i128, exponent: usize| i256::from_i128(base).wrapping_pow(exponent as u32);
    let bits = 8 * data_type.primitive_width()?;
    let (least, most, scale) = match precision_and_scale(data_type) {
        Some((digits, scale)) => (i256::ONE - power(10, digits.into()), power(10, digits.into()) - i256::ONE, scale),
        None if data_type.is_unsigned_integer() => (i256::ZERO, power(2, bits) - i256::ONE, 0),
        None => (-power(2, bits - 1), power(2, bits - 1) - i256::ONE, 0),
    };
    let nearest = value.clamp(least, most);
    let wide = Decimal256Array::from(vec![nearest]).with_precision_and_scale(MAX_DIGITS, scale).ok()?;
    Some((cast(&wide, data_type).ok()?, nearest.cmp(&value).then(side)))
}

/// A fraction equals the column's nearest float, so `0.1` matches a stored `0.1`. An integer is compared exactly.
fn nearest_float(number: &str, data_type: &DataType) -> Option<(ArrayRef, Ordering)> {
    let written: f64 = number.parse().ok().filter(|value: &f64| !value.is_nan())?;
    let value = cast(&Float64Array::from(vec![written + 0.0]), data_type).ok()?;
    let nearest = cast(&value, &DataType::Float64).ok()?.as_primitive::<Float64Type>().value(0);
    let side = match number.parse::<i128>() {
        Ok(whole) => order_exactly(whole, nearest)?.reverse(),
        Err(_) if nearest.is_infinite() => nearest.partial_cmp(&written)?,
        Err(_) => Ordering::Equal,
    };
    Some((value, side))
}

/// As [`Literal::nearest_value`], for text compared with a date or time.
pub(in crate::dataset) fn parse_time_literal(text: &str, data_type: &DataType) -> Result<(ArrayRef, Ordering)> {
    let (nanoseconds, example) = match data_type {
        DataType::Time32(_) | DataType::Time64(_) => {
            (string_to_time_nanoseconds(text).ok().map(i128::from), "'09:30:00'")
        }
        _ => {
            let clock = Clock::of(data_type)?;
            let moment = Moment::parse_time_or_period(text).and_then(|moment| moment.resolved(None));
            (moment.and_then(|moment| clock.nanoseconds_of(&moment)), "'2024-01-31' or '2024-01-31 09:30:00'")
        }
    };
    let Some(nanoseconds) = nanoseconds else {
        bail!(Value, "expects a time such as {example} to compare with {}, found '{text}'", type_name(data_type));
    };
    let unit = nanoseconds_in(data_type);
    let side = if nanoseconds % unit == 0 { Ordering::Equal } else { Ordering::Less };
    let storage = if data_type.primitive_width() == Some(4) { DataType::Int32 } else { DataType::Int64 };
    let (count, side) =
        clamp(i256::from_i128(nanoseconds.div_euclid(unit)), side, &storage).expect("integers can be clamped");
    Ok((arrow_array::make_array(count.to_data().into_builder().data_type(data_type.clone()).build()?), side))
}
