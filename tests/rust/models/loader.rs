//! Every row, window or token once: over ranks, streamed, and after a resume.

use std::path::Path;

use arrow_array::RecordBatch;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use sheaf::{Batch, Loader, LoaderBuilder, Pack, State, Tail, Windows};

use super::{distinct_lists, epoch, for_all, ids, in_parquet, list_array, nullable, sorted, values, with_ids};

const MAX_LENGTH: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Rows,
    Buckets,
    TokenBudget,
    Windows,
    Packs,
}

/// Under each form, an epoch shows each value of the lists once.
#[derive(Clone, Debug)]
struct Case {
    lengths: Vec<usize>,
    group_rows: usize,
    form: Form,
    batch_size: usize,
    seed: Option<u64>,
    memory: Option<u64>,
    world_size: usize,
}

fn any_case() -> impl Strategy<Value = Case> {
    let form = prop::sample::select(
        &[Form::Rows, Form::Rows, Form::Buckets, Form::TokenBudget, Form::Windows, Form::Packs][..],
    );
    let data = (vec(1..=MAX_LENGTH, 30..80), 3..50_usize);
    let order = (option::weighted(0.7, 0..99_u64), option::weighted(0.6, 500..1500_u64));
    (data, form, 2..7_usize, order, 1..5_usize).prop_map(
        |((lengths, group_rows), form, batch_size, (seed, memory), world_size)| Case {
            lengths,
            group_rows,
            form,
            batch_size,
            seed,
            memory,
            world_size,
        },
    )
}

impl Case {
    fn loader(&self, folder: &Path) -> LoaderBuilder {
        let table = with_ids(list_array(&nullable(&distinct_lists(&self.lengths))));
        let builder = Loader::builder(&in_parquet(&table, self.group_rows, folder));
        let builder = builder.batch_size(self.batch_size).world_size(self.world_size).threads(1);
        let builder = self.seed.into_iter().fold(builder, LoaderBuilder::shuffle);
        let builder = self.memory.into_iter().fold(builder, LoaderBuilder::memory);
        match self.form {
            Form::Rows => builder,
            Form::Buckets => builder.bucket("x"),
            Form::TokenBudget => builder.bucket("x").max_tokens(3 * MAX_LENGTH),
            Form::Windows => builder.windows(Windows::new().span("x", 0..1)),
            Form::Packs => builder.pack(Pack::new(MAX_LENGTH)),
        }
    }

    fn all_values(&self) -> Vec<i64> {
        distinct_lists(&self.lengths).concat()
    }
}

/// Without padding, and without the rows that only fill a batch up.
fn real_values(batches: &[Batch]) -> Vec<i64> {
    let mut found = Vec::new();
    for batch in batches {
        let cells = values::<i64>(batch, "x");
        let is_real = |row: usize| batch.tensor::<bool>("row_mask").map_or(true, |mask| mask.values()[row]);
        let rows = cells.chunks(cells.len() / batch.num_rows()).enumerate().filter(|&(row, _)| is_real(row));
        found.extend(rows.flat_map(|(_, cells)| cells).filter(|&&cell| cell != 0));
    }
    sorted(found)
}

/// Each rank's batches, which are as many as it has promised.
fn on_ranks(builder: &LoaderBuilder, world_size: usize, state: Option<&State>) -> Vec<Vec<Batch>> {
    let of_rank = |rank| {
        let loader = builder.clone().world_size(world_size).rank(rank).build().unwrap();
        if let Some(state) = state {
            loader.load_state_dict(state).unwrap();
        }
        let promised = loader.len().unwrap();
        let batches = Vec::from_iter(loader.iter().unwrap().map(Result::unwrap));
        assert_eq!(batches.len() as u64, promised);
        batches
    };
    (0..world_size).map(of_rank).collect()
}

#[test]
fn ranks_share_out_an_epoch_as_their_tail_says() {
    let any_tail = prop::sample::select(&[Tail::Even, Tail::Keep, Tail::Pad][..]);
    for_all(60, (any_case(), any_tail), |(case, tail)| {
        let folder = tempfile::tempdir().unwrap();
        let ranks = on_ranks(&case.loader(folder.path()).tail(tail), case.world_size, None);
        let counts = sorted(ranks.iter().map(Vec::len).collect());
        assert!(counts[counts.len() - 1] - counts[0] <= usize::from(tail == Tail::Keep), "{counts:?}");
        let batches = ranks.concat();
        assert_eq!(real_values(&batches), case.all_values());
        let has_budget = case.form == Form::TokenBudget;
        let least = if tail == Tail::Pad && !has_budget { case.batch_size } else { 1 };
        assert!(batches.iter().all(|batch| (least..=case.batch_size).contains(&batch.num_rows())));
        assert!(!has_budget || batches.iter().all(|batch| values::<i64>(batch, "x").len() <= 3 * MAX_LENGTH));
    });
}

#[test]
fn drop_loses_only_what_does_not_fill_a_step() {
    for_all(20, any_case(), |case| {
        let folder = tempfile::tempdir().unwrap();
        let builder = Case { form: Form::Rows, ..case.clone() }.loader(folder.path());
        let ranks = on_ranks(&builder.tail(Tail::Drop), case.world_size, None);
        let steps = case.lengths.len() / (case.batch_size * case.world_size);
        assert!(ranks.iter().all(|batches| batches.len() == steps));
        let mut found = sorted(ids(&ranks.concat()));
        found.dedup();
        assert_eq!(found.len(), steps * case.batch_size * case.world_size);
    });
}

#[test]
fn rows_come_in_order_unless_they_are_shuffled_anew_in_each_epoch() {
    for_all(20, any_case(), |case| {
        let folder = tempfile::tempdir().unwrap();
        let builder = Case { form: Form::Rows, world_size: 1, ..case.clone() }.loader(folder.path());
        let loader = builder.clone().build().unwrap();
        let [first, second] = [0, 1].map(|_| ids(&Vec::from_iter(loader.iter().unwrap().map(Result::unwrap))));
        assert_eq!(first.is_sorted(), case.seed.is_none());
        assert_eq!(first == second, case.seed.is_none());
        assert_eq!(first, ids(&epoch(builder)));
    });
}

#[test]
fn a_state_resumes_exactly_and_on_any_number_of_ranks() {
    for_all(40, (any_case(), 0..100_usize, 1..4_usize), |(case, percent, later_world_size)| {
        let folder = tempfile::tempdir().unwrap();
        let builder = case.loader(folder.path());
        let whole = on_ranks(&builder, case.world_size, None);
        let steps = whole[0].len() * percent / 100;
        let interrupted = builder.clone().build().unwrap();
        assert_eq!(interrupted.iter().unwrap().take(steps).count(), steps);
        let state = interrupted.state_dict().unwrap().to_string().parse().unwrap();

        let as_arrow = |batches: &[Batch]| Vec::from_iter(batches.iter().cloned().map(RecordBatch::from));
        for (resumed, whole) in on_ranks(&builder, case.world_size, Some(&state)).iter().zip(&whole) {
            assert_eq!(as_arrow(resumed), as_arrow(&whole[steps..]));
        }
        let mut batches = on_ranks(&builder.tail(Tail::Keep), later_world_size, Some(&state)).concat();
        batches.extend(whole.iter().flat_map(|rank| &rank[..steps]).cloned());
        assert_eq!(real_values(&batches), case.all_values());
    });
}
