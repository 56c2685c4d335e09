//! A reader that converts some of a file's columns to their logical types.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int8Type;
use arrow_array::{ArrayRef, RecordBatch, StructArray};
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};

use super::logical_type::{Context, LogicalType};
use super::tensors::large_list;
use super::vectors;
use crate::column::{Names, item_field};
use crate::error::{Result, error};
use crate::memory::Arena;
use crate::source::formats::fragment::Fragment;
use crate::source::request::options::OpenOptions;
use crate::source::rows::reader::{Download, FileReader, Measured, RequestLimit};
use crate::source::rows::table::{Section, Statistics};
use crate::source::schema::conform::conform_array;
use crate::source::schema::normal::normalize;

/// The suffix with which GluonTS names the column that stores another column's shapes.
const SHAPE_SUFFIX: &str = "._np_shape";

/// Wraps the readers of `fragments` that have columns to convert, and returns whether there were any.
pub(in crate::source) fn translate(
    fragments: &mut [Fragment],
    wanted: &[Names],
    options: &OpenOptions,
) -> Result<bool> {
    let mut has_changed = false;
    for alike in fragments.chunk_by_mut(|a, b| a.reader.schema().fields() == b.reader.schema().fields()) {
        let first = alike.iter().find(|fragment| fragment.has_rows()).unwrap_or(&alike[0]);
        // If this fails, the file's schema has already been rejected or is ignored.
        let Ok(stored) = normalize(first.reader.schema()) else { continue };
        let context = Context { options, wanted, has_spark_vectors: vectors::are_declared(&stored) };
        let plan = Arc::new(
            ConvertedSchema::new(&stored, &*first.reader, &context).map_err(|error| first.add_file_name(error))?,
        );
        check_sparse_values(&stored, alike, &context).map_err(|error| first.add_file_name(error))?;
        for fragment in alike.iter_mut().filter(|_| !plan.columns.is_empty()) {
            fragment.reader = Arc::new(ConvertedReader { inner: fragment.reader.clone(), plan: plan.clone() });
            has_changed = true;
        }
    }
    Ok(has_changed)
}

/// Rejects selecting only the `values` of Spark vectors that may be sparse.
fn check_sparse_values(stored: &Schema, fragments: &[Fragment], context: &Context) -> Result<()> {
    let is_misread = |field: &&FieldRef| {
        let path = |child: &str| vec![field.name().clone(), child.to_owned()];
        let is_dense = |reader: &dyn FileReader, section| {
            let lowest = reader.statistics(section, &path("type")).min;
            lowest.is_some_and(|lowest| {
                lowest.as_primitive_opt::<Int8Type>().is_some_and(|kind| kind.value(0) == vectors::DENSE)
            })
        };
        let all_dense = |fragment: &Fragment| {
            (0..fragment.reader.sections(&Schema::empty()).len()).all(|at| is_dense(&*fragment.reader, at))
        };
        context.has_spark_vectors
            && vectors::is_vector(field.data_type())
            && context.wanted.contains(&path("values"))
            && !context.wanted.contains(&path("indices"))
            && !fragments.iter().all(all_dense)
    };
    let Some(name) = stored.fields().iter().find(is_misread).map(|field| field.name()) else { return Ok(()) };
    let cause = "these Spark vectors may be sparse, and their values alone then leave out the zeros";
    Err(error!(Value, "{cause}; ask for the whole of '{name}'").in_column(name))
}

struct ConvertedSchema {
    schema: SchemaRef,
    columns: Vec<ConvertedColumn>,
}

struct ConvertedColumn {
    /// The stored column, followed by its column of shapes if there is one.
    stored: Vec<FieldRef>,
    logical: LogicalType,
}

impl ConvertedSchema {
    fn new(stored: &Schema, reader: &dyn FileReader, context: &Context) -> Result<Self> {
        let mut fields = stored.fields().to_vec();
        let mut columns = Vec::new();
        let shapes: Vec<&FieldRef> =
            stored.fields().iter().filter(|field| field.name().ends_with(SHAPE_SUFFIX)).collect();
        for field in &mut fields {
            let path = [field.name().clone()];
            let shapes = shapes.iter().find(|shapes| shapes.name().strip_suffix(SHAPE_SUFFIX) == Some(field.name()));
            let (stored, logical) = match shapes.filter(|_| !context.declares(&path, field)) {
                Some(&shapes) => {
                    (vec![field.clone(), shapes.clone()], LogicalType::ragged(field, field, axes_in(reader, shapes)?))
                }
                None => (vec![field.clone()], LogicalType::of(field, &path, context)),
            };
            if let Some(logical) = logical {
                *field = logical.field.clone();
                columns.push(ConvertedColumn { stored, logical });
            }
        }
        Ok(Self { schema: Arc::new(Schema::new_with_metadata(fields, stored.metadata().clone())), columns })
    }

    fn of(&self, name: &str) -> Option<&ConvertedColumn> {
        self.columns.iter().find(|column| column.stored[0].name() == name)
    }

    /// The stored columns that are needed to produce `wanted`.
    fn needs(&self, wanted: &Schema) -> Schema {
        let stored = |field| self.of(Field::name(field)).map(|column| column.stored.clone());
        let fields = wanted.fields().iter().flat_map(|field| stored(field).unwrap_or_else(|| vec![field.clone()]));
        Schema::new(fields.collect::<Vec<_>>())
    }
}

/// The length of the first row of `shapes`, or 0 if there are no rows.
fn axes_in(reader: &dyn FileReader, shapes: &FieldRef) -> Result<usize> {
    let wanted = Schema::new([shapes.clone()]);
    let has_sizes = item_field(shapes.data_type()).is_some_and(|item| item.data_type().is_integer());
    if !has_sizes || reader.sections(&wanted).is_empty() {
        return Ok(0);
    }
    let chunks = reader.read(0, std::slice::from_ref(&(0..1)), &wanted, &Arena::new(0))?;
    let Some(first) = chunks.first().and_then(|chunk| chunk.column_by_name(shapes.name())) else { return Ok(0) };
    Ok(large_list(first, DataType::Int64)?.value_length(0) as usize)
}

impl ConvertedColumn {
    fn apply(&self, chunk: &RecordBatch) -> Result<ArrayRef> {
        let conformed = |field: &FieldRef| {
            conform_array(chunk.column(chunk.schema_ref().index_of(field.name())?), field.data_type(), field.name())
        };
        let mut stored = self.stored.iter().map(conformed).collect::<Result<Vec<_>>>()?;
        self.logical.apply(&match stored.len() {
            1 => stored.remove(0),
            _ => Arc::new(StructArray::try_new(self.stored.clone().into(), stored, None)?),
        })
    }
}

struct ConvertedReader {
    inner: Arc<dyn FileReader>,
    plan: Arc<ConvertedSchema>,
}

impl ConvertedReader {
    fn translate(&self, chunk: &RecordBatch) -> Result<RecordBatch> {
        let mut fields = chunk.schema_ref().fields().to_vec();
        let mut columns = chunk.columns().to_vec();
        for (field, values) in fields.iter_mut().zip(&mut columns) {
            if let Some(column) = self.plan.of(field.name()) {
                *values = column.apply(chunk).map_err(|error| error.in_column(field.name()))?;
                *field = column.logical.field.clone();
            }
        }
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }
}

impl FileReader for ConvertedReader {
    fn schema(&self) -> &SchemaRef {
        &self.plan.schema
    }

    fn sections(&self, wanted: &Schema) -> Vec<Section> {
        self.inner.sections(&self.plan.needs(wanted))
    }

    fn measure(&self, wanted: &Schema) -> Result<Measured> {
        self.inner.measure(&self.plan.needs(wanted))
    }

    fn profile(&self, section: usize, wanted: &Schema, limit: Option<RequestLimit>) -> Result<Option<Vec<Section>>> {
        self.inner.profile(section, &self.plan.needs(wanted), limit)
    }

    fn is_read_in_bulk(&self) -> bool {
        self.inner.is_read_in_bulk()
    }

    fn read(&self, section: usize, rows: &[Range<usize>], wanted: &Schema, arena: &Arena) -> Result<Vec<RecordBatch>> {
        let chunks = self.inner.read(section, rows, &self.plan.needs(wanted), arena)?;
        chunks.iter().map(|chunk| self.translate(chunk)).collect()
    }

    fn downloads(
        &self,
        section: usize,
        rows: &[Range<usize>],
        wanted: &Schema,
        bytes: u64,
    ) -> Result<Option<Vec<Download>>> {
        self.inner.downloads(section, rows, &self.plan.needs(wanted), bytes)
    }

    fn find_pages(&self, section: usize, wanted: &Schema, limit: RequestLimit) -> Result<()> {
        self.inner.find_pages(section, &self.plan.needs(wanted), limit)
    }

    fn statistics(&self, section: usize, path: &[String]) -> Statistics {
        match self.plan.of(&path[0]) {
            Some(_) => Statistics::default(),
            None => self.inner.statistics(section, path),
        }
    }

    fn categories(&self, path: &[String]) -> Result<Vec<ArrayRef>> {
        self.inner.categories(path)
    }

    fn has_categories(&self) -> bool {
        self.inner.has_categories()
    }

    fn fingerprint(&self) -> u64 {
        self.inner.fingerprint()
    }
}
