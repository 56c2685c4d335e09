//! `CAST`, where DuckDB's differs from Arrow's: it rounds to integers, and rejects values that are out of range.

use std::sync::Arc;

use arrow::compute::{CastOptions, cast, cast_with_options, nullif};
use arrow::datatypes::{Decimal128Type, Float32Type, Float64Type};
use arrow::util::display::{FormatOptions, array_value_to_string};
use arrow_array::cast::AsArray;
use arrow_array::new_null_array;
use arrow_array::{Array, ArrayRef, BooleanArray, Decimal128Array, Float64Array, Int64Array, LargeStringArray};
use arrow_schema::DataType::{self, *};
use arrow_schema::TimeUnit::Microsecond;

use super::compare::is_instant;
use super::operand::Operand;
use super::types::DIGITS;
use crate::dataset::time::Clock;
use crate::error::{Result, bail, error};
use crate::time_text::{Moment, moment_array};
use crate::type_name::type_name;

/// The Arrow type for a SQL type name or a DuckDB alias.
pub(super) fn type_named(name: &str) -> Result<DataType> {
    Ok(match name.to_lowercase().as_str() {
        "boolean" | "bool" => Boolean,
        "tinyint" => Int8,
        "smallint" | "int16" => Int16,
        "integer" | "int" | "int32" => Int32,
        "bigint" | "long" | "int64" => Int64,
        "utinyint" | "uint8" => UInt8,
        "usmallint" | "uint16" => UInt16,
        "uinteger" | "uint32" => UInt32,
        "ubigint" | "uint64" => UInt64,
        "float" | "real" | "float32" => Float32,
        "double" | "float64" => Float64,
        "varchar" | "text" | "string" => LargeUtf8,
        "date" => Date32,
        "time" => Time64(Microsecond),
        "timestamp" | "datetime" => Timestamp(Microsecond, None),
        _ => bail!(
            Value,
            "has no type {name}; the types are BOOLEAN, TINYINT, SMALLINT, INTEGER, BIGINT, UTINYINT to UBIGINT, FLOAT, \
             DOUBLE, VARCHAR, DATE, TIME and TIMESTAMP"
        ),
    })
}

/// Casts `operand`. A value that `to` cannot represent is an error, or null under `TRY_CAST`.
pub(super) fn converted(operand: Operand, to: &DataType, is_try_cast: bool) -> Result<Operand> {
    let from = &operand.data_type;
    if from == to {
        return Ok(operand);
    }
    let is_number = |own: &DataType| own.is_numeric() || *own == Boolean;
    let is_possible = from.is_null()
        || (is_number(from) && is_number(to))
        || (from.is_string() && !to.is_nested())
        || (to.is_string() && !from.is_nested())
        || (from.is_binary() && to.is_binary())
        || (is_instant(from) && is_instant(to))
        || matches!((from, to), (Timestamp(..) | Time32(_) | Time64(_), Time64(_)) | (Duration(_), Duration(_)));
    if !is_possible {
        return Err(operand.add_column_name(error!(Type, "cannot cast {} to {}", type_name(from), type_name(to))));
    }
    let convert = if is_try_cast { cast_or_null } else { cast_value };
    let own = to.clone();
    Ok(operand.map(to.clone(), move |values| convert(values, &own)))
}

pub(super) fn cast_value(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let result = cast_or_null(values, to)?;
    let is_lost = |&row: &usize| result.is_null(row) && values.is_valid(row);
    match (result.null_count() > values.logical_null_count()).then(|| (0..values.len()).find(is_lost)).flatten() {
        Some(row) => {
            let found = array_value_to_string(values, row)?;
            bail!(Value, "cannot cast '{found}' to {}; TRY_CAST returns null for such a value", type_name(to))
        }
        None => Ok(result),
    }
}

fn cast_or_null(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let floats = || Ok::<_, crate::Error>(cast_or_null(values, &Float64)?.as_primitive::<Float64Type>().clone());
    Ok(match (values.data_type(), to) {
        (from, _) if from == to => values.clone(),
        (Null, _) => new_null_array(to, values.len()),
        (Utf8 | LargeUtf8, _) if !to.is_string() => parsed(cast(values, &LargeUtf8)?.as_string(), to)?,
        (Float16 | Float32, LargeUtf8) => format_floats(cast(values, &Float32)?.as_primitive::<Float32Type>().iter()),
        (Float64, LargeUtf8) => format_floats(floats()?.iter()),
        (Timestamp(..), LargeUtf8) => {
            let format_options = FormatOptions::new()
                .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
                .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%:z"));
            let texts = cast_with_options(values, to, &CastOptions { safe: true, format_options })?;
            Arc::new(texts.as_string::<i64>().iter().map(|text| text.map(trim_fraction)).collect::<LargeStringArray>())
        }
        (from, _) if from.is_floating() && to.is_integer() => {
            cast(&floats()?.unary::<_, Float64Type>(f64::round_ties_even), to)?
        }
        (Float64, Float32) => {
            let is_too_large = |value: f64| value.is_finite() & (value as f32).is_infinite();
            nullif(&cast(values, to)?, &BooleanArray::from_unary(&floats()?, is_too_large))?
        }
        (&Decimal128(_, scale), Float64) => {
            let unit = 10f64.powi(scale.into());
            // 64-bit integers convert in hardware, but 128-bit ones in software.
            let float = |value: i128| i64::try_from(value).map_or_else(|_| value as f64, |small| small as f64) / unit;
            Arc::new(values.as_primitive::<Decimal128Type>().unary::<_, Float64Type>(float))
        }
        (from, Boolean) if from.is_decimal() => cast(&floats()?, to)?,
        (from, _) if from.is_decimal() && to.is_integer() => cast(&cast(values, &Decimal128(DIGITS, 0))?, to)?,
        (Boolean, Decimal128(..)) => cast(&cast(values, &Int8)?, to)?,
        _ => cast(values, to)?,
    })
}

/// A timestamp without the trailing zeros in its fraction of a second, as DuckDB writes it.
fn trim_fraction(text: &str) -> String {
    let Some((whole, rest)) = text.split_once('.') else { return text.to_owned() };
    let (fraction, offset) = rest.split_at(rest.find(['+', '-']).unwrap_or(rest.len()));
    format!("{whole}.{}{offset}", fraction.trim_end_matches('0'))
}

fn parsed(texts: &LargeStringArray, to: &DataType) -> Result<ArrayRef> {
    let trimmed = texts.iter().map(|text| text.map(str::trim));
    match to {
        _ if to.is_integer() => {
            let rounded = |text: &str| text.parse::<f64>().ok().filter(|own| own.is_finite()).map(f64::round);
            let whole = |text: &str| text.parse().ok().or_else(|| Some(rounded(text)? as i128));
            let wholes: Decimal128Array = trimmed.map(|text| whole(text?)).collect();
            Ok(cast(&wholes.with_precision_and_scale(DIGITS, 0)?, to)?)
        }
        _ if to.is_floating() => {
            cast_or_null(&(Arc::new(trimmed.map(|text| text?.parse().ok()).collect::<Float64Array>()) as ArrayRef), to)
        }
        _ if is_instant(to) => {
            let clock = Clock::of(to)?;
            let tick = |text: &str| {
                let nanoseconds = clock.nanoseconds_of(&Moment::parse_time_or_period(text)?.resolved(None)?)?;
                i64::try_from(nanoseconds.div_euclid(clock.nanoseconds_in_a_tick())).ok()
            };
            moment_array(trimmed.map(|text| tick(text?)).collect::<Int64Array>(), to)
        }
        _ => Ok(cast(&trimmed.collect::<LargeStringArray>(), to)?),
    }
}

/// Formats floats as DuckDB and Python do: `3.0`, `1e+20`, `1e-05` and `nan`.
fn format_floats<T: std::fmt::Debug>(floats: impl Iterator<Item = Option<T>>) -> ArrayRef {
    let format = |float: T| {
        let text = format!("{float:?}").to_lowercase();
        match text.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
            Some((digits, power)) => format!("{digits}e{power:+03}"),
            None => text,
        }
    };
    Arc::new(floats.map(|float| float.map(format)).collect::<LargeStringArray>())
}
