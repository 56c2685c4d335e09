//! Trees of specs to and from schemas, which cross as capsules of Arrow's C interface.

use arrow::ffi::FFI_ArrowSchema;
use arrow_schema::Schema;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use sheaf::tree::Tree;

use super::{Object, specs_from_python, specs_to_python};
use crate::error::{Result, bail};
use crate::tree::check_depth;

#[pyfunction]
pub fn schema_of_specs<'py>(specs: &Object<'py>) -> Result<Bound<'py, PyCapsule>> {
    let schema = FFI_ArrowSchema::try_from(specs_from_python(specs)?.to_schema()?)?;
    Ok(PyCapsule::new_with_value(specs.py(), schema, c"arrow_schema")?)
}

#[pyfunction]
pub fn specs_of_schema<'py>(capsule: &Bound<'py, PyCapsule>) -> Result<Object<'py>> {
    // SAFETY: a capsule of this name holds a schema, and keeps it alive.
    let schema = unsafe { capsule.pointer_checked(Some(c"arrow_schema"))?.cast::<FFI_ArrowSchema>().as_ref() };
    if schema.release().is_none() || schema.format() != "+s" {
        bail!(Type, "expected a schema, found the type of a single column");
    }
    // Arrow's import recurses. A struct in a list is two of its levels and one of ours.
    let mut level = vec![schema];
    for depth in 0.. {
        level = level.iter().flat_map(|node| node.children().chain(node.dictionary())).collect();
        if level.is_empty() {
            break;
        }
        check_depth(depth / 2)?;
    }
    specs_to_python(capsule.py(), &Tree::from_schema(&Schema::try_from(schema)?)?)
}
