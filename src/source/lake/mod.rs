//! Delta Lake and Iceberg tables: the live rows of their Parquet files, under the table's declared schema.
//!
//! ```text
//! folder ─▶ delta, iceberg ─▶ snapshot ─────────▶ mapping ────────────▶ reader
//! finds     replay the log    live files, schema  stored to declared    one file without
//! files                       and statistics      columns               its deleted rows
//! ```

#[cfg(feature = "delta")]
mod delta;
mod folder;
mod iceberg;
mod mapping;
mod reader;
mod snapshot;

use std::cmp::Ordering;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_schema::{DataType, Fields, Schema, SchemaRef};
use twox_hash::XxHash64;

use self::folder::TableFolder;
pub(in crate::source) use self::iceberg::summary as iceberg_summary;
pub use self::iceberg::{IcebergPlan, IcebergRequest, set_iceberg_planner};
use self::mapping::Mapping;
use self::reader::LiveRows;
use self::snapshot::{FIELD_ID, Snapshot, without_storage_details};
use super::digest::hash_all;
use super::formats::fragment::Fragment;
use super::formats::parquet::{ParquetFile, SharedFooters};
use super::formats::wrong_type;
use super::request::options::OpenOptions;
use super::rows::table::Statistics;
use super::storage::listing::{FoundFile, Listing, LocationKind};
use super::storage::remote::{DiskCache, RemoteFile};
use crate::column::{Names, innermost, prune};
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::memory::try_map;
use crate::panics::catch_bug;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::source) enum LakeFormat {
    Delta,
    Iceberg,
}

impl LakeFormat {
    /// The format of the table whose own folder or metadata file was listed.
    pub fn detect(listing: &Listing) -> Result<Option<Self>> {
        let has = |is_match: fn(&str) -> bool| listing.files.iter().any(|file| is_match(file.below(&listing.base)));
        Ok(match listing.kind {
            LocationKind::Folder if has(|path| path.starts_with("_delta_log/")) => Some(Self::Delta),
            LocationKind::Folder if has(|path| iceberg::metadata_number(path).is_some()) => Some(Self::Iceberg),
            LocationKind::File if iceberg::is_metadata_file(&listing.files[0])? => Some(Self::Iceberg),
            _ => None,
        })
    }
}

/// The folder of the Delta or Iceberg table that a local file is in, or would be in once it is created.
pub(crate) fn table_containing(file: &Path) -> Option<PathBuf> {
    let is_table = |folder: &&Path| {
        let mut metadata = folder.join("metadata").read_dir().into_iter().flatten().flatten();
        folder.join("_delta_log").is_dir()
            || metadata.any(|entry| iceberg::number_in_name(&entry.file_name().to_string_lossy()).is_some())
    };
    let file = std::path::absolute(file).ok()?;
    let existing = file.ancestors().skip(1).find_map(|folder| folder.canonicalize().ok())?;
    existing.ancestors().find(is_table).map(Path::to_owned)
}

/// Identifies the version of a table that a dataset reads.
#[derive(Clone)]
pub(crate) struct TableVersion {
    /// The `version` option that opens it again.
    pub option: Option<i64>,
    /// For an Iceberg table that was opened by its folder, the metadata file to open in its place.
    pub metadata_file: Option<String>,
    /// Tells a user how to open it again, such as `version=3`.
    pub hint: String,
}

/// One version of a table, whose data files are not open yet.
pub(crate) struct Lake {
    folder: Arc<TableFolder>,
    snapshot: Snapshot,
    /// The files to read, in order, as indexes into the snapshot's.
    selected: Vec<usize>,
}

/// A data file that is open.
pub(in crate::source) struct LakeFile {
    pub found: FoundFile,
    pub fragment: Fragment,
}

impl Lake {
    /// Reads the log. `listing` holds at least the log's files, and `name` is the table's path in messages.
    pub(in crate::source) fn open(
        format: LakeFormat,
        listing: Listing,
        name: &str,
        options: &OpenOptions,
        disk: Option<Arc<DiskCache>>,
    ) -> Result<Self> {
        let metadata_file = (listing.kind == LocationKind::File).then(|| listing.files[0].clone());
        let folder = Arc::new(TableFolder::new(listing, &options.storage_options, disk));
        let snapshot = match format {
            #[cfg(feature = "delta")]
            LakeFormat::Delta => delta::snapshot(&folder, options),
            #[cfg(not(feature = "delta"))]
            LakeFormat::Delta => {
                Err(error!(Value, "this build reads no Delta tables; turn on the cargo feature 'delta'"))
            }
            LakeFormat::Iceberg => iceberg::snapshot(&folder, metadata_file, options),
        };
        let snapshot = snapshot.map_err(|error| error.in_file(name))?;
        // A log is replayed in an order that changes with each checkpoint.
        let mut selected: Vec<usize> = (0..snapshot.files.len()).collect();
        selected.sort_by_key(|&index| (snapshot.files[index].age, &snapshot.files[index].location));
        Ok(Self { folder, snapshot, selected })
    }

    /// The declared columns.
    pub fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(without_storage_details(&self.snapshot.fields)))
    }

    /// Keeps the files for which `may_match` holds, given a file's row count and the log's statistics by column.
    pub fn retain_files(&mut self, may_match: impl Fn(u64, &dyn Fn(&[String]) -> Statistics) -> bool) {
        let snapshot = &self.snapshot;
        self.selected.retain(|&file| may_match(snapshot.files[file].rows, &|path| snapshot.statistics(file, path)));
    }

    pub(in crate::source) fn sort_by_path(&mut self, compare: impl Fn(&str, &str) -> Ordering) {
        let files = &self.snapshot.files;
        self.selected.sort_by(|&a, &b| compare(&files[a].location, &files[b].location));
    }

    pub(in crate::source) fn root(&self) -> &str {
        self.folder.root()
    }

    pub(in crate::source) fn version(&self) -> &TableVersion {
        &self.snapshot.version
    }

    /// The full path of each live file, and whether some of its rows are deleted.
    pub(in crate::source) fn live_files(&self) -> impl Iterator<Item = (String, bool)> {
        self.snapshot.files.iter().map(|file| (self.folder.path_of(&file.location), file.deletions.is_some()))
    }

    /// A hash of the version, its columns and its selected files. A copy of the table has the same hash.
    pub(in crate::source) fn fingerprint(&self) -> u64 {
        let files = self.selected.iter().map(|&index| &self.snapshot.files[index]).flat_map(|file| {
            let name = file.location.rsplit('/').next().unwrap_or_default();
            [hash_text(name), file.size, file.deletions.as_ref().map_or(0, |deletions| deletions.count)]
        });
        hash_all([self.snapshot.id as u64, hash_columns(&self.snapshot.fields)].into_iter().chain(files))
    }

    /// Reads the footers and deletion vectors of the selected files. Their readers have the `wanted` columns, or all.
    pub(in crate::source) fn open_files(
        &self,
        wanted: Option<&[Names]>,
        options: &OpenOptions,
    ) -> Result<Vec<LakeFile>> {
        let declared = Schema::new(self.snapshot.fields.clone());
        let declared =
            wanted.map_or_else(|| declared.fields().clone(), |paths| prune(&declared, paths).fields().clone());
        let schema = Arc::new(Schema::new(without_storage_details(&declared)));
        let footers = SharedFooters::default();
        let opened = try_map(&self.selected, |&index| self.open_file(index, options, &footers))?;
        let mut previous: Option<Arc<Mapping>> = None;
        let mut files = Vec::with_capacity(opened.len());
        for (&index, OpenedFile { found, remote, parquet, deleted }) in self.selected.iter().zip(opened) {
            let named = |error: Error| error.in_file(&found.name);
            let mapping = match previous.filter(|mapping| mapping.is_for(&parquet)) {
                Some(mapping) => mapping,
                None => Arc::new(Mapping::new(&declared, &parquet, &self.snapshot).map_err(named)?),
            };
            previous = Some(mapping.clone());
            let reader = LiveRows::new(parquet, index, schema.clone(), mapping, &deleted).map_err(named)?;
            let fragment = Fragment { remote, ..Fragment::new(Some(found.name.clone()), Arc::new(reader)) };
            files.push(LakeFile { found, fragment });
        }
        Ok(files)
    }

    fn open_file(&self, index: usize, options: &OpenOptions, footers: &SharedFooters) -> Result<OpenedFile> {
        let file = &self.snapshot.files[index];
        let found = self.folder.find(&file.location).map_err(|error| match error.kind() {
            ErrorKind::NotFound => error.reworded(|_| {
                let hint = &self.snapshot.version.hint;
                format!("the table lists this file under {hint}, but it is missing; old versions lose files to cleanup")
            }),
            _ => error,
        })?;
        let open = || {
            if file.size != found.blob.size() {
                bail!(Damaged, "the table's log gives this file {} bytes, but it has {}", file.size, found.blob.size());
            }
            let remote = self.folder.shared(&found);
            let blob = remote.clone().map_or_else(|| found.blob.clone(), |remote| remote as _);
            let parquet = catch_bug(|| ParquetFile::open(blob.clone(), options, footers))
                .map_err(|error| wrong_type::explain(error, &*blob))?;
            let deleted = file.deletions.as_ref().map_or(Ok(Vec::new()), |deletions| (deletions.load)())?;
            Ok(OpenedFile { found: found.clone(), remote, parquet, deleted })
        };
        open().map_err(|error: Error| error.in_file(&found.name))
    }
}

struct OpenedFile {
    found: FoundFile,
    remote: Option<Arc<RemoteFile>>,
    parquet: ParquetFile,
    deleted: Vec<u64>,
}

fn hash_text(text: &str) -> u64 {
    XxHash64::oneshot(0, text.as_bytes())
}

/// Field ids count, since Iceberg can drop a column and add another of the same name within one snapshot.
fn hash_columns(fields: &Fields) -> u64 {
    hash_all(fields.iter().flat_map(|field| {
        let children = match innermost(field.data_type()) {
            DataType::Struct(children) => hash_columns(children),
            _ => 0,
        };
        [hash_text(field.name()), field.metadata().get(FIELD_ID).map_or(0, |id| hash_text(id)), children]
    }))
}

/// The error for a `version` that the table does not have.
fn no_such_version(version: i64, available: &str) -> Error {
    error!(Value, "the table has no version {version} that can be read; {available}")
}
