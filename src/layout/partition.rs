//! Finds which of many parts a position falls in, in constant time on average.

use crate::memory::prefetch;

/// Consecutive parts of given sizes.
#[derive(Clone, Debug)]
pub(crate) struct Partition {
    /// Where each part starts, then the total.
    starts: Vec<u64>,
    /// The part that contains each multiple of `1 << shift`.
    hints: Vec<usize>,
    shift: u32,
}

impl Partition {
    pub fn new(sizes: impl IntoIterator<Item = u64>) -> Self {
        let mut starts = vec![0u64];
        for size in sizes {
            starts.push(starts[starts.len() - 1].saturating_add(size));
        }
        let total = starts[starts.len() - 1];
        // Using many more hints than parts makes the search's branch predictable, and is cheap when there are few
        // parts.
        let wanted_hints = starts.len().max((starts.len() * 64).min(4096)) as u64;
        let shift = (total / wanted_hints + 1).next_power_of_two().ilog2();
        let mut part = 0;
        let hint = |index: u64| {
            while starts[part + 1] <= index << shift {
                part += 1;
            }
            part
        };
        Self { hints: (0..total.div_ceil(1 << shift)).map(hint).collect(), starts, shift }
    }

    pub fn total(&self) -> u64 {
        self.starts[self.starts.len() - 1]
    }

    pub fn start(&self, part: usize) -> u64 {
        self.starts[part]
    }

    pub fn sizes(&self) -> impl Iterator<Item = u64> {
        self.starts.windows(2).map(|pair| pair[1] - pair[0])
    }

    /// [`Self::find`] for many positions, with prefetching so that their cache misses overlap.
    pub fn find_all(&self, positions: &[u64]) -> Vec<(usize, u64)> {
        let hint = |position: &u64| &self.hints[(position >> self.shift) as usize];
        positions.iter().for_each(|position| prefetch(hint(position)));
        positions.iter().for_each(|position| prefetch(&self.starts[*hint(position) + 1]));
        positions.iter().map(|&position| self.find(position)).collect()
    }

    /// The part that contains `position`, which must be below the total, and the offset within that part.
    #[inline]
    pub fn find(&self, position: u64) -> (usize, u64) {
        let mut part = self.hints[(position >> self.shift) as usize];
        while self.starts[part + 1] <= position {
            part += 1;
        }
        (part, position - self.starts[part])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_every_position_past_empty_parts() {
        let sizes = [0, 3, 0, 0, 70_000, 1, 1, 0, 5, 0];
        let partition = Partition::new(sizes);
        let expected = sizes.iter().enumerate().flat_map(|(part, &size)| (0..size).map(move |within| (part, within)));
        assert!((0..partition.total()).map(|position| partition.find(position)).eq(expected));
    }
}
