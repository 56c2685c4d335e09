//! What every kind of dataset tells of itself.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::SchemaRef;

use super::Dataset;
use super::fingerprint::Fingerprint;
use super::mixture::Mixture;
use super::nested::leaf_paths;
use super::opened::OpenedFiles;
use super::row_map::RowMap;
use super::scan::count_rows;
use super::series::{Series, Timelines};
use super::steps::Mix;
use super::tables::{Chained, Selected, Taken};
use super::vocabulary::Coding;
use crate::column::{ColumnPath, Names, all_paths, field_at, prune};
use crate::error::Result;
use crate::source::{Cache, Statistics, Table, check};

/// What is known of a dataset without reading it.
#[derive(Clone)]
pub(super) struct Outline {
    pub schema: SchemaRef,
    /// If each row is a group.
    pub series: Option<Series>,
    pub vocabularies: Vec<(Names, Arc<Coding>)>,
    pub is_drawn: bool,
    /// The folder of `cache=`, with no stamp.
    pub cache: Cache,
}

impl Outline {
    /// The outline under another schema. `source_of` gives the leaf of this one whose values a new leaf has.
    pub fn with_columns(&self, schema: SchemaRef, source_of: impl Fn(&[String]) -> Option<Names>) -> Self {
        let with_source = |leaf: Names| source_of(&leaf).map(|source| (leaf, source));
        let sources: Vec<(Names, Names)> = leaf_paths(schema.fields()).into_iter().filter_map(with_source).collect();
        let coding = |(leaf, source): &(Names, Names)| Some((leaf.clone(), self.coding(source)?.clone()));
        // Those of columns that were stacked stay, since their codes do.
        let has_leaf = |schema: &SchemaRef, path: &Names| field_at(schema.fields(), path).is_some();
        let stacked =
            self.vocabularies.iter().filter(|(path, _)| !has_leaf(&self.schema, path) && !has_leaf(&schema, path));
        Self {
            series: self.series.as_ref().map(|series| series.with_columns(&schema, &sources)),
            vocabularies: sources.iter().filter_map(coding).chain(stacked.cloned()).collect(),
            schema,
            is_drawn: self.is_drawn,
            cache: self.cache.clone(),
        }
    }

    pub fn coding(&self, path: &[String]) -> Option<&Arc<Coding>> {
        self.vocabularies.iter().find(|(coded, _)| coded == path).map(|(_, coding)| coding)
    }
}

/// How a dataset's rows come about. `own` is always that dataset.
///
/// The methods that can fail run passes, inside [`crate::memory::Threads::run`]. Their results are kept for them.
pub(super) trait Origin: Send + Sync + 'static {
    /// The step as a user would write it.
    fn describe(&self) -> String;

    /// Text that differs whenever the step's result could, or none if there is no such text.
    ///
    /// Saved states hold its hash, so its spelling is part of their format.
    fn identity(&self) -> Option<String> {
        Some(self.describe())
    }

    fn fingerprint(&self, own: &Dataset) -> Fingerprint {
        own.input().fingerprint().with_step(&self.identity().unwrap_or_else(|| self.describe()))
    }

    /// What else a cache entry depends on, such as the dates of files. None if no entry can be trusted.
    fn stamp(&self) -> Option<u64> {
        Some(0)
    }

    /// Whether its rows are its input's, one for one. Any other origin gives its [`Self::row_map`].
    fn keeps_rows(&self) -> bool {
        false
    }

    fn row_map(&self, _own: &Dataset) -> Result<RowMap> {
        Ok(if self.keeps_rows() { RowMap::Same } else { RowMap::Own })
    }

    fn row_count(&self, own: &Dataset) -> Result<u64> {
        match own.row_map()? {
            RowMap::Same | RowMap::Chained => own.0.inputs.iter().map(Dataset::row_count).sum(),
            RowMap::Kept(selection) => Ok(selection.len()),
            RowMap::Taken(rows) => Ok(rows.len() as u64),
            RowMap::Own => Ok(count_rows(&*own.table()?)),
        }
    }

    /// By default, the rows that its row map names, as they are.
    fn table(&self, own: &Dataset) -> Result<Arc<dyn Table>> {
        mapped_rows(own)
    }

    /// Asked only if the outline says that it is drawn from.
    fn mixture(&self, own: &Dataset) -> Result<Mixture> {
        let mixture = own.input().mixture()?.expect("a step that keeps draws has them from its input");
        match own.row_map()? {
            RowMap::Kept(selection) => Ok(mixture.among(selection)),
            _ => Ok(mixture.clone()),
        }
    }

    /// Asked only if the outline has series.
    fn timelines(&self, own: &Dataset) -> Result<Timelines> {
        Timelines::carried(own)
    }

    /// The leaf of its input that has the values of this one, unchanged.
    fn source_of(&self, path: &[String]) -> Option<Names> {
        Some(path.to_vec())
    }

    /// See [`Dataset::over_copies`].
    fn over_copies(&self, _own: &Dataset) -> Result<Option<Dataset>> {
        Ok(None)
    }

    fn files(&self) -> Option<&OpenedFiles> {
        None
    }

    fn as_mix(&self) -> Option<&Mix> {
        None
    }
}

/// The rows of the inputs that the row map of `own` names.
pub(super) fn mapped_rows(own: &Dataset) -> Result<Arc<dyn Table>> {
    Ok(match own.row_map()? {
        RowMap::Same | RowMap::Own => own.input().table()?,
        RowMap::Kept(selection) => {
            let selected = Selected::new(own.input().table()?, selection.clone());
            Arc::new(if own.is_in_stored_order()? { selected.sampled() } else { selected })
        }
        RowMap::Taken(rows) => Arc::new(Taken::new(own.input().table()?, rows.clone(), own.memo())),
        RowMap::Chained => {
            let parts = own.0.inputs.iter().map(Dataset::table).collect::<Result<_>>()?;
            Arc::new(Chained::new(own.schema(), parts))
        }
    })
}

impl Dataset {
    /// The same rows, where each dataset that was given as a source is copied as any other stream is, if there is one.
    ///
    /// A state of version 1 may have been saved from such a copy, and then has its fingerprint and its order.
    pub(crate) fn over_copies(&self) -> Result<Option<Self>> {
        self.0.origin.over_copies(self)
    }

    /// Whether its rows are rows of its sources, in their order.
    fn is_in_stored_order(&self) -> Result<bool> {
        if self.is_grouped() || matches!(self.row_map()?, RowMap::Taken(_)) {
            return Ok(false);
        }
        self.0.inputs.iter().try_fold(true, |all, input| Ok(all && input.is_in_stored_order()?))
    }

    /// Whether some source is stored so that a few rows of a section cost as much to read as all of it.
    pub(crate) fn is_read_in_bulk(&self) -> bool {
        self.0.origin.files().is_some_and(|opened| opened.files.is_read_in_bulk())
            || self.0.inputs.iter().any(Self::is_read_in_bulk)
    }

    /// The columns and fields that `paths` name, in that order and each once. A path may hold `*`.
    pub(super) fn expand(&self, paths: &[ColumnPath], option: &str) -> Result<Vec<Names>> {
        ColumnPath::expand_all(paths, &all_paths(self.outline().schema.fields()), option)
    }

    /// As [`Self::expand`], for a step that reads them.
    pub(super) fn to_read(&self, paths: &[ColumnPath], option: &str) -> Result<Vec<Names>> {
        let names = self.expand(paths, option)?;
        check(prune(&self.outline().schema, &names).fields(), "")?;
        Ok(names)
    }

    /// What the files say of a scalar column in a section, if their sections and that column are this dataset's.
    pub(super) fn statistics(&self, section: usize, path: &[String]) -> Statistics {
        match (self.0.origin.files(), self.0.origin.source_of(path)) {
            (Some(opened), _) => opened.files.statistics(section, path),
            (None, Some(source)) if self.0.origin.keeps_rows() => self.input().statistics(section, &source),
            _ => Statistics::default(),
        }
    }

    /// The values of an ordered categorical, in their order.
    pub(super) fn categories(&self, path: &[String]) -> Result<Option<ArrayRef>> {
        match (self.0.origin.files(), self.0.origin.source_of(path)) {
            (Some(opened), _) => opened.files.categories(path),
            (None, Some(source)) => self.input().categories(&source),
            (None, None) => Ok(None),
        }
    }
}
