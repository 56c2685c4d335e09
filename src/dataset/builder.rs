//! A dataset's options, which are checked against the files when it is opened.

use std::collections::HashMap;
use std::path::PathBuf;

use super::filter::ParsedCondition;
use super::fingerprint::Fingerprint;
use super::opened::OpenedFiles;
use super::origin::{Origin, Outline};
use super::steps::{Duplicates, GroupOptions, picks};
use super::{Dataset, Every, Vocabulary};
use crate::column::{ColumnPath, Names, all_paths};
use crate::error::{Result, bail};
use crate::memory::Threads;
use crate::source::{Cache, DeclaredSpecs, Format, Missing, OpenOptions, SortFiles, Source, open};
use crate::spec::Spec;

/// The options of a [`Dataset`].
///
/// [`Self::filter`], [`Self::columns`] and the paths of [`Self::rename`] use the files' names. Every other
/// option uses the names after renaming.
///
/// They are steps in a fixed order: the filter, the columns, the specs, the vocabularies and the groups.
#[must_use]
pub struct DatasetBuilder {
    base: Base,
    open: OpenOptions,
    keywords: Keywords,
    identity: Option<u64>,
    home: Option<String>,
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
    groups: GroupOptions,
}

impl Dataset {
    /// Starts a dataset with options over this one, as [`Self::builder`] does over files.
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
        Self { base, open: OpenOptions::default(), keywords: Keywords::default(), identity: None, home: None }
    }

    /// Keeps only these columns and fields, and those that are renamed. A field stays in its struct.
    pub fn columns(mut self, paths: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Self {
        self.keywords.columns.get_or_insert_default().extend(paths.into_iter().map(|path| (None, path.into())));
        self
    }

    /// Keeps the column or field at `path`, as a column of this name.
    pub fn rename(mut self, name: impl Into<String>, path: impl Into<ColumnPath>) -> Self {
        self.keywords.columns.get_or_insert_default().push((Some(name.into()), path.into()));
        self
    }

    /// Keeps the rows that meet a SQL-style condition. Python and the command call it `where`.
    pub fn filter(mut self, condition: impl Into<String>) -> Self {
        self.keywords.filter = Some(condition.into());
        self
    }

    /// Declares what a column is: its values are cast, shaped and checked as they are read.
    pub fn spec(mut self, path: impl Into<ColumnPath>, spec: Spec) -> Self {
        self.keywords.specs.push((path.into(), spec));
        self
    }

    /// Turns the values of a text or integer column into `int64` codes.
    pub fn vocabulary(mut self, path: impl Into<ColumnPath>, vocabulary: Vocabulary) -> Self {
        self.keywords.vocabularies.push((path.into(), vocabulary));
        self
    }

    /// Makes one row of all those with the same keys, in order of first appearance. Other columns become lists.
    pub fn group_by(mut self, keys: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Self {
        self.keywords.groups.keys.extend(keys.into_iter().map(Into::into));
        self
    }

    /// Sorts the rows of each group by this column. Each further call breaks the ties of those before.
    ///
    /// With no [`Self::group_by`], the whole table is one series.
    pub fn order_by(mut self, path: impl Into<ColumnPath>) -> Self {
        self.keywords.groups.order.push(path.into());
        self
    }

    /// Keeps columns that have one value a group from becoming lists. Python and the command call it `static`.
    pub fn static_columns(mut self, paths: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Self {
        self.keywords.groups.constants.extend(paths.into_iter().map(Into::into));
        self
    }

    /// Makes the whole table one series, which is in the files' order unless there is an [`Self::order_by`].
    pub fn one_series(mut self) -> Self {
        self.keywords.groups.is_one_series = true;
        self
    }

    /// The interval of the one column of [`Self::order_by`]. Time steps that a series lacks between its first and its
    /// last are put in, with their time and with nulls elsewhere. A time off that grid is an error.
    pub fn every(mut self, every: impl Into<Every>) -> Self {
        self.keywords.groups.every = Some(every.into());
        self
    }

    /// What becomes of time steps with the same keys and time. By default they are an error with [`Self::every`], and
    /// are otherwise kept with a warning.
    pub fn duplicates(mut self, duplicates: Duplicates) -> Self {
        self.keywords.groups.duplicates = Some(duplicates);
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

    /// The order of the files. By default it is by name, with a warning where another is probably meant.
    pub fn sort_files(mut self, order: SortFiles) -> Self {
        self.open.sort_files = Some(order);
        self
    }

    /// What a column or a field is in the files that lack it.
    pub fn missing(mut self, missing: Missing) -> Self {
        self.open.missing = missing;
        self
    }

    /// Sets an option of the object store, such as `aws_endpoint`.
    pub fn storage_option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.open.storage_options.push((key.into(), value.into()));
        self
    }

    /// Keeps what passes over the data find in this folder, for other ranks and later runs.
    pub fn cache(mut self, folder: impl Into<PathBuf>) -> Self {
        self.open.cache = Some(folder.into());
        self
    }

    /// For the binding's pickles: takes the source to be the data that [`Dataset::source_rows`] came from.
    #[doc(hidden)]
    pub fn identified_as(self, identity: u64) -> Self {
        Self { identity: Some(identity), ..self }
    }

    /// The folder under which the paths in its cells are found, where that is not the one that holds its files.
    #[cfg_attr(not(feature = "media"), expect(dead_code))]
    pub(crate) fn home(self, folder: impl Into<String>) -> Self {
        Self { home: Some(folder.into()), ..self }
    }

    /// Finds the files and checks every option. Filters, groups and vocabularies wait for their first use.
    pub fn open(self) -> Result<Dataset> {
        let Self { base, open: mut options, keywords, identity, home } = self;
        if keywords.columns.as_ref().is_some_and(Vec::is_empty) {
            bail!(Value, "columns is empty; leave it out to keep them all");
        }
        let cache = Cache::new(options.cache.as_deref())?;
        let source = match base {
            Base::Source(source) => source,
            Base::Dataset(base) => {
                let data = Threads::shared().run(|| keywords.apply(&base.with_cache(cache), None))?;
                let origin = Unchanged::OverDataset { base, keywords: Box::new(keywords) };
                return Ok(data.derive(data.outline().clone(), origin));
            }
        };
        options.specs = DeclaredSpecs::new(keywords.specs_in_files());
        let opened = open(source, &options)?;
        let advice = opened.advice();
        // On the pool for its deep stacks, which parsing a condition needs.
        let data = Threads::shared().run(|| {
            let known = opened.paths();
            let files = opened.select(keywords.needed(&known)?.as_deref())?;
            let mut own_home = files.home().clone();
            own_home.folder = home.or(own_home.folder);
            let files = OpenedFiles { files: files.into(), home: own_home, identity };
            keywords.apply(&files.into_dataset(cache, options.warnings.clone()), Some(&known))
        });
        data.map_err(|error| advice.add_to(error))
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

    /// The paths of the files that are kept or tested, unless all are. The others may differ freely among files.
    fn needed(&self, known: &[Names]) -> Result<Option<Vec<Names>>> {
        let Some(columns) = &self.columns else { return Ok(None) };
        let mut needed: Vec<Names> = picks(columns, known, "columns")?.into_iter().map(|(_, path)| path).collect();
        if let Some(text) = &self.filter {
            needed.extend(ParsedCondition::new(text, known)?.paths);
        }
        Ok(Some(needed))
    }

    /// `in_files` has every path of the files, if `data` is just those.
    fn apply(&self, data: &Dataset, in_files: Option<&[Names]>) -> Result<Dataset> {
        let is_grouped = self.groups.are_given()?;
        // Groups are of rows that stay, so a mix is drawn from once for them.
        let mut data = if is_grouped { data.drawn_once()? } else { data.clone() };
        let known = in_files.map_or_else(|| all_paths(data.outline().schema.fields()), <[Names]>::to_vec);
        let picks = self.columns.as_ref().map(|columns| picks(columns, &known, "columns")).transpose()?;
        if let Some(text) = &self.filter {
            data = data.filter(text)?;
        }
        if let Some(picks) = &picks {
            data = data.keep_columns(picks)?;
        }
        data = data.declare(&self.specs)?;
        let codings = data.codings(&self.vocabularies)?;
        if !is_grouped {
            return data.encode(codings);
        }
        let name_in_files = |path: &Names| {
            let renamed = picks.iter().flatten().find(|(name, _)| name.as_ref() == path.first());
            renamed.map_or(path.clone(), |(_, from)| [from, &path[1..]].concat())
        };
        data.group(&self.groups, codings, in_files.map(|_| &name_in_files as _))
    }
}

impl Dataset {
    fn with_cache(&self, cache: Cache) -> Self {
        if cache.folder().is_none() {
            self.clone()
        } else {
            self.derive(Outline { cache, ..self.outline().clone() }, Unchanged::Cached)
        }
    }
}

/// The same rows as the input.
enum Unchanged {
    /// Later steps have a cache.
    Cached,
    /// Marked as the result of keywords over a dataset.
    OverDataset { base: Dataset, keywords: Box<Keywords> },
}

impl Origin for Unchanged {
    fn describe(&self) -> String {
        String::new()
    }

    fn fingerprint(&self, own: &Dataset) -> Fingerprint {
        own.input().fingerprint()
    }

    fn keeps_rows(&self) -> bool {
        true
    }

    fn over_copies(&self, _own: &Dataset) -> Result<Option<Dataset>> {
        let Self::OverDataset { base, keywords } = self else { return Ok(None) };
        if base.fingerprint().steps != 0 {
            return Ok(None);
        }
        let copy = DatasetBuilder::of_source(Source::stream(Box::new(base.reader()?)));
        DatasetBuilder { keywords: Keywords::clone(keywords), ..copy }.open().map(Some)
    }
}
