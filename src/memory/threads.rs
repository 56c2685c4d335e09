//! Thread pools, and other state that a forked child must recreate.

use std::sync::atomic::{AtomicPtr, Ordering};

use rayon::ThreadPool;

use super::Budget;
use super::cores::own_cores;
use super::this_thread::is_on_callers_thread;
use crate::error::{Result, error};

/// A value that is created on first use in each process.
///
/// After a `fork` the parent's threads are gone and its locks may be held, so an inherited value is
/// leaked: it is neither used nor dropped.
pub(crate) struct PerProcess<T: Send + Sync>(AtomicPtr<(u32, T)>);

impl<T: Send + Sync> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    pub fn get_or_make(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        let seen = self.0.load(Ordering::Acquire);
        let process = std::process::id();
        // SAFETY: a published pointer comes from a box that only `drop` frees.
        if let Some((_, value)) = unsafe { seen.as_ref() }.filter(|(owner, _)| *owner == process) {
            return Ok(value);
        }
        let made = Box::into_raw(Box::new((process, make()?)));
        let published = match self.0.compare_exchange(seen, made, Ordering::AcqRel, Ordering::Acquire) {
            Ok(_) => made,
            Err(winner) => {
                // SAFETY: `made` was never shared.
                drop(unsafe { Box::from_raw(made) });
                winner
            }
        };
        // SAFETY: as for `seen`.
        Ok(unsafe { &(*published).1 })
    }
}

impl<T: Send + Sync> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let published = *self.0.get_mut();
        // SAFETY: the pointer comes from a box, and nothing borrows from it any more.
        unsafe {
            if published.as_ref().is_some_and(|(owner, _)| *owner == std::process::id()) {
                drop(Box::from_raw(published));
            }
        }
    }
}

/// A rayon pool that starts on first use, and again after a `fork`.
///
/// Parallel iterators must run inside [`Threads::run`]: rayon's global pool hangs in a forked child.
pub(crate) struct Threads {
    count: Option<usize>,
    /// An upper bound on the count, whether the count is given or detected.
    most: usize,
    budget: Budget,
    pool: PerProcess<ThreadPool>,
}

impl Threads {
    /// With no count, there is one thread for each core in this process's share.
    pub const fn new(count: Option<usize>) -> Self {
        Self::within(count, Budget::DEFAULT)
    }

    /// Threads whose work stays within `budget`.
    pub const fn within(count: Option<usize>, budget: Budget) -> Self {
        Self { count, most: usize::MAX, budget, pool: PerProcess::new() }
    }

    /// As [`Self::within`], for reading threads. Each retains buffers and freed memory, so a small budget allows few.
    pub fn for_reading(count: Option<usize>, budget: Budget) -> Self {
        Self { most: budget.readers(), ..Self::within(count, budget) }
    }

    /// The pool for work that no loader owns.
    pub fn shared() -> &'static Self {
        static SHARED: Threads = Threads::new(None);
        &SHARED
    }

    pub fn pool(&self) -> Result<&ThreadPool> {
        self.pool.get_or_make(|| {
            let budget = self.budget;
            rayon::ThreadPoolBuilder::new()
                .num_threads(self.count.unwrap_or_else(own_cores).min(self.most))
                .start_handler(move |_| budget.make_current())
                .thread_name(|index| format!("sheaf-{index}"))
                .stack_size(8 << 20)
                .build()
                .map_err(|cause| error!(Io, "threads cannot be started: {cause}"))
        })
    }

    /// Runs `work` with its parallel iterators on this pool, and waits for it.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        if !is_on_callers_thread() {
            return self.pool()?.install(work);
        }
        let outer = Budget::current();
        self.budget.make_current();
        let result = work();
        outer.make_current();
        result
    }
}
