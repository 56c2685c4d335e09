//! Calls into Python from the engine's threads, safely across interpreter shutdown and `fork`.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{ArrowError, SchemaRef};
use pyo3::prelude::*;
use sheaf::{Error, ErrorKind};

use crate::error::{Failure, Result};

/// How long interpreter shutdown waits for running calls. A call that never returns must not hang the exit.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

static MAY_NEED_GIL: AtomicBool = AtomicBool::new(false);
static EXITING: AtomicBool = AtomicBool::new(false);
static RUNNING: AtomicUsize = AtomicUsize::new(0);
thread_local!(static IS_CALLING: Cell<bool> = const { Cell::new(false) });

/// Whether the current thread is an engine thread that is inside a user's function.
pub fn is_calling() -> bool {
    IS_CALLING.get()
}

/// Records that engine threads may need the GIL from now on, so streams must release it while reading.
pub fn allow_calls() {
    MAY_NEED_GIL.store(true, SeqCst);
}

/// Runs `work` with the GIL, from any thread. `what` names the work in error messages.
pub fn call_python<T>(what: &str, work: impl FnOnce(Python<'_>) -> Result<T>) -> sheaf::Result<T> {
    RUNNING.fetch_add(1, SeqCst);
    let outer = IS_CALLING.replace(true);
    // Python kills a thread that acquires the GIL during shutdown, which would abort the process.
    let result = match EXITING.load(SeqCst) {
        true => None,
        false => Python::try_attach(|py| work(py).map_err(|failure| to_core_error(py, what, failure))),
    };
    IS_CALLING.set(outer);
    RUNNING.fetch_sub(1, SeqCst);
    result.unwrap_or_else(|| Err(Error::new(ErrorKind::Value, format_args!("{what} cannot run while Python exits"))))
}

fn to_core_error(py: Python<'_>, what: &str, failure: Failure) -> Error {
    match failure {
        Failure::Core(error) => error,
        Failure::Python(raised) => {
            let kind = raised.get_type(py).name().map(|name| name.to_string()).unwrap_or_default();
            Error::new(ErrorKind::Value, format_args!("{what} raised {kind}: {}", raised.value(py))).caused_by(raised)
        }
    }
}

/// Blocks new calls, invokes `interrupt` to stop the running ones, and waits for them to finish.
#[pyfunction]
pub fn finish_calls(py: Python<'_>, interrupt: &Bound<'_, PyAny>) -> PyResult<()> {
    EXITING.store(true, SeqCst);
    interrupt.call0()?;
    let deadline = Instant::now() + EXIT_TIMEOUT;
    py.detach(|| {
        while RUNNING.load(SeqCst) > 0 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    });
    Ok(())
}

/// Resets the count of running calls in a forked child, where the calling threads do not exist.
#[pyfunction]
pub fn forget_calls() {
    RUNNING.store(is_calling().into(), SeqCst);
}

/// A reader that releases the GIL while reading, because its consumer may hold the GIL and a `map` function needs it.
pub struct GilReleasingReader<R> {
    pub reader: R,
    pub _functions: Py<PyAny>,
}

impl<R: RecordBatchReader + Send> Iterator for GilReleasingReader<R> {
    type Item = std::result::Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let reader = &mut self.reader;
        if MAY_NEED_GIL.load(SeqCst) { Python::attach(|py| py.detach(|| reader.next())) } else { reader.next() }
    }
}

impl<R: RecordBatchReader + Send> RecordBatchReader for GilReleasingReader<R> {
    fn schema(&self) -> SchemaRef {
        self.reader.schema()
    }
}
