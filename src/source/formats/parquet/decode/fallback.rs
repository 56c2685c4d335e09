//! The fallback decoder, which passes other types and encodings to the `parquet` crate.
//!
//! The crate sees only validated, decompressed values, as a flat column with no nulls.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::new_null_array;
use arrow::buffer::NullBuffer;
use arrow_array::{ArrayRef, UInt32Array};
use arrow_schema::{DataType, Field, IntervalUnit, TimeUnit};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::basic::{Encoding, Repetition, Type as Physical};
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::Result as CrateResult;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::schema::types::{ColumnDescriptor, SchemaDescriptor, Type};

use super::intervals::intervals;
use super::plain::{check_nothing_truncated, int96_parts};
use super::values::{ValueDecoder, ValuesPage};
use super::{delta, kernels};
use crate::error::{Result, bail};
use crate::memory::Block;
use crate::panics::catch_decoder_panic;
use crate::source::formats::parquet::errors::{damaged, too_short};
use crate::source::formats::parquet::page::{ColumnChunk, PageBody};

/// Collects pages, and decodes them at the end.
pub struct Fallback<'a> {
    chunk: &'a ColumnChunk<'a>,
    pages: Vec<Page>,
    /// The number of values in `pages`.
    count: usize,
    wanted: Vec<Range<usize>>,
}

impl<'a> Fallback<'a> {
    pub fn new(chunk: &'a ColumnChunk<'a>) -> Self {
        Self { chunk, pages: Vec::new(), count: 0, wanted: Vec::new() }
    }

    /// Decodes the wanted values, of which there is at least one. Returns None if they overflow the offsets.
    pub fn decode(self) -> Result<Option<ArrayRef>> {
        let data_type = &self.chunk.leaf.data_type;
        let len = self.wanted.iter().map(Range::len).sum();
        let has_months = *data_type == DataType::Interval(IntervalUnit::MonthDayNano);
        let decode = || {
            let schema = Arc::new(flat_schema(self.chunk.metadata.column_descr(), has_months)?);
            let hint = vec![Field::new(NAME, data_type.clone(), false)].into();
            let levels = parquet_to_arrow_field_levels(&schema, ProjectionMask::all(), Some(&hint))?;
            let metadata = ParquetMetaData::new(FileMetaData::new(1, 0, None, None, schema, None), Vec::new());
            let column = FlatColumn { pages: Cell::new(self.pages), count: self.count, metadata };
            let selection =
                (len < self.count).then(|| RowSelection::from_consecutive_ranges(self.wanted.into_iter(), self.count));
            ParquetRecordBatchReader::try_new_with_row_groups(&levels, &column, len, selection)?.next().transpose()
        };
        match catch_decoder_panic(|| Ok(decode()))? {
            Ok(Some(batch)) if batch.num_rows() == len && has_months => Ok(Some(intervals(batch.column(0)))),
            Ok(Some(batch)) if batch.num_rows() == len => as_type(batch.column(0), data_type).map(Some),
            Ok(_) => Err(too_short()),
            Err(error) if error.to_string().contains("index overflow") => Ok(None),
            Err(error) => Err(damaged(error)),
        }
    }

    /// Returns an error if `plain` has INT96 times that the `parquet` crate would truncate or overflow.
    fn check_times(&self, plain: &[u8]) -> Result<()> {
        /// The Julian days that fit entirely in 64-bit nanoseconds.
        const DAYS_IN_NANOS: Range<i32> = 2_333_837..2_547_339;
        if self.chunk.metadata.column_type() != Physical::INT96 {
            return Ok(());
        }
        let mut times = plain.as_chunks().0.iter().copied().map(int96_parts);
        let DataType::Timestamp(TimeUnit::Nanosecond, _) = self.chunk.leaf.data_type else {
            let may_truncate = self.chunk.leaf.has_declared_unit;
            return check_nothing_truncated(!may_truncate && times.any(|(nanos, _)| nanos % 1000 != 0));
        };
        if times.any(|(_, day)| !DAYS_IN_NANOS.contains(&day)) {
            bail!(
                Value,
                "a time is outside the years 1677 to 2262, the range of nanosecond timestamps; declare datetime64[us]"
            );
        }
        Ok(())
    }
}

/// The `parquet` crate replaces the time zone with UTC when it changes the unit.
fn as_type(values: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    match (values.data_type(), data_type) {
        (found, _) if found == data_type => Ok(values.clone()),
        (DataType::Timestamp(..), DataType::Timestamp(..)) => Ok(arrow::compute::cast(values, data_type)?),
        (found, _) => Err(damaged(format_args!("expected values of {data_type}, found {found}"))),
    }
}

impl ValueDecoder for Fallback<'_> {
    fn set_dictionary(&mut self, count: usize, body: &mut PageBody) -> Result<()> {
        let buf = rest_of(body)?;
        let num_values = count as u32;
        self.check_times(&buf)?;
        self.pages.push(Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false });
        Ok(())
    }

    fn append(&mut self, page: ValuesPage) -> Result<()> {
        let buf = rest_of(page.body)?;
        if page.encoding == Encoding::PLAIN {
            self.check_times(&buf)?;
        }
        delta::check_counts(&buf, page.encoding, page.count)?;
        self.pages.push(Page::DataPage {
            buf,
            num_values: page.count as u32,
            encoding: page.encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        });
        self.wanted.extend(page.wanted.iter().map(|run| self.count + run.start..self.count + run.end));
        self.count += page.count;
        Ok(())
    }

    fn finish(self: Box<Self>, slots: usize, nulls: Option<NullBuffer>) -> Result<Option<ArrayRef>> {
        let data_type = &self.chunk.leaf.data_type;
        if self.wanted.is_empty() || *data_type == DataType::Null {
            return Ok(Some(new_null_array(data_type, slots)));
        }
        self.decode()?.map(|dense| spread(dense, nulls)).transpose()
    }
}

/// Moves `dense` values to the valid positions.
fn spread(dense: ArrayRef, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    let Some(nulls) = nulls else { return Ok(dense) };
    let mut indices: Vec<u32> = (0..nulls.len() as u32).collect();
    kernels::spread(&mut indices, nulls.inner());
    catch_decoder_panic(|| {
        arrow::compute::take(&dense, &UInt32Array::new(indices.into(), Some(nulls)), None).map_err(damaged)
    })
}

fn rest_of(body: &mut PageBody) -> Result<Bytes> {
    let mut block = Block::recycled(body.remaining())?;
    body.read_into(&mut block)?;
    Ok(block.freeze().into())
}

const NAME: &str = "values";

/// The schema of one required column with the type of `column`, or only its physical type if `as_bytes`.
fn flat_schema(column: &ColumnDescriptor, as_bytes: bool) -> CrateResult<SchemaDescriptor> {
    let mut leaf = Type::primitive_type_builder(NAME, column.physical_type())
        .with_repetition(Repetition::REQUIRED)
        .with_length(column.type_length());
    if !as_bytes {
        leaf = leaf
            .with_logical_type(column.logical_type_ref().cloned())
            .with_converted_type(column.converted_type())
            .with_precision(column.type_precision())
            .with_scale(column.type_scale());
    }
    let root = Type::group_type_builder("root").with_fields(vec![Arc::new(leaf.build()?)]);
    Ok(SchemaDescriptor::new(Arc::new(root.build()?)))
}

struct FlatColumn {
    pages: Cell<Vec<Page>>,
    count: usize,
    metadata: ParquetMetaData,
}

impl RowGroups for FlatColumn {
    fn num_rows(&self) -> usize {
        self.count
    }

    fn column_chunks(&self, _: usize) -> CrateResult<Box<dyn PageIterator>> {
        Ok(Box::new(OneChunk(Some(BufferedPages(self.pages.take().into_iter())))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::empty())
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.metadata
    }
}

struct OneChunk(Option<BufferedPages>);

impl Iterator for OneChunk {
    type Item = CrateResult<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(Ok(Box::new(self.0.take()?)))
    }
}

impl PageIterator for OneChunk {}

struct BufferedPages(std::vec::IntoIter<Page>);

impl Iterator for BufferedPages {
    type Item = CrateResult<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next().map(Ok)
    }
}

impl PageReader for BufferedPages {
    fn get_next_page(&mut self) -> CrateResult<Option<Page>> {
        Ok(self.0.next())
    }

    fn peek_next_page(&mut self) -> CrateResult<Option<PageMetadata>> {
        Ok(self.0.as_slice().first().map(|page| {
            let count = page.is_data_page().then_some(page.num_values() as usize);
            PageMetadata { num_rows: count, num_levels: count, is_dict: page.is_dictionary_page() }
        }))
    }

    fn skip_next_page(&mut self) -> CrateResult<()> {
        self.0.next();
        Ok(())
    }
}
