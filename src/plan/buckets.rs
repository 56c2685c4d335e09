//! Puts rows of similar length together.

use super::units::Groups;
use crate::layout::{Axis, Pick};
use crate::random::Random;

const UNIT: u64 = 1 << 24;
/// Lengths are sorted with up to 3% of noise, so that a row meets other rows each epoch.
const NOISE: u64 = UNIT * 3 / 100;

/// `rows` by their length after any cut.
pub(super) fn by_length(rows: impl Iterator<Item = Pick>, axis: &Axis, mut random: Option<&mut Random>) -> Vec<Pick> {
    let mut keyed = |row: Pick| {
        let key = match &mut random {
            Some(random) => ((row.len as usize).min(axis.cut) as u64 + 1) * (UNIT + random.below(NOISE)),
            None => row.len.into(),
        };
        (key, row)
    };
    let mut rows: Vec<(u64, Pick)> = rows.map(&mut keyed).collect();
    rows.sort_by_key(|(key, _)| *key);
    rows.into_iter().map(|(_, row)| row).collect()
}

/// Sorted rows with their batches in random order. The first `head` rows finish an earlier pool's batch.
pub(super) fn shuffle_batches(sorted: Vec<Pick>, head: usize, batch_size: usize, random: &mut Random) -> Vec<Pick> {
    let head = head.min(sorted.len());
    let full = (sorted.len() - head) / batch_size;
    let size = |block: usize| match block {
        0 => head,
        _ if block <= full => batch_size,
        _ => (sorted.len() - head) % batch_size,
    };
    // Blocks take their stretches of the sorted rows at random, so the short ones are not always the same rows.
    let mut blocks: Vec<usize> = (0..full + 2).collect();
    random.shuffle(&mut blocks);
    let mut starts = vec![0; blocks.len()];
    blocks.into_iter().fold(0, |start, block| {
        starts[block] = start;
        start + size(block)
    });
    starts.into_iter().enumerate().flat_map(|(block, start)| &sorted[start..][..size(block)]).copied().collect()
}

/// Batches of sorted rows, each of at most `most_rows`, and of at most `tokens` once padded.
pub(super) fn within_budget(
    sorted: Vec<Pick>,
    axis: &Axis,
    tokens: usize,
    most_rows: usize,
    random: Option<&mut Random>,
) -> Groups {
    let (mut batches, mut longest) = (Vec::<std::ops::Range<usize>>::new(), 0);
    for (index, row) in sorted.iter().enumerate() {
        longest = longest.max(row.len as usize);
        match batches.last_mut() {
            Some(batch)
                if batch.len() < most_rows && (batch.len() + 1).saturating_mul(axis.width(longest)) <= tokens =>
            {
                batch.end += 1
            }
            _ => {
                batches.push(index..index + 1);
                longest = row.len as usize;
            }
        }
    }
    random.into_iter().for_each(|random| random.shuffle(&mut batches));
    let mut groups = Groups::default();
    for batch in batches {
        groups.picks.extend(sorted[batch].iter().zip(0..).map(|(row, slot)| Pick { slot, ..*row }));
        groups.close();
    }
    groups
}
