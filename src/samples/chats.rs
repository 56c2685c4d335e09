//! Detects chats and tool definitions in a column's values, which must reach a chat template unchanged.
//!
//! A struct fixes the order and type of its keys. A column that this would change is stored as JSON text instead.

use std::collections::HashMap;
use std::mem::discriminant;
use std::sync::Arc;

use arrow_array::{ArrayRef, LargeStringArray};
use arrow_schema::{DataType, Field};
use serde_json::{Number, Value};

use super::value::SampleValue;
use crate::source::json_text;

/// The column as JSON text, if it contains lists of messages or tools that a struct cannot represent exactly.
pub(super) fn as_json_text(name: &str, rows: &SampleValue) -> Option<(Field, ArrayRef)> {
    let SampleValue::List(rows) = rows else { return None };
    let all_items = || rows.iter().flat_map(items);
    let first = all_items().next()?;
    let has = |key: &str| entries(first).iter().any(|(own, _)| own == key);
    let says =
        |key: &str| entries(first).iter().any(|(own, value)| own == key && matches!(value, SampleValue::Text(_)));
    let survives_typing = if (says("role") && (has("content") || has("tool_calls"))) || (says("from") && says("value"))
    {
        let mut by_key: HashMap<&str, Vec<&SampleValue>> = HashMap::new();
        for (key, value) in all_items().flat_map(entries).filter(|(_, value)| !matches!(value, SampleValue::Null)) {
            by_key.entry(key).or_default().push(value);
        }
        by_key.values().all(|values| are_alike(values))
    } else if has("function") || (says("name") && (has("parameters") || has("input_schema"))) {
        are_alike(&all_items().collect::<Vec<_>>())
    } else {
        true
    };
    if survives_typing {
        return None;
    }
    let text = |row| to_json(row).map(|json| (!json.is_null()).then(|| json.to_string()));
    let texts: LargeStringArray = rows.iter().map(text).collect::<Option<_>>()?;
    Some((json_text(name, DataType::LargeUtf8), Arc::new(texts)))
}

fn items(list: &SampleValue) -> &[SampleValue] {
    if let SampleValue::List(items) = list { items } else { &[] }
}

fn entries(dict: &SampleValue) -> &[(String, SampleValue)] {
    if let SampleValue::Dict(entries) = dict { entries } else { &[] }
}

/// Whether the values have the same type, the same keys in the same order, and no null, which looks like a missing key.
fn are_alike(values: &[&SampleValue]) -> bool {
    let Some(&first) = values.first() else { return true };
    if values.iter().any(|&value| discriminant(value) != discriminant(first)) {
        return false;
    }
    match first {
        SampleValue::Null => false,
        SampleValue::Tensor(first) => {
            values.iter().all(|value| matches!(value, SampleValue::Tensor(own) if own.dtype() == first.dtype()))
        }
        SampleValue::List(_) => are_alike(&values.iter().flat_map(|value| items(value)).collect::<Vec<_>>()),
        SampleValue::Dict(members) => {
            let keys = |dict| entries(dict).iter().map(|(key, _)| key);
            let member = |at: usize| values.iter().map(|value| &entries(value)[at].1).collect::<Vec<_>>();
            !members.is_empty()
                && values.iter().all(|value| keys(value).eq(keys(first)))
                && (0..members.len()).all(|at| are_alike(&member(at)))
        }
        _ => true,
    }
}

/// None for a value that JSON cannot represent, such as an image.
fn to_json(value: &SampleValue) -> Option<Value> {
    Some(match value {
        SampleValue::Null => Value::Null,
        SampleValue::Bool(flag) => (*flag).into(),
        SampleValue::Int(number) => (*number).into(),
        SampleValue::Float(number) => Number::from_f64(*number)?.into(),
        SampleValue::Text(text) => text.as_str().into(),
        SampleValue::Tensor(list) if list.shape().len() == 1 => match list.values::<i64>() {
            Ok(numbers) => numbers.into(),
            Err(_) => list.values::<f64>().ok()?.into(),
        },
        SampleValue::List(items) => items.iter().map(to_json).collect::<Option<_>>()?,
        SampleValue::Dict(entries) => {
            entries.iter().map(|(key, value)| Some((key.as_str(), to_json(value)?))).collect::<Option<_>>()?
        }
        _ => return None,
    })
}
