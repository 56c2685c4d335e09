//! Recursively reads a sample, or the rows of a column.

use std::cell::OnceCell;

use arrow::buffer::Buffer;
use arrow::datatypes::ArrowNativeType;
use numpy::{PyArrayDescrMethods, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use pyo3::{Borrowed, ffi, intern};
use sheaf::{DType, SampleValue, Tensor};

use super::cells::read_described;
use super::torch::Torch;
use crate::Object;
use crate::arrays::{is_array, to_tensor};
use crate::error::{Failure, Result, bail};
use crate::tree::check_depth;

/// Reads one sample after another.
#[derive(Default)]
pub struct SampleReader<'py> {
    /// The path of keys to the current value. It is left in place on failure, for the error message.
    keys: Vec<Object<'py>>,
    lists: usize,
    /// Whether this reads a table column, which preserves masked arrays and allows only string keys.
    is_column: bool,
    torch: OnceCell<Option<Torch<'py>>>,
    /// The borrowed PyTorch tensors, each with its memory. With `None`, tensors are copied instead.
    loans: Option<Vec<(Object<'py>, Buffer)>>,
    /// Whether a tuple, a namespace or a non-string key was read as if it were part of a plain dict.
    pub saw_other_containers: bool,
}

impl<'py> SampleReader<'py> {
    /// A reader that treats every tuple as a list, as tuples inside lists always are.
    pub fn of_arrays() -> Self {
        Self { lists: 1, ..Self::default() }
    }

    /// Reads the list or array that is the table column at `path`.
    pub fn column(rows: &Object<'py>, path: &str) -> Result<SampleValue> {
        let mut reader = Self { is_column: true, ..Self::of_arrays() };
        reader.keys.push(PyString::new(rows.py(), path).into_any());
        reader.value(rows).map_err(|failure| failure.in_column(&reader.path()))
    }

    fn path(&self) -> String {
        self.keys.iter().map(ToString::to_string).collect::<Vec<_>>().join(".")
    }

    /// Passes `samples` to `work`, which must run no Python. Also returns whether any sample had non-dict containers.
    ///
    /// PyTorch tensors are borrowed. If there are any, the GIL stays held so that no other thread can resize them.
    pub fn with_samples<T: Send>(
        samples: &Bound<'py, PyList>,
        work: impl FnOnce(&[SampleValue]) -> sheaf::Result<T> + Send,
    ) -> Result<(T, bool)> {
        let py = samples.py();
        let mut reader = Self { loans: Some(Vec::new()), ..Self::default() };
        let samples =
            samples.iter().enumerate().map(|(row, sample)| reader.sample(&sample, row)).collect::<Result<Vec<_>>>()?;
        let loans = reader.loans.as_deref().unwrap_or_default();
        let outcome = match reader.torch.get().and_then(Option::as_ref).filter(|_| !loans.is_empty()) {
            None => py.detach(|| work(&samples))?,
            Some(torch) if loans.iter().all(|(value, memory)| torch.still_holds(value, memory)) => work(&samples)?,
            Some(_) => bail!(Value, "a tensor was resized or given other memory while the samples were read"),
        };
        Ok((outcome, reader.saw_other_containers))
    }

    fn sample(&mut self, sample: &Object<'py>, row: usize) -> Result<SampleValue> {
        self.value(sample).map_err(|failure| at_row(failure.in_column(&self.path()), row))
    }

    pub fn value(&mut self, value: &Object<'py>) -> Result<SampleValue> {
        check_depth(self.keys.len() + self.lists)?;
        let py = value.py();
        if let Ok(array) = value.cast_exact::<numpy::PyUntypedArray>() {
            // `to_tensor` would take microseconds to reject object and string arrays.
            if !b"OSUT".contains(&array.dtype().kind())
                && let Ok(tensor) = to_tensor(array)
            {
                return Ok(SampleValue::Tensor(tensor));
            }
        } else if let Ok(dict) = value.cast_exact::<PyDict>() {
            // Collect first: Python code that runs meanwhile may modify the dict, which makes PyO3's iterator panic.
            let entries: Vec<_> = dict.iter().collect();
            return self.dict(entries);
        } else if value.is_none() {
            return Ok(SampleValue::Null);
        } else if let Ok(flag) = value.cast::<PyBool>() {
            return Ok(SampleValue::Bool(flag.is_true()));
        } else if value.is_instance_of::<PyInt>() {
            return value.extract().map(SampleValue::Int).or_else(|_| to_tensor(value).map(SampleValue::Tensor));
        } else if let Ok(list) = value.cast::<PyList>() {
            return self.list(list);
        } else if let Ok(text) = value.cast::<PyString>() {
            let text = text.to_cow().map_err(|cause| sheaf::Error::new(sheaf::ErrorKind::Value, cause))?;
            return Ok(SampleValue::Text(text.into_owned()));
        } else if let Ok(float) = value.cast::<PyFloat>() {
            return Ok(SampleValue::Float(float.value()));
        } else if let Ok(bytes) = value.cast::<PyBytes>() {
            return Ok(SampleValue::Bytes(bytes.as_bytes().to_vec()));
        } else if let Ok(tuple) = value.cast::<PyTuple>() {
            if self.lists > 0 {
                return self.list(&tuple.to_list());
            }
            self.saw_other_containers = true;
            let keys = value
                .getattr_opt(intern!(py, "_fields"))?
                .map_or_else(|| PyList::new(py, 0..tuple.len()).map(Bound::into_any), Ok)?;
            return self.dict(keys.try_iter()?.collect::<PyResult<Vec<_>>>()?.into_iter().zip(tuple).collect());
        } else if let Some(tensor) = self.array(value)? {
            return Ok(SampleValue::Tensor(tensor));
        }
        if self.is_column {
            // An object array can contain itself.
            let levels = usize::from(value.is_instance_of::<numpy::PyUntypedArray>());
            self.lists += levels;
            let described = read_described(value, |within| self.value(within))?;
            self.lists -= levels;
            return Ok(described);
        }
        let (plain, is_tensor): (Object<'py>, bool) =
            py.import("sheaf._samples")?.call_method1("plain", (value,))?.extract()?;
        self.saw_other_containers |= plain.is_instance_of::<PyDict>();
        if is_tensor { to_tensor(&plain).map(SampleValue::Tensor) } else { self.value(&plain) }
    }

    /// Reads a numeric array from another framework, or a NumPy scalar.
    fn array(&mut self, value: &Object<'py>) -> Result<Option<Tensor>> {
        let torch = self.torch.get_or_init(|| Torch::find(value.py())).as_ref();
        // SAFETY: the tensor is either copied immediately, or is a loan that `with_samples` checks before it is read.
        match (torch.and_then(|torch| unsafe { torch.borrow(value) }), &mut self.loans) {
            (Some(tensor), None) => Ok(Some(tensor.into_unshared()?)),
            (Some(tensor), Some(loans)) => {
                loans.push((value.clone(), tensor.buffer().clone()));
                Ok(Some(tensor))
            }
            (None, _) if is_array(value)? => Ok(to_tensor(value).ok()),
            (None, _) => Ok(None),
        }
    }

    fn dict(&mut self, entries: Vec<(Object<'py>, Object<'py>)>) -> Result<SampleValue> {
        let mut fields = Vec::with_capacity(entries.len());
        for (key, value) in entries {
            let name = match key.cast_exact::<PyString>() {
                _ if self.is_column => column_name(&key)?,
                Ok(name) => name.to_string_lossy().into_owned(),
                Err(_) => {
                    self.saw_other_containers = true;
                    key.to_string()
                }
            };
            self.keys.push(key);
            fields.push((name, self.value(&value)?));
            self.keys.pop();
        }
        Ok(SampleValue::Dict(fields))
    }

    fn list(&mut self, list: &Bound<'py, PyList>) -> Result<SampleValue> {
        // A list of numbers of one type, such as token ids, takes one fifth of the memory when stored as a tensor.
        if let Some(ints) = all_of(list, DType::Int64, exact_int) {
            return Ok(SampleValue::Tensor(ints?));
        }
        if let Some(floats) = all_of(list, DType::Float64, |item| Some(item.cast_exact::<PyFloat>().ok()?.value())) {
            return Ok(SampleValue::Tensor(floats?));
        }
        let is_of_rows = self.is_column && (self.keys.len(), self.lists) == (1, 1);
        self.lists += 1;
        let mut items = Vec::with_capacity(list.len());
        for (position, item) in list.iter().enumerate() {
            match self.value(&item) {
                Ok(value) => items.push(value),
                Err(failure) if is_of_rows => return Err(at_row(failure.in_column(&self.path()), position)),
                Err(failure) => return Err(failure),
            }
        }
        self.lists -= 1;
        Ok(SampleValue::List(items))
    }
}

fn at_row(failure: Failure, row: usize) -> Failure {
    match failure {
        Failure::Core(error) => error.at_row(row as u64).into(),
        other => other,
    }
}

pub fn column_name(key: &Object<'_>) -> Result<String> {
    match key.cast::<PyString>() {
        Ok(name) => Ok(name.to_cow()?.into_owned()),
        Err(_) => bail!(Type, "a column name must be a string, found {key:?}"),
    }
}

#[inline]
fn exact_int(item: &Object<'_>) -> Option<i64> {
    let mut overflow = 0;
    // SAFETY: the item is a live `int`, for which this call runs no Python and raises nothing.
    let int = item
        .is_exact_instance_of::<PyInt>()
        .then(|| unsafe { ffi::PyLong_AsLongLongAndOverflow(item.as_ptr(), &mut overflow) });
    int.filter(|_| overflow == 0)
}

/// Reads every item as a `T`, or returns `None` if the list is empty or has another type. `read` must run no Python.
fn all_of<T: ArrowNativeType>(
    list: &Bound<'_, PyList>,
    dtype: DType,
    read: impl Fn(&Object<'_>) -> Option<T>,
) -> Option<sheaf::Result<Tensor>> {
    // SAFETY: the list has this item, and keeps it while the GIL is held and no Python runs.
    let item =
        |at: usize| read(&*unsafe { Borrowed::from_ptr(list.py(), ffi::PyList_GetItem(list.as_ptr(), at as _)) });
    let len = Some(list.len()).filter(|&len| len > 0 && item(0).is_some())?;
    let mut all = Vec::with_capacity(len);
    for at in 0..len {
        all.push(item(at)?);
    }
    Some(Tensor::from_buffer(dtype, [len], Buffer::from_vec(all)))
}
