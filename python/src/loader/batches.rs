//! One epoch's batches, delivered directly to the consumer.

use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use sheaf::{Epoch, Loader};

use super::delivery::Delivery;
use crate::Object;
use crate::error::Result;
use crate::waiting::until_ready;
use crate::warnings::show;

#[pyclass(frozen, module = "sheaf._native")]
pub struct Batches {
    epoch: Mutex<Epoch>,
    loader: Loader,
    delivery: Delivery,
    _functions: Py<PyAny>,
}

impl Batches {
    pub fn new(epoch: Epoch, loader: Loader, delivery: Delivery, functions: Py<PyAny>) -> Self {
        Self { epoch: Mutex::new(epoch), loader, delivery, _functions: functions }
    }

    fn epoch(&self, py: Python<'_>) -> MutexGuard<'_, Epoch> {
        self.epoch.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Batches {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> Result<Option<Object<'py>>> {
        let batch = {
            let mut epoch = self.epoch(py);
            until_ready(py, &mut *epoch, Epoch::wait)?;
            // Emit warnings before taking the batch, so that a warning raised as an error does not lose it.
            show(py, self.loader.take_warnings())?;
            epoch.next().transpose()?
        };
        batch.map(|batch| self.delivery.deliver(py, batch)).transpose()
    }

    fn __len__(&self, py: Python<'_>) -> usize {
        self.epoch(py).len()
    }
}
