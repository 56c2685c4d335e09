//! One array in NumPy's format, read in place.

use std::ops::Range;
use std::sync::Arc;

use arrow::compute::{CastOptions, cast_with_options, nullif};
use arrow::datatypes::{Date32Type, Int64Type};
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BooleanArray, FixedSizeListArray, LargeBinaryArray, LargeStringArray};
use arrow_schema::{DataType, Field};
use chrono::NaiveDate;

use super::{ArrayColumn, Contents};
use crate::error::{ErrorKind, Result, bail, error};
use crate::memory::Block;
use crate::source::formats::npy_header::{NpyHeader, Tick, numbers_or_bools, row_major_position};
use crate::source::request::input::SlicedArray;
use crate::source::schema::normal::with_read_error;
use crate::source::storage::blob::Blob;
use crate::source::storage::listing::FoundFile;

/// NumPy itself rejects a header of more than 10,000 bytes.
pub(super) const HEADER_BYTES: usize = 16 << 10;

pub(super) fn column(name: &str, file: &FoundFile) -> Result<ArrayColumn> {
    column_at(name, file, 0..file.blob.size())
}

/// The array stored in the byte range `extent` of a file.
pub(super) fn column_at(name: &str, file: &FoundFile, extent: Range<u64>) -> Result<ArrayColumn> {
    let start = file.blob.open()?.read_range(extent.start..extent.end.min(extent.start + HEADER_BYTES as u64))?;
    let blob = file.blob.clone();
    column_of(name, &file.name, &start, extent, move || Ok(blob.clone()))
}

/// The array that begins with `start`, and is stored in the byte range `extent` of the blob that `open` returns.
pub(super) fn column_of(
    name: &str,
    file: &str,
    start: &[u8],
    extent: Range<u64>,
    open: impl Fn() -> Result<Arc<dyn Blob>> + Send + Sync + 'static,
) -> Result<ArrayColumn> {
    let path = vec![name.to_owned()];
    let header = NpyHeader::parse_any(start).and_then(|header| match header.shape[..] {
        [] => bail!(Type, "the array is a scalar, which has no rows"),
        _ => Ok(header),
    });
    let header = match header {
        Err(why) if why.kind() == ErrorKind::Type => {
            let why = why.reworded(|message| format!("{message}; leave it out with columns=")).in_file(file);
            return Ok(ArrayColumn {
                path,
                field: with_read_error(Field::new(name, DataType::Null, true), &why),
                contents: None,
            });
        }
        header => Arc::new(header?),
    };
    let bytes_of = |axes: &[u64]| axes.iter().try_fold(header.width() as u64, |bytes, &axis| bytes.checked_mul(axis));
    let available = (extent.end - extent.start).saturating_sub(header.data_start as u64);
    let row_bytes =
        bytes_of(&header.shape[1..]).filter(|_| bytes_of(&header.shape).is_some_and(|all| all <= available));
    let Some(row_bytes) = row_bytes else {
        bail!(Damaged, "the file is truncated: its {available} bytes are too few for the shape {:?}", header.shape)
    };
    if (row_bytes == 0 && header.shape[0] > u32::MAX.into())
        || header.shape[1..].iter().any(|&axis| axis > i32::MAX as u64)
    {
        bail!(Limit, "the shape {:?} has an axis of 2^31 or more, which is the limit", header.shape);
    }
    let around = |item, &axis: &u64| DataType::new_fixed_size_list(item, axis as i32, true);
    let field = Field::new(name, header.shape[1..].iter().rev().fold(header.data_type.clone(), around), true);
    let rows = header.shape[0] as usize;
    let start = extent.start + header.data_start as u64;
    let file: Arc<str> = file.into();
    let open = move || {
        let blob = open().map_err(|error| error.in_file(&file))?;
        Ok(Arc::new(StoredArray { file: file.clone(), blob, start, header: header.clone() }) as Arc<dyn SlicedArray>)
    };
    Ok(ArrayColumn { path, field, contents: Some(Contents { rows, row_bytes, open: Arc::new(open) }) })
}

struct StoredArray {
    file: Arc<str>,
    blob: Arc<dyn Blob>,
    /// The byte offset of the values.
    start: u64,
    header: Arc<NpyHeader>,
}

impl SlicedArray for StoredArray {
    fn rows(&self) -> usize {
        self.header.shape[0] as usize
    }

    fn slice(&self, rows: Range<usize>) -> Result<ArrayRef> {
        let read = || {
            let bytes = self.bytes(&rows);
            self.blob.check_unchanged()?;
            let mut values = self.values(bytes?)?;
            let shape = &self.header.shape;
            for axis in (1..shape.len()).rev() {
                let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
                let lists = rows.len() * shape[1..axis].iter().product::<u64>() as usize;
                values =
                    Arc::new(FixedSizeListArray::try_new_with_length(item, shape[axis] as i32, values, None, lists)?);
            }
            Ok(values)
        };
        read().map_err(|error: crate::Error| error.in_file(&self.file))
    }
}

impl StoredArray {
    /// The values of `rows` in row-major order.
    fn bytes(&self, rows: &Range<usize>) -> Result<Block> {
        let NpyHeader { shape, is_fortran, .. } = &*self.header;
        let width = self.header.width();
        let row_bytes = shape[1..].iter().product::<u64>() as usize * width;
        let mut out = Block::recycled(rows.len() * row_bytes)?;
        let access = self.blob.open()?;
        if out.is_empty() {
            return Ok(out);
        }
        if !is_fortran || row_bytes == width {
            access.read_into(self.start + (rows.start * row_bytes) as u64, &mut out)?;
            return Ok(out);
        }
        // In Fortran order, each element position within a row is one contiguous run.
        let run = |position: usize| {
            let start = self.start + ((position * self.rows() + rows.start) * width) as u64;
            start..start + (rows.len() * width) as u64
        };
        for (position, run) in access.read_ranges(&Vec::from_iter((0..row_bytes / width).map(run)))?.iter().enumerate()
        {
            let out = &mut out[row_major_position(&shape[1..], position) * width..];
            match width {
                4 => scatter(run, 4, out, row_bytes),
                8 => scatter(run, 8, out, row_bytes),
                _ => scatter(run, width, out, row_bytes),
            }
        }
        Ok(out)
    }

    fn values(&self, mut bytes: Block) -> Result<ArrayRef> {
        let NpyHeader { data_type, is_big_endian, .. } = &*self.header;
        let width = self.header.width();
        if *is_big_endian {
            bytes.chunks_exact_mut(if data_type.is_string() { 4 } else { width }).for_each(<[u8]>::reverse);
        }
        Ok(match data_type {
            // Text and bytes are padded with zeros.
            DataType::LargeUtf8 => {
                let text = |cell: &[u8]| {
                    let codes = cell.as_chunks().0.iter().map(|&code| char::from_u32(u32::from_le_bytes(code)));
                    let text: Option<String> = codes.collect();
                    Some(text?.trim_end_matches('\0').to_owned())
                };
                let texts: Option<Vec<String>> = bytes.chunks_exact(width).map(text).collect();
                Arc::new(LargeStringArray::from(
                    texts.ok_or_else(|| error!(Value, "the array's text is not valid Unicode"))?,
                ))
            }
            DataType::LargeBinary => {
                let cells = bytes.chunks_exact(width);
                let cells =
                    cells.map(|cell| &cell[..cell.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]);
                Arc::new(LargeBinaryArray::from_iter_values(cells))
            }
            time if time.is_temporal() => {
                let ticks = numbers_or_bools(&DataType::Int64, bytes)?;
                let is_nat = BooleanArray::from_unary(ticks.as_primitive::<Int64Type>(), |tick| tick == i64::MIN);
                times(nullif(&ticks, &is_nat)?, self.header.tick, time)?
            }
            other => numbers_or_bools(other, bytes)?,
        })
    }
}

/// Converts counts of `tick` to `data_type`.
fn times(mut ticks: ArrayRef, tick: Tick, data_type: &DataType) -> Result<ArrayRef> {
    let convert = |count: i64| match tick {
        Tick::Units(units) => count.checked_mul(units),
        Tick::Months(months) => {
            let months = i32::try_from(count.checked_mul(months)?).ok()?;
            let date = NaiveDate::from_ymd_opt(1970 + months.div_euclid(12), 1 + months.rem_euclid(12) as u32, 1)?;
            Some(Date32Type::from_naive_date(date).into())
        }
    };
    if !matches!(tick, Tick::Units(1)) {
        let checked = |count| convert(count).ok_or_else(|| error!(Value, "the time {count} is out of range"));
        ticks = Arc::new(ticks.as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(checked)?);
    }
    let strict = CastOptions { safe: false, ..Default::default() };
    if *data_type == DataType::Date32 {
        ticks = cast_with_options(&ticks, &DataType::Int32, &strict)?;
    }
    Ok(cast_with_options(&ticks, data_type, &strict)?)
}

/// Copies each value of `run` to the start of a row of `out`.
#[inline(always)]
fn scatter(run: &[u8], width: usize, out: &mut [u8], row_bytes: usize) {
    for (row, value) in out.chunks_mut(row_bytes).zip(run.chunks_exact(width)) {
        row[..width].copy_from_slice(value);
    }
}
