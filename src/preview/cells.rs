//! One value as short text.

use arrow::util::display::array_value_to_string;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;

use crate::error::Printable;

const MAX_CHARACTERS: usize = 60;
/// A list of this many items is always truncated, since each separator has two characters.
pub(super) const MAX_ITEMS: u32 = MAX_CHARACTERS as u32 / 2 + 1;

/// The start of `text`, with terminal control characters escaped.
pub(super) fn truncated(text: &str) -> String {
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("{}…", Printable(&text[..end])),
        None => Printable(text).to_string(),
    }
}

/// `None` for a null.
pub(super) fn text(values: &ArrayRef, row: usize) -> Option<String> {
    let mut text = String::new();
    (!is_null(values, row)).then(|| {
        write(values, row, &mut text);
        truncated(&text)
    })
}

fn is_null(values: &ArrayRef, row: usize) -> bool {
    values.is_null(row) || values.data_type().is_null()
}

/// The bytes of a value that is text or bytes.
pub(super) fn bytes(values: &ArrayRef, row: usize) -> Option<&[u8]> {
    Some(match values.data_type() {
        DataType::Utf8 => values.as_string::<i32>().value(row).as_bytes(),
        DataType::LargeUtf8 => values.as_string::<i64>().value(row).as_bytes(),
        DataType::Binary => values.as_binary::<i32>().value(row),
        DataType::LargeBinary => values.as_binary::<i64>().value(row),
        DataType::FixedSizeBinary(_) => values.as_fixed_size_binary().value(row),
        _ => return None,
    })
}

fn write(values: &ArrayRef, row: usize, out: &mut String) {
    let items: ArrayRef = match values.data_type() {
        _ if is_null(values, row) => return *out += "null",
        DataType::List(_) => values.as_list::<i32>().value(row),
        DataType::LargeList(_) => values.as_list::<i64>().value(row),
        DataType::FixedSizeList(..) => values.as_fixed_size_list().value(row),
        DataType::Map(..) => std::sync::Arc::new(values.as_map().value(row)),
        DataType::Struct(fields) => {
            return write_all(['{', '}'], fields.len(), out, |at, out| {
                *out += fields[at].name();
                *out += ": ";
                write(values.as_struct().column(at), row, out);
            });
        }
        own if own.is_binary() => return *out += &format!("<{} bytes>", bytes(values, row).map_or(0, <[u8]>::len)),
        _ => return *out += &array_value_to_string(values, row).unwrap_or_else(|_| "?".to_owned()),
    };
    write_all(['[', ']'], items.len(), out, |at, out| write(&items, at, out));
}

/// Stops early once the text is certain to be truncated.
fn write_all([open, close]: [char; 2], count: usize, out: &mut String, item: impl Fn(usize, &mut String)) {
    out.push(open);
    for at in 0..count {
        if out.len() > MAX_CHARACTERS * char::MAX.len_utf8() {
            return;
        }
        if at > 0 {
            *out += ", ";
        }
        item(at, out);
    }
    out.push(close);
}
