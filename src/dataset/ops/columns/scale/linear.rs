//! The linear transform computed from a column's statistics.

use std::str::FromStr;

use arrow_schema::DataType;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::dataset::stats::{ColumnStats, NumericLeaf};
use crate::error::{Error, Result, bail, error};
use crate::memory::with_best_instructions;
use crate::tensor::{DType, Tensor};

pub(super) const QUANTILES: [f64; 2] = [0.01, 0.99];
/// Narrow rows are processed several at a time, to fill the vector registers.
const MIN_LANES: usize = 64;

/// Which two statistics of a column set its scale.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ScaleMethod {
    /// The mean becomes 0, and the standard deviation 1.
    #[default]
    Standard,
    /// The minimum becomes -1, and the maximum 1.
    Range,
    /// The 1% quantile becomes -1, and the 99% quantile 1. Where the two are equal, this falls back to [`Self::Range`].
    Quantile,
}

/// Parses the name in lower case.
impl FromStr for ScaleMethod {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let all = [Self::Standard, Self::Range, Self::Quantile];
        let unknown = || error!(Value, "method is one of {}, but found '{text}'", all.map(Self::name).join(", "));
        all.into_iter().find(|own| own.name() == text).ok_or_else(unknown)
    }
}

impl ScaleMethod {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Standard => "standard",
            Self::Range => "range",
            Self::Quantile => "quantile",
        }
    }
}

/// The statistics of one column.
#[derive(Clone, Debug, Default)]
pub(super) struct Statistics {
    /// The mean and the standard deviation, or the values that become -1 and 1.
    pub pair: Option<[Tensor; 2]>,
    pub range: Option<[Tensor; 2]>,
    pub stacked: Vec<String>,
}

impl Statistics {
    pub fn new(method: ScaleMethod, stats: &ColumnStats) -> Self {
        let quantile = |share: f64| Some(stats.quantiles.iter().find(|(own, _)| *own == share)?.1.clone());
        let range = Some([stats.min.clone(), stats.max.clone()]);
        let pair = match method {
            ScaleMethod::Standard => Some([stats.mean.clone(), stats.std.clone()]),
            ScaleMethod::Range => range.clone(),
            ScaleMethod::Quantile => quantile(QUANTILES[0]).zip(quantile(QUANTILES[1])).map(Into::into),
        };
        Self { pair, range, stacked: stats.stacked.clone() }
    }
}

/// `(x - centre) * factor` at each position of the trailing dimensions. A constant column has a factor of 0.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LinearScale {
    pub centres: Vec<f64>,
    pub factors: Vec<f64>,
}

/// Rounds `value` to about 30 bits of `unit`, so that the order of summation does not affect it.
fn rounded(value: f64, unit: f64) -> f64 {
    let quantum = f64::from_bits(unit.to_bits() & f64::INFINITY.to_bits()) / f64::from(1 << 30);
    if quantum > 0.0 && (value / quantum).is_finite() { (value / quantum).round() * quantum } else { value }
}

fn pairs_of(pair: &[Tensor; 2], leaf: &NumericLeaf) -> Result<Vec<(f64, f64)>> {
    let first = pair[0].clone().cast(DType::Float64)?;
    let second = pair[1].clone().cast(DType::Float64)?;
    let firsts = first.values::<f64>()?;
    let seconds = second.values::<f64>()?;
    if firsts.len() != leaf.width() || seconds.len() != leaf.width() {
        let expected = &leaf.shape;
        let found = first.shape();
        bail!(
            Value,
            "expected statistics of the shape {expected:?}, found {found:?}; call stats() after the same steps"
        );
    }
    Ok(firsts.iter().copied().zip(seconds.iter().copied()).collect())
}

impl LinearScale {
    pub(super) fn new(method: ScaleMethod, statistics: &Statistics, leaf: &NumericLeaf) -> Result<Self> {
        let mut pairs = match (&statistics.pair, method) {
            (Some(pair), _) => pairs_of(pair, leaf)?,
            (None, ScaleMethod::Quantile) => bail!(
                Value,
                "method='quantile' needs the statistics of stats(quantiles=[0.01, 0.99]), with their 'shares'"
            ),
            (None, _) => bail!(
                Key,
                "scale is given no statistics of this column; call stats() on a dataset that has this column after the same steps"
            ),
        };
        if let (ScaleMethod::Quantile, Some(range)) = (method, &statistics.range) {
            // If a column is nearly all one value, its few other values must stay distinct from that value.
            let both = pairs.iter_mut().zip(pairs_of(range, leaf)?);
            both.filter(|(pair, _)| pair.0 == pair.1).for_each(|(pair, range)| *pair = range);
        }
        let noise = match leaf.data_type {
            DataType::Float32 => f64::from(f32::EPSILON) / 2.0,
            DataType::Float64 => 2.0 * f64::EPSILON,
            _ => 0.0,
        };
        let mut linear = Self { centres: Vec::new(), factors: Vec::new() };
        for (first, second) in pairs {
            if first.is_infinite() || second.is_infinite() || first.is_nan() != second.is_nan() {
                bail!(
                    Value,
                    "its statistics are not finite, so it cannot be scaled; use filter to drop infinite values"
                );
            }
            let (centre, spread) = match method {
                ScaleMethod::Standard => (rounded(first, second), rounded(second, second)),
                ScaleMethod::Range | ScaleMethod::Quantile => (first.midpoint(second), second / 2.0 - first / 2.0),
            };
            // Values that differ only by rounding count as constant. So does a column with no values, whose statistics
            // are NaN.
            let varies = spread > noise * centre.abs() && spread.recip().is_finite();
            linear.centres.push(if centre.is_nan() { 0.0 } else { centre });
            linear.factors.push(if varies { 1.0 / spread } else { 0.0 });
        }
        Ok(linear)
    }

    pub(super) fn apply<T: Copy + Into<f64> + Sync>(&self, values: &[T], fill: f32, out: &mut [f32]) {
        let repeats = MIN_LANES.div_ceil(self.centres.len());
        let centres = self.centres.repeat(repeats);
        let factors = self.factors.repeat(repeats);
        let block = centres.len() * ((1 << 18) / centres.len()).max(1);
        out.par_chunks_mut(block).zip(values.par_chunks(block)).for_each(|(out, values)| {
            with_best_instructions(
                #[inline(always)]
                || {
                    for (out, values) in out.chunks_mut(centres.len()).zip(values.chunks(centres.len())) {
                        for (((out, &value), centre), factor) in out.iter_mut().zip(values).zip(&centres).zip(&factors)
                        {
                            // Adding 0 turns a constant column's -0 into +0.
                            let scaled = ((value.into() - centre) * factor) as f32 + 0.0;
                            *out = if scaled.is_nan() { fill } else { scaled };
                        }
                    }
                },
            )
        });
    }
}
