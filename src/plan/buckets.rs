//! Bucketing: batches rows of similar length together.

use std::ops::Range;

use rayon::prelude::*;

use super::runs::Runs;
use crate::layout::Axis;
use crate::random::Random;

const UNIT: u64 = 1 << 24;
/// Lengths are sorted with up to 3% of noise, so that a row is batched with different rows each epoch.
const NOISE: u64 = UNIT * 3 / 100;

/// A row's sort key and index. The struct is packed, since a pool has one for each row.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Keyed(u64, u32);

/// The indices of rows with these `lengths`, sorted by truncated length.
pub(super) fn by_length(lengths: impl Iterator<Item = u32>, axis: &Axis, mut random: Option<&mut Random>) -> Vec<u32> {
    let mut key = |length: u32| match &mut random {
        Some(random) => ((length as usize).min(axis.cut) as u64 + 1) * (UNIT + random.below(NOISE)),
        None => length.into(),
    };
    let mut rows: Vec<Keyed> = lengths.enumerate().map(|(index, length)| Keyed(key(length), index as u32)).collect();
    rows.par_sort_unstable_by_key(|&Keyed(key, index)| (key, index));
    rows.iter().map(|row| row.1).collect()
}

/// Shuffles whole batches of sorted rows. The first `head` rows complete an earlier pool's last batch.
pub(super) fn shuffle_batches(sorted: Vec<u32>, head: usize, batch_size: usize, random: &mut Random) -> Vec<u32> {
    let head = head.min(sorted.len());
    let full = (sorted.len() - head) / batch_size;
    let size = |block: usize| match block {
        0 => head,
        _ if block <= full => batch_size,
        _ => (sorted.len() - head) % batch_size,
    };
    // Blocks take their ranges of the sorted rows at random, so the short blocks do not always get the same rows.
    let mut blocks: Vec<usize> = (0..full + 2).collect();
    random.shuffle(&mut blocks);
    let mut starts = vec![0; blocks.len()];
    let mut next = 0;
    for block in blocks {
        starts[block] = next;
        next += size(block);
    }
    Vec::from_iter(starts.into_iter().enumerate().map(|(block, start)| &sorted[start..][..size(block)])).concat()
}

/// Batches of sorted rows, each with at most `max_rows` rows and at most `tokens` tokens after padding.
pub(super) fn within_budget(
    sorted: &[u32],
    length: impl Fn(u32) -> usize,
    axis: &Axis,
    (tokens, max_rows): (usize, usize),
    random: Option<&mut Random>,
) -> Runs<u32> {
    let mut batches = Vec::<Range<usize>>::new();
    let mut longest = 0;
    for (index, length) in sorted.iter().map(|&row| length(row)).enumerate() {
        longest = longest.max(length);
        match batches.last_mut() {
            Some(batch)
                if batch.len() < max_rows && (batch.len() + 1).saturating_mul(axis.width(longest)) <= tokens =>
            {
                batch.end += 1
            }
            _ => {
                batches.push(index..index + 1);
                longest = length;
            }
        }
    }
    runs_of(sorted, batches, random)
}

/// Batches of rows that have the same class. Each class ends with a short batch, unless `drops_short` is set.
pub(super) fn by_class(classes: &[u32], batch_size: usize, drops_short: bool, mut random: Option<Random>) -> Runs<u32> {
    let mut sorted = Vec::from_iter(0..classes.len() as u32);
    if let Some(random) = &mut random {
        random.shuffle(&mut sorted);
    }
    sorted.par_sort_by_key(|&row| classes[row as usize]);
    let mut batches = Vec::new();
    let mut start = 0;
    let alike = sorted.chunk_by(|&one, &other| classes[one as usize] == classes[other as usize]);
    for rows in alike.flat_map(|rows| rows.chunks(batch_size)) {
        batches.extend((rows.len() == batch_size || !drops_short).then_some(start..start + rows.len()));
        start += rows.len();
    }
    runs_of(&sorted, batches, random.as_mut())
}

fn runs_of(sorted: &[u32], mut batches: Vec<Range<usize>>, random: Option<&mut Random>) -> Runs<u32> {
    if let Some(random) = random {
        random.shuffle(&mut batches);
    }
    let mut runs = Runs::with_capacity(sorted.len());
    for batch in batches {
        runs.items.extend(&sorted[batch]);
        runs.close();
    }
    runs
}
