//! Finds where the documents of token files end, in one pass. A long list of offsets is stored on disk.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use super::ids::Ids;
use crate::error::{Result, bail, error};
use crate::memory::in_order;
use crate::source::digest::{hash_all, hash_of};
use crate::source::storage::blob::Blob;
use crate::source::storage::cache::{Cache, Draft, unwritable};
use crate::tensor::Scalar;

const KIND: &str = "documents";
/// The most offsets that are held in memory, or processed at once.
const MAX_HELD: usize = 1 << 20;
const SCANNED_BYTES: u64 = 2 << 20;
const INDEXED_ROWS: u64 = 1 << 16;
/// Fingerprints depend on it.
const HASHED_ROWS: u64 = 1 << 20;
const JOBS_AHEAD: usize = 8;

/// For each file, 0 and the end of each document. Then the number of offsets of each file.
enum Bounds {
    Held(Vec<u64>),
    Stored(Arc<dyn Blob>),
}

impl Bounds {
    fn len(&self) -> u64 {
        match self {
            Self::Held(all) => all.len() as u64,
            Self::Stored(blob) => blob.size() / 8,
        }
    }

    fn get(&self, range: Range<u64>) -> Result<Vec<u64>> {
        match self {
            Self::Held(all) => Ok(all[range.start as usize..range.end as usize].to_vec()),
            Self::Stored(blob) => {
                let bytes = blob.open()?.read_range(range.start * 8..range.end * 8)?;
                Ok(bytes.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes)).collect())
            }
        }
    }
}

/// The documents of one file.
#[derive(Clone)]
pub(super) struct Documents {
    all: Arc<Bounds>,
    own: Range<u64>,
}

impl Documents {
    pub fn count(&self) -> u64 {
        self.own.end - self.own.start - 1
    }

    /// The offset of the first id of each of `rows`, followed by the end of the last row.
    pub fn bounds(&self, rows: Range<u64>) -> Result<Vec<u64>> {
        self.all.get(self.own.start + rows.start..self.own.start + rows.end + 1)
    }

    /// A hash of the documents' end offsets, which is stored in saved states.
    pub fn fingerprint(&self) -> Result<u64> {
        let hash_from = |first: u64| self.bounds(first..self.count().min(first + HASHED_ROWS)).map(hash_all);
        Ok(hash_all((0..self.count()).step_by(HASHED_ROWS as usize).map(hash_from).collect::<Result<Vec<_>>>()?))
    }

    /// The first row and first id of each section, followed by the totals. A section has at most `max_ids` ids, or one
    /// row.
    pub fn sections(&self, max_ids: u64) -> Result<Vec<(u64, u64)>> {
        let mut starts = Vec::new();
        let mut last = 0;
        for first in (0..self.count()).step_by(MAX_HELD) {
            let bounds = self.bounds(first..self.count().min(first + MAX_HELD as u64))?;
            for (row, pair) in (first..).zip(bounds.windows(2)) {
                if pair[1] - pair[0] > i32::MAX as u64 {
                    let error =
                        error!(Limit, "a row has more than {} ids; give the format block=, or another end=", i32::MAX);
                    return Err(error.at_row(row));
                }
                if starts.last().is_none_or(|&(own, id)| pair[1] - id > max_ids || row - own >= max_ids) {
                    starts.push((row, pair[0]));
                }
                last = pair[1];
            }
        }
        starts.push((self.count(), last));
        Ok(starts)
    }
}

/// The documents of each file: split after each id `end`, or else as the file's index lists them.
pub(super) fn find(files: &[Ids], end: Option<u64>, cache: &Cache) -> Result<impl Iterator<Item = Documents> + use<>> {
    let key = hash_of(&(Vec::from_iter(files.iter().map(|ids| (&ids.name, ids.dtype))), end));
    let all = Arc::new(match cache.open(key, KIND) {
        Some(blob) => Bounds::Stored(blob),
        None => pass(files, end, Writer { cache, key, held: Vec::new(), draft: None })?,
    });
    let counts = all.get(all.len() - files.len() as u64..all.len())?;
    Ok(counts.into_iter().scan(0, move |start, count| {
        *start += count;
        Some(Documents { all: all.clone(), own: *start - count..*start })
    }))
}

fn pass(files: &[Ids], end: Option<u64>, mut writer: Writer) -> Result<Bounds> {
    let mut jobs = Vec::new();
    for (file, ids) in files.iter().enumerate() {
        let (total, step) = match (end, &ids.index) {
            (None, Some(index)) => (index.rows(), INDEXED_ROWS),
            _ => (ids.count, SCANNED_BYTES / ids.width()),
        };
        jobs.extend((0..total.max(1)).step_by(step as usize).map(|start| (file, start..total.min(start + step))));
    }
    let work = |(file, range): &(usize, Range<u64>)| {
        let ids = &files[*file];
        let ends = match (end, &ids.index) {
            (None, Some(index)) => index.ends(range.clone(), ids.count * ids.width() + ids.spare_bytes),
            _ => ends_after(ids, range.clone(), end.expect("a file with no index has an end id")),
        };
        Ok((*file, ends.map_err(|error| error.in_file(&ids.name))?))
    };
    let mut counts = vec![0; files.len()];
    in_order(&jobs, JOBS_AHEAD, work, |(file, ends): (usize, Vec<u64>)| {
        let first = if counts[file] == 0 { &[0][..] } else { &[] };
        counts[file] += (first.len() + ends.len()) as u64;
        writer.add(first).and_then(|()| writer.add(&ends))
    })?;
    writer.add(&counts)?;
    writer.finish()
}

/// The offset after each `end` in a range of a file's ids. The file's last id ends a document too.
fn ends_after(ids: &Ids, range: Range<u64>, end: u64) -> Result<Vec<u64>> {
    fn offsets_after<const N: usize>(bytes: &[u8], end: &[u8; 8], first: u64) -> Vec<u64> {
        const BLOCK: usize = 32;
        let end: &[u8; N] = end.first_chunk().expect("an id has at most eight bytes");
        let mut found = Vec::new();
        for (block, after) in bytes.as_chunks::<N>().0.chunks(BLOCK).zip((first + 1..).step_by(BLOCK)) {
            // No early exit within a block, so that the loop is vectorised.
            if block.iter().fold(false, |any, id| any | (id == end)) {
                found.extend(block.iter().zip(after..).filter(|(id, _)| *id == end).map(|(_, after)| after));
            }
        }
        found
    }
    let Ok(end) = Scalar::from(end).to_bytes(ids.dtype) else { bail!(Value, "end={end} does not fit {}", ids.dtype) };
    if range.is_empty() {
        return Ok(Vec::new());
    }
    let bytes = ids.blob.open()?.read_range(ids.bytes_of(range.clone()))?;
    let mut ends = match ids.dtype.width() {
        1 => offsets_after::<1>(&bytes, &end, range.start),
        2 => offsets_after::<2>(&bytes, &end, range.start),
        4 => offsets_after::<4>(&bytes, &end, range.start),
        _ => offsets_after::<8>(&bytes, &end, range.start),
    };
    if range.end == ids.count && ends.last() != Some(&ids.count) {
        ends.push(ids.count);
    }
    Ok(ends)
}

struct Writer<'a> {
    cache: &'a Cache,
    key: u64,
    held: Vec<u64>,
    draft: Option<Draft>,
}

impl Writer<'_> {
    fn add(&mut self, numbers: &[u64]) -> Result<()> {
        self.held.extend_from_slice(numbers);
        if self.held.len() > MAX_HELD { self.write() } else { Ok(()) }
    }

    fn write(&mut self) -> Result<()> {
        let draft = match &mut self.draft {
            Some(draft) => draft,
            none => none.insert(self.cache.draft(Some(self.key), KIND)?),
        };
        let bytes: Vec<u8> = self.held.drain(..).flat_map(u64::to_le_bytes).collect();
        draft.write_all(&bytes).map_err(|cause| unwritable(draft.folder(), cause))
    }

    fn finish(mut self) -> Result<Bounds> {
        if self.draft.is_some() || self.cache.folder().is_some() {
            self.write()?;
        }
        self.draft.map_or(Ok(Bounds::Held(self.held)), |draft| draft.finish().map(Bounds::Stored))
    }
}
