//! String functions. Positions and lengths count characters.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::compute::cast;
use arrow::compute::kernels::{comparison, concat_elements::concat_elements_dyn, length};
use arrow::datatypes::Int64Type;
use arrow_array::builder::LargeStringBuilder;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, Datum, Int64Array, LargeStringArray};
use arrow_schema::ArrowError;
use arrow_schema::DataType::{self, Boolean, Int64, LargeUtf8};

use super::literal::Literal;
use super::operand::{Operand, Values};
use super::types::Term;
use crate::error::{Result, bail, error};

/// A text argument. A column is not cast, so that kernels can run once per dictionary entry.
fn text(name: &str, term: &Term) -> Result<Operand> {
    term.check(name, "text", DataType::is_string)?;
    term.clone().operand()
}

fn texts(values: &ArrayRef) -> Result<LargeStringArray> {
    Ok(cast(values, &LargeUtf8)?.as_string().clone())
}

/// Calls `change` with each row index and non-null string.
fn map_texts<'a>(
    all: &'a LargeStringArray,
    change: impl Fn(usize, &'a str) -> Option<Cow<'a, str>>,
) -> Result<ArrayRef> {
    let mut result = LargeStringBuilder::with_capacity(all.len(), 0);
    all.iter().enumerate().for_each(|(row, text)| result.append_option(text.and_then(|text| change(row, text))));
    Ok(Arc::new(result.finish()))
}

pub(super) fn concatenate(_: &'static str, terms: Vec<Term>) -> Result<Operand> {
    let both = terms.into_iter().map(|term| term.into_type(&LargeUtf8)).collect::<Result<Vec<_>>>()?;
    Ok(Operand::call(both, LargeUtf8, |both| {
        let rows = Values::rows(both);
        Ok(concat_elements_dyn(&both[0].broadcast(rows)?, &both[1].broadcast(rows)?)?)
    }))
}

pub(super) fn like(name: &'static str, terms: Vec<Term>) -> Result<Operand> {
    let escape = match terms.get(2) {
        None => None,
        Some(Term::Literal(Literal::Text(escape))) if escape.chars().count() <= 1 => escape.chars().next(),
        Some(_) => bail!(Value, "expects one character in single quotes after ESCAPE"),
    };
    let kernel = if name == "LIKE" { comparison::like } else { comparison::ilike };
    Ok(Operand::call([text(name, &terms[0])?, text(name, &terms[1])?], Boolean, move |both| {
        let subject = Values { array: cast(&both[0].array, &LargeUtf8)?, ..both[0] };
        let patterns = texts(&both[1].array)?;
        let patterns = map_texts(&patterns, |_, pattern| Some(with_backslashes(pattern, escape).into()))?;
        Ok(Arc::new(kernel(&subject, &Values { array: patterns, ..both[1] })?))
    }))
}

/// Rewrites a pattern for Arrow, whose escape character is always a backslash.
fn with_backslashes(pattern: &str, escape: Option<char>) -> String {
    let mut result = String::new();
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        let is_escape = Some(character) == escape;
        let character = if is_escape { characters.next().unwrap_or(character) } else { character };
        if character == '\\' || (is_escape && matches!(character, '%' | '_')) {
            result.push('\\');
        }
        result.push(character);
    }
    result
}

pub(super) fn length(_: &'static str, mut terms: Vec<Term>) -> Result<Operand> {
    let value = terms.remove(0).operand()?;
    match &value.data_type {
        bytes if bytes.is_binary() => Ok(value.map(Int64, |bytes| Ok(cast(&length::length(bytes)?, &Int64)?))),
        text if text.is_string() || text.is_null() => Ok(value.map(Int64, |values| {
            Ok(Arc::new(Int64Array::from_unary(&texts(values)?, |text| text.chars().count() as i64)))
        })),
        other => {
            let found = crate::type_name::type_name(other);
            Err(value.add_column_name(error!(Type, "expects a list or text for length, found {found}")))
        }
    }
}

/// Each character maps to exactly one character, as in DuckDB.
pub(super) fn lower_or_upper(name: &'static str, terms: Vec<Term>) -> Result<Operand> {
    let change = move |text: &str| match (name == "lower", text.is_ascii()) {
        (true, true) => text.to_ascii_lowercase(),
        (false, true) => text.to_ascii_uppercase(),
        (true, false) => text.chars().filter_map(|own| own.to_lowercase().next()).collect(),
        (false, false) => text.chars().map(upper).collect(),
    };
    let kernel = move |values: &ArrayRef| map_texts(&texts(values)?, |_, text| Some(change(text).into()));
    Ok(text(name, &terms[0])?.map(LargeUtf8, kernel))
}

fn upper(character: char) -> char {
    let mut all = character.to_uppercase();
    match (character, all.len()) {
        ('ß', _) => 'ẞ',
        (_, 1) => all.next().unwrap_or(character),
        _ => character,
    }
}

pub(super) fn trim(name: &'static str, terms: Vec<Term>) -> Result<Operand> {
    let is_space = |own: char| own.is_whitespace() && !own.is_control();
    let kernel =
        move |values: &ArrayRef| map_texts(&texts(values)?, |_, text| Some(text.trim_matches(is_space).into()));
    Ok(text(name, &terms[0])?.map(LargeUtf8, kernel))
}

/// `substr(text, start, count)`. The first character is 1, and the last -1.
pub(super) fn substr(name: &'static str, terms: Vec<Term>) -> Result<Operand> {
    let mut arguments = vec![text(name, &terms[0])?];
    for term in &terms[1..] {
        term.check(name, "integers after the text", DataType::is_integer)?;
        arguments.push(term.clone().into_type(&Int64)?);
    }
    Ok(Operand::call(arguments, LargeUtf8, |all| {
        let number = |at: usize, row: usize| {
            let Some(own) = all.get(at) else { return Some(i64::from(u32::MAX)) };
            let row = if own.is_scalar { 0 } else { row };
            own.array.is_valid(row).then(|| own.array.as_primitive::<Int64Type>().value(row))
        };
        map_texts(&texts(&all[0].broadcast(Values::rows(all))?)?, |row, text| {
            let start = number(1, row)?;
            let start = if start < 0 { start + text.chars().count() as i64 } else { start - 1 };
            let end = start.saturating_add(number(2, row)?);
            let byte = |at: i64| text.char_indices().nth(at.max(0) as usize).map_or(text.len(), |(byte, _)| byte);
            Some(text[byte(start.min(end))..byte(start.max(end))].into())
        })
    }))
}

/// `split_part(text, separator, index)`. The first field is 1, the last -1, and one that does not exist is empty.
pub(super) fn split_part(name: &'static str, terms: Vec<Term>) -> Result<Operand> {
    terms[2].check(name, "an integer after the separator", DataType::is_integer)?;
    let arguments = [text(name, &terms[0])?, text(name, &terms[1])?, terms[2].clone().into_type(&Int64)?];
    Ok(Operand::call(arguments, LargeUtf8, |all| {
        let rows = Values::rows(all);
        let separators = texts(&all[1].broadcast(rows)?)?;
        let indices = all[2].broadcast(rows)?;
        map_texts(&texts(&all[0].broadcast(rows)?)?, |row, text| {
            let separator = separators.is_valid(row).then(|| separators.value(row))?;
            let index = indices.is_valid(row).then(|| indices.as_primitive::<Int64Type>().value(row))?;
            // An empty separator splits into characters.
            let mut fields = text.split(separator).filter(|field| !separator.is_empty() || !field.is_empty());
            let index = if index < 0 { index + fields.clone().count() as i64 } else { index - 1 };
            Some(usize::try_from(index).ok().and_then(|index| fields.nth(index)).unwrap_or_default().into())
        })
    }))
}

/// `contains`, `starts_with` or `ends_with`.
pub(super) fn search(
    name: &'static str,
    terms: Vec<Term>,
    kernel: fn(&dyn Datum, &dyn Datum) -> Result<BooleanArray, ArrowError>,
) -> Result<Operand> {
    Ok(Operand::call([text(name, &terms[0])?, text(name, &terms[1])?], Boolean, move |both| {
        let large = |values: &Values| cast(&values.array, &LargeUtf8).map(|array| Values { array, ..*values });
        Ok(Arc::new(kernel(&large(&both[0])?, &large(&both[1])?)?))
    }))
}

pub(super) fn replace(name: &'static str, terms: Vec<Term>) -> Result<Operand> {
    let arguments = terms.iter().map(|term| text(name, term)).collect::<Result<Vec<_>>>()?;
    Ok(Operand::call(arguments, LargeUtf8, |all| {
        let rows = Values::rows(all);
        let all = all.iter().map(|own| texts(&own.broadcast(rows)?)).collect::<Result<Vec<_>>>()?;
        map_texts(&all[0], |row, text| {
            let [from, to] = [&all[1], &all[2]].map(|own| own.is_valid(row).then(|| own.value(row)));
            let (from, to) = from.zip(to)?;
            Some(if from.is_empty() { text.into() } else { text.replace(from, to).into() })
        })
    }))
}
