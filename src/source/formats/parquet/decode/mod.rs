//! Decodes the wanted rows of one column chunk.

mod booleans;
mod delta;
mod fallback;
mod indices;
mod intervals;
mod kernels;
mod keys;
mod numbers;
mod plain;
mod shape;
mod strings;
mod values;

use std::ops::Range;

use arrow_array::ArrayRef;
use arrow_schema::DataType;
use parquet::basic::Encoding;

use self::booleans::Booleans;
use self::fallback::Fallback;
use self::keys::Keys;
pub use self::shape::Shape;
use self::shape::{PageMasks, Shapes};
use self::values::{ValueDecoder, ValuesPage};
use super::bits::Mask;
use super::page::{ColumnChunk, PageHeader, PageKind, PageLocation, Pages, wrong_rows};
use super::source::RangeReader;
use crate::error::Result;
use crate::memory::Arena;

/// Arrow's offsets have 32 bits.
const MAX_SLOTS: usize = i32::MAX as usize;

/// A leaf's values, and the shape of each field above it.
pub struct Decoded {
    pub shapes: Vec<Shape>,
    pub values: ArrayRef,
}

/// Decodes `rows` from the pages at `locations`. Without those, `rows` must be all rows, and every page is decoded.
///
/// Returns None if the values overflow one array.
pub fn decode<'a>(
    chunk: &'a ColumnChunk<'a>,
    reader: RangeReader<'a>,
    rows: &[Range<usize>],
    locations: Option<&[&PageLocation]>,
    arena: &'a Arena,
) -> Result<Option<Decoded>> {
    let mut pages = Pages::new(chunk, reader)?;
    let row_count = rows.iter().map(Range::len).sum();
    let entries = match locations {
        _ if chunk.leaf.lists() == 0 => row_count,
        Some(locations) => {
            locations.iter().map(|location| count_entries(&mut pages, location, rows)).sum::<Result<_>>()?
        }
        None => chunk.entries(),
    };
    // If every list has a fixed size, null lists take slots too.
    let mut lists = chunk.leaf.layers.iter().filter(|layer| layer.is_list);
    let slots =
        lists.try_fold(row_count, |slots, list| Some(slots.saturating_mul(list.fixed_size?))).unwrap_or(0).max(entries);
    if slots > MAX_SLOTS {
        return Ok(None);
    }
    let values: Box<dyn ValueDecoder> = match numbers::decoder(chunk, slots, arena)? {
        Some(numbers) => numbers,
        None if chunk.leaf.data_type == DataType::Boolean => Box::new(Booleans::new()),
        None => match strings::decoder(chunk) {
            Some(strings) if chunk.keeps_dictionary => Box::new(Keys::new(strings, slots)?),
            Some(strings) => strings,
            None => Box::new(Fallback::new(chunk)),
        },
    };
    let mut decoder =
        Decoder { chunk, rows, shapes: Shapes::new(chunk.leaf, row_count), values, has_dictionary: false };
    match locations {
        None => chunk.walk(&mut pages, |pages, _, header, before| decoder.page(pages, header, before, None))?,
        Some(locations) => {
            for location in locations {
                let header = header_at(&mut pages, location)?;
                decoder.page(&mut pages, &header, location.rows.start, Some(location))?;
            }
        }
    }
    let Some(mut shapes) = decoder.shapes.finish()? else { return Ok(None) };
    let leaf = shapes.pop().expect("a leaf is a layer");
    Ok(decoder.values.finish(leaf.len, leaf.nulls)?.map(|values| Decoded { shapes, values }))
}

/// The entries of the chunk's dictionary, if it has one.
pub fn dictionary(chunk: &ColumnChunk, reader: RangeReader) -> Result<Option<ArrayRef>> {
    let mut pages = Pages::new(chunk, reader)?;
    let PageHeader { kind: PageKind::Dictionary, entries: count @ 1.., .. } = pages.header(chunk.byte_range.start)?
    else {
        return Ok(None);
    };
    let body = &mut pages.dictionary()?.1;
    let mut fallback = Fallback::new(chunk);
    fallback.append(ValuesPage {
        body,
        encoding: Encoding::PLAIN,
        count,
        wanted: std::slice::from_ref(&(0..count)),
    })?;
    fallback.decode()
}

struct Decoder<'a, 'r> {
    chunk: &'a ColumnChunk<'a>,
    rows: &'r [Range<usize>],
    shapes: Shapes<'a>,
    values: Box<dyn ValueDecoder + 'a>,
    has_dictionary: bool,
}

impl Decoder<'_, '_> {
    /// Decodes the wanted rows of a page that follows `before` rows, and returns the number of rows that start in it.
    fn page(
        &mut self,
        pages: &mut Pages,
        header: &PageHeader,
        before: usize,
        location: Option<&PageLocation>,
    ) -> Result<usize> {
        if header.uses_dictionary() && !std::mem::replace(&mut self.has_dictionary, true) {
            let (dictionary, mut body) = pages.dictionary()?;
            self.values.set_dictionary(dictionary.entries, &mut body)?;
        }
        let mut page = pages.data(header, location)?;
        let masks = PageMasks::new(self.chunk.leaf, &page.repetition, &page.definition, header.entries)?;
        let starts = masks.row_starts();
        let values = masks.values();
        let rows = before..before + starts.count(0..header.entries);
        let continues = !starts.get(0);
        if continues && before == 0
            || location.is_some_and(|location| location.rows != rows || location.continues != continues)
        {
            return Err(wrong_rows());
        }
        let mut wanted = Vec::new();
        let mut skipped_to = 0;
        let mut count = 0;
        for entries in entries_of(self.rows, &rows, starts, header.entries) {
            let first = count + values.count(skipped_to..entries.start);
            skipped_to = entries.end;
            count = first + values.count(entries.clone());
            wanted.extend((first < count).then_some(first..count));
            self.shapes.append(&masks, entries);
        }
        count += values.count(skipped_to..header.entries);
        if !wanted.is_empty() {
            self.values.append(ValuesPage {
                body: &mut page.values,
                encoding: header.encoding,
                count,
                wanted: &wanted,
            })?;
        }
        if skipped_to == header.entries && wanted.last().map_or(0, |run| run.end) == count {
            // Reading to the end makes the codec verify the page's length and checksum.
            page.values.skip(page.values.remaining())?;
        }
        Ok(rows.len())
    }
}

fn header_at(pages: &mut Pages, location: &PageLocation) -> Result<PageHeader> {
    Some(pages.header(location.byte_range.start)?).filter(PageHeader::has_entries).ok_or_else(wrong_rows)
}

/// Counts the entries of a page that belong to `rows`, so that exactly enough memory is allocated.
fn count_entries(pages: &mut Pages, location: &PageLocation, rows: &[Range<usize>]) -> Result<usize> {
    let header = header_at(pages, location)?;
    let first = location.rows.start - usize::from(location.continues);
    let range = rows.get(rows.partition_point(|range| range.end <= first));
    if range.is_some_and(|range| range.start <= first && location.rows.end <= range.end) {
        return Ok(header.entries);
    }
    Ok(entries_of(rows, &location.rows, &pages.row_starts(&header)?, header.entries).iter().map(Range::len).sum())
}

/// The runs of a page's `entries` that belong to the `wanted` rows. `rows` start in this page, at the entries `starts`.
fn entries_of(wanted: &[Range<usize>], rows: &Range<usize>, starts: &Mask, entries: usize) -> Vec<Range<usize>> {
    // The next row to start is `row`, at or after entry `at`.
    let mut row = rows.start;
    let mut at = 0;
    let mut first_entry = |of: usize| {
        if of >= rows.end {
            at = entries;
        } else if of >= row {
            (at, row) = (starts.find(at..entries, of - row), of);
        }
        at
    };
    let near = &wanted[wanted.partition_point(|range| range.end < rows.start)..];
    let runs = near.iter().take_while(|range| range.start < rows.end);
    runs.map(|range| first_entry(range.start)..first_entry(range.end)).filter(|run| !run.is_empty()).collect()
}
