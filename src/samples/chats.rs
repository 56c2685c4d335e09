//! Chats and their tools among the values of a column, which must reach a template as they are.
//!
//! A struct has one order of keys and one type for each. A column that this would change is kept as JSON text.

use std::collections::HashMap;
use std::mem::discriminant;
use std::sync::Arc;

use arrow_array::{ArrayRef, LargeStringArray};
use arrow_schema::{DataType, Field};
use serde_json::{Number, Value};

use super::value::SampleValue;
use crate::source::json_text;

/// The column as JSON text, if it holds lists of messages or tools that no struct keeps as they are.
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

/// Whether they have one type and the same keys in one order, with no null, which a struct takes for a missing key.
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

/// Nothing for a value that JSON cannot hold, such as an image.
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
