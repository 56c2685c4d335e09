//! Iceberg tables. Their manifests are read by a planner that the Python package provides, with pyiceberg.

use std::collections::HashMap;
use std::io::{Cursor, Read};
use std::sync::{Arc, OnceLock};

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::Fields;
use serde_json::Value;

use super::folder::TableFolder;
use super::snapshot::{DataFile, Deletions, LoggedValues, Snapshot};
use super::{TableVersion, no_such_version};
use crate::column::Names;
use crate::error::{Error, Result, bail, error};
use crate::source::formats::compression::{decompressed, without_compression};
use crate::source::request::options::OpenOptions;
use crate::source::storage::listing::FoundFile;

const METADATA_SUFFIX: &str = ".metadata.json";
const VERSION_HINT: &str = "metadata/version-hint.text";

type ReadFile = dyn Fn(&str) -> Result<Vec<u8>> + Send + Sync;
type Planner = fn(IcebergRequest) -> Result<Option<IcebergPlan>>;

static PLANNER: OnceLock<Planner> = OnceLock::new();

/// For the binding: a request to list the live files of an Iceberg table.
pub struct IcebergRequest {
    /// The JSON of the metadata file.
    pub metadata: Vec<u8>,
    /// None for the current snapshot, under the current schema.
    pub snapshot: Option<i64>,
    /// Whether the metadata file is in the table's folder. Paths in that folder are then made relative, so that a
    /// table can be copied or moved.
    pub is_in_table: bool,
    /// Whether the columns' bounds and null counts are needed.
    pub needs_statistics: bool,
    /// Reads a whole file of the table.
    pub read: Box<ReadFile>,
}

/// For the binding: the answer to an [`IcebergRequest`].
pub struct IcebergPlan {
    /// None for a table that has never been written to.
    pub snapshot: Option<i64>,
    /// Whether `fields` is the schema that the snapshot was written with.
    pub has_snapshots_schema: bool,
    /// The declared columns, with the metadata that `snapshot.rs` describes.
    pub fields: Fields,
    /// A row for each live file, oldest first. Its columns are the location, the size, the row count and a large list
    /// of deleted positions. Each further column is named by a JSON list: `constant`, `min`, `max` or `nulls`, and
    /// then the path of a column.
    pub files: RecordBatch,
}

/// For the binding. The planner returns None if the table lacks the requested snapshot.
pub fn set_iceberg_planner(planner: Planner) {
    let _ = PLANNER.set(planner);
}

/// The sequence number of a file such as `metadata/v3.metadata.json` or `metadata/00003-<uuid>.metadata.json`.
pub(super) fn metadata_number(path_in_table: &str) -> Option<u64> {
    number_in_name(path_in_table.strip_prefix("metadata/")?)
}

pub(super) fn number_in_name(name: &str) -> Option<u64> {
    let stem = without_compression(name).strip_suffix(METADATA_SUFFIX).filter(|stem| !stem.contains('/'))?;
    stem.trim_start_matches('v').split(['-', '.']).next()?.parse().ok()
}

/// Other JSON files can have such a name too.
pub(super) fn is_metadata_file(file: &FoundFile) -> Result<bool> {
    if number_in_name(file.file_name()).is_none() {
        return Ok(false);
    }
    Ok(memchr::memmem::find(&metadata_json(file)?, b"\"format-version\"").is_some())
}

fn metadata_json(file: &FoundFile) -> Result<Vec<u8>> {
    let mut json = Vec::new();
    let read = decompressed(Cursor::new(file.start(u64::MAX)?)).and_then(|mut text| text.read_to_end(&mut json));
    read.map(|_| json).map_err(|cause| Error::from(cause).in_file(&file.name))
}

/// Null if the file is not valid JSON.
fn parsed(metadata: &FoundFile) -> Result<Value> {
    Ok(serde_json::from_slice(&metadata_json(metadata)?).unwrap_or_default())
}

/// The summary of the current snapshot in the newest of the `metadata` files, or null.
pub(in crate::source) fn summary(metadata: &[FoundFile]) -> Result<Value> {
    let Some(newest) = metadata.iter().max_by_key(|file| number_in_name(file.file_name())) else {
        return Ok(Value::Null);
    };
    let table = parsed(newest)?;
    let mut snapshots = table["snapshots"].as_array().into_iter().flatten();
    let current = snapshots.find(|snapshot| snapshot["snapshot-id"] == table["current-snapshot-id"]);
    Ok(current.map(|snapshot| snapshot["summary"].clone()).unwrap_or_default())
}

/// Only a catalog knows for certain which metadata file is current, so a folder that leaves it ambiguous is an error.
fn current_metadata(folder: &TableFolder) -> Result<&FoundFile> {
    let numbered: Vec<(u64, &FoundFile)> =
        folder.listed().iter().filter_map(|(path, file)| Some((metadata_number(path)?, file))).collect();
    if let Some(hint) = folder.listed().get(VERSION_HINT) {
        let hint = folder.read(hint)?;
        let hint = String::from_utf8_lossy(&hint);
        // A numeric hint may be out of date, so it is ignored. A hint that names a file is authoritative.
        let name = format!("{}{METADATA_SUFFIX}", hint.trim().trim_end_matches(METADATA_SUFFIX));
        if let Some((_, file)) = numbered.iter().find(|(_, file)| file.file_name() == name) {
            return Ok(file);
        }
    }
    let newest = numbered.iter().max_by_key(|(number, _)| *number);
    let &(last, file) = newest.ok_or_else(|| error!(NotFound, "this Iceberg table has no metadata file"))?;
    let &(first, oldest) = numbered.iter().min_by_key(|(number, _)| *number).expect("there is a newest");
    // A table that was dropped and created again leaves two first files, or a gap if the old one deleted its own.
    let is_repeated = |number: u64| numbered.iter().filter(|(other, _)| *other == number).count() > 1;
    let has_gap = last - first >= numbered.len() as u64;
    if is_repeated(0) || is_repeated(last) || (has_gap && parsed(oldest)?["table-uuid"] != parsed(file)?["table-uuid"])
    {
        bail!(
            Value,
            "several metadata files of this Iceberg table may be the current one; pass the table from its catalog, or \
             the path of its current metadata file"
        );
    }
    Ok(file)
}

pub(super) fn snapshot(folder: &Arc<TableFolder>, given: Option<FoundFile>, options: &OpenOptions) -> Result<Snapshot> {
    let Some(planner) = PLANNER.get() else {
        bail!(Value, "an Iceberg table is read through pyiceberg; use sheaf's Python package, or the command in it");
    };
    let metadata = given.as_ref().map_or_else(|| current_metadata(folder), Ok)?;
    let storage = folder.clone();
    let plan = planner(IcebergRequest {
        metadata: metadata_json(metadata)?,
        snapshot: options.version,
        is_in_table: metadata_number(metadata.below(folder.root())).is_some(),
        needs_statistics: options.condition.is_some(),
        read: Box::new(move |location| Ok(storage.read(&storage.find(location)?)?.into())),
    })?;
    let missing = || no_such_version(options.version.unwrap_or_default(), "an Iceberg version is a snapshot's id");
    let IcebergPlan { snapshot, has_snapshots_schema, fields, files } = plan.ok_or_else(missing)?;
    let version = TableVersion {
        option: options.version,
        metadata_file: given.is_none().then(|| metadata.path.clone()),
        hint: match snapshot.filter(|_| has_snapshots_schema) {
            Some(snapshot) => format!("version={snapshot}"),
            None => format!("its metadata file {}", metadata.file_name()),
        },
    };
    Ok(Snapshot {
        id: snapshot.unwrap_or_default(),
        version,
        fields,
        ignores_case: false,
        files: data_files(&files),
        logged: logged_values(&files),
    })
}

fn data_files(files: &RecordBatch) -> Vec<DataFile> {
    let count = |column: usize, row: usize| files.column(column).as_primitive::<Int64Type>().value(row) as u64;
    let file = |row: usize| DataFile {
        location: files.column(0).as_string::<i32>().value(row).to_owned(),
        size: count(1, row),
        rows: count(2, row),
        age: row as i64,
        deletions: deletions(&files.column(3).as_list::<i64>().value(row)),
    };
    (0..files.num_rows()).map(file).collect()
}

/// Several delete files may name the same row.
fn deletions(positions: &ArrayRef) -> Option<Deletions> {
    let mut rows: Vec<u64> = positions.as_primitive::<Int64Type>().iter().flatten().map(|row| row as u64).collect();
    rows.sort_unstable();
    rows.dedup();
    (!rows.is_empty()).then(|| Deletions { count: rows.len() as u64, load: Box::new(move || Ok(rows.clone())) })
}

fn logged_values(files: &RecordBatch) -> HashMap<Names, LoggedValues> {
    let mut logged: HashMap<Names, LoggedValues> = HashMap::new();
    for (field, values) in files.schema_ref().fields().iter().zip(files.columns()) {
        let name: Names = serde_json::from_str(field.name()).unwrap_or_default();
        let Some((kind, path)) = name.split_first() else { continue };
        let column = logged.entry(path.to_vec()).or_default();
        let slot = match kind.as_str() {
            "constant" => &mut column.constant,
            "min" => &mut column.min,
            "max" => &mut column.max,
            _ => &mut column.nulls,
        };
        *slot = Some(values.clone());
    }
    logged
}
