//! Unnests any Arrow list type, one level at a time.

use std::sync::Arc;

use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BooleanArray, FixedSizeListArray, LargeListArray, ListArray, OffsetSizeTrait, RecordBatch,
};
use arrow_schema::{DataType, FieldRef};

use super::{child, column, hide};
use crate::column::with_item;
use crate::error::{Error, Result};

enum ListOffsets {
    Every(usize),
    Small(OffsetBuffer<i32>),
    Large(OffsetBuffer<i64>),
}

/// One level of any list type, with only the items of its own rows.
pub(in crate::dataset) struct ListLevel {
    list: ArrayRef,
    bounds: ListOffsets,
    /// Includes any items behind null lists.
    pub(super) items: ArrayRef,
}

impl ListLevel {
    /// Opens a list or a map. Returns None for any other type.
    pub fn of(array: &ArrayRef) -> Option<Self> {
        fn own<O: OffsetSizeTrait>(offsets: &OffsetBuffer<O>, values: &dyn Array) -> ArrayRef {
            values.slice(offsets[0].as_usize(), (offsets[offsets.len() - 1] - offsets[0]).as_usize())
        }
        let (bounds, items) = match array.data_type() {
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                (ListOffsets::Small(list.offsets().clone()), own(list.offsets(), list.values()))
            }
            DataType::LargeList(_) => {
                let list = array.as_list::<i64>();
                (ListOffsets::Large(list.offsets().clone()), own(list.offsets(), list.values()))
            }
            DataType::Map(..) => {
                let map = array.as_map();
                (ListOffsets::Small(map.offsets().clone()), own(map.offsets(), map.entries()))
            }
            DataType::FixedSizeList(_, size) => {
                (ListOffsets::Every(*size as usize), array.as_fixed_size_list().values().clone())
            }
            _ => return None,
        };
        Some(Self { list: array.clone(), bounds, items })
    }

    /// Where a row's items start. For one past the last row, this is the number of items.
    fn start(&self, row: usize) -> usize {
        match &self.bounds {
            ListOffsets::Every(size) => row * size,
            ListOffsets::Small(offsets) => (offsets[row] - offsets[0]) as usize,
            ListOffsets::Large(offsets) => (offsets[row] - offsets[0]) as usize,
        }
    }

    #[cfg(feature = "cli")]
    pub fn null_count(&self) -> usize {
        self.list.null_count()
    }

    pub fn is_ragged(&self) -> bool {
        !matches!(self.bounds, ListOffsets::Every(_))
    }

    /// Each row's number of items; 0 for a null.
    pub fn lengths(&self) -> impl Iterator<Item = usize> {
        let nulls = self.list.nulls();
        (0..self.list.len()).map(move |row| match nulls.is_some_and(|nulls| nulls.is_null(row)) {
            true => 0,
            false => self.start(row + 1) - self.start(row),
        })
    }

    /// Each row's number of items in [`Self::shown_items`].
    pub fn sizes(&self) -> impl Iterator<Item = usize> {
        self.lengths().map(|length| if let ListOffsets::Every(size) = self.bounds { size } else { length })
    }

    /// The items, without those of null lists. The items of a null fixed-size list remain, as nulls.
    pub fn shown_items(&self) -> Result<ArrayRef> {
        match self.shown().filter(|_| self.is_ragged()) {
            Some(shown) => Ok(arrow::compute::filter(&self.items, &BooleanArray::new(shown, None))?),
            None => self.items(),
        }
    }

    /// For each item, whether its row is valid. None if all are.
    pub fn shown(&self) -> Option<BooleanBuffer> {
        let nulls = self.list.nulls().filter(|_| self.lengths().sum::<usize>() < self.items.len())?;
        let mut shown = arrow::array::BooleanBufferBuilder::new(self.items.len());
        for (row, valid) in nulls.iter().enumerate() {
            shown.append_n(self.start(row + 1) - self.start(row), valid);
        }
        Some(shown.finish())
    }

    pub fn items(&self) -> Result<ArrayRef> {
        self.shown().map_or_else(|| Ok(self.items.clone()), |shown| hide(&self.items, !&shown))
    }

    /// Converts an error at an item into an error at that item's row.
    pub fn raise(&self, error: Error) -> Error {
        let row = error.row().and_then(|item| (0..self.list.len()).find(|&row| self.start(row + 1) as u64 > item));
        match row.zip(error.row()) {
            Some((row, item)) => error.at_row(row as u64).at_item(Some(item - self.start(row) as u64)),
            None => error,
        }
    }

    /// The same lists around other items, with the type that [`relisted`] returns.
    pub fn around(&self, field: FieldRef, items: ArrayRef) -> Result<ArrayRef> {
        fn from_zero<O: OffsetSizeTrait>(offsets: &OffsetBuffer<O>) -> OffsetBuffer<O> {
            match offsets[0].as_usize() {
                0 => offsets.clone(),
                _ => OffsetBuffer::new(offsets.iter().map(|&offset| offset - offsets[0]).collect()),
            }
        }
        let nulls: Option<NullBuffer> = self.list.nulls().cloned();
        Ok(match &self.bounds {
            ListOffsets::Small(offsets) => Arc::new(ListArray::try_new(field, from_zero(offsets), items, nulls)?),
            ListOffsets::Large(offsets) => Arc::new(LargeListArray::try_new(field, from_zero(offsets), items, nulls)?),
            ListOffsets::Every(size) => {
                Arc::new(FixedSizeListArray::try_new_with_length(field, *size as i32, items, nulls, self.list.len())?)
            }
        })
    }
}

/// The type of a list once its items are replaced: a map becomes a list.
pub(super) fn relisted(list: &DataType, item: FieldRef) -> DataType {
    match list {
        DataType::Map(..) => DataType::List(item),
        other => with_item(other, item),
    }
}

/// Calls `visit` with each list on `path`, outermost first, and returns the flattened values.
///
/// Items of null lists are skipped, but those of a null fixed-size list remain, as nulls.
pub(in crate::dataset) fn descend(
    batch: &RecordBatch,
    path: &[String],
    visit: &mut dyn FnMut(&ListLevel),
) -> Result<ArrayRef> {
    let mut array = column(batch, &path[..1])?;
    let mut rest = &path[1..];
    loop {
        array = match (ListLevel::of(&array), rest.split_first()) {
            (Some(level), _) => {
                visit(&level);
                level.shown_items()?
            }
            (None, Some((name, below))) => {
                rest = below;
                child(&array, name)?
            }
            (None, None) => return Ok(array),
        };
    }
}
