//! Reading some rows costs about their share of the file.

use arrow::buffer::OffsetBuffer;
use arrow_array::{ArrayRef, Int32Array, Int64Array, ListArray};
use arrow_schema::{DataType, Field};
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};

use super::*;
use crate::random::Random;

const ROWS: usize = 4000;

/// 8 MB of tokens that do not compress.
fn tokens() -> RecordBatch {
    let random = &mut Random(0);
    let offsets = OffsetBuffer::<i32>::from_lengths((0..ROWS).map(|_| random.below(1000) as usize));
    let values = Int32Array::from_iter_values((0..offsets[ROWS]).map(|_| random.next() as i32));
    let lists = ListArray::new(Arc::new(Field::new("item", DataType::Int32, true)), offsets, Arc::new(values), None);
    let ids = Int64Array::from_iter_values(0..ROWS as i64);
    RecordBatch::try_from_iter([("id", Arc::new(ids) as ArrayRef), ("tokens", Arc::new(lists))]).unwrap()
}

fn one_row_group(version: WriterVersion, has_index: bool) -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_writer_version(version)
        .set_compression(Compression::SNAPPY)
        .set_encoding(Encoding::PLAIN)
        .set_data_page_size_limit(400 << 10)
        .set_dictionary_page_size_limit(400 << 10)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(!has_index)
}

#[test]
fn only_the_pages_of_the_rows_are_fetched() {
    let batch = tokens();
    for (version, has_index) in [(WriterVersion::PARQUET_1_0, false), (WriterVersion::PARQUET_2_0, true)] {
        let blob = counted(write(&batch, one_row_group(version, has_index)));
        let file = open(blob.clone()).unwrap();
        // The share of the file, in per cent, and the round trips.
        let cost = |rows: &[Range<usize>]| {
            assert!(read(&file, 0, rows).unwrap().columns() == select(&batch, rows).columns());
            (100 * blob.fetched.swap(0, Relaxed) / blob.size(), blob.round_trips.swap(0, Relaxed))
        };
        let first = cost(&one(2000..2001));
        let again = cost(&one(2000..2001));
        assert!(first.0 - again.0 <= 6, "finding the pages took {first:?} against {again:?}");
        assert!(again.0 <= if has_index { 12 } else { 6 } && again.1 == 1, "one row took {again:?}");
        let quarter = cost(&[500..1000, 3000..3500]);
        assert!(quarter.0 <= 42 && quarter.1 == 1, "a quarter took {quarter:?}");
    }
}

#[test]
fn a_large_row_group_is_fetched_a_part_at_a_time() {
    let pages = vec![handmade::Raw::new(handmade::plain(0..1 << 18), 1 << 18); 48];
    let blob = counted(handmade::file("required int32 x;", Compression::UNCOMPRESSED, 48 << 18, &pages));
    let file = open(blob.clone()).unwrap();
    let rows: Vec<_> = (0..48).map(|page| (page << 18) + page..(page << 18) + page + 1).collect();
    let found = read(&file, 0, &rows).unwrap();
    assert_eq!(found.column(0).as_ref(), &Int32Array::from_iter_values(0..48));
    assert!(blob.largest_fetch.load(Relaxed) <= 18 << 20);
}

/// The bytes that this thread has read from files, as the kernel counts them.
#[cfg(target_os = "linux")]
fn bytes_read() -> u64 {
    let counts = std::fs::read_to_string("/proc/thread-self/io").unwrap();
    counts.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap()
}

#[test]
#[cfg(target_os = "linux")]
fn pieces_smaller_than_pages_cost_little_more_than_the_file() {
    let bytes = write(&tokens(), one_row_group(WriterVersion::PARQUET_1_0, false));
    let file = on_disk(&bytes);
    let read_pieces = || {
        let before = bytes_read();
        for start in (0..ROWS).step_by(100) {
            file.read(0, &one(start..start + 100), file.schema(), &Arena::new(0))?;
        }
        Ok(bytes_read() - before)
    };
    let times = Threads::new(Some(1)).run(read_pieces).unwrap() as f64 / bytes.len() as f64;
    assert!((1.0..1.6).contains(&times), "the file was read {times} times");
}

#[test]
#[cfg(target_os = "linux")]
fn a_huge_snappy_page_is_passed_through_only_once() {
    let random = &mut Random(0);
    let values: Vec<i32> = (0..600_000).map(|row| row / 7 % 50 + random.below(2) as i32 * row / 999).collect();
    let bytes = handmade::plain(values.clone());
    let stored = snap::raw::Encoder::new().compress_vec(&bytes).unwrap();
    let page = handmade::Raw { stored, ..handmade::Raw::new(bytes, values.len()) };
    let file = on_disk(&handmade::file("required int32 x;", Compression::SNAPPY, 600_000, &[page]));
    let cost = |rows: Range<usize>| {
        let before = bytes_read();
        let batches = file.read(0, &one(rows.clone()), file.schema(), &Arena::new(0))?;
        assert_eq!(batches[0].column(0).as_ref(), &Int32Array::from(values[rows].to_vec()));
        Result::<_>::Ok(bytes_read() - before)
    };
    let costs =
        Threads::new(Some(1)).run(|| Ok([cost(590_000..600_000)?, cost(491_520..500_000)?, cost(300_001..310_000)?]));
    let [first, second, third] = costs.unwrap();
    assert!(second.max(third) < first / 8, "{first}, {second} and {third} bytes");
}
