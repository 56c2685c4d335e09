//! Applies `duplicates` to each column: numbers are merged one by one, also inside vectors, lists and structs.

use std::iter::{StepBy, successors};
use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::take;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, FixedSizeListArray, LargeListArray, StructArray, UInt64Array};
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema};

use super::Duplicates;
use crate::column::{FieldIndex, Names, innermost, item_field, with_item};
use crate::dataset::info::DatasetInfo;
use crate::dataset::nested::{ListLevel, ReplaceDepth, child, leaf_paths, replace_field, retyped};
use crate::error::{Error, Result, error};
use crate::meaning::Meaning;

pub(super) struct Merger {
    duplicates: Duplicates,
    quantities: Vec<Quantity>,
    /// The lists of structs, and the maps, that contain numbers. Nothing tells which of their items belong together.
    records: Vec<Names>,
}

/// A leaf that is summed or averaged.
struct Quantity {
    path: Names,
    /// The type of each merged number.
    data_type: DataType,
    /// Whether each position of a stacked vector is a vocabulary's code. Empty if none is.
    is_code: Vec<bool>,
}

/// The values of the rows that are merged into one time step. Each row has `width` of them.
struct Block {
    values: Range<usize>,
    width: usize,
    /// The index of the first of those rows, for errors.
    row: usize,
}

impl Merger {
    /// `lists` have an item for each time step. The columns of `order` are never summed.
    pub fn new(duplicates: Duplicates, info: &DatasetInfo, lists: &[Names], order: &[Names]) -> Self {
        let mut merger = Self { duplicates, quantities: Vec::new(), records: Vec::new() };
        let index = FieldIndex::new(info.schema.fields());
        let field_at = |path: &[String]| index.field_at(path).expect("the path is resolved");
        for list in lists {
            let item = item_field(field_at(list).data_type()).expect("time steps are in a list");
            let is_list = |path: &&[String]| {
                item_field(if path.len() == list.len() { item } else { field_at(path) }.data_type()).is_some()
            };
            for below in leaf_paths(&Fields::from(vec![item.clone()])) {
                let path = [&list[..], &below[1..]].concat();
                let field = field_at(&path);
                let Some(data_type) = duplicates.merged_type(innermost(field.data_type())) else { continue };
                let meaning = Meaning::of(field);
                let is_tokens = meaning.role.is_some() || meaning.padding.is_some() || meaning.tokens.is_some();
                if is_tokens || order.contains(&path) || info.coding(&path).is_some() {
                    continue;
                }
                let records = (list.len()..path.len()).map(|depth| &path[..depth]).find(is_list);
                if let Some(records) = records {
                    merger.records.push(records.to_vec());
                } else {
                    let is_code = stacked_codes(info, field, &meaning.stacked);
                    merger.quantities.push(Quantity { path, data_type, is_code });
                }
            }
        }
        merger
    }

    /// The leaves that are summed or averaged.
    pub fn paths(&self) -> impl Iterator<Item = &Names> {
        self.quantities.iter().map(|quantity| &quantity.path)
    }

    /// The schema after merging.
    pub fn schema(&self, before: &Schema) -> Result<Schema> {
        let index = FieldIndex::new(before.fields());
        let mut fields = before.fields().to_vec();
        for Quantity { path, data_type, .. } in &self.quantities {
            let at = index.index_of(&path[0]);
            let change = |field: &FieldRef| Ok(with_element(field, data_type));
            fields[at] = replace_field(&fields[at], &path[1..], ReplaceDepth::Field, &change)?;
        }
        Ok(Schema::new(fields))
    }

    fn has_numbers_in(&self, path: &[String]) -> bool {
        self.paths().chain(&self.records).any(|own| own.starts_with(path))
    }

    /// One value for each of `runs` of `items`, which are the field at `path`. An error's row is the index of an item.
    pub fn merge(&self, path: &[String], items: &ArrayRef, runs: &[Range<usize>]) -> Result<ArrayRef> {
        let merged = match self.quantities.iter().find(|quantity| quantity.path == path) {
            Some(quantity) => {
                let block = |run: &Range<usize>| Block { values: run.clone(), width: 1, row: run.start };
                self.merge_numbers(quantity, items, &Vec::from_iter(runs.iter().map(block)))
            }
            None if !self.has_numbers_in(path) => self.duplicates.pick(items, runs),
            None => match ListLevel::of(items) {
                Some(level) => self.only_records(items, &level, runs),
                None => self.merge_structs(path, items, runs),
            },
        };
        merged.map_err(|error| error.in_column(path.join(".")))
    }

    /// The fields with no numbers come from the first struct that is not null.
    fn merge_structs(&self, path: &[String], structs: &ArrayRef, runs: &[Range<usize>]) -> Result<ArrayRef> {
        let firsts = UInt64Array::from_iter_values(runs.iter().map(|run| first_valid(structs, run) as u64));
        let merge_field = |field: &FieldRef| -> Result<(FieldRef, ArrayRef)> {
            let path = [path, std::slice::from_ref(field.name())].concat();
            let values = child(structs, field.name())?;
            let values = match self.has_numbers_in(&path) {
                true => self.merge(&path, &values, runs)?,
                false => take(&values, &firsts, None)?,
            };
            Ok((retyped(field, values.data_type().clone()), values))
        };
        let (fields, columns): (Vec<_>, Vec<_>) =
            structs.as_struct().fields().iter().map(merge_field).collect::<Result<_>>()?;
        let nulls = NullBuffer::from_iter(firsts.values().iter().map(|&first| structs.is_valid(first as usize)));
        Ok(Arc::new(StructArray::try_new(fields.into(), columns, Some(nulls))?))
    }

    /// The one list of each run that has items.
    fn only_records(&self, lists: &ArrayRef, level: &ListLevel, runs: &[Range<usize>]) -> Result<ArrayRef> {
        let lengths = Vec::from_iter(level.lengths());
        let only = |run: &Range<usize>| {
            let mut filled = run.clone().filter(|&row| lengths[row] > 0);
            match (filled.next(), filled.next()) {
                (_, Some(second)) => Err(self.cannot_merge("lists of structs, or maps, that contain numbers", second)),
                (first, None) => Ok(first.unwrap_or_else(|| first_valid(lists, run)) as u64),
            }
        };
        Ok(take(lists, &UInt64Array::from(runs.iter().map(only).collect::<Result<Vec<_>>>()?), None)?)
    }

    /// Merges numbers, or lists of them at any depth. Null and empty lists are skipped. `blocks` cover all of `values`.
    fn merge_numbers(&self, quantity: &Quantity, values: &ArrayRef, blocks: &[Block]) -> Result<ArrayRef> {
        let Some(level) = ListLevel::of(values) else {
            return self.duplicates.merge(values, lanes(blocks, &quantity.is_code), &quantity.data_type);
        };
        let sizes = Vec::from_iter(level.sizes());
        let mut lengths = Vec::new();
        let mut inner = Vec::new();
        let mut start = 0;
        for block in blocks {
            let sizes = &sizes[block.values.clone()];
            let mut shapes = sizes.chunks(block.width.max(1)).filter(|shape| shape.iter().any(|&size| size > 0));
            let shape = shapes.next().unwrap_or(&sizes[..block.width]);
            if let Some((one, other)) = shapes.flat_map(|other| shape.iter().zip(other)).find(|(a, b)| a != b) {
                return Err(self.cannot_merge(&format!("lists of {one} and {other} values"), block.row));
            }
            let end = start + sizes.iter().sum::<usize>();
            inner.push(Block { values: start..end, width: shape.iter().sum(), row: block.row });
            lengths.extend_from_slice(shape);
            start = end;
        }
        let items = self.merge_numbers(quantity, &level.shown_items()?, &inner)?;
        let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        let has_list = lanes(blocks, &[]).map(|(_, mut lane)| lane.any(|at| values.is_valid(at)));
        let nulls = (values.null_count() > 0).then(|| NullBuffer::from_iter(has_list));
        Ok(match *values.data_type() {
            DataType::FixedSizeList(_, size) => {
                Arc::new(FixedSizeListArray::try_new_with_length(item, size, items, nulls, lengths.len())?)
            }
            _ => Arc::new(LargeListArray::try_new(item, OffsetBuffer::from_lengths(lengths), items, nulls)?),
        })
    }

    fn cannot_merge(&self, found: &str, row: usize) -> Error {
        let error = error!(
            Value,
            "duplicates='{}' merges numbers by position, but rows with the same time have {found}; drop this column, or \
             pass duplicates='first' or 'last'",
            self.duplicates.name()
        );
        error.at_row(row as u64)
    }
}

/// For each merged value, the row of its block and the indices of the values that it comes from. A code keeps its first
/// value.
fn lanes(blocks: &[Block], is_code: &[bool]) -> impl Iterator<Item = (usize, StepBy<Range<usize>>)> {
    blocks.iter().flat_map(move |block| {
        (0..block.width).map(move |lane| {
            let first = block.values.start + lane;
            let end = if !is_code.is_empty() && is_code[lane % is_code.len()] { first + 1 } else { block.values.end };
            (block.row, (first..end).step_by(block.width))
        })
    })
}

/// The first row of `run` that is not null, or else its first row.
fn first_valid(values: &ArrayRef, run: &Range<usize>) -> usize {
    run.clone().find(|&row| values.is_valid(row)).unwrap_or(run.start)
}

/// See [`Quantity::is_code`]. `names` are the columns that were stacked into the innermost vector of `field`.
fn stacked_codes(info: &DatasetInfo, field: &FieldRef, names: &[String]) -> Vec<bool> {
    let is_coded = |name: &String| {
        let column = name.strip_suffix(']').and_then(|rest| rest.rsplit_once('[')).map(|(column, _)| column);
        info.vocabularies.iter().map(|(path, _)| path.join(".")).any(|own| own == *name || Some(&*own) == column)
    };
    let mut is_code = Vec::from_iter(names.iter().map(is_coded));
    let lists = successors(Some(field), |list| item_field(list.data_type())).map(|list| list.data_type());
    match lists.filter(|list| list.is_nested()).last() {
        Some(&DataType::FixedSizeList(_, size)) if is_code.contains(&true) => is_code.resize(size as usize, false),
        _ => is_code.clear(),
    }
    is_code
}

/// `field` with another type under its lists, which keep their metadata.
fn with_element(field: &FieldRef, element: &DataType) -> FieldRef {
    Arc::new(match item_field(field.data_type()) {
        Some(item) => field.as_ref().clone().with_data_type(with_item(field.data_type(), with_element(item, element))),
        None => Field::new(field.name(), element.clone(), field.is_nullable()),
    })
}
