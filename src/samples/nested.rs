//! Values that have been laid out level by level, and the Arrow arrays that they make.

use std::sync::Arc;

use arrow::buffer::NullBuffer;
use arrow_array::{ArrayRef, FixedSizeListArray, LargeListArray, StructArray};
use arrow_schema::Field;

use crate::error::{Error, Result};
use crate::spec::ListAxis;
use crate::tensor::DType;
use crate::tree::Tree;

/// One nesting level of all the values, with the levels below it.
pub(super) enum NestedValues {
    /// The dtype is None for strings, and if there are no values.
    Leaves(ArrayRef, Option<DType>),
    Lists(ListLevel, Box<Self>),
    Dicts {
        count: usize,
        nulls: Option<NullBuffer>,
        fields: Vec<(String, Self)>,
    },
}

pub(super) struct ListLevel {
    pub axis: ListAxis,
    pub count: usize,
    pub nulls: Option<NullBuffer>,
    /// The error to return unless a spec allows it: tensors differ along an axis other than their first.
    pub uneven: Option<Error>,
}

/// One leaf of all the samples, inside the lists above it.
pub(super) struct LeafColumn {
    pub array: ArrayRef,
    pub dtype: Option<DType>,
    pub ndim: usize,
    pub has_nulls: bool,
    pub uneven: Option<Error>,
}

impl NestedValues {
    /// One array that is nested as the values were.
    pub fn into_array(self) -> Result<ArrayRef> {
        match self {
            Self::Leaves(array, _) => Ok(array),
            Self::Lists(lists, items) => lists.around(items.into_array()?),
            Self::Dicts { count, nulls, fields } => {
                let children = fields.into_iter().map(|(name, values)| Ok((name, values.into_array()?)));
                Ok(Arc::new(struct_of(children.collect::<Result<_>>()?, nulls, count)?))
            }
        }
    }

    /// An array for each leaf, so that a list of dicts is a dict of lists.
    pub fn into_leaf_columns(self) -> Result<Tree<LeafColumn>> {
        match self {
            Self::Leaves(array, dtype) => {
                let has_nulls = array.logical_null_count() > 0;
                Ok(Tree::Leaf(LeafColumn { array, dtype, ndim: 0, has_nulls, uneven: None }))
            }
            Self::Lists(lists, items) => items.into_leaf_columns()?.try_map(|_, items| {
                Ok(LeafColumn {
                    array: lists.around(items.array.clone())?,
                    dtype: items.dtype,
                    ndim: items.ndim + 1,
                    has_nulls: items.has_nulls || lists.nulls.is_some(),
                    uneven: lists.uneven.clone().or_else(|| items.uneven.clone()),
                })
            }),
            Self::Dicts { fields, .. } => {
                let children = fields.into_iter().map(|(name, values)| Ok((name.into(), values.into_leaf_columns()?)));
                children.collect::<Result<_>>().map(Tree::Dict)
            }
        }
    }
}

impl ListLevel {
    fn around(&self, items: ArrayRef) -> Result<ArrayRef> {
        let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        Ok(match &self.axis {
            ListAxis::Fixed(size) => {
                Arc::new(FixedSizeListArray::try_new_with_length(item, *size as i32, items, None, self.count)?)
            }
            ListAxis::Ragged(offsets) => {
                Arc::new(LargeListArray::try_new(item, offsets.clone(), items, self.nulls.clone())?)
            }
        })
    }
}

pub(super) fn struct_of(
    children: Vec<(String, ArrayRef)>,
    nulls: Option<NullBuffer>,
    count: usize,
) -> Result<StructArray> {
    let with_field = |(name, array): (String, ArrayRef)| (Field::new(name, array.data_type().clone(), true), array);
    let (fields, arrays): (Vec<_>, _) = children.into_iter().map(with_field).unzip();
    Ok(StructArray::try_new_with_length(fields.into(), arrays, nulls, count)?)
}
