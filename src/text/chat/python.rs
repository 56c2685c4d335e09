//! Where minijinja differs from the Python that templates are written for.

use minijinja::value::{Value, ValueKind};
use minijinja::{Environment, Error, State};
use minijinja_contrib::pycompat;

use super::json::to_json;

pub(super) fn imitate(environment: &mut Environment<'static>) {
    environment.set_unknown_method_callback(call_method);
    environment.add_filter("tojson", to_json);
    environment.add_filter("trim", trim);
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| {
        matches!(value.kind(), ValueKind::Undefined | ValueKind::Seq | ValueKind::String | ValueKind::Map)
    });
}

/// Python also counts four separators as space.
fn is_space(c: char) -> bool {
    c.is_whitespace() || ('\u{1c}'..='\u{1f}').contains(&c)
}

fn trim(value: &Value, characters: Option<&str>) -> String {
    value.to_string().trim_matches(|c| characters.map_or_else(|| is_space(c), |listed| listed.contains(c))).to_owned()
}

fn call_method(state: &mut State, value: &Value, method: &str, arguments: &[Value]) -> Result<Value, Error> {
    match (value.as_str(), method, arguments) {
        (Some(text), "strip", []) => Ok(text.trim_matches(is_space).into()),
        (Some(text), "lstrip", []) => Ok(text.trim_start_matches(is_space).into()),
        (Some(text), "rstrip", []) => Ok(text.trim_end_matches(is_space).into()),
        _ => pycompat::unknown_method_callback(state, value, method, arguments),
    }
}
