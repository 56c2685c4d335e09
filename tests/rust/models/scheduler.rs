//! The scheduler under many threads and tiny budgets, against itself on one thread.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{BinaryArray, RecordBatch};
use sheaf::{
    Batch, BatchKey, Cell, CellColumn, DType, Decoder, Epoch, Error, ErrorKind, Loader, LoaderBuilder, Map, Outputs,
    Result, Slot, Transform,
};

use super::{in_memory, values, with_ids};

const ROWS: usize = 120;
const THREADS: [usize; 3] = [2, 7, 24];
/// From pools of one row, of which a batch needs several, to data that is held whole.
const BUDGETS: [u64; 4] = [64, 400, 2000, 1 << 20];
/// Only a deadlock comes near it.
const PATIENCE: Duration = Duration::from_secs(600);

/// Gives a cell's length. Each decoded batch is a job of its own, and the yields make jobs finish out of order.
#[derive(Debug)]
struct Length;

impl Decoder for Length {
    type State = ();
    type Decoded = usize;

    fn open(&self, _: &CellColumn) -> Result<((), Outputs)> {
        Ok(((), Outputs::new([], DType::Int64)))
    }

    fn decode(&self, _: &(), cell: &Cell) -> Result<usize> {
        if cell.key().is_multiple_of(16) {
            std::thread::yield_now();
        }
        Ok(cell.read()?.len())
    }

    fn write(&self, _: &(), length: &usize, _: usize, slot: &mut Slot) {
        slot.values()[0] = *length as i64;
    }
}

/// Fails on a batch that has one of the rows 40 and 90.
#[derive(Clone)]
struct Fails;

impl Transform for Fails {
    type Output = Batch;

    fn apply(&self, batch: Batch, _: &BatchKey) -> Result<Batch> {
        let ids = values::<i64>(&batch, "id");
        if ids.contains(&40) {
            return Err(Error::new(ErrorKind::Value, "row 40"));
        }
        if ids.contains(&90) {
            // Unlike `panic!`, it prints nothing.
            std::panic::resume_unwind(Box::new("row 90"));
        }
        Ok(batch)
    }
}

fn table() -> RecordBatch {
    with_ids(Arc::new(BinaryArray::from_iter_values((0..ROWS).map(|row| vec![1; 1 + row % 9]))))
}

/// Each kind of loader under each budget.
fn loaders() -> impl Iterator<Item = LoaderBuilder> {
    let plain = Loader::builder(&in_memory(&table(), 11)).batch_size(5);
    let kinds = [plain.clone().decode("x", Length), plain.clone().shuffle(3), plain.shuffle(4).decode("x", Length)];
    kinds.into_iter().flat_map(|builder| BUDGETS.map(|memory| builder.clone().memory(memory)))
}

fn take(epoch: &mut Epoch, count: usize) -> Vec<Result<RecordBatch, ErrorKind>> {
    let next = |_| {
        assert!(epoch.wait(PATIENCE).unwrap(), "no batch has come");
        epoch.next().unwrap().map(RecordBatch::from).map_err(|error| error.kind())
    };
    (0..count).map(next).collect()
}

fn whole_epoch(loader: &Loader) -> Vec<Result<RecordBatch, ErrorKind>> {
    let mut epoch = loader.epoch(0).unwrap();
    let batches = take(&mut epoch, ROWS / 5);
    assert!(epoch.next().is_none());
    batches
}

fn on_threads(builder: &LoaderBuilder, threads: usize) -> Loader {
    builder.clone().threads(threads).build().unwrap()
}

fn has_row(batch: &RecordBatch, id: i64) -> bool {
    batch["id"].as_primitive::<Int64Type>().values().contains(&id)
}

#[test]
fn many_threads_give_the_batches_of_one() {
    for builder in loaders() {
        let expected = whole_epoch(&on_threads(&builder, 1));
        assert!(expected.iter().all(Result::is_ok));
        for threads in THREADS {
            assert_eq!(whole_epoch(&on_threads(&builder, threads)), expected, "{threads} threads");
        }
    }
}

#[test]
fn epochs_that_are_dropped_or_left_waiting_hold_up_no_other() {
    for builder in loaders() {
        let expected = whole_epoch(&on_threads(&builder, 1));
        let loader = on_threads(&builder, 7);
        let mut waiting = loader.epoch(0).unwrap();
        let mut taken = take(&mut waiting, 3);
        for count in [0, 1, 2, 9] {
            assert_eq!(take(&mut loader.epoch(0).unwrap(), count), expected[..count]);
        }
        assert_eq!(whole_epoch(&loader), expected);
        drop(loader);
        taken.extend(take(&mut waiting, expected.len() - 3));
        assert_eq!(taken, expected);
    }
}

#[test]
fn a_batch_that_fails_or_panics_is_an_error_in_its_own_place() {
    for (builder, threads) in loaders().zip(THREADS.into_iter().cycle()) {
        let outcome = |batch| match batch {
            Ok(batch) if has_row(&batch, 40) => Err(ErrorKind::Value),
            Ok(batch) if has_row(&batch, 90) => Err(ErrorKind::Bug),
            other => other,
        };
        let expected = Vec::from_iter(whole_epoch(&on_threads(&builder, 1)).into_iter().map(outcome));
        assert_eq!(whole_epoch(&on_threads(&builder.transform(Fails), threads)), expected);
    }
}

#[test]
fn rows_that_cannot_be_read_fail_the_same_batches_on_any_threads() {
    let copy = |rows: &RecordBatch| match has_row(rows, 77) {
        true => Err(Error::new(ErrorKind::Value, "row 77")),
        false => Ok(RecordBatch::try_from_iter([("copy", rows["id"].clone())])?),
    };
    let data = in_memory(&table(), 11).map(Map::new(copy).columns(["id"])).unwrap();
    let builder = Loader::builder(&data).batch_size(5).shuffle(3).memory(400);
    let expected = whole_epoch(&on_threads(&builder, 1));
    assert!(expected.contains(&Err(ErrorKind::Value)) && expected.iter().any(Result::is_ok));
    for threads in THREADS {
        assert_eq!(whole_epoch(&on_threads(&builder, threads)), expected);
    }
}
