//! Estimates the real decoded size of rows, where the metadata understates it.

use std::ops::Range;

use arrow_schema::SchemaRef;

use super::table::{Section, Table};
use crate::error::Result;
use crate::ranges::share;
use crate::source::schema::size::decoded_bytes;

/// The number of positions that are sampled, and the most rows and bytes read at each.
const SAMPLE_POSITIONS: u64 = 16;
const SAMPLE_ROWS: u64 = 32;
const SAMPLE_BYTES: u64 = 256 << 10;

pub(crate) fn total_bytes(sections: &[Section]) -> u64 {
    sections.iter().fold(0, |bytes, section| bytes.saturating_add(section.bytes))
}

/// Adds the sizes of two sets of columns of the same rows. The result has the section boundaries of both.
pub(crate) fn added(first: &[Section], second: &[Section]) -> Vec<Section> {
    let mut sum = Vec::with_capacity(first.len());
    let mut second = second.iter().copied();
    let mut other = Section { rows: 0, bytes: 0 };
    for mut own in first.iter().copied() {
        while own.rows > 0 {
            if other.rows == 0 {
                other = second.next().expect("both have the same rows");
            }
            let rows = own.rows.min(other.rows);
            sum.push(Section { rows, bytes: own.take(rows).saturating_add(other.take(rows)) });
        }
    }
    sum
}

impl Section {
    /// Removes the first `rows`, and returns their share of the bytes.
    fn take(&mut self, rows: u64) -> u64 {
        let bytes = self.bytes_of(rows);
        *self = Self { rows: self.rows - rows, bytes: self.bytes - bytes };
        bytes
    }

    fn bytes_of(&self, rows: u64) -> u64 {
        share(self.bytes, rows, self.rows)
    }
}

/// Sections with the rows of `weights`, with `bytes` distributed in proportion to their weights.
pub(in crate::source) fn in_proportion(weights: &[Section], bytes: u64) -> Vec<Section> {
    let whole = total_bytes(weights);
    let mut weight = 0u64;
    let mut given = 0;
    let mut sections = weights.to_vec();
    for section in &mut sections {
        weight = weight.saturating_add(section.bytes);
        section.bytes = share(bytes, weight, whole) - given;
        given += section.bytes;
    }
    sections
}

/// Splits `whole` where its row size changes, unless assuming equal rows is wrong by less than `tolerance` bytes.
///
/// `profile` covers the same rows in small steps.
pub(in crate::source) fn split_where_uneven(whole: Section, profile: &[Section], tolerance: u64) -> Vec<Section> {
    let excess = |step: &Section| step.bytes.saturating_sub(whole.bytes_of(step.rows).saturating_mul(2));
    if profile.iter().map(excess).fold(0, u64::saturating_add) <= tolerance {
        return vec![whole];
    }
    let mut sections: Vec<Section> = Vec::new();
    for &step in profile {
        let is_alike = |open: &Section| {
            let expected = open.bytes_of(step.rows);
            step.bytes <= expected.saturating_mul(2) && expected <= step.bytes.saturating_mul(2)
        };
        match sections.last_mut().filter(|open| is_alike(open)) {
            Some(open) => *open = Section { rows: open.rows + step.rows, bytes: open.bytes + step.bytes },
            None => sections.push(step),
        }
    }
    sections
}

/// The ratio of real size to the size in `sections`, for a sample of rows from all over the table.
pub(crate) fn sampled_ratio(table: &dyn Table, wanted: &SchemaRef, sections: &[Section]) -> Result<f64> {
    let all = total_bytes(sections);
    let mut positions =
        (0..SAMPLE_POSITIONS).map(|position| all / (2 * SAMPLE_POSITIONS) * (2 * position + 1)).peekable();
    let mut ranges = Vec::<Range<u64>>::new();
    let mut expected = 0;
    let mut first_row = 0;
    let mut bytes_before = 0u64;
    for section in sections {
        let rows_in = |bytes: u64| share(section.rows, bytes, section.bytes);
        while let Some(position) = positions.next_if(|&position| position - bytes_before < section.bytes) {
            let start = first_row + rows_in(position - bytes_before);
            let end = (start + rows_in(SAMPLE_BYTES).clamp(1, SAMPLE_ROWS)).min(first_row + section.rows);
            if ranges.last().is_none_or(|last| last.end < start) {
                expected += section.bytes_of(end - start);
                ranges.push(start..end);
            }
        }
        first_row += section.rows;
        bytes_before = bytes_before.saturating_add(section.bytes);
    }
    if expected == 0 {
        return Ok(1.0);
    }
    Ok(table.read(&ranges, wanted)?.iter().map(decoded_bytes).sum::<u64>() as f64 / expected as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sections<const N: usize>(sizes: [(u64, u64); N]) -> Vec<Section> {
        sizes.map(|(rows, bytes)| Section { rows, bytes }).into()
    }

    #[test]
    fn sizes_add_across_different_cuts() {
        let sum = added(&sections([(10, 100), (10, 20)]), &sections([(5, 7), (15, 300)]));
        assert_eq!(sum, sections([(5, 57), (5, 150), (10, 220)]));
    }

    #[test]
    fn only_rows_that_are_far_from_even_are_cut() {
        let profile = sections([(100, 100), (100, 120), (2, 5000), (2, 4000), (100, 80)]);
        let whole = Section { rows: 304, bytes: 9300 };
        assert_eq!(split_where_uneven(whole, &profile, 1000), sections([(200, 220), (4, 9000), (100, 80)]));
        assert_eq!(split_where_uneven(whole, &profile, 9000), [whole]);
    }
}
