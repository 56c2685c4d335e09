//! Warnings about input that is valid but probably unintended. Each is reported once, with a hint.

use std::collections::HashSet;
use std::fmt;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::error::{Location, Printable};

static PRINTS: AtomicBool = AtomicBool::new(true);

/// Sets whether each [`Warning`] is printed to standard error when it occurs. The default is true.
///
/// A program that shows warnings its own way turns this off, and calls `take_warnings` on its datasets and loaders.
pub fn print_warnings(prints: bool) {
    PRINTS.store(prints, Ordering::Relaxed);
}

/// What a [`Warning`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WarningKind {
    /// Which files are read, or their order.
    Files,
    /// The contents of the data, or how it was parsed.
    Data,
    /// An option that has no effect, or a surprising one.
    Options,
}

/// Something that is valid but probably unintended, with its location, its cause and a hint.
///
/// ```
/// use sheaf::{Dataset, Loader, Sample, Windows};
///
/// sheaf::print_warnings(false);
/// let sales = Dataset::builder("data/sales.parquet").group_by(["store"]).open()?;
/// let windows = Windows::forecast("sales", 7, 7).sample(Sample::Next).stride(4);
/// let loader = Loader::builder(&sales).batch_size(8).windows(windows).build()?;
/// assert!(loader.take_warnings()[0].to_string().contains("stride"));
/// assert!(loader.take_warnings().is_empty());
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Warning {
    kind: WarningKind,
    cause: String,
    hint: String,
    location: Location,
}

impl Warning {
    pub(crate) fn new(kind: WarningKind, cause: impl fmt::Display, hint: impl fmt::Display) -> Self {
        Self { kind, cause: cause.to_string(), hint: hint.to_string(), location: Location::default() }
    }

    pub(crate) fn in_file(mut self, file: impl fmt::Display) -> Self {
        self.location.file = Some(file.to_string());
        self
    }

    pub(crate) fn in_column(mut self, path: impl fmt::Display) -> Self {
        self.location.column = Some(path.to_string());
        self
    }

    pub(crate) fn at_row(mut self, row: u64) -> Self {
        self.location.row = Some(row);
        self
    }

    /// What the warning is about.
    pub fn kind(&self) -> WarningKind {
        self.kind
    }

    /// What was found, without the location.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// The hint: how to resolve the warning.
    pub fn cure(&self) -> &str {
        &self.hint
    }

    /// The file that the warning is about.
    pub fn file(&self) -> Option<&str> {
        self.location.file.as_deref()
    }

    /// The path of the column that the warning is about.
    pub fn column(&self) -> Option<&str> {
        self.location.column.as_deref()
    }

    /// The first row that the warning is about, counted from 0 within its file.
    pub fn row(&self) -> Option<u64> {
        self.location.row
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}; {}", self.location, Printable(&self.cause), Printable(&self.hint))
    }
}

/// The warnings of one dataset, loader or buffer. Clones share them, and any thread may add one.
#[derive(Clone, Default)]
pub(crate) struct Warnings(Arc<SharedWarnings>);

#[derive(Default)]
struct SharedWarnings {
    /// The warnings of the datasets that this dataset is derived from.
    sources: Vec<Warnings>,
    /// Lets a loader be polled after every batch without locking.
    has_untaken: AtomicBool,
    lists: Mutex<Lists>,
}

#[derive(Default)]
struct Lists {
    emitted: HashSet<Warning>,
    untaken: Vec<Warning>,
}

impl Warnings {
    /// An empty list of warnings, whose `take` also returns the warnings of `sources`.
    pub fn after<'a>(sources: impl IntoIterator<Item = &'a Warnings>) -> Self {
        Self(Arc::new(SharedWarnings { sources: sources.into_iter().cloned().collect(), ..SharedWarnings::default() }))
    }

    /// Reports `warning`, unless an identical one has been reported.
    pub fn emit(&self, warning: Warning) {
        if !self.lists().emitted.insert(warning.clone()) {
            return;
        }
        if PRINTS.load(Ordering::Relaxed) {
            // A closed standard error is ignored.
            let _ = writeln!(std::io::stderr(), "sheaf: warning: {warning}");
        }
        self.lists().untaken.push(warning);
        self.0.has_untaken.store(true, Ordering::Release);
    }

    /// The warnings that no earlier call has returned.
    pub fn take(&self) -> Vec<Warning> {
        let mut taken = Vec::new();
        self.take_into(&mut taken);
        taken
    }

    /// This runs for every batch, so it writes nothing unless there are new warnings.
    fn take_into(&self, taken: &mut Vec<Warning>) {
        self.0.sources.iter().for_each(|source| source.take_into(taken));
        if self.0.has_untaken.load(Ordering::Relaxed) && self.0.has_untaken.swap(false, Ordering::Acquire) {
            taken.append(&mut self.lists().untaken);
        }
    }

    fn lists(&self) -> MutexGuard<'_, Lists> {
        self.0.lists.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
