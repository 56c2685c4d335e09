//! A dataset is a lazy query plan: a tree of nodes, each over other datasets. Nothing is read until rows are requested.
//!
//! ```text
//! Node          the step as plain data: a file in `ops`
//! DatasetInfo   what binding the node to its inputs tells about the result: schema, series, vocabularies
//! Operator      what binding prepares for execution
//! Table         the rows, built on first use: a file in `exec`
//! ```
//!
//! The description, the fingerprint, the cache keys, pickles, fitting and a preparation are all walks over the nodes.

mod builder;
mod categories;
mod cost;
mod description;
mod exec;
mod expression;
mod filter;
mod fit;
mod fixed_width;
mod groups;
mod info;
mod items;
mod keys;
mod lengths;
mod memo;
mod mixture;
mod nested;
mod node;
mod numbering;
mod operator;
pub(crate) mod ops;
mod preparation;
#[cfg(feature = "cli")]
mod profile;
mod reader;
mod scan;
mod selection;
mod series;
mod sources;
mod stats;
mod stored;
mod time;
mod vocabulary;
mod walks;
mod write;

use std::sync::{Arc, OnceLock};

use arrow_schema::SchemaRef;

pub use builder::DatasetBuilder;
pub(crate) use exec::SeriesSlice;
pub(crate) use lengths::scan_lengths;
pub(crate) use memo::{combined_hash, once, stable_hash};
pub(crate) use mixture::{Mixture, quotas};
pub(crate) use nested::leaf_paths;
pub(crate) use node::Node;
pub(crate) use operator::Operator;
pub use ops::columns::{AsOf, CalendarFeature, Map, Scale, ScaleMethod, Step};
#[cfg(feature = "text")]
pub use ops::columns::{Chat, EmptyChats, Preferences, Tokenize};
pub use ops::rows::SplitOptions;
pub use ops::series::{Cut, Duplicates, GroupBy};
pub use ops::union::{concat, mark_parts, mix, mix_by};
pub use preparation::{Inverted, Preparation};
#[cfg(feature = "cli")]
pub(crate) use profile::{Histogram, LeafProfile};
pub(crate) use scan::{clipped, locate, pieces, ranges_of, scan};
pub use stats::ColumnStats;
pub(crate) use stored::{source_of_ipc, to_ipc};
#[cfg(feature = "cli")]
pub(crate) use time::report::TimeReport;
pub use time::{Every, Round};
pub use vocabulary::{Vocabulary, Word};

use crate::error::Result;
use crate::memory::{MemoMap, Threads};
use crate::source::{Source, Table};
use crate::spec::{Spec, specs_of};
use crate::tree::Tree;
use crate::warning::{Warning, Warnings};
use info::{DatasetInfo, Draws};

/// Rows of files or of Arrow data, read in place. Clones share their cached results.
///
/// Each step, such as [`Self::filter`] or [`Self::join`], returns a new dataset and leaves this one unchanged.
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
    step: Arc<BoundNode>,
    /// The parents, which the rows come from, followed by any inputs that are only consulted.
    inputs: Vec<Dataset>,
    warnings: Warnings,
    rows: Arc<LazyRows>,
    lazy: LazyValues,
}

struct BoundNode {
    node: Node,
    info: DatasetInfo,
    operator: Operator,
}

/// Lazily computed facts about which rows there are, regardless of their values. A rewrite that keeps the rows shares
/// them.
#[derive(Default)]
struct LazyRows {
    row_map: OnceLock<exec::RowMap>,
    group_index: OnceLock<Arc<groups::GroupIndex>>,
    timelines: OnceLock<series::Timelines>,
    /// Keyed by the cuts of `split_time`, whose parts share them.
    cuts: MemoMap<String, ops::series::FoundCuts>,
    lineage: OnceLock<fit::Lineage>,
}

/// Everything else that is computed on first use. Access it inside [`Threads::run`].
#[derive(Default)]
struct LazyValues {
    table: OnceLock<Arc<dyn Table>>,
    own_table: OnceLock<Arc<dyn Table>>,
    mixture: OnceLock<Mixture>,
    lengths: OnceLock<lengths::KnownLengths>,
    fingerprint: OnceLock<u64>,
    stamp: OnceLock<Option<u64>>,
    /// One entry for each [`fit::Fitted`]. None if the dataset is its own training set.
    training: [OnceLock<Option<Dataset>>; 2],
}

impl Dataset {
    /// Returns a builder, to open a dataset with options.
    pub fn builder(source: impl Into<Source>) -> DatasetBuilder {
        DatasetBuilder::of_source(source.into())
    }

    /// Opens all the rows and columns of `source`.
    pub fn open(source: impl Into<Source>) -> Result<Self> {
        Self::builder(source).open()
    }

    pub(crate) fn new(node: impl Into<Node>, inputs: Vec<Self>) -> Result<Self> {
        Ok(Self::assemble(Self::bind(node.into(), &inputs)?, inputs, Arc::default()))
    }

    /// Applies a step whose only input is this dataset.
    pub(crate) fn then(&self, node: impl Into<Node>) -> Result<Self> {
        Self::new(node, vec![self.clone()])
    }

    /// Replaces the last step with another, which must be known to produce the same rows.
    fn with_same_rows(&self, node: impl Into<Node>, inputs: Vec<Self>) -> Result<Self> {
        Ok(Self::assemble(Self::bind(node.into(), &inputs)?, inputs, self.0.rows.clone()))
    }

    fn bind(node: Node, inputs: &[Self]) -> Result<Arc<BoundNode>> {
        let (info, operator) = node.bind(inputs)?;
        Ok(Arc::new(BoundNode { node, info, operator }))
    }

    fn assemble(step: Arc<BoundNode>, inputs: Vec<Self>, rows: Arc<LazyRows>) -> Self {
        let warnings = match (&step.node, &step.operator) {
            (_, Operator::Scan(scanned)) => scanned.warnings.clone(),
            (Node::Join(_) | Node::Concat(_) | Node::Mix(_), _) => Warnings::after(inputs.iter().map(Self::warnings)),
            _ => inputs[0].warnings().clone(),
        };
        Self(Arc::new(DatasetInner { step, inputs, warnings, rows, lazy: LazyValues::default() }))
    }

    pub(crate) fn node(&self) -> &Node {
        &self.0.step.node
    }

    pub(crate) fn operator(&self) -> &Operator {
        &self.0.step.operator
    }

    fn info(&self) -> &DatasetInfo {
        &self.0.step.info
    }

    pub(crate) fn inputs(&self) -> &[Self] {
        &self.0.inputs
    }

    /// The inputs that the rows come from.
    pub(crate) fn parents(&self) -> &[Self] {
        &self.0.inputs[..self.node().parents(self.0.inputs.len())]
    }

    /// The dataset that the last step is applied to.
    pub(crate) fn input(&self) -> &Self {
        &self.0.inputs[0]
    }

    /// An id that clones share, and that no other live dataset has.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        self.id() == other.id()
    }

    /// The Arrow schema of the rows, after every option and step.
    pub fn schema(&self) -> SchemaRef {
        self.info().schema.clone()
    }

    /// The shapes and dtypes of one row.
    pub fn spec(&self) -> Result<Tree<Spec>> {
        specs_of(&self.info().schema.fields().iter().map(crate::meaning::as_in_a_batch).collect())
    }

    /// The number of rows, or of groups. With a filter or groups, the first call reads the columns that decide them.
    pub fn len(&self) -> Result<u64> {
        Threads::shared().run(|| match self.mixture()? {
            Some(mixture) => Ok(mixture.epoch_rows()),
            None => self.row_count(),
        })
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.len()? == 0)
    }

    /// Returns the warnings of this dataset and its inputs that no earlier call has returned.
    pub fn take_warnings(&self) -> Vec<Warning> {
        self.0.warnings.take()
    }

    pub(crate) fn warnings(&self) -> &Warnings {
        &self.0.warnings
    }

    /// Whether each row is a group.
    pub(crate) fn is_grouped(&self) -> bool {
        self.info().series.is_some()
    }

    /// Whether an epoch samples from the table, as for a mix, rather than yielding each row once.
    pub(crate) fn is_drawn(&self) -> bool {
        self.info().draws != Draws::EachOnce
    }
}
