//! Normalizes one file's schema to the few types that the rest of the engine supports.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};

use super::categories::CATEGORIES;
use crate::column::{item_field, with_item};
use crate::error::{Error, Result, error};
use crate::limits::MAX_DEPTH;
use crate::type_name::type_name;

/// Metadata on a text column whose type cannot be inferred. It is an error only if the column is selected.
const UNREADABLE: &str = "sheaf:unreadable";

/// Metadata on a column with bad or ambiguous values. Opening succeeds, since a later step may still drop the column.
const READ_ERROR: &str = "sheaf:doubtful";
/// Metadata on JSON text in a chat, whose strings would keep their quotes in a batch.
const UNBATCHABLE: &str = "sheaf:unbatchable";
/// Metadata on times in seconds that `write` stored as milliseconds, which is Parquet's coarsest unit.
pub(crate) const WHOLE_SECONDS: &str = "sheaf:whole_seconds";

/// The schema without views, dictionaries and run ends, and with the standard field names in maps.
pub(crate) fn normalize(schema: &Schema) -> Result<Schema> {
    let column = |field: &FieldRef| normal_field(field, 0).map_err(|error| error.in_column(field.name()));
    let fields: Fields = schema.fields().iter().map(column).collect::<Result<_>>()?;
    Ok(Schema::new_with_metadata(fields, schema.metadata().clone()))
}

pub(in crate::source) fn too_deep() -> Error {
    error!(Limit, "lists and structs are nested more than {MAX_DEPTH} deep, which is the limit")
}

fn normal_field(field: &Field, depth: usize) -> Result<FieldRef> {
    // Dictionary and run-end values can be null even if the field is not nullable.
    let encoded = matches!(field.data_type(), DataType::Dictionary(..) | DataType::RunEndEncoded(..));
    let mut metadata = field.metadata().clone();
    // The file's reader returns the categories. Left here, they would outlive the steps that change the column.
    metadata.remove(CATEGORIES);
    let data_type = match (normal_type(field.data_type(), depth)?, metadata.remove(WHOLE_SECONDS)) {
        (DataType::Timestamp(TimeUnit::Millisecond, zone), Some(_)) => DataType::Timestamp(TimeUnit::Second, zone),
        (DataType::Time32(TimeUnit::Millisecond), Some(_)) => DataType::Time32(TimeUnit::Second),
        (data_type, _) => data_type,
    };
    Ok(Arc::new(Field::new(field.name(), data_type, field.is_nullable() || encoded).with_metadata(metadata)))
}

fn normal_type(data_type: &DataType, depth: usize) -> Result<DataType> {
    let below = |field: &FieldRef| if depth < MAX_DEPTH { normal_field(field, depth + 1) } else { Err(too_deep()) };
    Ok(match data_type {
        DataType::Utf8View => DataType::LargeUtf8,
        DataType::BinaryView => DataType::LargeBinary,
        DataType::Dictionary(_, values) => normal_type(values, depth)?,
        DataType::RunEndEncoded(_, values) => below(values)?.data_type().clone(),
        DataType::ListView(item) | DataType::LargeListView(item) => DataType::LargeList(below(item)?),
        DataType::Struct(children) => DataType::Struct(children.iter().map(below).collect::<Result<_>>()?),
        DataType::Map(entries, sorted) => match entries.data_type() {
            DataType::Struct(both) if both.len() == 2 => {
                let key = Arc::unwrap_or_clone(below(&both[0])?).with_name("key").with_nullable(false);
                let value = Arc::unwrap_or_clone(below(&both[1])?).with_name("value");
                DataType::Map(Field::new_struct(entries.name(), vec![key, value], false).into(), *sorted)
            }
            other => return Err(error!(Damaged, "expected a key and a value in a map, found {}", type_name(other))),
        },
        other => match item_field(other) {
            Some(item) => with_item(other, below(item)?),
            None => other.clone(),
        },
    })
}

/// The error for a file that lacks a column of the file named `has`.
pub(in crate::source) fn missing_column(has: &str) -> Error {
    error!(Value, "it lacks this column, which {has} has; leave it out with columns=, or pass missing='null'")
}

/// A placeholder for a field that cannot be read, for this `reason`.
pub(crate) fn unreadable(name: &str, reason: &Error) -> Field {
    marked(Field::new(name, DataType::Null, true), UNREADABLE, reason)
}

/// A text field that is rejected for this `reason`, unless a spec or a step asks for text.
pub(in crate::source) fn ambiguous_text(name: &str, reason: &Error) -> Field {
    with_read_error(Field::new(name, DataType::Utf8, true), reason)
}

/// Marks `field` so that reading it fails with this `reason`.
pub(crate) fn with_read_error(field: Field, reason: &Error) -> Field {
    marked(field, READ_ERROR, reason)
}

pub(in crate::source) fn has_read_error(field: &Field) -> bool {
    field.metadata().get(READ_ERROR).is_some()
}

/// Marks `field` so that reading it fails for the same reason as reading `other`, if that fails.
pub(super) fn with_read_error_of(mut field: Field, other: &Field) -> Field {
    if let Some(reason) = other.metadata().get(READ_ERROR) {
        field.metadata_mut().insert(READ_ERROR, reason.clone());
    }
    field
}

/// Marks `field` so that a step may read it, but batching it fails with this `reason`.
pub(in crate::source) fn unbatchable(field: Field, reason: &Error) -> Field {
    marked(field, UNBATCHABLE, reason)
}

fn marked(field: Field, key: &str, reason: &Error) -> Field {
    let reason = serde_json::json!({"file": reason.file(), "row": reason.row(), "message": reason.message()});
    let mut metadata = field.metadata().clone();
    metadata.insert(key, reason.to_string());
    field.with_metadata(metadata)
}

/// Returns an error if any of `fields`, whose paths start with `prefix`, cannot be read.
pub(crate) fn check(fields: &Fields, prefix: &str) -> Result<()> {
    check_fields(fields, prefix, Use::Read)
}

/// As [`check`], for one field at `path`.
pub(crate) fn check_column(field: &Field, path: &str) -> Result<()> {
    check_field(field, path, Use::Read).map_err(|error| error.in_column(path))
}

/// As [`check`], for the fields of a file that is opened but not yet read.
pub(in crate::source) fn check_opened(fields: &Fields) -> Result<()> {
    check_fields(fields, "", Use::Opened)
}

/// As [`check`], for the fields that go into batches.
pub(crate) fn check_batched(fields: &Fields) -> Result<()> {
    check_fields(fields, "", Use::Batched)
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Opened,
    Read,
    Batched,
}

fn check_fields(fields: &Fields, prefix: &str, purpose: Use) -> Result<()> {
    let mut names = HashSet::new();
    for field in fields {
        let path = format!("{prefix}{}", field.name());
        if !names.insert(field.name()) {
            return Err(error!(Value, "two columns have this name; rename one, or leave it out").in_column(path));
        }
        check_field(field, &path, purpose).map_err(|error| error.in_column(&path))?;
    }
    Ok(())
}

fn check_field(field: &Field, path: &str, purpose: Use) -> Result<()> {
    let marks = [(UNREADABLE, true), (READ_ERROR, purpose != Use::Opened), (UNBATCHABLE, purpose == Use::Batched)];
    if let Some(reason) = marks.into_iter().find_map(|(mark, applies)| field.metadata().get(mark).filter(|_| applies)) {
        let reason: serde_json::Value = serde_json::from_str(reason).unwrap_or_default();
        let error = error!(Value, "{}", reason["message"].as_str().unwrap_or_default());
        let error = reason["file"].as_str().into_iter().fold(error, Error::in_file);
        return Err(reason["row"].as_u64().into_iter().fold(error, Error::at_row));
    }
    let permutation = tensor_metadata(field)["permutation"].take();
    if reorders_axes(&permutation) {
        return Err(error!(Type, "its tensors are stored with the axes {permutation}; write them in row-major order"));
    }
    match (field.data_type(), item_field(field.data_type())) {
        (DataType::Union(..), _) => Err(error!(Type, "a union cannot be batched; leave it out with columns=")),
        (DataType::Struct(children), _) => check_fields(children, &format!("{path}."), purpose),
        (_, Some(item)) => check_field(item, path, purpose),
        (_, None) => Ok(()),
    }
}

/// Whether the `permutation` in a tensor's extension metadata differs from row-major order.
pub(in crate::source) fn reorders_axes(permutation: &serde_json::Value) -> bool {
    permutation.as_array().is_some_and(|axes| axes.iter().enumerate().any(|(position, axis)| *axis != position))
}

/// The extension metadata of a fixed-shape tensor field, or null for any other field.
pub(in crate::source) fn tensor_metadata(field: &Field) -> serde_json::Value {
    let is_tensor = field.extension_type_name() == Some("arrow.fixed_shape_tensor");
    let text = field.extension_type_metadata().filter(|_| is_tensor);
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}
