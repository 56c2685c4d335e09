//! Delta Lake tables, whose log `delta_kernel` replays.

mod engine;
mod logged;

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, Fields};
use delta_kernel::engine::arrow_conversion::TryFromKernel;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::scan::StatsOptions;
use delta_kernel::scan::state::ScanFile;
use delta_kernel::schema::{DataType as DeltaType, StructField};
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel::{KernelError, KernelResult, SnapshotRef};
use percent_encoding::percent_decode_str;

use self::engine::{LogEngine, ROOT};
use super::folder::TableFolder;
use super::snapshot::{DataFile, Deletions, FIELD_ID, STORED_NAMES, Snapshot, UNSUPPORTED_TYPE};
use super::{TableVersion, no_such_version};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::panics::catch_decoder_panic;
use crate::source::request::options::OpenOptions;

/// Stands for the row count of a file whose statistics are absent or were not read.
const UNKNOWN_ROWS: u64 = i64::MAX as u64;

/// The live files, in the order of the replay.
#[derive(Default)]
struct Replay {
    files: Vec<ScanFile>,
    /// Structs of statistics, which together have a row for each file. Empty unless they were asked for.
    statistics: Vec<ArrayRef>,
}

pub(super) fn snapshot(folder: &Arc<TableFolder>, options: &OpenOptions) -> Result<Snapshot> {
    let engine = LogEngine::new(folder.clone());
    let table = load(&engine, options.version)?;
    let replay = in_kernel(|| replay(&engine, &table, options.condition.is_some()))?;
    let configuration = table.table_configuration();
    let mode = configuration.column_mapping_mode();
    let partitions = configuration.logical_partition_columns();
    let schema = table.schema();
    let column = |field: &StructField| declared_field(field, mode, partitions.contains(field.name()));
    let fields: Fields = schema.fields().map(column).collect::<Result<_>>()?;

    let statistics = logged::concatenated(&replay.statistics, replay.files.len())?;
    let rows = logged::row_counts(statistics.as_ref(), replay.files.len());
    let mut logged = statistics.map(|statistics| logged::bounds(&statistics, &schema, mode)).unwrap_or_default();
    for field in schema.fields().filter(|field| partitions.contains(field.name())) {
        let values = in_kernel(|| logged::partition(field, mode, &replay.files, &rows));
        logged.insert(vec![field.name().clone()], values.map_err(|error| error.in_column(field.name()))?);
    }
    let files = replay.files.into_iter().zip(rows).map(|(file, rows)| data_file(&engine, file, rows));
    let id = table.version() as i64;
    Ok(Snapshot {
        id,
        version: TableVersion { option: Some(id), metadata_file: None, hint: format!("version={id}") },
        fields,
        ignores_case: true,
        files: files.collect::<Result<_>>()?,
        logged,
    })
}

fn load(engine: &LogEngine, version: Option<i64>) -> Result<SnapshotRef> {
    let builder = delta_kernel::Snapshot::builder_for(ROOT);
    let Some(version) = version else { return in_kernel(|| builder.build(engine)) };
    let latest = engine.latest_commit();
    let missing = || no_such_version(version, &format!("the latest is version={latest}"));
    let number = u64::try_from(version).ok().filter(|&number| number <= latest).ok_or_else(missing)?;
    let built = in_kernel(|| match builder.at_version(number).build(engine) {
        Err(error) if is_cleaned_up(&error) => Ok(None),
        built => built.map(Some),
    });
    built?.ok_or_else(missing)
}

fn is_cleaned_up(error: &KernelError) -> bool {
    use KernelError::*;
    matches!(error.without_backtrace(), EmptyLog | MissingVersion(_) | StartVersionNotFound { .. })
}

fn replay(engine: &LogEngine, table: &SnapshotRef, needs_statistics: bool) -> KernelResult<Replay> {
    let statistics = if needs_statistics { StatsOptions::all_struct() } else { StatsOptions::none() };
    let scan = table.clone().scan_builder().with_stats(statistics).without_row_transforms().build()?;
    let mut replay = Replay::default();
    for actions in scan.scan_metadata(engine)? {
        let actions = actions?;
        replay.files = actions.visit_scan_files(replay.files, Vec::push)?;
        if needs_statistics {
            let live = ArrowEngineData::try_from_engine_data(actions.scan_files.apply_selection_vector()?)?;
            replay.statistics.extend(RecordBatch::from(live).column_by_name("stats_parsed").cloned());
        }
    }
    Ok(replay)
}

fn data_file(engine: &LogEngine, file: ScanFile, rows: u64) -> Result<DataFile> {
    let ScanFile { path, size, modification_time, dv_info, .. } = file;
    let deletions = in_kernel(|| dv_info.cardinality())?.filter(|&count| count > 0).map(|count| {
        let engine = engine.clone();
        let load = move || {
            let rows = in_kernel(|| dv_info.get_row_indexes(&engine, &engine::root()))?.unwrap_or_default();
            if rows.len() as u64 != count {
                bail!(Damaged, "its deletion vector has {} rows, but the table's log gives it {count}", rows.len());
            }
            Ok(rows)
        };
        Deletions { count, load: Box::new(load) }
    });
    let location = percent_decode_str(&path).decode_utf8_lossy().into_owned();
    Ok(DataFile { location, size: size as u64, rows, age: modification_time, deletions })
}

fn declared_field(field: &StructField, mode: ColumnMappingMode, is_partition: bool) -> Result<Field> {
    let mut declared = typed_field(field.name(), field.data_type(), field.is_nullable(), mode)?;
    // A partition's value is in the log, even if a file stores the column too.
    let names = if is_partition { Vec::new() } else { vec![field.physical_name(mode)] };
    declared.metadata_mut().insert(STORED_NAMES, serde_json::json!(names).to_string());
    if let Some(id) = field.column_mapping_id().filter(|_| mode == ColumnMappingMode::Id && !is_partition) {
        declared.metadata_mut().insert(FIELD_ID, id.to_string());
    }
    Ok(declared)
}

fn typed_field(name: &str, data_type: &DeltaType, is_nullable: bool, mode: ColumnMappingMode) -> Result<Field> {
    let data_type = match data_type {
        DeltaType::Struct(fields) => {
            DataType::Struct(fields.fields().map(|field| declared_field(field, mode, false)).collect::<Result<_>>()?)
        }
        DeltaType::Array(list) => {
            DataType::List(typed_field("element", list.element_type(), list.contains_null(), mode)?.into())
        }
        DeltaType::Map(map) => {
            let key = typed_field("key", map.key_type(), false, mode)?;
            let value = typed_field("value", map.value_type(), map.value_contains_null(), mode)?;
            DataType::Map(Field::new_struct("entries", vec![key, value], false).into(), false)
        }
        DeltaType::Variant(_) => {
            return Ok(Field::new(name, DataType::Null, true).with_metadata([(UNSUPPORTED_TYPE, "variant")]));
        }
        primitive => DataType::try_from_kernel(primitive)?,
    };
    Ok(Field::new(name, data_type, is_nullable))
}

/// Runs a call into the kernel, and converts its error or panic.
fn in_kernel<T>(call: impl FnOnce() -> KernelResult<T>) -> Result<T> {
    catch_decoder_panic(|| call().map_err(|error| converted(error.without_backtrace())))
}

fn converted(error: &KernelError) -> Error {
    let kind = match error {
        KernelError::GenericError { source } if let Some(own) = source.downcast_ref::<Error>() => return own.clone(),
        KernelError::FileNotFound(_) => ErrorKind::NotFound,
        KernelError::Arrow(_) | KernelError::Parquet(_) | KernelError::DeletionVector(_) => ErrorKind::Damaged,
        _ => ErrorKind::Value,
    };
    Error::new(kind, format_args!("this Delta table cannot be read: {}", error.to_string().replace(ROOT, "")))
}
