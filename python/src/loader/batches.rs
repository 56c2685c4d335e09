//! One epoch's batches, given straight to the consumer or taken ahead of it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use sheaf::{Epoch, Loader};

use super::arguments::Object;
use super::delivery::Delivery;
use crate::error::{Result, bail};
use crate::waiting::PATIENCE;
use crate::warnings::show;

#[pyclass(frozen, module = "sheaf._native")]
pub struct Batches {
    epoch: Mutex<Epoch>,
    loader: Loader,
    delivery: Arc<Delivery>,
}

impl Batches {
    pub fn new(epoch: Epoch, loader: Loader, delivery: Arc<Delivery>) -> Self {
        Self { epoch: Mutex::new(epoch), loader, delivery }
    }

    fn epoch(&self, py: Python<'_>) -> MutexGuard<'_, Epoch> {
        self.epoch.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }
}

/// The GIL is kept if a batch is ready: another thread could hold it for milliseconds.
fn until_ready(py: Python<'_>, epoch: &mut Epoch, wait: fn(&mut Epoch, Duration) -> sheaf::Result<bool>) -> Result<()> {
    if !wait(epoch, Duration::ZERO)? {
        while !py.detach(|| wait(epoch, PATIENCE))? {
            py.check_signals()?;
        }
    }
    Ok(())
}

#[pymethods]
impl Batches {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> Result<Option<Object<'py>>> {
        let batch = {
            let mut epoch = self.epoch(py);
            until_ready(py, &mut epoch, Epoch::wait)?;
            // Before the batch is taken, so that a warning that is raised as an error loses none.
            show(py, self.loader.take_warnings())?;
            epoch.next().transpose()?
        };
        batch.map(|batch| self.delivery.deliver(py, batch)).transpose()
    }

    fn __len__(&self, py: Python<'_>) -> usize {
        self.epoch(py).len()
    }

    /// The next batch and its seed. It does not count as given until its receipt is handed over.
    fn take<'py>(&self, py: Python<'py>) -> Result<(Object<'py>, u64)> {
        let (seed, batch) = {
            let mut epoch = self.epoch(py);
            until_ready(py, &mut epoch, Epoch::wait_ahead)?;
            (epoch.batch_seed(), epoch.take_ahead())
        };
        let Some(batch) = batch else { bail!(Index, "the epoch has no batch left") };
        Ok((self.delivery.deliver(py, batch?)?, seed))
    }

    fn receipts(&self, py: Python<'_>) -> Receipts {
        Receipts { receipts: self.epoch(py).receipts(), loader: self.loader.clone() }
    }
}

/// The consumer's side of batches that are taken ahead. It never waits for whoever takes them.
#[pyclass(frozen, module = "sheaf._native")]
pub struct Receipts {
    receipts: sheaf::Receipts,
    loader: Loader,
}

#[pymethods]
impl Receipts {
    fn hand_over(&self) {
        self.receipts.hand_over();
    }

    fn add_time(&self, waiting: f64, transforming: f64) {
        self.receipts.add_time(Duration::from_secs_f64(waiting), Duration::from_secs_f64(transforming));
    }

    fn finish(&self) {
        self.receipts.finish();
    }

    fn show_warnings(&self, py: Python<'_>) -> PyResult<()> {
        show(py, self.loader.take_warnings())
    }
}
