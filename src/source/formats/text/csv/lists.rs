//! Parses lists in cells, as Python, NumPy, JSON and PostgreSQL print them, for columns that a spec declares as lists.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{NullBufferBuilder, StringBuilder};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{CastOptions, cast_with_options};
use arrow_array::{ArrayRef, ListArray, StringArray};
use arrow_schema::{DataType, Field};

use super::syntax::is_null;
use crate::DType;
use crate::column::{innermost, item_field};
use crate::error::{Result, error};
use crate::limits::MAX_DEPTH;
use crate::spec::{Spec, SpecType};
use crate::type_name::type_name;

/// The type to parse a column with this `spec` as, if it declares lists of a type that can be parsed from text.
pub(super) fn list_type(spec: &Spec) -> Option<DataType> {
    let item = match spec.element() {
        SpecType::Text => DataType::Utf8,
        SpecType::Tensor(DType::Bool) => DataType::Boolean,
        SpecType::Tensor(DType::UInt64) => DataType::UInt64,
        SpecType::Tensor(dtype) if dtype.is_float() => DataType::Float64,
        SpecType::Tensor(dtype) if !dtype.is_time() => DataType::Int64,
        _ => return None,
    };
    let around = |items, _| DataType::new_list(items, true);
    (1..=MAX_DEPTH).contains(&spec.ndim()).then(|| (0..spec.ndim()).fold(item, around))
}

/// `lines` has the line of each of the `cells`.
pub(super) fn parse_lists(cells: &StringArray, data_type: &DataType, lines: &[u64]) -> Result<ArrayRef> {
    let depth = std::iter::successors(item_field(data_type), |item| item_field(item.data_type())).count();
    let levels = (0..depth).map(|_| (Vec::new(), NullBufferBuilder::new(0))).collect();
    let mut lists = Lists { levels, items: StringBuilder::new(), item_type: innermost(data_type), rest: "" };
    for (cell, line) in cells.iter().zip(lines) {
        lists.rest = cell.map(str::trim).filter(|cell| !is_null(cell)).unwrap_or("None");
        lists.value(0).filter(|()| lists.rest.trim().is_empty()).ok_or_else(|| {
            let cell: String = cell.unwrap_or_default().chars().take(40).collect();
            let of = type_name(lists.item_type);
            error!(
                Value,
                "line {line}: expected a whole list of {of} with {depth} level(s) of brackets, found '{cell}'"
            )
        })?;
    }
    let exact = CastOptions { safe: false, ..CastOptions::default() };
    let mut items = cast_with_options(&lists.items.finish(), lists.item_type, &exact)?;
    while let Some((lengths, mut valid)) = lists.levels.pop() {
        let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        items = Arc::new(ListArray::try_new(item, OffsetBuffer::from_lengths(lengths), items, valid.finish())?);
    }
    Ok(items)
}

struct Lists<'a> {
    /// The lengths and the validity of the lists at each depth.
    levels: Vec<(Vec<usize>, NullBufferBuilder)>,
    items: StringBuilder,
    item_type: &'a DataType,
    /// The unparsed rest of the current cell.
    rest: &'a str,
}

impl<'a> Lists<'a> {
    fn value(&mut self, depth: usize) -> Option<()> {
        // NumPy prints `array([1, 2], dtype=int32)` and `np.float32(0.5)`.
        if self.rest.starts_with("np.") || self.rest.starts_with("array(") {
            self.rest = self.rest.split_once('(')?.1;
            self.unwrapped(depth)?;
            self.rest = self.rest.split_once(')')?.1;
            return Some(());
        }
        self.unwrapped(depth)
    }

    fn unwrapped(&mut self, depth: usize) -> Option<()> {
        if depth == self.levels.len() {
            return self.item();
        }
        let Some(inside) = self.rest.strip_prefix(['[', '(', '{']) else {
            is_none(self.word()).then_some(())?;
            self.levels[depth].0.push(0);
            self.levels[depth].1.append_null();
            return Some(());
        };
        let mut len = 0;
        self.rest = inside.trim_start();
        while !self.rest.starts_with([']', ')', '}']) {
            self.value(depth + 1)?;
            len += 1;
            self.rest = self.rest.trim_start();
            self.rest = self.rest.strip_prefix(',').unwrap_or(self.rest).trim_start();
        }
        self.rest = &self.rest[1..];
        self.levels[depth].0.push(len);
        self.levels[depth].1.append_non_null();
        Some(())
    }

    fn word(&mut self) -> &'a str {
        let is_text = self.item_type.is_string();
        let end = self.rest.find(|c: char| ",[](){}".contains(c) || (c.is_whitespace() && !is_text));
        let word;
        (word, self.rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        word.trim_end()
    }

    fn item(&mut self) -> Option<()> {
        let is_quoted = self.rest.starts_with(['\'', '"']);
        let text: Cow<str> = if is_quoted { self.quoted()?.into() } else { self.word().into() };
        if !is_quoted && is_none(&text) {
            self.items.append_null();
            return Some(());
        }
        let whole = || text.trim_end_matches('0').strip_suffix('.').unwrap_or(&text);
        let valid = match self.item_type {
            DataType::Int64 => Some(whole()).filter(|whole| whole.parse::<i64>().is_ok()),
            DataType::UInt64 => Some(whole()).filter(|whole| whole.parse::<u64>().is_ok()),
            DataType::Float64 => Some(&*text).filter(|text| text.parse::<f64>().is_ok()),
            DataType::Boolean => {
                Some(&*text).filter(|text| ["true", "false", "t", "f", "1", "0"].contains(&&*text.to_lowercase()))
            }
            // NumPy omits the middle of a long array.
            _ => Some(&*text).filter(|text| is_quoted || !(text.is_empty() || text.starts_with("..."))),
        };
        self.items.append_value(valid?);
        Some(())
    }

    /// A string with the escapes of Python or JSON.
    fn quoted(&mut self) -> Option<String> {
        let mut chars = self.rest.chars();
        let mut units = Vec::new();
        let quote = chars.next()?;
        loop {
            let escaped = match chars.next()? {
                closing if closing == quote => break,
                '\\' => chars.next()?,
                plain => {
                    units.extend_from_slice(plain.encode_utf16(&mut [0; 2]));
                    continue;
                }
            };
            let mut hex = |digits| u32::from_str_radix(&chars.by_ref().take(digits).collect::<String>(), 16).ok();
            let code = match escaped {
                'x' => hex(2)?,
                'u' => hex(4)?,
                'U' => hex(8)?,
                'n' => 10,
                'r' => 13,
                't' => 9,
                'b' => 8,
                'f' => 12,
                other => other.into(),
            };
            match char::from_u32(code) {
                Some(whole) => units.extend_from_slice(whole.encode_utf16(&mut [0; 2])),
                None => units.push(code.try_into().ok()?),
            }
        }
        self.rest = chars.as_str();
        String::from_utf16(&units).ok()
    }
}

fn is_none(word: &str) -> bool {
    ["None", "null", "NULL", "<NA>"].contains(&word)
}
