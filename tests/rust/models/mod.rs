//! Seeded property tests of datasets, collation and loaders, against naive models over vectors.

mod collate;
mod dataset;
mod loader;
mod scheduler;

use std::path::Path;
use std::sync::Arc;

use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, ListArray, RecordBatch};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use sheaf::{Batch, Dataset, LoaderBuilder};

/// A list that may be null, and may hold nulls.
type List = Option<Vec<Option<i64>>>;

/// Runs `test` on the same cases every time, and shrinks one that fails.
fn for_all<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value)) {
    sheaf::print_warnings(false);
    let config = Config { cases, failure_persistence: None, max_shrink_iters: 200, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&strategy, |case| {
        test(case);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

fn list_array(lists: &[List]) -> ArrayRef {
    Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists.to_vec()))
}

/// Lists of these lengths, in which no value is 0 and none comes twice.
fn distinct_lists(lengths: &[usize]) -> Vec<Vec<i64>> {
    let mut values = 1..;
    lengths.iter().map(|&length| values.by_ref().take(length).collect()).collect()
}

fn nullable(lists: &[Vec<i64>]) -> Vec<List> {
    lists.iter().map(|list| Some(list.iter().copied().map(Some).collect())).collect()
}

/// The column `x`, and each row's position as `id`.
fn with_ids(x: ArrayRef) -> RecordBatch {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..x.len() as i64));
    RecordBatch::try_from_iter([("id", ids), ("x", x)]).unwrap()
}

/// As slices, so that batches span chunks whose offsets do not start at 0.
fn in_memory(table: &RecordBatch, chunk_rows: usize) -> Dataset {
    let slice = |start: usize| table.slice(start, chunk_rows.min(table.num_rows() - start));
    Dataset::open(Vec::from_iter((0..table.num_rows()).step_by(chunk_rows).map(slice))).unwrap()
}

fn in_parquet(table: &RecordBatch, group_rows: usize, folder: &Path) -> Dataset {
    let path = folder.join("rows.parquet");
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(group_rows)).build();
    let mut writer =
        ArrowWriter::try_new(std::fs::File::create(&path).unwrap(), table.schema(), Some(properties)).unwrap();
    writer.write(table).unwrap();
    writer.close().unwrap();
    Dataset::open(path).unwrap()
}

fn epoch(builder: LoaderBuilder) -> Vec<Batch> {
    builder.build().unwrap().iter().unwrap().map(Result::unwrap).collect()
}

fn values<T: sheaf::Element>(batch: &Batch, path: &str) -> Vec<T> {
    batch.tensor::<T>(path).unwrap().values().to_vec()
}

fn ids(batches: &[Batch]) -> Vec<i64> {
    batches.iter().flat_map(|batch| values(batch, "id")).collect()
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}
