//! Seeded tables of lists, and Parquet files of them.

use std::sync::Arc;

use arrow::buffer::OffsetBuffer;
use arrow_array::{ArrayRef, Float32Array, Int32Array, ListArray, RecordBatch};
use arrow_schema::Field;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use tempfile::NamedTempFile;

const VALUES: usize = 16 << 20;
const ROW_GROUPS: usize = 16;

/// Lists of 8 to 400 token ids, which get a dictionary.
pub fn tokens() -> RecordBatch {
    lists(8..400, Int32Array::from_iter_values(uniform().map(|share| 50_000f64.powf(share) as i32)))
}

/// Lists of 80 to 2,000 floats, which are stored plain.
pub fn series() -> RecordBatch {
    lists(80..2000, Float32Array::from_iter_values(uniform().map(|share| share as f32)))
}

/// Lists of up to 20 small ids, a tenth of them null.
pub fn events() -> RecordBatch {
    lists(0..20, Int32Array::from_iter(uniform().map(|share| (share > 0.1).then_some((share * 500.0) as i32))))
}

pub fn write(table: &RecordBatch) -> NamedTempFile {
    let file = tempfile::Builder::new().suffix(".parquet").tempfile().unwrap();
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = ArrowWriter::try_new(file.as_file(), table.schema(), Some(properties)).unwrap();
    let rows = table.num_rows().div_ceil(ROW_GROUPS);
    for first in (0..table.num_rows()).step_by(rows) {
        writer.write(&table.slice(first, rows.min(table.num_rows() - first))).unwrap();
        writer.flush().unwrap();
    }
    writer.close().unwrap();
    file
}

fn lists(lengths: std::ops::Range<usize>, values: impl arrow_array::Array + 'static) -> RecordBatch {
    let drawn = uniform().map(|share| lengths.start + (share * lengths.len() as f64) as usize);
    let fitting = drawn.scan(VALUES, |left, length| left.checked_sub(length).map(|rest| (*left = rest, length).1));
    let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    let list = ListArray::new(item, OffsetBuffer::from_lengths(fitting), Arc::new(values), None);
    RecordBatch::try_from_iter([("x", Arc::new(list) as ArrayRef)]).unwrap()
}

fn uniform() -> impl Iterator<Item = f64> {
    (0..VALUES as u64).map(|index| twox_hash::XxHash64::oneshot(0, &index.to_le_bytes()) as f64 / u64::MAX as f64)
}
