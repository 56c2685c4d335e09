//! Executes a node: which rows of its parents it has, its table, and how an epoch samples from it.
//!
//! Every fallible function here may run a pass, so call it inside [`crate::memory::Threads::run`].

use std::sync::Arc;

use super::Dataset;
use super::exec::{Chained, Conversions, Mapped, RowMap, Selected, Taken};
use super::filter::RowFilter;
use super::memo::once;
use super::mixture::Mixture;
use super::nested::leaf_paths;
use super::node::Node;
use super::ops::columns::{BoundStep, Renaming, RowNumbers, Scaler};
use super::ops::series::{Cuts, Extension, Filling, Grouping, Rules, TimeAxis};
use super::ops::source::Scanned;
use super::scan::count_rows;
use super::series::Timelines;
use crate::column::Names;
use crate::error::Result;
use crate::source::{Statistics, Table};

macro_rules! operators {
    ($($name:ident($bound:ty),)+) => {
        /// The result of binding a node. It depends on the columns of the node's parents, and not on their rows.
        pub(crate) enum Operator {
            $($name($bound),)+
        }

        $(impl From<$bound> for Operator {
            fn from(bound: $bound) -> Self {
                Self::$name(bound)
            }
        })+
    };
}

operators! {
    AsWritten(()),
    Scan(Scanned),
    Step(Arc<BoundStep>),
    Convert(Arc<Conversions>),
    Scale(Scaler),
    Rename(Arc<Renaming>),
    Number(Arc<RowNumbers>),
    Group(Grouping),
    Regular(Arc<Rules>),
    Extend(Extension),
    WithTime(Arc<TimeAxis>),
    FillForward(Arc<Filling>),
    SplitTime(Cuts),
    Filter(RowFilter),
}

impl Dataset {
    pub(super) fn row_map(&self) -> Result<&RowMap> {
        once(&self.0.rows.row_map, || match (self.node(), self.operator()) {
            (node, _) if node.keeps_rows() => Ok(RowMap::Same),
            (_, Operator::Filter(filtering)) => filtering.rows(self),
            (_, Operator::SplitTime(cuts)) => cuts.rows(self),
            (Node::Take(take), _) => Ok(take.rows()),
            (Node::Split(split), _) => split.rows(self),
            (Node::Training(training), _) => training.rows(self),
            (Node::Concat(_) | Node::Mix(_), _) => Ok(RowMap::Chained),
            _ => Ok(RowMap::Own),
        })
    }

    /// The number of rows in the table. For a mix or weighted rows, an epoch samples from these.
    pub(crate) fn row_count(&self) -> Result<u64> {
        match (self.node(), self.operator()) {
            (_, Operator::Scan(scanned)) => Ok(count_rows(&*scanned.files)),
            (_, Operator::Group(grouping)) => Ok(self.group_index(grouping)?.len() as u64),
            (Node::Split(split), _) if split.has_exact_share() => split.row_count(self.input().row_count()?),
            _ => match self.row_map()? {
                RowMap::Kept(selection) => Ok(selection.len()),
                RowMap::Taken(rows) => Ok(rows.len() as u64),
                _ => self.parents().iter().map(Self::row_count).sum(),
            },
        }
    }

    /// The rows, including the history of each series.
    pub(crate) fn table(&self) -> Result<Arc<dyn Table>> {
        let make = || -> Result<Arc<dyn Table>> {
            let input = || self.input().table();
            let schema = self.schema();
            Ok(match self.operator() {
                Operator::Scan(scanned) => scanned.files.clone(),
                Operator::Step(step) => step.table(self)?,
                Operator::Convert(conversions) | Operator::Scale(Scaler { conversions, .. }) => {
                    Mapped::over(input()?, schema, conversions.clone())
                }
                Operator::Rename(renaming) => Mapped::over(input()?, schema, renaming.clone()),
                Operator::Number(numbers) => Mapped::over(input()?, schema, numbers.clone()),
                Operator::Group(grouping) => self.grouped_table(grouping)?,
                Operator::Regular(rules) => rules.table(self)?,
                Operator::Extend(extension) => extension.table(self)?,
                Operator::WithTime(axis) => axis.table(self)?,
                Operator::FillForward(filling) => filling.table(self)?,
                Operator::SplitTime(cuts) if !cuts.is_last() => self.truncated_table()?,
                _ if matches!(self.node(), Node::Training(_)) && self.is_grouped() => self.truncated_table()?,
                _ => self.selected_rows()?,
            })
        };
        once(&self.0.lazy.table, make).cloned()
    }

    /// The parents' rows that the row map selects, unchanged.
    fn selected_rows(&self) -> Result<Arc<dyn Table>> {
        Ok(match self.row_map()? {
            RowMap::Same | RowMap::Own => self.input().table()?,
            RowMap::Kept(selection) => {
                let selected = Selected::new(self.input().table()?, selection.clone());
                Arc::new(if self.is_in_stored_order()? { selected.sampled() } else { selected })
            }
            RowMap::Taken(rows) => Arc::new(Taken::new(self.input().table()?, rows.clone(), self.memo())),
            RowMap::Chained => {
                Arc::new(Chained::new(self.schema(), self.parents().iter().map(Self::table).collect::<Result<_>>()?))
            }
        })
    }

    /// Whether any step renders chat templates, whose output size is only estimated.
    #[doc(hidden)]
    pub fn has_templates(&self) -> bool {
        #[cfg(feature = "text")]
        if matches!(self.node(), Node::Chat(_) | Node::Preferences(_)) {
            return true;
        }
        self.parents().iter().any(Self::has_templates)
    }

    /// Whether any step tokenizes text, whose number of ids is only estimated.
    pub(crate) fn has_tokenizer(&self) -> bool {
        #[cfg(feature = "text")]
        if matches!(self.node(), Node::Tokenize(_)) {
            return true;
        }
        self.parents().iter().any(Self::has_tokenizer)
    }

    /// Whether the rows are rows of the sources, in their stored order.
    fn is_in_stored_order(&self) -> Result<bool> {
        if self.is_grouped() || matches!(self.row_map()?, RowMap::Taken(_)) {
            return Ok(false);
        }
        self.parents().iter().try_fold(true, |all, parent| Ok(all && parent.is_in_stored_order()?))
    }

    /// How an epoch samples from the table. None if it yields each row once.
    pub(crate) fn mixture(&self) -> Result<Option<&Mixture>> {
        let make = || {
            let before =
                || self.input().mixture().map(|mixture| mixture.expect("a sampled dataset has a sampled parent"));
            match (self.node(), self.row_map()?) {
                (Node::Draw(draw), _) => draw.mixture(self.input()),
                (Node::Concat(concat), _) => concat.mixture(self),
                (Node::Mix(mix), _) => mix.mixture(self.parents()),
                (Node::Split(split), RowMap::Kept(selection)) => Ok(split.mixture(before()?, selection)),
                (_, RowMap::Kept(selection)) => Ok(before()?.among(selection)),
                _ => before().cloned(),
            }
        };
        self.is_drawn().then(|| once(&self.0.lazy.mixture, make)).transpose()
    }

    /// The time steps of each series. The dataset must be grouped.
    pub(crate) fn timelines(&self) -> Result<&Timelines> {
        once(&self.0.rows.timelines, || match (self.node(), self.operator()) {
            (_, Operator::Group(grouping)) => self.group_timelines(grouping),
            (_, Operator::Regular(rules)) => rules.timelines(self),
            (_, Operator::Extend(extension)) => extension.timelines(self.input().timelines()?),
            (_, Operator::WithTime(axis)) => axis.timelines(self.input()),
            (_, Operator::SplitTime(cuts)) => cuts.timelines(self),
            (Node::Training(training), _) => training.timelines(self),
            _ => Timelines::carried(self),
        })
    }

    /// The leaf of the parents whose values the leaf at `path` has, unchanged.
    pub(crate) fn source_of(&self, path: &[String]) -> Option<Names> {
        match self.operator() {
            Operator::Scan(_) => None,
            Operator::Step(step) => step.source_of(path),
            Operator::Convert(conversions) | Operator::Scale(Scaler { conversions, .. }) => {
                (!conversions.touches(path)).then(|| path.to_vec())
            }
            Operator::Rename(renaming) => Some(renaming.source(path)),
            Operator::Number(numbers) => numbers.source_of(path),
            Operator::WithTime(axis) if axis.is_time(path) => None,
            Operator::FillForward(filling) if filling.fills(path) => None,
            _ => Some(path.to_vec()),
        }
    }

    /// The leaves of the parents that the values at `path` depend on.
    pub(crate) fn made_from(&self, path: &[String]) -> Vec<Names> {
        match (self.source_of(path), self.operator()) {
            (Some(source), _) => vec![source],
            (None, Operator::Step(step)) => leaf_paths(step.read.fields()),
            (None, Operator::Scan(_) | Operator::Number(_) | Operator::WithTime(_)) => Vec::new(),
            (None, _) => vec![path.to_vec()],
        }
    }

    /// The leaves of the parent that decide which rows there are, and their order.
    pub(super) fn deciding_paths(&self) -> Vec<Names> {
        match self.operator() {
            Operator::Filter(filtering) => filtering.paths().to_vec(),
            Operator::Group(grouping) => [&grouping.keys[..], &grouping.order].concat(),
            _ => Vec::new(),
        }
    }

    /// The files' statistics for a scalar column in a section, if no step has changed the sections or that column.
    pub(super) fn statistics(&self, section: usize, path: &[String]) -> Statistics {
        match (self.operator(), self.source_of(path)) {
            (Operator::Scan(scanned), _) => scanned.files.statistics(section, path),
            (_, Some(source)) if self.node().keeps_rows() => self.input().statistics(section, &source),
            _ => Statistics::default(),
        }
    }
}
