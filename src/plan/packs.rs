//! Chooses the rows that share a packed row.

use std::collections::BTreeMap;

use super::units::Groups;
use crate::layout::{Overflow, Pack, Pick};
use crate::random::Random;

/// How full the last packed row of a pool is, when the next pool goes on with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Open {
    pub positions: usize,
    pub segments: usize,
}

/// Lays `rows` end to end, after what `open` holds. It is left as the last packed row is.
pub(super) fn concatenate(rows: impl Iterator<Item = Pick>, pack: &Pack, open: &mut Open) -> Groups {
    let mut groups = Groups::default();
    for mut rest in rows {
        while rest.len > 0 {
            let len = (rest.len as usize).min(pack.length - open.positions) as u32;
            groups.picks.push(Pick { len, ..rest });
            (rest.start, rest.len) = (rest.start + len, rest.len - len);
            *open = Open { positions: open.positions + len as usize, segments: open.segments + 1 };
            if open.positions == pack.length || Some(open.segments) == pack.max_segments {
                groups.close();
                *open = Open::default();
            }
        }
    }
    if open.segments > 0 {
        groups.close();
    }
    groups
}

/// Best fit, longest first. Packed rows and their segments then come at random, or by their first row.
pub(super) fn best_fit(rows: impl Iterator<Item = Pick>, pack: &Pack, random: Option<Random>) -> Groups {
    let length = pack.length.min(u32::MAX as usize) as u32;
    let pieces = |row: Pick| {
        let end = if pack.overflow == Overflow::Truncate { row.len.min(length) } else { row.len };
        (0..end).step_by(length as usize).map(move |start| Pick { start, len: length.min(end - start), ..row })
    };
    let segments: Vec<Pick> = rows.flat_map(pieces).collect();
    let mut longest_first: Vec<usize> = (0..segments.len()).collect();
    longest_first.sort_by_key(|&segment| std::cmp::Reverse(segments[segment].len));

    let mut bins_by_room: BTreeMap<u32, Vec<usize>> = BTreeMap::new();
    let (mut sizes, mut bin_of) = (Vec::<usize>::new(), vec![0; segments.len()]);
    for segment in longest_first {
        let len = segments[segment].len;
        let fullest =
            bins_by_room.range_mut(len..).next().and_then(|(&room, bins)| Some((room, bins.pop()?, bins.is_empty())));
        let (room, bin, was_last) = fullest.unwrap_or_else(|| {
            sizes.push(0);
            (length, sizes.len() - 1, false)
        });
        if was_last {
            bins_by_room.remove(&room);
        }
        bin_of[segment] = bin;
        sizes[bin] += 1;
        if room > len && Some(sizes[bin]) != pack.max_segments {
            bins_by_room.entry(room - len).or_default().push(bin);
        }
    }

    let mut seen = vec![false; sizes.len()];
    let mut order: Vec<usize> =
        bin_of.iter().copied().filter(|&bin| !std::mem::replace(&mut seen[bin], true)).collect();
    // By first row alone, bins of many short rows would come early.
    random.into_iter().for_each(|mut random| random.shuffle(&mut order));
    let (mut next, mut ends) = (vec![0; sizes.len()], Vec::with_capacity(sizes.len()));
    for bin in order {
        next[bin] = ends.last().copied().unwrap_or(0);
        ends.push(next[bin] + sizes[bin]);
    }
    let mut picks = segments.clone();
    for (segment, bin) in segments.into_iter().zip(bin_of) {
        picks[next[bin]] = segment;
        next[bin] += 1;
    }
    Groups { picks, ends }
}
