//! Opens a source's files, and joins their schemas.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::RecordBatch;

use super::opened::Opened;
use super::{Files, Provenance};
use crate::error::{Error, Result, bail};
use crate::memory::{Threads, try_map};
use crate::panics::catch_bug;
use crate::source::digest::hash_of;
use crate::source::find::hive::{above_partitions, partitions};
use crate::source::find::{Finding, find, impostors};
use crate::source::formats::ipc::IpcFile;
use crate::source::formats::member::Member;
use crate::source::formats::parquet::ParquetFile;
use crate::source::formats::resident::Resident;
use crate::source::formats::sample::ByteSample;
use crate::source::formats::spill::Spill;
use crate::source::formats::stream::drain;
use crate::source::formats::{pictures, text};
use crate::source::request::format::Format;
use crate::source::request::input::{Input, Source};
use crate::source::request::options::OpenOptions;
use crate::source::rows::part::Part;
use crate::source::storage::blob::Blob;
use crate::source::storage::cache::Cache;
use crate::source::storage::listing::Found;
use crate::source::storage::names::as_url;
use crate::source::storage::remote::{DiskCache, RemoteFile, WAITING};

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

/// The rows that were written to `spill`, as a table whose errors name no file.
pub(crate) fn open_spill(spill: Spill) -> Result<Files> {
    Opened::of_part(Arc::new(spill.into_file("")?))?.select(None)
}

/// The rows that were spilled under `key`, if the cache has them.
pub(crate) fn find_spill(cache: &Cache, key: u64) -> Option<Files> {
    Opened::of_part(Arc::new(Spill::find_file(cache, key)?)).ok()?.select(None).ok()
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
    let Finding { mut files, root, choice, training_split, is_lerobot } = find(places, options)?;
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
            Format::Json(_) | Format::Csv(_) | Format::Text(_) => {
                let decoded = catch_bug(|| text::open(&files, format, &cache, options))?;
                findings.extend(decoded.warnings);
                decoded.members
            }
        });
    }
    let has_pictures = options.format == Some(Format::Images);
    let paths: Vec<&str> = files.iter().filter(|_| !has_pictures).map(|(file, _)| file.path.as_str()).collect();
    let outer = if is_list { above_partitions(&root) } else { &root };
    let mut opened = Opened::new(members, partitions(&paths, &root, outer, &options.specs))?;
    (opened.findings, opened.is_lerobot) = (findings, is_lerobot);
    opened.provenance.home.folder = Some(root);
    opened.provenance.home.disk = disk;
    opened.provenance.home.follows_links = has_pictures;
    opened.provenance = Provenance { stamp, choice, training_split, ..opened.provenance };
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
    let open_one = |file: &&Found| {
        let part = catch_bug(|| open(file.blob.clone())).map_err(|error| impostors::explain(error, &*file.blob))?;
        let sample = ByteSample::new(file.blob.clone(), files.len());
        // Taken now where that is cheap, so that saving a state does not depend on the file any more.
        if !file.blob.open()?.is_slow() {
            sample.hash()?;
        }
        Ok(Member { sample: Some(sample), ..Member::new(Some(file.name.clone()), Arc::new(part)) })
    };
    let members = try_map(files, |file| open_one(file).map_err(|error: Error| error.in_file(&file.name)))?;
    Ok(members.into_iter().zip(remotes).map(|(member, remote)| Member { remote, ..member }).collect())
}
