//! A sum tree whose nodes are one cache line each. It samples slots in proportion to their mass, `priority ^ alpha`.
//!
//! A node's sum and minimum are always recomputed from its children, so rounding errors do not accumulate, and the
//! tree depends only on the masses. A batch traverses the tree one level at a time, which lets the
//! cache misses of different draws overlap.

use crate::error::Result;
use crate::memory::{Block, prefetch, typed, typed_mut};
use crate::random::Random;

const FANOUT: usize = 8;
type Node = [f64; FANOUT];

/// The mass of each slot. Slots are filled from the first on, and an empty one has the mass 0.
pub(super) struct Priorities {
    /// The levels of the tree, from the masses up to the root.
    sums: Vec<Level>,
    /// The smallest mass under each node of the same level of `sums`.
    minimums: Vec<Level>,
    filled: usize,
}

struct Level(Block);

impl Level {
    fn new(entries: usize) -> Result<Self> {
        Block::zeroed(entries.div_ceil(FANOUT).saturating_mul(size_of::<Node>())).map(Self)
    }

    fn entries(&self) -> &[f64] {
        typed(&self.0)
    }

    fn entries_mut(&mut self) -> &mut [f64] {
        typed_mut(&mut self.0)
    }

    fn nodes(&self) -> &[Node] {
        self.entries().as_chunks().0
    }
}

impl Priorities {
    pub fn new(capacity: usize) -> Result<Self> {
        let mut sums = vec![Level::new(capacity)?];
        let mut minimums = Vec::new();
        while let nodes @ 2.. = sums[minimums.len()].nodes().len() {
            sums.push(Level::new(nodes)?);
            minimums.push(Level::new(nodes)?);
        }
        Ok(Self { sums, minimums, filled: 0 })
    }

    pub fn masses(&self) -> &[f64] {
        &self.sums[0].entries()[..self.filled]
    }

    pub fn smallest(&self) -> f64 {
        smallest(&self.minimums.last().unwrap_or(&self.sums[0]).nodes()[0])
    }

    /// Prefetches the nodes that [`Self::set`] reads first.
    pub fn prefetch(&self, slot: usize) {
        prefetch(self.sums[0].0.as_ptr().cast::<f64>().wrapping_add(slot));
        for level in self.sums.get(1).into_iter().chain(self.minimums.first()) {
            prefetch(level.0.as_ptr().cast::<f64>().wrapping_add(slot / FANOUT));
        }
    }

    /// Sets the mass of each of `slots`. Masses must be positive. `slots` is overwritten as scratch space.
    pub fn set(&mut self, slots: &mut Vec<usize>, masses: impl IntoIterator<Item = f64>) {
        let entries = self.sums[0].entries_mut();
        for (&slot, mass) in slots.iter().zip(masses) {
            entries[slot] = mass;
            self.filled = self.filled.max(slot + 1);
        }
        for level in 0..self.minimums.len() {
            let (below, above) = self.sums.split_at_mut(level + 1);
            let (least_below, least_above) = self.minimums.split_at_mut(level);
            let sums = below[level].nodes();
            let least = least_below.last().unwrap_or(&below[0]).nodes();
            let sums_above = above[0].entries_mut();
            let least_above = least_above[0].entries_mut();
            if slots.len() > sums.len() {
                slots.clear();
                slots.extend(0..sums.len());
            } else {
                slots.iter_mut().for_each(|slot| *slot /= FANOUT);
            }
            for &node in slots.iter() {
                sums_above[node] = sum(&sums[node]);
                least_above[node] = smallest(&least[node]);
            }
        }
    }

    /// `count` independent draws. At least one slot must be filled.
    pub fn draw(&self, count: usize, random: &mut Random) -> Vec<i64> {
        let total = sum(&self.sums[self.minimums.len()].nodes()[0]);
        let mut rests: Vec<f64> = (0..count).map(|_| random.fraction() * total).collect();
        let mut positions = vec![0; count];
        for (level, sums) in self.sums.iter().enumerate().rev() {
            let nodes = sums.nodes();
            let below = self.sums[level.saturating_sub(1)].nodes().as_ptr();
            // Rounding can carry a draw past the last mass, but never into an empty slot.
            let last = (self.filled - 1) / FANOUT.pow(level as u32);
            for (position, rest) in positions.iter_mut().zip(&mut rests) {
                let child = (*position as usize * FANOUT + descend(&nodes[*position as usize], rest)).min(last);
                prefetch(below.wrapping_add(child));
                *position = child as i64;
            }
        }
        positions
    }
}

fn sum([a, b, c, d, e, f, g, h]: &Node) -> f64 {
    ((a + c) + (e + g)) + ((b + d) + (f + h))
}

/// The smallest entry above zero, or else zero.
fn smallest(node: &Node) -> f64 {
    // Positive floats are ordered like their bits, and zero wraps around to the maximum.
    let least = node.iter().fold(u64::MAX, |least, mass| least.min(mass.to_bits().wrapping_sub(1)));
    f64::from_bits(least.wrapping_add(1))
}

/// Returns the child that `rest` falls in, and reduces `rest` to the offset within it. It is branch-free.
#[inline(always)]
fn descend(node: &Node, rest: &mut f64) -> usize {
    let mut starts = [0.0; FANOUT];
    for child in 1..FANOUT {
        starts[child] = starts[child - 1] + node[child - 1];
    }
    let child = starts.iter().filter(|&&start| start <= *rest).count().wrapping_sub(1) % FANOUT;
    *rest -= starts[child];
    child
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_match_a_linear_search() {
        let mut random = Random(1);
        for (capacity, filled) in [(1, 1), (8, 8), (9, 9), (64, 3), (700, 513), (700, 700)] {
            let mut priorities = Priorities::new(capacity).unwrap();
            let mut masses = vec![1.0; filled];
            priorities.set(&mut (0..filled).collect(), masses.clone());
            for batch in [1, 5, 200] {
                // Whole numbers add up exactly, in any order.
                let changes = (0..batch).map(|_| (random.below(filled as u64) as usize, random.below(99) as f64 + 1.0));
                let (mut slots, values): (Vec<_>, Vec<_>) = changes.inspect(|&(at, mass)| masses[at] = mass).unzip();
                priorities.set(&mut slots, values);
                assert_eq!(priorities.smallest(), masses.iter().copied().fold(f64::MAX, f64::min));
                let mut twin = random.clone();
                for slot in priorities.draw(100, &mut random) {
                    let point = twin.fraction() * masses.iter().sum::<f64>();
                    let start: f64 = masses[..slot as usize].iter().sum();
                    assert!((start..start + masses[slot as usize]).contains(&point));
                }
            }
        }
    }
}
