//! The loader, against rows that the stock Parquet reader gives.

use std::collections::{BTreeMap, BTreeSet};

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use sheaf::{
    Batch, BatchKey, Dataset, Loader, LoaderBuilder, Pack, Pad, State, Tail, Tensor, Transform, Values, Windows,
};

use crate::dataset::{REVIEWS, stock};

fn reviews() -> LoaderBuilder {
    Loader::builder(&Dataset::builder(REVIEWS).columns(["id", "input_ids"]).open().unwrap()).batch_size(48).shuffle(7)
}

fn tokens() -> Vec<Vec<i32>> {
    let rows = stock(REVIEWS)["input_ids"].as_list::<i32>().clone();
    rows.iter().map(|row| row.unwrap().as_primitive::<Int32Type>().values().to_vec()).collect()
}

fn epoch(builder: LoaderBuilder) -> Vec<Batch> {
    builder.build().unwrap().iter().unwrap().map(Result::unwrap).collect()
}

fn flat<T: sheaf::Element>(batches: &[Batch], path: &str) -> Vec<T> {
    batches.iter().flat_map(|batch| batch.tensor::<T>(path).unwrap().values().to_vec()).collect()
}

#[test]
fn ranks_give_every_row_once_padded() {
    for memory in [1 << 30, 20_000] {
        let mut found = vec![Vec::<i32>::new(); 1000];
        let shared = reviews().pad(Pad::new().fill(-1)).memory(memory).world_size(3).tail(Tail::Keep);
        for batch in (0..3).flat_map(|rank| epoch(shared.clone().rank(rank))) {
            let ids = batch.tensor::<i64>("id").unwrap();
            let padded = batch.tensor::<i32>("input_ids").unwrap();
            for (&id, row) in ids.values().iter().zip(padded.values().chunks(padded.shape()[1])) {
                found[id as usize].extend(row.iter().take_while(|&&token| token != -1));
            }
        }
        assert_eq!(found, tokens());
    }
}

#[test]
fn windows_hold_the_values_around_their_anchors() {
    let tokens = tokens();
    let batches = epoch(reviews().windows(Windows::new().span("input_ids", -1..2)));
    let anchors = flat::<i64>(&batches, "id").into_iter().zip(flat::<i64>(&batches, "anchor"));
    let value = |id: i64, step: i64| tokens[id as usize].get(step as usize).copied().unwrap_or(0);
    let expected: Vec<_> = anchors.flat_map(|(id, at)| [at - 1, at, at + 1].map(|step| value(id, step))).collect();
    assert_eq!(expected.len(), 3 * tokens.concat().len());
    assert_eq!(flat::<i32>(&batches, "input_ids"), expected);
}

#[test]
fn packs_hold_every_token_once() {
    let mut found = flat::<i32>(&epoch(reviews().pack(Pack::new(128))), "input_ids");
    let mut expected = tokens().concat();
    found.retain(|&token| token != 0);
    found.sort_unstable();
    expected.sort_unstable();
    assert_eq!(found, expected);
}

#[test]
fn a_state_resumes_on_another_thread() {
    let arrow = |batch: sheaf::Result<Batch>| RecordBatch::from(batch.unwrap());
    let first = reviews().build().unwrap();
    let second = reviews().threads(1).build().unwrap();
    let mut batches = first.epoch(2).unwrap();
    batches.nth(4);
    let state: State = first.state_dict().unwrap().to_string().parse().unwrap();
    second.load_state_dict(&state).unwrap();
    let resumed =
        std::thread::scope(|scope| scope.spawn(|| second.iter().unwrap().map(arrow).collect::<Vec<_>>()).join());
    assert_eq!(resumed.unwrap(), batches.map(arrow).collect::<Vec<_>>());
}

/// Adds each row's seed, and moves its id.
struct Reseed;

impl Transform for Reseed {
    type Output = Batch;

    fn apply(&self, mut batch: Batch, key: &BatchKey) -> sheaf::Result<Batch> {
        let seeds: Vec<u64> = (0..batch.num_rows()).map(|row| key.row_seed(row)).collect();
        batch.insert("seed", Values::Tensor(Tensor::new([seeds.len()], &seeds)?))?;
        let id = batch.remove("id")?;
        batch.insert(["row", "id"], id.clone())?;
        assert!(batch.insert("row", id).is_err());
        assert!(batch.insert("seed", Values::Tensor(Tensor::new([0], &[0u8; 0])?)).is_err());
        assert!(batch.remove("input_ids_offsets").is_err());
        Ok(batch)
    }
}

#[test]
fn a_transform_changes_batches_with_the_same_draws_on_any_ranks_and_workers() {
    let seeds = |world: usize, workers| {
        let mut seeds = BTreeMap::new();
        for rank in 0..world {
            let loader = reviews().pad(Pad::new().jagged(true));
            let loader = loader.rank(rank).world_size(world).build().unwrap();
            for batch in loader.iter().unwrap().apply(workers, Reseed).unwrap().map(Result::unwrap) {
                let ids = batch.tensor::<i64>("row.id").unwrap().values().iter().copied();
                seeds.extend(ids.zip(batch.tensor::<u64>("seed").unwrap().values().iter().copied()));
                let arrow = RecordBatch::from(batch);
                assert!(arrow.column_by_name("row").is_some() && arrow.column_by_name("id").is_none());
            }
        }
        seeds
    };
    let alone = seeds(1, 0);
    assert_eq!(alone.values().collect::<BTreeSet<_>>().len(), 1000);
    assert!(alone == seeds(4, 2) && alone == seeds(3, 1));
}
