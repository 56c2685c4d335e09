//! The native preparation that `sheaf.Preparation` wraps.

use pyo3::prelude::*;
use sheaf::{Inverted, Preparation};

use super::CoreDataset;
use super::columns::{Raise, source_of_records};
use super::map::to_map;
use super::vocabulary::word_to_python;
use crate::Object;
use crate::arguments::to_path;
use crate::arrays::{Target, to_tensor};
use crate::error::Result;
use crate::waiting::run_interruptible;

#[pyclass(frozen, module = "sheaf._native")]
pub struct CorePreparation(pub Preparation);

#[pymethods]
impl CorePreparation {
    #[staticmethod]
    fn from_json(py: Python<'_>, text: String, functions: Vec<Object<'_>>) -> Result<Self> {
        let functions = functions.iter().map(to_map).collect::<Result<Vec<_>>>()?;
        run_interruptible(py, move || Preparation::from_json(&text, functions)).map(Self)
    }

    fn to_json(&self, py: Python<'_>) -> Result<String> {
        let preparation = self.0.clone();
        run_interruptible(py, move || preparation.to_json())
    }

    fn apply_to_records(&self, records: &Object<'_>) -> Result<CoreDataset> {
        let source = source_of_records(records, Some(&self.0.columns().collect::<Vec<_>>()), Raise::AtOnce)?;
        Ok(CoreDataset(records.py().detach(|| self.0.apply(source))?))
    }

    fn apply(&self, py: Python<'_>, data: &CoreDataset) -> Result<CoreDataset> {
        Ok(CoreDataset(py.detach(|| self.0.apply_to(&data.0))?))
    }

    /// Returns an array of unscaled numbers, or a flat list of decoded vocabulary values.
    fn invert<'py>(&self, column: &Object<'py>, values: &Object<'py>) -> Result<Object<'py>> {
        let py = column.py();
        match self.0.invert(to_path(column)?, &to_tensor(values)?)? {
            Inverted::Numbers(numbers) => Target::NUMPY.deliver(py, numbers),
            Inverted::Values(words) => {
                let words = words.iter().map(|word| word.as_ref().map(|word| word_to_python(py, word)).transpose());
                Ok(words.collect::<PyResult<Vec<_>>>()?.into_pyobject(py)?)
            }
        }
    }

    fn describe(&self) -> String {
        self.0.to_string()
    }
}
