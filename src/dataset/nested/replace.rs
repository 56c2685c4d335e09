//! Replaces a nested field, and rebuilds the structs and lists around it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, StructArray};
use arrow_schema::{DataType, FieldRef, SchemaRef};

use super::level::{ListLevel, relisted};
use super::lift::lift;
use super::{batch_of, child, retyped};
use crate::column::{FieldIndex, Names, item_field};
use crate::error::Result;
use crate::memory::try_map;

/// How far [`replace_field`] and [`replace`] go once the path ends.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::dataset) enum ReplaceDepth {
    /// To the field that the path names, including its lists.
    Field,
    /// To the values under that field's lists.
    Values,
}

/// `field`, with `change` applied to what `path` names below it.
pub(in crate::dataset) fn replace_field(
    field: &FieldRef,
    path: &[String],
    depth: ReplaceDepth,
    change: &dyn Fn(&FieldRef) -> Result<FieldRef>,
) -> Result<FieldRef> {
    let data_type = match (path.split_first(), field.data_type(), item_field(field.data_type())) {
        (Some((name, rest)), DataType::Struct(children), _) => {
            let each = |child: &FieldRef| match child.name() == name {
                true => replace_field(child, rest, depth, change),
                false => Ok(child.clone()),
            };
            DataType::Struct(children.iter().map(each).collect::<Result<_>>()?)
        }
        (_, list, Some(item)) if !path.is_empty() || depth == ReplaceDepth::Values => {
            relisted(list, replace_field(item, path, depth, change)?)
        }
        _ => return change(field),
    };
    Ok(retyped(field, data_type))
}

/// An array with its field.
type Described = (FieldRef, ArrayRef);

/// The array for [`replace_field`]. An error at one of the changed values is mapped to its row.
fn replace(
    field: &FieldRef,
    array: &ArrayRef,
    path: &[String],
    depth: ReplaceDepth,
    change: &mut dyn FnMut(&FieldRef, &ArrayRef) -> Result<Described>,
) -> Result<Described> {
    let changed: ArrayRef = match (path.split_first(), field.data_type(), item_field(field.data_type())) {
        (Some((name, rest)), DataType::Struct(children), _) => {
            let (at, below) = children.find(name).expect("the path is resolved");
            let mut fields = children.to_vec();
            let mut columns = array.as_struct().columns().to_vec();
            (fields[at], columns[at]) = replace(below, &child(array, name)?, rest, depth, change)?;
            Arc::new(StructArray::try_new(fields.into(), columns, array.nulls().cloned())?)
        }
        (_, _, Some(item)) if !path.is_empty() || depth == ReplaceDepth::Values => {
            let level = ListLevel::of(array).expect("the array is of its field's type");
            let (item, items) =
                replace(item, &level.items()?, path, depth, change).map_err(|error| level.raise(error))?;
            level.around(item, items)?
        }
        _ => return change(field, array),
    };
    Ok((retyped(field, changed.data_type().clone()), changed))
}

/// `chunk` as `wanted`, with `change` applied to each of `paths`. `change` also receives the path's index.
pub(in crate::dataset) fn replace_in(
    chunk: &RecordBatch,
    wanted: &SchemaRef,
    paths: &[&Names],
    depth: ReplaceDepth,
    change: &(dyn Fn(usize, &FieldRef, &ArrayRef) -> Result<Described> + Sync),
) -> Result<RecordBatch> {
    let in_chunk = FieldIndex::new(chunk.schema_ref().fields());
    let mut paths_of_column: HashMap<&String, Vec<(usize, &Names)>> = HashMap::new();
    for (index, &path) in paths.iter().enumerate() {
        paths_of_column.entry(&path[0]).or_default().push((index, path));
    }
    let each = |top: &FieldRef| {
        let at = in_chunk.index_of(top.name());
        let mut field = chunk.schema_ref().fields()[at].clone();
        let mut values = chunk.column(at).clone();
        for &(index, path) in paths_of_column.get(top.name()).into_iter().flatten() {
            let changed =
                replace(&field, &values, &path[1..], depth, &mut |field, values| change(index, field, values));
            (field, values) = changed.map_err(|error| error.in_column(path.join(".")))?;
        }
        lift(&values, &[], top.data_type())
    };
    let tops: Vec<&FieldRef> = wanted.fields().iter().collect();
    let columns =
        if paths.len() > 1 { try_map(tops, each)? } else { tops.into_iter().map(each).collect::<Result<_>>()? };
    batch_of(wanted, columns, chunk.num_rows())
}

/// `parent` with `values` as the field at `path`. Null structs along the path become valid, with null in their other
/// fields.
pub(in crate::dataset) fn with_field(parent: &ArrayRef, path: &[String], values: &ArrayRef) -> Result<ArrayRef> {
    let Some((name, rest)) = path.split_first() else { return Ok(values.clone()) };
    let each = |field: &FieldRef| match child(parent, field.name())? {
        own if field.name() == name => with_field(&own, rest, values),
        other => Ok(other),
    };
    let fields = parent.as_struct().fields();
    Ok(Arc::new(StructArray::try_new(fields.clone(), fields.iter().map(each).collect::<Result<_>>()?, None)?))
}
