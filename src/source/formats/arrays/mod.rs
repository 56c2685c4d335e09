//! Arrays as the columns of a table, read by slicing their first axis.

mod npy;
mod npz;
pub(super) mod numpy;

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow_array::{Array, ArrayRef, RecordBatch, StructArray};
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};

use super::in_memory::{copy_rows, slices};
use crate::column::{ColumnPath, FieldIndex, Names};
use crate::error::{Result, bail, error};
use crate::memory::{Arena, get_or_make, try_map};
use crate::source::digest::{Digest, hash_all};
use crate::source::request::input::SlicedArray;
use crate::source::rows::reader::FileReader;
use crate::source::rows::table::Section;
use crate::source::schema::conform::conform_array;
use crate::source::schema::normal::normalize;
use crate::source::schema::size::{array_bytes, fixed_bytes};

/// About the size of a section, unless one row is larger. Streamed orders depend on it.
const SECTION_BYTES: u64 = 4 << 20;
/// Unwanted rows of up to this size are read with their neighbours, which is faster than skipping them.
const MAX_GAP_BYTES: u64 = 64 << 10;
/// The rows sampled to infer the type and size of an array with variable-size rows.
const SAMPLED_ROWS: usize = 256;
/// A fingerprint hashes this many evenly spaced runs of rows, of about this size.
const HASHED_RUNS: usize = 16;
const HASHED_RUN_BYTES: u64 = 4 << 10;

const CHOOSE_COLUMNS: &str = "choose arrays of one length with columns=";

/// Opens the array once it is selected, which may mean decompressing it.
type Opener = Arc<dyn Fn() -> Result<Arc<dyn SlicedArray>> + Send + Sync>;

#[derive(Clone)]
struct ArrayColumn {
    path: Names,
    /// The field of the leaf.
    field: Field,
    /// `None` for an unreadable column, whose field's metadata contains the reason.
    contents: Option<Contents>,
}

#[derive(Clone)]
struct Contents {
    rows: usize,
    row_bytes: u64,
    open: Opener,
}

impl ArrayColumn {
    /// Reads a few rows to infer their type and size.
    fn sampled(path: Names, array: Arc<dyn SlicedArray>) -> Result<Self> {
        let rows = array.rows();
        let mut sample = array.slice(0..rows.min(1))?;
        if fixed_bytes(sample.data_type()).is_none() {
            sample = array.slice(0..rows.min(SAMPLED_ROWS))?;
        }
        let name = path.last().cloned().unwrap_or_default();
        let field = Field::new(name, sample.data_type().clone(), true).with_metadata(array.metadata());
        let field = normalize(&Schema::new(vec![field]))?.field(0).clone();
        let row_bytes = array_bytes(&sample, 0..sample.len()).div_ceil(sample.len().max(1) as u64);
        let open: Opener = Arc::new(move || Ok(array.clone()));
        Ok(Self { path, field, contents: Some(Contents { rows, row_bytes, open }) })
    }

    fn name(&self) -> String {
        self.path.join(".")
    }
}

/// A set of array columns. Their lengths may differ until some are selected.
pub(in crate::source) struct Arrays {
    columns: Vec<ArrayColumn>,
    schema: SchemaRef,
    /// The arrays of the columns that can be read, once they are selected.
    opened: Vec<Option<Arc<dyn SlicedArray>>>,
    /// The advice in the error for columns of different lengths.
    hint: &'static str,
    rows: usize,
    section_rows: usize,
    /// Set for another library's arrays, since the thread that saves a state may be unable to wait for their reads.
    hashes_eagerly: bool,
    fingerprint: OnceLock<u64>,
}

impl Arrays {
    pub fn of_sliced(arrays: Vec<(ColumnPath, Arc<dyn SlicedArray>)>) -> Result<Self> {
        let column = |(path, array): (ColumnPath, _)| {
            let name = path.to_string();
            ArrayColumn::sampled(path.into_names(), array).map_err(|error| error.in_column(name))
        };
        let columns = arrays.into_iter().map(column).collect::<Result<Vec<_>>>()?;
        if columns.is_empty() || columns.iter().any(|own| own.path.is_empty()) {
            bail!(Value, "a source of arrays needs at least one, and a name for each");
        }
        Ok(Self { hashes_eagerly: true, ..Self::new(columns, CHOOSE_COLUMNS)? })
    }

    fn new(columns: Vec<ArrayColumn>, hint: &'static str) -> Result<Self> {
        let mut seen = HashSet::new();
        if let Some(column) = columns.iter().find(|own| !seen.insert(&own.path)) {
            return Err(error!(Value, "two arrays have this name").in_column(column.name()));
        }
        let readable = || columns.iter().filter_map(|own| own.contents.as_ref());
        let row_bytes = readable().fold(0u64, |sum, own| sum.saturating_add(own.row_bytes));
        let leaves = Vec::from_iter(columns.iter().map(|own| (&own.path[..], &own.field)));
        Ok(Self {
            schema: Arc::new(Schema::new(nested_fields(&leaves))),
            rows: readable().map(|own| own.rows).max().unwrap_or(0),
            section_rows: (SECTION_BYTES / row_bytes.max(16)).max(1) as usize,
            opened: Vec::new(),
            hint,
            columns,
            hashes_eagerly: false,
            fingerprint: OnceLock::new(),
        })
    }

    /// Each readable column in `wanted`, with its index.
    fn selected<'a>(&'a self, wanted: &'a Schema) -> impl Iterator<Item = (usize, &'a ArrayColumn, &'a Contents)> {
        let fields = FieldIndex::new(wanted.fields());
        let all = self.columns.iter().enumerate().filter(move |(_, own)| fields.field_at(&own.path).is_some());
        all.filter_map(|(at, own)| Some((at, own, own.contents.as_ref()?)))
    }

    fn slice(&self, column: usize, rows: Range<usize>) -> Result<ArrayRef> {
        let own = &self.columns[column];
        let read = || {
            let array = self.opened.get(column).and_then(Option::as_ref);
            let values =
                array.ok_or_else(|| error!(Bug, "an array was read before it was selected"))?.slice(rows.clone())?;
            if values.len() != rows.len() {
                bail!(Io, "the array has changed since the dataset was opened");
            }
            conform_array(&values, own.field.data_type(), "")
        };
        read().map_err(|error| error.in_column(own.name()))
    }
}

/// Nests leaf fields in the structs that their paths name. The leaves of one struct must be adjacent.
fn nested_fields(leaves: &[(&[String], &Field)]) -> Fields {
    let field = |same: &[(&[String], &Field)]| match same[0] {
        ([_], leaf) => leaf.clone(),
        (path, _) => {
            let below = Vec::from_iter(same.iter().map(|(path, leaf)| (&path[1..], *leaf)));
            Field::new(&path[0], DataType::Struct(nested_fields(&below)), true)
        }
    };
    leaves.chunk_by(|a, b| a.0[0] == b.0[0] && a.0.len() > 1 && b.0.len() > 1).map(field).collect()
}

/// Nests the arrays of `leaves` to match `fields`, which [`nested_fields`] built.
fn nested_arrays(
    fields: &Fields,
    paths: &[&[String]],
    leaves: &mut dyn Iterator<Item = ArrayRef>,
) -> Result<Vec<ArrayRef>> {
    let array = |(field, same): (&FieldRef, &[&[String]])| match field.data_type() {
        DataType::Struct(children) if same[0].len() > 1 => {
            let below = Vec::from_iter(same.iter().map(|path| &path[1..]));
            Ok(Arc::new(StructArray::try_new(children.clone(), nested_arrays(children, &below, leaves)?, None)?) as _)
        }
        _ => Ok(leaves.next().expect("there is one for each path")),
    };
    fields.iter().zip(paths.chunk_by(|a, b| a[0] == b[0] && a.len() > 1 && b.len() > 1)).map(array).collect()
}

impl FileReader for Arrays {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn narrowed(&self, wanted: Option<&[Names]>) -> Result<Option<Arc<dyn FileReader>>> {
        let is_wanted = |own: &&ArrayColumn| {
            let overlaps = |path: &Names| path.starts_with(&own.path) || own.path.starts_with(path);
            wanted.is_none_or(|paths| paths.iter().any(overlaps))
        };
        let mut columns: Vec<ArrayColumn> = self.columns.iter().filter(is_wanted).cloned().collect();
        if columns.is_empty() {
            columns.extend(self.columns.iter().find(|own| own.contents.is_some()).cloned());
        }
        let mut lengths = columns.iter().filter_map(|own| Some((own, own.contents.as_ref()?.rows)));
        if let Some((first, expected)) = lengths.next()
            && let Some((other, found)) = lengths.find(|&(_, rows)| rows != expected)
        {
            let error =
                error!(Value, "expected {expected} rows as in '{}', found {found}; {}", first.name(), self.hint);
            return Err(error.in_column(other.name()));
        }
        let open = |own: &ArrayColumn| {
            own.contents.as_ref().map(|own| (own.open)()).transpose().map_err(|error| error.in_column(own.name()))
        };
        let opened = try_map(&columns, open)?;
        let narrowed = Self { opened, ..Self::new(columns, self.hint)? };
        if self.hashes_eagerly {
            narrowed.fingerprint();
        }
        Ok(Some(Arc::new(narrowed)))
    }

    fn sections(&self, wanted: &Schema) -> Vec<Section> {
        let row_bytes: u64 = self.selected(wanted).map(|(.., own)| own.row_bytes).sum();
        let section = |start: usize| {
            let rows = self.section_rows.min(self.rows - start) as u64;
            Section { rows, bytes: rows * row_bytes }
        };
        (0..self.rows).step_by(self.section_rows).map(section).collect()
    }

    fn read(&self, section: usize, rows: &[Range<usize>], wanted: &Schema, _: &Arena) -> Result<Vec<RecordBatch>> {
        let columns = Vec::from_iter(self.selected(wanted));
        let row_bytes: u64 = columns.iter().map(|(.., own)| own.row_bytes).sum();
        let leaves = Vec::from_iter(columns.iter().map(|(_, own, _)| (&own.path[..], &own.field)));
        let paths = Vec::from_iter(leaves.iter().map(|(path, _)| *path));
        let schema = Arc::new(Schema::new(nested_fields(&leaves)));
        let first = section * self.section_rows;
        let mut chunks = Vec::new();
        for near in rows.chunk_by(|a, b| (b.start - a.end) as u64 * row_bytes <= MAX_GAP_BYTES) {
            let span = near[0].start..near[near.len() - 1].end;
            let read = |&(column, ..): &(usize, _, _)| self.slice(column, first + span.start..first + span.end);
            let mut arrays = columns.iter().map(read).collect::<Result<Vec<_>>>()?.into_iter();
            let count = arrow_array::RecordBatchOptions::new().with_row_count(Some(span.len()));
            let arrays = nested_arrays(schema.fields(), &paths, &mut arrays)?;
            let batch = RecordBatch::try_new_with_options(schema.clone(), arrays, &count)?;
            let within = Vec::from_iter(near.iter().map(|rows| rows.start - span.start..rows.end - span.start));
            // Slices would keep the skipped rows in memory.
            chunks.extend(if within.len() > 1 { vec![copy_rows(&batch, &within)?] } else { slices(&batch, &within)? });
        }
        Ok(chunks)
    }

    fn fingerprint(&self) -> u64 {
        let of_column = |(column, _, own): (usize, &ArrayColumn, &Contents)| {
            let length = (HASHED_RUN_BYTES / own.row_bytes.max(1)).max(1) as usize;
            let mut digest = Digest::default();
            for start in (0..self.rows).step_by(length.max(self.rows / HASHED_RUNS)) {
                // Read errors are ignored here, and raised when the rows are read.
                let run = self.slice(column, start..self.rows.min(start + length));
                run.and_then(|run| Ok(RecordBatch::try_from_iter([("", run)])?)).iter().for_each(|run| digest.add(run));
            }
            digest.finish()
        };
        *get_or_make(&self.fingerprint, || {
            hash_all(self.selected(&self.schema).map(of_column).chain([self.rows as u64]))
        })
    }
}
