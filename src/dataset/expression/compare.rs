//! Compares columns with scalars and with each other.
//!
//! Arrow's kernels put NaN above everything and -0 below 0. Here floats compare as they do in NumPy.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::cast;
use arrow::compute::kernels::cmp;
use arrow::datatypes::{Decimal128Type, Float32Type, Float64Type, Int64Type};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, BooleanArray, Datum, Float64Array, PrimitiveArray};
use arrow_schema::{DataType, TimeUnit};

use crate::error::{Result, bail};
use crate::memory::with_best_instructions;
use crate::type_name::type_name;

/// The outcomes of ordering two values that make a comparison true.
#[derive(Clone, Copy, Debug)]
pub(super) struct Comparison {
    less: bool,
    equal: bool,
    greater: bool,
    /// Either value is NaN.
    unordered: bool,
}

impl Comparison {
    pub const EQUAL: Self = Self { less: false, equal: true, greater: false, unordered: false };
    pub const UNEQUAL: Self = Self { less: true, equal: false, greater: true, unordered: true };
    pub const BELOW: Self = Self { less: true, equal: false, ..Self::EQUAL };
    pub const AT_MOST: Self = Self { less: true, ..Self::EQUAL };
    pub const AT_LEAST: Self = Self { greater: true, ..Self::EQUAL };

    /// The same comparison with its sides swapped.
    pub fn mirrored(self) -> Self {
        Self { less: self.greater, greater: self.less, ..self }
    }

    /// The equivalent comparison after the right side is rounded.
    /// `side` orders the rounded value against the exact one.
    pub fn adjusted_for(self, side: Ordering) -> Self {
        Self { equal: self.accepts(Some(side)), ..self }
    }

    /// Whether this is an ordering comparison, unlike `=` and `!=`.
    pub fn orders(self) -> bool {
        self.less != self.greater
    }

    #[inline]
    pub fn accepts(self, order: Option<Ordering>) -> bool {
        match order {
            Some(Ordering::Less) => self.less,
            Some(Ordering::Equal) => self.equal,
            Some(Ordering::Greater) => self.greater,
            None => self.unordered,
        }
    }

    /// Compares each of `values` with the scalar `value`, which has the same type.
    pub fn with_value(self, values: &ArrayRef, value: &ArrayRef) -> Result<BooleanArray> {
        match values.data_type() {
            DataType::Float32 => Ok(self.with_float::<Float32Type>(values.as_primitive(), value.as_primitive())),
            other if other.is_floating() => Ok(self.with_float(&floats(values)?, &floats(value)?)),
            _ => self.by_kernel(values, &arrow_array::Scalar::new(value)),
        }
    }

    /// Branch-free, so that the compiler vectorises it.
    fn with_float<T: ArrowPrimitiveType>(self, values: &PrimitiveArray<T>, value: &PrimitiveArray<T>) -> BooleanArray {
        let value = value.value(0);
        let bits_where = |word: &[T::Native], is_met: fn(T::Native, T::Native) -> bool| {
            word.iter().enumerate().fold(0, |bits, (at, &each)| bits | u64::from(is_met(each, value)) << at)
        };
        let words: Vec<u64> = with_best_instructions(
            #[inline(always)]
            || {
                let mut words = Vec::with_capacity(values.len().div_ceil(64));
                for word in values.values().chunks(64) {
                    let less = if self.less || self.unordered { bits_where(word, |a, b| a < b) } else { 0 };
                    let equal = if self.equal || self.unordered { bits_where(word, |a, b| a == b) } else { 0 };
                    let greater = if self.greater || self.unordered { bits_where(word, |a, b| a > b) } else { 0 };
                    let unordered = !(less | equal | greater);
                    let only_if = |is_wanted: bool, bits: u64| if is_wanted { bits } else { 0 };
                    let met = only_if(self.less, less)
                        | only_if(self.equal, equal)
                        | only_if(self.greater, greater)
                        | only_if(self.unordered, unordered);
                    words.push(met.to_le());
                }
                words
            },
        );
        BooleanArray::new(BooleanBuffer::new(words.into(), 0, values.len()), values.nulls().cloned())
    }

    /// Compares two columns that [`check_comparable`] accepts.
    pub fn with_column(self, left: &ArrayRef, right: &ArrayRef) -> Result<BooleanArray> {
        let left_type = left.data_type();
        let right_type = right.data_type();
        let by_row = |order: &dyn Fn(usize) -> Option<Ordering>| {
            let accepted = BooleanBuffer::collect_bool(left.len(), |row| self.accepts(order(row)));
            Ok(BooleanArray::new(accepted, NullBuffer::union(left.nulls(), right.nulls())))
        };
        let is_integral = |data_type: &DataType| data_type.is_integer() || data_type.is_temporal();
        match (is_integral(left_type), is_integral(right_type)) {
            _ if left_type == right_type && !left_type.is_floating() => self.by_kernel(left, right),
            _ if !left_type.is_primitive() => {
                self.by_kernel(&cast(left, &DataType::LargeBinary)?, &cast(right, &DataType::LargeBinary)?)
            }
            (true, true) => {
                let left = integers(left)?;
                let right = integers(right)?;
                by_row(&|row| Some(left[row].cmp(&right[row])))
            }
            (true, false) => {
                let left = integers(left)?;
                let right = floats(right)?;
                by_row(&|row| order_exactly(left[row], right.value(row)))
            }
            (false, true) => self.mirrored().with_column(right, left),
            (false, false) => {
                let left = floats(left)?;
                let right = floats(right)?;
                by_row(&|row| left.value(row).partial_cmp(&right.value(row)))
            }
        }
    }

    fn by_kernel(self, left: &ArrayRef, right: &dyn Datum) -> Result<BooleanArray> {
        let kernel = match (self.less, self.equal, self.greater) {
            (true, false, false) => cmp::lt,
            (true, true, false) => cmp::lt_eq,
            (false, true, false) => cmp::eq,
            (true, false, true) => cmp::neq,
            (false, true, true) => cmp::gt_eq,
            (false, false, true) => cmp::gt,
            (always, ..) => {
                return Ok(BooleanArray::new(
                    BooleanBuffer::collect_bool(left.len(), |_| always),
                    left.nulls().cloned(),
                ));
            }
        };
        Ok(kernel(left, right)?)
    }
}

pub(super) fn check_comparable(left: &DataType, right: &DataType) -> Result<()> {
    let family = |data_type: &DataType| match data_type {
        DataType::Boolean => Some("bool"),
        _ if is_instant(data_type) => Some("instant"),
        DataType::Time32(_) | DataType::Time64(_) => Some("time of day"),
        DataType::Duration(_) => Some("duration"),
        _ if data_type.is_numeric() => Some("number"),
        _ => (data_type.is_string() || data_type.is_binary()).then_some("text"),
    };
    if family(left).is_none() || family(left) != family(right) {
        bail!(Type, "cannot compare {} with {}", type_name(left), type_name(right));
    }
    Ok(())
}

/// Whether values are dates or timestamps, and not times of day or durations.
pub(in crate::dataset) fn is_instant(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..))
}

/// The nanoseconds in one unit of a date, time or duration; 1 for any other type.
pub(in crate::dataset) fn nanoseconds_in(data_type: &DataType) -> i128 {
    match data_type {
        DataType::Date32 => 86_400_000_000_000,
        DataType::Date64 => 1_000_000,
        DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) | DataType::Duration(unit) => {
            match unit {
                TimeUnit::Second => 1_000_000_000,
                TimeUnit::Millisecond => 1_000_000,
                TimeUnit::Microsecond => 1_000,
                TimeUnit::Nanosecond => 1,
            }
        }
        _ => 1,
    }
}

/// Orders an integer and a float without rounding either.
pub(super) fn order_exactly(whole: i128, float: f64) -> Option<Ordering> {
    Some((whole as f64).partial_cmp(&float)?.then_with(|| whole.cmp(&(float as i128))))
}

fn floats(array: &ArrayRef) -> Result<Float64Array> {
    Ok(cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
}

fn integers(array: &ArrayRef) -> Result<Vec<i128>> {
    if array.data_type().is_integer() {
        return Ok(cast(array, &DataType::Decimal128(38, 0))?.as_primitive::<Decimal128Type>().values().to_vec());
    }
    let unit = nanoseconds_in(array.data_type());
    Ok(cast(array, &DataType::Int64)?
        .as_primitive::<Int64Type>()
        .values()
        .iter()
        .map(|&count| i128::from(count) * unit)
        .collect())
}

/// The array with every zero positive and every NaN the same, so that equal values have equal bytes.
pub(in crate::dataset) fn canonical(array: &ArrayRef) -> Result<ArrayRef> {
    if !array.data_type().is_floating() {
        return Ok(array.clone());
    }
    Ok(Arc::new(floats(array)?.unary::<_, Float64Type>(|value| if value.is_nan() { f64::NAN } else { value + 0.0 })))
}
