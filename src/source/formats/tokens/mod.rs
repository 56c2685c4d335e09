//! Flat files of token ids, read in place as blocks or as documents.

mod documents;
mod ids;
mod megatron;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayData, make_array};
use arrow::buffer::OffsetBuffer;
use arrow_array::{ListArray, RecordBatch};
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use self::documents::Documents;
use self::ids::Ids;
use super::context::{Contents, OpenContext};
use super::fragment::Fragment;
use super::sample::ByteSample;
use crate::error::{Result, error};
use crate::meaning::{Meaning, Role};
use crate::memory::{Arena, try_map};
use crate::source::digest::hash_all;
use crate::source::request::format::Format;
use crate::source::request::token_options::TokenRows;
use crate::source::rows::reader::{Download, FileReader};
use crate::source::rows::table::Section;
use crate::source::storage::blob::Access;
use crate::source::storage::listing::FoundFile;

const COLUMN: &str = "input_ids";
/// The most ids in a section, unless one row has more. Streamed orders depend on it.
const SECTION_IDS: u64 = 1 << 22;

/// Where Megatron's index of the file at `path` would be.
pub(in crate::source) fn index_path(path: &str) -> String {
    format!("{}.idx", path.strip_suffix(".bin").unwrap_or(path))
}

pub(super) fn open(context: &OpenContext) -> Result<Contents> {
    let Format::Tokens(options) = context.format else { unreachable!("it is this format's opener") };
    options.check()?;
    let indexes: HashMap<&str, &FoundFile> =
        context.annotations.metadata.iter().map(|index| (index.path.as_str(), index)).collect();
    let of_file = |file: &&FoundFile| {
        let index = indexes.get(index_path(&file.path).as_str()).copied();
        Ids::new(file, index, options).map_err(|error| error.in_file(&file.name))
    };
    let all = try_map(context.files, of_file)?;
    let rows = match options.rows {
        Some(TokenRows::Blocks(length)) => all.iter().map(|_| Rows::Blocks(length)).collect(),
        Some(TokenRows::EndedBy(id)) => {
            Vec::from_iter(documents::find(&all, Some(id), context.cache)?.map(Rows::Documents))
        }
        None => documents::find(&all, None, context.cache)?.map(Rows::Documents).collect(),
    };
    let files: Vec<(Ids, Rows)> = all.into_iter().zip(rows).collect();
    let fragment = |(ids, rows): &(Ids, Rows)| {
        let reader = TokenFile::new(ids.clone(), rows.clone(), options.rows.is_none())
            .map_err(|error| error.in_file(&ids.name))?;
        let sample = ByteSample::of_opened(&ids.blob, files.len())?;
        Ok(Fragment { sample: Some(sample), ..Fragment::new(Some(ids.name.clone()), Arc::new(reader)) })
    };
    Ok(Contents { fragments: try_map(&files, fragment)?, ..Contents::default() })
}

#[derive(Clone)]
enum Rows {
    Blocks(u64),
    Documents(Documents),
}

struct TokenFile {
    ids: Ids,
    rows: Rows,
    schema: SchemaRef,
    /// The first row and the first id of each section, and then the totals.
    starts: Vec<(u64, u64)>,
    /// Set for rows that come from an index, which can change while the ids stay the same.
    index_hash: Option<u64>,
}

impl TokenFile {
    fn new(ids: Ids, rows: Rows, is_indexed: bool) -> Result<Self> {
        let starts = match &rows {
            Rows::Blocks(length) => {
                let count = ids.count.div_ceil(*length);
                let firsts = (0..count).step_by((SECTION_IDS / length).max(1) as usize).chain([count]);
                firsts.map(|row| (row, ids.count.min(row * length))).collect()
            }
            Rows::Documents(documents) => documents.sections((ids.count / 4096).clamp(1 << 14, SECTION_IDS))?,
        };
        if ids.spare_bytes > 0 {
            let row = match &rows {
                Rows::Blocks(length) => ids.count / length,
                Rows::Documents(documents) => documents.count().saturating_sub(1),
            };
            let bytes = ids.count * ids.width() + ids.spare_bytes;
            let dtype = ids.dtype;
            let error = error!(
                Damaged,
                "its {bytes} bytes are not a whole number of {dtype} ids: it is truncated, or the format needs another type"
            );
            return Err(error.at_row(row));
        }
        let list = Field::new(COLUMN, DataType::List(Field::new_list_field(ids.dtype.storage(), true).into()), true);
        let field = Meaning { role: Some(Role::Ids), is_ragged: true, is_stored_ids: true, ..Meaning::default() }
            .given_to(list);
        let index_hash = match &rows {
            Rows::Documents(documents) if is_indexed => Some(documents.fingerprint()?),
            _ => None,
        };
        Ok(Self { ids, rows, schema: Schema::new(vec![field]).into(), starts, index_hash })
    }

    /// For each range of a section's rows, the offset of each row's first id, followed by the end of the last row.
    fn bounds(&self, section: usize, rows: &[Range<usize>]) -> Result<Vec<Vec<u64>>> {
        let Some((first, last)) = rows.first().zip(rows.last()) else { return Ok(Vec::new()) };
        let base = self.starts[section].0;
        Ok(match &self.rows {
            Rows::Blocks(length) => {
                let bound = |row: usize| self.ids.count.min((base + row as u64) * length);
                rows.iter().map(|rows| (rows.start..=rows.end).map(bound).collect()).collect()
            }
            Rows::Documents(documents) => {
                let all = documents.bounds(base + first.start as u64..base + last.end as u64)?;
                rows.iter().map(|rows| all[rows.start - first.start..=rows.end - first.start].to_vec()).collect()
            }
        })
    }
}

impl FileReader for TokenFile {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn sections(&self, wanted: &Schema) -> Vec<Section> {
        let is_wanted = wanted.index_of(COLUMN).is_ok();
        let section = |pair: &[(u64, u64)]| {
            let rows = pair[1].0 - pair[0].0;
            let bytes = (pair[1].1 - pair[0].1) * self.ids.width() + rows * size_of::<i32>() as u64;
            Section { rows, bytes: if is_wanted { bytes } else { 0 } }
        };
        self.starts.windows(2).map(section).collect()
    }

    fn read(&self, section: usize, rows: &[Range<usize>], _: &Schema, arena: &Arena) -> Result<Vec<RecordBatch>> {
        let bounds = self.bounds(section, rows)?;
        let ranges: Vec<Range<u64>> = bounds.iter().map(|own| self.ids.bytes_of(own[0]..own[own.len() - 1])).collect();
        let ranges: Vec<Range<u64>> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        let size = ranges.iter().map(|range| range.end - range.start).sum::<u64>() as usize;
        let mut allocation = arena.take(size)?;
        let access = self.ids.blob.open()?;
        let fetched = if matches!(access, Access::Remote(_)) { access.read_ranges(&ranges)? } else { Vec::new() };
        let mut at = 0;
        for (index, range) in ranges.iter().enumerate() {
            let out = &mut allocation[at..][..(range.end - range.start) as usize];
            at += out.len();
            match fetched.get(index) {
                Some(bytes) => out.copy_from_slice(bytes),
                None => access.read_into(range.start, out)?,
            }
        }
        self.ids.blob.check_unchanged()?;

        let lengths = bounds.iter().flat_map(|own| own.windows(2).map(|pair| (pair[1] - pair[0]) as usize));
        let storage = self.ids.dtype.storage();
        let values =
            ArrayData::builder(storage.clone()).len(size / self.ids.dtype.width()).add_buffer(allocation.freeze(size));
        let item = Field::new_list_field(storage, true).into();
        let lists = ListArray::try_new(item, OffsetBuffer::from_lengths(lengths), make_array(values.build()?), None)?;
        Ok(vec![RecordBatch::try_new(self.schema.clone(), vec![Arc::new(lists)])?])
    }

    fn downloads(
        &self,
        section: usize,
        rows: &[Range<usize>],
        wanted: &Schema,
        bytes: u64,
    ) -> Result<Option<Vec<Download>>> {
        if wanted.index_of(COLUMN).is_err() {
            return Ok(Some(vec![Download { rows: rows.to_vec(), ranges: Vec::new() }]));
        }
        let mut all: Vec<Download> = Vec::new();
        let mut room = 0;
        for (rows, bounds) in rows.iter().zip(self.bounds(section, rows)?) {
            let mut from = 0;
            while from < rows.len() {
                if room == 0 {
                    all.push(Download { rows: Vec::new(), ranges: Vec::new() });
                    room = (bytes / self.ids.width()).max(1);
                }
                let to = bounds.partition_point(|&bound| bound <= bounds[from] + room).saturating_sub(1).max(from + 1);
                room = if to < rows.len() { 0 } else { room.saturating_sub(bounds[to] - bounds[from]) };
                let download = all.last_mut().expect("one was just added");
                download.rows.push(rows.start + from..rows.start + to);
                download.ranges.extend(Some(self.ids.bytes_of(bounds[from]..bounds[to])).filter(|own| !own.is_empty()));
                from = to;
            }
        }
        Ok(Some(all))
    }

    fn list_lengths(&self, path: &[String], lengths: &mut Vec<u32>) -> Result<bool> {
        for (section, pair) in self.starts.windows(2).enumerate().filter(|_| path == [COLUMN]) {
            let all = 0..(pair[1].0 - pair[0].0) as usize;
            lengths.extend(self.bounds(section, &[all])?[0].windows(2).map(|pair| (pair[1] - pair[0]) as u32));
        }
        Ok(path == [COLUMN])
    }

    fn fingerprint(&self) -> u64 {
        hash_all(self.starts.iter().flat_map(|&(row, id)| [row, id]).chain([self.ids.width()]).chain(self.index_hash))
    }
}
