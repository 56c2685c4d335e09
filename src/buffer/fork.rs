//! Makes `fork` wait until no buffer is in use.
//!
//! A child process has only the thread that forked. If another thread were using a buffer at that moment, the child
//! would find the lock held forever, and perhaps a half-written step.

use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

static USERS: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicUsize = AtomicUsize::new(0);
const PAUSE: Duration = Duration::from_micros(50);

/// Blocks `fork` while it exists. A thread must not create a second guard, or wait for a thread that may fork.
#[doc(hidden)]
#[derive(Debug)]
pub struct ForkGuard(());

impl ForkGuard {
    /// Waits for any `fork` that has begun.
    pub fn enter() -> Self {
        static HANDLERS: Once = Once::new();
        // SAFETY: the handlers only use atomics and sleep.
        HANDLERS.call_once(|| unsafe { crate::system::at_fork(before_fork, in_parent, in_child) });
        loop {
            USERS.fetch_add(1, SeqCst);
            if FORKS.load(SeqCst) == 0 {
                return Self(());
            }
            USERS.fetch_sub(1, SeqCst);
            std::thread::sleep(PAUSE);
        }
    }
}

impl Drop for ForkGuard {
    fn drop(&mut self) {
        USERS.fetch_sub(1, SeqCst);
    }
}

extern "C" fn before_fork() {
    FORKS.fetch_add(1, SeqCst);
    while USERS.load(SeqCst) > 0 {
        std::thread::sleep(PAUSE);
    }
}

extern "C" fn in_parent() {
    FORKS.fetch_sub(1, SeqCst);
}

extern "C" fn in_child() {
    USERS.store(0, SeqCst);
    FORKS.store(0, SeqCst);
}
