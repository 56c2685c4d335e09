//! The order of a categorical, stored in the metadata of a field that has plain values.
//!
//! Rust's Parquet writer lists a dictionary's entries in order of first appearance, so other tools would see an ordered
//! dictionary with the wrong order.

use arrow::compute::cast;
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, StringArray};
use arrow_schema::{DataType, Field, Fields};
use serde::{Deserialize, Serialize};

use crate::column::{field_at, innermost};
use crate::error::{Result, error};

pub(super) const CATEGORIES: &str = "sheaf:categories";

#[derive(Serialize, Deserialize)]
struct StoredCategories {
    values: Vec<Option<String>>,
    /// Whether the column contains codes, so that its type is not that of the categories.
    encoded: bool,
}

pub(crate) fn with_categories(field: Field, categories: &ArrayRef, encoded: bool) -> Result<Field> {
    let texts = cast(categories, &DataType::Utf8)?;
    let values = texts.as_string::<i32>().iter().map(|text| text.map(str::to_owned)).collect();
    let mut metadata = field.metadata().clone();
    metadata.insert(CATEGORIES, serde_json::json!(StoredCategories { values, encoded }).to_string());
    Ok(field.with_metadata(metadata))
}

/// The categories that [`with_categories`] stored for the column at `path`. They are text if the column is encoded.
pub(in crate::source) fn stored_categories(fields: &Fields, path: &[String]) -> Result<Option<ArrayRef>> {
    let Some(field) = field_at(fields, path) else { return Ok(None) };
    let Some(text) = field.metadata().get(CATEGORIES) else { return Ok(None) };
    let StoredCategories { values, encoded } =
        serde_json::from_str(text).map_err(|cause| error!(Damaged, "its stored categories are not valid: {cause}"))?;
    let data_type = if encoded { &DataType::Utf8 } else { innermost(field.data_type()) };
    Ok(Some(cast(&StringArray::from(values), data_type)?))
}

/// Whether any field, at any depth, has stored categories or is an ordered dictionary.
pub(in crate::source) fn any_is_ordered(fields: &Fields) -> bool {
    fields.iter().any(|field| match innermost(field.data_type()) {
        DataType::Struct(children) => any_is_ordered(children),
        _ => field.dict_is_ordered() == Some(true) || field.metadata().get(CATEGORIES).is_some(),
    })
}
