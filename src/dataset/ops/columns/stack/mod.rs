//! Stacks many numeric columns into one vector column, so that a shuffled row takes one copy instead of one per column.

mod transpose;

use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{ArrowNativeType, Float32Type, Float64Type};
use arrow::util::display::array_value_to_string;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, FixedSizeListArray, Float64Array, RecordBatch, make_array};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, FieldRef, Schema};

use serde::{Deserialize, Serialize};

use self::transpose::transpose;
use super::{BoundStep, Step};
use crate::column::{ColumnPath, Names, field_at, innermost};
use crate::dataset::Dataset;
use crate::dataset::description::listed;
use crate::dataset::fit::Fitted;
use crate::dataset::info::{DatasetInfo, into_paths, is_default};
use crate::dataset::items::{WhichLists, by_item};
use crate::dataset::nested::{ListLevel, leaf_paths, lifted, lifted_at};
use crate::error::{Result, bail, error};
use crate::meaning::Meaning;
use crate::memory::{Block, typed_mut};
use crate::source::fixed_bytes;
use crate::tensor::{DType, cast_array};
use crate::type_name::type_name;

/// Positions of a vector beyond this many have no name.
const MAX_NAMES: usize = 1 << 16;

impl Dataset {
    /// Replaces numeric columns with one vector column of `dtype`, in the order given. A path may contain `*`.
    ///
    /// Lists of equal length become a list of vectors, over which a scalar column is broadcast. A vector column
    /// contributes all its values. A null float becomes NaN.
    ///
    /// ```
    /// let data = sheaf::Dataset::open("data/sales.parquet")?.stack("x", ["sales", "price"], sheaf::DType::Float32)?;
    /// assert_eq!(data.getitem(&(0..8).into())?.tensor::<f32>("x")?.shape(), [8, 2]);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn stack(
        &self,
        name: &str,
        columns: impl IntoIterator<Item = impl Into<ColumnPath>>,
        dtype: DType,
    ) -> Result<Self> {
        let columns = into_paths(columns);
        let mut named = self.to_read(&columns, "stack")?;
        // The files of a folder's splits may have their columns in different orders.
        if self.is_of_held_out_files()
            && let Ok(in_training) =
                self.training(Fitted::Codes).and_then(|training| training.expand(&columns, "stack"))
            && in_training.iter().all(|path| named.contains(path))
        {
            named.sort_by_key(|path| in_training.iter().position(|known| known == path));
        }
        let leaves = leaf_paths(self.info().schema.fields());
        let columns = named.iter().flat_map(|path| leaves.iter().filter(|leaf| leaf.starts_with(path))).cloned();
        self.then(Stack {
            name: name.to_owned(),
            columns: columns.collect(),
            dtype: dtype.to_string(),
            is_unrounded: false,
        })
    }

    /// Applies `change` to the stack that `path` comes from, if later steps pass that column through unchanged.
    fn restacked(&self, path: &Names, change: &dyn Fn(&Stack, &Self) -> Option<Stack>) -> Result<Self> {
        let restack = |data: &Self, paths: &[Names]| {
            let stack = data.node().get::<Stack>().filter(|stack| paths[0] == [stack.name.clone()]);
            let changed = stack.and_then(|stack| change(stack, data.input()));
            changed.map(|stack| data.with_same_rows(stack, data.inputs().to_vec())).transpose()
        };
        let is_alone = |changed: &Self| {
            let both = changed.info().schema.fields().iter().zip(self.info().schema.fields());
            both.filter(|(new, old)| new != old).all(|(new, _)| *new.name() == path[0])
        };
        Ok(self.rewritten_at(std::slice::from_ref(path), &restack)?.filter(is_alone).unwrap_or_else(|| self.clone()))
    }

    /// Makes the stacked columns at `paths` `float64`, where a narrower float would round their values.
    pub(in crate::dataset) fn unrounded<'a>(&self, paths: impl IntoIterator<Item = &'a Names>) -> Result<Self> {
        let widen = |stack: &Stack, input: &Self| {
            let element = stack.dtype.parse::<DType>().ok().filter(|dtype| dtype.is_float() && dtype.width() < 8)?;
            let is_rounded = |path: &Names| {
                let leaf = innermost(field_at(input.info().schema.fields(), path)?.data_type());
                let width = leaf.primitive_width()?;
                Some(width > element.width() || (width == element.width() && !leaf.is_floating()))
            };
            let is_worth_it = !stack.is_unrounded && stack.columns.iter().any(|path| is_rounded(path) == Some(true));
            is_worth_it.then(|| Stack { is_unrounded: true, ..stack.clone() })
        };
        let paths: Vec<&Names> = paths.into_iter().collect();
        let mut stacked =
            paths.iter().zip(self.meanings(paths.iter().copied())).filter(|(_, own)| !own.stacked.is_empty());
        stacked.try_fold(self.clone(), |data, (path, _)| data.restacked(path, &widen))
    }

    /// Reorders the columns stacked at `path` to match `names`. Stacks that share no name match by position.
    pub(in crate::dataset) fn stacked_as(&self, path: &Names, names: &[String]) -> Result<Self> {
        let own = |data: &Self| data.meanings([path]).remove(0).stacked;
        let found = own(self);
        if found == names || !found.iter().any(|name| names.contains(name)) {
            return Ok(self.clone());
        }
        let reorder = |stack: &Stack, input: &Self| {
            let mut stack = stack.clone();
            let position = |path: &Names| {
                let first = position_names(input, path, 1).into_iter().next()?;
                names.iter().position(|name| *name == first || *name == format!("{first}[0]"))
            };
            stack.columns.sort_by_cached_key(position);
            Some(stack)
        };
        let reordered = self.restacked(path, &reorder)?;
        if own(&reordered) != names {
            let [expected, found] =
                [names, &found].map(|all| listed(&Vec::from_iter(all.iter().map(|n| vec![n.clone()]))));
            let error = error!(
                Value,
                "expected a stack of {expected} in that order, found one of {found}; stack the expected columns"
            );
            return Err(error.in_column(path.join(".")));
        }
        Ok(reordered)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Stack {
    pub name: String,
    pub columns: Vec<Names>,
    pub dtype: String,
    /// Whether to produce `float64` regardless of `dtype`, because a later step scales the values before rounding them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_unrounded: bool,
}

impl Stack {
    pub(in crate::dataset) fn describe(&self) -> String {
        format!("stack('{}', {})", self.name, listed(&self.columns))
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, Arc<BoundStep>)> {
        let data = &inputs[0];
        let dtype = self.dtype.parse::<DType>()?;
        if DType::of_arrow(&dtype.storage()) != Some(dtype) || !dtype.storage().is_numeric() {
            bail!(
                Type,
                "stack makes integers, float16, float32 or float64, but found {dtype}; a loader's cast gives other dtypes"
            );
        }
        if self.columns.is_empty() {
            bail!(Value, "stack needs at least one column");
        }
        data.check_has(&self.columns, "stack")?;
        if !self.columns.iter().any(|path| path[0] == self.name) {
            data.check_is_free(&self.name, "stack")?;
        }
        let before = data.info();
        let element = if self.is_unrounded { DataType::Float64 } else { dtype.storage() };
        let types: Vec<DataType> =
            self.columns.iter().map(|path| lifted_at(before.schema.fields(), path).data_type().clone()).collect();
        let width_of = |(path, own): (&Names, _)| width(own, &element).map_err(|error| error.in_column(path.join(".")));
        let widths = self.columns.iter().zip(&types).map(width_of).collect::<Result<Vec<u64>>>()?;
        let width = i32::try_from(widths.iter().fold(0, |sum: u64, &width| sum.saturating_add(width)))
            .map_err(|_| error!(Limit, "a vector has at most {} values", i32::MAX))?;
        let names = self.columns.iter().zip(widths).flat_map(|(path, width)| position_names(data, path, width));
        let meaning = Meaning { stacked: names.take(MAX_NAMES).collect(), ..Meaning::default() };
        let vector = Field::new(&self.name, DataType::new_fixed_size_list(element.clone(), width, true), true);
        let step = StackStep {
            node: self.clone(),
            made: meaning.given_to(WhichLists::Ragged.around(&types.iter().collect::<Vec<_>>(), &vector)).into(),
            has_gaps: before.series.as_ref().is_some_and(|series| series.grid.is_some()),
            types,
            element,
            width: width as usize,
        };
        let held_share = if self.is_unrounded { dtype.width() as f64 / 8.0 } else { 1.0 };
        let (mut info, bound) = data.bind_step(Arc::new(step), |bound| bound.held_share = held_share)?;
        let is_stacked = |path: &Names| self.columns.contains(path) && *path != [self.name.clone()];
        info.vocabularies.extend(before.vocabularies.iter().filter(|(path, _)| is_stacked(path)).cloned());
        Ok((info, bound))
    }
}

/// The names of the `width` values that a column adds to a vector.
fn position_names(data: &Dataset, path: &Names, width: u64) -> Vec<String> {
    let stacked = Meaning::of(&lifted_at(data.info().schema.fields(), path)).stacked;
    match width {
        _ if !stacked.is_empty() => stacked,
        1 => vec![path.join(".")],
        _ => (0..width).take(MAX_NAMES).map(|at| format!("{}[{at}]", path.join("."))).collect(),
    }
}

/// How many values a column of this type adds to a vector of `element`.
fn width(data_type: &DataType, element: &DataType) -> Result<u64> {
    let leaf = innermost(data_type);
    if !leaf.is_numeric() && !matches!(leaf, DataType::Boolean | DataType::Null) {
        let hint = if leaf.is_string() {
            "encode the text with a vocabulary first"
        } else {
            "leave it out, or map it to numbers"
        };
        bail!(Type, "stack expects numbers, found {}; {hint}", type_name(leaf));
    }
    if element.is_integer() && leaf.is_numeric() && !leaf.is_integer() {
        bail!(
            Type,
            "stack would truncate {} to {}; choose a float dtype, or give the column an integer spec",
            type_name(leaf),
            type_name(element)
        );
    }
    let mut width = 1u64;
    let mut cell = WhichLists::Ragged.item_type(data_type);
    while let DataType::FixedSizeList(item, size) = cell {
        width = width.saturating_mul(size.unsigned_abs().into());
        cell = item.data_type();
    }
    Ok(width)
}

struct StackStep {
    node: Stack,
    types: Vec<DataType>,
    made: FieldRef,
    element: DataType,
    width: usize,
    /// Whether missing time steps have been inserted, which must stay null so that windows mask them.
    has_gaps: bool,
}

/// A column's values in the vector's dtype, `width` of them per row.
struct Lane {
    values: ArrayRef,
    width: usize,
}

impl StackStep {
    fn lane(&self, column: &ArrayRef) -> Result<Lane> {
        let mut values = column.clone();
        while let Some(level) = ListLevel::of(&values) {
            values = level.items()?;
        }
        let width = values.len().checked_div(column.len()).unwrap_or(0);
        let converted = cast_array(&values, &self.element)?;
        let is_lost = |&at: &usize| converted.is_null(at) && values.is_valid(at);
        let lost = (converted.null_count() > values.logical_null_count()).then(|| (0..values.len()).find(is_lost));
        if let Some(at) = lost.flatten().or(first_overflow(&values, &converted)?) {
            let error = error!(
                Value,
                "expected a value that {} can hold, found {}",
                type_name(&self.element),
                array_value_to_string(&values, at)?
            );
            return Err(error.at_row((at / width) as u64));
        }
        Ok(Lane { values: converted, width })
    }

    fn vectors(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let rows = columns[0].len();
        let lane =
            |(column, path): (&ArrayRef, &Names)| self.lane(column).map_err(|error| error.in_column(path.join(".")));
        let lanes = columns.iter().zip(&self.node.columns).map(lane).collect::<Result<Vec<_>>>()?;
        let filler = match self.element.is_floating() {
            true => Some(cast(&Float64Array::from(vec![f64::NAN]), &self.element)?),
            false => None,
        };
        let values = match self.element.primitive_width() {
            Some(1) => interleave::<u8>(&lanes, rows, filler.as_ref()),
            Some(2) => interleave::<u16>(&lanes, rows, filler.as_ref()),
            Some(4) => interleave::<u32>(&lanes, rows, filler.as_ref()),
            _ => interleave::<u64>(&lanes, rows, filler.as_ref()),
        }?;
        let nulls = filler.is_none().then(|| null_values(&lanes, rows, self.width)).flatten();
        let data = ArrayData::builder(self.element.clone()).len(rows * self.width).add_buffer(values).nulls(nulls);
        let item = Arc::new(Field::new_list_field(self.element.clone(), true));
        let gaps = self.has_gaps.then(|| null_rows(columns)).flatten();
        Ok(Arc::new(FixedSizeListArray::try_new_with_length(
            item,
            self.width as i32,
            make_array(data.build()?),
            gaps,
            rows,
        )?))
    }
}

/// The first finite value that a cast to a narrower float has made infinite.
fn first_overflow(values: &ArrayRef, converted: &ArrayRef) -> Result<Option<usize>> {
    let may_overflow = match converted.data_type() {
        DataType::Float32 if *values.data_type() == DataType::Float64 => {
            converted.as_primitive::<Float32Type>().values().iter().fold(false, |any, value| any | value.is_infinite())
        }
        DataType::Float16 => *values.data_type() != DataType::Float16,
        _ => false,
    };
    if !may_overflow {
        return Ok(None);
    }
    let before = cast(values, &DataType::Float64)?;
    let after = cast(converted, &DataType::Float64)?;
    let mut both = before.as_primitive::<Float64Type>().iter().zip(after.as_primitive::<Float64Type>());
    Ok(both.position(|(old, new)| old.is_some_and(f64::is_finite) && new.is_some_and(f64::is_infinite)))
}

fn raw<T: ArrowNativeType>(values: &ArrayRef) -> ScalarBuffer<T> {
    let data = values.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

/// The position in the vectors of each null.
fn null_positions(lanes: &[Lane], width: usize, mut visit: impl FnMut(usize)) {
    let mut start = 0;
    for lane in lanes {
        if let Some(nulls) = lane.values.nulls() {
            (!nulls.inner()).set_indices().for_each(|at| visit(at / lane.width * width + start + at % lane.width));
        }
        start += lane.width;
    }
}

fn null_values(lanes: &[Lane], rows: usize, width: usize) -> Option<NullBuffer> {
    lanes.iter().any(|lane| lane.values.null_count() > 0).then(|| {
        let mut valid = BooleanBufferBuilder::new(rows * width);
        valid.append_n(rows * width, true);
        null_positions(lanes, width, |position| valid.set_bit(position, false));
        NullBuffer::new(valid.finish())
    })
}

/// The rows in which every column is null.
fn null_rows(columns: &[ArrayRef]) -> Option<NullBuffer> {
    let any_valid = |valid: BooleanBuffer, column: &ArrayRef| Some(&valid | column.logical_nulls()?.inner());
    columns.iter().try_fold(BooleanBuffer::new_unset(columns[0].len()), any_valid).map(NullBuffer::new)
}

/// The values of all lanes in row-major order, with nulls replaced by the one value of `filler`.
fn interleave<T: ArrowNativeType>(lanes: &[Lane], rows: usize, filler: Option<&ArrayRef>) -> Result<Buffer> {
    let width: usize = lanes.iter().map(|lane| lane.width).sum();
    let mut block = Block::recycled(rows * width * size_of::<T>())?;
    if width > 0 {
        let sources: Vec<(ScalarBuffer<T>, usize)> = lanes.iter().map(|lane| (raw(&lane.values), lane.width)).collect();
        let out = typed_mut::<T>(&mut block);
        transpose(&sources, out);
        if let Some(filler) = filler.map(|filler| raw::<T>(filler)[0]) {
            null_positions(lanes, width, |position| out[position] = filler);
        }
    }
    Ok(block.freeze())
}

impl Step for StackStep {
    fn describe(&self) -> String {
        self.node.describe()
    }

    fn reads(&self) -> Vec<ColumnPath> {
        self.node.columns.iter().cloned().map(Into::into).collect()
    }

    fn makes(&self, _read: &Schema) -> Result<Vec<Field>> {
        Ok(vec![self.made.as_ref().clone()])
    }

    fn removes(&self) -> Vec<ColumnPath> {
        self.reads()
    }

    fn apply(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let columns = self.node.columns.iter().map(|path| lifted(rows, path)).collect::<Result<Vec<_>>>()?;
        by_item(WhichLists::Ragged, (&self.node.columns, &columns), std::slice::from_ref(&self.made), &|items| {
            Ok(vec![self.vectors(items)?])
        })
    }

    fn growth(&self, _made: usize) -> Result<f64> {
        let in_lists = self.types.iter().filter(|own| WhichLists::Ragged.item_type(own) != *own);
        let read: u64 = in_lists.filter_map(|own| fixed_bytes(WhichLists::Ragged.item_type(own))).sum();
        Ok((self.width * self.element.primitive_width().unwrap_or(8)) as f64 / read.max(1) as f64)
    }

    fn is_itemwise(&self) -> bool {
        true
    }
}
