//! Long work without the GIL, which Ctrl-C interrupts.

use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::time::Duration;

use pyo3::prelude::*;

use crate::error::Result;

/// How long a signal may go unnoticed.
pub const PATIENCE: Duration = Duration::from_millis(50);

/// Runs `work` on a thread of its own. After an interrupt it runs to its end there, and its result is dropped.
pub fn run_interruptible<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> sheaf::Result<T> + Send + 'static,
) -> Result<T> {
    // Another thread would wait for the pool, all of which may be inside the user's function as this one is.
    if crate::dataset::is_calling() {
        return Ok(py.detach(work)?);
    }
    let (sender, mut receiver) = sync_channel(1);
    let worker = std::thread::Builder::new().stack_size(8 << 20).spawn(move || drop(sender.send(work())));
    let worker = worker.map_err(sheaf::Error::from)?;
    loop {
        let receiver = &mut receiver;
        match py.detach(move || receiver.recv_timeout(PATIENCE)) {
            Ok(result) => return Ok(result?),
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(RecvTimeoutError::Disconnected) => {
                std::panic::resume_unwind(worker.join().expect_err("it sent nothing"))
            }
        }
    }
}

/// Small work ends before an interrupt would be noticed, so it stays on this thread.
pub fn run_interruptible_unless<T: Send + 'static>(
    is_small: bool,
    py: Python<'_>,
    work: impl FnOnce() -> sheaf::Result<T> + Send + 'static,
) -> Result<T> {
    if is_small { Ok(py.detach(|| sheaf::on_this_thread(work))?) } else { run_interruptible(py, work) }
}

/// Lets go of the GIL, unless `work` touches so few `bytes` that doing so would be much of its cost.
pub fn detach_if_large<T: Send>(py: Python<'_>, bytes: usize, work: impl FnOnce() -> T + Send) -> T {
    if bytes > 512 << 10 { py.detach(work) } else { work() }
}

/// Repeats `wait` until it says yes. The GIL is kept if it does so at once: another thread could hold it for milliseconds.
pub fn until_ready<T: Send>(
    py: Python<'_>,
    of: &mut T,
    wait: fn(&mut T, Duration) -> sheaf::Result<bool>,
) -> Result<()> {
    if !wait(of, Duration::ZERO)? {
        while !py.detach(|| wait(of, PATIENCE))? {
            py.check_signals()?;
        }
    }
    Ok(())
}
