//! Tests that need to choose rows, or to count or change the bytes that are read.

mod arrays;
mod damage;
mod equal;
mod handmade;
mod skipping;

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::compute::concat_batches;
use arrow_array::RecordBatch;
use arrow_schema::Schema;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterPropertiesBuilder;

use super::ParquetFile;
use crate::error::Result;
use crate::memory::{Arena, Threads};
use crate::source::rows::reader::FileReader;
use crate::source::storage::blob::{Access, Blob, Remote};

/// A remote file that counts its requests.
#[derive(Default)]
struct Counted {
    bytes: Bytes,
    fetched: AtomicU64,
    round_trips: AtomicU64,
    largest_fetch: AtomicU64,
}

impl Blob for Counted {
    fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn open(&self) -> Result<Access<'_>> {
        Ok(Access::Remote(self))
    }
}

impl Remote for Counted {
    fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let len = ranges.iter().map(|range| range.end - range.start).sum();
        self.fetched.fetch_add(len, Relaxed);
        self.largest_fetch.fetch_max(len, Relaxed);
        self.round_trips.fetch_add(1, Relaxed);
        Ok(ranges.iter().map(|range| self.bytes.slice(range.start as usize..range.end as usize)).collect())
    }
}

struct OnDisk(std::fs::File);

impl Blob for OnDisk {
    fn size(&self) -> u64 {
        self.0.metadata().unwrap().len()
    }

    fn open(&self) -> Result<Access<'_>> {
        Ok(Access::Local(self.0.try_clone()?))
    }
}

fn counted(bytes: impl Into<Bytes>) -> Arc<Counted> {
    Arc::new(Counted { bytes: bytes.into(), ..Counted::default() })
}

fn on_disk(bytes: &[u8]) -> ParquetFile {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    open(Arc::new(OnDisk(file))).unwrap()
}

fn write(batch: &RecordBatch, properties: WriterPropertiesBuilder) -> Bytes {
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap().into()
}

fn read_columns(file: &ParquetFile, section: usize, rows: &[Range<usize>], wanted: &Schema) -> Result<RecordBatch> {
    let batches = Threads::shared().run(|| file.read(section, rows, wanted, &Arena::new(0)))?;
    batches.iter().flat_map(RecordBatch::columns).for_each(|column| column.to_data().validate_full().unwrap());
    Ok(concat_batches(&batches[0].schema(), &batches).unwrap())
}

fn read(file: &ParquetFile, section: usize, rows: &[Range<usize>]) -> Result<RecordBatch> {
    read_columns(file, section, rows, file.schema())
}

/// Every section of a file, whole.
fn read_all(bytes: impl Into<Bytes>) -> Result<Vec<RecordBatch>> {
    let file = open(counted(bytes))?;
    let sections = file.sections(file.schema()).into_iter().enumerate();
    sections.map(|(index, section)| read(&file, index, &one(0..section.rows as usize))).collect()
}

fn one(rows: Range<usize>) -> [Range<usize>; 1] {
    [rows]
}

fn select(batch: &RecordBatch, rows: &[Range<usize>]) -> RecordBatch {
    let slices: Vec<_> = rows.iter().map(|range| batch.slice(range.start, range.len())).collect();
    concat_batches(&batch.schema(), &slices).unwrap()
}

fn open(blob: Arc<dyn Blob>) -> Result<ParquetFile> {
    ParquetFile::open(blob, &Default::default(), &Default::default())
}
