//! Unifies the schemas of opened files.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_schema::{Field, FieldRef, Fields, Schema, SchemaRef};

use super::{Files, Provenance, class_labels, lake, notes};
use crate::column::{Names, all_paths, prune};
use crate::error::{Error, Result, error};
use crate::memory::{Threads, on_this_thread};
use crate::panics::catch_bug;
use crate::source::find::hive::HivePartition;
use crate::source::foreign::{ColumnHints, translate};
use crate::source::formats::fragment::Fragment;
use crate::source::lake::Lake;
use crate::source::request::options::OpenOptions;
use crate::source::rows::reader::FileReader;
use crate::source::schema::normal::{check_opened, has_read_error, missing_column, normalize};
use crate::source::schema::widen::{Conflict, join_fields};
use crate::warning::Warning;

/// The names that pandas and Dask use for an unnamed index, which they store unless it is simply 0, 1, 2.
const UNNAMED_INDEXES: [&str; 2] = ["__index_level_", "__null_dask_index__"];

/// Files whose schemas are known, but not yet unified.
pub(crate) struct Opened {
    fragments: Vec<Fragment>,
    /// The normalized schemas of non-empty files, each with the index of the first of the consecutive files that share
    /// it.
    schemas: Vec<(usize, SchemaRef)>,
    partitions: Vec<HivePartition>,
    pub(super) provenance: Provenance,
    pub(super) options: OpenOptions,
    /// Whether another program wrote the data. sheaf's own spill files are read back without conversion.
    pub(super) is_foreign: bool,
    /// Warnings from reading. A warning about a column is emitted only if that column is selected.
    pub(super) warnings: Vec<Warning>,
    pub(super) is_lerobot: bool,
    /// A Delta or Iceberg table, whose files [`Self::select`] opens. Until then, more of them can be skipped.
    pub lake: Option<Box<Lake>>,
}

impl Opened {
    pub(super) fn of_reader(reader: Arc<dyn FileReader>) -> Result<Self> {
        Self::new(vec![Fragment::new(None, reader)], Vec::new())
    }

    pub(super) fn new(fragments: Vec<Fragment>, mut partitions: Vec<HivePartition>) -> Result<Self> {
        let schemas = distinct_schemas(&fragments)?;
        partitions.retain(|partition| schemas.iter().all(|(_, schema)| schema.index_of(&partition.name).is_err()));
        Ok(Self {
            fragments,
            schemas,
            partitions,
            provenance: Provenance::default(),
            options: OpenOptions::default(),
            is_foreign: false,
            warnings: Vec::new(),
            is_lerobot: false,
            lake: None,
        })
    }

    /// Adds a column whose value for each fragment's rows is the matching item of `names`.
    pub(super) fn add_file_column(&mut self, name: &str, names: Vec<&str>) -> Result<()> {
        if names.len() != self.fragments.len() {
            return Err(error!(
                Value,
                "file_column is for files of rows; in this format, a column has each file's path"
            ));
        }
        if self.paths().iter().any(|path| *path == [name]) {
            return Err(
                error!(Value, "file_column would add a second column of this name; choose another").in_column(name)
            );
        }
        let values = Arc::new(arrow_array::StringArray::from(names));
        self.partitions.push(HivePartition { name: name.to_owned(), values, is_counted: true });
        Ok(())
    }

    /// Every column path in any file, parents first.
    pub fn paths(&self) -> Vec<Names> {
        let stored = self.schemas.iter().flat_map(|(_, schema)| all_paths(schema.fields()));
        let mut seen = HashSet::new();
        let all = stored.chain(self.partitions.iter().map(|partition| vec![partition.name.clone()]));
        all.filter(|path| seen.insert(path.clone())).collect()
    }

    /// Hints to add to an error about the columns of these files.
    pub fn advice(&self) -> ColumnHints {
        ColumnHints::new(self.is_lerobot, self.schemas.iter().map(|(_, schema)| &**schema))
    }

    /// The files as one table of the `wanted` paths, or of all columns. Other columns may differ between files.
    pub fn select(mut self, wanted: Option<&[Names]>) -> Result<Files> {
        if let Some(lake) = self.lake.take() {
            self = lake::open_files(self, &lake, wanted)?;
        }
        for fragment in &mut self.fragments {
            if let Some(reader) = fragment.reader.narrowed(wanted).map_err(|error| fragment.add_file_name(error))? {
                fragment.reader = reader;
            }
        }
        let joined_labels = class_labels::unify(&mut self.fragments);
        if self.is_foreign && catch_bug(|| translate(&mut self.fragments, wanted.unwrap_or_default(), &self.options))? {
            self.schemas = distinct_schemas(&self.fragments)?;
        }
        match wanted {
            Some(paths) => {
                self.schemas.iter_mut().for_each(|(_, schema)| *schema = prune(schema, paths));
                self.partitions.retain(|partition| paths.iter().any(|path| path[0] == partition.name));
            }
            None => self.drop_row_labels(),
        }
        let stored = self.join().map_err(|error| self.advice().add_to(error))?;
        let field = |HivePartition { name, values, .. }: &HivePartition| {
            Arc::new(Field::new(name, values.data_type().clone(), values.null_count() > 0))
        };
        let mut fields: Fields = stored.iter().cloned().chain(self.partitions.iter().map(field)).collect();
        if !self.warnings.is_empty() {
            let paths: HashSet<String> = all_paths(&fields).iter().map(|names| names.join(".")).collect();
            self.warnings.retain(|warning| warning.column().is_none_or(|column| paths.contains(column)));
            self.warnings.into_iter().for_each(|warning| self.options.warnings.emit(warning));
        }
        let mut metadata = self.schemas[0].1.metadata().clone();
        if let Some(notes) = joined_labels {
            metadata.insert(class_labels::KEY, notes);
        }
        self.provenance.notes = notes::take(&self.fragments, &mut fields, &mut metadata);
        let schema = Arc::new(Schema::new_with_metadata(fields, metadata));
        let Self { fragments, partitions, provenance, .. } = self;
        let is_one = fragments.len() <= 1;
        let make = move || Ok(Files::new(schema, fragments, partitions, provenance));
        if is_one { on_this_thread(make) } else { Threads::shared().run(make) }
    }

    /// Drops an unnamed index that only numbers the rows, or that only some of the files store.
    fn drop_row_labels(&mut self) {
        let is_stray = |field: &Field| {
            let lacks_field = |(_, schema): &(usize, SchemaRef)| schema.index_of(field.name()).is_err();
            UNNAMED_INDEXES.iter().any(|start| field.name().starts_with(start))
                && (field.data_type().is_integer() || self.schemas.iter().any(lacks_field))
        };
        let without_strays = |(fragment, schema): &(usize, SchemaRef)| {
            let fields: Fields = schema.fields().iter().filter(|field| !is_stray(field)).cloned().collect();
            (*fragment, Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone())))
        };
        self.schemas = self.schemas.iter().map(without_strays).collect();
    }

    fn join(&self) -> Result<Fields> {
        for (fragment, schema) in &self.schemas {
            check_opened(schema.fields()).map_err(|error| self.fragments[*fragment].add_file_name(error))?;
        }
        let mut joined = self.schemas[0].1.fields().clone();
        let missing = self.options.missing;
        for (at, (fragment, schema)) in self.schemas.iter().enumerate().skip(1) {
            joined = join_fields(&joined, schema.fields(), missing).map_err(|with_all| {
                let against = |(other, earlier): &(usize, SchemaRef)| {
                    Some((*other, join_fields(earlier.fields(), schema.fields(), missing).err()?))
                };
                let (other, conflict) = self.schemas[..at].iter().find_map(against).unwrap_or((0, with_all));
                conflict_error(conflict, [&self.fragments[other], &self.fragments[*fragment]])
            })?;
        }
        Ok(joined)
    }
}

fn distinct_schemas(fragments: &[Fragment]) -> Result<Vec<(usize, SchemaRef)>> {
    // Writers guess the types of an empty file, so its schema is used only if all files are empty.
    let first = fragments.iter().find(|fragment| fragment.has_rows()).map(|fragment| fragment.reader.schema());
    // A file in which no column can be read only seems to be empty.
    let may_hide_rows = |field: &FieldRef| {
        has_read_error(field) && first.is_some_and(|schema| schema.fields().find(field.name()).is_some())
    };
    let is_counted =
        |fragment: &Fragment| fragment.has_rows() || fragment.reader.schema().fields().iter().any(may_hide_rows);
    let mut counted: Vec<usize> = (0..fragments.len()).filter(|&index| is_counted(&fragments[index])).collect();
    if counted.is_empty() {
        counted.push(0);
    }
    counted.dedup_by(|a, b| fragments[*a].reader.schema().fields() == fragments[*b].reader.schema().fields());
    let normal = |index: usize| {
        let schema =
            normalize(fragments[index].reader.schema()).map_err(|error| fragments[index].add_file_name(error))?;
        Ok((index, Arc::new(schema)))
    };
    counted.into_iter().map(normal).collect()
}

fn conflict_error(Conflict { path, found }: Conflict, [first, second]: [&Fragment; 2]) -> Error {
    let name = |fragment: &Fragment| fragment.name.clone().unwrap_or_else(|| "another batch".into());
    let lacks = |has| missing_column(&name(has));
    let error = match found {
        [Some(expected), Some(found)] => second.add_file_name(error!(
            Value,
            "expected {expected} as in {}, found {found}; rewrite one, or leave the column out with columns=",
            name(first)
        )),
        [Some(_), None] => second.add_file_name(lacks(first)),
        [None, _] => first.add_file_name(lacks(second)),
    };
    error.in_column(path.join("."))
}
