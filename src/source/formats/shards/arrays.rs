//! Members that are NumPy arrays. An axis has a fixed size if it and all later axes are the same in every member.

use std::sync::Arc;

use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::concat;
use arrow_array::{ArrayRef, FixedSizeListArray, ListArray, new_empty_array, new_null_array};
use arrow_schema::{DataType, Field, Fields};

use crate::column::{innermost, item_field};
use crate::error::{Result, bail, error};
use crate::memory::{Block, check_available};
use crate::source::formats::npy_header::{NpyHeader, numbers_or_bools, row_major_position};
use crate::source::schema::conform::conform_array;
use crate::source::schema::size::fixed_bytes;
use crate::source::schema::widen::widen_fields;
use crate::type_name::type_name;

/// An empty array takes no bytes whatever its other axes declare, so those need a limit.
const MAX_EMPTY_LISTS: u64 = 1 << 12;

/// The common dtype and shape of the arrays seen so far.
pub(super) struct ArrayType {
    item: DataType,
    /// None for an axis whose size varies.
    shape: Vec<Option<i32>>,
    /// Whether all arrays are `np.array([])`, whose dtype and single axis say nothing about other arrays.
    is_blank: bool,
}

impl ArrayType {
    /// Parses the `start` of a member that has `size` bytes.
    pub fn of(start: &[u8], size: u64) -> Result<Self> {
        let header = NpyHeader::parse(start)?;
        count_values(&header, size)?;
        let shape = header.shape.iter().map(|&axis| i32::try_from(axis).ok().filter(|&axis| axis > 0)).collect();
        Ok(Self { item: header.data_type, shape, is_blank: header.shape == [0] })
    }

    pub fn merge(&mut self, mut other: Self) -> Result<()> {
        if self.is_blank && !other.is_blank {
            std::mem::swap(self, &mut other);
        }
        if let Some(first) = self.shape.first_mut().filter(|_| other.is_blank) {
            *first = None;
            return Ok(());
        }
        if self.shape.len() != other.shape.len() {
            bail!(
                Value,
                "expected an array of {} axes like those before it, found {}",
                self.shape.len(),
                other.shape.len()
            );
        }
        if self.item != other.item {
            let [own, others] =
                [&self.item, &other.item].map(|item| Fields::from(vec![Field::new("", item.clone(), true)]));
            let conflict =
                |_| error!(Value, "expected an array of {}, found {}", type_name(&self.item), type_name(&other.item));
            self.item = widen_fields(&own, &others).map_err(conflict)?[0].data_type().clone();
        }
        self.shape.iter_mut().zip(other.shape).for_each(|(own, other)| *own = own.filter(|_| *own == other));
        Ok(())
    }

    pub fn data_type(&self) -> DataType {
        self.shape.iter().rev().fold(self.item.clone(), |items, size| match (size, &items) {
            (None, _) | (_, DataType::List(_)) => DataType::new_list(items, true),
            (Some(size), _) => DataType::new_fixed_size_list(items, *size, true),
        })
    }
}

/// The number of values in the array, or an error if they do not fit in a member of `size` bytes.
fn count_values(header: &NpyHeader, size: u64) -> Result<usize> {
    let count = header.shape.iter().fold(1u64, |count, &axis| count.saturating_mul(axis));
    let lists = header.shape.iter().take_while(|&&axis| axis > 0).fold(1u64, |count, &axis| count.saturating_mul(axis));
    let held = size.saturating_sub(header.data_start as u64);
    if count.saturating_mul(header.width() as u64) > held || lists > count.max(MAX_EMPTY_LISTS) {
        bail!(Damaged, "the array claims the shape {:?}, and has {held} bytes", header.shape);
    }
    Ok(count as usize)
}

/// One member's values, in row-major order.
pub(super) struct Decoded {
    shape: Vec<u64>,
    values: ArrayRef,
}

pub(super) fn decode(member: &[u8]) -> Result<Decoded> {
    let header = NpyHeader::parse(member)?;
    let count = count_values(&header, member.len() as u64)?;
    let stored = &member[header.data_start..][..count * header.width()];
    let mut bytes = Block::recycled(stored.len())?;
    match header.is_fortran {
        true => transpose(stored, &header, &mut bytes),
        false => bytes.copy_from_slice(stored),
    }
    if header.is_big_endian {
        bytes.chunks_exact_mut(header.width()).for_each(<[u8]>::reverse);
    }
    Ok(Decoded { values: numbers_or_bools(&header.data_type, bytes)?, shape: header.shape })
}

fn transpose(stored: &[u8], header: &NpyHeader, out: &mut [u8]) {
    let width = header.width();
    for (position, value) in stored.chunks_exact(width).enumerate() {
        out[row_major_position(&header.shape, position) * width..][..width].copy_from_slice(value);
    }
}

/// Concatenates the members into one column of the type that [`ArrayType`] inferred.
pub(super) fn join(data_type: &DataType, members: &[Option<Decoded>]) -> Result<ArrayRef> {
    let item = innermost(data_type);
    // A null row of a fixed shape takes as many values as any other row.
    let row_bytes = fixed_bytes(data_type).unwrap_or(0) as usize;
    check_available(row_bytes.saturating_mul(members.len()))?;
    let of_null = || new_null_array(item, row_bytes / item.primitive_width().unwrap_or(1));
    let mut pieces = vec![new_empty_array(item)];
    for member in members.iter().filter(|member| member.as_ref().is_none_or(|own| !own.values.is_empty())) {
        pieces.push(member.as_ref().map_or_else(|| Ok(of_null()), |own| conform_array(&own.values, item, ""))?);
    }
    let mut values = concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
    let levels = std::iter::successors(Some(data_type), |list| item_field(list).map(|item| item.data_type()));
    for (axis, level) in levels.enumerate().collect::<Vec<_>>().into_iter().rev() {
        let nulls = (axis == 0).then(|| members.iter().map(Option::is_some).collect::<NullBuffer>());
        let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
        let lengths = |member: &Option<Decoded>| match member {
            Some(Decoded { shape, .. }) if axis < shape.len() => {
                std::iter::repeat_n(shape[axis] as usize, shape[..axis].iter().product::<u64>() as usize)
            }
            _ => std::iter::repeat_n(0, usize::from(axis == 0)),
        };
        values = match level {
            DataType::FixedSizeList(item, size) => {
                Arc::new(FixedSizeListArray::try_new(item.clone(), *size, values, nulls)?)
            }
            DataType::List(item) => {
                let offsets = OffsetBuffer::from_lengths(members.iter().flat_map(lengths));
                Arc::new(ListArray::try_new(item.clone(), offsets, values, nulls)?)
            }
            _ => values,
        };
    }
    Ok(values)
}
