//! Computes columns with a user's function.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::compute::{cast, concat_batches, take};
use arrow::datatypes::Float64Type;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchIterator};
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::{BoundStep, HIDDEN_ROW, Step};
use crate::column::{ColumnPath, Names, field_at, innermost, item_field, prune, with_item};
use crate::dataset::Dataset;
use crate::dataset::description::{listed, paths_as_json};
use crate::dataset::info::{DatasetInfo, is_default};
use crate::dataset::memo::{once, stable_hash};
use crate::dataset::nested::{descend, leaf_paths};
use crate::dataset::scan::locate;
use crate::dataset::stored::{StoredSchema, to_ipc};
use crate::error::{Error, Result, bail, error};
use crate::meaning::Meaning;
use crate::memory::Threads;
use crate::source::{Table, array_bytes, check, conform, decoded_bytes, normalize, widen_fields};
use crate::type_name::type_name;

/// The number of rows from which the output types are inferred. More are read while a column has only nulls.
const FIRST_ROWS: u64 = 32;
const MAX_FIRST_ROWS: u64 = 1 << 15;
/// Floats that differ by less than this fraction of the largest count as equal, since sums may run in another order.
const TOLERANCE: f64 = 1e-3;

type Function = dyn Fn(&RecordBatch) -> Result<RecordBatch> + Send + Sync;

/// A function from some columns to new columns with the same number of rows, for [`Dataset::map`].
///
/// ```
/// use sheaf::arrow_array::RecordBatch;
///
/// let copy = sheaf::Map::new(|rows| Ok(RecordBatch::try_from_iter([("label", rows.column(0).clone())])?));
/// let data = sheaf::Dataset::open("data/reviews.parquet")?.map(copy.columns(["stars"]).key("label v1"))?;
/// assert_eq!(data.filter("label = stars")?.len()?, 1000);
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Map {
    function: Arc<Function>,
    name: String,
    columns: Option<Vec<ColumnPath>>,
    key: Option<String>,
    is_whole: bool,
    code: u64,
    handle: u64,
}

impl Map {
    /// `function` is called on chunks of any size, from several threads.
    pub fn new(function: impl Fn(&RecordBatch) -> Result<RecordBatch> + Send + Sync + 'static) -> Self {
        Self {
            function: Arc::new(function),
            name: "function".to_owned(),
            columns: None,
            key: None,
            is_whole: false,
            code: 0,
            handle: 0,
        }
    }

    /// The columns that the function receives, in the dataset's order. By default it receives all.
    pub fn columns(self, paths: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Self {
        Self { columns: Some(paths.into_iter().map(Into::into).collect()), ..self }
    }

    /// Text that identifies the function in fingerprints. The result is cached only if there is a key.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Calls the function once, on all the rows, which must fit in memory. A row's result may then depend on other
    /// rows.
    pub fn whole(self) -> Self {
        Self { is_whole: true, ..self }
    }

    /// For the binding: a hash of the function's code, and the number by which a pickle refers to the function.
    #[doc(hidden)]
    pub fn identified_by(self, code: u64, handle: u64) -> Self {
        Self { code, handle, ..self }
    }

    pub(crate) fn code(&self) -> u64 {
        self.code
    }

    pub(crate) fn handle(&self) -> u64 {
        self.handle
    }

    pub(crate) fn has_key(&self, key: &str) -> bool {
        self.key.as_deref() == Some(key)
    }

    /// The function's name in descriptions.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// For the binding: a copy of a result that the function cannot modify later, and that is freed without the GIL.
    #[doc(hidden)]
    pub fn detached(made: &RecordBatch) -> Result<RecordBatch> {
        crate::memory::detached(made)
    }

    /// Calls the function and normalizes its types. An error names the first row on which the function fails by itself.
    fn call(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let made = (self.function)(rows).map_err(|error| self.find_failing_row(rows, error))?;
        if made.num_rows() != rows.num_rows() || made.num_columns() == 0 {
            let expected = rows.num_rows();
            let found = made.num_rows();
            let columns = made.num_columns();
            bail!(
                Value,
                "map must return columns with as many rows as it receives: expected {expected} rows, found {found} in {columns} columns; use filter to drop rows"
            );
        }
        conform(&made, &Arc::new(normalize(made.schema_ref())?))
    }

    fn find_failing_row(&self, rows: &RecordBatch, mut error: Error) -> Error {
        let mut start = 0;
        let mut count = rows.num_rows();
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
    /// Adds the columns that a function returns, replacing any of the same name.
    ///
    /// The function is called immediately on a few rows to infer its types, and is rejected if a row's result depends
    /// on the other rows. A [`Step`] declares its types instead.
    pub fn map(&self, map: Map) -> Result<Self> {
        let all =
            || self.info().schema.fields().iter().map(|field| ColumnPath::from([field.name().as_str()])).collect();
        let reads = self.to_read(&map.columns.clone().unwrap_or_else(all), "map")?;
        if reads.is_empty() {
            bail!(Value, "map needs at least one column; leave columns out to give it all");
        }
        let (rows, made) = Threads::shared().run(|| self.infer_output(&map, &reads))?;
        let growth =
            |values: &ArrayRef| array_bytes(values, 0..values.len()) as f64 / decoded_bytes(&rows).max(1) as f64;
        // Ids and labels that the function truncates or filters keep their padding value.
        let field = |field: &FieldRef| {
            let replaced = self.info().schema.field_with_name(field.name()).map(Meaning::of);
            match replaced.ok().filter(|old| old.role.is_some() && innermost(field.data_type()).is_integer()) {
                Some(meaning) => Arc::new(meaning.given_to(nullable(field).as_ref().clone())),
                None => nullable(field),
            }
        };
        let results = to_ipc(RecordBatchIterator::new([Ok(made.clone())], made.schema()))?;
        let node = MapNode {
            name: map.name.clone(),
            key: map.key.clone(),
            reads,
            made: StoredSchema::new(Arc::new(Schema::new(
                made.schema_ref().fields().iter().map(field).collect::<Fields>(),
            ))),
            growth: made.columns().iter().map(growth).collect(),
            is_whole: map.is_whole,
            version: stable_hash([&map.code.to_le_bytes()[..], &results]),
            function: Some(map),
        };
        if node.is_whole { self.number(HIDDEN_ROW)?.then(node) } else { self.then(node) }
    }

    /// The first rows, and the output of `map` for them.
    fn infer_output(&self, map: &Map, reads: &[Names]) -> Result<(RecordBatch, RecordBatch)> {
        let table = self.table()?;
        let wanted = prune(&self.info().schema, reads);
        let all = self.row_count()?;
        let mut count = FIRST_ROWS;
        loop {
            let mut rows = read_rows(&*table, 0..count.min(all), &wanted)?;
            let mut made = map.call(&rows);
            // A bad row raises its error only when it is read, unless no earlier row can show the types.
            if let Some(good) = made.as_ref().err().and_then(Error::row).filter(|&row| row > 0) {
                rows = rows.slice(0, good as usize);
                count = u64::MAX;
                made = map.call(&rows);
            }
            let made = made.map_err(|error| locate(&*table, error, |row| row))?;
            let fields = made.schema_ref().fields();
            let is_unknown =
                |leaf: &Names| field_at(fields, leaf).is_some_and(|field| innermost(field.data_type()).is_null());
            if count >= all.min(MAX_FIRST_ROWS) || !leaf_paths(fields).iter().any(is_unknown) {
                check(fields, "")?;
                if !map.is_whole {
                    // The first rows of sorted data may all be alike.
                    let last = read_rows(&*table, all.saturating_sub(FIRST_ROWS).max(count.min(all))..all, &wanted);
                    map.check_rows_are_independent(&rows, &made, last.ok())?;
                }
                return Ok((rows, made));
            }
            count *= 32;
        }
    }
}

fn read_rows(table: &dyn Table, rows: std::ops::Range<u64>, wanted: &SchemaRef) -> Result<RecordBatch> {
    Ok(concat_batches(wanted, &table.read((!rows.is_empty()).then_some(rows).as_slice(), wanted)?)?)
}

impl Map {
    /// Rejects a function whose output for `rows` changes when the first of them are removed, or `others` are appended.
    fn check_rows_are_independent(
        &self,
        rows: &RecordBatch,
        made: &RecordBatch,
        others: Option<RecordBatch>,
    ) -> Result<()> {
        let others = others.unwrap_or_else(|| rows.slice(0, 0));
        for (start, after) in [(rows.num_rows().div_ceil(3), others.slice(0, 0)), (0, others)] {
            let count = rows.num_rows() - start;
            if count == 0 || start + after.num_rows() == 0 {
                continue;
            }
            let again = (self.function)(&concat_batches(rows.schema_ref(), [&rows.slice(start, count), &after])?);
            // An error in those rows is reported when they are read.
            let again = again.ok().filter(|again| again.num_rows() == count + after.num_rows());
            let Some(again) = again.and_then(|again| conform(&again.slice(0, count), made.schema_ref()).ok()) else {
                continue;
            };
            for leaf in leaf_paths(made.schema_ref().fields()) {
                let values = |batch: &RecordBatch| descend(batch, &leaf, &mut |_| {});
                if !are_close(&values(&made.slice(start, count))?, &values(&again)?)? {
                    return Err(error!(
                        Value,
                        "map's function returns a value that depends on the other rows, so its result would depend on how \
                         the rows are read; whole=True calls it once on all of them, and random changes belong in a \
                         loader's transform"
                    )
                    .in_column(leaf.join(".")));
                }
            }
        }
        Ok(())
    }
}

fn are_close(first: &ArrayRef, second: &ArrayRef) -> Result<bool> {
    if !first.data_type().is_floating() || first.len() != second.len() {
        return Ok(first == second);
    }
    let first = cast(first, &DataType::Float64)?;
    let second = cast(second, &DataType::Float64)?;
    let [first, second] = [&first, &second].map(|all| all.as_primitive::<Float64Type>());
    let largest =
        first.iter().flatten().filter(|value| value.is_finite()).fold(0.0, |most, value| value.abs().max(most));
    Ok(first.iter().zip(second).all(|(a, b)| {
        let a = a.unwrap_or(f64::NAN);
        let b = b.unwrap_or(f64::NAN);
        a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= TOLERANCE * largest
    }))
}

/// The field made nullable at every level, since later rows may contain nulls.
fn nullable(field: &FieldRef) -> FieldRef {
    let data_type = match (field.data_type(), item_field(field.data_type())) {
        (DataType::Struct(children), _) => DataType::Struct(children.iter().map(nullable).collect()),
        (DataType::Map(..), _) | (_, None) => field.data_type().clone(),
        (list, Some(item)) => with_item(list, nullable(item)),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type).with_nullable(true))
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct MapNode {
    pub name: String,
    pub key: Option<String>,
    pub reads: Vec<Names>,
    made: StoredSchema,
    growth: Vec<f64>,
    /// If set, the input has a column of row positions, which the step consumes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_whole: bool,
    /// A hash of the function's code and of its first results, so that the cache notices a change under the same key.
    pub version: u64,
    /// Supplied by the code that reads the node from JSON.
    #[serde(skip)]
    pub function: Option<Map>,
}

impl MapNode {
    pub(in crate::dataset) fn describe(&self) -> String {
        format!("map({}, {})", self.name, listed(&self.reads))
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, Arc<BoundStep>)> {
        let map = self.function.clone().ok_or_else(|| error!(Value, "{} lacks its function", self.describe()))?;
        if self.growth.len() != self.made.schema.fields().len() {
            bail!(Damaged, "{} does not have a size for each of its columns", self.describe());
        }
        let whole = self.is_whole.then(|| (inputs[0].clone(), OnceLock::new()));
        inputs[0]
            .bind_step(Arc::new(MapStep { node: self.clone(), map, made: self.made.schema.clone(), whole }), |_| {})
    }
}

struct MapStep {
    node: MapNode,
    map: Map,
    made: SchemaRef,
    /// For a function of all the rows: the input, and the cached output.
    whole: Option<(Dataset, OnceLock<Vec<ArrayRef>>)>,
}

impl MapStep {
    /// Whether the types inferred from the first rows can represent the values of `found` without loss.
    fn can_represent(&self, found: &Fields) -> bool {
        let Ok(widened) = widen_fields(self.made.fields(), found) else { return false };
        leaf_paths(&widened).iter().all(|leaf| {
            let (Some(first), Some(wide)) = (field_at(self.made.fields(), leaf), field_at(&widened, leaf)) else {
                return false;
            };
            let first = innermost(first.data_type());
            let wide = innermost(wide.data_type());
            first == wide || (first.is_string() && wide.is_string()) || (first.is_binary() && wide.is_binary())
        })
    }

    fn run(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let at_first_row = |error: Error| if error.row().is_some() { error } else { error.at_row(0) };
        let made = self.map.call(rows).map_err(at_first_row)?;
        if !self.can_represent(made.schema_ref().fields()) {
            let show = |schema: &Schema| {
                schema
                    .fields()
                    .iter()
                    .map(|field| format!("{}: {}", field.name(), type_name(field.data_type())))
                    .collect::<Vec<_>>()
                    .join(", ")
            };
            let expected = show(&self.made);
            let found = show(made.schema_ref());
            return Err(error!(
                Type,
                "map returned ({expected}) for the first rows, and ({found}) from this one on; give its arrays one type"
            )
            .at_row(0));
        }
        Ok(conform(&made, &self.made).map_err(at_first_row)?.columns().to_vec())
    }
}

impl Step for MapStep {
    fn describe(&self) -> String {
        self.node.describe()
    }

    fn fingerprint(&self) -> Option<String> {
        self.node.key.as_ref().map(|key| format!("map {} {key}", paths_as_json(&self.node.reads)))
    }

    fn reads(&self) -> Vec<ColumnPath> {
        if self.node.is_whole { self.removes() } else { self.node.reads.iter().cloned().map(Into::into).collect() }
    }

    fn removes(&self) -> Vec<ColumnPath> {
        self.node.is_whole.then(|| [HIDDEN_ROW].into()).into_iter().collect()
    }

    fn makes(&self, _read: &Schema) -> Result<Vec<Field>> {
        Ok(self.made.fields().iter().map(|field| field.as_ref().clone()).collect())
    }

    fn prepare(&self, _wanted: &[usize]) -> Result<()> {
        let Some((data, made)) = &self.whole else { return Ok(()) };
        let table = data.table()?;
        let wanted = prune(&data.info().schema, &self.node.reads);
        let run = || self.run(&read_rows(&*table, 0..data.row_count()?, &wanted)?);
        once(made, || run().map_err(|error| locate(&*table, error, |row| row))).map(drop)
    }

    fn apply(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        match self.whole.as_ref().and_then(|(_, made)| made.get()) {
            Some(made) => made.iter().map(|all| Ok(take(all, rows.column(0), None)?)).collect(),
            None => self.run(rows),
        }
    }

    fn growth(&self, made: usize) -> Result<f64> {
        Ok(self.node.growth[made])
    }

    fn is_costly(&self) -> bool {
        !self.node.is_whole
    }

    fn is_kept(&self) -> bool {
        self.node.key.is_some() && !self.node.is_whole
    }
}
