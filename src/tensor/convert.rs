//! Converts runs of elements between dtypes, rejecting values that would silently change.

use std::fmt;
use std::sync::Arc;

use arrow::compute::cast;
use arrow::datatypes::{Float16Type, Float64Type};
use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_schema::{DataType, TimeUnit};
use half::{bf16, f16};

use super::DType;
use crate::error::{Error, Result, bail, error};
use crate::memory::with_best_instructions;

/// One number, exactly as it was given.
///
/// ```
/// assert_eq!(sheaf::Scalar::from(-100).to_string(), "-100");
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scalar {
    /// An integer, or a bool as 0 or 1.
    Int(i128),
    /// A floating-point number.
    Float(f64),
}

macro_rules! scalar_from {
    ($variant:ident: $($native:ty),*) => {$(
        impl From<$native> for Scalar {
            #[inline]
            fn from(value: $native) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
scalar_from!(Int: bool, i8, i16, i32, i64, u8, u16, u32, u64);
scalar_from!(Float: f16, bf16, f32, f64);

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
        }
    }
}

/// Runs `$body` with `$T` as the Rust type of a dtype's elements.
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_number!(@each $dtype, $T, $body, Bool: bool, Int8: i8, Int16: i16, Int32: i32,
            UInt8: u8, UInt16: u16, UInt32: u32, UInt64: u64,
            Float16: half::f16, BFloat16: half::bf16, Float32: f32, Float64: f64)
    };
    (@each $dtype:expr, $T:ident, $body:expr, $($variant:ident: $native:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => { type $T = $native; $body })*
            _ => { type $T = i64; $body }
        }
    };
}
pub(crate) use with_number;

/// An element that is read from and written to bytes of any alignment.
pub(crate) trait Number: Copy + Into<Scalar> {
    fn load(bytes: &[u8]) -> Self;
    fn store(self, bytes: &mut [u8]);
    /// The nearest value, and whether the conversion is valid. Floats may round, but not overflow.
    fn nearest(value: Scalar) -> (Self, bool);
}

macro_rules! numbers {
    ($($native:ty),* => |$value:ident| $nearest:expr) => {$(
        impl Number for $native {
            #[inline(always)]
            fn load(bytes: &[u8]) -> Self {
                Self::from_ne_bytes(bytes.try_into().expect("one element's bytes"))
            }

            #[inline(always)]
            fn store(self, bytes: &mut [u8]) {
                bytes.copy_from_slice(&self.to_ne_bytes());
            }

            #[inline(always)]
            fn nearest($value: Scalar) -> (Self, bool) {
                $nearest
            }
        }
    )*};
}

numbers!(i8, i16, i32, i64, u8, u16, u32, u64 => |value| match value {
    Scalar::Int(int) => (int as Self, Self::try_from(int).is_ok()),
    Scalar::Float(float) => (float as Self, float as Self as f64 == float && float < Self::MAX as f64 + 1.0),
});
numbers!(f32, f64 => |value| match value {
    Scalar::Int(int) => (int as Self, true),
    Scalar::Float(float) => (float as Self, (float as Self).is_finite() | !float.is_finite()),
});
numbers!(f16, bf16 => |value| {
    let (wide, _) = f64::nearest(value);
    let narrow = Self::from_f32(rounded_to_odd(wide));
    (narrow, narrow.is_finite() | !wide.is_finite())
});

/// Truncates to a float32, and sets its last bit if that is inexact. Rounding this again to a narrower float gives the
/// value nearest to `wide`, which `half`'s `from_f64` does not. For a widened float32 both comparisons are constant.
#[inline(always)]
fn rounded_to_odd(wide: f64) -> f32 {
    let nearest = wide as f32;
    let is_above = f64::from(nearest).abs() > wide.abs();
    let is_below = f64::from(nearest).abs() < wide.abs();
    f32::from_bits((nearest.to_bits() - u32::from(is_above)) | u32::from(is_above | is_below))
}

/// Arrow's `cast`, except that a float64 is rounded only once on its way to float16.
pub(crate) fn cast_array(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(match (values.as_primitive_opt::<Float64Type>(), to) {
        (Some(wide), DataType::Float16) => Arc::new(wide.unary::<_, Float16Type>(|one| f16::nearest(one.into()).0)),
        _ => cast(values, to)?,
    })
}

impl Number for bool {
    #[inline(always)]
    fn load(bytes: &[u8]) -> Self {
        bytes[0] != 0
    }

    #[inline(always)]
    fn store(self, bytes: &mut [u8]) {
        bytes[0] = self.into();
    }

    #[inline(always)]
    fn nearest(value: Scalar) -> (Self, bool) {
        match value {
            Scalar::Int(int) => (int != 0, true),
            Scalar::Float(float) => (float != 0.0, !float.is_nan()),
        }
    }
}

impl Scalar {
    /// The element of `dtype` in `bytes`.
    pub(crate) fn load(dtype: DType, bytes: &[u8]) -> Self {
        with_number!(dtype, T => T::load(bytes).into())
    }

    /// The number as one element of `dtype`, in the first bytes of the result.
    pub(crate) fn to_bytes(self, dtype: DType) -> Result<[u8; 8]> {
        let mut bytes = [0; 8];
        let fits = with_number!(dtype, T => {
            let (value, fits) = T::nearest(self);
            value.store(&mut bytes[..size_of::<T>()]);
            fits
        });
        if fits { Ok(bytes) } else { Err(self.misfit(dtype)) }
    }

    fn misfit(self, dtype: DType) -> Error {
        error!(Value, "expected a value that fits {dtype}, found {self}")
    }
}

/// A conversion from one dtype to another, chosen once and applied to many runs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Converter {
    from: DType,
    to: DType,
    run: fn(&[u8], &mut [u8]) -> bool,
    /// Set for times that change their unit first. `run` then converts their counts.
    rescale: Option<Rescale>,
}

/// From one unit of time to another.
#[derive(Clone, Copy, Debug)]
struct Rescale {
    unit: TimeUnit,
    factor: i64,
    is_finer: bool,
}

impl Rescale {
    #[inline]
    fn apply(self, count: i64) -> Option<i64> {
        match self.is_finer {
            true => count.checked_mul(self.factor),
            false => (count % self.factor == 0).then(|| count / self.factor),
        }
    }
}

impl Converter {
    pub fn new(from: DType, to: DType) -> Result<Self> {
        if from != to && from.is_time() && to.is_time() {
            bail!(Type, "{from} cannot be cast to {to}: cast it to int64, which counts in its own unit");
        }
        let run: fn(&[u8], &mut [u8]) -> bool =
            if from == to { copy } else { with_number!(from, S => with_number!(to, T => convert::<S, T> as _)) };
        Ok(Self { from, to, run, rescale: None })
    }

    /// Converts times or durations to counts of `unit`, as values of `to`. A fractional count does not fit.
    pub fn in_unit(from: DType, unit: TimeUnit, to: DType) -> Self {
        let (DType::DateTime(own) | DType::TimeDelta(own)) = from else { unreachable!("only times have a unit") };
        let rescale = Rescale { unit, factor: 1000i64.pow((own as u32).abs_diff(unit as u32)), is_finer: unit > own };
        Self { from, to, run: with_number!(to, T => convert::<i64, T> as _), rescale: Some(rescale) }
    }

    /// Converts every element, as a C cast would, and returns whether all of them fit.
    #[inline]
    pub fn run(&self, source: &[u8], target: &mut [u8]) -> bool {
        match self.rescale {
            None => (self.run)(source, target),
            Some(rescale) => self.run_rescaled(rescale, source, target),
        }
    }

    /// As [`Self::run`], with an error for the first element that does not fit.
    pub fn run_checked(&self, source: &[u8], target: &mut [u8]) -> Result<()> {
        if self.run(source, target) { Ok(()) } else { self.misfit(source).map_or(Ok(()), |(_, error)| Err(error)) }
    }

    fn run_rescaled(&self, rescale: Rescale, source: &[u8], target: &mut [u8]) -> bool {
        const BLOCK: usize = 32;
        let mut counts = [[0; 8]; BLOCK];
        let mut all_fit = true;
        for (times, target) in source.as_chunks::<8>().0.chunks(BLOCK).zip(target.chunks_mut(BLOCK * self.to.width())) {
            for (time, count) in times.iter().zip(&mut counts) {
                let rescaled = rescale.apply(i64::load(time));
                all_fit &= rescaled.is_some();
                rescaled.unwrap_or(0).store(count);
            }
            all_fit &= (self.run)(counts[..times.len()].as_flattened(), target);
        }
        all_fit
    }

    /// The position of the first element that does not fit, and the error that describes it.
    pub fn misfit(&self, source: &[u8]) -> Option<(usize, Error)> {
        let values = source.chunks_exact(self.from.width()).map(|bytes| Scalar::load(self.from, bytes));
        values.enumerate().find_map(|(at, value)| Some((at, self.one(value).err()?)))
    }

    fn one(&self, value: Scalar) -> Result<[u8; 8]> {
        let (Some(rescale), Scalar::Int(count)) = (self.rescale, value) else { return value.to_bytes(self.to) };
        let Some(rescaled) = rescale.apply(count as i64) else {
            let from = self.from;
            let asked = if let DType::DateTime(_) = from {
                DType::DateTime(rescale.unit)
            } else {
                DType::TimeDelta(rescale.unit)
            };
            bail!(
                Value,
                "expected a time that fits {asked} exactly, found {count} of {from}: cast={{'{from}': '{from}'}} keeps the column's own unit"
            );
        };
        Scalar::from(rescaled).to_bytes(self.to)
    }
}

fn copy(source: &[u8], target: &mut [u8]) -> bool {
    target.copy_from_slice(source);
    true
}

fn convert<S: Number, T: Number>(source: &[u8], target: &mut [u8]) -> bool {
    // Most casts narrow 64 bits to 32 or double the width of ids, so only those are compiled twice.
    if const { matches!((size_of::<S>(), size_of::<T>()), (8 | 2, 4) | (4, 8)) } {
        return with_best_instructions(
            #[inline(always)]
            || convert_each::<S, T>(source, target),
        );
    }
    convert_each::<S, T>(source, target)
}

#[inline(always)]
fn convert_each<S: Number, T: Number>(source: &[u8], target: &mut [u8]) -> bool {
    let pairs = source.chunks_exact(size_of::<S>()).zip(target.chunks_exact_mut(size_of::<T>()));
    // No early exit, so that the loop is vectorised.
    let mut misfits = 0u32;
    for (from, to) in pairs {
        let (value, fits) = T::nearest(S::load(from).into());
        value.store(to);
        misfits |= u32::from(!fits);
    }
    misfits == 0
}
