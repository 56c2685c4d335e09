//! Writes and reads a row group's floats as plain pages, with one copy.
//!
//! A saved column of floats has a fixed shape and no null, so every row has the same levels. The `parquet` crate would
//! encode and decode them value by value, which costs several times as much as the values. It handles the other types.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayData, AsArray, make_array};
use arrow::buffer::{Buffer, MutableBuffer};
use arrow_array::{Array, ArrayRef, FixedSizeListArray, RecordBatch, StructArray};
use arrow_schema::DataType;
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::arrow::arrow_writer::{ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::Encoding;
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

const PAGE_BYTES: usize = 256 << 10;

/// A leaf of floats, under lists of these sizes.
struct Floats {
    values: Buffer,
    width: usize,
    sizes: Vec<usize>,
}

fn float_width(data_type: &DataType) -> Option<usize> {
    let is_plain = matches!(data_type, DataType::Float32 | DataType::Float64) && cfg!(target_endian = "little");
    data_type.primitive_width().filter(|_| is_plain)
}

/// Appends each leaf of `array`, whose floats have no nulls. A leaf that is not of floats becomes None.
fn push_leaves(array: &ArrayRef, sizes: &[usize], leaves: &mut Vec<Option<Floats>>) {
    if let Some(fields) = array.as_struct_opt() {
        return fields.columns().iter().for_each(|field| push_leaves(field, sizes, leaves));
    }
    if let Some(lists) = array.as_fixed_size_list_opt() {
        return push_leaves(lists.values(), &[sizes, &[lists.value_length() as usize]].concat(), leaves);
    }
    // A page's size has 32 bits.
    let fits = |width: &usize| (1..1 << 30).contains(&(sizes.iter().product::<usize>() * width));
    leaves.push(float_width(array.data_type()).filter(fits).map(|width| {
        let data = array.to_data();
        let values = data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width);
        Floats { values, width, sizes: sizes.to_vec() }
    }));
}

/// Writes `batch`, which has rows and nulls only in times, as one row group.
pub(super) fn write_group(
    file: &mut SerializedFileWriter<impl Write + Send>,
    factory: &ArrowRowGroupWriterFactory,
    batch: &RecordBatch,
) -> Result<()> {
    let writers = factory.create_column_writers(file.flushed_row_groups().len())?;
    let mut columns = writers.into_iter().zip(file.schema_descr().columns().to_vec());
    let mut group = file.next_row_group()?;
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let mut leaves = Vec::new();
        push_leaves(array, &[], &mut leaves);
        let general = if leaves.iter().all(Option::is_some) { Vec::new() } else { compute_leaves(field, array)? };
        for (position, (leaf, (mut writer, column))) in leaves.into_iter().zip(&mut columns).enumerate() {
            if let Some(floats) = leaf {
                let (pages, written) = floats.encode(column)?;
                group.append_column(&pages, written)?;
            } else {
                writer.write(&general[position])?;
                writer.close()?.append_to_row_group(&mut group)?;
            }
        }
    }
    group.close().map(drop)
}

impl Floats {
    fn encode(&self, column: ColumnDescPtr) -> Result<(Bytes, ColumnCloseResult)> {
        let row_bytes = self.sizes.iter().product::<usize>() * self.width;
        let repetitions = self.repetitions_of_eight_rows();
        let mut sink = TrackedWrite::new(Vec::with_capacity(self.values.len() + self.values.len() / 8));
        let mut pages = SerializedPageWriter::new(&mut sink);
        for values in self.values.chunks(PAGE_BYTES.next_multiple_of(row_bytes)) {
            let count = values.len() / self.width;
            let mut page = Vec::with_capacity(values.len() + count / 2 + 32);
            if column.max_rep_level() > 0 {
                let mut packed = repetitions.repeat((values.len() / row_bytes).div_ceil(8));
                packed.truncate(count.div_ceil(8) * self.repetition_bits());
                push_levels(&mut page, count.div_ceil(8) << 1 | 1, &packed);
            }
            if column.max_def_level() > 0 {
                push_levels(&mut page, count << 1, &[column.max_def_level() as u8]);
            }
            page.extend_from_slice(values);
            let size = page.len();
            let page = Page::DataPage {
                buf: page.into(),
                num_values: count as u32,
                encoding: Encoding::PLAIN,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            };
            pages.write_page(CompressedPage::new(page, size))?;
        }
        let bytes = Bytes::from(sink.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(column)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE])
            .set_num_values((self.values.len() / self.width) as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(bytes.len() as i64)
            .set_data_page_offset(0)
            .build()?;
        let written = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: (self.values.len() / row_bytes) as u64,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        Ok((bytes, written))
    }

    fn repetition_bits(&self) -> usize {
        (usize::BITS - self.sizes.len().leading_zeros()) as usize
    }

    /// The bit-packed repetition levels of eight rows, which fill whole bytes.
    /// A level counts the lists that a value continues.
    fn repetitions_of_eight_rows(&self) -> Vec<u8> {
        let spans: Vec<usize> = (0..self.sizes.len()).map(|axis| self.sizes[axis..].iter().product()).collect();
        let bits = self.repetition_bits();
        let per_row = self.sizes.iter().product::<usize>();
        let levels: Vec<_> =
            (0..per_row).map(|at| spans.iter().take_while(|&&span| at % span != 0).count() as u8).collect();
        let pack = |eight: &[u8]| eight.iter().rev().fold(0u64, |word, &level| word << bits | u64::from(level));
        levels.repeat(8).chunks(8).flat_map(|eight| pack(eight).to_le_bytes().into_iter().take(bits)).collect()
    }
}

/// Appends one run of Parquet's hybrid RLE encoding, prefixed by its length.
fn push_levels(page: &mut Vec<u8>, mut header: usize, run: &[u8]) {
    let mut varint = Vec::new();
    while header >= 0x80 {
        varint.push(header as u8 | 0x80);
        header >>= 7;
    }
    varint.push(header as u8);
    page.extend(((varint.len() + run.len()) as u32).to_le_bytes());
    page.extend(varint);
    page.extend_from_slice(run);
}

/// Reads one row group, in any encoding.
pub(super) fn read_group(file: &Arc<File>, metadata: &ArrowReaderMetadata, group: usize) -> Result<RecordBatch> {
    let stored = metadata.metadata().row_group(group);
    let rows = usize::try_from(stored.num_rows())?;
    let mut columns = Vec::new();
    for (root, field) in metadata.schema().fields().iter().enumerate() {
        let is_own = |(leaf, _): &(usize, _)| stored.schema_descr().get_column_root_idx(*leaf) == root;
        let mut chunks = stored.columns().iter().enumerate().filter(is_own).map(|(_, chunk)| chunk);
        let mut next_leaf = |width, count| read_floats(file, chunks.next()?, rows, width, count);
        columns.push(assemble(field.data_type(), rows, &mut next_leaf));
    }
    let others = (0..columns.len()).filter(|&root| columns[root].is_none());
    let mut general = Vec::new().into_iter();
    if columns.contains(&None) {
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(file.try_clone()?, metadata.clone())
            .with_projection(ProjectionMask::roots(stored.schema_descr(), others))
            .with_row_groups(vec![group])
            .with_batch_size(rows);
        let batch = reader.build()?.next().ok_or_else(|| ParquetError::General("a row group is empty".into()))??;
        general = batch.columns().to_vec().into_iter();
    }
    let columns = columns.into_iter().filter_map(|column| column.or_else(|| general.next()));
    Ok(RecordBatch::try_new(metadata.schema().clone(), columns.collect())?)
}

/// An array of `len` items, if all its leaves are floats. `next_leaf` takes a leaf's width and count, and reads it.
fn assemble(
    data_type: &DataType,
    len: usize,
    next_leaf: &mut dyn FnMut(usize, usize) -> Option<Buffer>,
) -> Option<ArrayRef> {
    Some(match data_type {
        DataType::Struct(fields) => {
            let children = fields.iter().map(|field| assemble(field.data_type(), len, next_leaf));
            Arc::new(StructArray::try_new(fields.clone(), children.collect::<Option<_>>()?, None).ok()?)
        }
        DataType::FixedSizeList(item, size @ 1..) => {
            let items = assemble(item.data_type(), len.checked_mul(*size as usize)?, next_leaf)?;
            Arc::new(FixedSizeListArray::try_new(item.clone(), *size, items, None).ok()?)
        }
        _ => {
            let values = next_leaf(float_width(data_type)?, len)?;
            make_array(ArrayData::builder(data_type.clone()).len(len).add_buffer(values).build().ok()?)
        }
    })
}

/// None unless the chunk has plain pages with `count` values in all, and so no null.
fn read_floats(
    file: &Arc<File>,
    chunk: &ColumnChunkMetaData,
    rows: usize,
    width: usize,
    count: usize,
) -> Option<Buffer> {
    let bytes =
        count.checked_mul(width).filter(|&bytes| file.metadata().is_ok_and(|file| bytes as u64 <= file.len()))?;
    let column = chunk.column_descr();
    let mut values = MutableBuffer::new(bytes);
    for page in SerializedPageReader::new(file.clone(), chunk, rows, None).ok()? {
        let Page::DataPage { buf, num_values, encoding: Encoding::PLAIN, .. } = page.ok()? else { return None };
        let mut rest = &buf[..];
        for _ in [column.max_rep_level(), column.max_def_level()].into_iter().filter(|&level| level > 0) {
            let (length, levels) = rest.split_first_chunk()?;
            rest = levels.get(u32::from_le_bytes(*length) as usize..)?;
        }
        (rest.len() == num_values as usize * width).then(|| values.extend_from_slice(rest))?;
    }
    (values.len() == bytes).then(|| values.into())
}
