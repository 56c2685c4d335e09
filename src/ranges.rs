//! Ranges of rows or bytes.

use std::ops::Range;

/// Sorts the ranges, drops the empty ones, and merges those that are at most `max_gap` apart.
pub(crate) fn merge_near(mut ranges: Vec<Range<u64>>, max_gap: u64) -> Vec<Range<u64>> {
    ranges.sort_unstable_by_key(|range| range.start);
    let mut merged: Vec<Range<u64>> = Vec::new();
    for range in ranges.into_iter().filter(|range| !range.is_empty()) {
        match merged.last_mut() {
            Some(last) if range.start <= last.end.saturating_add(max_gap) => last.end = last.end.max(range.end),
            _ => merged.push(range),
        }
    }
    merged
}

/// `whole * part / parts`, rounded down and without overflow.
pub(crate) fn share(whole: u64, part: u64, parts: u64) -> u64 {
    u64::try_from(u128::from(whole) * u128::from(part) / u128::from(parts.max(1))).unwrap_or(u64::MAX)
}
