//! A dataset: some opened files, or a step over other datasets. Nothing is read until rows are asked for.
//!
//! ```text
//! Dataset = Outline   what is known without reading: the schema, the series, the vocabularies
//!         + Origin    how its rows come from those of its inputs: a file in `steps`
//!         + Table     its rows, made from the origin on first use: a file in `tables`
//! ```

mod builder;
mod description;
mod filter;
mod fingerprint;
mod groups;
mod items;
mod keys;
mod lengths;
mod memo;
mod mixture;
mod nested;
mod numbering;
mod opened;
mod origin;
#[cfg(feature = "cli")]
mod profile;
mod reader;
mod row_map;
mod scan;
mod selection;
mod series;
mod stats;
mod steps;
mod tables;
mod time;
mod vocabulary;

use std::sync::{Arc, OnceLock};

use arrow_schema::SchemaRef;

pub use builder::DatasetBuilder;
pub(crate) use lengths::scan_lengths;
pub(crate) use memo::once;
pub(crate) use mixture::{Mixture, quotas};
#[cfg(feature = "cli")]
pub(crate) use profile::{Histogram, LeafProfile};
pub(crate) use scan::{locate, portions, scan};
pub use stats::ColumnStats;
pub use steps::*;
pub(crate) use tables::Stretch;
pub use time::Every;
#[cfg(feature = "cli")]
pub(crate) use time::report::TimeReport;
pub use vocabulary::{Vocabulary, Word};

use crate::error::Result;
use crate::memory::Threads;
use crate::source::{Cache, Home, Source, Table};
use crate::spec::{Spec, specs_of};
use crate::tree::Tree;
use crate::warning::{Warning, Warnings};
use opened::OpenedFiles;
use origin::{Origin, Outline};
use row_map::RowMap;
use series::Timelines;

/// Rows of files or of Arrow data, read in place. Clones share what has been found out about them.
///
/// Each step, such as [`Self::filter`] or [`Self::join`], gives a new dataset and leaves this one as it is.
///
/// ```
/// let sales = sheaf::Dataset::builder("data/sales.parquet")
///     .filter("day >= '2024-03-01'")
///     .group_by(["store"])
///     .order_by("day")
///     .open()?;
/// let (train, test) = sales.split(0.25, 0)?;
/// assert_eq!((train.len()?, test.len()?), (9, 3));
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone)]
pub struct Dataset(Arc<DatasetInner>);

struct DatasetInner {
    outline: Outline,
    origin: Box<dyn Origin>,
    /// The datasets whose rows it is made from.
    inputs: Vec<Dataset>,
    warnings: Warnings,
    found: Findings,
}

/// What passes have found, each on first use. Ask for any of it inside [`Threads::run`].
#[derive(Default)]
struct Findings {
    row_map: OnceLock<RowMap>,
    table: OnceLock<Arc<dyn Table>>,
    own_table: OnceLock<Arc<dyn Table>>,
    mixture: OnceLock<Mixture>,
    timelines: OnceLock<Timelines>,
    lengths: OnceLock<lengths::KnownLengths>,
}

impl Dataset {
    /// Starts a dataset with options.
    pub fn builder(source: impl Into<Source>) -> DatasetBuilder {
        DatasetBuilder::of_source(source.into())
    }

    /// Opens all the rows and columns of `source`.
    pub fn open(source: impl Into<Source>) -> Result<Self> {
        Self::builder(source).open()
    }

    fn new(outline: Outline, origin: impl Origin, inputs: Vec<Self>, warnings: Warnings) -> Self {
        Self(Arc::new(DatasetInner { outline, origin: Box::new(origin), inputs, warnings, found: Findings::default() }))
    }

    /// A step over this dataset alone.
    fn derive(&self, outline: Outline, origin: impl Origin) -> Self {
        Self::new(outline, origin, vec![self.clone()], self.warnings().clone())
    }

    fn outline(&self) -> &Outline {
        &self.0.outline
    }

    /// The dataset that its step is over.
    fn input(&self) -> &Self {
        &self.0.inputs[0]
    }

    /// The columns of its rows, after every option.
    pub fn schema(&self) -> SchemaRef {
        self.outline().schema.clone()
    }

    /// The shapes and dtypes of one row.
    pub fn spec(&self) -> Result<Tree<Spec>> {
        specs_of(self.outline().schema.fields())
    }

    /// Its number of rows, or of groups. With a filter or groups, the first call reads the columns that decide them.
    pub fn len(&self) -> Result<u64> {
        Threads::shared().run(|| match self.mixture()? {
            Some(mixture) => Ok(mixture.epoch_rows()),
            None => self.row_count(),
        })
    }

    /// Whether it has no rows.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.len()? == 0)
    }

    /// The warnings that it and the datasets under it have given, and that no earlier call has taken.
    pub fn take_warnings(&self) -> Vec<Warning> {
        self.0.warnings.take()
    }

    pub(crate) fn warnings(&self) -> &Warnings {
        &self.0.warnings
    }

    /// Whether each of its rows is a group.
    pub(crate) fn is_grouped(&self) -> bool {
        self.outline().series.is_some()
    }

    /// The files that its first row comes from.
    fn first_source(&self) -> &OpenedFiles {
        self.0.origin.files().unwrap_or_else(|| self.input().first_source())
    }

    /// Where its first source's files lie.
    pub(crate) fn home(&self) -> &Home {
        &self.first_source().home
    }

    /// Where the files of each of its sources lie.
    pub(crate) fn homes(&self) -> Vec<&Home> {
        let own = self.0.origin.files().map(|opened| &opened.home);
        own.into_iter().chain(self.0.inputs.iter().flat_map(Self::homes)).collect()
    }

    /// The cache for what depends on its rows and their values. It has no folder if they cannot be told again.
    pub(crate) fn cache(&self) -> Cache {
        self.memo().cache.unwrap_or_default()
    }

    fn row_map(&self) -> Result<&RowMap> {
        once(&self.0.found.row_map, || self.0.origin.row_map(self))
    }

    /// The rows of its table. An epoch draws from them if it is a mix or has weights.
    pub(crate) fn row_count(&self) -> Result<u64> {
        self.0.origin.row_count(self)
    }

    /// Its rows, with the history of each series.
    pub(crate) fn table(&self) -> Result<Arc<dyn Table>> {
        once(&self.0.found.table, || self.0.origin.table(self)).cloned()
    }

    /// Whether an epoch draws from its table, as from a mix, rather than giving each row once.
    pub(crate) fn is_drawn(&self) -> bool {
        self.outline().is_drawn
    }

    /// How an epoch draws from its table, if it does.
    pub(crate) fn mixture(&self) -> Result<Option<&Mixture>> {
        if !self.is_drawn() {
            return Ok(None);
        }
        once(&self.0.found.mixture, || self.0.origin.mixture(self)).map(Some)
    }
}
