//! Padding, windows and packs, against a loop over each cell.

use std::sync::Arc;

use arrow::array::{Int64Builder, ListBuilder};
use arrow::compute::cast;
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow_schema::DataType;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use sheaf::{Batch, DType, Keep, Loader, LoaderBuilder, Overflow, Pack, Pad, Padding, Sample, Side, Values, Windows};

use super::{List, distinct_lists, epoch, for_all, ids, in_memory, list_array, nullable, sorted, values, with_ids};

const FILL: i64 = -7;

fn any_list() -> impl Strategy<Value = List> {
    option::weighted(0.9, vec(option::weighted(0.8, 1..1000_i64), 0..12))
}

/// How rows reach a batch.
#[derive(Clone, Copy, Debug)]
struct Batching {
    chunk_rows: usize,
    batch_size: usize,
    seed: Option<u64>,
}

fn any_batching() -> impl Strategy<Value = Batching> {
    (1..12_usize, 1..12_usize, option::of(0..9_u64)).prop_map(|(chunk_rows, batch_size, seed)| Batching {
        chunk_rows,
        batch_size,
        seed,
    })
}

impl Batching {
    fn loader(self, table: &RecordBatch) -> LoaderBuilder {
        let builder = Loader::builder(&in_memory(table, self.chunk_rows)).batch_size(self.batch_size).threads(1);
        self.seed.into_iter().fold(builder, LoaderBuilder::shuffle)
    }
}

/// How one level of lists is cut and padded.
#[derive(Clone, Copy, Debug)]
struct Level {
    side: Side,
    keep: Keep,
    length: Option<usize>,
    max_length: Option<usize>,
    multiple_of: usize,
}

fn any_level() -> impl Strategy<Value = Level> {
    let ends = (prop_oneof![Just(Side::Left), Just(Side::Right)], prop_oneof![Just(Keep::Start), Just(Keep::End)]);
    (ends, 0..3, 1..5_usize, 1..4_usize).prop_map(|((side, keep), kind, size, multiple_of)| Level {
        side,
        keep,
        length: (kind == 1).then_some(size * multiple_of),
        max_length: (kind == 2).then_some(size * multiple_of),
        multiple_of,
    })
}

impl Level {
    fn cut<T: Clone>(self, list: &Option<Vec<T>>) -> Vec<T> {
        let list = list.as_deref().unwrap_or_default();
        let kept = list.len().min(self.length.or(self.max_length).unwrap_or(usize::MAX));
        if self.keep == Keep::Start { list[..kept].to_vec() } else { list[list.len() - kept..].to_vec() }
    }

    fn width<T>(self, lists: &[Vec<T>]) -> usize {
        let longest = lists.iter().map(Vec::len).max().unwrap_or(0);
        self.length.unwrap_or(longest.max(1).next_multiple_of(self.multiple_of))
    }

    fn padded<T: Clone>(self, list: &[Option<T>], width: usize) -> Vec<Option<T>> {
        let padding = vec![None; width - list.len()];
        if self.side == Side::Left { [&padding, list].concat() } else { [list, &padding].concat() }
    }
}

fn pad(levels: &[Level]) -> Pad {
    let sizes = |size: fn(&Level) -> Option<usize>| Vec::from_iter(levels.iter().map(size));
    let pad = Pad::new().side(levels[0].side).keep(levels[0].keep).fill(FILL);
    let pad = pad.length(sizes(|level| level.length)).max_length(sizes(|level| level.max_length));
    pad.multiple_of(sizes(|level| Some(level.multiple_of)))
}

/// `cells` has None wherever the batch must have the fill, masked.
fn assert_cells(batch: &Batch, shape: &[usize], cells: &[Option<i64>]) {
    assert_eq!(batch.tensor::<i64>("x").unwrap().shape(), shape);
    assert_eq!(values::<i64>(batch, "x"), Vec::from_iter(cells.iter().map(|cell| cell.unwrap_or(FILL))));
    assert_eq!(values::<bool>(batch, "x_mask"), Vec::from_iter(cells.iter().map(Option::is_some)));
}

fn positions(batch: &Batch) -> impl Iterator<Item = usize> {
    values::<i64>(batch, "id").into_iter().map(|id| id as usize)
}

fn assert_every_row_once(batches: &[Batch], rows: usize) {
    assert_eq!(sorted(ids(batches)), Vec::from_iter(0..rows as i64));
}

#[test]
fn lists_are_cut_padded_and_masked() {
    for_all(200, (vec(any_list(), 1..30), any_level(), any_batching()), |(lists, level, batching)| {
        let batches = epoch(batching.loader(&with_ids(list_array(&lists))).pad(pad(&[level]).lengths(true)));
        assert_every_row_once(&batches, lists.len());
        for batch in &batches {
            let rows = Vec::from_iter(positions(batch).map(|row| level.cut(&lists[row])));
            let width = level.width(&rows);
            assert_cells(
                batch,
                &[rows.len(), width],
                &Vec::from_iter(rows.iter().flat_map(|row| level.padded(row, width))),
            );
            assert_eq!(values::<i64>(batch, "x_length"), Vec::from_iter(rows.iter().map(|row| row.len() as i64)));
        }
    });
}

#[test]
fn edge_fills_with_the_nearest_real_value() {
    for_all(80, (vec(any_list(), 1..20), any_level(), any_batching()), |(lists, level, batching)| {
        let batches = epoch(batching.loader(&with_ids(list_array(&lists))).pad(pad(&[level]).fill_edge()));
        assert_every_row_once(&batches, lists.len());
        for batch in &batches {
            let rows = Vec::from_iter(positions(batch).map(|row| level.cut(&lists[row])));
            let width = level.width(&rows);
            let mut expected = Vec::new();
            for row in rows.iter().map(|row| level.padded(row, width)) {
                let nearest =
                    |at: usize| (0..width).filter(|&real| row[real].is_some()).min_by_key(|real| real.abs_diff(at));
                expected.extend((0..width).map(|at| nearest(at).and_then(|real| row[real]).unwrap_or(0)));
            }
            assert_eq!(values::<i64>(batch, "x"), expected);
        }
    });
}

#[test]
fn lists_of_lists_are_padded_at_each_level() {
    let any_rows = vec(option::weighted(0.9, vec(any_list(), 0..6)), 1..15);
    for_all(120, (any_rows, any_level(), any_level(), any_batching()), |(nested, outer, inner, batching)| {
        let inner = Level { side: outer.side, keep: outer.keep, ..inner };
        let mut column = ListBuilder::new(ListBuilder::new(Int64Builder::new()));
        column.extend(nested.clone());
        let batches = epoch(batching.loader(&with_ids(Arc::new(column.finish()))).pad(pad(&[outer, inner])));
        assert_every_row_once(&batches, nested.len());
        for batch in &batches {
            let rows = Vec::from_iter(positions(batch).map(|row| outer.cut(&nested[row])));
            let height = outer.width(&rows);
            let lists =
                Vec::from_iter(rows.iter().flat_map(|row| outer.padded(row, height)).map(|list| inner.cut(&list)));
            let width = inner.width(&lists);
            let cells = Vec::from_iter(lists.iter().flat_map(|list| inner.padded(list, width)));
            assert_cells(batch, &[rows.len(), height, width], &cells);
        }
    });
}

/// Shuffled rows of this many scalars are laid side by side, if they are under half of the data.
#[test]
fn scalars_of_every_width_keep_their_values_and_nulls() {
    let types = [DataType::Int8, DataType::Int16, DataType::Int32, DataType::Int64, DataType::UInt8, DataType::UInt32];
    let any_rows = vec(vec(option::weighted(0.9, 0..100_i64), types.len()), 1..150);
    for_all(20, (any_rows, any_batching()), |(rows, batching)| {
        let names = ["a", "b", "c", "d", "e", "f"];
        let column = |at: usize| cast(&Int64Array::from_iter(rows.iter().map(|row| row[at])), &types[at]).unwrap();
        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..rows.len() as i64));
        let notes: ArrayRef = Arc::new(StringArray::from(vec!["a".repeat(200); rows.len()]));
        let columns = (0..names.len()).map(|at| (names[at], column(at))).chain([("id", ids), ("notes", notes)]);
        let padding = names.into_iter().fold(Padding::default(), |all, name| all.column(name, Pad::new().fill(100)));
        let builder = batching.loader(&RecordBatch::try_from_iter(columns).unwrap());
        let batches = epoch(builder.batch_size(batching.batch_size * 9).pad(padding));
        assert_every_row_once(&batches, rows.len());
        for batch in &batches {
            for (at, name) in names.into_iter().enumerate() {
                let Values::Tensor(found) = batch.get(name).unwrap().clone() else { panic!("{name} holds numbers") };
                let cells = Vec::from_iter(positions(batch).map(|row| rows[row][at]));
                let filled = Vec::from_iter(cells.iter().map(|cell| cell.unwrap_or(100)));
                assert_eq!(found.cast(DType::Int64).unwrap().values::<i64>().unwrap(), filled);
                assert_eq!(
                    values::<bool>(batch, &format!("{name}_mask")),
                    Vec::from_iter(cells.iter().map(Option::is_some))
                );
            }
        }
    });
}

#[test]
fn windows_show_the_steps_around_each_anchor() {
    let any_anchors = (0..4_usize, 1..4_usize, 1..4_usize, option::of(1..4_usize));
    let any_offsets = prop_oneof![
        vec(-5..6_i64, 1..5),
        (-5..2_i64, 1..8_i64).prop_map(|(first, count)| Vec::from_iter(first..first + count))
    ];
    let cases = (vec(any_list(), 0..12), any_offsets, any_anchors, any_batching());
    for_all(120, cases, |(mut series, offsets, (min_past, min_future, stride, last), batching)| {
        // It is an error if no series has a window.
        series.push(Some((1..9).map(Some).collect()));
        let windows =
            Windows::new().span("x", offsets.clone()).min_past(min_past).min_future(min_future).stride(stride);
        let windows = last.into_iter().fold(windows, |windows, count| windows.sample(Sample::Last).count(count));
        let builder = batching.loader(&with_ids(list_array(&series))).pad(Pad::new().fill(FILL));
        let series = Vec::from_iter(series.into_iter().map(Option::unwrap_or_default));

        let mut found = Vec::new();
        for batch in epoch(builder.windows(windows)) {
            let anchors = Vec::from_iter(positions(&batch).zip(values::<i64>(&batch, "anchor")));
            let step = |row: usize, time: i64| *series[row].get(usize::try_from(time).ok()?)?;
            let cells =
                anchors.iter().flat_map(|&(row, anchor)| offsets.iter().map(move |offset| step(row, anchor + offset)));
            assert_cells(&batch, &[anchors.len(), offsets.len()], &Vec::from_iter(cells));
            found.extend(anchors);
        }
        let mut expected = Vec::new();
        for (row, steps) in series.iter().enumerate() {
            let eligible = min_past..(steps.len() + 1).saturating_sub(min_future);
            let anchors: Vec<usize> = match last {
                Some(count) => eligible.rev().step_by(stride).take(count).collect(),
                None => eligible.step_by(stride).collect(),
            };
            expected.extend(anchors.into_iter().map(|anchor| (row, anchor as i64)));
        }
        assert_eq!(sorted(found), sorted(expected));
    });
}

/// The segments of each packed row, each with its row's position. It checks the columns that describe them.
fn unpack(batches: &[Batch], length: usize) -> Vec<Vec<(usize, Vec<i64>)>> {
    let mut packs = Vec::new();
    for batch in batches {
        let [tokens, segment_ids, position_ids, lengths, ids] =
            ["x", "segment_ids", "position_ids", "segment_lengths", "id"].map(|path| values::<i64>(batch, path));
        let most = lengths.len() / batch.num_rows();
        // The segment and the position in it of each cell.
        let mut places = Vec::new();
        for (pack, mut rest) in tokens.chunks(length).enumerate() {
            let mut segments = Vec::new();
            for at in (pack * most..).take(most).take_while(|&at| lengths[at] > 0) {
                segments.push((ids[at] as usize, rest.split_off(..lengths[at] as usize).unwrap().to_vec()));
                places.extend((0..lengths[at]).map(|position| (segments.len() as i64, position)));
            }
            assert_eq!(rest, vec![FILL; rest.len()]);
            places.resize((pack + 1) * length, (0, 0));
            packs.push(segments);
        }
        assert_eq!(Vec::from_iter(segment_ids.into_iter().zip(position_ids)), places);
        assert_eq!(values::<bool>(batch, "x_mask"), Vec::from_iter(places.iter().map(|&(segment, _)| segment > 0)));
    }
    packs
}

fn packed(lists: &[Vec<i64>], pack: Pack, batching: Batching) -> Vec<Batch> {
    epoch(batching.loader(&with_ids(list_array(&nullable(lists)))).pack(pack).pad(Pad::new().fill(FILL)))
}

#[test]
fn best_fit_packs_each_segment_whole_and_once() {
    let cases = (vec(0..15_usize, 4..30), 1..12_usize, any::<bool>(), option::of(1..4_usize), any_batching());
    for_all(80, cases, |(lengths, length, splits, max_segments, batching)| {
        let lists = distinct_lists(&lengths);
        let pack = Pack::new(length).overflow(if splits { Overflow::Split } else { Overflow::Truncate });
        let packs = unpack(&packed(&lists, max_segments.into_iter().fold(pack, Pack::max_segments), batching), length);
        assert!(packs.iter().all(|segments| (1..=max_segments.unwrap_or(length)).contains(&segments.len())));
        let kept = if splits { usize::MAX } else { 1 };
        let parts = |row: usize| lists[row].chunks(length).take(kept).map(move |part| (row, part.to_vec()));
        assert_eq!(sorted(packs.concat()), Vec::from_iter((0..lists.len()).flat_map(parts)));
    });
}

#[test]
fn concat_packs_cut_the_rows_laid_end_to_end() {
    for_all(60, (vec(0..15_usize, 4..30), 1..12_usize, any_batching()), |(lengths, length, batching)| {
        let lists = distinct_lists(&lengths);
        let pack = Pack::new(length).strategy(sheaf::Strategy::Concat);
        let found = unpack(&packed(&lists, pack, Batching { seed: None, ..batching }), length);
        let tokens = Vec::from_iter(
            lists.iter().enumerate().flat_map(|(row, list)| list.iter().map(move |&token| (row, token))),
        );
        let segment = |run: &[(usize, i64)]| (run[0].0, Vec::from_iter(run.iter().map(|&(_, token)| token)));
        let expected = tokens.chunks(length).map(|pack| Vec::from_iter(pack.chunk_by(|a, b| a.0 == b.0).map(segment)));
        assert_eq!(found, Vec::from_iter(expected));
    });
}
