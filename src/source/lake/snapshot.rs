//! One version of a table, described in the same way for every format.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, Field, FieldRef, Fields};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::TableVersion;
use crate::column::{Names, item_field, with_item};
use crate::error::{Result, error};
use crate::source::rows::table::Statistics;
use crate::source::schema::normal::with_read_error;

/// Metadata on a declared field: the id under which files store it.
pub(super) const FIELD_ID: &str = PARQUET_FIELD_ID_META_KEY;
/// Metadata on a declared field: a JSON list of the names under which files without field ids store it.
pub(super) const STORED_NAMES: &str = "sheaf:stored_names";
/// Metadata on a declared field: the name of its type, if that cannot be read.
pub(super) const UNSUPPORTED_TYPE: &str = "sheaf:unsupported_type";

pub(super) struct Snapshot {
    /// Delta's version number, or Iceberg's snapshot id.
    pub id: i64,
    pub version: TableVersion,
    /// The declared columns, with the metadata above.
    pub fields: Fields,
    /// Whether a stored name may differ in case.
    pub ignores_case: bool,
    pub files: Vec<DataFile>,
    /// By the declared path of the column.
    pub logged: HashMap<Names, LoggedValues>,
}

pub(super) struct DataFile {
    /// A path from the table's folder, or a full path or URL. It is not percent-encoded.
    pub location: String,
    pub size: u64,
    /// Deleted rows included. It is only compared with the log's null counts, so any positive number stands for unknown.
    pub rows: u64,
    /// Files are read in this order, which is the order in which they were written.
    pub age: i64,
    pub deletions: Option<Deletions>,
}

pub(super) struct Deletions {
    pub count: u64,
    /// Returns the positions of the deleted rows in the file, ascending and distinct.
    pub load: Box<dyn Fn() -> Result<Vec<u64>> + Send + Sync>,
}

/// What the log says of one column. Each array has an entry for each file, which is null if it is unknown.
#[derive(Default)]
pub(super) struct LoggedValues {
    /// The value in a file that does not store the column: its partition value, or the column's default.
    pub constant: Option<ArrayRef>,
    pub min: Option<ArrayRef>,
    pub max: Option<ArrayRef>,
    /// Of `int64`.
    pub nulls: Option<ArrayRef>,
}

impl Snapshot {
    pub fn statistics(&self, file: usize, path: &[String]) -> Statistics {
        let Some(logged) = self.logged.get(path) else { return Statistics::default() };
        let entry = |values: &Option<ArrayRef>| Some(values.as_ref()?.slice(file, 1)).filter(|one| one.is_valid(0));
        let count = |one: ArrayRef| u64::try_from(one.as_primitive_opt::<Int64Type>()?.value(0)).ok();
        Statistics { min: entry(&logged.min), max: entry(&logged.max), nulls: entry(&logged.nulls).and_then(count) }
    }
}

/// The fields as users see them. A field of an unsupported type is an error once it is read.
pub(super) fn without_storage_details(fields: &Fields) -> Fields {
    fields.iter().map(plain_field).collect()
}

fn plain_field(field: &FieldRef) -> FieldRef {
    let data_type = match (field.data_type(), item_field(field.data_type())) {
        (DataType::Struct(children), _) => DataType::Struct(without_storage_details(children)),
        (list, Some(item)) => with_item(list, plain_field(item)),
        (leaf, None) => leaf.clone(),
    };
    let plain = Field::new(field.name(), data_type, field.is_nullable());
    Arc::new(match field.metadata().get(UNSUPPORTED_TYPE) {
        Some(name) => {
            with_read_error(plain, &error!(Value, "the type {name} is not supported; leave it out with columns="))
        }
        None => plain,
    })
}
