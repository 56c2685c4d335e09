//! Random chains of steps, against the same steps on a vector of rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::compute::{cast, concat_batches};
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow_schema::DataType;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use sheaf::{Dataset, GroupBy, Index, Loader, Map, Missing, Pad, Padding, Tensor, Vocabulary};

use super::{epoch, for_all, in_memory, in_parquet, sorted, values};

const WORDS: [&str; 4] = ["pear", "fig", "", "élan"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    id: i64,
    key: i64,
    x: Option<i64>,
    word: &'static str,
}

#[derive(Clone, Debug)]
enum Step {
    KeepAtLeast(i64),
    KeepNullOrNot(&'static str),
    AddKey,
    Negate,
    /// Replaces `x` by ten times the key, for the keys below this.
    Join(i64),
    Head(usize),
    Take(Vec<usize>),
    Reverse,
    AppendHead(usize),
    Renumber,
    Split {
        seed: u64,
        keeps_test: bool,
    },
}

fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        (-9..3_i64).prop_map(Step::KeepAtLeast),
        (0..WORDS.len()).prop_map(|word| Step::KeepNullOrNot(WORDS[word])),
        Just(Step::AddKey),
        Just(Step::Negate),
        (1..5_i64).prop_map(Step::Join),
        (0..60_usize).prop_map(Step::Head),
        vec(0..100_usize, 1..40).prop_map(Step::Take),
        Just(Step::Reverse),
        (0..20_usize).prop_map(Step::AppendHead),
        Just(Step::Renumber),
        (0..9_u64, any::<bool>()).prop_map(|(seed, keeps_test)| Step::Split { seed, keeps_test }),
    ]
}

fn any_rows() -> impl Strategy<Value = Vec<Row>> {
    let cells = (0..5_i64, option::weighted(0.8, -9..10_i64), 0..WORDS.len());
    let row = |(id, (key, x, word)): (i64, (i64, Option<i64>, usize))| Row { id, key, x, word: WORDS[word] };
    vec(cells, 1..60).prop_map(move |all| (0..).zip(all).map(row).collect())
}

fn integers(values: impl IntoIterator<Item = Option<i64>>) -> ArrayRef {
    Arc::new(Int64Array::from_iter(values))
}

fn table(rows: &[Row]) -> RecordBatch {
    let columns = [
        ("id", integers(rows.iter().map(|row| Some(row.id)))),
        ("key", integers(rows.iter().map(|row| Some(row.key)))),
        ("x", integers(rows.iter().map(|row| row.x))),
        ("word", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.word)))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn read(data: &Dataset) -> RecordBatch {
    concat_batches(&data.schema(), &Vec::from_iter(data.reader().unwrap().map(Result::unwrap))).unwrap()
}

fn integers_of(array: &ArrayRef) -> Vec<Option<i64>> {
    array.as_primitive::<Int64Type>().iter().collect()
}

fn rows_of(data: &Dataset) -> Vec<Row> {
    let all = read(data);
    let [ids, keys, xs] = ["id", "key", "x"].map(|name| integers_of(&all[name]));
    let words = cast(&all["word"], &DataType::Utf8).unwrap();
    let word = |at| *WORDS.iter().find(|&&word| word == words.as_string::<i32>().value(at)).unwrap();
    (0..ids.len()).map(|at| Row { id: ids[at].unwrap(), key: keys[at].unwrap(), x: xs[at], word: word(at) }).collect()
}

/// Takes the step in both the dataset and the model.
fn apply(step: &Step, data: &Dataset, rows: &mut Vec<Row>) -> sheaf::Result<Dataset> {
    match *step {
        Step::KeepAtLeast(least) => {
            rows.retain(|row| row.x >= Some(least));
            data.filter(&format!("x >= {least}"))
        }
        Step::KeepNullOrNot(word) => {
            rows.retain(|row| row.x.is_none() || row.word != word);
            data.filter(&format!("x IS NULL OR word != '{word}'"))
        }
        Step::AddKey => {
            rows.iter_mut().for_each(|row| row.x = row.x.map(|x| x + row.key));
            data.compute([("x", "x + key")])
        }
        Step::Negate => {
            rows.iter_mut().for_each(|row| row.x = row.x.map(|x| -x));
            let negate = |rows: &RecordBatch| {
                let negated = integers(integers_of(&rows["x"]).into_iter().map(|x| x.map(|x| -x)));
                Ok(RecordBatch::try_from_iter([("x", negated)])?)
            };
            data.map(Map::new(negate).columns(["x"]))
        }
        Step::Join(end) => {
            rows.iter_mut().filter(|row| row.key < end).for_each(|row| row.x = Some(row.key * 10));
            let multiples = |factor| integers((0..end).rev().map(|key| Some(key * factor)));
            let other = Dataset::open(RecordBatch::try_from_iter([("key", multiples(1)), ("tens", multiples(10))])?)?;
            data.join(&other, ["key"], Missing::Null)?.compute([("x", "coalesce(tens, x)")])?.drop(["tens"])
        }
        Step::Head(count) => {
            rows.truncate(count);
            data.head(count as u64)
        }
        Step::Take(ref picks) => {
            let positions = Vec::from_iter(picks.iter().filter_map(|pick| Some(pick.checked_rem(rows.len())? as i64)));
            *rows = positions.iter().map(|&at| rows[at as usize]).collect();
            data.take(&Tensor::new([positions.len()], &positions)?.into())
        }
        Step::Reverse => {
            rows.reverse();
            data.take(&Index::Slice { start: None, stop: None, step: -1 })
        }
        Step::AppendHead(count) => {
            rows.extend_from_within(..count.min(rows.len()));
            sheaf::concat(&[data.clone(), data.head(count as u64)?])
        }
        Step::Renumber => {
            (0..).zip(rows).for_each(|(id, row)| row.id = id);
            data.drop(["id"])?.number("id")
        }
        // The model cannot know the draw, so it checks that the parts share out the rows, and follows one.
        Step::Split { .. } if rows.len() < 8 => Ok(data.clone()),
        Step::Split { seed, keeps_test } => {
            let (train, test) = data.split(0.4, seed)?;
            let held_out = BTreeSet::from_iter(rows_of(&test).iter().map(|row| row.id));
            let (test_rows, train_rows): (Vec<Row>, Vec<Row>) = rows.iter().partition(|row| held_out.contains(&row.id));
            assert_eq!(rows_of(&test), test_rows);
            assert_eq!(rows_of(&train), train_rows);
            *rows = if keeps_test { test_rows } else { train_rows };
            Ok(if keeps_test { test } else { train })
        }
    }
}

/// Runs `check` on each dataset after some steps, and on the model's rows.
fn for_all_chains<S: Strategy<Value = Step>>(cases: u32, step: S, check: impl Fn(&Dataset, &[Row])) {
    for_all(
        cases,
        (any_rows(), 1..20_usize, any::<bool>(), vec(step, 0..6)),
        |(mut rows, chunk_rows, is_file, steps)| {
            let folder = tempfile::tempdir().unwrap();
            let table = table(&rows);
            let mut data =
                if is_file { in_parquet(&table, chunk_rows, folder.path()) } else { in_memory(&table, chunk_rows) };
            for step in &steps {
                data = apply(step, &data, &mut rows).unwrap();
            }
            check(&data, &rows);
        },
    );
}

#[test]
fn any_chain_of_steps_gives_the_models_rows() {
    for_all_chains(150, any_step(), |data, rows| {
        assert_eq!(data.len().unwrap(), rows.len() as u64);
        assert_eq!(rows_of(data), rows);
    });
}

#[test]
fn any_chain_of_steps_streams_the_models_rows() {
    for_all_chains(60, any_step(), |data, rows| {
        let builder = Loader::builder(&data.select(["id", "x"]).unwrap()).batch_size(7).shuffle(1).memory(400);
        let mut found = Vec::new();
        for batch in epoch(builder.threads(2).pad(Padding::default().column("x", Pad::new()))) {
            let xs = values::<i64>(&batch, "x").into_iter().zip(values::<bool>(&batch, "x_mask"));
            found.extend(values::<i64>(&batch, "id").into_iter().zip(xs.map(|(x, is_real)| is_real.then_some(x))));
        }
        assert_eq!(sorted(found), sorted(rows.iter().map(|row| (row.id, row.x)).collect()));
    });
}

#[test]
fn groups_come_by_first_appearance_with_their_rows_in_order() {
    for_all_chains(60, any_step(), |data, rows| {
        let data = data.number("position").unwrap().compute([("time", "id * 1000 - position")]).unwrap();
        let groups = read(&data.group_by(&GroupBy::new(["key"]).order_by("time")).unwrap());
        let lists = groups["x"].as_list::<i64>().iter().map(|list| integers_of(&list.unwrap()));
        let found = Vec::from_iter(integers_of(&groups["key"]).into_iter().flatten().zip(lists));

        let mut by_time = Vec::from_iter(rows.iter().rev());
        by_time.sort_by_key(|row| row.id);
        let mut seen = BTreeSet::new();
        let keys = rows.iter().map(|row| row.key).filter(|&key| seen.insert(key));
        let group = |key| (key, Vec::from_iter(by_time.iter().filter(|row| row.key == key).map(|row| row.x)));
        assert_eq!(found, Vec::from_iter(keys.map(group)));
    });
}

#[test]
fn a_vocabulary_numbers_the_sorted_words_of_the_rows_that_reach_it() {
    let no_split =
        any_step().prop_filter("it is fitted on the training set", |step| !matches!(step, Step::Split { .. }));
    for_all_chains(40, no_split, |data, rows| {
        let words = BTreeSet::from_iter(rows.iter().map(|row| row.word));
        let codes = rows.iter().map(|row| Some(words.range(..row.word).count() as i64));
        let coded = read(&data.encode(["word"], &Vocabulary::auto()).unwrap());
        assert_eq!(integers_of(&coded["word"]), Vec::from_iter(codes));
    });
}
