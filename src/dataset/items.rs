//! Operations on the items of aligned lists, such as the time steps of a series.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::MutableArrayData;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::take;
use arrow_array::{Array, ArrayRef, FixedSizeListArray, LargeListArray, RecordBatch, UInt64Array, make_array};
use arrow_schema::{DataType, Field, FieldRef, SchemaRef};

use super::fixed_width::{Run, join_runs};
use super::nested::{ListLevel, ReplaceDepth, replace_in, retyped};
use crate::column::{Names, item_field};
use crate::error::{Result, error};

/// Which lists [`by_item`] descends into.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WhichLists {
    All,
    /// A fixed-size list then counts as one value, unless it contains a ragged list.
    Ragged,
}

impl WhichLists {
    fn opens(self, data_type: &DataType) -> bool {
        match (item_field(data_type), data_type) {
            (Some(item), DataType::FixedSizeList(..)) => self == Self::All || self.opens(item.data_type()),
            (item, _) => item.is_some(),
        }
    }

    /// The type that `make` receives for a column of type `data_type`.
    pub fn item_type(self, data_type: &DataType) -> &DataType {
        item_field(data_type)
            .filter(|_| self.opens(data_type))
            .map_or(data_type, |item| self.item_type(item.data_type()))
    }

    /// The field that [`by_item`] returns for columns of `types`, if `make` returns `made`.
    pub fn around(self, types: &[&DataType], made: &Field) -> Field {
        let Some(list) = types.iter().find(|data_type| self.opens(data_type)) else { return made.clone() };
        let below = |data_type: &&'_ DataType| -> DataType {
            item_field(data_type).filter(|_| self.opens(data_type)).map_or(*data_type, |item| item.data_type()).clone()
        };
        let items: Vec<DataType> = types.iter().map(below).collect();
        let item = Arc::new(self.around(&items.iter().collect::<Vec<_>>(), made).with_name("item").with_nullable(true));
        let data_type = match list {
            DataType::FixedSizeList(_, size) => DataType::FixedSizeList(item, *size),
            _ => DataType::LargeList(item),
        };
        Field::new(made.name(), data_type, true)
    }
}

/// Calls `make` on the flattened items of `columns`, and wraps the arrays that it returns in the same lists.
///
/// A column that is not a list is broadcast over the items of the others. `made` has the fields that
/// [`WhichLists::around`] returns. An error of `make` at an item is mapped to that item's row.
pub(super) fn by_item(
    lists: WhichLists,
    (paths, columns): (&[Names], &[ArrayRef]),
    made: &[FieldRef],
    make: &dyn Fn(&[ArrayRef]) -> Result<Vec<ArrayRef>>,
) -> Result<Vec<ArrayRef>> {
    let levels: Vec<Option<ListLevel>> =
        columns.iter().map(|column| ListLevel::of(column).filter(|_| lists.opens(column.data_type()))).collect();
    let Some((first, leader)) = levels.iter().enumerate().find_map(|(at, level)| Some((at, level.as_ref()?))) else {
        return make(columns);
    };
    let lengths: Vec<usize> = leader.sizes().collect();
    let offsets = OffsetBuffer::<i64>::from_lengths(lengths.iter().copied());
    let items_of = |((column, level), path): ((&ArrayRef, &Option<ListLevel>), &Names)| {
        let Some(level) = level else {
            let rows = lengths.iter().zip(0..).flat_map(|(&length, row)| std::iter::repeat_n(row, length));
            return Ok(take(column, &UInt64Array::from_iter_values(rows), None)?);
        };
        if let Some((row, (found, expected))) = level.sizes().zip(&lengths).enumerate().find(|(_, (a, b))| a != *b) {
            let error = error!(Value, "expected {expected} items as in '{}', found {found}", paths[first].join("."));
            return Err(error.in_column(path.join(".")).at_row(row as u64));
        }
        level.shown_items()
    };
    let items = columns.iter().zip(&levels).zip(paths).map(items_of).collect::<Result<Vec<_>>>()?;
    let made_items: Vec<FieldRef> =
        made.iter().map(|field| item_field(field.data_type()).expect("it is around the lists").clone()).collect();
    let arrays = by_item(lists, (paths, &items), &made_items, make).map_err(|error| match error.row() {
        Some(item) => {
            let row = offsets.partition_point(|&start| start as u64 <= item) - 1;
            error.at_row(row as u64).at_item(Some(item - offsets[row] as u64))
        }
        None => error,
    })?;
    let nulls: Option<NullBuffer> = columns[first].nulls().cloned();
    let wrap = |(items, item): (ArrayRef, FieldRef)| -> Result<ArrayRef> {
        Ok(match columns[first].data_type() {
            DataType::FixedSizeList(_, size) => {
                Arc::new(FixedSizeListArray::try_new_with_length(item, *size, items, nulls.clone(), lengths.len())?)
            }
            _ => Arc::new(LargeListArray::try_new(item, offsets.clone(), items, nulls.clone())?),
        })
    };
    arrays.into_iter().zip(made_items).map(wrap).collect()
}

/// Builds new lists from runs of old items and of nulls, in the same way for every list column of a series.
#[derive(Default)]
pub(super) struct Splice {
    /// Items are counted over all the rows.
    runs: Vec<Run>,
    old_lengths: Vec<usize>,
    new_lengths: Vec<usize>,
    /// The number of old items in the finished rows.
    old_items: usize,
    /// The number of new items in the current row.
    open_items: usize,
}

impl Splice {
    /// Adds these items of the current row.
    #[inline]
    pub fn copy(&mut self, items: Range<usize>) {
        self.open_items += items.len();
        let items = self.old_items + items.start..self.old_items + items.end;
        match self.runs.last_mut() {
            Some(Run::Items(last)) if last.end == items.start => last.end = items.end,
            _ if items.is_empty() => {}
            _ => self.runs.push(Run::Items(items)),
        }
    }

    pub fn nulls(&mut self, count: usize) {
        self.open_items += count;
        if count > 0 {
            self.runs.push(Run::Nulls(count));
        }
    }

    /// The number of new items in the current row so far.
    pub fn open_items(&self) -> usize {
        self.open_items
    }

    /// Ends a row that had `old_length` items.
    pub fn end_row(&mut self, old_length: usize) {
        self.old_items += old_length;
        self.old_lengths.push(old_length);
        self.new_lengths.push(std::mem::take(&mut self.open_items));
    }

    pub fn new_lengths(&self) -> &[usize] {
        &self.new_lengths
    }

    /// Builds the new items from the old items of all the rows.
    pub fn items(&self, old: &ArrayRef) -> Result<ArrayRef> {
        match &self.runs[..] {
            [] => return Ok(old.slice(0, 0)),
            [Run::Items(only)] => return Ok(old.slice(only.start, only.len())),
            _ => {}
        }
        let len = self.new_lengths.iter().sum();
        if let Some(joined) = join_runs(old, &self.runs, len)? {
            return Ok(joined);
        }
        let data = old.to_data();
        let has_nulls = self.runs.iter().any(|run| matches!(run, Run::Nulls(_)));
        let mut new = MutableArrayData::new(vec![&data], has_nulls, len);
        for run in &self.runs {
            match run {
                Run::Items(items) => new.try_extend(0, items.start, items.end)?,
                Run::Nulls(count) => new.try_extend_nulls(*count)?,
            }
        }
        Ok(make_array(new.freeze()))
    }

    /// The items of a list that has one item per time step.
    pub fn old_items(&self, list: &ArrayRef) -> Result<ArrayRef> {
        let level = ListLevel::of(list).filter(ListLevel::is_ragged);
        let level =
            level.ok_or_else(|| error!(Type, "its spec gives each series one length, so it cannot be sliced"))?;
        match level.sizes().zip(&self.old_lengths).enumerate().find(|(_, (found, expected))| found != *expected) {
            Some((row, (found, expected))) => Err(error!(
                Value,
                "expected an item for each of the series' {expected} time steps, found {found}; drop this column first"
            )
            .at_row(row as u64)),
            None => level.shown_items(),
        }
    }

    /// Wraps new items in a list named as `field` is.
    pub fn list(&self, field: &FieldRef, items: ArrayRef) -> Result<(FieldRef, ArrayRef)> {
        let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        let offsets = OffsetBuffer::from_lengths(self.new_lengths.iter().copied());
        let list = LargeListArray::try_new(item, offsets, items, None)?;
        Ok((retyped(field, list.data_type().clone()), Arc::new(list)))
    }

    /// `chunk` with each of `lists` spliced.
    pub fn apply_to(&self, chunk: &RecordBatch, lists: &[&Names], wanted: &SchemaRef) -> Result<RecordBatch> {
        replace_in(chunk, wanted, lists, ReplaceDepth::Field, &|_, field, list| {
            self.list(field, self.items(&self.old_items(list)?)?)
        })
    }
}
