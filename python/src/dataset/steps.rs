//! The steps of `sheaf.Dataset`, as functions over the core's dataset.

use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyString};
use sheaf::{CalendarFeature, Cut, Dataset, Scale};

use super::map::to_map;
use super::options::to_missing;
use super::{CoreDataset, Object, to_dataset, to_path, to_paths};
use crate::arrays::{parse_dtype, parse_index_item, to_tensor};
use crate::error::Result;
use crate::waiting::patiently;

/// Makes the steps of one dataset.
#[pyclass(frozen, module = "sheaf._native")]
pub struct CoreSteps(pub Dataset);

impl CoreSteps {
    fn step(
        &self,
        py: Python<'_>,
        step: impl FnOnce(&Dataset) -> sheaf::Result<Dataset> + Send + 'static,
    ) -> Result<CoreDataset> {
        let dataset = self.0.clone();
        patiently(py, move || step(&dataset)).map(CoreDataset)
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

    fn number(&self, name: &str) -> Result<CoreDataset> {
        Ok(CoreDataset(self.0.number(name)?))
    }

    fn map(
        &self,
        call: Object<'_>,
        name: String,
        columns: Option<Vec<Object<'_>>>,
        key: Option<String>,
    ) -> Result<CoreDataset> {
        let (py, mut map) = (call.py(), to_map(call.clone().unbind()).name(name));
        if let Some(columns) = columns {
            map = map.columns(to_paths(&columns)?);
        }
        if let Some(key) = key {
            map = map.key(key);
        }
        self.step(py, move |data| data.map(map))
    }

    fn join(&self, other: &Object<'_>, on: Vec<Object<'_>>, missing: &Object<'_>) -> Result<CoreDataset> {
        Ok(CoreDataset(self.0.join(&to_dataset(other)?, to_paths(&on)?, to_missing(missing)?)?))
    }

    fn stack(&self, name: &str, columns: Vec<Object<'_>>, dtype: &Object<'_>) -> Result<CoreDataset> {
        Ok(CoreDataset(self.0.stack(name, to_paths(&columns)?, parse_dtype(dtype)?)?))
    }

    /// `stats` has the two statistics of the method for each path, or None where it lacks them.
    fn scale(
        &self,
        columns: Vec<Object<'_>>,
        stats: Option<Vec<(Object<'_>, Option<[Object<'_>; 2]>)>>,
        method: &str,
        fill: Option<f32>,
    ) -> Result<CoreDataset> {
        let mut scale = Scale::new(method.parse()?);
        if let Some(fill) = fill {
            scale = scale.fill(fill);
        }
        if stats.is_some() {
            // Even an empty dict says that the dataset's own statistics are not to be used.
            scale = scale.stats(&[]);
        }
        for (path, pair) in stats.iter().flatten() {
            let pair =
                pair.as_ref().map(|[first, second]| -> Result<_> { Ok([to_tensor(first)?, to_tensor(second)?]) });
            scale = scale.column(to_path(path)?, pair.transpose()?);
        }
        Ok(CoreDataset(self.0.scale(to_paths(&columns)?, &scale)?))
    }

    fn weighted(&self, column: &Object<'_>, rows: Option<u64>) -> Result<CoreDataset> {
        Ok(CoreDataset(self.0.weighted(to_path(column)?, rows)?))
    }

    fn balanced(&self, columns: Vec<Object<'_>>, rows: Option<u64>) -> Result<CoreDataset> {
        Ok(CoreDataset(self.0.balanced(to_paths(&columns)?, rows)?))
    }

    fn split(
        &self,
        py: Python<'_>,
        fraction: f64,
        seed: u64,
        stratify: Option<Vec<Object<'_>>>,
    ) -> Result<[CoreDataset; 2]> {
        let (data, stratify) = (self.0.clone(), stratify.map(|paths| to_paths(&paths)).transpose()?);
        let sides = patiently(py, move || match stratify {
            Some(paths) => data.split_stratified(fraction, seed, paths),
            None => data.split(fraction, seed),
        })?;
        Ok(<[_; 2]>::from(sides).map(CoreDataset))
    }

    fn split_time(&self, cuts: Vec<Object<'_>>) -> Result<Vec<CoreDataset>> {
        let to_cut = |cut: &Object<'_>| match cut {
            text if text.is_instance_of::<PyString>() => text.extract().map(Cut::Time),
            share if share.is_instance_of::<PyFloat>() => share.extract().map(Cut::Share),
            integer => integer.extract().map(Cut::Integer),
        };
        let parts = self.0.split_time(cuts.iter().map(to_cut).collect::<PyResult<Vec<_>>>()?)?;
        Ok(parts.into_iter().map(CoreDataset).collect())
    }

    fn calendar(&self, features: Vec<String>) -> Result<CoreDataset> {
        let features =
            features.iter().map(|feature| feature.parse()).collect::<sheaf::Result<Vec<CalendarFeature>>>()?;
        Ok(CoreDataset(self.0.calendar(features)?))
    }

    fn extend(&self, steps: u32) -> Result<CoreDataset> {
        Ok(CoreDataset(self.0.extend(steps)?))
    }
}
