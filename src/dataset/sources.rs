//! What a dataset knows of the files under its plan.

use std::sync::Arc;

use super::node::Node;
use super::operator::Operator;
use super::ops::source::{Scan, Scanned};
use super::{BoundNode, Dataset};
use crate::column::{ColumnPath, Names};
use crate::error::Result;
use crate::source::{DeclaredSpecs, Home, Opened};
use crate::spec::{Spec, SpecType};

impl Dataset {
    /// The dataset of files that have just been opened.
    pub(crate) fn of_opened(scan: Scan, opened: Opened) -> Result<Self> {
        let (outline, scanned) = scan.select(opened)?;
        let step = BoundNode { node: scan.into(), outline, operator: scanned.into() };
        Ok(Self::assemble(step.into(), Vec::new(), Arc::default()))
    }

    /// The files that its rows come from.
    pub(super) fn sources(&self) -> Vec<&Scanned> {
        match self.operator() {
            Operator::Scan(scanned) => vec![scanned],
            _ => self.parents().iter().flat_map(Self::sources).collect(),
        }
    }

    /// Where its first source's files lie.
    pub(crate) fn home(&self) -> &Home {
        &self.sources()[0].home
    }

    /// Where the files lie that the cells of a leaf come from: those of a joined table, if it is one of its columns.
    pub(crate) fn homes_of(&self, path: &[String]) -> Vec<&Home> {
        match (self.node(), self.source_of(path)) {
            (Node::Join(_), None) => self.inputs()[1].homes_of(path),
            (_, Some(source)) => self.parents().iter().flat_map(|parent| parent.homes_of(&source)).collect(),
            (_, None) => self.homes(),
        }
    }

    /// Where the files of each of its sources lie.
    pub(crate) fn homes(&self) -> Vec<&Home> {
        self.sources().into_iter().map(|source| &source.home).collect()
    }

    /// Whether some source is stored so that a few rows of a section cost as much to read as all of it.
    pub(crate) fn is_read_in_bulk(&self) -> bool {
        self.sources().iter().any(|source| source.files.is_read_in_bulk())
    }

    /// The same with these columns as they are written, where a text file or a folder's name gave them another type.
    pub(super) fn reading_as_text(&self, paths: &[Names]) -> Result<Self> {
        let reopen = |data: &Self, paths: &[Names]| {
            let (Node::Scan(scan), Operator::Scan(scanned)) = (data.node(), data.operator()) else { return Ok(None) };
            if scan.places.is_empty() {
                return Ok(None);
            }
            let mut scan = Scan { copy_of: None, ..scan.pinned(scanned) };
            let hints = paths.iter().map(|path| (ColumnPath::from(path.clone()), Spec::new([], SpecType::Text)));
            scan.options.specs =
                DeclaredSpecs::new(scan.options.specs.entries().iter().cloned().chain(hints).collect());
            let reopened = data.with_same_rows(scan, Vec::new())?;
            Ok((reopened.schema() != data.schema()).then_some(reopened))
        };
        let rewritten = if paths.is_empty() { None } else { self.rewritten_at(paths, &reopen)? };
        Ok(rewritten.unwrap_or_else(|| self.clone()))
    }
}
