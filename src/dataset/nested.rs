//! Reaches into nested arrays by path.
//!
//! A sliced list keeps its whole child, and a null parent may hide any value. What is handed out here
//! has only the rows' own values, and those under a null are null.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::{cast, nullif};
use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BooleanArray, FixedSizeListArray, LargeListArray, ListArray, OffsetSizeTrait, RecordBatch,
    RecordBatchOptions, StructArray,
};
use arrow_schema::{DataType, Field, FieldRef, Fields, SchemaRef};

use super::scan::in_parallel;
use crate::column::{FieldIndex, Names, field_at, innermost, item_field, with_item};
use crate::error::{Error, Result};

/// A batch that keeps its number of rows even with no columns.
pub(super) fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// The paths that have no fields below them.
pub(super) fn leaf_paths(fields: &Fields) -> Vec<Names> {
    let of_field = |field: &FieldRef| {
        let below = match innermost(field.data_type()) {
            DataType::Struct(children) if !children.is_empty() => leaf_paths(children),
            _ => vec![Vec::new()],
        };
        below.into_iter().map(|rest| [vec![field.name().clone()], rest].concat()).collect::<Vec<_>>()
    };
    fields.iter().flat_map(of_field).collect()
}

/// The part of `path` that leads through structs to its first list, if it meets one.
pub(super) fn outermost_list<'a>(fields: &Fields, path: &'a [String]) -> Option<&'a [String]> {
    let is_list =
        |start: &&[String]| field_at(fields, start).is_some_and(|field| item_field(field.data_type()).is_some());
    (1..=path.len()).map(|end| &path[..end]).find(is_list)
}

/// A field that holds other values, and so is no longer of an extension type unless it is a tensor.
pub(super) fn retyped(field: &Field, data_type: DataType) -> FieldRef {
    let keeps_shape = matches!(data_type, DataType::FixedSizeList(..));
    let metadata = if keeps_shape { field.metadata().clone() } else { Default::default() };
    Arc::new(Field::new(field.name(), data_type, true).with_metadata(metadata))
}

fn hide(array: &ArrayRef, hidden: BooleanBuffer) -> Result<ArrayRef> {
    match array.data_type() {
        DataType::Null => Ok(array.clone()),
        _ => Ok(nullif(array, &BooleanArray::new(hidden, None))?),
    }
}

/// A struct's field, null wherever the struct is.
pub(super) fn child(parent: &ArrayRef, name: &str) -> Result<ArrayRef> {
    let values = parent.as_struct().column_by_name(name).expect("paths are resolved against the schema");
    match parent.nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => hide(values, !nulls.inner()),
        None => Ok(values.clone()),
    }
}

/// The field that `path` leads to through structs alone.
pub(super) fn column(batch: &RecordBatch, path: &[String]) -> Result<ArrayRef> {
    let top = batch.column_by_name(&path[0]).expect("paths are resolved against the schema");
    path[1..].iter().try_fold(top.clone(), |parent, name| child(&parent, name))
}

enum Bounds {
    Every(usize),
    Small(OffsetBuffer<i32>),
    Large(OffsetBuffer<i64>),
}

/// One level of any kind of list, with just the items of its own rows.
pub(super) struct Level {
    list: ArrayRef,
    bounds: Bounds,
    items: ArrayRef,
}

impl Level {
    /// Opens a list or a map. Anything else gives none.
    pub fn of(array: &ArrayRef) -> Option<Self> {
        fn own<O: OffsetSizeTrait>(offsets: &OffsetBuffer<O>, values: &dyn Array) -> ArrayRef {
            values.slice(offsets[0].as_usize(), (offsets[offsets.len() - 1] - offsets[0]).as_usize())
        }
        let (bounds, items) = match array.data_type() {
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                (Bounds::Small(list.offsets().clone()), own(list.offsets(), list.values()))
            }
            DataType::LargeList(_) => {
                let list = array.as_list::<i64>();
                (Bounds::Large(list.offsets().clone()), own(list.offsets(), list.values()))
            }
            DataType::Map(..) => {
                let map = array.as_map();
                (Bounds::Small(map.offsets().clone()), own(map.offsets(), map.entries()))
            }
            DataType::FixedSizeList(_, size) => {
                (Bounds::Every(*size as usize), array.as_fixed_size_list().values().clone())
            }
            _ => return None,
        };
        Some(Self { list: array.clone(), bounds, items })
    }

    /// Where a row's items start. One past the last row, it is their number.
    fn start(&self, row: usize) -> usize {
        match &self.bounds {
            Bounds::Every(size) => row * size,
            Bounds::Small(offsets) => (offsets[row] - offsets[0]) as usize,
            Bounds::Large(offsets) => (offsets[row] - offsets[0]) as usize,
        }
    }

    #[cfg(feature = "cli")]
    pub fn null_count(&self) -> usize {
        self.list.null_count()
    }

    pub fn is_ragged(&self) -> bool {
        !matches!(self.bounds, Bounds::Every(_))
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
        self.lengths().map(|length| if let Bounds::Every(size) = self.bounds { size } else { length })
    }

    /// The items without those of null lists. Those of a null fixed-size list stay, as nulls.
    pub fn shown_items(&self) -> Result<ArrayRef> {
        match self.shown().filter(|_| self.is_ragged()) {
            Some(shown) => Ok(arrow::compute::filter(&self.items, &BooleanArray::new(shown, None))?),
            None => self.items(),
        }
    }

    /// For each item, whether its row is not null. None if all are so.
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

    /// Turns an error at an item into one at that item's row.
    fn raise(&self, error: Error) -> Error {
        let row = error.row().and_then(|item| (0..self.list.len()).find(|&row| self.start(row + 1) as u64 > item));
        match row.zip(error.row()) {
            Some((row, item)) => error.at_row(row as u64).at_item(Some(item - self.start(row) as u64)),
            None => error,
        }
    }

    /// The same rows around other items, as a list of the type that [`relisted`] gives.
    fn around(&self, field: FieldRef, items: ArrayRef) -> Result<ArrayRef> {
        fn from_zero<O: OffsetSizeTrait>(offsets: &OffsetBuffer<O>) -> OffsetBuffer<O> {
            match offsets[0].as_usize() {
                0 => offsets.clone(),
                _ => OffsetBuffer::new(offsets.iter().map(|&offset| offset - offsets[0]).collect()),
            }
        }
        let nulls: Option<NullBuffer> = self.list.nulls().cloned();
        Ok(match &self.bounds {
            Bounds::Small(offsets) => Arc::new(ListArray::try_new(field, from_zero(offsets), items, nulls)?),
            Bounds::Large(offsets) => Arc::new(LargeListArray::try_new(field, from_zero(offsets), items, nulls)?),
            Bounds::Every(size) => {
                Arc::new(FixedSizeListArray::try_new_with_length(field, *size as i32, items, nulls, self.list.len())?)
            }
        })
    }
}

/// The type of a list once its items are replaced: a map becomes a list.
fn relisted(list: &DataType, item: FieldRef) -> DataType {
    match list {
        DataType::Map(..) => DataType::List(item),
        other => with_item(other, item),
    }
}

/// The field of what `path` names below `field`, inside the lists that lie on the way.
pub(super) fn lifted_field(field: &FieldRef, path: &[String]) -> FieldRef {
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
pub(super) fn lift(array: &ArrayRef, path: &[String], wanted: &DataType) -> Result<ArrayRef> {
    if path.is_empty() && array.data_type() == wanted {
        return Ok(array.clone());
    }
    if let (Some(level), Some(item)) = (Level::of(array), item_field(wanted)) {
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

/// How far [`replace_field`] and [`replace`] go once the path ends.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    /// To the field that it names, with its lists.
    Field,
    /// To what lies under that field's ragged lists: a value, or a vector of fixed size.
    Cells,
    /// To the values under that field's lists.
    Values,
}

impl Reach {
    fn enters(self, list: &DataType) -> bool {
        match self {
            Self::Field => false,
            Self::Cells => has_ragged_list(list),
            Self::Values => true,
        }
    }
}

/// Whether a ragged list lies among the levels of lists that `data_type` starts with.
pub(super) fn has_ragged_list(data_type: &DataType) -> bool {
    match data_type {
        DataType::FixedSizeList(item, _) => has_ragged_list(item.data_type()),
        other => item_field(other).is_some(),
    }
}

/// `field` with what `path` names below it changed.
pub(super) fn replace_field(
    field: &FieldRef,
    path: &[String],
    reach: Reach,
    change: &dyn Fn(&FieldRef) -> Result<FieldRef>,
) -> Result<FieldRef> {
    let data_type = match (path.split_first(), field.data_type(), item_field(field.data_type())) {
        (Some((name, rest)), DataType::Struct(children), _) => {
            let each = |child: &FieldRef| match child.name() == name {
                true => replace_field(child, rest, reach, change),
                false => Ok(child.clone()),
            };
            DataType::Struct(children.iter().map(each).collect::<Result<_>>()?)
        }
        (_, list, Some(item)) if !path.is_empty() || reach.enters(list) => {
            relisted(list, replace_field(item, path, reach, change)?)
        }
        _ => return change(field),
    };
    Ok(retyped(field, data_type))
}

/// An array with its field.
type Described = (FieldRef, ArrayRef);

/// The values of [`replace_field`]. An error at a position among the changed values gets its row.
fn replace(
    field: &FieldRef,
    array: &ArrayRef,
    path: &[String],
    reach: Reach,
    change: &mut dyn FnMut(&FieldRef, &ArrayRef) -> Result<Described>,
) -> Result<Described> {
    let changed: ArrayRef = match (path.split_first(), field.data_type(), item_field(field.data_type())) {
        (Some((name, rest)), DataType::Struct(children), _) => {
            let (at, below) = children.find(name).expect("the path is resolved");
            let (mut fields, mut columns) = (children.to_vec(), array.as_struct().columns().to_vec());
            (fields[at], columns[at]) = replace(below, &child(array, name)?, rest, reach, change)?;
            Arc::new(StructArray::try_new(fields.into(), columns, array.nulls().cloned())?)
        }
        (_, list, Some(item)) if !path.is_empty() || reach.enters(list) => {
            let level = Level::of(array).expect("the array is of its field's type");
            let (item, items) =
                replace(item, &level.items()?, path, reach, change).map_err(|error| level.raise(error))?;
            level.around(item, items)?
        }
        _ => return change(field, array),
    };
    Ok((retyped(field, changed.data_type().clone()), changed))
}

/// `chunk` as `wanted`, with what each of `paths` names changed. `change` is told which of them it is given.
pub(super) fn replace_in(
    chunk: &RecordBatch,
    wanted: &SchemaRef,
    paths: &[&Names],
    reach: Reach,
    change: &(dyn Fn(usize, &FieldRef, &ArrayRef) -> Result<Described> + Sync),
) -> Result<RecordBatch> {
    let in_chunk = FieldIndex::new(chunk.schema_ref().fields());
    let mut paths_of_column: HashMap<&String, Vec<(usize, &Names)>> = HashMap::new();
    for (index, &path) in paths.iter().enumerate() {
        paths_of_column.entry(&path[0]).or_default().push((index, path));
    }
    let each = |top: &FieldRef| {
        let at = in_chunk.place_of(top.name());
        let (mut field, mut values) = (chunk.schema_ref().fields()[at].clone(), chunk.column(at).clone());
        for &(index, path) in paths_of_column.get(top.name()).into_iter().flatten() {
            let changed =
                replace(&field, &values, &path[1..], reach, &mut |field, values| change(index, field, values));
            (field, values) = changed.map_err(|error| error.in_column(path.join(".")))?;
        }
        lift(&values, &[], top.data_type())
    };
    let tops: Vec<&FieldRef> = wanted.fields().iter().collect();
    let columns =
        if paths.len() > 1 { in_parallel(tops, each)? } else { tops.into_iter().map(each).collect::<Result<_>>()? };
    batch_of(wanted, columns, chunk.num_rows())
}

/// What `path` names, inside the lists that lie on the way.
pub(super) fn lifted(chunk: &RecordBatch, path: &[String]) -> Result<ArrayRef> {
    let field = lifted_at(chunk.schema_ref().fields(), path);
    lift(&column(chunk, &path[..1])?, &path[1..], field.data_type())
}

/// The field of [`lifted`].
pub(super) fn lifted_at(fields: &Fields, path: &[String]) -> FieldRef {
    lifted_field(fields.find(&path[0]).expect("the path is resolved").1, &path[1..])
}

/// Calls `visit` with each list on `path`, outermost first, and gives the values under them all.
///
/// Items of null lists are left out, but those of a null fixed-size list stay, as nulls.
pub(super) fn descend(batch: &RecordBatch, path: &[String], visit: &mut dyn FnMut(&Level)) -> Result<ArrayRef> {
    let (mut array, mut rest) = (column(batch, &path[..1])?, &path[1..]);
    loop {
        array = match (Level::of(&array), rest.split_first()) {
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

/// A chunk with just the columns and fields of `wanted`, in its types.
pub(super) fn conform(chunk: &RecordBatch, wanted: &SchemaRef) -> Result<RecordBatch> {
    let each = |field: &FieldRef| lift(&column(chunk, std::slice::from_ref(field.name()))?, &[], field.data_type());
    batch_of(wanted, wanted.fields().iter().map(each).collect::<Result<_>>()?, chunk.num_rows())
}

/// `parent` with `values` as the field at `path`. The structs on the way are null no more, and their other fields are.
pub(super) fn with_field(parent: &ArrayRef, path: &[String], values: &ArrayRef) -> Result<ArrayRef> {
    let Some((name, rest)) = path.split_first() else { return Ok(values.clone()) };
    let each = |field: &FieldRef| match child(parent, field.name())? {
        own if field.name() == name => with_field(&own, rest, values),
        other => Ok(other),
    };
    let fields = parent.as_struct().fields();
    Ok(Arc::new(StructArray::try_new(fields.clone(), fields.iter().map(each).collect::<Result<_>>()?, None)?))
}
