//! Runs a Python function as the core's `Transform`, on threads that Python creates.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use sheaf::{Batch, BatchKey, Epoch, Loader, SampleValue, Task, Transform, Transformed};

use super::delivery::Delivery;
use super::unpadded::to_python;
use crate::error::Result;
use crate::waiting::until_ready;
use crate::warnings::show;

/// An exception is carried as a result, so that it is re-raised unchanged.
type Outcome = PyResult<Py<PyAny>>;

pub struct Function {
    /// `None` if the function takes a list of rows.
    pub delivery: Option<Delivery>,
    /// Takes a batch, or the result of `start_copy` on it, and the batch's seed.
    pub call: Py<PyAny>,
    pub start_copy: Option<Py<PyAny>>,
}

impl Function {
    fn input(&self, py: Python<'_>, batch: Batch) -> Outcome {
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
    type Output = Outcome;

    fn apply(&self, batch: Batch, key: &BatchKey) -> sheaf::Result<Outcome> {
        Ok(Python::attach(|py| self.call.call1(py, (self.input(py, batch)?, key.seed()))))
    }

    fn begin(self: Arc<Self>, batch: Batch, key: BatchKey) -> Task<Outcome> {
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
    results: Mutex<Transformed<Outcome>>,
    loader: Loader,
}

impl Results {
    pub fn new(epoch: Epoch, loader: Loader, workers: usize, function: Function) -> Result<Self> {
        Ok(Self { results: Mutex::new(epoch.apply_on_lent_threads(workers, function)?), loader })
    }

    fn results(&self, py: Python<'_>) -> MutexGuard<'_, Transformed<Outcome>> {
        self.results.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Results {
    fn __next__(&self, py: Python<'_>) -> Result<Option<Py<PyAny>>> {
        let mut results = self.results(py);
        until_ready(py, &mut *results, Transformed::wait)?;
        // Emit warnings before taking the result, so that a warning raised as an error does not lose it.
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

/// The target of a Python thread. It does not keep the `Results` alive, so dropping them stops the thread.
#[pyclass(frozen, module = "sheaf._native")]
pub struct Worker(Mutex<Option<Box<dyn FnOnce() + Send>>>);

#[pymethods]
impl Worker {
    fn __call__(&self, py: Python<'_>) {
        let work = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        py.detach(|| work.map(|work| work()));
    }
}
