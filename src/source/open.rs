//! Opens a source's files, and joins their schemas.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Field, Fields, Schema, SchemaRef};

use super::blob::Blob;
use super::cache::Cache;
use super::digest::hash_of;
use super::files::{Files, Member};
use super::find::{Found, as_url, find};
use super::format::Format;
use super::hive::{Partition, partitions};
use super::home::Home;
use super::input::{Input, Source};
use super::ipc::IpcFile;
use super::options::OpenOptions;
use super::parallel::try_map;
use super::parquet::ParquetFile;
use super::part::Part;
use super::resident::Resident;
use super::schema::{check, normalize};
use super::stream::drain;
use super::text;
use super::widen::{Conflict, widen_fields};
use crate::column::{Names, all_paths, prune};
use crate::error::{Error, Result, bail, error};
use crate::memory::Threads;
use crate::panics::catch_bug;

/// Opening stored objects is mostly waiting, so it takes more threads than there are cores.
const WAITING_THREADS: usize = 32;

/// Files whose schemas are known, and not yet joined.
pub(crate) struct Opened {
    members: Vec<Member>,
    /// The normalized schemas of files that have rows, each with the first of a run of files that share it.
    schemas: Vec<(usize, SchemaRef)>,
    partitions: Vec<Partition>,
    cache: Cache,
    home: Home,
}

/// Reads the footers of Parquet and Arrow files, and all of text and streams.
pub(crate) fn open(source: Source, options: &OpenOptions) -> Result<Opened> {
    let cache = Cache::new(options.cache.as_deref())?;
    let mut opened = match source.0 {
        Input::Places(places) if places.iter().any(|place| as_url(place).is_some()) => {
            Threads::new(Some(WAITING_THREADS)).run(|| open_places(&places, options, &cache))
        }
        Input::Places(places) => Threads::shared().run(|| open_places(&places, options, &cache)),
        Input::Batches(batches) => Opened::new(in_memory(batches), Vec::new(), cache),
        // On the caller's thread, which a reader that calls into Python may need.
        Input::Stream { reader, resident } => Opened::of_part(drain(reader, resident, &cache)?, cache),
        Input::Mixed => bail!(Type, "a list of sources must hold only places, or only record batches"),
    }?;
    opened.home.storage_options = options.storage_options.clone();
    Ok(opened)
}

fn in_memory(batches: Vec<RecordBatch>) -> Vec<Member> {
    let alike = batches.chunk_by(|a, b| a.schema_ref().fields() == b.schema_ref().fields());
    alike.map(|run| Member { name: None, part: Arc::new(Resident::new(run[0].schema(), run.to_vec())) }).collect()
}

fn open_places(places: &[PathBuf], options: &OpenOptions, cache: &Cache) -> Result<Opened> {
    let (files, root) = find(places, options)?;
    let cache = cache.stamped(|| hash_of(&files.iter().map(|(file, format)| (file.stamp, format)).collect::<Vec<_>>()));
    let mut members = Vec::new();
    for (files, format) in files.chunk_by(|a, b| a.1 == b.1).map(|alike| (alike, alike[0].1)) {
        let files: Vec<&Found> = files.iter().map(|(file, _)| file).collect();
        let parts = match format {
            Format::Parquet => open_each(&files, ParquetFile::open)?,
            Format::Arrow => open_each(&files, IpcFile::open)?,
            Format::Json | Format::Csv(_) => catch_bug(|| text::open(&files, format, &cache))?,
        };
        members.extend(files.iter().zip(parts).map(|(file, part)| Member { name: Some(file.name.clone()), part }));
    }
    let paths: Vec<&str> = files.iter().map(|(file, _)| file.path.as_str()).collect();
    let mut opened = Opened::new(members, partitions(&paths, &root), cache)?;
    opened.home.folder = Some(root);
    Ok(opened)
}

fn open_each<P: Part + 'static>(files: &[&Found], open: fn(Arc<dyn Blob>) -> Result<P>) -> Result<Vec<Arc<dyn Part>>> {
    try_map(files, |file| {
        catch_bug(|| Ok(Arc::new(open(file.blob.clone())?) as _)).map_err(|error| error.in_file(&file.name))
    })
}

impl Opened {
    pub(super) fn of_part(part: Arc<dyn Part>, cache: Cache) -> Result<Self> {
        Self::new(vec![Member { name: None, part }], Vec::new(), cache)
    }

    fn new(members: Vec<Member>, mut partitions: Vec<Partition>, cache: Cache) -> Result<Self> {
        // Writers guess the types of a file with no rows, so its schema counts only if there is no other.
        let has_rows = |&index: &usize| !members[index].part.sections(&Schema::empty()).is_empty();
        let mut counted: Vec<usize> = (0..members.len()).filter(has_rows).collect();
        if counted.is_empty() {
            counted.push(0);
        }
        counted.dedup_by(|a, b| members[*a].part.schema().fields() == members[*b].part.schema().fields());
        let normal = |index: usize| {
            let schema = normalize(members[index].part.schema()).map_err(|error| members[index].name_in(error))?;
            Ok((index, Arc::new(schema)))
        };
        let schemas: Vec<_> = counted.into_iter().map(normal).collect::<Result<_>>()?;
        partitions.retain(|partition| schemas.iter().all(|(_, schema)| schema.index_of(&partition.name).is_err()));
        Ok(Self { members, schemas, partitions, cache, home: Home::default() })
    }

    /// Every path that any file has, parents first.
    pub fn paths(&self) -> Vec<Names> {
        let stored = self.schemas.iter().flat_map(|(_, schema)| all_paths(schema.fields()));
        let mut seen = HashSet::new();
        let all = stored.chain(self.partitions.iter().map(|partition| vec![partition.name.clone()]));
        all.filter(|path| seen.insert(path.clone())).collect()
    }

    /// The files as one table of the `wanted` paths, or of all. What is not wanted may differ freely.
    pub fn select(mut self, wanted: Option<&[Names]>) -> Result<Files> {
        if let Some(paths) = wanted {
            self.schemas.iter_mut().for_each(|(_, schema)| *schema = prune(schema, paths));
            self.partitions.retain(|partition| paths.iter().any(|path| path[0] == partition.name));
        }
        for (member, schema) in &self.schemas {
            check(schema.fields(), "").map_err(|error| self.members[*member].name_in(error))?;
        }
        let stored = self.join()?;
        let field = |Partition { name, values }: &Partition| {
            Arc::new(Field::new(name, values.data_type().clone(), values.null_count() > 0))
        };
        let fields: Fields = stored.iter().cloned().chain(self.partitions.iter().map(field)).collect();
        let schema = Schema::new_with_metadata(fields, self.schemas[0].1.metadata().clone());
        Threads::shared().run(|| Ok(Files::new(Arc::new(schema), self.members, self.partitions, self.cache, self.home)))
    }

    fn join(&self) -> Result<Fields> {
        let mut joined = self.schemas[0].1.fields().clone();
        for (at, (member, schema)) in self.schemas.iter().enumerate().skip(1) {
            joined = widen_fields(&joined, schema.fields()).map_err(|with_all| {
                let against = |(other, earlier): &(usize, SchemaRef)| {
                    Some((*other, widen_fields(earlier.fields(), schema.fields()).err()?))
                };
                let (other, conflict) = self.schemas[..at].iter().find_map(against).unwrap_or((0, with_all));
                refusal(conflict, [&self.members[other], &self.members[*member]])
            })?;
        }
        Ok(joined)
    }
}

fn refusal(Conflict { path, found }: Conflict, [first, second]: [&Member; 2]) -> Error {
    let name = |member: &Member| member.name.clone().unwrap_or_else(|| "another batch".into());
    let lacks = |has| error!(Value, "it lacks this column, which {} has; leave it out with columns=", name(has));
    let error = match found {
        [Some(expected), Some(found)] => second.name_in(error!(
            Value,
            "expected {expected} as in {}, found {found}; rewrite one, or leave the column out with columns=",
            name(first)
        )),
        [Some(_), None] => second.name_in(lacks(first)),
        [None, _] => first.name_in(lacks(second)),
    };
    error.in_column(path.join("."))
}
