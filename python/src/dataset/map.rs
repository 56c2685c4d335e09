//! Calls a Python function on record batches, from the engine's threads.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{ArrowError, SchemaRef};
use pyo3::prelude::*;
use pyo3::types::PyWeakrefReference;
use sheaf::{Error, ErrorKind, Map};

use super::capsules::export_batch;
use super::columns::{batch_of_dict, batch_of_stream};
use crate::error::{Failure, Result};

/// How long the interpreter's exit waits for calls that have begun. One that never returns must not hang it.
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(5);

static ANY_MADE: AtomicBool = AtomicBool::new(false);
static EXITING: AtomicBool = AtomicBool::new(false);
static RUNNING: AtomicUsize = AtomicUsize::new(0);
thread_local!(static IS_CALLING: Cell<bool> = const { Cell::new(false) });

/// Whether this is one of the engine's threads, inside the user's function.
pub fn is_calling() -> bool {
    IS_CALLING.get()
}

/// Tells streams that the engine's threads may need the GIL from now on.
pub fn allow_calls() {
    ANY_MADE.store(true, SeqCst);
}

/// Runs `work` with the GIL, from any thread. Messages call it `what`.
pub fn call_python<T>(what: &str, work: impl FnOnce(Python<'_>) -> Result<T>) -> sheaf::Result<T> {
    RUNNING.fetch_add(1, SeqCst);
    let outer = IS_CALLING.replace(true);
    // Python ends a thread that asks for the GIL while it exits, which would abort the process.
    let made = match EXITING.load(SeqCst) {
        true => None,
        false => Python::try_attach(|py| work(py).map_err(|failure| blame(py, what, failure))),
    };
    IS_CALLING.set(outer);
    RUNNING.fetch_sub(1, SeqCst);
    made.unwrap_or_else(|| Err(Error::new(ErrorKind::Value, format_args!("{what} cannot run while Python exits"))))
}

/// The engine's function for a `sheaf._map.Function`.
///
/// It holds that weakly, since Python's collector could not see a cycle through the engine. Its Python users hold it.
pub fn to_map(function: &Bound<'_, PyAny>) -> Result<Map> {
    allow_calls();
    let weak = PyWeakrefReference::new(function)?.unbind();
    let mut map = Map::new(move |rows| call_python("map's function", |py| run(weak.bind(py), rows)));
    if let Some(key) = function.getattr("key")?.extract::<Option<String>>()? {
        map = map.key(key);
    }
    let name = function.getattr("name")?.extract::<String>()?;
    let code = function.getattr("code")?.extract()?;
    Ok(map.name(name).identified_by(code, function.as_ptr().addr() as u64))
}

fn run(function: &Bound<'_, PyWeakrefReference>, rows: &RecordBatch) -> Result<RecordBatch> {
    let call = function.upgrade().ok_or_else(|| Error::new(ErrorKind::Value, "map's dataset is no longer in use"))?;
    let (kind, made): (String, Bound<'_, PyAny>) =
        call.call1(export_batch(call.py(), rows.clone())?).map_err(Failure::Python)?.extract()?;
    if kind == "arrays" {
        return Ok(Map::detached(&batch_of_dict(&made)?)?);
    }
    batch_of_stream(&made)
}

fn blame(py: Python<'_>, what: &str, failure: Failure) -> Error {
    match failure {
        Failure::Core(error) => error,
        Failure::Python(raised) => {
            let kind = raised.get_type(py).name().map(|name| name.to_string()).unwrap_or_default();
            Error::new(ErrorKind::Value, format_args!("{what} raised {kind}: {}", raised.value(py))).caused_by(raised)
        }
    }
}

/// Starts no more calls, has `interrupt` stop those that have begun, and waits for them.
#[pyfunction]
pub fn finish_maps(py: Python<'_>, interrupt: &Bound<'_, PyAny>) -> PyResult<()> {
    EXITING.store(true, SeqCst);
    interrupt.call0()?;
    let deadline = Instant::now() + PATIENCE_AT_EXIT;
    py.detach(|| {
        while RUNNING.load(SeqCst) > 0 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    });
    Ok(())
}

/// For a forked child, which has none of the threads that were calling.
#[pyfunction]
pub fn forget_maps() {
    RUNNING.store(is_calling().into(), SeqCst);
}

/// A reader that lets go of the GIL while it reads, since its consumer may hold it and a function may need it.
pub struct Yielding<R> {
    pub reader: R,
    pub _functions: Py<PyAny>,
}

impl<R: RecordBatchReader + Send> Iterator for Yielding<R> {
    type Item = std::result::Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let reader = &mut self.reader;
        if ANY_MADE.load(SeqCst) { Python::attach(|py| py.detach(|| reader.next())) } else { reader.next() }
    }
}

impl<R: RecordBatchReader + Send> RecordBatchReader for Yielding<R> {
    fn schema(&self) -> SchemaRef {
        self.reader.schema()
    }
}
