//! A Python function as the core's `Transform`, on threads that Python makes.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use sheaf::{Batch, BatchKey, Epoch, Loader, SampleValue, Task, Transform, Transformed};

use super::delivery::Delivery;
use super::unpadded::to_python;
use crate::error::Result;
use crate::waiting::until_ready;
use crate::warnings::show;

/// An exception is a result, so that it is raised as it is.
type Made = PyResult<Py<PyAny>>;

pub struct Function {
    /// None if the function takes a list of rows.
    pub delivery: Option<Delivery>,
    /// Takes a batch, or what `start_copy` made of it, and its seed.
    pub call: Py<PyAny>,
    pub start_copy: Option<Py<PyAny>>,
}

impl Function {
    fn input(&self, py: Python<'_>, batch: Batch) -> Made {
        let batch = match &self.delivery {
            Some(delivery) => delivery.deliver(py, batch)?.unbind(),
            None => rows(py, &batch)?,
        };
        match &self.start_copy {
            Some(start_copy) => start_copy.call1(py, (batch,)),
            None => Ok(batch),
        }
    }
}

fn rows(py: Python<'_>, batch: &Batch) -> Result<Py<PyAny>> {
    Ok(to_python(py, SampleValue::List(batch.to_rows()?))?.unbind())
}

impl Transform for Function {
    type Output = Made;

    fn apply(&self, batch: Batch, key: &BatchKey) -> sheaf::Result<Made> {
        Ok(Python::attach(|py| self.call.call1(py, (self.input(py, batch)?, key.seed()))))
    }

    fn begin(self: Arc<Self>, batch: Batch, key: BatchKey) -> Task<Made> {
        if self.start_copy.is_none() {
            return Box::new(move || self.apply(batch, &key));
        }
        let copy = Python::attach(|py| self.input(py, batch));
        Box::new(move || Ok(Python::attach(|py| self.call.call1(py, (copy?, key.seed())))))
    }

    fn lookahead(&self) -> usize {
        self.start_copy.is_some().into()
    }
}

#[pyclass(frozen, module = "sheaf._native")]
pub struct Results {
    results: Mutex<Transformed<Made>>,
    loader: Loader,
}

impl Results {
    pub fn new(epoch: Epoch, loader: Loader, workers: usize, function: Function) -> Result<Self> {
        Ok(Self { results: Mutex::new(epoch.apply_on_lent_threads(workers, function)?), loader })
    }

    fn results(&self, py: Python<'_>) -> MutexGuard<'_, Transformed<Made>> {
        self.results.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Results {
    fn __next__(&self, py: Python<'_>) -> Result<Option<Py<PyAny>>> {
        let mut results = self.results(py);
        until_ready(py, &mut *results, Transformed::wait)?;
        // Before the result is taken, so that a warning that is raised as an error loses none.
        show(py, self.loader.take_warnings())?;
        Ok(results.next().transpose()?.transpose()?)
    }

    fn __len__(&self, py: Python<'_>) -> usize {
        self.results(py).len()
    }

    fn worker(&self, py: Python<'_>) -> Worker {
        Worker(Mutex::new(Some(Box::new(self.results(py).worker()))))
    }

    fn close(&self, py: Python<'_>) {
        self.results(py).close();
    }
}

/// The target of one of Python's threads. It does not keep the results alive, so dropping those ends it.
#[pyclass(frozen, module = "sheaf._native")]
pub struct Worker(Mutex<Option<Box<dyn FnOnce() + Send>>>);

#[pymethods]
impl Worker {
    fn __call__(&self, py: Python<'_>) {
        let work = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        py.detach(|| work.map(|work| work()));
    }
}
