//! The native side of the step methods of `sheaf.Dataset`.

use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyString};
use sheaf::{AsOf, CalendarFeature, Cut, Dataset, Every, Scale, SplitOptions};

use super::CoreDataset;
use super::map::to_map;
use super::options::{GroupOptions, to_missing};
use super::vocabulary::to_vocabulary;
use crate::Object;
use crate::arguments::{to_path, to_paths};
use crate::arrays::{parse_dtype, parse_index_item, to_tensor};
use crate::error::Result;
use crate::waiting::run_interruptible;

/// A column path, the scaling method's two statistics, the minimum and maximum, and the names of stacked columns.
type GivenColumn<'py> = (Object<'py>, Option<[Object<'py>; 2]>, Option<[Object<'py>; 2]>, Vec<String>);

/// The `seed`, `by` and `stratify` arguments.
#[derive(FromPyObject)]
struct SplitArguments<'py>(u64, Option<Vec<Object<'py>>>, Option<Vec<Object<'py>>>);

impl SplitArguments<'_> {
    fn to_core(&self) -> Result<SplitOptions> {
        let Self(seed, by, stratify) = self;
        let mut options = SplitOptions::new(*seed);
        if let Some(keys) = by {
            options = options.by(to_paths(keys)?);
        }
        if let Some(columns) = stratify {
            options = options.stratify(to_paths(columns)?);
        }
        Ok(options)
    }
}

/// Applies steps to one dataset.
#[pyclass(frozen, module = "sheaf._native")]
pub struct CoreSteps(pub Dataset);

impl CoreSteps {
    fn step(
        &self,
        py: Python<'_>,
        step: impl FnOnce(&Dataset) -> sheaf::Result<Dataset> + Send + 'static,
    ) -> Result<CoreDataset> {
        let dataset = self.0.clone();
        run_interruptible(py, move || step(&dataset)).map(CoreDataset)
    }
}

#[pymethods]
impl CoreSteps {
    fn select(&self, columns: Vec<(Option<String>, Object<'_>)>) -> Result<CoreDataset> {
        let columns =
            columns.into_iter().map(|(name, path)| Ok((name, to_path(&path)?))).collect::<Result<Vec<_>>>()?;
        Ok(CoreDataset(self.0.select_as(columns)?))
    }

    fn drop(&self, columns: Vec<Object<'_>>) -> Result<CoreDataset> {
        Ok(CoreDataset(self.0.drop(to_paths(&columns)?)?))
    }

    fn filter(&self, py: Python<'_>, condition: String) -> Result<CoreDataset> {
        self.step(py, move |data| data.filter(&condition))
    }

    fn take(&self, index: &Object<'_>) -> Result<CoreDataset> {
        let parsed = parse_index_item(index)?;
        self.step(index.py(), move |data| data.take(&parsed))
    }

    fn head(&self, py: Python<'_>, count: u64) -> Result<CoreDataset> {
        self.step(py, move |data| data.head(count))
    }

    fn compute(&self, py: Python<'_>, columns: Vec<(String, String)>) -> Result<CoreDataset> {
        self.step(py, move |data| data.compute(columns))
    }

    fn number(&self, name: &str) -> Result<CoreDataset> {
        Ok(CoreDataset(self.0.number(name)?))
    }

    fn map(&self, function: &Object<'_>, columns: Option<Vec<Object<'_>>>, is_whole: bool) -> Result<CoreDataset> {
        let mut map = to_map(function)?;
        if let Some(columns) = columns {
            map = map.columns(to_paths(&columns)?);
        }
        self.step(function.py(), move |data| data.map(if is_whole { map.whole() } else { map }))
    }

    fn encode(&self, columns: Vec<Object<'_>>, vocabulary: &Object<'_>, is_shared: bool) -> Result<CoreDataset> {
        let py = vocabulary.py();
        let columns = to_paths(&columns)?;
        let vocabulary = to_vocabulary(vocabulary)?;
        self.step(py, move |data| match is_shared {
            true => data.encode_shared(columns, &vocabulary),
            false => data.encode(columns, &vocabulary),
        })
    }

    fn group_by(&self, py: Python<'_>, options: GroupOptions<'_>) -> Result<CoreDataset> {
        let options = options.to_core()?;
        self.step(py, move |data| data.group_by(&options))
    }

    fn join(&self, other: &CoreDataset, on: Vec<Object<'_>>, missing: &Object<'_>) -> Result<CoreDataset> {
        Ok(CoreDataset(self.0.join(&other.0, to_paths(&on)?, to_missing(missing)?)?))
    }

    fn join_as_of(
        &self,
        other: &CoreDataset,
        on: Vec<Object<'_>>,
        missing: &Object<'_>,
        time: &Object<'_>,
        within: Option<&str>,
    ) -> Result<CoreDataset> {
        let mut as_of = AsOf::new(to_path(time)?).missing(to_missing(missing)?);
        if let Some(within) = within {
            as_of = as_of.within_text(within)?;
        }
        Ok(CoreDataset(self.0.join_as_of(&other.0, to_paths(&on)?, &as_of)?))
    }

    fn stack(&self, py: Python<'_>, name: String, columns: Vec<Object<'_>>, dtype: &Object<'_>) -> Result<CoreDataset> {
        let columns = to_paths(&columns)?;
        let dtype = parse_dtype(dtype)?;
        self.step(py, move |data| data.stack(&name, columns, dtype))
    }

    fn scale(
        &self,
        py: Python<'_>,
        columns: Vec<Object<'_>>,
        stats: Option<Vec<GivenColumn<'_>>>,
        method: &str,
        fill: Option<f32>,
    ) -> Result<CoreDataset> {
        let mut scale = Scale::new(method.parse()?);
        if let Some(fill) = fill {
            scale = scale.fill(fill);
        }
        if stats.is_some() {
            // Even an empty dict means that statistics must not be fitted on the dataset.
            scale = scale.stats(&[]);
        }
        let tensors = |[first, second]: [Object<'_>; 2]| -> Result<_> { Ok([to_tensor(&first)?, to_tensor(&second)?]) };
        for (path, pair, range, stacked) in stats.into_iter().flatten() {
            let pair = pair.map(tensors).transpose()?;
            let range = range.map(tensors).transpose()?;
            scale = scale.described_column(to_path(&path)?, pair, range, stacked);
        }
        let columns = to_paths(&columns)?;
        self.step(py, move |data| data.scale(columns, &scale))
    }

    fn weighted(&self, column: &Object<'_>, rows: Option<u64>) -> Result<CoreDataset> {
        Ok(CoreDataset(self.0.weighted(to_path(column)?, rows)?))
    }

    fn balanced(&self, columns: Vec<Object<'_>>, rows: Option<u64>) -> Result<CoreDataset> {
        Ok(CoreDataset(self.0.balanced(to_paths(&columns)?, rows)?))
    }

    fn split(&self, py: Python<'_>, fraction: f64, options: SplitArguments<'_>) -> Result<[CoreDataset; 2]> {
        let data = self.0.clone();
        let options = options.to_core()?;
        Ok(<[_; 2]>::from(run_interruptible(py, move || data.split_with(fraction, &options))?).map(CoreDataset))
    }

    fn folds(&self, py: Python<'_>, count: u32, options: SplitArguments<'_>) -> Result<Vec<[CoreDataset; 2]>> {
        let data = self.0.clone();
        let options = options.to_core()?;
        let folds = run_interruptible(py, move || data.folds(count, &options))?;
        Ok(folds.into_iter().map(|sides| <[_; 2]>::from(sides).map(CoreDataset)).collect())
    }

    fn split_time(&self, py: Python<'_>, cuts: Vec<Object<'_>>, last: Vec<u32>) -> Result<Vec<CoreDataset>> {
        let to_cut = |cut: &Object<'_>| match cut {
            text if text.is_instance_of::<PyString>() => text.extract().map(Cut::Time),
            fraction if fraction.is_instance_of::<PyFloat>() => fraction.extract().map(Cut::Share),
            integer => integer.extract().map(Cut::Integer),
        };
        let data = self.0.clone();
        let cuts = cuts.iter().map(to_cut).collect::<PyResult<Vec<_>>>()?;
        let parts =
            run_interruptible(py, move || data.split_time(cuts.into_iter().chain(last.into_iter().map(Cut::Last))))?;
        Ok(parts.into_iter().map(CoreDataset).collect())
    }

    fn calendar(&self, features: Vec<String>) -> Result<CoreDataset> {
        let features =
            features.iter().map(|feature| feature.parse()).collect::<sheaf::Result<Vec<CalendarFeature>>>()?;
        Ok(CoreDataset(self.0.calendar(features)?))
    }

    fn with_time(
        &self,
        py: Python<'_>,
        columns: Vec<Object<'_>>,
        start: String,
        every: &str,
        name: String,
    ) -> Result<CoreDataset> {
        let columns = to_paths(&columns)?;
        let every: Every = every.parse()?;
        self.step(py, move |data| data.with_time(columns, &start, every, &name))
    }

    fn fill_forward(&self, columns: Vec<Object<'_>>, limit: Option<u32>) -> Result<CoreDataset> {
        Ok(CoreDataset(self.0.fill_forward(to_paths(&columns)?, limit)?))
    }

    fn extend(&self, steps: u32) -> Result<CoreDataset> {
        Ok(CoreDataset(self.0.extend(steps)?))
    }
}
