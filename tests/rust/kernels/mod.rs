//! Small jobs that reach the `unsafe` code which no other Rust test does, so that `scripts/valgrind` checks it.

#[cfg(all(feature = "audio", feature = "media"))]
mod media;

use std::sync::Arc;

use arrow::compute::cast;
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, Float32Array, RecordBatch, StringArray};
use arrow_schema::DataType;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use sheaf::{DType, Dataset, Loader, Values};

/// The column `x`, through a loader with this much memory.
fn texts(data: &Dataset, memory: u64) -> Vec<String> {
    let mut found = Vec::new();
    for batch in Loader::builder(data).batch_size(50).memory(memory).build().unwrap().iter().unwrap() {
        let Values::Text(text) = batch.unwrap().get("x").unwrap().clone() else { panic!("x holds text") };
        text.to_data().validate_full().unwrap();
        found.extend(
            cast(&text, &DataType::Utf8).unwrap().as_string::<i32>().iter().map(|text| text.unwrap().to_owned()),
        );
    }
    found
}

#[test]
fn stack_transposes_blocks_and_their_remainders() {
    for (rows, width) in [(7, 8), (8, 8), (29, 19)] {
        let names = Vec::from_iter((0..width).map(|column| format!("c{column}")));
        let column =
            |at| Arc::new(Float32Array::from_iter_values((0..rows).map(|row| (row * width + at) as f32))) as ArrayRef;
        let data =
            Dataset::open(RecordBatch::try_from_iter(names.iter().zip((0..width).map(column))).unwrap()).unwrap();
        let stacked = data.stack("x", names.iter().map(String::as_str), DType::Float32).unwrap();
        let expected = Vec::from_iter((0..rows * width).map(|cell| cell as f32));
        assert_eq!(stacked.getitem(&(..).into()).unwrap().tensor::<f32>("x").unwrap().values(), expected);
    }
}

#[test]
fn quoted_and_escaped_text_is_read_at_every_alignment() {
    let expected = Vec::from_iter((0..130).map(|length| format!("{}\"é,\n\\😀", "a".repeat(length))));
    let csv = expected.iter().map(|text| format!("1,\"{}\"\n", text.replace('"', "\"\"")));
    let json = expected.iter().map(|text| format!("{}\n", serde_json::json!({ "x": text })).replace('é', "\\u00e9"));
    let folder = tempfile::tempdir().unwrap();
    for (name, contents) in
        [("a.csv", format!("n,x\n{}", String::from_iter(csv))), ("a.jsonl", String::from_iter(json))]
    {
        std::fs::write(folder.path().join(name), contents).unwrap();
        assert_eq!(texts(&Dataset::open(folder.path().join(name)).unwrap(), 1 << 30), expected, "{name}");
    }
}

/// Its pages go back to the system when it is dropped.
#[test]
fn a_parquet_dictionary_may_be_large_beside_the_budget() {
    let expected = ["a", "b", "a"].map(|letter| letter.repeat(2 << 20));
    let table =
        RecordBatch::try_from_iter([("x", Arc::new(StringArray::from_iter_values(&expected)) as ArrayRef)]).unwrap();
    let file = tempfile::Builder::new().suffix(".parquet").tempfile().unwrap();
    let properties = WriterProperties::builder().set_dictionary_page_size_limit(8 << 20).build();
    let mut writer = ArrowWriter::try_new(file.as_file(), table.schema(), Some(properties)).unwrap();
    writer.write(&table).unwrap();
    writer.close().unwrap();
    assert!(texts(&Dataset::open(file.path()).unwrap(), 16 << 20) == expected);
}
