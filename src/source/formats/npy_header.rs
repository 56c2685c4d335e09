//! The header of NumPy's `.npy`, and the layout of the values that follow it.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, make_array};
use arrow_data::ArrayData;
use arrow_schema::{DataType, TimeUnit};

use crate::error::{Result, bail, error};
use crate::memory::Block;
use crate::type_name::type_name;

/// NumPy's limit before version 2.
const MAX_AXES: usize = 32;

pub(super) struct NpyHeader {
    pub data_type: DataType,
    pub is_big_endian: bool,
    /// Whether the first axis varies fastest.
    pub is_fortran: bool,
    pub shape: Vec<u64>,
    /// How a stored time converts to `data_type`.
    pub tick: Tick,
    pub data_start: usize,
    width: usize,
}

/// The unit of stored times, which may be coarser than any of Arrow's.
#[derive(Clone, Copy)]
pub(super) enum Tick {
    /// This many units of the Arrow type.
    Units(i64),
    Months(i64),
}

impl NpyHeader {
    /// Parses the first bytes of a file of numbers or bools.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let header = Self::parse_any(bytes)?;
        if !header.data_type.is_numeric() && header.data_type != DataType::Boolean {
            bail!(Type, "expected an array of numbers or bools, found one of {}", type_name(&header.data_type));
        }
        Ok(header)
    }

    /// As [`Self::parse`], but also accepts times, text and bytes.
    pub fn parse_any(bytes: &[u8]) -> Result<Self> {
        let (start, len) = match *bytes.strip_prefix(b"\x93NUMPY").unwrap_or_default() {
            [1, _, a, b, ..] => (10, usize::from(u16::from_le_bytes([a, b]))),
            [2 | 3, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
            _ => bail!(Damaged, "expected a NumPy array, as numpy.save writes it"),
        };
        let damaged = || error!(Damaged, "the header of the NumPy array is truncated or damaged");
        let text = String::from_utf8_lossy(bytes[start..].get(..len).ok_or_else(damaged)?).replace('"', "'");
        let value = |key: &str| Some(text.split_once(key)?.1.trim_start().strip_prefix(':')?.trim_start());
        let descr = value("'descr'").ok_or_else(damaged)?;
        let descr = descr.strip_prefix('\'').and_then(|rest| rest.split('\'').next()).unwrap_or("structured");
        let axes = value("'shape'").and_then(|rest| rest.strip_prefix('(')?.split_once(')')).ok_or_else(damaged)?.0;
        let axes = axes.split(',').map(str::trim).filter(|axis| !axis.is_empty());
        let shape: Option<Vec<u64>> = axes.map(|axis| axis.trim_end_matches('L').parse().ok()).collect();
        let (data_type, width) = element(descr)?;
        Ok(Self {
            tick: time_type(descr).map_or(Tick::Units(1), |(_, tick)| tick),
            data_type,
            width,
            is_big_endian: descr.starts_with('>'),
            is_fortran: value("'fortran_order'").ok_or_else(damaged)?.starts_with("True"),
            shape: shape.filter(|shape| shape.len() <= MAX_AXES).ok_or_else(damaged)?,
            data_start: start + len,
        })
    }

    /// The size of one value in bytes.
    pub fn width(&self) -> usize {
        self.width
    }
}

/// The row-major position of the value at this column-major `position` in an array of `shape`.
pub(super) fn row_major_position(shape: &[u64], mut position: usize) -> usize {
    shape.iter().fold(0, |row_major, &axis| {
        let index = position % axis as usize;
        position /= axis as usize;
        row_major * axis as usize + index
    })
}

/// Little-endian numbers, or bools of one byte each, as an Arrow array.
pub(super) fn numbers_or_bools(data_type: &DataType, bytes: Block) -> Result<ArrayRef> {
    let Some(width) = data_type.primitive_width() else {
        return Ok(Arc::new(BooleanArray::new(bytes.iter().map(|&byte| byte != 0).collect(), None)));
    };
    let values = ArrayData::builder(data_type.clone()).len(bytes.len() / width).add_buffer(bytes.freeze());
    Ok(make_array(values.build()?))
}

/// The Arrow type of a dtype, and its item size in the file.
fn element(descr: &str) -> Result<(DataType, usize)> {
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    let length = |digits: &str| digits.parse::<u32>().ok().filter(|&length| length > 0).map(|length| length as usize);
    Ok(match code.split_at_checked(1).unwrap_or_default() {
        ("U", digits) if let Some(length) = length(digits) => (DataType::LargeUtf8, 4 * length),
        ("S", digits) if let Some(length) = length(digits) => (DataType::LargeBinary, length),
        ("M" | "m", _) if let Some((data_type, _)) = time_type(descr) => (data_type, 8),
        ("M" | "m", _) => bail!(Type, "expected times in a unit from years to nanoseconds, found the dtype '{descr}'"),
        _ => data_type(descr).map(|own| (own.clone(), own.primitive_width().unwrap_or(1)))?,
    })
}

/// The type of a `datetime64` or `timedelta64`, such as `<M8[15m]`.
fn time_type(descr: &str) -> Option<(DataType, Tick)> {
    let (kind, unit) = descr.strip_suffix(']')?.split_once("8[")?;
    let (count, unit) = unit.split_at(unit.find(char::is_alphabetic)?);
    let count = i64::from(if count.is_empty() { 1 } else { count.parse::<u32>().ok()? });
    let is_instant = kind.ends_with('M');
    let (unit, units) = match unit {
        "Y" if is_instant => return Some((DataType::Date32, Tick::Months(12 * count))),
        "M" if is_instant => return Some((DataType::Date32, Tick::Months(count))),
        "W" if is_instant => return Some((DataType::Date32, Tick::Units(7 * count))),
        "D" if is_instant => return Some((DataType::Date32, Tick::Units(count))),
        "W" => (TimeUnit::Second, 7 * 86_400),
        "D" => (TimeUnit::Second, 86_400),
        "h" => (TimeUnit::Second, 3600),
        "m" => (TimeUnit::Second, 60),
        "s" => (TimeUnit::Second, 1),
        "ms" => (TimeUnit::Millisecond, 1),
        "us" => (TimeUnit::Microsecond, 1),
        "ns" => (TimeUnit::Nanosecond, 1),
        _ => return None,
    };
    let data_type = if is_instant { DataType::Timestamp(unit, None) } else { DataType::Duration(unit) };
    Some((data_type, Tick::Units(units * count)))
}

fn data_type(descr: &str) -> Result<DataType> {
    Ok(match descr.trim_start_matches(['<', '>', '|', '=']) {
        "b1" => DataType::Boolean,
        "i1" => DataType::Int8,
        "i2" => DataType::Int16,
        "i4" => DataType::Int32,
        "i8" => DataType::Int64,
        "u1" => DataType::UInt8,
        "u2" => DataType::UInt16,
        "u4" => DataType::UInt32,
        "u8" => DataType::UInt64,
        "f2" => DataType::Float16,
        "f4" => DataType::Float32,
        "f8" => DataType::Float64,
        "O" => bail!(Type, "an array of objects is a pickle, which is never run"),
        _ => bail!(Type, "expected an array of numbers or bools, found the dtype '{descr}'"),
    })
}
