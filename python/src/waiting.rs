//! Runs long work without the GIL, in a way that Ctrl-C can interrupt.

use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::time::Duration;

use pyo3::prelude::*;

use crate::error::Result;

/// How often to check for signals.
const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// Runs `work` on a new thread. After an interrupt, the work runs to completion there and its result is dropped.
pub fn run_interruptible<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> sheaf::Result<T> + Send + 'static,
) -> Result<T> {
    // A new thread could deadlock waiting for the pool, whose threads may all be inside the user's function too.
    if crate::callbacks::is_calling() {
        return Ok(py.detach(work)?);
    }
    let (sender, mut receiver) = sync_channel(1);
    let worker = std::thread::Builder::new().stack_size(8 << 20).spawn(move || drop(sender.send(work())));
    let worker = worker.map_err(sheaf::Error::from)?;
    loop {
        let receiver = &mut receiver;
        match py.detach(move || receiver.recv_timeout(SIGNAL_CHECK_INTERVAL)) {
            Ok(result) => return Ok(result?),
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(RecvTimeoutError::Disconnected) => {
                std::panic::resume_unwind(worker.join().expect_err("it sent nothing"))
            }
        }
    }
}

/// Small work finishes before an interrupt would be noticed, so it runs on the current thread.
pub fn run_interruptible_unless<T: Send + 'static>(
    is_small: bool,
    py: Python<'_>,
    work: impl FnOnce() -> sheaf::Result<T> + Send + 'static,
) -> Result<T> {
    if is_small { Ok(py.detach(|| sheaf::on_this_thread(work))?) } else { run_interruptible(py, work) }
}

/// Releases the GIL, unless `work` touches so few `bytes` that releasing it would dominate the cost.
pub fn detach_if_large<T: Send>(py: Python<'_>, bytes: usize, work: impl FnOnce() -> T + Send) -> T {
    if bytes > 512 << 10 { py.detach(work) } else { work() }
}

/// Repeats `wait` until it returns true. Keeps the GIL if that is immediate, since reacquiring it can take
/// milliseconds.
pub fn until_ready<T: Send>(
    py: Python<'_>,
    of: &mut T,
    wait: fn(&mut T, Duration) -> sheaf::Result<bool>,
) -> Result<()> {
    if !wait(of, Duration::ZERO)? {
        while !py.detach(|| wait(of, SIGNAL_CHECK_INTERVAL))? {
            py.check_signals()?;
        }
    }
    Ok(())
}
