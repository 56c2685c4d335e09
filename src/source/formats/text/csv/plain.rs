//! Columns of numbers or dates as programs write them, which one look at each cell both surveys and decodes.

use std::sync::Arc;

use arrow::array::NullBufferBuilder;
use arrow::buffer::NullBuffer;
use arrow::datatypes::{Date32Type, Float64Type, Int64Type, UInt64Type};
use arrow_array::{ArrayRef, ArrowPrimitiveType, PrimitiveArray};
use arrow_schema::DataType;

use super::doubts::CellKind;
use super::spelling::{is_null, is_placeholder, trimmed};
use crate::source::formats::text::numbers::plain_number;
use crate::time_text::plain_day;

/// Cells of one form tell the same of their column. See [`number`].
const FORMS: usize = 6;

/// The cells of one column of one block.
pub(super) struct Plain {
    pub kind: CellKind,
    /// Numbers with a decimal point, or days since 1970. A float holds these integers exactly.
    values: Vec<f64>,
    nulls: Option<NullBuffer>,
    /// The first row of each form, and each row of none, in order.
    pub examples: Vec<usize>,
}

impl Plain {
    /// None unless the cells that are not null are all plain numbers, or all plain dates.
    pub fn of<'a>(cells: impl ExactSizeIterator<Item = &'a str> + Clone) -> Option<Self> {
        match cells.clone().map(trimmed).find(|cell| !is_null(cell))? {
            first if number(first).is_some() => Self::parse(cells, CellKind::Number, number),
            first if day(first).is_some() => Self::parse(cells, CellKind::Date, day),
            _ => None,
        }
    }

    #[inline(always)]
    fn parse<'a>(
        cells: impl ExactSizeIterator<Item = &'a str>,
        kind: CellKind,
        parse: impl Fn(&str) -> Option<(f64, usize)>,
    ) -> Option<Self> {
        let (mut values, mut valid) = (Vec::with_capacity(cells.len()), NullBufferBuilder::new(cells.len()));
        let (mut examples, mut is_seen) = (Vec::new(), [false; FORMS]);
        for cell in cells {
            let cell = trimmed(cell);
            let Some((value, form)) = parse(cell) else {
                if is_null(cell) {
                    if is_placeholder(cell) {
                        return None;
                    }
                    valid.append_n_non_nulls(values.len() - valid.len());
                    valid.append_null();
                    values.push(0.0);
                } else {
                    examples.push(values.len());
                    values.push(rare_number(cell).filter(|_| kind == CellKind::Number)?);
                }
                continue;
            };
            if !is_seen[form] {
                is_seen[form] = true;
                examples.push(values.len());
            }
            values.push(value);
        }
        valid.append_n_non_nulls(values.len() - valid.len());
        Some(Self { kind, values, nulls: valid.finish(), examples })
    }

    /// How many cells are not null.
    pub fn count(&self) -> usize {
        self.values.len() - self.nulls.as_ref().map_or(0, NullBuffer::null_count)
    }

    /// None if the other blocks have made it another type, or given it the `second` reading.
    pub fn to_array(&self, data_type: &DataType, second: bool) -> Option<ArrayRef> {
        Some(match (self.kind, data_type, second) {
            (CellKind::Number, DataType::Int64, false) => self.converted::<Int64Type>(|value| value as i64),
            (CellKind::Number, DataType::UInt64, false) => self.converted::<UInt64Type>(|value| value as u64),
            (CellKind::Number, DataType::Float64, false) => self.converted::<Float64Type>(|value| value),
            (CellKind::Date, DataType::Date32, _) => self.converted::<Date32Type>(|days| days as i32),
            _ => return None,
        })
    }

    fn converted<T: ArrowPrimitiveType>(&self, convert: impl Fn(f64) -> T::Native) -> ArrayRef {
        let values: Vec<_> = self.values.iter().map(|&value| convert(value)).collect();
        Arc::new(PrimitiveArray::<T>::new(values.into(), self.nulls.clone()))
    }
}

#[inline(always)]
fn day(cell: &str) -> Option<(f64, usize)> {
    Some((plain_day(cell)?.into(), 0))
}

/// The value of a number of no form, such as `1e-6` or `inf`, unless it may be an integer that a float would change.
#[cold]
fn rare_number(cell: &str) -> Option<f64> {
    plain_number(cell, '.').filter(|number| number.len() <= 15)?.parse().ok()
}

/// The value of a number, and its form: whether it is negative, and whether it is an integer of up to 15 digits, a
/// fraction, or could be either as `1.234` could.
#[inline(always)]
fn number(cell: &str) -> Option<(f64, usize)> {
    let is_negative = cell.as_bytes().first() == Some(&b'-');
    let unsigned = &cell.as_bytes()[usize::from(is_negative)..];
    let (size, whole, decimals) = short_number(unsigned).or_else(|| long_number(unsigned))?;
    let starts_with_zero = unsigned[0] == b'0';
    if (whole == 0) | (starts_with_zero & (whole > 1)) {
        return None;
    }
    let may_be_grouped = (decimals == 3) & (whole <= 3) & !starts_with_zero;
    let form = usize::from(whole < unsigned.len()) + usize::from(may_be_grouped);
    Some((f64::from_bits(size.to_bits() | u64::from(is_negative) << 63), 2 * form + usize::from(is_negative)))
}

/// The value of up to eight digits and points, of which one at most is a point, and the digits before and after that.
/// It works on all of them at once, since a loop would stumble over each change of length.
#[inline(always)]
fn short_number(text: &[u8]) -> Option<(f64, usize, usize)> {
    const ONES: u64 = u64::MAX / 0xff;
    const POWERS: [f64; 8] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7];
    let len = text.len();
    let byte = |at: usize| u64::from(text[at]) << (8 * at);
    let four = |at: usize| Some(u64::from(u32::from_le_bytes(*text[at..].first_chunk()?)) << (8 * at));
    let word = match len {
        1..4 => byte(0) | byte(len / 2) | byte(len - 1),
        4..=8 => four(0)? | four(len - 4)?,
        _ => return None,
    };
    // A byte for each digit's value, the last in the highest, with zeros in front.
    let digits = (word ^ (ONES * u64::from(b'0'))) << (8 * (8 - len));
    let others = (digits.wrapping_add(ONES * (0x80 - 10)) | digits) & (ONES * 0x80);
    if others == 0 {
        return Some((f64::from(eight_digits(digits)), len, 0));
    }
    let point = others.trailing_zeros() as usize / 8;
    if !others.is_power_of_two() || (digits >> (8 * point)) as u8 != b'.' ^ b'0' {
        return None;
    }
    let (before, after) = (digits & ((1 << (8 * point)) - 1), digits >> (8 * point) >> 8 << 8 << (8 * point));
    let decimals = 7 - point;
    // Both are exact, so the quotient is the nearest float.
    Some((f64::from(eight_digits(before << 8 | after)) / POWERS[decimals], len - 1 - decimals, decimals))
}

/// Joins neighbouring digits into pairs, those into fours, and those into one number.
#[inline(always)]
fn eight_digits(digits: u64) -> u32 {
    let pairs = (digits.wrapping_mul(10) + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100) + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    (fours.wrapping_mul(10_000) + (fours >> 32)) as u32
}

/// As [`short_number`], for a longer one, or a fraction with an exponent that cannot be mistaken.
fn long_number(text: &[u8]) -> Option<(f64, usize, usize)> {
    let digits = |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let (whole, rest) = text.split_at(digits(text));
    let decimals = match rest {
        [] if whole.len() <= 15 => 0,
        [b'.', rest @ ..] => match rest.split_at(digits(rest)) {
            (fraction, []) => fraction.len(),
            (fraction, [b'e' | b'E', ..]) if fraction.len() != 3 => fraction.len(),
            _ => return None,
        },
        _ => return None,
    };
    Some((str::from_utf8(text).ok()?.parse().ok()?, whole.len(), decimals))
}
