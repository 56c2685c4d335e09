//! A minimum and a maximum that broadcast over a spec's shape.

use std::fmt;
use std::ops::RangeInclusive;

use arrow::buffer::NullBuffer;

use crate::error::{Error, Result, bail, error};
use crate::memory::{Block, reserve};
use crate::tensor::{Number, with_number};
use crate::{DType, Scalar, Tensor};

/// A bound as the user passed it: a shape, and its values of any type.
pub(super) type Given = (Vec<usize>, Vec<Scalar>);

#[derive(Clone, Debug)]
pub(super) struct Bounds {
    pub minimum: Tensor,
    pub maximum: Tensor,
    /// The minimum and the maximum, if all elements have the same ones, as the pixels of a Gymnasium `Box` do.
    uniform: Option<(Scalar, Scalar)>,
}

impl Bounds {
    pub fn new(shape: &[Option<usize>], dtype: DType, [minimum, maximum]: [Given; 2]) -> Result<Self> {
        let minimum = bound("minimum", shape, dtype, minimum)?;
        let maximum = bound("maximum", shape, dtype, maximum)?;
        let mut uniform = pairs(&minimum, &maximum).next();
        for (low, high) in pairs(&minimum, &maximum) {
            if !at_most(low, high) {
                bail!(Value, "expected a minimum that is at most the maximum, found {low} and {high}");
            }
            uniform = uniform.filter(|&first| first == (low, high));
        }
        Ok(Self { minimum, maximum, uniform })
    }

    pub fn same_as(&self, other: &Self) -> bool {
        pairs(&self.minimum, &other.minimum).chain(pairs(&self.maximum, &other.maximum)).all(|(a, b)| a == b)
    }

    /// Values to hash, which equal bounds share whatever their shapes: the first and last value of each bound.
    pub fn digest(&self) -> Vec<i128> {
        let bits = |value: &Scalar| match *value {
            Scalar::Int(int) => int,
            // Adding zero makes -0.0 into 0.0, which it equals.
            Scalar::Float(float) => (float + 0.0).to_bits().into(),
        };
        let ends = |bound| {
            let values = scalars(bound);
            [values.first().map_or(0, bits), values.last().map_or(0, bits)]
        };
        [ends(&self.minimum), ends(&self.maximum)].concat()
    }

    /// The bounds of the element at `position`, whose last axes are the spec's.
    fn at(&self, position: &[usize]) -> (Scalar, Scalar) {
        (broadcast_at(&self.minimum, position), broadcast_at(&self.maximum, position))
    }

    /// The bounds of a run of elements that repeats all through an array.
    /// None if they vary across a ragged axis, or if the run does not fit in memory.
    pub fn period(&self, shape: &[Option<usize>]) -> Option<Vec<(Scalar, Scalar)>> {
        if let Some(uniform) = self.uniform {
            return Some(vec![uniform]);
        }
        let varying = joint_shape(&self.minimum, &self.maximum).into_iter().skip_while(|&size| size == 1).count();
        let tail: Vec<usize> = shape[shape.len() - varying..].iter().copied().collect::<Option<_>>()?;
        let len = tail.iter().try_fold(1usize, |len, &size| len.checked_mul(size))?;
        let mut period = Vec::new();
        reserve(&mut period, len).ok()?;
        period.extend((0..len).map(|at| self.at(&unravel(at, &tail))));
        Some(period)
    }

    /// The index of the first non-null element of the flat `values` that is out of bounds, and its error.
    pub fn first_outside(
        &self,
        shape: &[Option<usize>],
        values: &[u8],
        nulls: Option<&NullBuffer>,
        locate: &dyn Fn(usize) -> Vec<usize>,
    ) -> Option<(usize, Error)> {
        let dtype = self.minimum.dtype();
        let is_valid = |at| nulls.is_none_or(|nulls| nulls.is_valid(at));
        let load = |at: usize| Scalar::load(dtype, &values[at * dtype.width()..][..dtype.width()]);
        let at = match values.is_empty() {
            true => None,
            false => match self.period(shape) {
                Some(period) => with_number!(dtype, T => first_outside_period::<T>(values, &period, &is_valid)),
                None => (0..values.len() / dtype.width()).find(|&at| {
                    let (low, high) = self.at(&locate(at));
                    is_valid(at) && !(at_most(low, load(at)) && at_most(load(at), high))
                }),
            },
        }?;
        let (low, high) = self.at(&locate(at));
        let [low, high, found] = [low, high, load(at)].map(|value| shortest(value, dtype));
        Some((at, error!(Value, "expected a value from {low} to {high}, found {found}")))
    }
}

fn first_outside_period<T: Number + PartialOrd>(
    values: &[u8],
    period: &[(Scalar, Scalar)],
    is_valid: &dyn Fn(usize) -> bool,
) -> Option<usize> {
    let period: Vec<_> = period.iter().map(|&(low, high)| T::nearest(low).0..=T::nearest(high).0).collect();
    if all_within(values, &period) {
        return None;
    }
    let mut checks = values.chunks_exact(size_of::<T>()).zip(period.iter().cycle()).enumerate();
    checks.position(|(at, (bytes, range))| !range.contains(&T::load(bytes)) && is_valid(at))
}

/// This has no early exit and compares whole runs of bounds, so that it is vectorised.
fn all_within<T: Number + PartialOrd>(values: &[u8], period: &[RangeInclusive<T>]) -> bool {
    const RUN: usize = 64;
    let is_within = |bytes: &[u8], low: T, high: T| (low <= T::load(bytes)) & (T::load(bytes) <= high);
    if let [range] = period {
        let low = *range.start();
        let high = *range.end();
        return values.chunks_exact(size_of::<T>()).fold(true, |all, bytes| all & is_within(bytes, low, high));
    }
    let repeated = period.iter().cycle().take(RUN.next_multiple_of(period.len()));
    let (lows, highs): (Vec<T>, Vec<T>) = repeated.map(|range| (*range.start(), *range.end())).unzip();
    values.chunks(lows.len() * size_of::<T>()).all(|run| {
        let checks = run.chunks_exact(size_of::<T>()).zip(lows.iter().zip(&highs));
        checks.fold(true, |all, (bytes, (&low, &high))| all & is_within(bytes, low, high))
    })
}

fn bound(name: &str, shape: &[Option<usize>], dtype: DType, (sizes, values): Given) -> Result<Tensor> {
    let mut axes = sizes.iter().rev().zip(shape.iter().rev());
    if sizes.len() > shape.len() || !axes.all(|(&size, &axis)| size == 1 || Some(size) == axis) {
        let spec = super::Spec::ragged(shape, dtype);
        bail!(Value, "a {name} of shape {sizes:?} does not broadcast to {spec}");
    }
    let mut block = Block::recycled(values.len() * dtype.width())?;
    for (value, target) in values.into_iter().zip(block.chunks_exact_mut(dtype.width())) {
        let is_bit = matches!(value, Scalar::Int(0 | 1) | Scalar::Float(0.0 | 1.0));
        match value.to_bytes(dtype) {
            Ok(bytes) if dtype != DType::Bool || is_bit => target.copy_from_slice(&bytes[..dtype.width()]),
            _ => bail!(Value, "expected a {name} that fits {dtype}, found {value}"),
        }
    }
    Tensor::from_block(dtype, sizes, block)
}

/// False for NaN. Both values have the same dtype.
fn at_most(a: Scalar, b: Scalar) -> bool {
    match (a, b) {
        (Scalar::Int(a), Scalar::Int(b)) => a <= b,
        (Scalar::Float(a), Scalar::Float(b)) => a <= b,
        _ => false,
    }
}

/// Formats a float32 with its shortest representation, as the user typed it.
fn shortest(value: Scalar, dtype: DType) -> String {
    match value {
        Scalar::Float(float) if dtype != DType::Float64 => format!("{:?}", float as f32),
        _ => value.to_string(),
    }
}

pub(super) fn scalars(tensor: &Tensor) -> Vec<Scalar> {
    tensor.buffer().chunks_exact(tensor.dtype().width()).map(|bytes| Scalar::load(tensor.dtype(), bytes)).collect()
}

/// The position of the element at a flat index.
pub(super) fn unravel(mut at: usize, shape: &[usize]) -> Vec<usize> {
    let mut position = vec![0; shape.len()];
    for (index, size) in position.iter_mut().zip(shape).rev() {
        (at, *index) = (at / size, at % size);
    }
    position
}

fn broadcast_at(tensor: &Tensor, position: &[usize]) -> Scalar {
    let mut at = 0;
    let mut stride = tensor.dtype().width();
    for (size, index) in tensor.shape().iter().rev().zip(position.iter().rev()) {
        at += index % size * stride;
        stride *= size;
    }
    Scalar::load(tensor.dtype(), &tensor.buffer()[at..][..tensor.dtype().width()])
}

/// The shape that two bounds of one spec broadcast to.
fn joint_shape(a: &Tensor, b: &Tensor) -> Vec<usize> {
    let (long, short) = if a.shape().len() < b.shape().len() { (b, a) } else { (a, b) };
    let mut shape = long.shape().to_vec();
    for (size, &other) in shape.iter_mut().rev().zip(short.shape().iter().rev()).filter(|(size, _)| **size == 1) {
        *size = other;
    }
    shape
}

fn pairs(a: &Tensor, b: &Tensor) -> impl Iterator<Item = (Scalar, Scalar)> {
    let shape = joint_shape(a, b);
    (0..shape.iter().product()).map(move |at| {
        let position = unravel(at, &shape);
        (broadcast_at(a, &position), broadcast_at(b, &position))
    })
}

impl fmt::Display for Bounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [low, high] = [&self.minimum, &self.maximum].map(|bound| {
            let values: Vec<_> = scalars(bound).into_iter().map(|value| shortest(value, bound.dtype())).collect();
            if bound.shape().is_empty() { values.concat() } else { format!("[{}]", values.join(", ")) }
        });
        write!(f, "from {low} to {high}")
    }
}
