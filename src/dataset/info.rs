//! What is known about a dataset without reading it.

use std::sync::Arc;

use arrow_schema::SchemaRef;

use super::Dataset;
use super::nested::leaf_paths;
use super::series::Series;
use super::vocabulary::Coding;
use crate::column::{ColumnPath, FieldIndex, Names, all_paths, field_at, prune};
use crate::error::{Result, error};
use crate::meaning::Meaning;
use crate::source::{Cache, check};

#[derive(Clone)]
pub(crate) struct DatasetInfo {
    /// Its fields carry a [`crate::meaning::Meaning`].
    pub(super) schema: SchemaRef,
    /// Set if each row is a group.
    pub(super) series: Option<Series>,
    /// These are computed on first use and may be large, so they are stored outside the schema.
    pub(super) vocabularies: Vec<(Names, Arc<Coding>)>,
    pub(super) draws: Draws,
    /// The folder of `cache=`, with no stamp.
    pub(super) cache: Cache,
}

/// How an epoch samples the rows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Draws {
    EachOnce,
    /// In the proportions of a mix.
    Shares,
    Weights,
}

impl DatasetInfo {
    /// The info with another schema. `source_of` maps a new leaf to the old leaf whose values it has.
    pub(super) fn with_columns(&self, schema: SchemaRef, source_of: impl Fn(&[String]) -> Option<Names>) -> Self {
        let with_source = |leaf: Names| source_of(&leaf).map(|source| (leaf, source));
        let sources: Vec<(Names, Names)> = leaf_paths(schema.fields()).into_iter().filter_map(with_source).collect();
        let coding = |(leaf, source): &(Names, Names)| Some((leaf.clone(), self.coding(source)?.clone()));
        // Keep the vocabularies of stacked columns: the stacked column still holds their codes.
        let has_leaf = |schema: &SchemaRef, path: &Names| field_at(schema.fields(), path).is_some();
        let stacked =
            self.vocabularies.iter().filter(|(path, _)| !has_leaf(&self.schema, path) && !has_leaf(&schema, path));
        Self {
            series: self.series.as_ref().map(|series| series.with_columns(&schema, &sources)),
            vocabularies: sources.iter().filter_map(coding).chain(stacked.cloned()).collect(),
            schema,
            draws: self.draws,
            cache: self.cache.clone(),
        }
    }

    /// The info of part `part` of a split. Weights apply only to the training set.
    pub(super) fn of_part(&self, part: usize) -> Self {
        let draws = if part > 0 && self.draws == Draws::Weights { Draws::EachOnce } else { self.draws };
        Self { draws, ..self.clone() }
    }

    pub(super) fn coding(&self, path: &[String]) -> Option<&Arc<Coding>> {
        self.vocabularies.iter().find(|(coded, _)| coded == path).map(|(_, coding)| coding)
    }
}

impl Dataset {
    /// The columns and fields that `paths` name, in that order and without duplicates. A path may contain `*`.
    pub(super) fn expand(&self, paths: &[ColumnPath], option: &str) -> Result<Vec<Names>> {
        ColumnPath::expand_all(paths, &all_paths(self.info().schema.fields()), option)
    }

    /// As [`Self::expand`], and checks that the columns are readable.
    pub(super) fn to_read(&self, paths: &[ColumnPath], option: &str) -> Result<Vec<Names>> {
        let names = self.expand(paths, option)?;
        check(prune(&self.info().schema, &names).fields(), "")?;
        Ok(names)
    }

    /// Rejects a node's paths that the dataset lacks. They were resolved against another dataset, or read from a file.
    pub(super) fn check_has<'a>(&self, paths: impl IntoIterator<Item = &'a Names>, step: &str) -> Result<()> {
        let fields = FieldIndex::new(self.info().schema.fields());
        match paths.into_iter().find(|path| fields.field_at(path).is_none()) {
            Some(path) => Err(error!(Key, "{step} needs this column, and the data lacks it").in_column(path.join("."))),
            None => Ok(()),
        }
    }

    /// The meaning of each of `paths`, which must exist.
    pub(super) fn meanings<'a>(&self, paths: impl IntoIterator<Item = &'a Names>) -> Vec<Meaning> {
        let fields = FieldIndex::new(self.info().schema.fields());
        paths.into_iter().map(|path| Meaning::of(fields.field_at(path).expect("the path is resolved"))).collect()
    }

    /// Rejects a new column whose name is taken.
    pub(super) fn check_is_free(&self, name: &str, step: &str) -> Result<()> {
        match self.info().schema.fields().find(name) {
            Some(_) => {
                Err(error!(Value, "{step} would add a second column of this name; drop or rename one").in_column(name))
            }
            None => Ok(()),
        }
    }
}

pub(super) fn into_paths(paths: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Vec<ColumnPath> {
    paths.into_iter().map(Into::into).collect()
}

/// For `skip_serializing_if`.
pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
