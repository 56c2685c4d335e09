//! The core's dataset, which `sheaf.Dataset` wraps.

pub mod capsules;
mod columns;
mod options;

use arrow::ipc::writer::StreamWriter;
use arrow_array::RecordBatchReader;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyString, PyTuple};
use sheaf::{ColumnPath, ColumnStats, Dataset, Word};

use crate::arrays::Target;
use crate::error::{Result, bail};
use crate::spec::specs_to_python;
use crate::waiting::patiently;
use crate::warnings::show;
use options::{Options, builder_of};

type Object<'py> = Bound<'py, PyAny>;

/// A `sheaf.Dataset`, or anything that one accepts.
pub fn to_dataset(data: &Object<'_>) -> Result<Dataset> {
    let core = data.py().import("sheaf._dataset")?.call_method1("as_dataset", (data,))?.getattr("_core")?;
    Ok(core.cast_into::<CoreDataset>().map_err(PyErr::from)?.get().0.clone())
}

/// A string such as `"user.age"`, or a tuple of names.
pub fn to_path(path: &Object<'_>) -> Result<ColumnPath> {
    if let Ok(text) = path.cast::<PyString>() {
        return Ok(text.to_string_lossy().as_ref().into());
    }
    match path.extract::<Vec<String>>() {
        Ok(names) if path.is_instance_of::<PyTuple>() && !names.is_empty() => Ok(names.into()),
        _ => bail!(Type, "a path is a string or a tuple of names, found {}", path.repr()?),
    }
}

#[pyclass(frozen, module = "sheaf._native")]
struct CoreDataset(Dataset);

impl CoreDataset {
    fn run<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&Dataset) -> sheaf::Result<T> + Send + 'static,
    ) -> Result<T> {
        let dataset = self.0.clone();
        let outcome = patiently(py, move || work(&dataset))?;
        show(py, self.0.take_warnings())?;
        Ok(outcome)
    }
}

#[pymethods]
impl CoreDataset {
    #[new]
    fn new(kind: &str, source: &Object<'_>, options: Options<'_>) -> Result<Self> {
        let builder = options.apply(builder_of(kind, source)?)?;
        match kind {
            // A stream may call into Python, which some sources allow only on the thread that made them.
            "table" | "stream" => Ok(Self(source.py().detach(|| builder.open())?)),
            _ => patiently(source.py(), || builder.open()).map(Self),
        }
    }

    #[staticmethod]
    fn mix(py: Python<'_>, parts: Vec<Object<'_>>, weights: Vec<f64>, rows: Option<u64>) -> Result<Self> {
        let parts = parts.iter().map(to_dataset).collect::<Result<Vec<_>>>()?;
        patiently(py, move || sheaf::mix(&parts, &weights, rows)).map(Self)
    }

    /// Shows what making it had to say, or passes over that, as a copy from a pickle does.
    fn settle_warnings(&self, py: Python<'_>, shown: bool) -> PyResult<()> {
        let warnings = self.0.take_warnings();
        if shown { show(py, warnings) } else { Ok(()) }
    }

    fn rows(&self, py: Python<'_>) -> Result<u64> {
        self.run(py, Dataset::len)
    }

    fn names(&self) -> Vec<String> {
        self.0.schema().fields().iter().map(|field| field.name().clone()).collect()
    }

    fn spec<'py>(&self, py: Python<'py>) -> Result<Object<'py>> {
        specs_to_python(py, &self.0.spec()?)
    }

    fn schema<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyCapsule>> {
        capsules::export_schema(py, &self.0.schema())
    }

    fn stream<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyCapsule>> {
        capsules::export_stream(py, self.run(py, Dataset::reader)?)
    }

    fn split(&self, py: Python<'_>, fraction: f64, seed: u64) -> Result<(Self, Self)> {
        self.run(py, move |dataset| dataset.split(fraction, seed)).map(|(first, second)| (Self(first), Self(second)))
    }

    fn vocabulary<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyDict>> {
        let to_python = |word: &Word| match word {
            Word::Int(value) => value.into_bound_py_any(py),
            Word::Text(text) => text.into_bound_py_any(py),
            other => other.to_string().into_bound_py_any(py),
        };
        let all = PyDict::new(py);
        for (path, vocabulary) in self.run(py, Dataset::vocabulary)? {
            let values = vocabulary.values().unwrap_or_default().iter().map(to_python).collect::<PyResult<Vec<_>>>()?;
            all.set_item(path.to_string(), (values, vocabulary.first_code(), vocabulary.unknown_code()))?;
        }
        Ok(all)
    }

    fn stats<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyDict>> {
        let all = PyDict::new(py);
        for (path, ColumnStats { count, nulls, min, max, mean, std, .. }) in self.run(py, Dataset::stats)? {
            let own = PyDict::new(py);
            for (name, tensor) in
                [("count", count), ("nulls", nulls), ("min", min), ("max", max), ("mean", mean), ("std", std)]
            {
                // Indexing with no index turns an array with no axes into a number.
                own.set_item(name, Target::NUMPY.deliver(py, tensor)?.get_item(())?)?;
            }
            all.set_item(path.to_string(), own)?;
        }
        Ok(all)
    }

    /// The source's identity and rows, which the kind of source named "pickled" takes.
    fn pickled_source(&self, py: Python<'_>) -> Result<(u64, Vec<u8>)> {
        self.run(py, |dataset| {
            let (identity, mut rows) = dataset.source_rows();
            let mut writer = StreamWriter::try_new(Vec::new(), &rows.schema())?;
            rows.try_for_each(|batch| writer.write(&batch?))?;
            Ok((identity, writer.into_inner()?))
        })
    }
}

#[pyfunction]
fn run_command(py: Python<'_>, args: Vec<std::ffi::OsString>) -> u8 {
    let status = py.detach(|| sheaf::cli::run(args));
    sheaf::print_warnings(false);
    status
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(run_command, module)?)?;
    module.add_class::<CoreDataset>()
}
