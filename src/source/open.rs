//! Opens a source's files, and joins their schemas.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Field, Fields, Schema, SchemaRef};

use super::blob::Blob;
use super::cache::Cache;
use super::digest::hash_of;
use super::files::{Files, Member, Provenance};
use super::find::{Finding, Found, above_partitions, as_url, find, impostors, pictures};
use super::foreign::{Advice, translate};
use super::format::Format;
use super::hive::{Partition, partitions};
use super::input::{Input, Source};
use super::ipc::IpcFile;
use super::options::OpenOptions;
use super::parallel::try_map;
use super::parquet::ParquetFile;
use super::part::Part;
use super::remote::{DiskCache, RemoteFile, WAITING};
use super::resident::Resident;
use super::schema::{check, lacking, normalize};
use super::stream::drain;
use super::text;
use super::widen::{Conflict, join_fields};
use crate::column::{Names, all_paths, prune};
use crate::error::{Error, Result, bail, error};
use crate::memory::Threads;
use crate::panics::catch_bug;
use crate::warning::Warning;

/// What pandas and Dask call an index with no name, which they store only if it is not simply 0, 1, 2.
const UNNAMED_INDEXES: [&str; 2] = ["__index_level_", "__null_dask_index__"];

/// Files whose schemas are known, and not yet joined.
pub(crate) struct Opened {
    members: Vec<Member>,
    /// The normalized schemas of files that have rows, each with the first of a run of files that share it.
    schemas: Vec<(usize, SchemaRef)>,
    partitions: Vec<Partition>,
    provenance: Provenance,
    options: OpenOptions,
    /// Whether others wrote the data. What sheaf has spilled is read back as it is.
    is_foreign: bool,
    /// What reading found, which is told only if the column that it concerns is wanted.
    findings: Vec<Warning>,
    is_lerobot: bool,
}

/// Reads the footers of Parquet and Arrow files, and all of text and streams.
pub(crate) fn open(source: Source, options: &OpenOptions) -> Result<Opened> {
    let cache = Cache::new(options.cache.as_deref())?;
    if options.split.is_some() && !matches!(source.0, Input::Places { .. }) {
        bail!(Value, "split chooses among files, and this source has none; leave it out");
    }
    let mut opened = match source.0 {
        Input::Places { places, is_list } if places.iter().any(|place| as_url(place).is_some()) => {
            let disk = DiskCache::new(&cache, &options.storage_options)?;
            WAITING.run(|| open_places(&places, is_list, options, &cache, disk))
        }
        Input::Places { places, is_list } => {
            Threads::shared().run(|| open_places(&places, is_list, options, &cache, None))
        }
        Input::Batches(batches) => Opened::new(in_memory(batches), Vec::new()),
        // On the caller's thread, which a reader that calls into Python may need.
        Input::Stream { reader, resident } => Opened::of_part(drain(reader, resident, &cache)?),
        Input::Mixed => bail!(Type, "a list of sources must hold only places, or only record batches"),
    }?;
    opened.provenance.home.storage_options = options.storage_options.clone();
    opened.options = options.clone();
    opened.is_foreign = true;
    Ok(opened)
}

fn in_memory(batches: Vec<RecordBatch>) -> Vec<Member> {
    let alike = batches.chunk_by(|a, b| a.schema_ref().fields() == b.schema_ref().fields());
    alike.map(|run| Member::new(None, Arc::new(Resident::new(run[0].schema(), run.to_vec())))).collect()
}

fn open_places(
    places: &[PathBuf],
    is_list: bool,
    options: &OpenOptions,
    cache: &Cache,
    disk: Option<Arc<DiskCache>>,
) -> Result<Opened> {
    let Finding { mut files, root, choice, order_warning, is_lerobot } = find(places, options)?;
    let stamps: Vec<_> = files.iter().map(|(file, format)| (file.stamp, format)).collect();
    let outer_partitions = &root[above_partitions(&root).len()..];
    let stamp = hash_of(&(stamps, choice, options.missing, outer_partitions));
    let cache = cache.stamped(|| stamp);
    let (mut members, mut findings) = (Vec::new(), Vec::new());
    for alike in files.chunk_by_mut(|a, b| a.1 == b.1) {
        let format = alike[0].1;
        let remotes: Vec<_> = alike.iter_mut().map(|(file, _)| share_if_remote(file, disk.as_ref())).collect();
        let files: Vec<&Found> = alike.iter().map(|(file, _)| file).collect();
        members.extend(match format {
            Format::Parquet => open_each(&files, remotes, |blob| ParquetFile::open(blob, options))?,
            Format::Arrow => open_each(&files, remotes, IpcFile::open)?,
            Format::Images => vec![Member::new(Some(root.clone()), pictures::rows(&files, &root)?)],
            Format::Json | Format::Csv(_) => {
                let decoded = catch_bug(|| text::open(&files, format, &cache, options))?;
                findings.extend(decoded.warnings);
                decoded.members
            }
        });
    }
    let has_pictures = options.format == Some(Format::Images);
    let paths: Vec<&str> = files.iter().filter(|_| !has_pictures).map(|(file, _)| file.path.as_str()).collect();
    let outer = if is_list { above_partitions(&root) } else { &root };
    let mut opened = Opened::new(members, partitions(&paths, &root, outer))?;
    (opened.findings, opened.is_lerobot) = (findings, is_lerobot);
    opened.provenance.home.folder = Some(root);
    opened.provenance.home.disk = disk;
    opened.provenance.home.follows_links = has_pictures;
    opened.provenance = Provenance { stamp, choice, order_warning, ..opened.provenance };
    Ok(opened)
}

/// From now on, a file behind a network is read through what this gives.
fn share_if_remote(file: &mut Found, disk: Option<&Arc<DiskCache>>) -> Option<Arc<RemoteFile>> {
    RemoteFile::new(&file.blob, disk).inspect(|remote| file.blob = remote.clone())
}

fn open_each<P: Part + 'static>(
    files: &[&Found],
    remotes: Vec<Option<Arc<RemoteFile>>>,
    open: impl Fn(Arc<dyn Blob>) -> Result<P> + Sync,
) -> Result<Vec<Member>> {
    let members = try_map(files, |file| match catch_bug(|| open(file.blob.clone())) {
        Ok(part) => Ok(Member::new(Some(file.name.clone()), Arc::new(part))),
        Err(error) => Err(impostors::explain(error, &*file.blob).in_file(&file.name)),
    })?;
    Ok(members.into_iter().zip(remotes).map(|(member, remote)| Member { remote, ..member }).collect())
}

impl Opened {
    pub(super) fn of_part(part: Arc<dyn Part>) -> Result<Self> {
        Self::new(vec![Member::new(None, part)], Vec::new())
    }

    fn new(members: Vec<Member>, mut partitions: Vec<Partition>) -> Result<Self> {
        let schemas = distinct_schemas(&members)?;
        partitions.retain(|partition| schemas.iter().all(|(_, schema)| schema.index_of(&partition.name).is_err()));
        Ok(Self {
            members,
            schemas,
            partitions,
            provenance: Provenance::default(),
            options: OpenOptions::default(),
            is_foreign: false,
            findings: Vec::new(),
            is_lerobot: false,
        })
    }

    /// Every path that any file has, parents first.
    pub fn paths(&self) -> Vec<Names> {
        let stored = self.schemas.iter().flat_map(|(_, schema)| all_paths(schema.fields()));
        let mut seen = HashSet::new();
        let all = stored.chain(self.partitions.iter().map(|partition| vec![partition.name.clone()]));
        all.filter(|path| seen.insert(path.clone())).collect()
    }

    /// What these files add to an error about their columns.
    pub fn advice(&self) -> Advice {
        Advice::new(self.is_lerobot, self.schemas.iter().map(|(_, schema)| &**schema))
    }

    /// The files as one table of the `wanted` paths, or of all. What is not wanted may differ freely.
    pub fn select(mut self, wanted: Option<&[Names]>) -> Result<Files> {
        if self.is_foreign && catch_bug(|| translate(&mut self.members, wanted.unwrap_or_default(), &self.options))? {
            self.schemas = distinct_schemas(&self.members)?;
        }
        match wanted {
            Some(paths) => {
                self.schemas.iter_mut().for_each(|(_, schema)| *schema = prune(schema, paths));
                self.partitions.retain(|partition| paths.iter().any(|path| path[0] == partition.name));
            }
            None => self.drop_stray_indexes(),
        }
        let stored = self.join().map_err(|error| self.advice().add_to(error))?;
        let field = |Partition { name, values, .. }: &Partition| {
            Arc::new(Field::new(name, values.data_type().clone(), values.null_count() > 0))
        };
        let fields: Fields = stored.iter().cloned().chain(self.partitions.iter().map(field)).collect();
        if !self.findings.is_empty() {
            let paths: HashSet<String> = all_paths(&fields).iter().map(|names| names.join(".")).collect();
            self.findings.retain(|warning| warning.column().is_none_or(|column| paths.contains(column)));
            self.findings.into_iter().for_each(|warning| self.options.warnings.give(warning));
        }
        let schema = Arc::new(Schema::new_with_metadata(fields, self.schemas[0].1.metadata().clone()));
        Threads::shared().run(|| Ok(Files::new(schema, self.members, self.partitions, self.provenance)))
    }

    /// Leaves out an index with no name that only some of the files store.
    fn drop_stray_indexes(&mut self) {
        let is_stray = |name: &String| {
            UNNAMED_INDEXES.iter().any(|start| name.starts_with(start))
                && self.schemas.iter().any(|(_, schema)| schema.index_of(name).is_err())
        };
        let without_strays = |(member, schema): &(usize, SchemaRef)| {
            let fields: Fields = schema.fields().iter().filter(|field| !is_stray(field.name())).cloned().collect();
            (*member, Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone())))
        };
        self.schemas = self.schemas.iter().map(without_strays).collect();
    }

    fn join(&self) -> Result<Fields> {
        for (member, schema) in &self.schemas {
            check(schema.fields(), "").map_err(|error| self.members[*member].name_in(error))?;
        }
        let (mut joined, missing) = (self.schemas[0].1.fields().clone(), self.options.missing);
        for (at, (member, schema)) in self.schemas.iter().enumerate().skip(1) {
            joined = join_fields(&joined, schema.fields(), missing).map_err(|with_all| {
                let against = |(other, earlier): &(usize, SchemaRef)| {
                    Some((*other, join_fields(earlier.fields(), schema.fields(), missing).err()?))
                };
                let (other, conflict) = self.schemas[..at].iter().find_map(against).unwrap_or((0, with_all));
                refusal(conflict, [&self.members[other], &self.members[*member]])
            })?;
        }
        Ok(joined)
    }
}

fn distinct_schemas(members: &[Member]) -> Result<Vec<(usize, SchemaRef)>> {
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
    counted.into_iter().map(normal).collect()
}

fn refusal(Conflict { path, found }: Conflict, [first, second]: [&Member; 2]) -> Error {
    let name = |member: &Member| member.name.clone().unwrap_or_else(|| "another batch".into());
    let lacks = |has| lacking(&name(has));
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
