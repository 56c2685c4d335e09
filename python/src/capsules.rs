//! Imports and exports Arrow data through the Arrow PyCapsule interface.

use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use arrow::ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader};
use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchReader, StructArray, make_array};
use arrow_schema::{Field, Schema};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::arrays::{repair_nulls, repair_stream};
use crate::error::{Result, bail};
use crate::tree::check_depth;

type Capsule<'py> = Bound<'py, PyCapsule>;

/// Imports the batches of an object with `__arrow_c_stream__`. `sheaf::Source` validates them later.
pub fn import_stream(source: &Bound<'_, PyAny>) -> Result<Box<dyn RecordBatchReader + Send>> {
    let capsule = source.call_method0("__arrow_c_stream__")?;
    // SAFETY: a capsule with this name contains a stream, which is moved out and left marked as released.
    let mut stream = unsafe { FFI_ArrowArrayStream::from_raw(contents(&capsule, c"arrow_array_stream")?) };
    let mut schema = FFI_ArrowSchema::empty();
    // SAFETY: the stream is live, and `schema` is valid for writes.
    let has_schema =
        stream.release().and(stream.get_schema()).is_some_and(|get| unsafe { get(&mut stream, &mut schema) } == 0);
    if has_schema {
        check_table(&schema)?;
    }
    Ok(Box::new(RecordBatchStreamReader::try_new(if has_schema { repair_stream(stream, schema) } else { stream })?))
}

/// The schema of an object with `__arrow_c_schema__`.
pub fn import_schema(source: &Bound<'_, PyAny>) -> Result<Schema> {
    let capsule = source.call_method0("__arrow_c_schema__")?;
    // SAFETY: a capsule with this name contains a schema, and keeps it alive.
    let schema = unsafe { &*contents::<FFI_ArrowSchema>(&capsule, c"arrow_schema")? };
    check_table(schema)?;
    Ok(Schema::try_from(schema)?)
}

/// The validated array of an object with `__arrow_c_array__`, and its field.
pub fn import_array(source: &Bound<'_, PyAny>) -> Result<(Field, ArrayRef)> {
    let (schema, array): (Bound<'_, PyAny>, Bound<'_, PyAny>) = source.call_method0("__arrow_c_array__")?.extract()?;
    // SAFETY: capsules with these names contain a schema and an array. The array is moved out and left marked as
    // released.
    let ffi_schema = unsafe { &*contents(&schema, c"arrow_schema")? };
    // SAFETY: as above.
    let mut array = unsafe { FFI_ArrowArray::from_raw(contents(&array, c"arrow_array")?) };
    check_schema(ffi_schema)?;
    if array.is_released() {
        bail!(Value, "the Arrow array has been consumed already");
    }
    // SAFETY: the schema belongs to the array, which is validated before anything reads it.
    let data = unsafe {
        repair_nulls(&mut array, ffi_schema);
        from_ffi(array, ffi_schema)
    }?;
    data.validate_full()?;
    Ok((Field::try_from(ffi_schema)?, make_array(data)))
}

/// The return value of `__arrow_c_schema__`.
pub fn export_schema<'py>(py: Python<'py>, schema: &Schema) -> Result<Capsule<'py>> {
    Ok(PyCapsule::new_with_value(py, FFI_ArrowSchema::try_from(schema)?, c"arrow_schema")?)
}

/// The return value of `__arrow_c_array__`.
pub fn export_batch(py: Python<'_>, batch: RecordBatch) -> Result<(Capsule<'_>, Capsule<'_>)> {
    let schema = export_schema(py, batch.schema_ref())?;
    Ok((
        schema,
        PyCapsule::new_with_value(py, FFI_ArrowArray::new(&StructArray::from(batch).into_data()), c"arrow_array")?,
    ))
}

/// The return value of `__arrow_c_stream__`. `reader` must catch its own panics, which would abort the process.
pub fn export_stream(py: Python<'_>, reader: impl RecordBatchReader + Send + 'static) -> Result<Capsule<'_>> {
    FFI_ArrowSchema::try_from(reader.schema().as_ref())?;
    Ok(PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), c"arrow_array_stream")?)
}

fn contents<T>(capsule: &Bound<'_, PyAny>, name: &std::ffi::CStr) -> Result<*mut T> {
    match capsule.cast::<PyCapsule>().ok().and_then(|capsule| capsule.pointer_checked(Some(name)).ok()) {
        Some(pointer) => Ok(pointer.as_ptr().cast()),
        None => bail!(Type, "expected a capsule named {name:?}, found {}", capsule.get_type().name()?),
    }
}

fn check_table(schema: &FFI_ArrowSchema) -> Result<()> {
    check_schema(schema)?;
    if schema.format() != "+s" {
        bail!(Type, "expected a table, found a single column; put it in a dict under a name");
    }
    Ok(())
}

/// Limits the depth, because Arrow's import is recursive. A list of structs is two Arrow levels but counts as one here.
fn check_schema(schema: &FFI_ArrowSchema) -> Result<()> {
    if schema.release().is_none() {
        bail!(Value, "the Arrow schema has been consumed already");
    }
    let mut level = vec![schema];
    let mut depth = 0;
    while !level.is_empty() {
        check_depth(depth / 2)?;
        level = level.iter().flat_map(|node| node.children().chain(node.dictionary())).collect();
        depth += 1;
    }
    Ok(())
}
