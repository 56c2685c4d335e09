//! The builder of a dataset, whose options are validated against the files when it is opened.

use std::collections::HashMap;
use std::path::PathBuf;

use super::expression::Expression;
use super::info::into_paths;
use super::ops::columns::picks;
use super::ops::series::{Duplicates, GroupBy};
use super::ops::source::{Cached, Scan};
use super::{Dataset, Every, Round, Vocabulary};
use crate::column::{ColumnPath, Names, all_paths};
use crate::error::{Result, bail};
use crate::memory::Threads;
use crate::source::{DeclaredSpecs, Format, Missing, OpenOptions, SortFiles, Source, open};
use crate::spec::Spec;

/// The options of a [`Dataset`].
///
/// [`Self::filter`], [`Self::columns`] and the paths of [`Self::rename`] use the files' names. Every other
/// option uses the names after renaming.
///
/// The options run as steps in a fixed order: the filter, the columns, the specs, the vocabularies and the groups.
#[must_use]
pub struct DatasetBuilder {
    base: Base,
    open: OpenOptions,
    keywords: Keywords,
    cell_root: Option<String>,
}

enum Base {
    Source(Source),
    Dataset(Dataset),
}

#[derive(Clone, Default)]
struct Keywords {
    columns: Option<Vec<(Option<String>, ColumnPath)>>,
    filter: Option<String>,
    specs: Vec<(ColumnPath, Spec)>,
    vocabularies: Vec<(ColumnPath, Vocabulary)>,
    groups: GroupBy,
    is_one_series: bool,
}

impl Dataset {
    /// Returns a builder that applies options to this dataset, as [`Self::builder`] does to files.
    ///
    /// ```
    /// let busy_days = sheaf::Dataset::open("data/sales.parquet")?.filter("sales > 0")?;
    /// assert_eq!(busy_days.with_options().group_by(["store"]).open()?.len()?, 12);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn with_options(&self) -> DatasetBuilder {
        DatasetBuilder::over(Base::Dataset(self.clone()))
    }
}

impl DatasetBuilder {
    pub(super) fn of_source(source: Source) -> Self {
        Self::over(Base::Source(source))
    }

    fn over(base: Base) -> Self {
        Self { base, open: OpenOptions::default(), keywords: Keywords::default(), cell_root: None }
    }

    /// Keeps only these columns and fields, and those that are renamed. A field stays in its struct.
    pub fn columns(mut self, paths: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Self {
        self.keywords.columns.get_or_insert_default().extend(paths.into_iter().map(|path| (None, path.into())));
        self
    }

    /// Keeps the column or field at `path`, as a column called `name`.
    pub fn rename(mut self, name: impl Into<String>, path: impl Into<ColumnPath>) -> Self {
        self.keywords.columns.get_or_insert_default().push((Some(name.into()), path.into()));
        self
    }

    /// Keeps the rows that meet a SQL-style condition. Python and the command call it `where`.
    pub fn filter(mut self, condition: impl Into<String>) -> Self {
        self.keywords.filter = Some(condition.into());
        self
    }

    /// Declares a column's dtype and shape: its values are cast, reshaped and validated as they are read.
    pub fn spec(mut self, path: impl Into<ColumnPath>, spec: Spec) -> Self {
        self.keywords.specs.push((path.into(), spec));
        self
    }

    /// Encodes the values of a categorical text or integer column as `int64` codes.
    pub fn vocabulary(mut self, path: impl Into<ColumnPath>, vocabulary: Vocabulary) -> Self {
        self.keywords.vocabularies.push((path.into(), vocabulary));
        self
    }

    /// Merges the rows that have the same keys into one row, in order of first appearance. Other columns become lists.
    pub fn group_by(mut self, keys: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Self {
        self.keywords.groups.keys.extend(into_paths(keys));
        self
    }

    /// See [`GroupBy::order_by`]. With no [`Self::group_by`], the whole table is one series.
    pub fn order_by(mut self, path: impl Into<ColumnPath>) -> Self {
        self.keywords.groups = self.keywords.groups.order_by(path);
        self
    }

    /// See [`GroupBy::static_columns`].
    pub fn static_columns(mut self, paths: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Self {
        self.keywords.groups = self.keywords.groups.static_columns(paths);
        self
    }

    /// Makes the whole table one series, in file order unless [`Self::order_by`] is set.
    pub fn one_series(mut self) -> Self {
        self.keywords.is_one_series = true;
        self
    }

    /// See [`GroupBy::every`].
    pub fn every(mut self, every: impl Into<Every>) -> Self {
        self.keywords.groups = self.keywords.groups.every(every);
        self
    }

    /// See [`GroupBy::every_row`].
    pub fn every_row(mut self) -> Self {
        self.keywords.groups = self.keywords.groups.every_row();
        self
    }

    /// Groups the rows with these options, which replace any grouping options set before.
    pub fn groups(mut self, options: GroupBy) -> Self {
        self.keywords.groups = options;
        self.keywords.is_one_series = true;
        self
    }

    /// See [`GroupBy::duplicates`].
    pub fn duplicates(mut self, duplicates: Duplicates) -> Self {
        self.keywords.groups = self.keywords.groups.duplicates(duplicates);
        self
    }

    /// See [`GroupBy::round`].
    pub fn round(mut self, round: Round) -> Self {
        self.keywords.groups = self.keywords.groups.round(round);
        self
    }

    /// Reads the files as this format, whatever their names.
    pub fn format(mut self, format: Format) -> Self {
        self.open.format = Some(format);
        self
    }

    /// Reads only this split of a folder in the style of the Hugging Face Hub or of `save_to_disk`.
    pub fn split(mut self, name: impl Into<String>) -> Self {
        self.open.split = Some(name.into());
        self
    }

    /// Chooses among the `configs` of a dataset card, whose `data_files` decide the splits.
    pub fn config(mut self, name: impl Into<String>) -> Self {
        self.open.config = Some(name.into());
        self
    }

    /// Names the columns of CSV files that have no header.
    pub fn names(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.open.names = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Adds a column called `name` with each row's file, as a path relative to the folder that contains all the files.
    pub fn file_column(mut self, name: impl Into<String>) -> Self {
        self.open.file_column = Some(name.into());
        self
    }

    /// Reads this version of a Delta table, or the snapshot of an Iceberg table that has this id, and not the latest.
    pub fn version(mut self, version: i64) -> Self {
        self.open.version = Some(version);
        self
    }

    /// The order of the files. By default a list keeps its order, and numbered files are sorted numerically.
    pub fn sort_files(mut self, order: SortFiles) -> Self {
        self.open.sort_files = Some(order);
        self
    }

    /// What to do about a column or field that some files lack.
    pub fn missing(mut self, missing: Missing) -> Self {
        self.open.missing = missing;
        self
    }

    /// Sets an option of the object store, such as `aws_endpoint`.
    pub fn storage_option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.open.storage_options.push((key.into(), value.into()));
        self
    }

    /// Caches the results of passes over the data in this folder, for other ranks and later runs.
    pub fn cache(mut self, folder: impl Into<PathBuf>) -> Self {
        self.open.cache = Some(folder.into());
        self
    }

    /// The folder against which paths in cells are resolved, if it is not the folder of the data files.
    #[cfg_attr(not(feature = "media"), expect(dead_code))]
    pub(crate) fn cell_root(self, folder: impl Into<String>) -> Self {
        Self { cell_root: Some(folder.into()), ..self }
    }

    /// Finds the files and validates every option. Filters, groups and vocabularies are computed lazily, on first use.
    pub fn open(self) -> Result<Dataset> {
        let Self { base, open: mut options, mut keywords, cell_root } = self;
        if keywords.columns.as_ref().is_some_and(Vec::is_empty) {
            bail!(Value, "columns is empty; leave it out to keep them all");
        }
        if let (Some(columns), Some(name)) = (&mut keywords.columns, &options.file_column)
            && !columns.iter().any(|(_, path)| path.to_string() == *name)
        {
            columns.push((None, vec![name.clone()].into()));
        }
        let source = match (base, &options.cache) {
            (Base::Source(source), _) => source,
            (Base::Dataset(_), _) if options.file_column.is_some() => {
                bail!(Value, "file_column names the files of a source; pass it where the files are opened")
            }
            (Base::Dataset(_), _) if options.version.is_some() => {
                bail!(Value, "version is for a Delta or Iceberg table; pass it where the table is opened")
            }
            (Base::Dataset(base), None) => return keywords.apply(&base, None),
            (Base::Dataset(base), Some(folder)) => return keywords.apply(&base.then(Cached(folder.clone()))?, None),
        };
        options.condition = keywords.filter.clone();
        options.specs = DeclaredSpecs::new(keywords.specs_in_files());
        let (locations, is_list) = source.locations();
        let opened_in = std::env::current_dir().ok();
        let opened = open(source, &options)?;
        let advice = opened.advice();
        let known = opened.paths();
        let scan = |paths| Scan { locations, is_list, opened_in, options, paths, cell_root, copy_of: None };
        let files = keywords.needed(&known).and_then(|paths| Dataset::of_opened(scan(paths), opened)?.with_notes());
        files.and_then(|files| keywords.apply(&files, Some(&known))).map_err(|error| advice.add_to(error))
    }
}

impl Keywords {
    /// The specs, under the names that their columns have before renaming.
    fn specs_in_files(&self) -> Vec<(ColumnPath, Spec)> {
        let mut renamed: HashMap<&String, &ColumnPath> = HashMap::new();
        for (name, from) in self.columns.iter().flatten() {
            if let Some(name) = name {
                renamed.entry(name).or_insert(from);
            }
        }
        let in_files = |path: &ColumnPath| renamed.get(&path.to_string()).copied().unwrap_or(path).clone();
        self.specs.iter().map(|(path, spec)| (in_files(path), spec.clone())).collect()
    }

    /// The columns that are selected or filtered on, or None if all are needed. The others may differ freely among
    /// files.
    fn needed(&self, known: &[Names]) -> Result<Option<Vec<Names>>> {
        let Some(columns) = &self.columns else { return Ok(None) };
        let mut needed: Vec<Names> = picks(columns, known, "columns")?.into_iter().map(|(_, path)| path).collect();
        if let Some(text) = &self.filter {
            // Run on the thread pool, because parsing a condition needs its deep stacks.
            needed.extend(Threads::shared().run(|| Ok(Expression::parse_condition(text, known)?.paths))?);
        }
        Ok(Some(needed))
    }

    /// `in_files` has every path in the files, if `data` reads them directly.
    fn apply(&self, data: &Dataset, in_files: Option<&[Names]>) -> Result<Dataset> {
        let is_grouped = self.groups.is_asked_for()? || self.is_one_series;
        if !is_grouped && self.groups.has_static_columns() {
            bail!(Value, "static names columns with one value per group, so it needs group_by");
        }
        // Grouping needs a fixed set of rows, so a mix is sampled once first.
        let mut data = if is_grouped { data.drawn_once()? } else { data.clone() };
        let known = in_files.map_or_else(|| all_paths(data.info().schema.fields()), <[Names]>::to_vec);
        let picks = self.columns.as_ref().map(|columns| picks(columns, &known, "columns")).transpose()?;
        if let Some(text) = &self.filter {
            data = data.filter(text)?;
        }
        if let Some(picks) = picks {
            data = data.pick(picks)?;
        }
        let (data, encode) = data.declare(&self.specs)?.resolve_vocabularies(&self.vocabularies, "vocabulary")?;
        if is_grouped { data.group(&self.groups, encode) } else { data.encoded(encode, &data) }
    }
}
