//! Maps the rows of a column chunk to its pages.

use std::ops::Range;

use super::predictor::PagePredictor;
use super::{BlockOffsets, ColumnChunk, HEADER_GUESS, PageHeader, Pages, wrong_rows};
use crate::error::Result;
use crate::source::formats::parquet::source::{MIN_READ_AHEAD, RangeReader};
use crate::source::formats::parquet::thrift::{Parsed, STRUCT, Thrift, ThriftError, require};
use crate::source::rows::reader::RequestLimit;

/// A non-empty data page.
pub struct PageLocation {
    /// The page's byte range, including its header.
    pub byte_range: Range<u64>,
    /// The rows that start in the page.
    pub rows: Range<usize>,
    /// Whether the page begins with the rest of the previous row.
    pub continues: bool,
    /// Set if the page was located by scanning, and not from an offset index.
    pub header: Option<PageHeader>,
    pub(super) block_offsets: BlockOffsets,
}

pub struct PageTable(Box<[PageLocation]>);

/// A chunk this small is fetched whole for scanning, which takes one request.
const SMALL_CHUNK_BYTES: u64 = 32 << 10;

impl PageTable {
    /// The byte ranges that [`Self::build`] is certain to read.
    pub fn needs(chunk: &ColumnChunk, file_size: u64) -> Vec<Range<u64>> {
        let Range { start, end } = chunk.byte_range;
        let first_data = (chunk.metadata.data_page_offset() as u64).clamp(start, end);
        match offset_index(chunk, file_size) {
            Some(index) => vec![index],
            None if end - start <= SMALL_CHUNK_BYTES => vec![chunk.byte_range.clone()],
            None => [start, first_data].map(|page| page..end.min(page + MIN_READ_AHEAD)).into(),
        }
    }

    /// With a `limit`, the predicted starts of pages are prefetched.
    pub fn build<'a>(
        chunk: &'a ColumnChunk<'a>,
        mut reader: RangeReader<'a>,
        file_size: u64,
        limit: Option<RequestLimit>,
    ) -> Result<Self> {
        if let Some(range) = offset_index(chunk, file_size) {
            // The index is only an optimisation, so an invalid one is ignored.
            if let Ok(table) = Self::from_offset_index(chunk, &reader.read(range)?) {
                return Ok(table);
            }
        }
        let mut locations = Vec::new();
        let mut predictor = limit.map(|limit| PagePredictor::new(limit, chunk.byte_range.end));
        reader.stop_at(chunk.byte_range.end);
        chunk.walk(&mut Pages::new(chunk, reader)?, |pages, byte_range, header, before| {
            let starts = pages.row_starts(header)?;
            let rows = before..before + starts.count(0..header.entries);
            let continues = !starts.get(0);
            if continues && before == 0 {
                return Err(wrong_rows());
            }
            if let Some(predictor) = &mut predictor {
                predictor.follow(&byte_range, pages.input.reader())?;
            }
            locations.push(PageLocation {
                byte_range,
                rows: rows.clone(),
                continues,
                header: Some(header.clone()),
                block_offsets: BlockOffsets::default(),
            });
            Ok(rows.len())
        })?;
        Ok(Self(locations.into()))
    }

    fn from_offset_index(chunk: &ColumnChunk, bytes: &[u8]) -> Parsed<Self> {
        const PAGE_LOCATIONS: i16 = 1;
        let mut locations: Vec<PageLocation> = Vec::new();
        Thrift::new(bytes).fields(STRUCT, |thrift, id, wire| {
            if id != PAGE_LOCATIONS {
                return thrift.skip(wire);
            }
            let (len, item) = thrift.list(wire)?;
            for _ in 0..len {
                let mut location = [None; 3];
                thrift.fields(item, |thrift, id, wire| match id {
                    1..=3 => thrift.count(wire).map(|value| location[id as usize - 1] = Some(value)),
                    _ => thrift.skip(wire),
                })?;
                let [Some(offset), Some(size), Some(first_row)] = location else { return Err(ThriftError::Malformed) };
                let byte_range = offset as u64..offset as u64 + size as u64;
                match locations.last_mut() {
                    Some(last) => {
                        require(last.byte_range.end == byte_range.start).map(|()| last.rows.end = first_row)?
                    }
                    None => require(first_row == 0 && byte_range.start >= chunk.byte_range.start)?,
                }
                locations.push(PageLocation {
                    byte_range,
                    rows: first_row..chunk.rows,
                    continues: false,
                    header: None,
                    block_offsets: BlockOffsets::default(),
                });
            }
            Ok(())
        })?;
        require(locations.last().is_some_and(|last| last.byte_range.end <= chunk.byte_range.end))?;
        require(locations.iter().all(|page| (1..=i32::MAX as usize).contains(&page.rows.len())))?;
        Ok(Self(locations.into()))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The pages that contain any of `rows`, which are sorted and disjoint.
    pub fn find(&self, rows: &[Range<usize>]) -> Vec<&PageLocation> {
        let mut found = Vec::new();
        let mut rest = &self.0[..];
        for range in rows {
            rest = &rest[rest.partition_point(|page| page.rows.end <= range.start)..];
            let (within, after) =
                rest.split_at(rest.partition_point(|page| page.rows.start - usize::from(page.continues) < range.end));
            found.extend(within);
            rest = after;
        }
        found
    }

    /// The byte ranges that decoding `locations` may read.
    pub fn byte_ranges(&self, chunk: &ColumnChunk, locations: &[&PageLocation]) -> Vec<Range<u64>> {
        let dictionary = locations
            .iter()
            .any(|page| page.header.as_ref().is_none_or(PageHeader::uses_dictionary))
            .then(|| chunk.byte_range.start..self.0[0].byte_range.start);
        // A header is read before its length is known, so the read may extend past a small page.
        let with_slack = |page: Range<u64>| page.start..chunk.byte_range.end.min(page.end + 4 * HEADER_GUESS as u64);
        let pages = dictionary.into_iter().chain(locations.iter().map(|page| page.byte_range.clone()));
        pages.filter(|page| !page.is_empty()).map(with_slack).collect()
    }
}

fn offset_index(chunk: &ColumnChunk, file_size: u64) -> Option<Range<u64>> {
    let start = u64::try_from(chunk.metadata.offset_index_offset()?).ok()?;
    let end = start + u64::try_from(chunk.metadata.offset_index_length()?).ok()?;
    (end <= file_size).then_some(start..end)
}
