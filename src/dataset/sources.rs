//! What a dataset knows about its source files.

use std::sync::Arc;

use super::node::Node;
use super::operator::Operator;
use super::ops::source::{Scan, Scanned};
use super::{BoundNode, Dataset};
use crate::column::{ColumnPath, Names};
use crate::error::Result;
use crate::source::{CsvOptions, DataLocation, DeclaredSpecs, FilesId, Format, Opened};
use crate::spec::{Spec, SpecType};

impl Dataset {
    /// The dataset of files that have just been opened.
    pub(crate) fn of_opened(scan: Scan, opened: Opened) -> Result<Self> {
        let (info, scanned) = scan.select(opened)?;
        let step = BoundNode { node: scan.into(), info, operator: scanned.into() };
        Ok(Self::assemble(step.into(), Vec::new(), Arc::default()))
    }

    /// For each Delta or Iceberg table in the plan, how to open the same version again, such as `version=3`.
    pub(crate) fn table_versions(&self) -> Result<Vec<String>> {
        let mut hints = Vec::new();
        self.fold(|_| false, &mut |data, _: Vec<()>| {
            if let Operator::Scan(scanned) = data.operator() {
                hints.extend(scanned.files.table_version().map(|version| version.hint.clone()));
            }
            Ok(())
        })?;
        Ok(hints)
    }

    /// The files that the rows come from.
    pub(super) fn sources(&self) -> Vec<&Scanned> {
        match self.operator() {
            Operator::Scan(scanned) => vec![scanned],
            _ => self.parents().iter().flat_map(Self::sources).collect(),
        }
    }

    /// The location of the first source's files.
    pub(crate) fn data_location(&self) -> &DataLocation {
        &self.sources()[0].data_location
    }

    /// Each source of the rows, with the location of the files that its cells at `path` come from. For a column of a
    /// joined table, that is the joined table's location.
    pub(crate) fn data_locations_of(&self, path: &[String]) -> Vec<(FilesId, &DataLocation)> {
        let of_parents =
            |path: &Names| self.parents().iter().flat_map(|parent| parent.data_locations_of(path)).collect::<Vec<_>>();
        let own = || self.sources().into_iter().map(|source| (source.files.id(), &source.data_location));
        match (self.node(), self.source_of(path)) {
            (_, Some(source)) => of_parents(&source),
            (Node::Join(_), None) => {
                let joined = self.inputs()[1].data_locations_of(path);
                let pairs = own().flat_map(|own| joined.iter().map(move |&(_, data_location)| (own, data_location)));
                // A table in memory has no folder of its own.
                pairs
                    .map(|((source, own), data_location)| {
                        (source, if data_location.folder.is_some() { data_location } else { own })
                    })
                    .collect()
            }
            // A path that is computed from the columns of one folder is relative to that folder.
            (_, None) => {
                let read: Vec<_> = self.made_from(path).iter().flat_map(of_parents).collect();
                let has_one = read.first().is_some_and(|(_, first)| {
                    read.iter().all(|(_, data_location)| data_location.folder == first.folder)
                });
                if has_one { read } else { own().collect() }
            }
        }
    }

    /// Whether some source is stored so that a few rows of a section cost as much to read as all of it.
    pub(crate) fn is_read_in_bulk(&self) -> bool {
        self.sources().iter().any(|source| source.files.is_read_in_bulk())
    }

    /// Whether every source can read a single row without its neighbours.
    pub(crate) fn reads_single_rows(&self) -> bool {
        self.sources().iter().all(|source| source.files.reads_single_rows())
    }

    /// The options that decided the values of the cells, if all the sources are CSV and agree on them.
    pub(super) fn csv_value_options(&self) -> Option<CsvOptions> {
        let of_source = |source: &Scanned| Some(CsvOptions::default().or_values_of(source.files.csv_options()?));
        let sources = self.sources();
        of_source(sources[0]).filter(|&first| sources.iter().all(|source| of_source(source) == Some(first)))
    }

    /// Whether the column at `path` was parsed from CSV numbers with a decimal comma, in any source.
    pub(super) fn has_decimal_comma(&self, path: &[String]) -> bool {
        match (self.operator(), self.source_of(path)) {
            (Operator::Scan(scanned), _) => scanned.files.has_decimal_comma(&path[0]),
            (_, Some(source)) => self.parents().iter().any(|parent| parent.has_decimal_comma(&source)),
            (_, None) => false,
        }
    }

    /// Reopens a dataset of CSV files that has no steps, so that it parses values with `options` where it has none.
    pub(super) fn with_csv_value_options(&self, options: CsvOptions) -> Result<Self> {
        let (Node::Scan(scan), Operator::Scan(scanned)) = (self.node(), self.operator()) else {
            return Ok(self.clone());
        };
        let Some(own) = scanned.files.csv_options().filter(|&own| own.or_values_of(options) != own) else {
            return Ok(self.clone());
        };
        let mut scan = Scan { copy_of: None, ..scan.pinned(scanned) };
        scan.options.format = Some(Format::Csv(own.or_values_of(options)));
        Self::new(scan, Vec::new())
    }

    /// Reopens the sources with these columns as text, where a text file or a folder's name gave them another type.
    pub(super) fn reading_as_text(&self, paths: &[Names]) -> Result<Self> {
        let reopen = |data: &Self, paths: &[Names]| {
            let (Node::Scan(scan), Operator::Scan(scanned)) = (data.node(), data.operator()) else { return Ok(None) };
            if scan.locations.is_empty() {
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
