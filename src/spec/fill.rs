//! Creates constant and random tensors that match a spec.

use super::Spec;
use crate::error::{Result, bail};
use crate::memory::Block;
use crate::random::Random;
use crate::tensor::{Number, byte_size, with_number};
use crate::{DType, Scalar, Tensor};

/// Each method returns a tensor of the spec's dtype, whose shape is `outer_dims` followed by the spec's shape.
/// Only [`Spec::sample`] respects bounds.
impl Spec {
    /// All zeros.
    pub fn zeros(&self, outer_dims: &[usize]) -> Result<Tensor> {
        self.constant(0, outer_dims)
    }

    /// All ones.
    pub fn ones(&self, outer_dims: &[usize]) -> Result<Tensor> {
        self.constant(1, outer_dims)
    }

    /// All `value`, which must fit the dtype.
    pub fn constant(&self, value: impl Into<Scalar>, outer_dims: &[usize]) -> Result<Tensor> {
        let (dtype, shape) = self.extent(outer_dims)?;
        Tensor::full(dtype, shape, value)
    }

    /// Uniform numbers from 0 up to but not including 1. The dtype must be a floating-point one.
    pub fn rand(&self, outer_dims: &[usize], seed: u64) -> Result<Tensor> {
        // No more digits than the dtype has, or rounding would reach 1.
        let steps = (1u64 << float_format(self.float_dtype("rand")?).0) as f64;
        let mut random = Random::keyed(&[seed]);
        self.fill(outer_dims, &mut || ((random.fraction() * steps).floor() / steps).into())
    }

    /// Standard normal numbers. The dtype must be a floating-point one.
    pub fn randn(&self, outer_dims: &[usize], seed: u64) -> Result<Tensor> {
        self.float_dtype("randn")?;
        let mut random = Random::keyed(&[seed]);
        self.fill(outer_dims, &mut || normal(&mut random).into())
    }

    /// Random values that the spec contains.
    ///
    /// They are uniform between finite bounds, both included, and over all of an integer dtype without
    /// bounds. Floats are exponential away from a single finite bound, and standard normal with none.
    pub fn sample(&self, outer_dims: &[usize], seed: u64) -> Result<Tensor> {
        let (dtype, shape) = self.extent(outer_dims)?;
        let period = match &self.bounds {
            Some(bounds) if !shape.contains(&0) => bounds.period(&self.shape),
            _ => Some(vec![full_range(dtype)]),
        };
        let Some(period) = period else { bail!(Memory, "a sample of {dtype}{shape:?} cannot be allocated") };
        let mut random = Random::keyed(&[seed]);
        if let Some(ranges) = period.iter().map(finite_floats).collect::<Option<Vec<_>>>() {
            return uniform_floats(dtype, shape, &ranges, random);
        }
        let mut ranges = period.iter().cycle();
        self.fill(outer_dims, &mut || match *ranges.next().expect("a period is not empty") {
            (Scalar::Int(low), Scalar::Int(high)) => match u64::try_from(high - low + 1) {
                Ok(count) => Scalar::Int(low + i128::from(random.below(count))),
                Err(_) => Scalar::Int(low + i128::from(random.next())),
            },
            (low, high) => float_between(f64::nearest(low).0, f64::nearest(high).0, dtype, &mut random).into(),
        })
    }

    fn float_dtype(&self, method: &str) -> Result<DType> {
        match self.dtype() {
            Some(dtype) if dtype.is_float() => Ok(dtype),
            _ => bail!(Type, "{method} needs a floating-point dtype, found {}; sample takes any", self.element),
        }
    }

    /// The dtype and shape of a tensor for this spec.
    fn extent(&self, outer_dims: &[usize]) -> Result<(DType, Vec<usize>)> {
        let dtype = self.tensor_dtype("tensors")?;
        let Some(inner) = self.fixed_shape() else {
            bail!(Value, "{self} has a ragged axis: replace its shape with a fixed one to make an array of it");
        };
        Ok((dtype, [outer_dims, &inner].concat()))
    }

    fn fill(&self, outer_dims: &[usize], next: &mut dyn FnMut() -> Scalar) -> Result<Tensor> {
        let (dtype, shape) = self.extent(outer_dims)?;
        let mut block = Block::recycled(byte_size(dtype, &shape)?)?;
        with_number!(dtype, T => for target in block.chunks_exact_mut(size_of::<T>()) {
            T::nearest(next()).0.store(target);
        });
        Tensor::from_block(dtype, shape, block)
    }
}

/// The binary digits of a floating-point dtype, and its largest finite value.
fn float_format(dtype: DType) -> (u32, f64) {
    match dtype {
        DType::Float16 => (half::f16::MANTISSA_DIGITS, half::f16::MAX.into()),
        DType::BFloat16 => (half::bf16::MANTISSA_DIGITS, half::bf16::MAX.into()),
        DType::Float32 => (f32::MANTISSA_DIGITS, f32::MAX.into()),
        _ => (f64::MANTISSA_DIGITS, f64::MAX),
    }
}

fn full_range(dtype: DType) -> (Scalar, Scalar) {
    let values = 1i128 << (8 * dtype.width());
    match dtype {
        _ if dtype.is_float() => (f64::NEG_INFINITY.into(), f64::INFINITY.into()),
        DType::Bool => (false.into(), true.into()),
        DType::UInt8 | DType::UInt16 | DType::UInt32 | DType::UInt64 => (Scalar::Int(0), Scalar::Int(values - 1)),
        _ => (Scalar::Int(-values / 2), Scalar::Int(values / 2 - 1)),
    }
}

fn float_between(low: f64, high: f64, dtype: DType, random: &mut Random) -> f64 {
    let value = match (low.is_finite(), high.is_finite()) {
        (true, true) => return uniform(low, high, random),
        (true, false) => low + exponential(random),
        (false, true) => high - exponential(random),
        (false, false) => normal(random),
    };
    let largest = float_format(dtype).1;
    value.clamp(-largest, largest).clamp(low, high)
}

/// Both ends are finite values of the dtype.
#[inline(always)]
fn uniform(low: f64, high: f64, random: &mut Random) -> f64 {
    // `high - low` could overflow.
    let share = random.fraction();
    let value = low * (1.0 - share) + high * share;
    // Unlike `clamp`, this cannot panic, and so is vectorised.
    if value < low {
        low
    } else if value > high {
        high
    } else {
        value
    }
}

fn finite_floats(range: &(Scalar, Scalar)) -> Option<(f64, f64)> {
    let &(Scalar::Float(low), Scalar::Float(high)) = range else { return None };
    (low.is_finite() && high.is_finite()).then_some((low, high))
}

/// The fast path for finite float bounds, such as an action's, with no branch for each element.
fn uniform_floats(dtype: DType, shape: Vec<usize>, ranges: &[(f64, f64)], mut random: Random) -> Result<Tensor> {
    let mut block = Block::recycled(byte_size(dtype, &shape)?)?;
    with_number!(dtype, T => {
        let targets = block.chunks_exact_mut(size_of::<T>());
        let mut draw = |target, &(low, high): &(f64, f64)| T::nearest(uniform(low, high, &mut random).into()).0.store(target);
        match ranges {
            [range] => targets.for_each(|target| draw(target, range)),
            _ => targets.zip(ranges.iter().cycle()).for_each(|(target, range)| draw(target, range)),
        }
    });
    Tensor::from_block(dtype, shape, block)
}

fn exponential(random: &mut Random) -> f64 {
    -(1.0 - random.fraction()).ln()
}

/// Uses the Box-Muller transform.
fn normal(random: &mut Random) -> f64 {
    (2.0 * exponential(random)).sqrt() * (std::f64::consts::TAU * random.fraction()).cos()
}
