//! Converts batches to nested Python dicts, or to pyarrow record batches.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::{Array, ArrayRef};
use arrow_schema::TimeUnit;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::{MutexExt, PyOnceLock};
use pyo3::types::{IntoPyDict, PyDict, PyString};
use sheaf::{Batch, Cast, DType, Values};

use super::options::to_cast;
use super::strings::Strings;
use crate::Object;
use crate::arrays::{Parts, Target, frameworks, numpy_row};
use crate::capsules::export_batch;
use crate::error::{Result, bail};

/// Delivers batches that all have the same column paths to one `to=` and `device=`.
pub struct Delivery {
    to: String,
    target: Arc<Target>,
    keys: PyOnceLock<Keys>,
    strings: Strings,
    /// Small batches are collated in groups. This caches the latest group.
    latest: Mutex<Option<(Arc<Batch>, Group)>>,
}

/// The Python objects created once for a whole group of small batches.
enum Group {
    /// Each batch is a slice of one record batch.
    RecordBatches(Py<PyAny>),
    Columns(Vec<GroupColumn>),
    /// The framework needs each batch converted separately.
    Nothing,
}

enum GroupColumn {
    Numbers(Parts),
    Text(ArrayRef),
}

struct Keys {
    entries: Vec<Entry>,
    /// The top-level dict without values. A copy of it does not need to grow as it is filled.
    outermost: Py<PyDict>,
}

/// One entry of the nested dict, in insertion order.
struct Entry {
    /// The index of the dict that contains it, in creation order.
    parent: usize,
    key: Py<PyString>,
    is_dict: bool,
}

impl Delivery {
    pub fn new(py: Python<'_>, to: &str, device: Option<&Object<'_>>) -> Result<Self> {
        Ok(Self {
            to: to.to_owned(),
            target: Target::new(py, to, device)?.into(),
            keys: PyOnceLock::new(),
            strings: Strings::default(),
            latest: Mutex::default(),
        })
    }

    /// Clears the cached keys: a loaded state can change the default tail, and so whether batches have `row_mask`.
    pub fn for_other_paths(&self) -> Self {
        Self {
            to: self.to.clone(),
            target: self.target.clone(),
            keys: PyOnceLock::new(),
            strings: Strings::default(),
            latest: Mutex::default(),
        }
    }

    /// Parses `cast=` and adds the framework's own narrowing, so that an overflow error can report its row.
    pub fn cast(&self, cast: &Object<'_>) -> Result<Cast> {
        let cast = to_cast(cast, |dtype| supported_by(&self.to, dtype))?;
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
        if let Some((whole, number)) = batch.as_sub_batch()
            && let Some(part) = self.deliver_part(py, whole, number, batch.num_rows())?
        {
            return Ok(part);
        }
        if self.to == "arrow" {
            return record_batch(py, batch);
        }
        let keys = self.keys(py, &batch)?;
        let values = batch.into_values();
        let mut all = Vec::with_capacity(values.len());
        let mut texts = Vec::with_capacity(values.len());
        for values in values {
            match values {
                Values::Tensor(tensor) => {
                    all.push(tensor);
                    texts.push(None);
                }
                Values::Text(text) => texts.push(Some(self.strings.list(py, &text, 0..text.len())?)),
                other => bail!(Type, "cannot convert {other:?} to Python"),
            }
        }
        let mut arrays = self.target.deliver_all(py, all)?.into_iter();
        nest(py, keys, texts.into_iter().filter_map(|text| text.or_else(|| arrays.next())).map(Ok))
    }

    fn keys(&self, py: Python<'_>, batch: &Batch) -> PyResult<&Keys> {
        self.keys.get_or_try_init(py, || keys_of(py, batch))
    }

    /// Copies one row to NumPy scalars and arrays, without the batch axis.
    pub fn deliver_row<'py>(&self, py: Python<'py>, batch: &Batch, row: usize) -> Result<Object<'py>> {
        let leaves = batch.iter().map(|(_, values)| match values {
            Values::Tensor(tensor) => numpy_row(py, tensor, row),
            Values::Text(text) => Ok(self.strings.item(py, text, row)?),
            other => bail!(Type, "cannot convert {other:?} to Python"),
        });
        nest(py, self.keys(py, batch)?, leaves)
    }

    fn deliver_part<'py>(
        &self,
        py: Python<'py>,
        whole: &Arc<Batch>,
        number: usize,
        rows: usize,
    ) -> Result<Option<Object<'py>>> {
        let mut latest = self.latest.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner);
        let (_, objects) = match &mut *latest {
            Some(known) if Arc::ptr_eq(&known.0, whole) => known,
            other => other.insert((whole.clone(), self.group_of(py, whole, whole.num_rows() / rows)?)),
        };
        let columns = match objects {
            Group::RecordBatches(all) => return Ok(Some(all.bind(py).get_item(number)?)),
            Group::Columns(columns) => columns,
            Group::Nothing => return Ok(None),
        };
        let leaves = columns.iter().map(|column| match column {
            GroupColumn::Numbers(parts) => self.target.deliver_part(py, parts, number),
            GroupColumn::Text(text) => Ok(self.strings.list(py, text, number * rows..(number + 1) * rows)?),
        });
        nest(py, self.keys(py, whole)?, leaves).map(Some)
    }

    fn group_of(&self, py: Python<'_>, batch: &Batch, parts: usize) -> Result<Group> {
        if self.to == "arrow" {
            let arguments = (record_batch(py, batch.clone())?, batch.num_rows() / parts);
            return Ok(Group::RecordBatches(
                frameworks(py)?.call_method1(intern!(py, "BatchSlices"), arguments)?.unbind(),
            ));
        }
        let mut columns = Vec::new();
        for (_, values) in batch.iter() {
            columns.push(match values {
                Values::Tensor(tensor) if self.target.takes_parts(tensor.dtype()) => {
                    GroupColumn::Numbers(Parts::new(py, tensor, parts)?)
                }
                Values::Text(text) => GroupColumn::Text(text.clone()),
                _ => return Ok(Group::Nothing),
            });
        }
        Ok(Group::Columns(columns))
    }
}

/// Returns `dtype`, unless the framework `to` lacks it.
pub fn supported_by(to: &str, dtype: DType) -> Result<DType> {
    if (to, dtype) == ("numpy", DType::BFloat16) {
        bail!(Type, "NumPy has no bfloat16: it needs to='torch' or to='jax'");
    }
    Ok(dtype)
}

fn record_batch(py: Python<'_>, batch: Batch) -> Result<Object<'_>> {
    static IMPORT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    Ok(IMPORT.import(py, "sheaf._frameworks", "record_batch")?.call1(export_batch(py, batch.into())?)?)
}

/// Builds the nested dict from `leaves`.
fn nest<'py>(
    py: Python<'py>,
    keys: &Keys,
    mut leaves: impl Iterator<Item = Result<Object<'py>>>,
) -> Result<Object<'py>> {
    let outermost = keys.outermost.bind(py).copy()?;
    let mut inner = Vec::new();
    for Entry { parent, key, is_dict } in &keys.entries {
        let value = match is_dict {
            true => inner.push_mut(PyDict::new(py)).clone().into_any(),
            false => leaves.next().expect("the batch has an array for each key")?,
        };
        parent.checked_sub(1).map_or(&outermost, |parent| &inner[parent]).set_item(key, value)?;
    }
    Ok(outermost.into_any())
}

fn keys_of(py: Python<'_>, batch: &Batch) -> PyResult<Keys> {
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
    let outermost = entries.iter().filter(|entry| entry.parent == 0).map(|entry| (&entry.key, py.None()));
    Ok(Keys { outermost: outermost.into_py_dict(py)?.unbind(), entries })
}
