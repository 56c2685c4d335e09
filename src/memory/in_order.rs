//! Parallel work whose results are merged in order, with only a few of them in memory at a time.

use std::collections::BTreeMap;
use std::sync::Mutex;

use rayon::ScopeFifo;

use super::lock;
use crate::error::{Error, Result};

/// Runs `work` on each item, and passes the results to `merge` in order. At most `window` items are in flight.
///
/// Each merge starts the next item, so no thread waits for a slow neighbour. The earliest item's error is returned.
pub(crate) fn in_order<I: Sync, T: Send>(
    items: &[I],
    window: usize,
    work: impl Fn(&I) -> Result<T> + Sync,
    mut merge: impl FnMut(T) -> Result<()> + Send,
) -> Result<()> {
    let state = State { done: BTreeMap::new(), merged: 0, merge: Some(&mut merge), error: None };
    let run = OrderedRun { items, window, work: &work, state: Mutex::new(state) };
    rayon::scope_fifo(|scope| (0..window).for_each(|index| run.start(scope, index)));
    lock(&run.state).error.take().map_or(Ok(()), Err)
}

struct OrderedRun<'a, I, T> {
    items: &'a [I],
    window: usize,
    work: &'a (dyn Fn(&I) -> Result<T> + Sync),
    state: Mutex<State<'a, T>>,
}

struct State<'a, T> {
    done: BTreeMap<usize, Result<T>>,
    merged: usize,
    /// The merging thread takes this, and does not put it back after an error. No lock is held while merging.
    merge: Option<&'a mut (dyn FnMut(T) -> Result<()> + Send)>,
    error: Option<Error>,
}

impl<'a, I: Sync, T: Send> OrderedRun<'a, I, T> {
    fn start<'s>(&'s self, scope: &ScopeFifo<'s>, index: usize) {
        if let Some(item) = self.items.get(index) {
            scope.spawn_fifo(move |scope| self.finish(scope, index, (self.work)(item)));
        }
    }

    fn finish<'s>(&'s self, scope: &ScopeFifo<'s>, index: usize, result: Result<T>) {
        let mut state = lock(&self.state);
        state.done.insert(index, result);
        let Some(merge) = state.merge.take() else { return };
        loop {
            let next = state.merged;
            let Some(result) = state.done.remove(&next) else { break };
            drop(state);
            if let Err(error) = result.and_then(&mut *merge) {
                lock(&self.state).error = Some(error);
                return;
            }
            self.start(scope, next + self.window);
            state = lock(&self.state);
            state.merged += 1;
        }
        state.merge = Some(merge);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;
    use crate::error::error;
    use crate::memory::Threads;

    #[test]
    fn merges_in_order_within_the_window_up_to_the_earliest_error() {
        let items = Vec::from_iter(0..500);
        let open = AtomicUsize::new(0);
        let mut merged = Vec::new();
        let work = |&item: &u64| {
            assert!(open.fetch_add(1, SeqCst) < 5);
            std::thread::sleep(std::time::Duration::from_micros(item * 7 % 50));
            if item >= 400 { Err(error!(Value, "item {item}")) } else { Ok(item) }
        };
        let merge = |item| {
            merged.push(item);
            open.fetch_sub(1, SeqCst);
            Ok(())
        };
        let result = Threads::new(Some(8)).run(|| in_order(&items, 5, work, merge));
        assert_eq!(result.unwrap_err().message(), "item 400");
        assert_eq!(merged, items[..400]);
    }
}
