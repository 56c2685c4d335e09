//! Sequence packing: chooses the rows that share a packed row.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::runs::Runs;
use crate::error::{Result, bail};
use crate::layout::{Overflow, Pack};
use crate::random::Random;

/// Consecutive values of one row.
#[derive(Clone, Copy, Default)]
pub(super) struct Segment {
    /// The row's index among the rows that its pool yields.
    pub index: u32,
    pub start: u32,
    pub len: u32,
}

/// How full the last packed row of a pool is, when the next pool continues it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct OpenRow {
    pub positions: usize,
    pub segments: usize,
}

impl OpenRow {
    /// Counts the packed rows that [`concatenate`] builds from `values` values, if segments are unlimited.
    pub fn add(&mut self, values: u64, pack: &Pack) -> u64 {
        let all = self.positions as u64 + values;
        let length = pack.length as u64;
        let positions = (all % length) as usize;
        *self = Self { positions, segments: positions.min(1) };
        all.div_ceil(length)
    }
}

/// Concatenates `rows` after the contents of `open`, and updates `open` to describe the last packed row.
pub(super) fn concatenate(rows: impl Iterator<Item = Segment>, pack: &Pack, open: &mut OpenRow) -> Runs<Segment> {
    let mut runs = Runs::with_capacity(rows.size_hint().0 + rows.size_hint().0 / 8);
    for mut rest in rows {
        while rest.len > 0 {
            let len = (rest.len as usize).min(pack.length - open.positions) as u32;
            runs.items.push(Segment { len, ..rest });
            rest.start += len;
            rest.len -= len;
            *open = OpenRow { positions: open.positions + len as usize, segments: open.segments + 1 };
            if open.positions == pack.length || Some(open.segments) == pack.max_segments {
                runs.close();
                *open = OpenRow::default();
            }
        }
    }
    if open.segments > 0 {
        runs.close();
    }
    runs
}

/// Best-fit decreasing bin packing. The packed rows are then shuffled, or else ordered by their first row.
pub(super) fn best_fit(
    rows: impl Iterator<Item = Segment>,
    pack: &Pack,
    random: Option<Random>,
) -> Result<Runs<Segment>> {
    let length = pack.length.min(u32::MAX as usize) as u32;
    let kept = |row: &Segment| if pack.overflow == Overflow::Truncate { row.len.min(length) } else { row.len };
    let rows: Vec<Segment> = rows.collect();
    let count: u64 = rows.iter().map(|row| u64::from(kept(row).div_ceil(length))).sum();
    if count > u32::MAX.into() {
        bail!(
            Limit,
            "strategy='best_fit' packs at most {} segments at a time, and these rows make {count}: \
             give Pack a greater length, or the loader less memory",
            u32::MAX
        );
    }
    let pieces = |row: Segment| {
        let end = kept(&row);
        (0..end).step_by(length as usize).map(move |start| Segment { start, len: length.min(end - start), ..row })
    };
    let mut segments = Vec::with_capacity(count as usize);
    segments.extend(rows.into_iter().flat_map(pieces));
    // Each key has the inverted length in its high half, and the index in its low half.
    let key = |(segment, own): (usize, &Segment)| u64::from(!own.len) << u32::BITS | segment as u64;
    let mut longest_first: Vec<u64> = segments.iter().enumerate().map(key).collect();
    longest_first.par_sort_unstable();

    let mut bins_by_room: BTreeMap<u32, Vec<usize>> = BTreeMap::new();
    let mut sizes = Vec::<usize>::new();
    let mut bin_of = vec![0u32; segments.len()];
    for key in longest_first {
        let len = !(key >> u32::BITS) as u32;
        let segment = key as u32 as usize;
        let fullest =
            bins_by_room.range_mut(len..).next().and_then(|(&room, bins)| Some((room, bins.pop()?, bins.is_empty())));
        let (room, bin, was_last) = fullest.unwrap_or_else(|| {
            sizes.push(0);
            (length, sizes.len() - 1, false)
        });
        if was_last {
            bins_by_room.remove(&room);
        }
        bin_of[segment] = bin as u32;
        sizes[bin] += 1;
        if room > len && Some(sizes[bin]) != pack.max_segments {
            bins_by_room.entry(room - len).or_default().push(bin);
        }
    }

    let mut seen = vec![false; sizes.len()];
    let mut order: Vec<usize> =
        bin_of.iter().map(|&bin| bin as usize).filter(|&bin| !std::mem::replace(&mut seen[bin], true)).collect();
    // Ordered by first row alone, bins of many short rows would come early.
    if let Some(mut random) = random {
        random.shuffle(&mut order);
    }
    let mut next = vec![0; sizes.len()];
    let mut ends = Vec::with_capacity(sizes.len());
    for bin in order {
        next[bin] = ends.last().copied().unwrap_or(0);
        ends.push(next[bin] + sizes[bin]);
    }
    let mut items = vec![Segment::default(); segments.len()];
    for (segment, bin) in segments.into_iter().zip(bin_of) {
        items[next[bin as usize]] = segment;
        next[bin as usize] += 1;
    }
    Ok(Runs { items, ends })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_many_segments_are_an_error() {
        let rows = (0..2).map(|index| Segment { index, start: 0, len: u32::MAX - 1 });
        let error = best_fit(rows, &Pack::new(1).overflow(Overflow::Split), None).err().unwrap();
        assert!(error.message().contains("greater length"));
    }
}
