//! Datasets, against the stock Parquet reader.

use arrow::compute::concat_batches;
use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int8Type;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use sheaf::{Dataset, ErrorKind};

pub const REVIEWS: &str = "data/reviews.parquet";

pub fn stock(path: &str) -> RecordBatch {
    ParquetRecordBatchReader::try_new(std::fs::File::open(path).unwrap(), usize::MAX).unwrap().next().unwrap().unwrap()
}

fn rows(data: &Dataset) -> RecordBatch {
    concat_batches(&data.schema(), &data.reader().unwrap().map(Result::unwrap).collect::<Vec<_>>()).unwrap()
}

#[test]
fn a_filter_keeps_the_rows_that_arrow_keeps() {
    let all = stock(REVIEWS);
    let keep = all["stars"].as_primitive::<Int8Type>().iter().map(|stars| Some(stars >= Some(4))).collect();
    let found = rows(&Dataset::builder(REVIEWS).filter("stars >= 4").open().unwrap());
    assert_eq!(found.columns(), arrow::compute::filter_record_batch(&all, &keep).unwrap().columns());
}

#[test]
fn groups_of_a_sorted_table_are_lists_over_its_rows() {
    let episodes = Dataset::builder("data/episodes.parquet").group_by(["episode"]).order_by("frame").open().unwrap();
    let found = rows(&episodes);
    assert_eq!(found.num_rows(), 30);
    assert_eq!(found["state"].as_list::<i64>().values(), &stock("data/episodes.parquet")["state"]);
}

#[test]
fn an_error_has_its_kind_and_its_place() {
    let missing = Dataset::open("data/missing.parquet").unwrap_err();
    assert_eq!((missing.kind(), missing.file()), (ErrorKind::NotFound, Some("data/missing.parquet")));

    let data = Dataset::builder("data/sales.parquet").group_by(["region"]).static_columns(["store"]).open().unwrap();
    let varies = data.len().unwrap_err();
    // The first three stores have a region each, and 366, 352 and 338 days.
    assert_eq!((varies.file(), varies.column(), varies.row()), (Some("data/sales.parquet"), Some("store"), Some(1056)));
}
