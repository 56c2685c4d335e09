//! Integers beyond 64 bits, which serde_json would round. In its values they are strings of a marker and the digits.

use std::borrow::Cow;

use serde_json::Value;

/// A Unicode noncharacter, which is reserved for internal use and does not occur in text.
const MARK: char = '\u{fdd0}';
/// Every number with fewer digits fits in 64 bits.
const MIN_DIGITS: usize = 19;

pub(crate) fn parse(text: &str) -> serde_json::Result<Value> {
    let value = serde_json::from_str(text)?;
    if has_large_float(&value) { serde_json::from_str(&marked(text)) } else { Ok(value) }
}

/// The digits of `text`, if it is a marked integer and not a real string.
pub(crate) fn digits(text: &str) -> Option<&str> {
    text.strip_prefix(MARK).filter(|rest| is_long(rest))
}

/// Turns the marked integers in serde_json's output back into numbers.
pub(crate) fn unmarked(json: String) -> String {
    if !json.contains(MARK) {
        return json;
    }
    tokens(&json)
        .map(|token| token.strip_prefix('"').and_then(|it| digits(it.strip_suffix('"')?)).unwrap_or(token))
        .collect()
}

fn has_large_float(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.is_f64() && number.as_f64().is_some_and(|it| it.abs() >= i64::MAX as f64),
        Value::Array(items) => items.iter().any(has_large_float),
        Value::Object(members) => members.values().any(has_large_float),
        _ => false,
    }
}

fn marked(json: &str) -> String {
    tokens(json)
        .map(|token| if is_long(token) { format!("\"{MARK}{token}\"").into() } else { Cow::from(token) })
        .collect()
}

fn is_long(token: &str) -> bool {
    let digits = token.strip_prefix('-').unwrap_or(token);
    digits.len() >= MIN_DIGITS
        && digits.bytes().all(|byte| byte.is_ascii_digit())
        && token.parse::<i64>().is_err()
        && token.parse::<u64>().is_err()
}

/// Splits valid JSON into strings, numbers and single other characters.
fn tokens(mut json: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let mut is_escaped = false;
        let closes = |byte: u8| {
            let closes = byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            closes
        };
        let end = match json.chars().next()? {
            '"' => json.bytes().skip(1).position(closes).map(|at| at + 2),
            '-' | '0'..='9' => json.find(|c| !matches!(c, '0'..='9' | '-' | '+' | '.' | 'e' | 'E')),
            other => Some(other.len_utf8()),
        };
        let token;
        (token, json) = json.split_at(end.unwrap_or(json.len()));
        Some(token)
    })
}
