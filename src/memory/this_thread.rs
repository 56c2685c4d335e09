//! Runs small work on the caller's thread, since waking another would cost more than the work.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::sync_channel;

use crate::error::{Result, error};

thread_local!(static IS_CALLER: Cell<bool> = const { Cell::new(false) });

/// Whether this is inside [`on_this_thread`].
pub(super) fn is_on_callers_thread() -> bool {
    IS_CALLER.get()
}

/// Runs `work` on this thread, including everything that it would run in parallel.
///
/// Meanwhile the thread is the only worker of a thread pool, so that no parallel iterator uses rayon's global pool.
pub fn on_this_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    if rayon::current_thread_index().is_some() {
        return work();
    }
    let mut worker = None;
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).spawn_handler(|own| {
        worker = Some(own);
        Ok(())
    });
    let (sender, receiver) = sync_channel(1);
    // A pool that is dropped ends once its work is done.
    pool.build()
        .map_err(|cause| error!(Bug, "a pool cannot be made: {cause}"))?
        .spawn(move || drop(sender.send(catch_unwind(AssertUnwindSafe(work)))));
    IS_CALLER.set(true);
    worker.expect("the pool has one worker").run();
    IS_CALLER.set(false);
    receiver.recv().expect("the work has run").unwrap_or_else(|panic| resume_unwind(panic))
}

#[cfg(test)]
mod tests {
    use rayon::prelude::*;

    use super::*;
    use crate::memory::Threads;

    #[test]
    fn parallel_work_stays_on_the_thread_which_is_no_worker_afterwards() {
        let threads = || Ok((0..100).into_par_iter().map(|_| std::thread::current().id()).collect::<Vec<_>>());
        for _ in 0..2 {
            let found = on_this_thread(move || Threads::shared().run(threads)).unwrap();
            assert_eq!(found, [std::thread::current().id(); 100]);
            assert_eq!(rayon::current_thread_index(), None);
        }
    }
}
