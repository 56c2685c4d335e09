//! A value that is slow to build, and is built on first use.

use std::sync::{Mutex, OnceLock, PoisonError};

use crate::memory::{PerProcess, get_or_make};

/// One thread builds the value while the others wait, as with a `OnceLock`. But a child that is forked during the build
/// builds its own, where a `OnceLock` would wait forever for a thread that the child does not have.
pub(super) struct Lazy<T> {
    value: OnceLock<T>,
    building: PerProcess<Mutex<()>>,
}

impl<T> Lazy<T> {
    pub fn new() -> Self {
        Self { value: OnceLock::new(), building: PerProcess::new() }
    }

    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    pub fn get_or_build(&self, build: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| {
            let lock = self.building.get_or_make(|| Ok(Mutex::default())).expect("making a mutex cannot fail");
            let _guard = lock.lock().unwrap_or_else(PoisonError::into_inner);
            get_or_make(&self.value, build)
        })
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn a_child_that_is_forked_during_the_build_builds_its_own() {
        let lazy = Lazy::new();
        let meeting = Barrier::new(2);
        let mut status = -1;
        std::thread::scope(|scope| {
            scope.spawn(|| {
                lazy.get_or_build(|| {
                    meeting.wait();
                    meeting.wait();
                    1
                })
            });
            meeting.wait();
            // SAFETY: the child only builds the value and exits. The alarm ends it if it hangs.
            unsafe {
                let child = libc::fork();
                if child == 0 {
                    libc::alarm(60);
                    libc::_exit(*lazy.get_or_build(|| 0));
                }
                libc::waitpid(child, &mut status, 0);
            }
            meeting.wait();
        });
        assert_eq!((status, lazy.get()), (0, Some(&1)));
    }
}
