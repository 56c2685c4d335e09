//! Checks that the decoder agrees with the `parquet` crate's reader.

use arrow::array::AsArray;
use arrow::datatypes::{Int32Type, Int64Type};
use arrow_array::*;
use arrow_schema::{DataType, Field};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Encoding;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};

use super::*;
use crate::column::prune;
use crate::random::Random;
use crate::source::conform;

/// Compares every row group, whole and in random ranges, on disk and remote.
fn assert_equal_to_stock(bytes: &Bytes, random: &mut Random, label: &str) {
    let files = [on_disk(bytes), open(counted(bytes.clone())).unwrap()];
    for (section, &group) in files[0].groups.iter().enumerate() {
        let stock = ParquetRecordBatchReaderBuilder::try_new(bytes.clone()).unwrap().with_row_groups(vec![group]);
        let expected = stock.with_batch_size(usize::MAX).build().unwrap().next().unwrap().unwrap();
        // Dictionaries and views are decoded as plain arrays.
        let expected = conform(&expected, files[0].schema()).unwrap();
        let count = expected.num_rows();
        for (turn, rows) in
            [one(0..count).into(), arrays::ranges(random, count), arrays::ranges(random, count)].iter().enumerate()
        {
            let found =
                read(&files[(section + turn) % 2], section, rows).unwrap_or_else(|error| panic!("{label}: {error}"));
            let mut done = 0;
            for range in rows {
                let found = found.slice(done, range.len());
                let expected = expected.slice(range.start, range.len());
                assert!(found.columns() == expected.columns(), "{label}, rows {range:?}: {}", found.schema());
                done += range.len();
            }
            assert_eq!(found.num_rows(), done);
        }
    }
}

#[test]
fn any_table_written_in_any_way() {
    for seed in 0..400 {
        let random = &mut Random(seed);
        let rows = arrays::pick(random, &[1, 64, 130, 200]);
        let bytes = write(&arrays::table(random, rows), arrays::properties(random));
        assert_equal_to_stock(&bytes, random, &format!("seed {seed}"));
    }
}

#[test]
fn pages_larger_than_the_window_in_every_codec() {
    let random = &mut Random(0);
    let noise = Int64Array::from_iter_values((0..60_000).map(|_| random.next() as i64));
    let mixed = Int64Array::from_iter_values(
        (0..60_000).map(|row| if row % 9000 < 5000 { noise.value(row) } else { row as i64 / 3 }),
    );
    let batch =
        RecordBatch::try_from_iter([("noise", Arc::new(noise) as ArrayRef), ("mixed", Arc::new(mixed))]).unwrap();
    for (codec, has_dictionary) in
        arrays::codecs().map(|codec| (codec, false)).into_iter().chain([(arrays::codecs()[1], true)])
    {
        let properties = WriterProperties::builder().set_data_page_row_count_limit(usize::MAX);
        let file = on_disk(&write(&batch, properties.set_compression(codec).set_dictionary_enabled(has_dictionary)));
        for rows in [one(0..60_000).into(), vec![3..9, 8191..8193, 20_000..41_000, 59_999..60_000]] {
            assert!(read(&file, 0, &rows).unwrap().columns() == select(&batch, &rows).columns(), "{codec}");
        }
    }
}

#[test]
fn split_byte_streams() {
    let values = Float32Array::from_iter((0..500).map(|row| (row % 7 > 0).then_some(row as f32 / 3.0)));
    let batch = RecordBatch::try_from_iter([("x", Arc::new(values) as ArrayRef)]).unwrap();
    let properties =
        WriterProperties::builder().set_dictionary_enabled(false).set_encoding(Encoding::BYTE_STREAM_SPLIT);
    assert_equal_to_stock(&write(&batch, properties), &mut Random(0), "split");
}

#[test]
fn every_row_is_whole_from_any_starting_row() {
    let lists =
        ListArray::from_iter_primitive::<Int32Type, _, _>((0..300).map(|row| Some(vec![Some(row); row as usize % 37])));
    let batch = RecordBatch::try_from_iter([("x", Arc::new(lists) as ArrayRef)]).unwrap();
    for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
        for has_dictionary in [false, true] {
            let properties = WriterProperties::builder()
                .set_writer_version(version)
                .set_dictionary_enabled(has_dictionary)
                .set_data_page_size_limit(256)
                .set_write_batch_size(8)
                .set_statistics_enabled(EnabledStatistics::None)
                .set_offset_index_disabled(has_dictionary);
            let file = on_disk(&write(&batch, properties));
            for rows in (0..300).map(|start| one(start..300.min(start + 20))) {
                assert_eq!(read(&file, 0, &rows).unwrap(), select(&batch, &rows));
            }
        }
    }
}

fn nested_sample() -> RecordBatch {
    let numbers = |values: [i64; 4]| Arc::new(Int64Array::from(values.to_vec())) as ArrayRef;
    let user = StructArray::try_from(vec![("a.b", numbers([4, 1, 3, 2])), ("a", numbers([5, 6, 7, 8]))]).unwrap();
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>([2, 0, 3, 1].map(|len| Some(vec![Some(1); len])));
    let text = StringArray::from(vec![Some("one"), None, Some("three"), Some("")]);
    RecordBatch::try_from_iter([
        ("user", Arc::new(user) as ArrayRef),
        ("lists", Arc::new(lists)),
        ("text", Arc::new(text)),
    ])
    .unwrap()
}

#[test]
fn fields_are_chosen_by_exact_name() {
    let file = on_disk(&write(&nested_sample(), WriterProperties::builder()));
    let wanted = prune(file.schema(), &[vec!["user".into(), "a.b".into()]]);
    let found = read_columns(&file, 0, &one(1..3), &wanted).unwrap();
    assert_eq!(found.schema().fields(), wanted.fields());
    assert_eq!(found.column(0).as_struct().column(0).as_primitive::<Int64Type>().values(), &[1, 3]);

    let absent = Schema::new(vec![Field::new("absent", DataType::Int8, true)]);
    let found = read_columns(&file, 0, &one(1..4), &absent).unwrap();
    assert_eq!((found.num_columns(), found.num_rows()), (0, 3));
}

#[test]
fn sizes_follow_the_formula() {
    let file = on_disk(&write(&nested_sample(), WriterProperties::builder()));
    let bytes = |name: &str| file.sections(&prune(file.schema(), &[vec![name.into()]]))[0].bytes;
    assert_eq!([bytes("user"), bytes("lists"), bytes("text")], [2 * 4 * 8, 7 * 4 + 4 * 4, 8 + 4 * 4]);
}

#[test]
fn statistics_are_given_for_scalars_alone() {
    let file = on_disk(&write(&nested_sample(), WriterProperties::builder()));
    let of = |path: &[&str]| file.statistics(0, &path.iter().map(|name| name.to_string()).collect::<Vec<_>>());
    let known = of(&["user", "a.b"]);
    assert_eq!([known.min, known.max].map(|bound| bound.unwrap().as_primitive::<Int64Type>().value(0)), [1, 4]);
    assert_eq!((known.nulls, of(&["text"]).nulls), (Some(0), Some(1)));
    assert!(
        [of(&["lists"]), of(&["user"]), of(&["absent"])]
            .iter()
            .all(|known| known.min.is_none() && known.nulls.is_none())
    );
}
