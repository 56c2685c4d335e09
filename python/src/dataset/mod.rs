//! The native dataset that `sheaf.Dataset` wraps.

mod columns;
mod iceberg;
mod map;
mod options;
mod pickle;
mod preparation;
mod sliced;
mod steps;
mod vocabulary;

use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use sheaf::{ColumnStats, Dataset};

use crate::Object;
use crate::arguments::{to_path, to_paths};
use crate::arrays::Target;
use crate::error::Result;
use crate::spec::specs_to_python;
use crate::waiting::{run_interruptible, run_interruptible_unless};
use crate::warnings::show;
use crate::{callbacks, capsules};
use options::{Options, builder_of};
pub use preparation::CorePreparation;
use steps::CoreSteps;
use vocabulary::vocabulary_to_python;

/// Converts a `sheaf.Dataset`, or anything that its constructor accepts.
pub fn to_dataset(data: &Object<'_>) -> Result<Dataset> {
    let core = data.py().import("sheaf._dataset")?.call_method1("as_dataset", (data,))?.getattr("_core")?;
    Ok(core.cast_into::<CoreDataset>().map_err(PyErr::from)?.get().0.clone())
}

/// Converts each input to a dataset. If `source` is given, adds a column of that name that identifies the input.
fn to_datasets(parts: &[Object<'_>], source: Option<&str>) -> Result<Vec<Dataset>> {
    let parts = parts.iter().map(to_dataset).collect::<Result<Vec<_>>>()?;
    Ok(source.map_or(Ok(parts.clone()), |name| sheaf::mark_parts(&parts, name))?)
}

/// Whether `location` is a local file small enough to open almost instantly in any format.
fn is_small_file(location: &Object<'_>) -> bool {
    let found = location.extract::<std::path::PathBuf>().ok().and_then(|path| path.metadata().ok());
    found.is_some_and(|file| file.is_file() && file.len() <= 256 << 10)
}

#[pyclass(frozen, module = "sheaf._native")]
pub struct CoreDataset(pub Dataset);

impl CoreDataset {
    fn run<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&Dataset) -> sheaf::Result<T> + Send + 'static,
    ) -> Result<T> {
        let dataset = self.0.clone();
        let outcome = run_interruptible_unless(dataset.is_small(), py, move || work(&dataset))?;
        show(py, self.0.take_warnings())?;
        Ok(outcome)
    }
}

#[pymethods]
impl CoreDataset {
    #[new]
    fn new(kind: &str, source: &Object<'_>, options: Options<'_>) -> Result<Self> {
        let is_small = kind == "location" && options.only_opens() && is_small_file(&source.get_item(0)?);
        let builder = builder_of(kind, source, &options)?;
        let builder = options.apply(builder)?;
        match kind {
            // A stream may call into Python, and some sources allow that only on the thread that created them.
            "table" | "stream" | "arrays" | "frame" | "records" | "sliced" => {
                Ok(Self(source.py().detach(|| builder.open())?))
            }
            _ => run_interruptible_unless(is_small, source.py(), || builder.open()).map(Self),
        }
    }

    #[staticmethod]
    fn mix(
        py: Python<'_>,
        parts: Vec<Object<'_>>,
        weights: Vec<f64>,
        rows: Option<u64>,
        source: Option<&str>,
        by: Option<Object<'_>>,
    ) -> Result<Self> {
        let parts = to_datasets(&parts, source)?;
        let by = by.as_ref().map(to_path).transpose()?;
        let mix = move || match by {
            Some(by) => sheaf::mix_by(&parts, &weights, rows, by),
            None => sheaf::mix(&parts, &weights, rows),
        };
        run_interruptible(py, mix).map(Self)
    }

    #[staticmethod]
    fn concat(py: Python<'_>, parts: Vec<Object<'_>>, source: Option<&str>) -> Result<Self> {
        let parts = to_datasets(&parts, source)?;
        run_interruptible(py, move || sheaf::concat(&parts)).map(Self)
    }

    fn steps(&self) -> CoreSteps {
        CoreSteps(self.0.clone())
    }

    /// Emits the warnings that were collected while building the dataset.
    fn show_warnings(&self, py: Python<'_>) -> PyResult<()> {
        show(py, self.0.take_warnings())
    }

    fn rows(&self, py: Python<'_>) -> Result<u64> {
        self.run(py, Dataset::len)
    }

    fn describe(&self, py: Python<'_>) -> Result<String> {
        let dataset = self.0.clone();
        run_interruptible(py, move || Ok(dataset.to_string()))
    }

    fn columns(&self) -> Vec<String> {
        self.0.schema().fields().iter().map(|field| field.name().clone()).collect()
    }

    fn to_html(&self, py: Python<'_>) -> Result<String> {
        self.run(py, Dataset::to_html)
    }

    fn write(&self, py: Python<'_>, path: std::path::PathBuf) -> Result<()> {
        self.run(py, |dataset| dataset.write(path))
    }

    fn spec<'py>(&self, py: Python<'py>) -> Result<Object<'py>> {
        specs_to_python(py, &self.0.spec()?)
    }

    fn schema<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyCapsule>> {
        capsules::export_schema(py, &self.0.schema())
    }

    /// The stream keeps `functions` alive.
    fn stream<'py>(&self, py: Python<'py>, functions: Py<PyAny>) -> Result<Bound<'py, PyCapsule>> {
        capsules::export_stream(
            py,
            callbacks::GilReleasingReader { reader: self.run(py, Dataset::reader)?, _functions: functions },
        )
    }

    fn vocabulary<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyDict>> {
        let all = PyDict::new(py);
        for (path, vocabulary) in self.run(py, Dataset::vocabulary)? {
            all.set_item(path.to_string(), vocabulary_to_python(py, &vocabulary)?)?;
        }
        Ok(all)
    }

    /// Returns, for each column, its statistics by name, its quantiles and the names of the columns stacked in it.
    fn stats<'py>(&self, py: Python<'py>, columns: Vec<Object<'py>>, levels: Vec<f64>) -> Result<Bound<'py, PyDict>> {
        let all = PyDict::new(py);
        let columns = to_paths(&columns)?;
        for (path, stats) in self.run(py, move |dataset| dataset.stats_of(columns, &levels))? {
            let ColumnStats { count, nulls, min, max, mean, std, quantiles, stacked, .. } = stats;
            let by_name = PyDict::new(py);
            for (name, tensor) in
                [("count", count), ("nulls", nulls), ("min", min), ("max", max), ("mean", mean), ("std", std)]
            {
                by_name.set_item(name, Target::NUMPY.deliver(py, tensor)?)?;
            }
            let quantiles = quantiles.into_iter().map(|(_, tensor)| Target::NUMPY.deliver(py, tensor));
            all.set_item(path.to_string(), (by_name, quantiles.collect::<Result<Vec<_>>>()?, stacked))?;
        }
        Ok(all)
    }

    fn preparation(&self, py: Python<'_>) -> Result<CorePreparation> {
        self.run(py, Dataset::preparation).map(CorePreparation)
    }

    fn to_pickle(&self, py: Python<'_>) -> Result<pickle::Parts> {
        self.run(py, Dataset::to_pickle).map(pickle::parts)
    }
}

#[pyfunction]
fn run_command(py: Python<'_>, args: Vec<std::ffi::OsString>) -> u8 {
    let status = py.detach(|| sheaf::cli::run(args));
    sheaf::print_warnings(false);
    status
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    sheaf::set_iceberg_planner(iceberg::plan);
    module.add_function(wrap_pyfunction!(run_command, module)?)?;
    module.add_function(wrap_pyfunction!(callbacks::finish_calls, module)?)?;
    module.add_function(wrap_pyfunction!(callbacks::forget_calls, module)?)?;
    module.add_function(wrap_pyfunction!(vocabulary::encode_words, module)?)?;
    module.add_function(wrap_pyfunction!(vocabulary::vocabulary_size, module)?)?;
    module.add_function(wrap_pyfunction!(vocabulary::vocabulary_to_json, module)?)?;
    module.add_function(wrap_pyfunction!(vocabulary::vocabulary_from_json, module)?)?;
    module.add_function(wrap_pyfunction!(pickle::dataset_from_pickle, module)?)?;
    module.add_class::<CorePreparation>()?;
    module.add_class::<vocabulary::CoreWords>()?;
    module.add_class::<CoreSteps>()?;
    module.add_class::<CoreDataset>()
}
