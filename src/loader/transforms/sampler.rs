//! Weighted sampling with per-row exclusions.

use super::fill_with_bits;
use crate::random::Random;

/// The rejection sampling attempts before drawing directly from the items that are not excluded.
const TRIES: usize = 4;
/// Up to this many items, 32 random bits make each probability accurate to 1/4096 of the mean probability.
const MAX_FOR_32_BITS: u32 = 1 << 20;
/// The sum that the weights are scaled to, with headroom for rounding each weight up.
const TOTAL: f64 = (1u64 << 62) as f64;

/// Items `0..len`. A draw takes constant time, by Walker's alias method.
#[derive(Debug)]
pub(super) struct Sampler {
    len: u32,
    /// This and `cumulative` are empty if the items are equally likely.
    aliases: Vec<Alias>,
    /// The cumulative weights, from 0 to the total.
    cumulative: Vec<u64>,
}

/// An item is kept if 32 random bits are below `keep`, and otherwise is replaced by `other`.
#[derive(Clone, Copy, Debug)]
struct Alias {
    keep: u32,
    other: u32,
}

impl Alias {
    /// The item for a `point` that falls in this alias's slot.
    #[inline(always)]
    fn resolve(self, point: u64) -> u32 {
        std::hint::select_unpredictable((point as u32) < self.keep, (point >> 32) as u32, self.other)
    }
}

impl Sampler {
    pub fn uniform(len: u32) -> Self {
        Self { len, aliases: Vec::new(), cumulative: Vec::new() }
    }

    /// The weights are finite and not negative. If all are 0, nothing can be drawn.
    pub fn weighted(weights: &[f64]) -> Self {
        let total: f64 = weights.iter().sum();
        if total == 0.0 {
            return Self::uniform(0);
        }
        let mut before = vec![0];
        for (item, weight) in weights.iter().enumerate() {
            before.push(before[item] + (weight / total * TOTAL).ceil() as u64);
        }
        let len = weights.len() as u32;
        let mut loads: Vec<f64> = weights.iter().map(|weight| weight / total * f64::from(len)).collect();
        let (mut light, mut heavy): (Vec<u32>, Vec<u32>) = (0..len).partition(|&item| loads[item as usize] < 1.0);
        // Rounding may leave an item without a partner. It then keeps its whole slot, unless it has no weight.
        let any = weights.iter().position(|&weight| weight > 0.0).unwrap_or(0) as u32;
        let alone = |item: u32| Alias { keep: 0, other: if weights[item as usize] > 0.0 { item } else { any } };
        let mut aliases: Vec<Alias> = (0..len).map(alone).collect();
        while let (Some(item), Some(&other)) = (light.pop(), heavy.last()) {
            let load = loads[item as usize];
            aliases[item as usize] = Alias { keep: (load * (1u64 << 32) as f64) as u32, other };
            loads[other as usize] -= 1.0 - load;
            if loads[other as usize] < 1.0 {
                light.extend(heavy.pop());
            }
        }
        Self { len, aliases, cumulative: before }
    }

    pub fn len(&self) -> u32 {
        self.len
    }

    /// Fills `out` with items that are not `excluded`. False if there are none.
    #[inline(always)]
    pub fn fill(&self, random: &mut Random, excluded: &mut Excluded, out: &mut [u32]) -> bool {
        if self.len == 0 {
            return false;
        }
        // No load in these loops waits for another, so their cache misses overlap.
        if self.len > MAX_FOR_32_BITS {
            out.fill_with(|| self.draw(random));
        } else {
            fill_with_bits(random, out);
            let product = |bits: u32| u64::from(bits) * u64::from(self.len);
            match self.aliases.is_empty() {
                true => out.iter_mut().for_each(|bits| *bits = (product(*bits) >> 32) as u32),
                false => {
                    // The `min` replaces a bounds check, whose branch would prevent vectorising.
                    let last = self.aliases.len() - 1;
                    for bits in out.iter_mut() {
                        let point = product(*bits);
                        *bits = self.aliases[((point >> 32) as usize).min(last)].resolve(point);
                    }
                }
            }
        }
        for drawn in out.chunks_mut(u32::BITS as usize) {
            let mut candidates = excluded.candidates(drawn);
            while candidates != 0 {
                let slot = &mut drawn[candidates.trailing_zeros() as usize];
                candidates &= candidates - 1;
                if excluded.contains(*slot) {
                    let again = (0..TRIES).map(|_| self.draw(random)).find(|&item| !excluded.contains(item));
                    let Some(item) = again.or_else(|| self.draw_excluding(random, excluded.sorted())) else {
                        return false;
                    };
                    *slot = item;
                }
            }
        }
        true
    }

    #[inline]
    fn draw(&self, random: &mut Random) -> u32 {
        self.item_at(((u128::from(random.next()) * u128::from(self.len)) >> 32) as u64)
    }

    /// `point` is a fixed-point number below `len`, with 32 fractional bits.
    #[inline(always)]
    fn item_at(&self, point: u64) -> u32 {
        let item = (point >> 32) as u32;
        self.aliases.get(item as usize).map_or(item, |alias| alias.resolve(point))
    }

    /// Samples by the inverse cumulative distribution, with the weights of `excluded` removed.
    fn draw_excluding(&self, random: &mut Random, excluded: &[u32]) -> Option<u32> {
        let before = |item: u32| self.cumulative.get(item as usize).copied().unwrap_or(item.into());
        let weight = |item: u32| before(item + 1) - before(item);
        let left = before(self.len) - excluded.iter().map(|&item| weight(item)).sum::<u64>();
        let mut point = (left > 0).then(|| random.below(left))?;
        for &item in excluded {
            point += if before(item) <= point { weight(item) } else { 0 };
        }
        Some(if self.cumulative.is_empty() {
            point as u32
        } else {
            self.cumulative.partition_point(|&at| at <= point) as u32 - 1
        })
    }
}

/// The items that one row excludes. A small bitmap rejects most other items without a search.
#[derive(Default)]
pub(super) struct Excluded {
    pub items: Vec<u32>,
    bits: Vec<u64>,
    is_sorted: bool,
}

impl Excluded {
    /// Rebuilds the bitmap. Call after changing `items`.
    pub fn index(&mut self) {
        self.is_sorted = false;
        self.bits.clear();
        self.bits.resize(self.items.len().next_power_of_two(), 0);
        let last = self.bits.len() - 1;
        for &item in &self.items {
            self.bits[(item as usize / 64) & last] |= 1 << (item % 64);
        }
    }

    /// A bit for each of up to 32 drawn items that may be excluded. The inner loops have no branches.
    #[inline(always)]
    fn candidates(&self, drawn: &[u32]) -> u32 {
        /// Up to this many items are compared directly, with vector instructions.
        const FEW: usize = 4;
        let mut mask = 0;
        if self.items.len() > FEW {
            for (at, &item) in drawn.iter().enumerate() {
                mask |= u32::from(self.may_contain(item)) << at;
            }
        } else {
            for &excluded in &self.items {
                for (at, &item) in drawn.iter().enumerate() {
                    mask |= u32::from(item == excluded) << at;
                }
            }
        }
        mask
    }

    #[inline(always)]
    fn may_contain(&self, item: u32) -> bool {
        self.bits[(item as usize / 64) & (self.bits.len() - 1)] >> (item % 64) & 1 == 1
    }

    #[inline]
    fn contains(&mut self, item: u32) -> bool {
        /// Below this, a linear scan is faster than sorting.
        const MANY: usize = 256;
        match self.may_contain(item) {
            false => false,
            _ if self.items.len() < MANY => self.items.contains(&item),
            _ => self.sorted().binary_search(&item).is_ok(),
        }
    }

    fn sorted(&mut self) -> &[u32] {
        if !std::mem::replace(&mut self.is_sorted, true) {
            self.items.sort_unstable();
            self.items.dedup();
        }
        &self.items
    }
}
