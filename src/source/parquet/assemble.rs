//! Builds lists and structs around decoded leaves.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::buffer::OffsetBuffer;
use arrow_array::{
    ArrayRef, FixedSizeListArray, GenericListArray, GenericListViewArray, MapArray, OffsetSizeTrait, StructArray,
};
use arrow_schema::{DataType, FieldRef};

use super::damaged;
use super::decode::{Decoded, Shape};
use super::schema::Node;
use crate::error::Result;
use crate::memory::{Arena, typed_mut};

/// The array of each of `nodes`, from their leaves in order.
pub(super) fn assemble(nodes: &[Node], leaves: Vec<Decoded>, arena: &Arena) -> Result<Vec<ArrayRef>> {
    let mut leaves = leaves.into_iter();
    let column = |node: &Node| {
        let built = build(node, &mut leaves, arena).map_err(|error| error.in_column(node.field.name()))?;
        Ok(built.values)
    };
    nodes.iter().map(column).collect()
}

/// The array of `node`, and the shapes of the fields above it.
fn build(node: &Node, leaves: &mut impl Iterator<Item = Decoded>, arena: &Arena) -> Result<Decoded> {
    let Some((first, others)) = node.children.split_first() else {
        return Ok(leaves.next().expect("every leaf was decoded"));
    };
    let Decoded { mut shapes, values } = build(first, leaves, arena)?;
    let mut children = vec![values];
    for other in others {
        let other = build(other, leaves, arena)?;
        if other.shapes != shapes {
            return Err(damaged("the fields of a struct disagree on its nulls or on the lists that hold it"));
        }
        children.push(other.values);
    }
    let shape = shapes.pop().expect("every field above a leaf has a shape");
    let values: ArrayRef = match node.field.data_type() {
        DataType::Struct(fields) => {
            Arc::new(StructArray::try_new(fields.clone(), children, shape.nulls).map_err(damaged)?)
        }
        data_type => around(data_type, &first.field, shape, children.remove(0), arena)?,
    };
    Ok(Decoded { shapes, values })
}

fn around(data_type: &DataType, item: &FieldRef, shape: Shape, items: ArrayRef, arena: &Arena) -> Result<ArrayRef> {
    let item = item.clone();
    Ok(match *data_type {
        DataType::FixedSizeList(_, size) => Arc::new(
            FixedSizeListArray::try_new_with_length(item, size, items, shape.nulls, shape.len).map_err(damaged)?,
        ),
        DataType::Map(_, sorted) => {
            let (offsets, entries) = (offsets(&shape, arena)?, items.as_struct().clone());
            Arc::new(MapArray::try_new(item, offsets, entries, shape.nulls, sorted).map_err(damaged)?)
        }
        DataType::ListView(_) => Arc::new(GenericListViewArray::from(list::<i32>(item, shape, items, arena)?)),
        DataType::LargeListView(_) => Arc::new(GenericListViewArray::from(list::<i64>(item, shape, items, arena)?)),
        DataType::LargeList(_) => Arc::new(list::<i64>(item, shape, items, arena)?),
        _ => Arc::new(list::<i32>(item, shape, items, arena)?),
    })
}

fn list<O: OffsetSizeTrait>(
    item: FieldRef,
    shape: Shape,
    items: ArrayRef,
    arena: &Arena,
) -> Result<GenericListArray<O>> {
    GenericListArray::try_new(item, offsets(&shape, arena)?, items, shape.nulls).map_err(damaged)
}

fn offsets<O: OffsetSizeTrait>(shape: &Shape, arena: &Arena) -> Result<OffsetBuffer<O>> {
    let len = shape.offsets.len() * size_of::<O>();
    let mut plot = arena.take(len)?;
    typed_mut(&mut plot).iter_mut().zip(&shape.offsets).for_each(|(out, &offset)| *out = O::usize_as(offset as usize));
    Ok(OffsetBuffer::new(plot.freeze(len).into()))
}
