//! A dataset is a plan: a node over other datasets. Nothing is read until rows are asked for.
//!
//! ```text
//! Node       the step as plain data: a file in `ops`
//! DatasetInfo    what binding it to its inputs tells of the result: the schema, the series, the vocabularies
//! Operator   what binding it readies to run
//! Table      its rows, made on first use: a file in `exec`
//! ```
//!
//! The description, the fingerprint, the cache's keys, pickles, fitting and a preparation are walks over the nodes.

mod builder;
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
pub use ops::columns::{CalendarFeature, Map, Scale, ScaleMethod, Step};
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
pub use time::Every;
#[cfg(feature = "cli")]
pub(crate) use time::report::TimeReport;
pub use vocabulary::{Vocabulary, Word};

use crate::error::Result;
use crate::memory::{Remembered, Threads};
use crate::source::{Source, Table};
use crate::spec::{Spec, specs_of};
use crate::tree::Tree;
use crate::warning::{Warning, Warnings};
use info::{DatasetInfo, Draws};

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
    step: Arc<BoundNode>,
    /// Its parents, whose rows it is made from, and then any that it only consults.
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

/// What passes have found of its rows, whatever their values. A rewrite that keeps the rows shares it.
#[derive(Default)]
struct LazyRows {
    row_map: OnceLock<exec::RowMap>,
    group_index: OnceLock<Arc<groups::GroupIndex>>,
    timelines: OnceLock<series::Timelines>,
    /// By the cuts of `split_time`, whose parts share them.
    cuts: Remembered<String, ops::series::FoundCuts>,
    lineage: OnceLock<fit::Lineage>,
}

/// What else is found on first use. Ask for any of it inside [`Threads::run`].
#[derive(Default)]
struct LazyValues {
    table: OnceLock<Arc<dyn Table>>,
    own_table: OnceLock<Arc<dyn Table>>,
    mixture: OnceLock<Mixture>,
    lengths: OnceLock<lengths::KnownLengths>,
    fingerprint: OnceLock<u64>,
    stamp: OnceLock<Option<u64>>,
    /// For each [`fit::Fitted`]. None if it is its own training part.
    training: [OnceLock<Option<Dataset>>; 2],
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

    pub(crate) fn new(node: impl Into<Node>, inputs: Vec<Self>) -> Result<Self> {
        Ok(Self::assemble(Self::bind(node.into(), &inputs)?, inputs, Arc::default()))
    }

    /// A step over this dataset alone.
    pub(crate) fn then(&self, node: impl Into<Node>) -> Result<Self> {
        Self::new(node, vec![self.clone()])
    }

    /// Another step in the place of its own, which is known to give the same rows.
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

    /// The inputs whose rows it is made from.
    pub(crate) fn parents(&self) -> &[Self] {
        &self.0.inputs[..self.node().parents(self.0.inputs.len())]
    }

    /// The dataset that its step is over.
    pub(crate) fn input(&self) -> &Self {
        &self.0.inputs[0]
    }

    /// The same for its clones, and for no other dataset that lives.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        self.id() == other.id()
    }

    /// The columns of its rows, after every option.
    pub fn schema(&self) -> SchemaRef {
        self.info().schema.clone()
    }

    /// The shapes and dtypes of one row.
    pub fn spec(&self) -> Result<Tree<Spec>> {
        specs_of(&self.info().schema.fields().iter().map(crate::meaning::as_in_a_batch).collect())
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
        self.info().series.is_some()
    }

    /// Whether an epoch draws from its table, as from a mix, rather than giving each row once.
    pub(crate) fn is_drawn(&self) -> bool {
        self.info().draws != Draws::EachOnce
    }
}
