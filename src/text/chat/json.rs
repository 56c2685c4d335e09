//! The `tojson` filter, which matches Python's `json.dumps`.

use std::fmt::Write;

use minijinja::value::{Kwargs, Value, ValueKind};
use minijinja::{Error, ErrorKind, State};

use super::python::{LongInteger, float_text};
use crate::source::long_integers;

const MAX_DEPTH: usize = 128;
const MAX_INDENT: usize = 64;

pub(super) fn to_json(
    state: &State,
    value: &Value,
    ensure_ascii: Option<bool>,
    options: Kwargs,
) -> Result<String, Error> {
    let indent = options.get::<Option<usize>>("indent")?.map(|spaces| " ".repeat(spaces.min(MAX_INDENT)));
    let (comma, colon) = match options.get::<Option<Vec<String>>>("separators")?.as_deref() {
        Some([comma, colon]) => (comma.clone(), colon.clone()),
        _ => (if indent.is_some() { "," } else { ", " }.to_owned(), ": ".to_owned()),
    };
    let mut writer = JsonWriter {
        text: String::new(),
        indent,
        comma,
        colon,
        ensure_ascii: options.get::<Option<bool>>("ensure_ascii")?.or(ensure_ascii).unwrap_or(false),
        sort_keys: options.get::<Option<bool>>("sort_keys")?.unwrap_or(false),
    };
    options.assert_all_used()?;
    writer.value(state, value, 0)?;
    Ok(writer.text)
}

/// The output of `json.dumps` with its default separators.
pub(super) fn dumps(value: &serde_json::Value) -> String {
    // Line breaks inside strings are escaped, so every line break here is indentation.
    let indented = long_integers::unmarked(format!("{value:#}"));
    indented
        .lines()
        .map(|line| line.trim_start())
        .flat_map(|line| [line, if line.ends_with(',') { " " } else { "" }])
        .collect()
}

struct JsonWriter {
    text: String,
    indent: Option<String>,
    comma: String,
    colon: String,
    ensure_ascii: bool,
    sort_keys: bool,
}

impl JsonWriter {
    fn value(&mut self, state: &State, value: &Value, depth: usize) -> Result<(), Error> {
        state
            .consume_fuel(1 + (value.as_str().map_or(0, str::len) + self.comma.len() + self.colon.len()) as u64 / 64)?;
        match value.kind() {
            ValueKind::None => self.text.push_str("null"),
            ValueKind::Bool => write!(self.text, "{}", value.is_true())?,
            ValueKind::Number if value.is_integer() => write!(self.text, "{value}")?,
            ValueKind::Plain if value.downcast_object_ref::<LongInteger>().is_some() => write!(self.text, "{value}")?,
            ValueKind::Number => {
                let text = float_text(f64::try_from(value.clone())?);
                self.text.push_str(&text.replace("inf", "Infinity").replace("nan", "NaN"));
            }
            ValueKind::String => self.string(value.as_str().unwrap_or_default())?,
            ValueKind::Map | ValueKind::Seq | ValueKind::Iterable if depth < MAX_DEPTH => {
                self.container(state, value, depth)?;
            }
            kind => {
                return Err(Error::new(ErrorKind::InvalidOperation, format!("tojson cannot write this {kind} value")));
            }
        }
        Ok(())
    }

    fn container(&mut self, state: &State, container: &Value, depth: usize) -> Result<(), Error> {
        let is_map = container.kind() == ValueKind::Map;
        let mut items: Vec<Value> = container.try_iter()?.collect();
        if is_map && self.sort_keys {
            items.sort();
        }
        self.text.push(if is_map { '{' } else { '[' });
        for (at, item) in items.iter().enumerate() {
            if at > 0 {
                self.text.push_str(&self.comma);
            }
            self.new_line(depth + 1);
            if is_map {
                self.string(&item.to_string())?;
                self.text.push_str(&self.colon);
                self.value(state, &container.get_item(item)?, depth + 1)?;
            } else {
                self.value(state, item, depth + 1)?;
            }
        }
        if !items.is_empty() {
            self.new_line(depth);
        }
        self.text.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = &self.indent {
            self.text.push('\n');
            self.text.push_str(&indent.repeat(depth));
        }
    }

    fn string(&mut self, text: &str) -> std::fmt::Result {
        for c in serde_json::Value::from(text).to_string().chars() {
            if self.ensure_ascii && c > '~' {
                for unit in c.encode_utf16(&mut [0; 2]) {
                    write!(self.text, "\\u{unit:04x}")?;
                }
            } else {
                self.text.push(c);
            }
        }
        Ok(())
    }
}
