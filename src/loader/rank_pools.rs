//! Reads only the rows that a rank has yet to yield, where the epoch plan's pools would contain many more.
//!
//! Each plain row is one unit, whose position in the epoch does not depend on how the rows are read. So these pools
//! produce the same batches as the epoch plan's.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::collate::Chunks;
use crate::dataset::once;
use crate::error::Result;
use crate::source::Section;

/// Data of up to this size is read in one go.
pub(super) const SMALL_BYTES: u64 = 1 << 20;

pub(super) struct RankPools {
    /// The units of each pool, sorted and disjoint.
    pub spans: Vec<Range<u64>>,
    /// The rows of each pool, if later epochs reuse them.
    cached: Vec<OnceLock<Arc<Chunks>>>,
}

impl RankPools {
    pub fn new(spans: Vec<Range<u64>>, are_cached: bool) -> Self {
        let cached = spans.iter().filter(|_| are_cached).map(|_| OnceLock::new()).collect();
        Self { spans, cached }
    }

    /// The pools that contain any of `units`.
    pub fn overlapping(&self, units: Range<u64>) -> Range<usize> {
        if units.is_empty() {
            return 0..0;
        }
        self.spans.partition_point(|span| span.end <= units.start)
            ..self.spans.partition_point(|span| span.start < units.end)
    }

    pub fn is_read(&self, pool: usize) -> bool {
        self.cached.get(pool).is_some_and(|cached| cached.get().is_some())
    }

    pub fn chunks(&self, pool: usize, read: impl FnOnce() -> Result<Arc<Chunks>>) -> Result<Arc<Chunks>> {
        match self.cached.get(pool) {
            Some(cached) => once(cached, read).cloned(),
            None => read(),
        }
    }
}

/// Splits sorted `rows` into pools that double in size, up to `max_bytes`. The first has at most `first_rows`.
///
/// A pool ends at a section boundary, so that no page is decoded twice, unless the section is too large for a pool.
pub(super) fn growing_spans(
    rows: &[Range<u64>],
    sections: &[Section],
    first_rows: u64,
    max_bytes: u64,
) -> Vec<Range<u64>> {
    let mut spans: Vec<Range<u64>> = Vec::new();
    let mut wanted_bytes = 0;
    let mut room = 0;
    let mut rows = rows.iter().cloned();
    let mut rest = rows.next().unwrap_or_default();
    let mut section_end = 0;
    for section in sections {
        section_end += section.rows;
        let row_bytes = section.bytes.div_ceil(section.rows).max(1);
        while !rest.is_empty() && rest.start < section_end {
            let left = rest.end.min(section_end) - rest.start;
            let even = left.div_ceil(left.saturating_mul(row_bytes).div_ceil(max_bytes));
            let count = if spans.is_empty() { even.min(first_rows) } else { even };
            let bytes = count.saturating_mul(row_bytes);
            match spans.last_mut().filter(|open| open.end == rest.start && bytes <= room) {
                Some(open) => open.end += count,
                None => {
                    spans.push(rest.start..rest.start + count);
                    room = wanted_bytes;
                    wanted_bytes = wanted_bytes.max(bytes).max(2 * SMALL_BYTES).saturating_mul(2).min(max_bytes);
                }
            }
            room = room.saturating_sub(bytes);
            rest.start += count;
            if rest.is_empty() {
                rest = rows.next().unwrap_or_default();
            }
        }
    }
    spans
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pools_start_with_a_batch_and_grow_within_the_budget() {
        let mut sections = vec![Section { rows: 1024, bytes: 1 << 20 }; 30];
        sections.push(Section { rows: 20 * 1024, bytes: 20 << 20 });
        let spans = growing_spans(&[512..20 * 1024, 25 * 1024..50 * 1024], &sections, 64, 8 << 20);
        let expected = [512..576, 576..4096, 4096..12_288, 12_288..20_480, 25_600..30_720];
        assert_eq!(spans[..5], expected);
        assert_eq!(spans[5..], [30_720..37_547, 37_547..44_374, 44_374..51_200]);
    }
}
