//! Normalizes numeric columns to a common scale, as `float32`.

mod linear;

use std::sync::{Arc, OnceLock};

use arrow::array::BooleanBufferBuilder;
use arrow::compute::{cast, nullif};
use arrow::datatypes::{Float32Type, Float64Type};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, FixedSizeListArray, Float32Array, RecordBatch};
use arrow_schema::{DataType, FieldRef};
use serde::{Deserialize, Serialize};

pub(crate) use self::linear::LinearScale;
pub use self::linear::ScaleMethod;
use self::linear::{QUANTILES, Statistics};
use crate::column::{ColumnPath, Names, field_at, item_field};
use crate::dataset::Dataset;
use crate::dataset::description::listed;
use crate::dataset::exec::{Conversion, Conversions};
use crate::dataset::fit::{FitGuard, Fitted};
use crate::dataset::info::{DatasetInfo, into_paths};
use crate::dataset::nested::{ListLevel, ReplaceDepth, replace_field, retyped};
use crate::dataset::stats::{ColumnStats, NumericLeaf};
use crate::error::{Result, bail, error};
use crate::meaning::Meaning;
use crate::memory::{Block, typed_mut};
use crate::tensor::Tensor;

/// The options of [`Dataset::scale`].
///
/// ```
/// let scale = sheaf::Scale::new(sheaf::ScaleMethod::Standard).fill(0.0);
/// let (train, _test) = sheaf::Dataset::open("data/sales.parquet")?.scale(["price"], &scale)?.split(0.2, 0)?;
/// assert!(train.stats_of(["price"], &[])?[0].1.mean.values::<f64>()?[0].abs() < 1e-6);
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Scale {
    method: ScaleMethod,
    /// Keyed by dotted path.
    given: Option<Vec<(String, Statistics)>>,
    fill: Option<f32>,
}

impl Scale {
    /// By default the statistics are fitted on the training set.
    pub fn new(method: ScaleMethod) -> Self {
        Self { method, ..Self::default() }
    }

    /// Uses statistics that [`Dataset::stats_of`] returned.
    pub fn stats(mut self, stats: &[(ColumnPath, ColumnStats)]) -> Self {
        let each = stats.iter().map(|(path, stats)| (path.to_string(), Statistics::new(self.method, stats)));
        self.given.get_or_insert_default().extend(each);
        self
    }

    /// Sets one column's two statistics directly: its mean and standard deviation, or the values that become -1 and 1.
    pub fn column(self, path: impl Into<ColumnPath>, pair: Option<[Tensor; 2]>) -> Self {
        self.described_column(path, pair, None, Vec::new())
    }

    /// For the binding: as [`Self::column`], with the column's minimum and maximum and the names of its stacked
    /// columns.
    #[doc(hidden)]
    pub fn described_column(
        mut self,
        path: impl Into<ColumnPath>,
        pair: Option<[Tensor; 2]>,
        range: Option<[Tensor; 2]>,
        stacked: Vec<String>,
    ) -> Self {
        self.given.get_or_insert_default().push((path.into().to_string(), Statistics { pair, range, stacked }));
        self
    }

    /// Replaces nulls and NaN after scaling. The time steps that [`Dataset::extend`] has appended stay missing.
    pub fn fill(self, fill: f32) -> Self {
        Self { fill: Some(fill), ..self }
    }
}

impl Dataset {
    /// Normalizes numeric columns to `float32`, separately for each position of their fixed trailing dimensions.
    ///
    /// The statistics are fitted on the training set, whether this step comes before or after the split. A constant
    /// column becomes 0. A path may contain `*`, which skips encoded categorical columns.
    pub fn scale(&self, columns: impl IntoIterator<Item = impl Into<ColumnPath>>, options: &Scale) -> Result<Self> {
        let columns = into_paths(columns);
        let Scale { method, given, fill } = options;
        if columns.is_empty() {
            bail!(Value, "scale needs at least one column");
        }
        if fill.is_some_and(f32::is_infinite) {
            bail!(Value, "scale's fill must be finite");
        }
        let leaves = self.numeric_leaves(&columns, "scale", |path| self.info().coding(path).is_none())?;
        let mut data = self.unrounded(leaves.iter().map(|leaf| &leaf.path))?;
        let mut node = ScaleNode { columns: Vec::new(), method: *method, fill: fill.filter(|fill| !fill.is_nan()) };
        let Some(given) = given else {
            node.columns = leaves.into_iter().map(|leaf| (leaf.path, None)).collect();
            return Self::new(node, vec![data.clone(), data.training(Fitted::Numbers)?]);
        };
        for leaf in leaves {
            let name = leaf.path.join(".");
            let own = given.iter().rfind(|(path, _)| *path == name).map(|(_, own)| own.clone()).unwrap_or_default();
            data = data.stacked_as(&leaf.path, &own.stacked)?;
            let linear = LinearScale::new(*method, &own, &data.numeric_leaf(&leaf.path)?);
            node.columns.push((leaf.path, Some(linear.map_err(|error| error.in_column(name))?)));
        }
        data.then(node)
    }

    fn numeric_leaf(&self, path: &Names) -> Result<NumericLeaf> {
        let not_numeric = || error!(Type, "scale expects a column of numbers").in_column(path.join("."));
        NumericLeaf::new(self.info().schema.fields(), path.clone())?.ok_or_else(not_numeric)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ScaleNode {
    /// A column without a `LinearScale` is fitted.
    pub columns: Vec<(Names, Option<LinearScale>)>,
    pub method: ScaleMethod,
    pub fill: Option<f32>,
}

impl ScaleNode {
    pub fn fitted_paths(&self) -> impl Iterator<Item = &Names> {
        self.columns.iter().filter(|(_, given)| given.is_none()).map(|(path, _)| path)
    }

    pub(in crate::dataset) fn describe(&self) -> String {
        format!("scale({})", listed(&Vec::from_iter(self.columns.iter().map(|(path, _)| path.clone()))))
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, Scaler)> {
        let data = &inputs[0];
        let training = &inputs[inputs.len() - 1];
        data.check_has(self.columns.iter().map(|(path, _)| path), "scale")?;
        training.check_has(self.fitted_paths(), "the scale of the training set")?;
        let mut columns = Vec::new();
        for (path, given) in &self.columns {
            let leaf = training.numeric_leaf(path)?;
            let width = data.numeric_leaf(path)?.width();
            let widths = given.as_ref().map_or([leaf.width(); 2], |own| [own.centres.len(), own.factors.len()]);
            if widths != [width; 2] {
                let error = error!(Value, "expected {} values as in training, found {width}", widths[0]);
                return Err(error.in_column(path.join(".")));
            }
            columns.push((leaf, given.clone().map_or_else(OnceLock::new, OnceLock::from)));
        }
        let is_own = training.is(data) && !data.has_history();
        let fit =
            Arc::new(Fit { data: data.clone(), training: training.clone(), is_own, method: self.method, columns });
        let extended = data.info().series.iter().flat_map(|series| &series.extended).filter(|_| self.fill.is_some());
        let is_extended = |path: &Names| extended.clone().any(|list| path.starts_with(list));
        let convert = |(at, ((path, _), meaning)): (usize, (&(Names, _), Meaning))| {
            let fit = fit.clone();
            let fill = self.fill;
            let keeps_end = is_extended(path);
            let is_vector = |field: &FieldRef| matches!(field.data_type(), DataType::FixedSizeList(_, 2..));
            let is_scaled_by_position = field_at(data.info().schema.fields(), path).is_some_and(is_vector);
            Conversion {
                path: path.clone(),
                field: Box::new(scaled_field),
                values: Box::new(move |values| {
                    let scaled = scale(values, fit.columns[at].1.get().expect("a table prepares its steps"), fill)?;
                    if keeps_end { with_missing_end(values, &scaled) } else { Ok(scaled) }
                }),
                meaning: Meaning { is_scaled_by_position, role: None, padding: None, ..meaning },
            }
        };
        let meanings = data.meanings(self.columns.iter().map(|(path, _)| path));
        let columns = self.columns.iter().zip(meanings).enumerate().map(convert).collect();
        let own = fit.clone();
        let (mut info, conversions) =
            Conversions::bind(data.info(), ReplaceDepth::Field, columns, move |wanted, all| own.find(wanted, all))?;
        if let Some(series) = &mut info.series {
            // Only a whole series shows where it ends.
            series.can_be_sliced &= !self.columns.iter().any(|(path, _)| is_extended(path));
        }
        Ok((info, Scaler { conversions, fit, holdout: FitGuard::default() }))
    }
}

pub(crate) struct Scaler {
    pub conversions: Arc<Conversions>,
    fit: Arc<Fit>,
    /// The holdout of the first windows or preparation to use this scaler. See [`Dataset::check_one_holdout`].
    pub holdout: FitGuard<u32>,
}

impl Scaler {
    /// The scale of the column at `path`, if this step scales it.
    pub fn fitted_at(&self, path: &Names) -> Result<Option<&LinearScale>> {
        let Some(at) = self.fit.columns.iter().position(|(leaf, _)| leaf.path == *path) else { return Ok(None) };
        self.fit.find(&[at], None)?;
        Ok(self.fit.columns[at].1.get())
    }

    /// The scale of each column, which may take a pass to fit.
    pub fn fitted(&self) -> Result<Vec<(Names, Option<LinearScale>)>> {
        self.fit.find(&Vec::from_iter(0..self.fit.columns.len()), None)?;
        Ok(self.fit.columns.iter().map(|(leaf, linear)| (leaf.path.clone(), linear.get().cloned())).collect())
    }
}

struct Fit {
    data: Dataset,
    training: Dataset,
    /// Whether the training rows are exactly the rows that are scaled.
    is_own: bool,
    method: ScaleMethod,
    columns: Vec<(NumericLeaf, OnceLock<LinearScale>)>,
}

impl Fit {
    /// Computes in one pass the statistics of all the `wanted` columns that lack them.
    fn find(&self, wanted: &[usize], all: Option<&[RecordBatch]>) -> Result<()> {
        let unfitted: Vec<_> =
            wanted.iter().map(|&at| &self.columns[at]).filter(|(_, own)| own.get().is_none()).collect();
        let Some((first, _)) = unfitted.first() else { return Ok(()) };
        if self.training.row_count()? == 0 && self.data.row_count()? > 0 {
            let error = error!(
                Value,
                "scale is fitted on the training set, which has no row after the same steps; scale before those steps, \
                 or pass stats="
            );
            return Err(error.in_column(first.path.join(".")));
        }
        let leaves: Vec<NumericLeaf> = unfitted.iter().map(|(leaf, _)| leaf.clone()).collect();
        let shares: &[f64] = if self.method == ScaleMethod::Quantile { &QUANTILES } else { &[] };
        let found = self.training.stats_at(&leaves, shares, all.filter(|_| self.is_own))?;
        for ((leaf, linear), stats) in unfitted.into_iter().zip(found) {
            let found = LinearScale::new(self.method, &Statistics::new(self.method, &stats), leaf);
            let found = found.map_err(|error| error.in_column(leaf.path.join(".")))?;
            linear.get_or_init(|| found);
        }
        Ok(())
    }
}

fn scaled_field(field: &FieldRef) -> Result<FieldRef> {
    replace_field(field, &[], ReplaceDepth::Values, &|leaf| Ok(retyped(leaf, DataType::Float32)))
}

/// A null list stays null, but a null vector is filled.
fn scale(values: &ArrayRef, linear: &LinearScale, fill: Option<f32>) -> Result<ArrayRef> {
    let (Some(level), Some(item)) = (ListLevel::of(values), item_field(values.data_type())) else {
        return scale_numbers(values, linear, fill);
    };
    let item = scaled_field(item)?;
    let items = scale(&level.items()?, linear, fill)?;
    let items = cast(&items, item.data_type())?;
    match *values.data_type() {
        DataType::FixedSizeList(_, size) if fill.is_some() && items.null_count() == 0 => {
            Ok(Arc::new(FixedSizeListArray::try_new_with_length(item, size, items, None, values.len())?))
        }
        _ => level.around(item, items),
    }
}

fn scale_numbers(values: &ArrayRef, linear: &LinearScale, fill: Option<f32>) -> Result<ArrayRef> {
    let mut block = Block::recycled(values.len() * size_of::<f32>())?;
    let out = typed_mut::<f32>(&mut block);
    let filler = fill.unwrap_or(f32::NAN);
    match values.as_primitive_opt::<Float32Type>() {
        _ if values.is_empty() => {}
        Some(floats) => linear.apply(floats.values(), filler, out),
        None => linear.apply(cast(values, &DataType::Float64)?.as_primitive::<Float64Type>().values(), filler, out),
    }
    if let Some(nulls) = values.nulls() {
        (!nulls.inner()).set_indices().for_each(|null| out[null] = filler);
    }
    Ok(Arc::new(Float32Array::new(block.freeze().into(), values.nulls().filter(|_| fill.is_none()).cloned())))
}

/// The `filled` series, with the trailing nulls of `original` restored, so that a forecast starts there.
fn with_missing_end(original: &ArrayRef, filled: &ArrayRef) -> Result<ArrayRef> {
    let (Some(before), Some(after)) = (ListLevel::of(original).filter(ListLevel::is_ragged), ListLevel::of(filled))
    else {
        bail!(Type, "scale's fill would fill in the missing time steps that extend has appended; scale before extend")
    };
    let items = before.shown_items()?;
    let mut is_end = BooleanBufferBuilder::new(0);
    for length in before.lengths() {
        let missing = (is_end.len()..is_end.len() + length).rev().take_while(|&step| items.is_null(step)).count();
        is_end.append_n(length - missing, false);
        is_end.append_n(missing, true);
    }
    let item = item_field(filled.data_type()).expect("it is a list").clone();
    after.around(item, nullif(&after.items()?, &BooleanArray::new(is_end.finish(), None))?)
}
