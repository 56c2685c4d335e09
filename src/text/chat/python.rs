//! Makes minijinja behave like the Python that templates are written for.

use std::fmt;
use std::sync::Arc;

use minijinja::value::{Object, ObjectRepr, Serde, Value, ValueKind};
use minijinja::{Environment, Error, State};
use minijinja_contrib::pycompat;
use serde_json::{Map, Value as Json};

use super::bounds::check_method;
use super::json::to_json;
use crate::source::long_integers;

pub(super) fn make_python_compatible(environment: &mut Environment<'static>) {
    environment.set_unknown_method_callback(call_method);
    environment.add_filter("tojson", to_json);
    environment.add_filter("trim", trim);
    environment.set_formatter(|output, _, value| match value.as_str() {
        Some(text) => Ok(output.write_str(text)?),
        None => Ok(write!(output, "{}", printable(value))?),
    });
    environment.add_filter("printable", printable);
    environment.add_filter("string", |value: &Value| match value.kind() {
        ValueKind::String => value.clone(),
        _ => printable(value).to_string().into(),
    });
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| {
        matches!(value.kind(), ValueKind::Undefined | ValueKind::Seq | ValueKind::String | ValueKind::Map)
    });
}

/// Rust and Python switch to an exponent at the same magnitudes, but Python writes it with a sign and two digits.
pub(super) fn float_text(number: f64) -> String {
    let shortest = format!("{number:?}").to_lowercase();
    match shortest.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => shortest,
    }
}

#[derive(Debug)]
struct PrintedFloat(f64);

impl Object for PrintedFloat {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&float_text(self.0))
    }
}

/// The digits of an integer that is too large for minijinja's types.
#[derive(Debug)]
pub(super) struct LongInteger(String);

impl Object for LongInteger {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Integers keep all their digits, as in Python.
pub(super) fn to_jinja(value: &Json) -> Value {
    match value {
        Json::String(text) if let Some(digits) = long_integers::digits(text) => {
            digits.parse::<i128>().map_or_else(|_| Value::from_object(LongInteger(digits.to_owned())), Value::from)
        }
        Json::Array(items) => items.iter().map(to_jinja).collect(),
        Json::Object(members) => to_jinja_map(members),
        scalar => Serde(scalar).into(),
    }
}

pub(super) fn to_jinja_map(members: &Map<String, Json>) -> Value {
    Value::from_pairs(members.iter().map(|(key, member)| (Value::from(key.as_str()), to_jinja(member))))
}

/// Wraps the floats in `value`, so that it prints as in Python.
fn printable(value: &Value) -> Value {
    match (value.kind(), value.as_object()) {
        (ValueKind::Number, _) if !value.is_integer() => f64::try_from(value.clone())
            .map_or_else(|_| value.clone(), |number| Value::from_object(PrintedFloat(number))),
        (ValueKind::Map, Some(map)) => {
            Value::from_pairs(map.try_iter_pairs().into_iter().flatten().map(|(key, member)| (key, printable(&member))))
        }
        (ValueKind::Seq, Some(list)) if !value.is_tuple() => {
            list.try_iter().into_iter().flatten().map(|item| printable(&item)).collect()
        }
        _ => value.clone(),
    }
}

/// Python also treats four separator characters as whitespace.
fn is_space(c: char) -> bool {
    c.is_whitespace() || ('\u{1c}'..='\u{1f}').contains(&c)
}

fn trim(value: &Value, characters: Option<&str>) -> String {
    printable(value)
        .to_string()
        .trim_matches(|c| characters.map_or_else(|| is_space(c), |listed| listed.contains(c)))
        .to_owned()
}

fn call_method(state: &mut State, value: &Value, method: &str, arguments: &[Value]) -> Result<Value, Error> {
    if let Some(text) = value.as_str() {
        check_method(state, text, method, arguments)?;
    }
    match (value.as_str(), method, arguments) {
        (Some(text), "strip", []) => Ok(text.trim_matches(is_space).into()),
        (Some(text), "lstrip", []) => Ok(text.trim_start_matches(is_space).into()),
        (Some(text), "rstrip", []) => Ok(text.trim_end_matches(is_space).into()),
        _ => pycompat::unknown_method_callback(state, value, method, arguments),
    }
}
