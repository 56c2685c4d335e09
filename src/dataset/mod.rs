//! A dataset: a stack of tables over some files, each of which filters, reshapes or groups the one below.

mod builder;
mod columns;
mod declared;
mod filter;
mod groups;
mod lengths;
mod memo;
mod mix;
mod nested;
#[cfg(feature = "cli")]
mod profile;
mod reader;
mod recipe;
mod reshaped;
mod scan;
mod selection;
mod split;
mod stats;
mod vocabulary;

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow_schema::SchemaRef;

pub use builder::DatasetBuilder;
pub(crate) use mix::Mixture;
pub use mix::mix;
#[cfg(feature = "cli")]
pub(crate) use profile::{Histogram, LeafProfile};
pub use stats::ColumnStats;
pub use vocabulary::{Vocabulary, Word};

use crate::column::{ColumnPath, Names};
use crate::error::Result;
use crate::memory::Threads;
use crate::source::{Cache, Home, Source, Table};
use crate::spec::{Spec, specs_of};
use crate::tree::Tree;
use crate::warning::{Warning, Warnings};
pub(crate) use memo::once;
use memo::stable_hash;
use mix::Mix;
use recipe::Recipe;
pub(crate) use scan::{locate, scan, steps};
use split::Split;

/// Rows of files or of Arrow data, read in place. Clones share what has been found out about them.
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
pub struct Dataset(Arc<Shared>);

struct Shared {
    schema: SchemaRef,
    origin: Origin,
    table: OnceLock<Arc<dyn Table>>,
    lengths: lengths::Known,
    warnings: Warnings,
}

enum Origin {
    Source(Box<Recipe>),
    Split(Split),
    Mix(Mix),
}

/// What [`Dataset::fingerprint`] names, in its order.
const DECIDERS: [&str; 6] = ["data", "where", "group_by", "order_by", "split", "mix"];

impl Dataset {
    /// Starts a dataset with options.
    pub fn builder(source: impl Into<Source>) -> DatasetBuilder {
        DatasetBuilder::new(source.into())
    }

    /// Opens all the rows and columns of `source`.
    pub fn open(source: impl Into<Source>) -> Result<Self> {
        Self::builder(source).open()
    }

    fn new(schema: SchemaRef, origin: Origin, warnings: Warnings) -> Self {
        Self(Arc::new(Shared {
            lengths: lengths::Known::new(&schema),
            schema,
            origin,
            table: OnceLock::new(),
            warnings,
        }))
    }

    /// The warnings that it and the datasets under it have given, and that no earlier call has taken.
    pub fn take_warnings(&self) -> Vec<Warning> {
        self.0.warnings.take()
    }

    pub(crate) fn warnings(&self) -> &Warnings {
        &self.0.warnings
    }

    /// Warns, for a caller whose result depends on it, if the files are probably not in the order that is meant.
    pub(crate) fn check_file_order(&self) {
        let rows = self.recipes().into_iter().filter(|recipe| recipe.options.grouping.is_none());
        for warning in rows.filter_map(|recipe| recipe.files.order_warning()) {
            self.0.warnings.give(warning);
        }
    }

    /// Whether each of its rows is a group.
    pub(crate) fn is_grouped(&self) -> bool {
        self.recipes().iter().all(|recipe| recipe.options.grouping.is_some())
    }

    /// Where its first source's files lie.
    pub(crate) fn home(&self) -> &Home {
        self.recipes()[0].files.home()
    }

    /// The cache for what depends on its first source's files.
    pub(crate) fn cache(&self) -> Cache {
        self.recipes()[0].files.cache()
    }

    /// The columns of its rows, after every option.
    pub fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }

    /// The shapes and dtypes of one row.
    pub fn spec(&self) -> Result<Tree<Spec>> {
        specs_of(self.0.schema.fields())
    }

    /// Its number of rows, or of groups. With a filter or groups, the first call reads the columns that decide them.
    pub fn len(&self) -> Result<u64> {
        match &self.0.origin {
            Origin::Source(recipe) => Threads::shared().run(|| recipe.len()),
            Origin::Split(split) => split.len(),
            Origin::Mix(mix) => Ok(mix.mixture.quotas.iter().sum()),
        }
    }

    /// Whether it has no rows.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.len()? == 0)
    }

    /// The vocabulary of each column that has one, with its values.
    pub fn vocabulary(&self) -> Result<Vec<(ColumnPath, Vocabulary)>> {
        let found = Threads::shared().run(|| self.vocabularies())?;
        Ok(found.iter().map(|(path, vocabulary)| (path.clone().into(), vocabulary.clone())).collect())
    }

    fn vocabularies(&self) -> Result<&Vec<(Names, Vocabulary)>> {
        self.recipes()[0].vocabularies()
    }

    /// The opened sources that its rows come from.
    fn recipes(&self) -> Vec<&Recipe> {
        match &self.0.origin {
            Origin::Source(recipe) => vec![recipe],
            Origin::Split(split) => split.whole.recipes(),
            Origin::Mix(mix) => mix.parts.iter().flat_map(Self::recipes).collect(),
        }
    }

    /// Its rows. The first call runs the passes that they depend on, so call it inside [`Threads::run`].
    pub(crate) fn table(&self) -> Result<Arc<dyn Table>> {
        let make = || match &self.0.origin {
            Origin::Source(recipe) => Ok(recipe.stack()?.table.clone()),
            Origin::Split(split) => split.table(),
            Origin::Mix(mix) => mix.table(self.schema()),
        };
        once(&self.0.table, make).cloned()
    }

    /// The same rows, sections and sizes, for a loader that streams them within `memory`.
    pub(crate) fn table_within(&self, memory: u64) -> Result<Arc<dyn Table>> {
        for recipe in self.recipes() {
            recipe.stack()?.grouped.iter().try_for_each(|grouped| grouped.check_fits(memory))?;
        }
        self.table_in_steps(memory)
    }

    /// The table, ready to be read a step at a time.
    fn table_in_steps(&self, memory: u64) -> Result<Arc<dyn Table>> {
        for recipe in self.recipes() {
            recipe.stack()?.grouped.iter().try_for_each(|grouped| grouped.settle(memory))?;
        }
        self.table()
    }

    /// How an epoch draws from the table, if this is a mix.
    pub(crate) fn mixture(&self) -> Option<&Mixture> {
        match &self.0.origin {
            Origin::Mix(mix) => Some(&mix.mixture),
            _ => None,
        }
    }

    /// Stable hashes of what decides the rows, always under the same names. An option that is not set has 0.
    pub(crate) fn fingerprint(&self) -> Result<Vec<(&'static str, u64)>> {
        Ok(DECIDERS.into_iter().zip(self.hashes()).collect())
    }

    fn hashes(&self) -> [u64; 6] {
        let joined = |hashes: &[u64]| stable_hash(hashes.iter().map(|hash| hash.to_le_bytes()));
        match &self.0.origin {
            Origin::Source(recipe) => {
                let [data, filter, keys, order] = recipe.fingerprint();
                [data, filter, keys, order, 0, 0]
            }
            Origin::Split(split) => {
                let [data, filter, keys, order, earlier, mix] = split.whole.hashes();
                [
                    data,
                    filter,
                    keys,
                    order,
                    joined(&[earlier, split.fraction.to_bits(), split.seed, split.second.into()]),
                    mix,
                ]
            }
            Origin::Mix(mix) => {
                let parts: Vec<_> = mix.parts.iter().map(Self::hashes).collect();
                let across = |at: usize| joined(&parts.iter().map(|hashes| hashes[at]).collect::<Vec<_>>());
                [across(0), across(1), across(2), across(3), across(4), joined(&mix.mixture.quotas)]
            }
        }
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns: Vec<_> = self.0.schema.fields().iter().map(|field| field.name()).collect();
        f.debug_struct("Dataset").field("columns", &columns).finish_non_exhaustive()
    }
}
