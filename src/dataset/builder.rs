//! A dataset's options, which are checked against the files when it is opened.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_schema::Fields;

use super::declared::Declared;
use super::filter::{Filter, Parsed};
use super::groups::Grouping;
use super::nested::leaf_paths;
use super::recipe::{Options, Recipe};
use super::{Dataset, Origin, Vocabulary};
use crate::column::{ColumnPath, Names, all_paths, field_at, innermost};
use crate::error::{Result, bail};
use crate::memory::Threads;
use crate::source::{Format, Missing, OpenOptions, SortFiles, Source, Table, open};
use crate::spec::Spec;

/// The options of a [`Dataset`].
///
/// [`Self::filter`], [`Self::columns`] and the paths of [`Self::rename`] use the files' names. Every other
/// option uses the names after renaming.
#[must_use]
pub struct DatasetBuilder {
    source: Source,
    open: OpenOptions,
    columns: Option<Vec<(Option<String>, ColumnPath)>>,
    filter: Option<String>,
    specs: Vec<(ColumnPath, Spec)>,
    vocabularies: Vec<(ColumnPath, Vocabulary)>,
    group_by: Vec<ColumnPath>,
    order_by: Vec<ColumnPath>,
    constants: Vec<ColumnPath>,
    identity: Option<u64>,
}

impl DatasetBuilder {
    pub(super) fn new(source: Source) -> Self {
        Self {
            source,
            open: OpenOptions::default(),
            columns: None,
            filter: None,
            specs: Vec::new(),
            vocabularies: Vec::new(),
            group_by: Vec::new(),
            order_by: Vec::new(),
            constants: Vec::new(),
            identity: None,
        }
    }

    /// Keeps only these columns and fields, and those that are renamed. A field stays in its struct.
    pub fn columns(mut self, paths: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Self {
        self.columns.get_or_insert_default().extend(paths.into_iter().map(|path| (None, path.into())));
        self
    }

    /// Keeps the column or field at `path`, as a column of this name.
    pub fn rename(mut self, name: impl Into<String>, path: impl Into<ColumnPath>) -> Self {
        self.columns.get_or_insert_default().push((Some(name.into()), path.into()));
        self
    }

    /// Keeps the rows that meet a SQL-style condition. Python and the command call it `where`.
    pub fn filter(self, condition: impl Into<String>) -> Self {
        Self { filter: Some(condition.into()), ..self }
    }

    /// Declares what a column is: its values are cast, shaped and checked as they are read.
    pub fn spec(mut self, path: impl Into<ColumnPath>, spec: Spec) -> Self {
        self.specs.push((path.into(), spec));
        self
    }

    /// Turns the values of a text or integer column into `int64` codes.
    pub fn vocabulary(mut self, path: impl Into<ColumnPath>, vocabulary: Vocabulary) -> Self {
        self.vocabularies.push((path.into(), vocabulary));
        self
    }

    /// Makes one row of all those with the same keys, in order of first appearance. Other columns become lists.
    pub fn group_by(mut self, keys: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Self {
        self.group_by.extend(keys.into_iter().map(Into::into));
        self
    }

    /// Sorts the rows of each group by this column. Each further call breaks the ties of those before.
    pub fn order_by(mut self, path: impl Into<ColumnPath>) -> Self {
        self.order_by.push(path.into());
        self
    }

    /// Keeps columns that have one value a group from becoming lists. Python and the command call it `static`.
    pub fn static_columns(mut self, paths: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Self {
        self.constants.extend(paths.into_iter().map(Into::into));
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

    /// Finds the files and checks every option. Filters, groups and vocabularies wait for their first use.
    pub fn open(mut self) -> Result<Dataset> {
        if self.columns.as_ref().is_some_and(Vec::is_empty) {
            bail!(Value, "columns is empty; leave it out to keep them all");
        }
        self.open.specs = self.specs.iter().map(|(path, spec)| (self.in_files(path), spec.clone())).collect();
        let opened = open(self.source, &self.open)?;
        // On the pool for its deep stacks, which parsing a condition needs.
        Threads::shared().run(|| {
            let known = opened.paths();
            let picks = self.columns.as_ref().map(|columns| picks(columns, &known)).transpose()?;
            let parsed = self.filter.as_ref().map(|text| Parsed::new(text, &known)).transpose()?;
            let tested = parsed.iter().flat_map(|parsed| &parsed.paths);
            let needed = picks
                .as_ref()
                .map(|picks| picks.iter().map(|(_, path)| path).chain(tested).cloned().collect::<Vec<_>>());
            let files = Arc::new(opened.select(needed.as_deref())?);
            let filter =
                self.filter.as_ref().zip(parsed).map(|(text, parsed)| Filter::new(text, &parsed, files.schema()));

            let mut options = Options {
                picks,
                filter: filter.transpose()?,
                cached: self.open.cache.is_some(),
                identity: self.identity,
                ..Options::default()
            };
            let renamed = options.shape(files.clone())?;
            let fields = renamed.schema().fields();
            let declare = |(path, spec): (Names, &Spec)| Declared::new(spec, fields, &path).map(|spec| (path, spec));
            options.specs =
                by_leaf(&self.specs, fields, "spec", |_| true)?.into_iter().map(declare).collect::<Result<_>>()?;

            let shaped = options.shape(files.clone())?;
            let fields = shaped.schema().fields();
            let has_words = |path: &Names| {
                field_at(fields, path)
                    .map(|field| innermost(field.data_type()))
                    .is_some_and(|leaf| leaf.is_string() || leaf.is_integer())
            };
            for (path, vocabulary) in by_leaf(&self.vocabularies, fields, "vocabulary", has_words)? {
                vocabulary.check(fields, &path).map_err(|error| error.in_column(path.join(".")))?;
                options.vocabularies.push((path, vocabulary.clone()));
            }
            let known = all_paths(fields);
            let all = |paths: &[ColumnPath]| paths.iter().flat_map(|path| spread(path, &known)).collect::<Vec<_>>();
            options.grouping =
                Grouping::new(fields, &all(&self.group_by), &all(&self.order_by), &all(&self.constants))?;
            let schema = options.schema(shaped.schema())?;
            if options.grouping.as_ref().is_some_and(|grouping| grouping.order.is_empty()) {
                files.order_warning().into_iter().for_each(|warning| self.open.warnings.give(warning));
            }
            Ok(Dataset::new(schema, Origin::Source(Box::new(Recipe::new(files, options))), self.open.warnings.clone()))
        })
    }

    /// What the files call the column that is `path` after renaming.
    fn in_files(&self, path: &ColumnPath) -> ColumnPath {
        let renamed = self.columns.iter().flatten().find(|(name, _)| *name == Some(path.to_string()));
        renamed.map_or(path, |(_, from)| from).clone()
    }
}

fn picks(columns: &[(Option<String>, ColumnPath)], known: &[Names]) -> Result<Vec<(Option<String>, Names)>> {
    let mut picks = Vec::new();
    for (name, path) in columns {
        for path in if name.is_none() { spread(path, known) } else { vec![path.clone()] } {
            picks.push((name.clone(), path.resolve(known, "columns")?));
        }
    }
    Ok(picks)
}

/// Python's `("store", "item")` is a nested path if there is one. Where several paths may stand, it is otherwise those.
fn spread(path: &ColumnPath, known: &[Names]) -> Vec<ColumnPath> {
    let each: Vec<_> = path.parts().iter().map(|name| ColumnPath::from(name.as_str())).collect();
    let several = path.find(known).is_none() && each.first().is_some_and(|first| first.find(known).is_some());
    let is_parent = |name: &String| known.iter().any(|names| names.len() > 1 && names[0] == *name);
    match several && (each.iter().all(|one| one.find(known).is_some()) || !is_parent(&path.parts()[0])) {
        true => each,
        false => vec![path.clone()],
    }
}

/// The entry for each leaf that one is named for. A struct's path covers the leaves below it that `suits` accepts.
fn by_leaf<'a, T>(
    entries: &'a [(ColumnPath, T)],
    fields: &Fields,
    option: &str,
    suits: impl Fn(&Names) -> bool,
) -> Result<Vec<(Names, &'a T)>> {
    if entries.is_empty() {
        return Ok(Vec::new());
    }
    let (known, leaves) = (all_paths(fields), leaf_paths(fields));
    let covers = |path: &Names, leaf: &Names| leaf == path || (leaf.starts_with(path) && suits(leaf));
    let mut resolved = Vec::new();
    for (path, entry) in entries {
        let names = path.resolve(&known, option)?;
        if !leaves.iter().any(|leaf| covers(&names, leaf)) {
            bail!(Type, "{option} names '{path}', which has no field that it suits");
        }
        resolved.push((names, entry));
    }
    let nearest = |leaf: &Names| {
        let (_, entry) = resolved.iter().filter(|(path, _)| covers(path, leaf)).max_by_key(|(path, _)| path.len())?;
        Some((leaf.clone(), *entry))
    };
    Ok(leaves.iter().filter_map(nearest).collect())
}
