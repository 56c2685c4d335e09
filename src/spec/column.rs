//! Casts and reshapes an Arrow column to match a spec.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayData, AsArray, MutableArrayData, make_array};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow_array::{Array, ArrayRef, FixedSizeListArray, LargeListArray, ListArray, new_null_array};
use arrow_schema::{DataType, Field};

use super::record::check_depth;
use super::schema::{EXTENSION_METADATA, EXTENSION_NAME, arrow_type, element_of, list_type, tensor_shape};
use super::{Spec, SpecType, at_position};
use crate::column::item_field;
use crate::error::{Error, Result, bail, error};
use crate::limits::MAX_BATCH_BYTES;
use crate::memory::Block;
use crate::tensor::Converter;
use crate::{DType, Scalar};

impl Spec {
    /// The field that [`Self::shape_column`] produces from a column of `field`, with the bounds in its metadata.
    pub(crate) fn shape_field(&self, field: &Field) -> Result<Field> {
        let data_type = self.shaped_type(&self.shape, field.data_type())?;
        if let Some(shape) = tensor_shape(field)?.filter(|shape| shape.len() > 1)
            && self.fixed_shape().as_ref() != Some(&shape)
        {
            bail!(Value, "expected {self}, found tensors of shape {shape:?}");
        }
        let mut metadata = self.notes().written_to(field.metadata().clone());
        metadata.retain(|key, _| key != EXTENSION_NAME && key != EXTENSION_METADATA);
        Ok(Field::new(field.name(), data_type, field.is_nullable()).with_metadata(metadata))
    }

    /// Casts a column to the spec's dtype, gives its lists the spec's fixed sizes, and checks the bounds.
    ///
    /// The innermost list may fill several fixed axes. Nulls stay null. An error has the row within `column`.
    pub(crate) fn shape_column(&self, column: &ArrayRef) -> Result<ArrayRef> {
        let target = self.shaped_type(&self.shape, column.data_type())?;
        self.shape_level(column, &target, &mut Vec::new())
    }

    fn shaped_type(&self, axes: &[Option<usize>], source: &DataType) -> Result<DataType> {
        check_depth(axes.len())?;
        let around = |items| axes.iter().try_rfold(items, |items, &size| list_type(size, items));
        let item = item_field(source).map(|item| item.data_type());
        match (axes, item) {
            _ if source.is_null() => around(self.leaf_type(source)?),
            ([], None) => self.leaf_type(source),
            ([], Some(_)) => bail!(Value, "expected {self}, found lists that have more axes"),
            (_, None) => bail!(Value, "expected {self}, found values of {source} that have fewer axes"),
            ([Some(_), _, ..], Some(item)) if item_field(item).is_none() && !axes.contains(&None) => {
                around(self.leaf_type(item)?)
            }
            ([None, rest @ ..], Some(item)) if !matches!(source, DataType::List(_)) => {
                Ok(DataType::new_large_list(self.shaped_type(rest, item)?, true))
            }
            ([size, rest @ ..], Some(item)) => list_type(*size, self.shaped_type(rest, item)?),
        }
    }

    fn leaf_type(&self, source: &DataType) -> Result<DataType> {
        match (element_of(source)?, self.element) {
            (_, wanted) if wanted == DType::BFloat16.into() => {
                bail!(Type, "Arrow has no bfloat16 columns: declare float32, and ask for bfloat16 with cast")
            }
            (_, wanted) if source.is_null() => Ok(arrow_type(wanted)),
            (SpecType::Tensor(from), SpecType::Tensor(to)) => {
                Converter::new(from, to)?;
                let keeps_time_zone = from == to && matches!(source, DataType::Timestamp(..));
                Ok(if keeps_time_zone { source.clone() } else { arrow_type(self.element) })
            }
            (found, wanted) if found == wanted => Ok(source.clone()),
            (found, wanted) => bail!(Type, "expected values of {wanted}, found {found}"),
        }
    }

    /// `above` has the axes between the rows and the slots of `source`.
    fn shape_level(&self, source: &ArrayRef, target: &DataType, above: &mut Vec<ListAxis>) -> Result<ArrayRef> {
        if source.data_type().is_null() {
            return Ok(new_null_array(target, source.len()));
        }
        let Some(item) = item_field(target) else { return self.shape_values(source, target, above) };
        if let (Some(list), DataType::FixedSizeList(_, size)) = (source.as_fixed_size_list_opt(), target)
            && list.value_length() == *size
            && list.null_count() == 0
            && item_field(&list.value_type()).is_some() == item_field(item.data_type()).is_some()
        {
            // The axis already matches, and an image has too many slots to check one by one.
            above.push(ListAxis::Fixed(*size as usize));
            let items = self.shape_level(list.values(), item.data_type(), above)?;
            return Ok(Arc::new(FixedSizeListArray::try_new_with_length(
                item.clone(),
                *size,
                items,
                None,
                list.len(),
            )?));
        }
        let (values, ranges) = list_ranges(source);
        let nulls = source.nulls().cloned();
        if let DataType::FixedSizeList(_, size) = target {
            let axes = if item_field(values.data_type()).is_some() { 1 } else { self.ndim() - above.len() };
            let sizes: Vec<usize> = self.shape[above.len()..][..axes].iter().flatten().copied().collect();
            let width = sizes.iter().fold(1usize, |width, &size| width.saturating_mul(size));
            if let Some((slot, Some(range))) =
                ranges.iter().enumerate().find(|(_, range)| range.as_ref().is_some_and(|range| range.len() != width))
            {
                let error = error!(Value, "expected a list of {width} for {self}, found one of {}", range.len());
                return Err(with_position(error, slot, above));
            }
            if ranges.iter().filter(|range| range.is_none()).count().saturating_mul(width) > MAX_BATCH_BYTES / 8 {
                bail!(Limit, "the null rows of {self} would take too much memory");
            }
            above.extend(sizes.iter().copied().map(ListAxis::Fixed));
            let items = self.fill_axes(
                &gather(values, &ranges, width)?,
                item.data_type(),
                &sizes[1..],
                source.len() * sizes[0],
                above,
            )?;
            return Ok(Arc::new(FixedSizeListArray::try_new_with_length(
                item.clone(),
                *size,
                items,
                nulls,
                source.len(),
            )?));
        }
        let lengths = || ranges.iter().map(|range| range.as_ref().map_or(0, Range::len));
        let offsets = OffsetBuffer::<i64>::from_lengths(lengths());
        above.push(ListAxis::Ragged(offsets.clone()));
        let items = self.shape_level(&gather(values, &ranges, 0)?, item.data_type(), above)?;
        Ok(match target {
            DataType::List(_) => {
                Arc::new(ListArray::try_new(item.clone(), OffsetBuffer::from_lengths(lengths()), items, nulls)?)
            }
            _ => Arc::new(LargeListArray::try_new(item.clone(), offsets, items, nulls)?),
        })
    }

    /// Shapes flat values, and folds them into `len` slots of the fixed `sizes`.
    fn fill_axes(
        &self,
        flat: &ArrayRef,
        target: &DataType,
        sizes: &[usize],
        len: usize,
        above: &mut Vec<ListAxis>,
    ) -> Result<ArrayRef> {
        match (sizes, target) {
            ([first, rest @ ..], DataType::FixedSizeList(item, size)) => {
                let items = self.fill_axes(flat, item.data_type(), rest, len * first, above)?;
                Ok(Arc::new(FixedSizeListArray::try_new_with_length(item.clone(), *size, items, None, len)?))
            }
            _ => self.shape_level(flat, target, above),
        }
    }

    fn shape_values(&self, source: &ArrayRef, target: &DataType, above: &[ListAxis]) -> Result<ArrayRef> {
        let (SpecType::Tensor(from), Some(to)) = (element_of(source.data_type())?, self.dtype()) else {
            return Ok(source.clone());
        };
        if source.data_type() == target && self.bounds.is_none() {
            return Ok(source.clone());
        }
        let nulls = source.logical_nulls();
        // A whole decimal may be outside the range of int64.
        let from = match source.data_type().is_decimal() && from == DType::Int64 {
            true if to.is_float() => DType::Float64,
            true if to == DType::UInt64 => to,
            _ => from,
        };
        let mut values = stored_values(source, from)?;
        if from != to {
            let mut block = Block::recycled(source.len() * to.width())?;
            if !Converter::new(from, to)?.run(&values, &mut block) {
                for (at, bytes) in values.chunks_exact(from.width()).enumerate() {
                    if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at)) {
                        Scalar::load(from, bytes).to_bytes(to).map_err(|error| with_position(error, at, above))?;
                    }
                }
            }
            values = block.freeze();
        }
        if let Some(bounds) = &self.bounds
            && let Some((at, error)) =
                bounds.first_outside(&self.shape, &values, nulls.as_ref(), &|at| locate(at, above))
        {
            return Err(with_position(error, at, above));
        }
        if source.data_type() == target {
            return Ok(source.clone());
        }
        exact_cast(&arrow_values(to, values, nulls)?, target)
    }
}

/// Elements of `dtype` as an array of the usual Arrow type for them.
pub(crate) fn arrow_values(dtype: DType, values: Buffer, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    let stored = ArrayData::builder(dtype.storage()).len(values.len() / dtype.width()).add_buffer(values).nulls(nulls);
    exact_cast(&make_array(stored.build()?), &arrow_type(dtype.into()))
}

fn exact_cast(array: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, target, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// The bytes of a leaf array's values, as elements of its `dtype`.
pub(crate) fn stored_values(array: &ArrayRef, dtype: DType) -> Result<Buffer> {
    let plain = match array.data_type() {
        DataType::Dictionary(_, values) => return stored_values(&exact_cast(array, values)?, dtype),
        DataType::RunEndEncoded(_, values) => return stored_values(&exact_cast(array, values.data_type())?, dtype),
        DataType::Time32(_) => exact_cast(&exact_cast(array, &DataType::Int32)?, &DataType::Int64)?,
        _ if dtype.is_time() => exact_cast(array, &DataType::Int64)?,
        _ => exact_cast(array, &dtype.storage())?,
    };
    let data = plain.to_data();
    Ok(data.buffers()[0].slice_with_length(data.offset() * dtype.width(), data.len() * dtype.width()))
}

/// How the slots of one level are grouped into those of the level above.
pub(crate) enum ListAxis {
    Fixed(usize),
    Ragged(OffsetBuffer<i64>),
}

/// The row of a slot, and then its position in that row.
pub(crate) fn locate(mut slot: usize, above: &[ListAxis]) -> Vec<usize> {
    let mut position = vec![0; above.len() + 1];
    for (index, axis) in position[1..].iter_mut().zip(above).rev() {
        (slot, *index) = match axis {
            ListAxis::Fixed(size) => (slot / size, slot % size),
            ListAxis::Ragged(offsets) => {
                let parent = offsets.partition_point(|&start| start as usize <= slot) - 1;
                (parent, slot - offsets[parent] as usize)
            }
        };
    }
    position[0] = slot;
    position
}

fn with_position(error: Error, slot: usize, above: &[ListAxis]) -> Error {
    let position = locate(slot, above);
    at_position(error, &position[1..]).at_row(position[0] as u64)
}

/// The items of any kind of list, and the range of them in each slot that is not null.
fn list_ranges(list: &ArrayRef) -> (&ArrayRef, Vec<Option<Range<usize>>>) {
    let ranges = |start_and_len: &dyn Fn(usize) -> (i64, i64)| {
        let range = |(start, len): (i64, i64)| start as usize..(start + len) as usize;
        (0..list.len()).map(|slot| list.is_valid(slot).then(|| range(start_and_len(slot)))).collect()
    };
    match list.data_type() {
        DataType::List(_) => {
            let list = list.as_list::<i32>();
            (list.values(), ranges(&|slot| (list.value_offsets()[slot].into(), list.value_length(slot).into())))
        }
        DataType::LargeList(_) => {
            let list = list.as_list::<i64>();
            (list.values(), ranges(&|slot| (list.value_offsets()[slot], list.value_length(slot))))
        }
        DataType::ListView(_) => {
            let list = list.as_list_view::<i32>();
            (list.values(), ranges(&|slot| (list.value_offset(slot).into(), list.value_size(slot).into())))
        }
        DataType::LargeListView(_) => {
            let list = list.as_list_view::<i64>();
            (list.values(), ranges(&|slot| (list.value_offset(slot), list.value_size(slot))))
        }
        _ => {
            let list = list.as_fixed_size_list();
            let size = i64::from(list.value_length());
            (list.values(), ranges(&|slot| (slot as i64 * size, size)))
        }
    }
}

/// Concatenates the ranges, with `null_width` nulls for each missing one. A single run is not copied.
fn gather(values: &ArrayRef, ranges: &[Option<Range<usize>>], null_width: usize) -> Result<ArrayRef> {
    let filled = || ranges.iter().flatten().filter(|range| !range.is_empty());
    let total = filled().map(Range::len).sum();
    let is_one_run = filled().zip(filled().skip(1)).all(|(a, b)| a.end == b.start);
    if is_one_run && (null_width == 0 || !ranges.contains(&None)) {
        return Ok(values.slice(filled().next().map_or(0, |range| range.start), total));
    }
    let data = values.to_data();
    let mut gathered = MutableArrayData::new(vec![&data], true, total);
    for range in ranges {
        match range {
            Some(range) => gathered.try_extend(0, range.start, range.end)?,
            None => gathered.try_extend_nulls(null_width)?,
        }
    }
    Ok(make_array(gathered.freeze()))
}
