//! Builds lists and structs around decoded leaves.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow_array::{
    ArrayRef, FixedSizeListArray, GenericListArray, GenericListViewArray, MapArray, OffsetSizeTrait, StructArray,
};
use arrow_schema::{DataType, FieldRef};

use super::decode::{Decoded, Shape};
use super::errors::damaged;
use super::schema::SchemaNode;
use crate::error::Result;
use crate::memory::{Arena, typed_mut};

/// Builds the array of each of `nodes` from their leaves, which are in order.
pub(super) fn assemble(nodes: &[SchemaNode], leaves: Vec<Decoded>, arena: &Arena) -> Result<Vec<ArrayRef>> {
    let mut assembly = Assembly { leaves: leaves.into_iter(), arena, last_offsets: None };
    let column =
        |node: &SchemaNode| Ok(assembly.build(node).map_err(|error| error.in_column(node.field.name()))?.values);
    nodes.iter().map(column).collect()
}

struct Assembly<'a> {
    leaves: std::vec::IntoIter<Decoded>,
    arena: &'a Arena,
    /// Neighbouring list columns often have the same lengths, and then share one offsets buffer.
    last_offsets: Option<(Vec<i32>, Buffer)>,
}

impl Assembly<'_> {
    /// The array of `node`, and the shapes of the fields above it.
    fn build(&mut self, node: &SchemaNode) -> Result<Decoded> {
        let Some((first, others)) = node.children.split_first() else {
            return Ok(self.leaves.next().expect("every leaf was decoded"));
        };
        let Decoded { mut shapes, values } = self.build(first)?;
        let mut children = vec![values];
        for other in others {
            let other = self.build(other)?;
            if other.shapes != shapes {
                return Err(damaged("the fields of a struct disagree on its nulls or on the lists that contain it"));
            }
            children.push(other.values);
        }
        let shape = shapes.pop().expect("every field above a leaf has a shape");
        let values: ArrayRef = match node.field.data_type() {
            DataType::Struct(fields) => {
                Arc::new(StructArray::try_new(fields.clone(), children, shape.nulls).map_err(damaged)?)
            }
            data_type => self.wrap_items(data_type, first.field.clone(), shape, children.remove(0))?,
        };
        Ok(Decoded { shapes, values })
    }

    /// The list or map of `data_type` that contains `items`.
    fn wrap_items(&mut self, data_type: &DataType, item: FieldRef, shape: Shape, items: ArrayRef) -> Result<ArrayRef> {
        Ok(match *data_type {
            DataType::FixedSizeList(_, size) => Arc::new(
                FixedSizeListArray::try_new_with_length(item, size, items, shape.nulls, shape.len).map_err(damaged)?,
            ),
            DataType::Map(_, sorted) => {
                let offsets = self.offsets(shape.offsets)?;
                let entries = items.as_struct().clone();
                Arc::new(MapArray::try_new(item, offsets, entries, shape.nulls, sorted).map_err(damaged)?)
            }
            DataType::ListView(_) => Arc::new(GenericListViewArray::from(self.list::<i32>(item, shape, items)?)),
            DataType::LargeListView(_) => Arc::new(GenericListViewArray::from(self.list::<i64>(item, shape, items)?)),
            DataType::LargeList(_) => Arc::new(self.list::<i64>(item, shape, items)?),
            _ => Arc::new(self.list::<i32>(item, shape, items)?),
        })
    }

    fn list<O: OffsetSizeTrait>(
        &mut self,
        item: FieldRef,
        shape: Shape,
        items: ArrayRef,
    ) -> Result<GenericListArray<O>> {
        GenericListArray::try_new(item, self.offsets(shape.offsets)?, items, shape.nulls).map_err(damaged)
    }

    fn offsets<O: OffsetSizeTrait>(&mut self, offsets: Vec<i32>) -> Result<OffsetBuffer<O>> {
        let len = offsets.len() * size_of::<O>();
        let buffer = match self.last_offsets.take() {
            Some((last, buffer)) if buffer.len() == len && last == offsets => buffer,
            _ => {
                let mut allocation = self.arena.take(len)?;
                typed_mut(&mut allocation)
                    .iter_mut()
                    .zip(&offsets)
                    .for_each(|(out, &at)| *out = O::usize_as(at as usize));
                allocation.freeze(len)
            }
        };
        self.last_offsets = Some((offsets, buffer.clone()));
        Ok(OffsetBuffer::new(buffer.into()))
    }
}
