//! Converts a panic to an error that blames either the data or sheaf.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::error::{Result, bail};

thread_local!(static DECODING: Cell<bool> = const { Cell::new(false) });

/// Runs a dependency's decoder, which may panic on a damaged file. Do not wrap sheaf's own logic in this.
pub(crate) fn catch_decoder_panic<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    let outer = DECODING.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(decode));
    DECODING.set(outer);
    outcome.unwrap_or_else(|panic| bail!(Damaged, "the data is damaged: {}", panic_text(&*panic)))
}

/// Runs sheaf's own code where a panic must not unwind further: in a thread pool's task, or under the C interface.
pub(crate) fn catch_bug<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        bail!(Bug, "this is a bug in sheaf, and not a fault of the data; please report it: {}", panic_text(&*panic))
    })
}

/// Whether this thread is inside a decoder, where a panic becomes an error about a damaged file.
///
/// The crate sets no panic hook. A program's own hook can call this, and print nothing if it is true.
///
/// ```
/// let report = std::panic::take_hook();
/// std::panic::set_hook(Box::new(move |panic| {
///     if !sheaf::is_decoding() {
///         report(panic);
///     }
/// }));
/// ```
pub fn is_decoding() -> bool {
    DECODING.get()
}

fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no reason given")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn only_a_decoders_panic_is_called_damage() {
        let bug = catch_bug::<()>(|| panic!("index 3 of 2")).unwrap_err();
        assert_eq!(bug.kind(), ErrorKind::Bug);
        assert!(bug.message().contains("index 3 of 2") && !bug.message().contains("damaged"));
        let damage = catch_bug::<()>(|| catch_decoder_panic(|| panic!("{}", is_decoding()))).unwrap_err();
        assert_eq!((damage.kind(), damage.message()), (ErrorKind::Damaged, "the data is damaged: true"));
        assert!(!is_decoding());
    }
}
