//! Date and time functions, and date arithmetic.

use std::sync::Arc;

use arrow::compute::{DatePart, cast, date_part};
use arrow::datatypes::{Float64Type, Int64Type};
use arrow_array::cast::AsArray;
use arrow_array::{Array, Int64Array};
use arrow_schema::DataType::{self, *};
use arrow_schema::TimeUnit::Microsecond;

use super::cast::converted;
use super::compare::{is_instant, nanoseconds_in};
use super::numbers::{binary_call, map_floats};
use super::operand::Operand;
use super::types::{Coercion, Term, unified};
use crate::dataset::time::Clock;
use crate::error::{Result, error};
use crate::type_name::type_name;

/// The same bytes as another type.
fn reinterpreted(operand: Operand, to: DataType) -> Operand {
    operand.map(to.clone(), move |values| Ok(cast(values, &to)?))
}

/// A timestamp with a time zone as its local time, if it is to be compared with `other`, which has no zone.
pub(super) fn comparable_with(times: Operand, other: &DataType) -> Result<Operand> {
    let unit = match (&times.data_type, other) {
        (Timestamp(unit, Some(zone)), Date32 | Date64 | Timestamp(_, None)) if &**zone != "UTC" => *unit,
        _ => return Ok(times),
    };
    let clock = Clock::of(&times.data_type)?;
    let per_second = (1_000_000_000 / clock.nanoseconds_in_a_tick()) as i64;
    Ok(times.map(Timestamp(unit, None), move |values| {
        let ticks = clock.ticks(values)?;
        let local =
            |(second, tick): (i64, &i64)| second.saturating_mul(per_second).saturating_add(tick.rem_euclid(per_second));
        let local = clock.local_seconds(&ticks).into_iter().zip(&ticks).map(local).collect();
        Ok(cast(&Int64Array::new(local, values.nulls().cloned()), &Timestamp(unit, None))?)
    }))
}

/// Extracts a field such as the year or the hour, in the column's time zone.
pub(super) fn part(name: &'static str, mut terms: Vec<Term>, part: DatePart) -> Result<Operand> {
    let term = terms.remove(0);
    let found = term.data_type()?;
    if !matches!((&found, part), (Time32(_) | Time64(_), DatePart::Hour | DatePart::Minute | DatePart::Second)) {
        term.check(name, "a date or a timestamp", is_instant)?;
    }
    let times = if found.is_null() { term.into_type(&Date32)? } else { term.operand()? };
    Ok(times.map(Int64, move |times| Ok(cast(&date_part(times, part)?, &Int64)?)))
}

/// The seconds since 1970, or the length of a duration in seconds.
pub(super) fn epoch(name: &'static str, mut terms: Vec<Term>) -> Result<Operand> {
    let term = terms.remove(0);
    term.check(name, "a date, a timestamp or a duration", |own| is_instant(own) || matches!(own, Duration(_)))?;
    let nanoseconds = nanoseconds_in(&term.data_type()?) as f64;
    let seconds = move |ticks: i64| match nanoseconds < 1e9 {
        true => ticks as f64 / (1e9 / nanoseconds),
        false => ticks as f64 * (nanoseconds / 1e9),
    };
    Ok(term.operand()?.map(Float64, move |times| {
        Ok(Arc::new(cast(times, &Int64)?.as_primitive::<Int64Type>().unary::<_, Float64Type>(seconds)))
    }))
}

/// The timestamp in UTC of a number of seconds since 1970.
pub(super) fn to_timestamp(name: &'static str, mut terms: Vec<Term>) -> Result<Operand> {
    let seconds = terms.remove(0);
    seconds.check(name, "a number of seconds", DataType::is_numeric)?;
    let microseconds = map_floats(seconds.operand()?, |seconds| seconds * 1e6)?;
    Ok(reinterpreted(converted(microseconds, &Int64, false)?, Timestamp(Microsecond, Some("UTC".into()))))
}

/// A date plus or minus days, the difference of two dates in days, or the difference of two timestamps as a duration.
pub(super) fn arithmetic(sign: &'static str, mut terms: Vec<Term>) -> Result<Operand> {
    if sign == "+" && terms[0].data_type()?.is_integer() {
        terms.reverse();
    }
    let types = [terms[0].data_type()?, terms[1].data_type()?];
    if matches!(types[0], Date32 | Date64) && types[1].is_integer() {
        let days = terms.remove(1).into_type(&Int32)?;
        let date = reinterpreted(terms.remove(0).into_type(&Date32)?, Int32);
        return Ok(reinterpreted(binary_call(sign, vec![date, days], Int32), Date32));
    }
    let [left, right] = types.each_ref().map(type_name);
    let hint = "; convert to seconds with epoch(x), and back with to_timestamp(x)";
    let unsupported = terms[0].add_column_name(error!(Type, "cannot compute {left} {sign} {right}{hint}"));
    let Ok(both) = unified(terms, Coercion::Arithmetic, sign) else { return Err(unsupported) };
    match (both[0].data_type.clone(), sign) {
        (Date32, "-") => Ok(binary_call(sign, both.into_iter().map(|own| reinterpreted(own, Int64)).collect(), Int64)),
        (Timestamp(unit, _), "-") | (Duration(unit), _) => Ok(binary_call(sign, both, Duration(unit))),
        _ => Err(unsupported),
    }
}
