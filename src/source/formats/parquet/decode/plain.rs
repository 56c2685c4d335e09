//! Reads plain-encoded numbers, converting them where Parquet's layout differs from Arrow's.

use arrow_schema::{DataType, TimeUnit};
use parquet::basic::Type as Physical;

use crate::error::{Result, bail};
use crate::source::formats::parquet::page::{ColumnChunk, PageBody};

/// The number of values converted at a time.
const BLOCK: usize = 4096;
const JULIAN_DAY_OF_1970: i64 = 2_440_588;
const MICROS_IN_A_DAY: i64 = 86_400_000_000;

/// How the values of a column chunk are stored.
#[derive(Clone, Copy)]
pub(super) enum Plain {
    /// As in Arrow, with this many bytes.
    Same(usize),
    /// Integers of 1 or 2 bytes, stored in 4.
    Narrow(usize),
    /// Decimals of 16 bytes, stored in 4 or 8.
    LittleEndianDecimal(usize),
    /// Decimals of 16 bytes, stored in up to 16.
    BigEndianDecimal(usize),
    /// INT96 times, read as microseconds.
    Int96 { may_truncate: bool },
}

impl Plain {
    /// Returns None for the types that are left to the `parquet` crate.
    pub fn of(chunk: &ColumnChunk) -> Option<Self> {
        let data_type = &chunk.leaf.data_type;
        let column = chunk.metadata.column_descr();
        let is_decimal = matches!(data_type, DataType::Decimal128(..));
        Some(match (column.physical_type(), data_type.primitive_width()?) {
            _ if cfg!(target_endian = "big") => return None,
            (Physical::INT32, width @ (1 | 2)) => Self::Narrow(width),
            (Physical::INT32 | Physical::FLOAT, 4) => Self::Same(4),
            (Physical::INT64 | Physical::DOUBLE, 8) => Self::Same(8),
            (Physical::INT32, _) if is_decimal => Self::LittleEndianDecimal(4),
            (Physical::INT64, _) if is_decimal => Self::LittleEndianDecimal(8),
            (Physical::FIXED_LEN_BYTE_ARRAY, _) => match column.type_length() {
                2 if *data_type == DataType::Float16 => Self::Same(2),
                length @ 1..=16 if is_decimal => Self::BigEndianDecimal(length as usize),
                _ => return None,
            },
            (Physical::INT96, _) if matches!(data_type, DataType::Timestamp(TimeUnit::Microsecond, _)) => {
                Self::Int96 { may_truncate: chunk.leaf.has_declared_unit }
            }
            _ => return None,
        })
    }

    /// The size of a value in the file.
    pub fn stored_bytes(self) -> usize {
        match self {
            Self::Same(bytes) | Self::LittleEndianDecimal(bytes) | Self::BigEndianDecimal(bytes) => bytes,
            Self::Narrow(_) => 4,
            Self::Int96 { .. } => 12,
        }
    }

    /// Fills `out` with the next values of `body`.
    pub fn read(self, body: &mut PageBody, out: &mut [u8]) -> Result<()> {
        match self {
            Self::Same(_) => body.read_into(out),
            Self::Narrow(1) => convert(body, out, |[low, _, _, _]| [low]),
            Self::Narrow(_) => convert(body, out, |[low, high, _, _]| [low, high]),
            Self::LittleEndianDecimal(4) => convert(body, out, |own| i128::from(i32::from_le_bytes(own)).to_le_bytes()),
            Self::LittleEndianDecimal(_) => convert(body, out, |own| i128::from(i64::from_le_bytes(own)).to_le_bytes()),
            Self::BigEndianDecimal(width) => read_big_endian(body, width, out),
            Self::Int96 { may_truncate } => {
                let mut has_nanos = false;
                convert(body, out, |time| {
                    let (nanos, day) = int96_parts(time);
                    has_nanos |= nanos % 1000 != 0;
                    let midnight = (i64::from(day) - JULIAN_DAY_OF_1970).wrapping_mul(MICROS_IN_A_DAY);
                    midnight.wrapping_add(nanos / 1000).to_le_bytes()
                })?;
                check_nothing_truncated(has_nanos && !may_truncate)
            }
        }
    }
}

/// The nanoseconds since midnight, and the Julian day.
#[inline(always)]
pub(super) fn int96_parts([nanos @ .., a, b, c, d]: [u8; 12]) -> (i64, i32) {
    (i64::from_le_bytes(nanos), i32::from_le_bytes([a, b, c, d]))
}

pub(super) fn check_nothing_truncated(loses_nanos: bool) -> Result<()> {
    if loses_nanos {
        bail!(Value, "an INT96 time has nanoseconds; declare datetime64[ns] with spec=, or datetime64[us] to truncate");
    }
    Ok(())
}

#[inline(always)]
fn convert<const FROM: usize, const TO: usize>(
    body: &mut PageBody,
    out: &mut [u8],
    mut one: impl FnMut([u8; FROM]) -> [u8; TO],
) -> Result<()> {
    for block in out.as_chunks_mut().0.chunks_mut(BLOCK) {
        let (stored, _) = body.take(FROM * block.len())?.exact().as_chunks();
        block.iter_mut().zip(stored).for_each(|(value, &stored)| *value = one(stored));
    }
    Ok(())
}

fn read_big_endian(body: &mut PageBody, width: usize, out: &mut [u8]) -> Result<()> {
    for block in out.as_chunks_mut().0.chunks_mut(BLOCK) {
        let stored = body.take(width * block.len())?.bytes;
        for (value, at) in block.iter_mut().zip((0..).step_by(width)) {
            // The shift drops the bytes that follow, and extends the sign.
            let wide = stored[at..].first_chunk().expect("a page's bytes have slack");
            *value = (i128::from_be_bytes(*wide) >> (8 * (16 - width))).to_le_bytes();
        }
    }
    Ok(())
}
