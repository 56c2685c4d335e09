//! The fast path for columns of plainly written numbers, dates or booleans: one pass both infers and decodes them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::NullBufferBuilder;
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{Date32Type, Int64Type, UInt64Type};
use arrow_array::{ArrayRef, ArrowPrimitiveType, BooleanArray, Float64Array, PrimitiveArray};
use arrow_schema::DataType;

use super::ambiguity::CellKind;
use super::rows::Rows;
use super::syntax::{is_null, is_placeholder, parse_bool, trimmed};
use crate::memory::with_best_instructions;
use crate::source::formats::text::blocks::TextBlock;
use crate::source::formats::text::digits::{
    POWERS, append_digits, digit_values, eight_digits, exact_fraction, non_digits,
};
use crate::source::formats::text::numbers::plain_number;
use crate::time_text::plain_day;

/// Cells of the same form have the same effect on type inference. See [`signed`].
const FORMS: usize = 6;

/// The cells of one column of one block.
pub(super) struct Plain {
    pub kind: CellKind,
    /// Numbers with a decimal point, days since 1970, or 0 and 1. A float represents these integers exactly.
    values: ScalarBuffer<f64>,
    nulls: Option<NullBuffer>,
    /// The first row of each form, and every row that has no form, in order.
    pub examples: Vec<usize>,
}

/// A cell's value and its form.
type Parsed = Option<(f64, usize)>;

struct PlainBuilder {
    kind: CellKind,
    values: Vec<f64>,
    valid: NullBufferBuilder,
    examples: Vec<usize>,
    is_seen: [bool; FORMS],
}

impl PlainBuilder {
    fn new(rows: &Rows, block: &TextBlock, index: usize) -> Option<Self> {
        let first = rows.column(block, index).map(trimmed).find(|cell| !is_null(cell))?;
        let kind =
            [CellKind::Number, CellKind::Date, CellKind::Bool].into_iter().find(|&it| parse(it, first).is_some())?;
        let valid = NullBufferBuilder::new(rows.len());
        Some(Self { kind, values: vec![0.0; rows.len()], valid, examples: Vec::new(), is_seen: [false; FORMS] })
    }

    /// None if a cell is of another kind.
    fn add(&mut self, rows: &Rows, block: &TextBlock, index: usize, tile: Range<usize>) -> Option<()> {
        let text = block.text.as_bytes();
        match self.kind {
            CellKind::Number => with_best_instructions(
                #[inline(always)]
                || {
                    self.add_by(
                        rows,
                        block,
                        index,
                        tile,
                        #[inline(always)]
                        |cell| short_number(text, cell),
                    )
                },
            ),
            CellKind::Date => {
                self.add_by(rows, block, index, tile, |cell| Some((plain_day(text.get(cell)?)?.into(), 0)))
            }
            _ => self.add_by(rows, block, index, tile, |cell| match text.get(cell)? {
                b"true" | b"True" => Some((1.0, 0)),
                b"false" | b"False" => Some((0.0, 0)),
                _ => None,
            }),
        }
    }

    /// `usual` parses the common cells from their range in the text.
    #[inline(always)]
    fn add_by(
        &mut self,
        rows: &Rows,
        block: &TextBlock,
        index: usize,
        tile: Range<usize>,
        usual: impl Fn(Range<usize>) -> Parsed,
    ) -> Option<()> {
        for row in tile {
            match usual(rows.span(row, index)) {
                Some((value, form)) if self.is_seen[form] => self.values[row] = value,
                _ => self.add_cell(row, trimmed(rows.row(block, row).cell(index)))?,
            }
        }
        Some(())
    }

    #[inline(never)]
    fn add_cell(&mut self, row: usize, cell: &str) -> Option<()> {
        if let Some((value, form)) = parse(self.kind, cell) {
            if !std::mem::replace(&mut self.is_seen[form], true) {
                self.examples.push(row);
            }
            self.values[row] = value;
        } else if !is_null(cell) {
            self.examples.push(row);
            self.values[row] = rare_number(cell).filter(|_| self.kind == CellKind::Number)?;
        } else if is_placeholder(cell) {
            return None;
        } else {
            self.valid.append_n_non_nulls(row - self.valid.len());
            self.valid.append_null();
        }
        Some(())
    }

    fn finish(mut self) -> Plain {
        self.valid.append_n_non_nulls(self.values.len() - self.valid.len());
        Plain { kind: self.kind, values: self.values.into(), nulls: self.valid.finish(), examples: self.examples }
    }
}

impl Plain {
    /// A column is None unless all its non-null cells are plain and of one kind.
    pub fn of_each_column(rows: &Rows, block: &TextBlock, columns: usize) -> Vec<Option<Self>> {
        let mut builders: Vec<_> = (0..columns).map(|index| PlainBuilder::new(rows, block, index)).collect();
        for tile in rows.tiles() {
            for (index, builder) in builders.iter_mut().enumerate() {
                builder.take_if(|it| it.add(rows, block, index, tile.clone()).is_none());
            }
        }
        builders.into_iter().map(|builder| builder.map(PlainBuilder::finish)).collect()
    }

    /// The number of non-null cells.
    pub fn count(&self) -> usize {
        self.values.len() - self.nulls.as_ref().map_or(0, NullBuffer::null_count)
    }

    /// None if other blocks have changed the column's type, or selected the `second` interpretation.
    pub fn to_array(&self, data_type: &DataType, second: bool) -> Option<ArrayRef> {
        Some(match (self.kind, data_type, second) {
            (CellKind::Number, DataType::Int64, false) => self.converted::<Int64Type>(|value| value as i64),
            (CellKind::Number, DataType::UInt64, false) => self.converted::<UInt64Type>(|value| value as u64),
            (CellKind::Number, DataType::Float64, false) => {
                Arc::new(Float64Array::new(self.values.clone(), self.nulls.clone()))
            }
            (CellKind::Date, DataType::Date32, _) => self.converted::<Date32Type>(|days| days as i32),
            (CellKind::Bool, DataType::Boolean, _) => {
                let bools = BooleanBuffer::collect_bool(self.values.len(), |row| self.values[row] != 0.0);
                Arc::new(BooleanArray::new(bools, self.nulls.clone()))
            }
            _ => return None,
        })
    }

    fn converted<T: ArrowPrimitiveType>(&self, convert: impl Fn(f64) -> T::Native) -> ArrayRef {
        let values: Vec<_> = self.values.iter().map(|&value| convert(value)).collect();
        Arc::new(PrimitiveArray::<T>::new(values.into(), self.nulls.clone()))
    }
}

#[inline(always)]
fn parse(kind: CellKind, cell: &str) -> Parsed {
    match kind {
        CellKind::Number => number(cell),
        CellKind::Date => Some((plain_day(cell.as_bytes())?.into(), 0)),
        _ => Some((parse_bool(cell)?.into(), 0)),
    }
}

/// Parses a number that has no form, such as `1e-6` or `inf`, unless it may be an integer that a float would round.
#[cold]
fn rare_number(cell: &str) -> Option<f64> {
    plain_number(cell, '.').filter(|number| number.len() <= 15)?.parse().ok()
}

/// A number without its sign.
struct Unsigned {
    size: f64,
    /// The digits before the point, and after it.
    whole: usize,
    decimals: usize,
    has_point: bool,
    starts_with_zero: bool,
}

/// The value of a number, and its form: whether it is negative, and whether it is an integer of up to 15 digits, a
/// fraction, or ambiguous like `1.234`.
#[inline(always)]
fn signed(Unsigned { size, whole, decimals, has_point, starts_with_zero }: Unsigned, is_negative: bool) -> Parsed {
    if (whole == 0) | (starts_with_zero & (whole > 1)) {
        return None;
    }
    let may_be_grouped = (decimals == 3) & (whole <= 3) & !starts_with_zero;
    let form = usize::from(has_point) + usize::from(may_be_grouped);
    Some((f64::from_bits(size.to_bits() | u64::from(is_negative) << 63), 2 * form + usize::from(is_negative)))
}

/// As [`number`], for a `cell` of `text` with an optional sign and up to eight more characters, read in one load.
#[inline(always)]
fn short_number(text: &[u8], cell: Range<usize>) -> Parsed {
    let last_eight = *text.get(..cell.end)?.last_chunk()?;
    let is_negative = *text.get(cell.start)? == b'-';
    let len = (cell.end - cell.start).wrapping_sub(is_negative.into());
    if !(1..=8).contains(&len) {
        return None;
    }
    let unsigned = digit_values(last_eight) >> (8 * (8 - len));
    let starts_with_zero = unsigned as u8 == 0;
    // The last digit is in the highest byte, with zeros in front.
    let digits = unsigned << (8 * (8 - len));
    let others = non_digits(digits);
    if others == 0 {
        let size = f64::from(eight_digits(digits));
        return signed(Unsigned { size, whole: len, decimals: 0, has_point: false, starts_with_zero }, is_negative);
    }
    let point = others.trailing_zeros() as usize / 8;
    if others & (others - 1) != 0 || (digits >> (8 * point)) as u8 != b'.' ^ b'0' {
        return None;
    }
    let before = digits & ((1 << (8 * point)) - 1);
    let after = digits >> (8 * point) >> 8 << 8 << (8 * point);
    let decimals = 7 - point;
    // Both are exact, so the quotient is the nearest float.
    let size = f64::from(eight_digits(before << 8 | after)) / POWERS[decimals];
    signed(Unsigned { size, whole: len - 1 - decimals, decimals, has_point: true, starts_with_zero }, is_negative)
}

/// Parses an integer, a fraction, or an unambiguous fraction with an exponent.
#[inline(always)]
fn number(cell: &str) -> Parsed {
    let unsigned = cell.strip_prefix('-').unwrap_or(cell);
    let text = unsigned.as_bytes();
    let mut digits = 0;
    let whole = append_digits(text, 0, &mut digits);
    let has_point = text.get(whole) == Some(&b'.');
    let end = if has_point { append_digits(text, whole + 1, &mut digits) } else { whole };
    let decimals = end - whole - usize::from(has_point);
    let size = match text.get(end) {
        None if has_point || whole <= 15 => {
            exact_fraction(digits, whole + decimals, decimals).or_else(|| unsigned.parse().ok())?
        }
        Some(b'e' | b'E') if has_point && decimals != 3 => unsigned.parse().ok()?,
        _ => return None,
    };
    let starts_with_zero = unsigned.starts_with('0');
    signed(Unsigned { size, whole, decimals, has_point, starts_with_zero }, text.len() < cell.len())
}
