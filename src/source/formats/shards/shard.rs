//! Reads rows of an indexed shard.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow_array::{ArrayRef, BinaryArray, RecordBatch, RecordBatchOptions, StringArray};
use arrow_schema::{Field, FieldRef, Schema, SchemaRef};
use bytes::Bytes;

use super::archive::name_as_text;
use super::columns::{Column, Columns, KEY};
use super::index::{Extent, Index, IndexSection, Record};
use crate::error::Result;
use crate::memory::Arena;
use crate::ranges::merge_near;
use crate::source::rows::reader::{Download, FileReader};
use crate::source::rows::table::Section;
use crate::source::schema::size::{OFFSET_BYTES, fixed_bytes};
use crate::source::storage::blob::{Access, Blob};

/// Members with a gap of at most this size are fetched together.
const MAX_GAP_BYTES: u64 = 8 << 10;
/// The gap limit for consecutive rows of a remote shard. Such gaps contain no other rows, which would be fetched twice.
const MAX_REMOTE_GAP_BYTES: u64 = 256 << 10;
/// A local member of at least this size is read directly into the output.
const LARGE_MEMBER_BYTES: u64 = 16 << 10;
/// The assumed compression ratio of `.gz` members.
const GZIP_RATIO: u64 = 4;

pub(super) struct Shard {
    pub index: Index,
    /// The blob that stores the index's records, and their offset in it.
    pub records: Arc<dyn Blob>,
    pub records_at: u64,
    /// The blob that the index's offsets point into.
    pub members: Arc<dyn Blob>,
}

impl Shard {
    /// The index of the column's suffix in this shard, if any member has it.
    pub fn number_of(&self, column: &Column) -> Option<usize> {
        self.index.suffixes.iter().position(|suffix| *suffix == column.suffix)
    }

    pub fn records(&self, section: &IndexSection) -> Result<Bytes> {
        self.records.open()?.read_range(self.records_at + section.records.start..self.records_at + section.records.end)
    }

    /// Prefetches the `members` that are best read together. Each is paired with its row, in row order.
    pub fn fetch<'a>(&self, members: impl Iterator<Item = (u64, Extent<'a>)>) -> Result<Fetched<'_>> {
        let mut members = members.filter(|(_, member)| !member.is_in_index()).peekable();
        if members.peek().is_none() {
            return Ok(Fetched::default());
        }
        let access = self.members.open()?;
        let ranges = ranges_of(members, &access);
        Ok(Fetched { bytes: access.read_ranges(&ranges)?, ranges, access: Some(access) })
    }
}

fn ranges_of<'a>(members: impl Iterator<Item = (u64, Extent<'a>)>, access: &Access) -> Vec<Range<u64>> {
    let is_local = matches!(access, Access::Local(_));
    let is_fetched = |member: &Extent| !(member.is_in_index() || (is_local && member.size >= LARGE_MEMBER_BYTES));
    let members: Vec<_> = members.filter(|(_, member)| is_fetched(member)).collect();
    let max_gap = if access.is_slow() { MAX_REMOTE_GAP_BYTES } else { MAX_GAP_BYTES };
    let of_run = |run: &[(u64, Extent)]| merge_near(run.iter().map(|(_, member)| member.range()).collect(), max_gap);
    merge_near(members.chunk_by(|(a, _), (b, _)| *b <= a + 1).flat_map(of_run).collect(), MAX_GAP_BYTES)
}

/// Access to the members that were passed to [`Shard::fetch`].
#[derive(Default)]
pub(super) struct Fetched<'a> {
    ranges: Vec<Range<u64>>,
    bytes: Vec<Bytes>,
    access: Option<Access<'a>>,
}

impl Fetched<'_> {
    pub fn contents<'a>(&'a self, member: Extent<'a>) -> Result<Cow<'a, [u8]>> {
        if let Some(bytes) = self.in_memory(member) {
            return Ok(bytes.into());
        }
        let mut bytes = crate::memory::zeros(member.size as usize)?;
        self.read_into(member, &mut bytes).map(|()| bytes.into())
    }

    fn read_into(&self, member: Extent, out: &mut [u8]) -> Result<()> {
        match self.in_memory(member) {
            Some(bytes) => out.copy_from_slice(bytes),
            None => self.access.as_ref().expect("the member was asked for").read_into(member.offset, out)?,
        }
        Ok(())
    }

    fn in_memory<'a>(&'a self, member: Extent<'a>) -> Option<&'a [u8]> {
        if member.is_in_index() {
            return Some(member.start);
        }
        let index = self.ranges.partition_point(|range| range.start <= member.offset).checked_sub(1)?;
        self.bytes[index].get((member.offset - self.ranges[index].start) as usize..)?.get(..member.size as usize)
    }
}

/// A requested column.
struct Wanted<'a> {
    column: &'a Column,
    /// The index of the column's suffix in the shard.
    suffix: Option<usize>,
    own: &'a Field,
    field: &'a Field,
}

pub(super) struct ShardFile {
    shard: Shard,
    columns: Arc<Columns>,
    /// The key column, followed by `columns`.
    schema: SchemaRef,
}

impl ShardFile {
    pub fn new(shard: Shard, columns: Arc<Columns>, schema: SchemaRef) -> Self {
        Self { shard, columns, schema }
    }

    fn wanted<'a>(&'a self, wanted: &'a Schema) -> Vec<Wanted<'a>> {
        let of_field = |field: &'a FieldRef| {
            let (position, own) = self.schema.fields().find(field.name())?;
            let column = &self.columns.0[position.checked_sub(1)?];
            Some(Wanted { column, suffix: self.shard.number_of(column), own, field })
        };
        wanted.fields().iter().filter_map(of_field).collect()
    }

    fn read_rows(&self, section: usize, rows: &[Range<usize>], wanted: &Schema, arena: &Arena) -> Result<RecordBatch> {
        let section = &self.shard.index.sections[section];
        let bytes = self.shard.records(section)?;
        let records = Record::of_rows(section, &bytes, rows)?;
        let columns = self.wanted(wanted);
        check_sizes(&records, &columns)?;
        let fetched = self.shard.fetch(members_of(&records, &columns))?;
        let mut fields = Vec::new();
        let mut arrays: Vec<ArrayRef> = Vec::new();
        if wanted.fields().find(KEY).is_some() {
            let keys = records.iter().map(|record| name_as_text(record.key));
            fields.push(self.schema.field(0).clone());
            arrays.push(Arc::new(StringArray::from_iter_values(keys)));
        }
        for wanted in &columns {
            let array = match wanted.column.is_as_stored() {
                true => read_bytes(&records, wanted, &fetched, arena),
                false => read_typed(&records, wanted, &fetched),
            };
            let array = array.map_err(|error| error.in_column(wanted.own.name()))?;
            fields.push(wanted.own.clone().with_data_type(array.data_type().clone()));
            arrays.push(array);
        }
        let count = RecordBatchOptions::new().with_row_count(Some(records.len()));
        Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &count)?)
    }
}

fn members_of<'a>(records: &'a [Record], columns: &'a [Wanted]) -> impl Iterator<Item = (u64, Extent<'a>)> {
    records.iter().flat_map(move |record| {
        columns.iter().filter_map(move |wanted| Some((record.row, record.member(wanted.suffix)?)))
    })
}

fn check_sizes(records: &[Record], columns: &[Wanted]) -> Result<()> {
    for record in records {
        for Wanted { column, suffix, .. } in columns {
            let checked = record.member(*suffix).map_or(Ok(()), |member| column.check_size(member.size));
            checked.map_err(|error| record.locate(error).in_column(&column.suffix))?;
        }
    }
    Ok(())
}

fn read_bytes(records: &[Record], wanted: &Wanted, fetched: &Fetched, arena: &Arena) -> Result<ArrayRef> {
    let members: Vec<Option<Extent>> = records.iter().map(|record| record.member(wanted.suffix)).collect();
    let sizes = members.iter().map(|member| member.map_or(0, |member| member.size as usize));
    let offsets = OffsetBuffer::<i32>::from_lengths(sizes);
    let len = offsets[members.len()] as usize;
    let mut values = arena.take(len)?;
    for (member, bounds) in members.iter().zip(offsets.windows(2)) {
        member
            .map_or(Ok(()), |member| fetched.read_into(member, &mut values[bounds[0] as usize..bounds[1] as usize]))?;
    }
    let nulls =
        members.iter().any(Option::is_none).then(|| members.iter().map(Option::is_some).collect::<NullBuffer>());
    Ok(Arc::new(BinaryArray::try_new(offsets, values.freeze(len), nulls)?))
}

fn read_typed(records: &[Record], wanted: &Wanted, fetched: &Fetched) -> Result<ArrayRef> {
    let mut contents = Vec::with_capacity(records.len());
    for record in records {
        let own = record.member(wanted.suffix).map(|member| wanted.column.inflated(fetched.contents(member)?));
        contents.push(own.transpose().map_err(|error| record.locate(error))?);
    }
    wanted.column.decode([wanted.own, wanted.field], records, &contents)
}

impl FileReader for ShardFile {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// A member is sized as it is stored in the shard, unless its column's type has a fixed size.
    fn sections(&self, wanted: &Schema) -> Vec<Section> {
        let has_keys = wanted.fields().find(KEY).is_some();
        let columns = self.wanted(wanted);
        let fixed: Vec<Option<u64>> = columns.iter().map(|wanted| fixed_bytes(wanted.field.data_type())).collect();
        let size = |section: &IndexSection| {
            let rows = section.rows.end - section.rows.start;
            let of_column = |(Wanted { column, suffix, .. }, fixed): (&Wanted, &Option<u64>)| {
                let stored = suffix.map_or(0, |suffix| section.member_bytes[suffix]);
                let growth = if column.is_gzip { GZIP_RATIO } else { 1 };
                fixed.map_or(rows * OFFSET_BYTES + stored * growth, |each| rows.saturating_mul(each))
            };
            let of_keys = if has_keys { rows * OFFSET_BYTES + section.key_bytes } else { 0 };
            Section { rows, bytes: columns.iter().zip(&fixed).map(of_column).fold(of_keys, u64::saturating_add) }
        };
        self.shard.index.sections.iter().map(size).collect()
    }

    fn reads_single_rows(&self) -> bool {
        true
    }

    fn read(&self, section: usize, rows: &[Range<usize>], wanted: &Schema, arena: &Arena) -> Result<Vec<RecordBatch>> {
        let chunk = self.read_rows(section, rows, wanted, arena);
        // A change during the read may have gone unnoticed, or may have caused the error.
        self.shard.members.check_unchanged().and(chunk).map(|chunk| vec![chunk])
    }

    fn downloads(
        &self,
        section: usize,
        rows: &[Range<usize>],
        wanted: &Schema,
        max_bytes: u64,
    ) -> Result<Option<Vec<Download>>> {
        if self.shard.index.is_decompressed {
            return Ok(Some(vec![Download { rows: rows.to_vec(), ranges: Vec::new() }]));
        }
        let section = &self.shard.index.sections[section];
        let bytes = self.shard.records(section)?;
        let records = Record::of_rows(section, &bytes, rows)?;
        let columns = self.wanted(wanted);
        check_sizes(&records, &columns)?;
        let access = self.shard.members.open()?;
        let total: u64 = members_of(&records, &columns).map(|(_, member)| member.size).sum();
        let download = |records: &[Record]| {
            let within = |record: &Record| (record.row - section.rows.start) as usize;
            let runs = records.chunk_by(|a, b| a.row + 1 == b.row);
            let rows = runs.map(|run| within(&run[0])..within(&run[0]) + run.len()).collect();
            Download { rows, ranges: ranges_of(members_of(records, &columns), &access) }
        };
        let count = total.div_ceil(max_bytes.max(1)).max(1) as usize;
        Ok(Some(records.chunks(records.len().div_ceil(count).max(1)).map(download).collect()))
    }

    fn fingerprint(&self) -> u64 {
        self.shard.index.fingerprint
    }
}
