//! Type promotion: the common dtype of several dtypes.

use arrow_schema::TimeUnit;

use crate::error::{Result, bail, error};
use crate::tensor::{Converter, DType, NOT_A_TIME, Number};

/// NumPy's promotion, except that `uint64` with a signed integer stays `uint64`, where NumPy would round to a float.
pub(super) fn widest(a: DType, b: DType) -> Result<DType> {
    if a == b {
        return Ok(a);
    }
    if a.is_time() || b.is_time() {
        bail!(Type, "expected {a}, like the values before it, found {b}");
    }
    let is_unsigned = |dtype| matches!(dtype, DType::UInt8 | DType::UInt16 | DType::UInt32 | DType::UInt64);
    let holds = |wide: DType, narrow: DType| match narrow {
        DType::Bool => true,
        _ if narrow.is_float() && !wide.is_float() => false,
        _ if is_unsigned(wide) && !is_unsigned(narrow) => false,
        _ => wide == narrow || wide.width() > narrow.width(),
    };
    let signed = [DType::Int16, DType::Int32, DType::Int64];
    let floats = [DType::Float32, DType::Float64];
    let (wider, last) =
        if a.is_float() || b.is_float() { (&floats[..], DType::Float64) } else { (&signed[..], DType::UInt64) };
    Ok([a, b].iter().chain(wider).copied().find(|&wide| holds(wide, a) && holds(wide, b)).unwrap_or(last))
}

/// The finer of two dtypes, if both are of dates and times or both are of durations.
pub(super) fn finer_time(a: DType, b: DType) -> Option<DType> {
    let is_duration = |dtype| matches!(dtype, DType::TimeDelta(_));
    let finer = if nanoseconds(a)? <= nanoseconds(b)? { a } else { b };
    (is_duration(a) == is_duration(b)).then_some(finer)
}

/// The nanoseconds in one unit of a time dtype.
pub(super) fn nanoseconds(dtype: DType) -> Option<i64> {
    match dtype {
        DType::Date => Some(86_400_000_000_000),
        DType::DateTime(unit) | DType::TimeDelta(unit) => Some(match unit {
            TimeUnit::Second => 1_000_000_000,
            TimeUnit::Millisecond => 1_000_000,
            TimeUnit::Microsecond => 1_000,
            TimeUnit::Nanosecond => 1,
        }),
        _ => None,
    }
}

/// The first integer in `source` that the float type `to` cannot represent exactly.
pub(super) fn first_rounded(from: DType, source: &[u8], to: DType) -> Option<i128> {
    let digits = match to {
        DType::Float32 => f32::MANTISSA_DIGITS,
        DType::Float64 => f64::MANTISSA_DIGITS,
        _ => return None,
    };
    fn find<T: Number + Into<i128>>(source: &[u8], digits: u32) -> Option<i128> {
        let mut integers = source.chunks_exact(size_of::<T>()).map(|bytes| T::load(bytes).into());
        integers.find(|integer: &i128| {
            let size = integer.unsigned_abs() as u64;
            size >> digits != 0 && size >> size.trailing_zeros() >> digits != 0
        })
    }
    match from {
        DType::Int32 => find::<i32>(source, digits),
        DType::UInt32 => find::<u32>(source, digits),
        DType::Int64 => find::<i64>(source, digits),
        DType::UInt64 => find::<u64>(source, digits),
        _ => None,
    }
}

/// Converts `source` to a dtype that [`widest`] or [`finer_time`] returned.
pub(super) fn promote(from: DType, source: &[u8], to: DType, target: &mut [u8]) -> Result<()> {
    if from == to {
        target.copy_from_slice(source);
        return Ok(());
    }
    if let Some((coarse, fine)) = nanoseconds(from).zip(nanoseconds(to)) {
        for (source, target) in source.chunks_exact(from.width()).zip(target.chunks_exact_mut(to.width())) {
            let count = i64::load(source);
            let finer = if count == NOT_A_TIME { Some(count) } else { count.checked_mul(coarse / fine) };
            finer
                .ok_or_else(|| error!(Value, "expected a time that fits {to}, found {count} in {from}"))?
                .store(target);
        }
        return Ok(());
    }
    if let Some(integer) = first_rounded(from, source, to) {
        bail!(
            Value,
            "{to} would round the integer {integer}, which is mixed with floats; make all integers, or all floats"
        );
    }
    Converter::new(from, to)?.run_checked(source, target)
}
