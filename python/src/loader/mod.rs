//! The native loader that `sheaf.Loader` wraps.

mod audio;
mod batches;
mod decode;
mod delivery;
mod engine_transforms;
mod image;
mod options;
mod rows;
mod strings;
mod transform;
mod unpadded;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use sheaf::{Epoch, Loader, LoaderBuilder, LoaderOptions, Memory, State};

use batches::Batches;
pub use delivery::Delivery;
pub use options::{to_cast, to_padding, to_windows};
use transform::{Function, Results, Worker};

use crate::Object;
use crate::arguments::{Argument, field, to_path};
use crate::dataset::to_dataset;
use crate::error::Result;
use crate::spec::specs_to_python;
use crate::waiting::{run_interruptible, run_interruptible_unless};
use crate::warnings::show;

#[pyclass(frozen, module = "sheaf._native")]
struct CoreLoader {
    loader: Loader,
    delivery: Delivery,
    /// Whether reading and planning an epoch are quick enough to need no separate thread.
    is_small: bool,
    yields_rows: bool,
}

impl CoreLoader {
    fn run<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&Loader) -> sheaf::Result<T> + Send + 'static,
    ) -> Result<T> {
        let loader = self.loader.clone();
        let outcome = run_interruptible_unless(self.is_small, py, move || work(&loader))?;
        show(py, self.loader.take_warnings())?;
        Ok(outcome)
    }

    fn next_epoch(&self, py: Python<'_>) -> Result<Epoch> {
        // Prepare first: an interrupted call keeps running in the background, so only quick work may advance the epoch.
        self.run(py, Loader::prepare)?;
        let loader = self.loader.clone();
        Ok(py.detach(|| sheaf::on_this_thread(move || loader.iter()))?)
    }
}

#[pymethods]
impl CoreLoader {
    /// `options` has each argument of `sheaf.Loader` as an attribute. Its `transform` lists only built-in transforms.
    #[new]
    fn new(data: &Object<'_>, options: &Object<'_>) -> Result<Self> {
        let get = |name| field(options, name);
        let delivery = Delivery::new(data.py(), &get("to")?.text()?, Some(&get("device")?.value))?;
        let yields_rows = get("collate")?.given().is_some();
        let chosen = LoaderOptions {
            batch_size: get("batch_size")?.optional(Argument::size)?,
            shuffle: get("shuffle")?.flag()?,
            seed: get("seed")?.unsigned()?,
            windows: get("windows")?.optional(|windows| to_windows(&windows.value))?,
            bucket: get("bucket")?
                .optional(|paths| to_path(&paths.value).map_or_else(|_| paths.paths(), |path| Ok(vec![path])))?,
            max_tokens: get("max_tokens")?.optional(Argument::size)?,
            pack: get("pack")?.optional(|pack| options::to_pack(&pack.value))?,
            memory: to_memory(&get("memory")?)?,
            pad: to_padding(&get("pad")?.value)?,
            tail: get("tail")?.optional(Argument::variant)?,
            rank: get("rank")?.optional(Argument::size)?.unwrap_or(0),
            world_size: get("world_size")?.optional(Argument::size)?,
            cast: delivery.cast(&get("cast")?.value)?,
            threads: get("threads")?.optional(Argument::size)?,
            row_index: get("row_index")?.optional(Argument::text)?,
            unpadded: yields_rows,
            transforms: Default::default(),
        };
        let dataset = to_dataset(data)?;
        let is_small = chosen.windows.is_none() && get("decode")?.given().is_none() && dataset.is_small();
        let mut builder = engine_transforms::transforming(LoaderBuilder::new(&dataset, chosen), &get("transform")?)?;
        if let Some(decode) = get("decode")?.given() {
            builder = decode::decoding(builder, &decode, &get("to")?.text()?)?;
        }
        let loader = builder.build()?;
        show(data.py(), loader.take_warnings())?;
        Ok(Self { loader, delivery, is_small, yields_rows })
    }

    fn batches(&self, py: Python<'_>) -> Result<u64> {
        self.run(py, Loader::len)
    }

    fn set_epoch(&self, epoch: &Object<'_>) -> Result<()> {
        self.loader.set_epoch(Argument::new("epoch", epoch).unsigned()?);
        Ok(())
    }

    fn seek(&self, epoch: u64, batches: u64) {
        self.loader.seek(epoch, batches);
    }

    fn skip(&self, py: Python<'_>, batches: u64) -> Result<()> {
        self.run(py, move |loader| loader.skip(batches))
    }

    fn preparation(&self, py: Python<'_>) -> Result<crate::dataset::CorePreparation> {
        let loader = self.loader.clone();
        run_interruptible(py, move || loader.preparation()).map(crate::dataset::CorePreparation)
    }

    /// The batches keep the dataset's `functions` alive.
    fn iterate(&self, py: Python<'_>, functions: Py<PyAny>) -> Result<Batches> {
        Ok(Batches::new(self.next_epoch(py)?, self.loader.clone(), self.delivery.for_other_paths(), functions))
    }

    #[pyo3(signature = (call, workers, start_copy))]
    fn transform(
        &self,
        py: Python<'_>,
        call: Py<PyAny>,
        workers: usize,
        start_copy: Option<Py<PyAny>>,
    ) -> Result<Results> {
        let delivery = (!self.yields_rows).then(|| self.delivery.for_other_paths());
        let function = Function { delivery, call, start_copy };
        Results::new(self.next_epoch(py)?, self.loader.clone(), workers, function)
    }

    fn spec<'py>(&self, py: Python<'py>) -> Result<Object<'py>> {
        specs_to_python(py, &self.loader.spec())
    }

    fn stats<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyDict>> {
        let stats = self.loader.stats();
        let entries = PyDict::new(py);
        entries.set_item("rows", stats.rows)?;
        entries.set_item("batches", stats.batches)?;
        entries.set_item("rows_cut", stats.rows_cut)?;
        entries.set_item("series_left_out", stats.series_left_out)?;
        entries.set_item("pictures_damaged", stats.pictures_damaged)?;
        entries.set_item("padding", stats.padding)?;
        entries.set_item("seconds_waiting", stats.seconds_waiting)?;
        entries.set_item("seconds_decoding", stats.seconds_decoding)?;
        entries.set_item("seconds_transforming", stats.seconds_transforming)?;
        Ok(entries)
    }

    fn state(&self, py: Python<'_>) -> Result<String> {
        Ok(self.run(py, Loader::state_dict)?.to_string())
    }

    fn coming_state(&self, py: Python<'_>) -> Result<String> {
        Ok(self.run(py, Loader::coming_state)?.to_string())
    }

    fn load_state(&self, py: Python<'_>, json: &str) -> Result<()> {
        let state: State = json.parse()?;
        self.run(py, move |loader| loader.load_state_dict(&state))
    }
}

fn to_memory(memory: &Argument<'_>) -> Result<Memory> {
    Ok(if memory.value.is_instance_of::<PyString>() { memory.text()?.parse()? } else { memory.unsigned()?.into() })
}

#[pyfunction]
fn column_role(data: &Object<'_>, name: &str) -> Result<Option<String>> {
    Ok(sheaf::column_role(&to_dataset(data)?.schema(), name))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(options::check_option, module)?)?;
    module.add_function(wrap_pyfunction!(audio::check_audio, module)?)?;
    module.add_function(wrap_pyfunction!(image::check_image, module)?)?;
    module.add_function(wrap_pyfunction!(engine_transforms::check_transform, module)?)?;
    module.add_function(wrap_pyfunction!(column_role, module)?)?;
    module.add_class::<rows::CoreRows>()?;
    module.add_class::<Batches>()?;
    module.add_class::<Results>()?;
    module.add_class::<Worker>()?;
    module.add_class::<CoreLoader>()
}
