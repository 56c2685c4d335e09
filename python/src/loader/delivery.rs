//! Hands batches to Python as nested dicts, or as pyarrow record batches.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow_array::Array;
use arrow_schema::{DataType, TimeUnit};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDict, PyList, PyString};
use sheaf::{Batch, Cast, DType, Values};

use super::arguments::Object;
use super::options::to_cast;
use crate::arrays::Target;
use crate::dataset::capsules::export_batch;
use crate::error::{Result, bail};

/// The `to=` and `device=` for batches that all have the same paths.
pub struct Delivery {
    to: String,
    target: Arc<Target>,
    keys: PyOnceLock<Vec<Entry>>,
}

/// One entry of the nested dict, in the order of insertion.
struct Entry {
    /// The dict that it goes into, counted in the order that they are made.
    parent: usize,
    key: Py<PyString>,
    is_dict: bool,
}

impl Delivery {
    pub fn new(py: Python<'_>, to: &str, device: Option<&Object<'_>>) -> Result<Self> {
        Ok(Self { to: to.to_owned(), target: Target::new(py, to, device)?.into(), keys: PyOnceLock::new() })
    }

    /// A loaded state can change the default tail, and so whether batches have `row_mask`.
    pub fn for_other_paths(&self) -> Self {
        Self { to: self.to.clone(), target: self.target.clone(), keys: PyOnceLock::new() }
    }

    /// `cast=`, with the narrowing that the framework would do, so that a value that does not fit names its row.
    pub fn cast(&self, cast: &Object<'_>) -> Result<Cast> {
        let cast = to_cast(cast, |dtype| match (dtype, &*self.to) {
            (DType::BFloat16, "numpy") => bail!(Type, "NumPy has no bfloat16: it needs to='torch' or to='jax'"),
            _ => Ok(dtype),
        })?;
        let units = [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond];
        let times =
            units.into_iter().flat_map(|unit| [DType::DateTime(unit), DType::TimeDelta(unit)]).chain([DType::Date]);
        let untimed =
            |dtype: DType| if dtype.is_time() && matches!(&*self.to, "torch" | "jax") { DType::Int64 } else { dtype };
        let cast = match &*self.to {
            // No finer unit fits 32 bits.
            "jax" if self.target.narrowed(DType::Int64) == DType::Int32 => cast.count_times_in(TimeUnit::Second),
            "torch" | "jax" => cast.count_times_in(TimeUnit::Microsecond),
            _ => cast,
        };
        let wide = times.chain([DType::Int64, DType::UInt64, DType::Float64]);
        Ok(wide.fold(cast, |cast, dtype| cast.narrow(dtype, self.target.narrowed(untimed(dtype)))))
    }

    pub fn deliver<'py>(&self, py: Python<'py>, batch: Batch) -> Result<Object<'py>> {
        if self.to == "arrow" {
            return Ok(py.import("sheaf._loader")?.call_method1("_record_batch", export_batch(py, batch.into())?)?);
        }
        let entries = self.keys.get_or_init(py, || entries(py, &batch));
        let (mut dicts, mut values) = (vec![PyDict::new(py)], batch.into_values().into_iter());
        for Entry { parent, key, is_dict } in entries {
            let leaf = if *is_dict { None } else { values.next() };
            let value = match leaf {
                None => dicts.push_mut(PyDict::new(py)).clone().into_any(),
                Some(Values::Tensor(tensor)) => self.target.deliver(py, tensor)?,
                Some(Values::Text(text)) => text_list(py, &text, 0..text.len())?,
                Some(other) => bail!(Type, "Python cannot take {other:?}"),
            };
            dicts[*parent].set_item(key, value)?;
        }
        Ok(dicts.swap_remove(0).into_any())
    }
}

fn entries(py: Python<'_>, batch: &Batch) -> Vec<Entry> {
    let mut entries = Vec::new();
    let mut dicts: HashMap<&[String], usize> = HashMap::new();
    for (path, _) in batch.iter() {
        let mut parent = 0;
        for (depth, name) in path.iter().enumerate() {
            let is_dict = depth + 1 < path.len();
            if is_dict && let Some(&known) = dicts.get(&path[..=depth]) {
                parent = known;
                continue;
            }
            entries.push(Entry { parent, key: PyString::new(py, name).unbind(), is_dict });
            if is_dict {
                // The outermost dict is number 0.
                parent = dicts.len() + 1;
                dicts.insert(&path[..=depth], parent);
            }
        }
    }
    entries
}

fn text_list<'py>(py: Python<'py>, text: &dyn Array, items: std::ops::Range<usize>) -> PyResult<Object<'py>> {
    let item = |at: usize| match text.data_type() {
        _ if text.is_null(at) => Ok(py.None().into_bound(py)),
        DataType::LargeUtf8 => Ok(PyString::new(py, text.as_string::<i64>().value(at)).into_any()),
        DataType::LargeBinary => Ok(PyBytes::new(py, text.as_binary::<i64>().value(at)).into_any()),
        _ => {
            let lists = text.as_list::<i64>();
            text_list(py, lists.values(), lists.offsets()[at] as usize..lists.offsets()[at + 1] as usize)
        }
    };
    Ok(PyList::new(py, items.map(item).collect::<PyResult<Vec<_>>>()?)?.into_any())
}
