//! Makes columns with a function of the user's.

use std::fmt;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, StructArray};
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};

use super::Step;
use crate::column::{ColumnPath, Names, field_at, innermost, item_field, prune, with_item};
use crate::dataset::Dataset;
use crate::dataset::description::{listed, spelled};
use crate::dataset::nested::leaf_paths;
use crate::dataset::scan::locate;
use crate::error::{Error, Result, bail, error};
use crate::memory::Threads;
use crate::source::{array_bytes, check, conform, decoded_bytes, normalize, widen_fields};

/// The rows that show what the function makes. More are read while a column has only nulls.
const FIRST_ROWS: u64 = 32;
const MOST_FIRST_ROWS: u64 = 1 << 15;
/// Beside a made column's field in the cache.
const GROWTH: &str = "sheaf:growth";

type Function = dyn Fn(&RecordBatch) -> Result<RecordBatch> + Send + Sync;

/// A function from some columns to new ones, with as many rows, for [`Dataset::map`].
///
/// ```
/// use sheaf::arrow_array::RecordBatch;
///
/// let copy = sheaf::Map::new(|rows| Ok(RecordBatch::try_from_iter([("label", rows.column(0).clone())])?));
/// let data = sheaf::Dataset::open("data/reviews.parquet")?.map(copy.columns(["stars"]).key("label v1"))?;
/// assert_eq!(data.filter("label = stars")?.len()?, 1000);
/// # Ok::<(), sheaf::Error>(())
/// ```
#[must_use]
pub struct Map {
    function: Box<Function>,
    name: String,
    columns: Option<Vec<ColumnPath>>,
    key: Option<String>,
}

impl Map {
    /// It is called on chunks of any size, from several threads.
    pub fn new(function: impl Fn(&RecordBatch) -> Result<RecordBatch> + Send + Sync + 'static) -> Self {
        Self { function: Box::new(function), name: "function".to_owned(), columns: None, key: None }
    }

    /// The columns that it is given, in the dataset's order. By default it is given all.
    pub fn columns(self, paths: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Self {
        Self { columns: Some(paths.into_iter().map(Into::into).collect()), ..self }
    }

    /// Text that stands for the function in fingerprints. Only with it is the result kept in the cache.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// What descriptions call the function.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// For the binding: a copy of a result that the function cannot write to again, and that is freed without the GIL.
    #[doc(hidden)]
    pub fn detached(made: &RecordBatch) -> Result<RecordBatch> {
        crate::memory::detached(made)
    }

    /// Its result in the engine's own types. An error names the first row that the function fails on by itself.
    fn call(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let made = (self.function)(rows).map_err(|error| self.find_failing_row(rows, error))?;
        if made.num_rows() != rows.num_rows() || made.num_columns() == 0 {
            let (expected, found, columns) = (rows.num_rows(), made.num_rows(), made.num_columns());
            bail!(
                Value,
                "map must give columns with as many rows as it is given: expected {expected} rows, found {found} in {columns} columns; filter leaves rows out"
            );
        }
        conform(&made, &Arc::new(normalize(made.schema_ref())?))
    }

    fn find_failing_row(&self, rows: &RecordBatch, mut error: Error) -> Error {
        let (mut start, mut count) = (0, rows.num_rows());
        while count > 1 && error.row().is_none() {
            let halves = [(start, count / 2), (start + count / 2, count - count / 2)];
            let fails = |(start, count)| Some((start, count, (self.function)(&rows.slice(start, count)).err()?));
            let Some(failing) = halves.into_iter().find_map(fails) else {
                return error
                    .reworded(|message| format!("{message} (on {count} rows from this one on)"))
                    .at_row(start as u64);
            };
            (start, count, error) = failing;
        }
        let row = start as u64 + error.row().unwrap_or(0);
        if count == 0 { error } else { error.at_row(row) }
    }
}

impl fmt::Debug for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Map").field("name", &self.name).field("columns", &self.columns).finish_non_exhaustive()
    }
}

impl Dataset {
    /// Adds the columns that a function makes, in the place of any of the same name.
    ///
    /// It is called on the first rows at once, to learn their types. A [`Step`] declares them instead.
    pub fn map(&self, map: Map) -> Result<Self> {
        let all =
            || self.outline().schema.fields().iter().map(|field| ColumnPath::from([field.name().as_str()])).collect();
        let reads = self.to_read(&map.columns.clone().unwrap_or_else(all), "map")?;
        if reads.is_empty() {
            bail!(Value, "map needs at least one column; leave columns out to give it all");
        }
        let made = Threads::shared().run(|| {
            let memo = map.key.as_ref().map(|key| self.memo().with(("map", key, &reads))).unwrap_or_default();
            let load = |kept: &ArrayRef| Some(kept.as_struct_opt()?.fields().clone());
            let store = |made: &Fields| Arc::new(StructArray::new_null(made.clone(), 0)) as ArrayRef;
            memo.recall(load, store, || self.try_out(&map, &reads))
        })?;
        let growth =
            made.iter().map(|field| field.metadata().get(GROWTH).and_then(|text| text.parse().ok()).unwrap_or(1.0));
        let plain = |field: &FieldRef| {
            let metadata = field
                .metadata()
                .iter()
                .filter(|(key, _)| *key != GROWTH)
                .map(|(key, value)| (key.clone(), value.clone()));
            field.as_ref().clone().with_metadata(metadata.collect::<std::collections::HashMap<_, _>>())
        };
        self.apply(MapStep {
            map,
            reads,
            growth: growth.collect(),
            made: Arc::new(Schema::new(made.iter().map(plain).collect::<Fields>())),
        })
    }

    /// The fields that `map` makes of the first rows, each with its growth.
    fn try_out(&self, map: &Map, reads: &[Names]) -> Result<Fields> {
        let (table, wanted) = (self.table()?, prune(&self.outline().schema, reads));
        let (all, mut count) = (self.row_count()?, FIRST_ROWS);
        loop {
            let chunks = table.read((all > 0).then_some(0..count.min(all)).as_slice(), &wanted)?;
            let mut rows = arrow::compute::concat_batches(&wanted, &chunks)?;
            let mut made = map.call(&rows);
            // A bad row is an error when it is read, unless nothing can be learnt before it.
            if let Some(good) = made.as_ref().err().and_then(Error::row).filter(|&row| row > 0) {
                (rows, count) = (rows.slice(0, good as usize), u64::MAX);
                made = map.call(&rows);
            }
            let made = made.map_err(|error| locate(&*table, error, |row| row))?;
            let fields = made.schema_ref().fields();
            let is_unknown =
                |leaf: &Names| field_at(fields, leaf).is_some_and(|field| innermost(field.data_type()).is_null());
            if count >= all.min(MOST_FIRST_ROWS) || !leaf_paths(fields).iter().any(is_unknown) {
                let with_growth = |(field, values): (&FieldRef, &ArrayRef)| {
                    let growth = array_bytes(values, 0..values.len()) as f64 / decoded_bytes(&rows).max(1) as f64;
                    let metadata = field.metadata().iter().map(|(key, value)| (key.clone(), value.clone()));
                    let metadata: std::collections::HashMap<_, _> =
                        metadata.chain([(GROWTH.to_owned(), growth.to_string())]).collect();
                    nullable(field).as_ref().clone().with_metadata(metadata)
                };
                check(fields, "")?;
                return Ok(fields.iter().zip(made.columns()).map(with_growth).collect());
            }
            count *= 32;
        }
    }
}

/// The field with room for nulls at every level, which later rows may have.
fn nullable(field: &FieldRef) -> FieldRef {
    let data_type = match (field.data_type(), item_field(field.data_type())) {
        (DataType::Struct(children), _) => DataType::Struct(children.iter().map(nullable).collect()),
        (DataType::Map(..), _) | (_, None) => field.data_type().clone(),
        (list, Some(item)) => with_item(list, nullable(item)),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type).with_nullable(true))
}

struct MapStep {
    map: Map,
    reads: Vec<Names>,
    made: SchemaRef,
    growth: Vec<f64>,
}

impl MapStep {
    /// Whether the types of the first rows hold the values of `found` without loss.
    fn holds(&self, found: &Fields) -> bool {
        let Ok(widened) = widen_fields(self.made.fields(), found) else { return false };
        leaf_paths(&widened).iter().all(|leaf| {
            let (Some(first), Some(wide)) = (field_at(self.made.fields(), leaf), field_at(&widened, leaf)) else {
                return false;
            };
            let (first, wide) = (innermost(first.data_type()), innermost(wide.data_type()));
            first == wide || (first.is_string() && wide.is_string()) || (first.is_binary() && wide.is_binary())
        })
    }
}

impl Step for MapStep {
    fn describe(&self) -> String {
        format!("map({}, {})", self.map.name, listed(&self.reads))
    }

    fn fingerprint(&self) -> Option<String> {
        self.map.key.as_ref().map(|key| format!("map {} {key}", spelled(&self.reads)))
    }

    fn reads(&self) -> Vec<ColumnPath> {
        self.reads.iter().cloned().map(Into::into).collect()
    }

    fn makes(&self, _read: &Schema) -> Result<Vec<Field>> {
        Ok(self.made.fields().iter().map(|field| field.as_ref().clone()).collect())
    }

    fn apply(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let at_first_row = |error: Error| if error.row().is_some() { error } else { error.at_row(0) };
        let made = self.map.call(rows).map_err(at_first_row)?;
        if !self.holds(made.schema_ref().fields()) {
            let show = |schema: &Schema| {
                schema
                    .fields()
                    .iter()
                    .map(|field| format!("{}: {}", field.name(), field.data_type()))
                    .collect::<Vec<_>>()
                    .join(", ")
            };
            let (expected, found) = (show(&self.made), show(made.schema_ref()));
            return Err(error!(
                Type,
                "map gave ({expected}) for the first rows, and ({found}) from this one on; give its arrays one type"
            )
            .at_row(0));
        }
        Ok(conform(&made, &self.made).map_err(at_first_row)?.columns().to_vec())
    }

    fn growth(&self, made: usize) -> Result<f64> {
        Ok(self.growth[made])
    }

    fn is_costly(&self) -> bool {
        true
    }

    fn is_kept(&self) -> bool {
        self.map.key.is_some()
    }
}
