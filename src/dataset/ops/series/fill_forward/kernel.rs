//! Fills the time steps of one column forward, whatever their type.
//!
//! A vector is flattened to `[time step][lane]`, and each lane is filled separately.

use std::sync::Arc;

use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{cast, concat, interleave, is_not_null};
use arrow::datatypes::{Float16Type, Float32Type, Float64Type};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, FixedSizeListArray, Float64Array, LargeListArray, Scalar, UInt32Array};
use arrow_schema::{DataType, FieldRef};

use crate::column::item_field;
use crate::dataset::fixed_width::take_values;
use crate::dataset::lengths::checked_length;
use crate::dataset::nested::{ListLevel, child, retyped, with_field};
use crate::error::{Result, error};

/// The last real value of each lane before some time step, from which a slice of a series is filled.
#[derive(Clone)]
pub(super) struct Carry {
    /// A lane that has had no real value has a null or NaN.
    values: ArrayRef,
    /// For each lane, how many time steps have followed its value.
    ages: Vec<u32>,
}

impl Carry {
    pub fn width(&self) -> usize {
        self.ages.len()
    }

    /// The carry after the time steps in `block`, which follow those of `before`.
    pub fn after(before: Option<&Self>, block: &ArrayRef) -> Result<Self> {
        let (values, width) = flattened(block)?;
        let real = real_values(&values);
        let steps = block.len();
        let mut indices = Vec::new();
        let mut ages = Vec::new();
        for lane in 0..width {
            let last = (0..steps).rev().find(|step| real.value(step * width + lane));
            let (index, age) = match (last, before) {
                (Some(step), _) => ((0, step * width + lane), (steps - 1 - step) as u32),
                (None, Some(before)) => ((1, lane), before.ages[lane] + steps as u32),
                (None, None) => ((0, lane), 0),
            };
            indices.push(index);
            ages.push(age);
        }
        let sources = [&*values, before.map_or(&*values, |before| &*before.values)];
        Ok(Self { values: interleave(&sources, &indices)?, ages })
    }
}

/// The field at `path` of each item of `list`.
pub(super) fn time_steps(list: &ArrayRef, path: &[String]) -> Result<ArrayRef> {
    let items = ListLevel::of(list).expect("time steps are in a list").shown_items()?;
    path.iter().try_fold(items, |parent, name| child(&parent, name))
}

/// `list` with the field at `path` of its items filled. With a `carry`, it has one row.
pub(super) fn filled_list(
    field: &FieldRef,
    list: &ArrayRef,
    path: &[String],
    limit: u32,
    carry: Option<&Carry>,
) -> Result<(FieldRef, ArrayRef)> {
    let level = ListLevel::of(list).expect("time steps are in a list");
    let lengths: Vec<usize> = level.sizes().collect();
    let steps = time_steps(list, path)?;
    let (values, width) = flattened(&steps)?;
    if let Some(gap) = first_list_with_gap(&values)? {
        let error = error!(
            Value,
            "a time step's list has a null or NaN, and only vectors of a fixed size are filled by position; give the \
             column a spec such as Spec((None, 3), 'float32') for 3 values per time step"
        );
        return Err(error.at_row(containing(lengths.iter().copied(), gap / width) as u64));
    }
    let Some(values) = filled(&values, width, &lengths, limit, carry)? else {
        return Ok((field.clone(), list.clone()));
    };
    let items = with_field(&level.shown_items()?, path, &reshaped(&steps, values)?)?;
    let item = item_field(list.data_type()).expect("it is a list").clone();
    let list = match level.is_ragged() {
        true => {
            Arc::new(LargeListArray::try_new(item, OffsetBuffer::from_lengths(lengths), items, list.nulls().cloned())?)
        }
        false => level.around(item, items)?,
    };
    Ok((retyped(field, list.data_type().clone()), list))
}

/// If `values` are lists of numbers, the index of the first that contains a null or NaN.
fn first_list_with_gap(values: &ArrayRef) -> Result<Option<usize>> {
    let Some(level) = ListLevel::of(values) else { return Ok(None) };
    let items = level.shown_items()?;
    let gap = match items.data_type().is_numeric() {
        true => (!&real_values(&items)).set_indices().next(),
        false => first_list_with_gap(&items)?,
    };
    Ok(gap.map(|item| containing(level.sizes(), item)))
}

/// The index of the list that contains `item`, among consecutive lists of these sizes.
fn containing(sizes: impl Iterator<Item = usize>, item: usize) -> usize {
    let mut end = 0;
    sizes
        .take_while(|size| {
            end += size;
            end <= item
        })
        .count()
}

/// The elements of `steps`, and how many each time step has.
fn flattened(steps: &ArrayRef) -> Result<(ArrayRef, usize)> {
    match (steps.data_type(), ListLevel::of(steps)) {
        (&DataType::FixedSizeList(_, size), Some(level)) => {
            flattened(&level.items()?).map(|(values, width)| (values, width * size as usize))
        }
        _ => Ok((steps.clone(), 1)),
    }
}

/// The inverse of [`flattened`]. A null vector stays null unless an element of it was filled.
fn reshaped(like: &ArrayRef, values: ArrayRef) -> Result<ArrayRef> {
    let Some(vectors) = like.as_fixed_size_list_opt() else { return Ok(values) };
    let mut items = reshaped(vectors.values(), values.clone())?;
    let size = vectors.value_length();
    let width = values.len() / like.len().max(1);
    let has_value = |row: usize| (row * width..(row + 1) * width).any(|at| values.is_valid(at));
    let nulls = vectors.nulls().map(|nulls| {
        NullBuffer::new(BooleanBuffer::collect_bool(like.len(), |row| nulls.is_valid(row) || has_value(row)))
    });
    let item = item_field(like.data_type()).expect("it is a list").clone();
    // A partly filled vector marks its other elements with NaN, if its type forbids null elements.
    if !item.is_nullable() && items.null_count() > 0 && items.data_type().is_floating() {
        let nan = cast(&Float64Array::from(vec![f64::NAN]), items.data_type())?;
        items = zip(&is_not_null(&items)?, &items, &Scalar::new(nan))?;
    }
    Ok(Arc::new(FixedSizeListArray::try_new_with_length(item, size, items, nulls, like.len())?))
}

/// A bit for each value that is neither null nor NaN.
fn real_values(values: &ArrayRef) -> BooleanBuffer {
    fn where_true<T: Copy>(values: &[T], test: impl Fn(T) -> bool) -> BooleanBuffer {
        BooleanBuffer::collect_bool(values.len(), |at| test(values[at]))
    }
    let numbers = match values.data_type() {
        DataType::Float16 => where_true(values.as_primitive::<Float16Type>().values(), |value| !value.is_nan()),
        DataType::Float32 => where_true(values.as_primitive::<Float32Type>().values(), |value| !value.is_nan()),
        DataType::Float64 => where_true(values.as_primitive::<Float64Type>().values(), |value| !value.is_nan()),
        _ => BooleanBuffer::new_set(values.len()),
    };
    match values.logical_nulls() {
        Some(nulls) => &numbers & nulls.inner(),
        None => numbers,
    }
}

/// Fills `values`, which are series of `lengths` time steps end to end. None if nothing is missing.
fn filled(
    values: &ArrayRef,
    width: usize,
    lengths: &[usize],
    limit: u32,
    carry: Option<&Carry>,
) -> Result<Option<ArrayRef>> {
    // The carry becomes an extra first time step.
    let carried = carry.map_or(0, Carry::width);
    let values = carry.map_or_else(|| Ok(values.clone()), |carry| concat(&[&*carry.values, &**values]))?;
    let real = real_values(&values);
    if real.count_set_bits() == real.len() {
        return Ok(None);
    }
    let mut sources = Vec::from_iter(0..checked_length(values.len() as u64)?);
    let mut lengths = lengths.iter();
    let mut series = 0..carried + lengths.next().map_or(0, |length| length * width);
    for missing in (!&real).set_indices() {
        while missing >= series.end {
            series = series.end..series.end + lengths.next().expect("each value is in a series") * width;
        }
        if missing < series.start + width {
            continue;
        }
        let source = sources[missing - width] as usize;
        let age = carry.and_then(|carry| carry.ages.get(source)).map_or(0, |&age| u64::from(age));
        let reach = u64::from(limit).saturating_sub(age) * width as u64;
        if real.value(source) && (missing - source) as u64 <= reach {
            sources[missing] = source as u32;
        }
    }
    take_values(&values, &UInt32Array::from(sources).slice(carried, values.len() - carried)).map(Some)
}
