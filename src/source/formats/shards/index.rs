//! The index of one shard: where the members of each key are stored.
//!
//! A section has one record for each row. Numbers are little-endian:
//!
//! ```text
//! record: the key's length (4) | the key | the number of members (4) | members
//! member: suffix (4) | offset (8) | size (8) | the length of its start (4) | its start
//! ```

use std::hash::Hasher;
use std::ops::Range;
use std::sync::Arc;

use ahash::AHashMap;
use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::archive::{Archive, Entry, name_as_text};
use super::columns::{KEY, MAX_SUFFIXES, bytes_to_index, too_many_suffixes};
use super::store::Sink;
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::memory::{check_available, reserve};
use crate::source::storage::blob::Blob;

/// A section's members total about this size, or a fraction of a large shard. Streamed orders depend on these three.
const SECTION_BYTES: u64 = 4 << 20;
const SECTIONS_IN_LARGE_SHARD: u64 = 64;
const MAX_SECTION_RECORD_BYTES: usize = 256 << 10;
/// A section's members fit in one Arrow array.
const MAX_SECTION_BYTES: u64 = 64 << 20;
/// The most member bytes that one shard's index stores. Later members are read from the shard.
const MAX_INDEXED_BYTES: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Index {
    pub suffixes: Vec<String>,
    pub sections: Vec<IndexSection>,
    /// Whether offsets point into the sink that the index was built with, and not into the shard.
    pub is_decompressed: bool,
    pub fingerprint: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct IndexSection {
    pub rows: Range<u64>,
    /// The byte range of the section's records.
    pub records: Range<u64>,
    pub key_bytes: u64,
    /// The total size of the section's members, for each suffix.
    pub member_bytes: Vec<u64>,
}

/// Where one member is stored.
#[derive(Clone, Copy)]
pub(super) struct Extent<'a> {
    pub offset: u64,
    pub size: u64,
    /// The member's first bytes, or all of them.
    pub start: &'a [u8],
}

/// One row's entry in the index.
pub(super) struct Record<'a> {
    pub row: u64,
    pub key: &'a [u8],
    /// Each member with the index of its suffix.
    members: Vec<(usize, Extent<'a>)>,
}

impl Extent<'_> {
    pub fn is_in_index(&self) -> bool {
        self.start.len() as u64 == self.size
    }

    pub fn range(&self) -> Range<u64> {
        self.offset..self.offset + self.size
    }
}

impl<'a> Record<'a> {
    /// The records of `rows`, which are relative to the section's first row.
    pub fn of_rows(section: &IndexSection, mut bytes: &'a [u8], rows: &[Range<usize>]) -> Result<Vec<Self>> {
        let mut records = Vec::new();
        let mut members = Vec::new();
        let mut next = 0;
        for row in rows.iter().cloned().flatten() {
            let mut key = None;
            for _ in std::mem::replace(&mut next, row + 1)..=row {
                key = read_record(&mut bytes, &mut members);
            }
            let key = key.ok_or_else(|| error!(Bug, "the index of the shard lacks a row"))?;
            records.push(Self { row: section.rows.start + row as u64, key, members: members.clone() });
        }
        Ok(records)
    }

    pub fn member(&self, suffix: Option<usize>) -> Option<Extent<'a>> {
        self.members.iter().find(|(own, _)| Some(*own) == suffix).map(|(_, extent)| *extent)
    }

    /// Adds the row and its key to `error`.
    pub fn locate(&self, error: Error) -> Error {
        let key = name_as_text(self.key);
        error.reworded(|message| format!("at the key '{key}': {message}")).at_row(self.row)
    }
}

fn read_record<'a>(bytes: &mut &'a [u8], members: &mut Vec<(usize, Extent<'a>)>) -> Option<&'a [u8]> {
    let counted = |bytes: &mut &'a [u8]| {
        let len = bytes.try_get_u32_le().ok()?;
        bytes.split_off(..len as usize)
    };
    let key = counted(bytes)?;
    members.clear();
    for _ in 0..bytes.try_get_u32_le().ok()? {
        let suffix = bytes.try_get_u32_le().ok()? as usize;
        let offset = bytes.try_get_u64_le().ok()?;
        let size = bytes.try_get_u64_le().ok()?;
        members.push((suffix, Extent { offset, size, start: counted(bytes)? }));
    }
    Some(key)
}

/// Builds the index of a shard, and its records.
pub(super) fn scan(blob: &Arc<dyn Blob>, sink: &mut Sink) -> Result<(Index, Vec<u8>)> {
    let mut archive = Archive::open(blob)?;
    let mut rows = Rows::default();
    let mut last = Entry::default();
    while let Some(entry) = archive.next_entry().map_err(|error| near("after", &last, error))? {
        rows.add(&entry, &mut archive, sink).map_err(|error| near("in", &entry, error))?;
        last = entry;
    }
    rows.into_index(archive.is_compressed())
}

/// Adds the position of the damage to `error`.
fn near(relation: &str, entry: &Entry, error: Error) -> Error {
    let name = name_as_text(&entry.name);
    match split_name(&entry.name).map(|(key, _)| name_as_text(key)) {
        Some(key) if error.kind() == ErrorKind::Damaged => {
            error.reworded(|message| format!("{relation} the member '{name}' of the key '{key}': {message}"))
        }
        _ => error,
    }
}

/// Splits a name into key and suffix. None for a hidden file, a file with no suffix, or shard metadata such as
/// `__meta__`.
fn split_name(name: &[u8]) -> Option<(&[u8], &[u8])> {
    let outermost = name.split(|&byte| byte == b'/').next()?;
    if outermost.len() >= 4 && outermost.starts_with(b"__") && outermost.ends_with(b"__") {
        return None;
    }
    let file_at = memchr::memrchr(b'/', name).map_or(0, |slash| slash + 1);
    let dot = file_at + memchr::memchr(b'.', &name[file_at..])?;
    (dot > file_at && dot + 1 < name.len()).then(|| (&name[..dot], &name[dot + 1..]))
}

#[derive(Clone)]
struct FoundMember {
    suffix: usize,
    offset: u64,
    size: u64,
    /// The member's range in [`Rows::starts`].
    start: Range<usize>,
}

/// The rows in the order that their keys first appear. A key's members need not be adjacent.
#[derive(Default)]
struct Rows {
    rows: Vec<(Arc<[u8]>, Vec<FoundMember>)>,
    by_key: AHashMap<Arc<[u8]>, usize>,
    suffixes: Vec<String>,
    /// The index of each suffix, by its original case.
    by_suffix: AHashMap<Vec<u8>, usize>,
    starts: Vec<u8>,
}

impl Rows {
    fn add(&mut self, entry: &Entry, archive: &mut Archive, sink: &mut Sink) -> Result<()> {
        let Some((key, raw_suffix)) = split_name(&entry.name) else { return Ok(()) };
        check_available(size_of::<FoundMember>() * 8 + key.len())?;
        let linked = match &entry.link {
            Some(target) => Some(self.find(target).ok_or_else(|| {
                error!(Damaged, "it is a hard link to '{}', which is no earlier member", name_as_text(target))
            })?),
            None => None,
        };
        let suffix = self.number_of(raw_suffix)?;
        let row = self.row_of(key)?;
        if self.rows[row].1.iter().any(|member| member.suffix == suffix) || self.suffixes[suffix] == KEY {
            let key = name_as_text(key);
            let cause = format!("the key '{key}' has two members with this suffix; give each sample a key of its own");
            return Err(error!(Value, "{cause}").in_column(&self.suffixes[suffix]).at_row(row as u64));
        }
        let member = match linked {
            Some(target) => FoundMember { suffix, ..target },
            None => {
                let has_room = self.starts.len() < MAX_INDEXED_BYTES;
                let len = if has_room { bytes_to_index(&self.suffixes[suffix], entry.size) } else { 0 };
                let start = self.starts.len()..self.starts.len() + len;
                reserve(&mut self.starts, len)?;
                self.starts.resize(start.end, 0);
                let offset = archive.contents(entry.size, &mut self.starts[start.clone()], sink);
                FoundMember {
                    suffix,
                    offset: offset.map_err(|error| error.at_row(row as u64))?,
                    size: entry.size,
                    start,
                }
            }
        };
        self.rows[row].1.push(member);
        Ok(())
    }

    fn find(&self, name: &[u8]) -> Option<FoundMember> {
        let (key, raw_suffix) = split_name(name)?;
        let suffix = *self.by_suffix.get(raw_suffix)?;
        self.rows[*self.by_key.get(key)?].1.iter().find(|member| member.suffix == suffix).cloned()
    }

    /// Suffixes are lowercased, so that `JPG` and `jpg` are one column.
    fn number_of(&mut self, raw_suffix: &[u8]) -> Result<usize> {
        if let Some(&known) = self.by_suffix.get(raw_suffix) {
            return Ok(known);
        }
        if self.by_suffix.len() == MAX_SUFFIXES {
            return Err(too_many_suffixes(&self.suffixes));
        }
        let suffix = name_as_text(raw_suffix).to_lowercase();
        let number = self.suffixes.iter().position(|known| *known == suffix).unwrap_or_else(|| {
            self.suffixes.push(suffix);
            self.suffixes.len() - 1
        });
        self.by_suffix.insert(raw_suffix.to_vec(), number);
        Ok(number)
    }

    fn row_of(&mut self, key: &[u8]) -> Result<usize> {
        if let Some(&row) = self.by_key.get(key) {
            return Ok(row);
        }
        reserve(&mut self.rows, 1)?;
        if self.by_key.try_reserve(1).is_err() {
            bail!(Memory, "memory for the keys of the shard cannot be allocated");
        }
        let key: Arc<[u8]> = key.into();
        self.by_key.insert(key.clone(), self.rows.len());
        self.rows.push((key, Vec::new()));
        Ok(self.rows.len() - 1)
    }

    fn into_index(self, is_decompressed: bool) -> Result<(Index, Vec<u8>)> {
        let size_of_row = |members: &[FoundMember]| members.iter().fold(0u64, |sum, own| sum.saturating_add(own.size));
        let all_bytes = self.rows.iter().fold(0u64, |sum, (_, members)| sum.saturating_add(size_of_row(members)));
        let max_bytes = (all_bytes / SECTIONS_IN_LARGE_SHARD).clamp(SECTION_BYTES, MAX_SECTION_BYTES);
        let mut sections: Vec<IndexSection> = Vec::new();
        let mut records = Vec::new();
        let mut hasher = XxHash64::default();
        self.suffixes.iter().for_each(|suffix| hasher.write(suffix.as_bytes()));
        let mut section_bytes = 0u64;
        for (row, (key, members)) in (0..).zip(&self.rows) {
            section_bytes = section_bytes.saturating_add(size_of_row(members));
            let is_full = |open: &IndexSection| {
                section_bytes > max_bytes || records.len() - open.records.start as usize > MAX_SECTION_RECORD_BYTES
            };
            if sections.last().is_none_or(is_full) {
                let at = records.len() as u64;
                let member_bytes = vec![0; self.suffixes.len()];
                sections.push(IndexSection { rows: row..row, records: at..at, key_bytes: 0, member_bytes });
                section_bytes = size_of_row(members);
            }
            self.write_record(key, members, &mut records, &mut hasher)?;
            let section = sections.last_mut().expect("one has been opened");
            section.rows.end += 1;
            section.records.end = records.len() as u64;
            section.key_bytes += key.len() as u64;
            members.iter().for_each(|member| section.member_bytes[member.suffix] += member.size);
        }
        Ok((Index { suffixes: self.suffixes, sections, is_decompressed, fingerprint: hasher.finish() }, records))
    }

    /// The hash excludes offsets, which in a shared sink depend on thread timing.
    fn write_record(
        &self,
        key: &[u8],
        members: &[FoundMember],
        out: &mut Vec<u8>,
        hasher: &mut XxHash64,
    ) -> Result<()> {
        reserve(out, 8 + key.len() + members.iter().map(|member| 24 + member.start.len()).sum::<usize>())?;
        out.put_u32_le(key.len() as u32);
        out.put_slice(key);
        out.put_u32_le(members.len() as u32);
        hasher.write(key);
        for FoundMember { suffix, offset, size, start } in members {
            let start = &self.starts[start.clone()];
            out.put_u32_le(*suffix as u32);
            out.put_u64_le(*offset);
            out.put_u64_le(*size);
            out.put_u32_le(start.len() as u32);
            out.put_slice(start);
            hasher.write([*suffix as u64, *size].map(u64::to_le_bytes).as_flattened());
            hasher.write(start);
        }
        Ok(())
    }
}
