//! Extracts a field from its structs, preserving the lists around it.

use std::sync::Arc;

use arrow::compute::cast;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, StructArray};
use arrow_schema::{DataType, FieldRef, Fields, SchemaRef};

use super::level::{ListLevel, relisted};
use super::{batch_of, child, column, retyped};
use crate::column::{FieldIndex, item_field};
use crate::error::Result;

/// The field that `path` names below `field`, wrapped in the lists along that path.
fn lifted_field(field: &FieldRef, path: &[String]) -> FieldRef {
    match (path.split_first(), field.data_type(), item_field(field.data_type())) {
        (Some((name, rest)), DataType::Struct(children), _) => {
            let below = lifted_field(children.find(name).expect("the path is resolved").1, rest);
            Arc::new(below.as_ref().clone().with_name(field.name()).with_nullable(true))
        }
        (Some(_), list, Some(item)) => retyped(field, relisted(list, lifted_field(item, path))),
        _ => field.clone(),
    }
}

/// The values of [`lifted_field`], with only the fields that `wanted` has.
pub(in crate::dataset) fn lift(array: &ArrayRef, path: &[String], wanted: &DataType) -> Result<ArrayRef> {
    if path.is_empty() && array.data_type() == wanted {
        return Ok(array.clone());
    }
    if let (Some(level), Some(item)) = (ListLevel::of(array), item_field(wanted)) {
        let list = level.around(item.clone(), lift(&level.items, path, item.data_type())?)?;
        return match wanted {
            DataType::Map(_, sorted) => {
                let (field, offsets, entries, nulls) = list.as_list::<i32>().clone().into_parts();
                let entries = entries.as_struct().clone();
                Ok(Arc::new(arrow_array::MapArray::try_new(field, offsets, entries, nulls, *sorted)?))
            }
            _ => Ok(cast(&list, wanted)?),
        };
    }
    match (path.split_first(), wanted) {
        (Some((name, rest)), _) => lift(&child(array, name)?, rest, wanted),
        (None, DataType::Struct(fields)) => {
            let narrow = |field: &FieldRef| lift(&child(array, field.name())?, &[], field.data_type());
            let children = fields.iter().map(narrow).collect::<Result<_>>()?;
            Ok(Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                children,
                array.nulls().cloned(),
                array.len(),
            )?))
        }
        (None, _) => Ok(cast(array, wanted)?),
    }
}

/// The values that `path` names, wrapped in the lists along that path.
pub(in crate::dataset) fn lifted(chunk: &RecordBatch, path: &[String]) -> Result<ArrayRef> {
    let field = lifted_at(chunk.schema_ref().fields(), path);
    lift(&column(chunk, &path[..1])?, &path[1..], field.data_type())
}

/// The field of [`lifted`].
pub(in crate::dataset) fn lifted_at(fields: &Fields, path: &[String]) -> FieldRef {
    lifted_field(fields.find(&path[0]).expect("the path is resolved").1, &path[1..])
}

/// A chunk with only the columns and fields of `wanted`, cast to its types.
pub(in crate::dataset) fn project(chunk: &RecordBatch, wanted: &SchemaRef) -> Result<RecordBatch> {
    let columns = FieldIndex::new(chunk.schema_ref().fields());
    let each = |field: &FieldRef| lift(chunk.column(columns.index_of(field.name())), &[], field.data_type());
    batch_of(wanted, wanted.fields().iter().map(each).collect::<Result<_>>()?, chunk.num_rows())
}
