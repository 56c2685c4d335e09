//! Brings numeric columns to a common scale, as `float32`.

use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use arrow::compute::cast;
use arrow::datatypes::{Float32Type, Float64Type};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, FixedSizeListArray, Float32Array, RecordBatch};
use arrow_schema::{DataType, FieldRef};
use rayon::prelude::*;

use crate::column::{ColumnPath, Names};
use crate::dataset::Dataset;
use crate::dataset::description::listed;
use crate::dataset::nested::{ListLevel, ReplaceDepth, retyped};
use crate::dataset::stats::{ColumnStats, NumericLeaf};
use crate::dataset::tables::{Change, Changes};
use crate::error::{Error, Result, bail, error};
use crate::memory::{Block, typed_mut, with_best_instructions};
use crate::tensor::{DType, Tensor};
use crate::warning::{Warning, WarningKind};

const QUANTILES: [f64; 2] = [0.01, 0.99];
/// Narrow rows are taken several at a time, so that vector instructions have work.
const MIN_LANES: usize = 64;

/// Which two statistics of a column set its scale.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScaleMethod {
    /// The mean becomes 0, and the standard deviation 1.
    #[default]
    Standard,
    /// The least value becomes -1, and the greatest 1.
    Range,
    /// The 1% quantile becomes -1, and the 99% quantile 1.
    Quantile,
}

/// From its name in lower case.
impl FromStr for ScaleMethod {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let all = [Self::Standard, Self::Range, Self::Quantile];
        let unknown = || error!(Value, "method is one of {}, but found '{text}'", all.map(Self::name).join(", "));
        all.into_iter().find(|own| own.name() == text).ok_or_else(unknown)
    }
}

impl ScaleMethod {
    fn name(self) -> &'static str {
        match self {
            Self::Standard => "standard",
            Self::Range => "range",
            Self::Quantile => "quantile",
        }
    }

    fn pair_of(self, stats: &ColumnStats) -> Option<[Tensor; 2]> {
        let quantile = |share: f64| Some(stats.quantiles.iter().find(|(own, _)| *own == share)?.1.clone());
        match self {
            Self::Standard => Some([stats.mean.clone(), stats.std.clone()]),
            Self::Range => Some([stats.min.clone(), stats.max.clone()]),
            Self::Quantile => Some([quantile(QUANTILES[0])?, quantile(QUANTILES[1])?]),
        }
    }
}

/// The options of [`Dataset::scale`].
///
/// ```
/// let (train, test) = sheaf::Dataset::open("data/sales.parquet")?.split(0.2, 0)?;
/// let scale = sheaf::Scale::new(sheaf::ScaleMethod::Standard).stats(&train.stats()?).fill(0.0);
/// let (train, test) = (train.scale(["price"], &scale)?, test.scale(["price"], &scale)?);
/// assert!(train.stats_of(["price"], &[])?[0].1.mean.values::<f64>()?[0].abs() < 1e-6);
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Scale {
    method: ScaleMethod,
    /// By dotted path. A column whose statistics lack the method's has none.
    given: Option<Vec<(String, Option<[Tensor; 2]>)>>,
    fill: Option<f32>,
}

impl Scale {
    /// By default, from the statistics of the dataset that is scaled.
    pub fn new(method: ScaleMethod) -> Self {
        Self { method, ..Self::default() }
    }

    /// Takes the statistics from what [`Dataset::stats_of`] gave, as for the training part.
    pub fn stats(mut self, stats: &[(ColumnPath, ColumnStats)]) -> Self {
        let pairs = stats.iter().map(|(path, stats)| (path.to_string(), self.method.pair_of(stats)));
        self.given.get_or_insert_default().extend(pairs);
        self
    }

    /// Gives one column's two statistics directly: its mean and deviation, or the values that become -1 and 1.
    pub fn column(mut self, path: impl Into<ColumnPath>, pair: Option<[Tensor; 2]>) -> Self {
        self.given.get_or_insert_default().push((path.into().to_string(), pair));
        self
    }

    /// Replaces nulls and NaN after scaling.
    pub fn fill(self, fill: f32) -> Self {
        Self { fill: Some(fill), ..self }
    }

    fn given_for(&self, leaf: &NumericLeaf) -> Result<Option<LinearScale>> {
        let Some(given) = &self.given else { return Ok(None) };
        match given.iter().rfind(|(path, _)| *path == leaf.path.join(".")) {
            Some((_, Some(pair))) => LinearScale::new(self.method, pair, leaf).map(Some),
            Some((_, None)) if self.method == ScaleMethod::Quantile => {
                bail!(Value, "method='quantile' needs the statistics of stats(quantiles=[0.01, 0.99])")
            }
            _ => bail!(
                Key,
                "scale is given no statistics of this column; take stats() of a dataset that has it as it is here"
            ),
        }
    }
}

impl Dataset {
    /// Makes numeric columns `float32` on a common scale, for each of their fixed trailing dimensions.
    ///
    /// A constant becomes 0. A path may hold `*`.
    pub fn scale(&self, columns: impl IntoIterator<Item = impl Into<ColumnPath>>, options: &Scale) -> Result<Self> {
        let columns: Vec<ColumnPath> = columns.into_iter().map(Into::into).collect();
        if columns.is_empty() {
            bail!(Value, "scale needs at least one column");
        }
        let (leaves, mut changes) = (self.numeric_leaves(&columns, "scale")?, Vec::new());
        let description =
            format!("scale({})", listed(&leaves.iter().map(|leaf| leaf.path.clone()).collect::<Vec<_>>()));
        let extended = self.outline().series.iter().flat_map(|series| &series.extended);
        let is_filled = |list: &&Names| options.fill.is_some() && leaves.iter().any(|leaf| leaf.path.starts_with(list));
        if let Some(list) = extended.into_iter().find(is_filled) {
            let cause = "scale's fill makes real values of the time steps that extend has appended, so a forecast would start after them";
            self.warnings()
                .give(Warning::new(WarningKind::Options, cause, "scale before extend").in_column(list.join(".")));
        }
        for leaf in leaves {
            let given = options.given_for(&leaf).map_err(|error| error.in_column(leaf.path.join(".")))?;
            let identity =
                format!("{} {}", options.method.name(), serde_json::json!((options.fill.map(f32::to_bits), &given)));
            let linear = given.map_or_else(OnceLock::new, OnceLock::from);
            let (data, method, fill) = (self.clone(), options.method, options.fill);
            changes.push((leaf.path.clone(), Scaling { data, leaf, method, fill, linear, identity }));
        }
        let changes = Changes { changes, description, is_keyword: false };
        Ok(self.derive(changes.outline(self)?, Arc::new(changes)))
    }
}

/// `(x - centre) * factor` at each position of the trailing dimensions.
#[derive(serde::Serialize)]
struct LinearScale {
    centres: Vec<f64>,
    factors: Vec<f64>,
}

/// `value` to about 30 bits of `unit`, so that the order in which it was summed does not show.
fn rounded(value: f64, unit: f64) -> f64 {
    let quantum = f64::from_bits(unit.to_bits() & f64::INFINITY.to_bits()) / f64::from(1 << 30);
    if quantum > 0.0 && (value / quantum).is_finite() { (value / quantum).round() * quantum } else { value }
}

impl LinearScale {
    fn new(method: ScaleMethod, pair: &[Tensor; 2], leaf: &NumericLeaf) -> Result<Self> {
        let [first, second] = pair.clone().map(|tensor| tensor.cast(DType::Float64));
        let (first, second) = (first?, second?);
        let mut linear = Self { centres: Vec::new(), factors: Vec::new() };
        let (firsts, seconds) = (first.values::<f64>()?, second.values::<f64>()?);
        if firsts.len() != leaf.width() || seconds.len() != leaf.width() {
            bail!(
                Value,
                "expected statistics of the shape {:?}, found {:?}; take stats() after the same steps",
                leaf.shape,
                first.shape()
            );
        }
        for (&first, &second) in firsts.iter().zip(seconds) {
            if first.is_infinite() || second.is_infinite() || first.is_nan() != second.is_nan() {
                bail!(
                    Value,
                    "its statistics are not finite, so it cannot be scaled; filter can leave infinite values out"
                );
            }
            let (centre, reach) = match method {
                ScaleMethod::Standard => (rounded(first, second), rounded(second, second)),
                ScaleMethod::Range | ScaleMethod::Quantile => (first.midpoint(second), second / 2.0 - first / 2.0),
            };
            // A column with no value at all has NaN, and is treated as a constant.
            linear.centres.push(if reach > 0.0 { centre } else { 0.0 });
            linear.factors.push(if reach > 0.0 { 1.0 / reach } else { 0.0 });
        }
        Ok(linear)
    }

    fn apply<T: Copy + Into<f64> + Sync>(&self, values: &[T], fill: f32, out: &mut [f32]) {
        let repeats = MIN_LANES.div_ceil(self.centres.len());
        let (centres, factors) = (self.centres.repeat(repeats), self.factors.repeat(repeats));
        let block = centres.len() * ((1 << 18) / centres.len()).max(1);
        out.par_chunks_mut(block).zip(values.par_chunks(block)).for_each(|(out, values)| {
            with_best_instructions(
                #[inline(always)]
                || {
                    for (out, values) in out.chunks_mut(centres.len()).zip(values.chunks(centres.len())) {
                        for (((out, &value), centre), factor) in out.iter_mut().zip(values).zip(&centres).zip(&factors)
                        {
                            // Adding 0 makes a constant's -0 a plain one.
                            let scaled = ((value.into() - centre) * factor) as f32 + 0.0;
                            *out = if scaled.is_nan() { fill } else { scaled };
                        }
                    }
                },
            )
        });
    }
}

struct Scaling {
    /// The dataset before the step.
    data: Dataset,
    leaf: NumericLeaf,
    method: ScaleMethod,
    fill: Option<f32>,
    linear: OnceLock<LinearScale>,
    identity: String,
}

impl Scaling {
    fn numbers(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let linear = self.linear.get().expect("a table prepares its changes");
        let mut block = Block::recycled(values.len() * size_of::<f32>())?;
        let (out, fill) = (typed_mut::<f32>(&mut block), self.fill.unwrap_or(f32::NAN));
        match values.as_primitive_opt::<Float32Type>() {
            _ if values.is_empty() => {}
            Some(floats) => linear.apply(floats.values(), fill, out),
            None => linear.apply(cast(values, &DataType::Float64)?.as_primitive::<Float64Type>().values(), fill, out),
        }
        if let Some(nulls) = values.nulls() {
            (!nulls.inner()).set_indices().for_each(|null| out[null] = fill);
        }
        Ok(Arc::new(Float32Array::new(block.freeze().into(), values.nulls().filter(|_| self.fill.is_none()).cloned())))
    }
}

impl Change for Scaling {
    const DEPTH: ReplaceDepth = ReplaceDepth::Cells;

    fn field(&self, field: &FieldRef) -> Result<FieldRef> {
        Ok(match field.data_type() {
            DataType::FixedSizeList(item, size) => retyped(field, DataType::FixedSizeList(self.field(item)?, *size)),
            _ => retyped(field, DataType::Float32),
        })
    }

    /// One pass finds the statistics of all the columns that lack them.
    fn prepare(changes: &[&(Names, Self)], all: Option<&[RecordBatch]>) -> Result<()> {
        let lacking: Vec<&Self> = changes.iter().map(|(_, own)| own).filter(|own| own.linear.get().is_none()).collect();
        let Some(&Self { data, method, .. }) = lacking.first() else { return Ok(()) };
        let leaves: Vec<NumericLeaf> = lacking.iter().map(|own| own.leaf.clone()).collect();
        let shares: &[f64] = if *method == ScaleMethod::Quantile { &QUANTILES } else { &[] };
        for (own, stats) in lacking.iter().zip(data.stats_at(&leaves, shares, all.filter(|_| !data.has_history()))?) {
            let pair = method.pair_of(&stats).ok_or_else(|| error!(Bug, "the quantiles are missing"))?;
            let linear = LinearScale::new(*method, &pair, &own.leaf)
                .map_err(|error| error.in_column(own.leaf.path.join(".")))?;
            own.linear.get_or_init(|| linear);
        }
        Ok(())
    }

    fn values(&self, cells: &ArrayRef) -> Result<ArrayRef> {
        let (DataType::FixedSizeList(item, size), Some(level)) = (cells.data_type(), ListLevel::of(cells)) else {
            return self.numbers(cells);
        };
        let (values, nulls) = (self.values(&level.items()?)?, cells.nulls().filter(|_| self.fill.is_none()).cloned());
        Ok(Arc::new(FixedSizeListArray::try_new_with_length(self.field(item)?, *size, values, nulls, cells.len())?))
    }

    fn identity(&self) -> String {
        self.identity.clone()
    }
}
