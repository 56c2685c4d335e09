//! Divides an epoch's rows into pools: shuffle buffers that fit in memory.

use std::ops::Range;

use super::keys::{Keys, Purpose};
use super::permutation::Permutation;
use super::pieces::Pass;
use super::summary::{DataSummary, MixPart};
use super::weights::Weights;
use crate::error::{Result, bail};
use crate::layout::Partition;
use crate::ranges::{merge_near, share};
use crate::source::Section;

/// A pool has about this many pieces, unless they would be too small to read efficiently.
const PIECES_PER_POOL: u64 = 64;
const PIECES_PER_MIXED_POOL: u64 = 256;
const LARGE_ENOUGH_PIECE: u64 = 4 << 20;
/// A short epoch of a large mix, or a small shard of it, splits the data into at most this many pieces.
const MANY_PIECES: u64 = 1 << 18;
/// Bounds the list of rows that a pool of a mix stores.
const MAX_MIXED_ROWS: u64 = 1 << 22;
/// Bounds the list of an epoch's pools.
const MAX_POOLS: u64 = 1 << 23;
pub(super) const FEWER_ROWS: &str = "give mix fewer rows=, since each epoch continues where the last one ended";

/// The pools of one epoch. A position counts the epoch's rows in sampling order.
pub(super) struct Pools {
    /// The position at which each pool starts, then the total.
    cuts: Vec<u64>,
    piece_bytes: u64,
    /// For each part of streamed data, the pass that the epoch starts in.
    first_passes: Vec<Pass>,
    /// For each part with weights, the order of the epoch's draws.
    draws: Vec<Option<Pass>>,
}

/// The rows of one pool, numbered from 0 in the order that they are read.
pub(crate) struct PoolRows {
    /// Sorted and disjoint.
    pub reads: Vec<Range<u64>>,
    numbers: Partition,
    /// For a mix, the pool's rows in sampling order, possibly with repeats.
    pub(super) drawn: Option<Vec<u64>>,
    /// If the parts have a window rate, each sampled row's part and the number of the pass over that part.
    pub(super) passes: Vec<(u32, u32)>,
}

impl PoolRows {
    pub(super) fn new(ranges: Vec<Range<u64>>) -> Self {
        let reads = merge_near(ranges, 0);
        Self {
            numbers: Partition::new(reads.iter().map(|range| range.end - range.start)),
            reads,
            drawn: None,
            passes: Vec::new(),
        }
    }

    /// A pool that yields the dataset's rows at `positions`, in that order.
    pub(super) fn listed(positions: Vec<u64>) -> Self {
        Self::new(positions.iter().map(|&row| row..row + 1).collect()).in_this_order(positions)
    }

    fn in_this_order(self, mut positions: Vec<u64>) -> Self {
        if !matches!(self.reads[..], [Range { start: 0, .. }]) {
            positions.iter_mut().for_each(|position| *position = self.number(*position));
        }
        Self { drawn: Some(positions), ..self }
    }

    /// The total length of the rows that the pool yields. `lengths` covers the whole dataset.
    pub(super) fn total_length(&self, lengths: &[u32]) -> u64 {
        let sum = |rows: &Range<u64>| {
            lengths[rows.start as usize..rows.end as usize].iter().copied().map(u64::from).sum::<u64>()
        };
        match &self.drawn {
            Some(drawn) => drawn.iter().map(|&row| u64::from(lengths[self.position(row) as usize])).sum(),
            None => self.reads.iter().map(sum).sum(),
        }
    }

    /// The number of rows that the pool yields.
    pub(super) fn len(&self) -> u64 {
        self.drawn.as_ref().map_or(self.numbers.total(), |drawn| drawn.len() as u64)
    }

    /// The number of the `index`-th row that the pool yields.
    #[inline]
    pub(super) fn row(&self, index: u64) -> u64 {
        self.drawn.as_ref().map_or(index, |drawn| drawn[index as usize])
    }

    /// The position in the dataset of the row with that number.
    #[inline]
    pub fn position(&self, row: u64) -> u64 {
        let (read, within) = self.numbers.find(row);
        self.reads[read].start + within
    }

    fn number(&self, position: u64) -> u64 {
        let read = self.reads.partition_point(|range| range.end <= position);
        self.numbers.start(read) + position - self.reads[read].start
    }
}

impl Pools {
    /// A pool must end at each of `forced_cuts`, from 0 to the total, so that a rank reads no other rank's rows.
    pub fn new(summary: &DataSummary, keys: &Keys, forced_cuts: &[u64]) -> Result<Self> {
        let mut pools = Self::cut(summary, keys, forced_cuts)?;
        let of_part = |(index, part): (usize, &MixPart)| {
            (part.weights.is_some() && part.quota > 0).then(|| pools.order_of_draws(part, keys, index))
        };
        pools.draws = summary.parts.iter().enumerate().map(of_part).collect();
        Ok(pools)
    }

    /// Nearby draws select nearby rows, so draws are split into pieces just as rows are.
    fn order_of_draws(&self, part: &MixPart, keys: &Keys, index: usize) -> Pass {
        let pieces = match self.piece_bytes {
            0 => PIECES_PER_MIXED_POOL * self.len() as u64,
            // A piece also reads the rows that it shares with its neighbours, so give it several rows.
            bytes => part.drawn_bytes() / bytes.max(share(part.bytes(), 4, part.rows.end - part.rows.start)),
        };
        Pass::new(&[Section { rows: part.quota, bytes: pieces }], 0, 1, Some(keys.of_draws(Purpose::Pieces, index, 0)))
    }

    fn cut(summary: &DataSummary, keys: &Keys, forced_cuts: &[u64]) -> Result<Self> {
        let total = summary.epoch_rows();
        let mut pools = Self { cuts: vec![0], piece_bytes: 0, first_passes: Vec::new(), draws: Vec::new() };
        let Some(budget) = summary.pool_bytes else {
            pools.cut_equally(0..total, if summary.mixed { total.div_ceil(MAX_MIXED_ROWS) } else { 1 })?;
            return Ok(pools);
        };
        let bytes: u64 = summary.parts.iter().map(MixPart::drawn_bytes).fold(0, u64::saturating_add);
        // A mix's pieces ignore the world size: a pass may span epochs, between which that size may change.
        let (pool_bytes, pieces) = match summary.mixed {
            true => (budget.min(bytes), PIECES_PER_MIXED_POOL),
            false => (budget.min(bytes / (forced_cuts.len() as u64 - 1).max(1)), PIECES_PER_POOL),
        };
        // A small shard does not get tiny pieces, because each piece reads whole pages however few rows it has.
        let least_to_read = (budget / 80).min(LARGE_ENOUGH_PIECE).min(pool_bytes / 8);
        let least_to_list =
            (summary.parts.iter().map(MixPart::bytes).sum::<u64>() / MANY_PIECES).min(budget / PIECES_PER_POOL);
        pools.piece_bytes = (pool_bytes / pieces).max(least_to_read).max(least_to_list).max(1);
        pools.first_passes =
            (0..summary.parts.len()).map(|part| pools.pass(summary, keys, part, summary.draws(part, 0).0)).collect();
        for positions in forced_cuts.windows(2).map(|pair| pair[0]..pair[1]).filter(|positions| !positions.is_empty()) {
            let rows = positions.end - positions.start;
            match summary.mixed {
                true => pools.cut_equally(
                    positions,
                    share(bytes, rows, total).div_ceil(budget).max(rows.div_ceil(MAX_MIXED_ROWS)),
                )?,
                false => pools.cut_by_bytes(positions, budget),
            }
        }
        Ok(pools)
    }

    fn cut_equally(&mut self, positions: Range<u64>, count: u64) -> Result<()> {
        let rows = positions.end - positions.start;
        let count = count.max(1).min(rows);
        if count > MAX_POOLS.saturating_sub(self.len() as u64) {
            bail!(Limit, "an epoch of {} rows or more is too long to plan: {FEWER_ROWS}", positions.end);
        }
        self.cuts.extend((1..=count).map(|index| positions.start + share(rows, index, count)));
        Ok(())
    }

    /// Adds pools of nearly equal size, which end at piece boundaries.
    fn cut_by_bytes(&mut self, positions: Range<u64>, budget: u64) {
        let pass = &self.first_passes[0];
        let bytes: u64 = pass.slice(positions.clone()).map(|piece| piece.bytes).sum();
        let count = bytes.div_ceil(budget).max(1);
        let mut position = positions.start;
        let mut seen = 0;
        let mut made = 1;
        for piece in pass.slice(positions.clone()) {
            if made < count && seen + piece.bytes / 2 > share(bytes, made, count) && self.cuts.last() < Some(&position)
            {
                self.cuts.push(position);
                made += 1;
            }
            position += piece.rows.end - piece.rows.start;
            seen += piece.bytes;
        }
        self.cuts.push(positions.end);
    }

    fn pass(&self, summary: &DataSummary, keys: &Keys, part: usize, number: u64) -> Pass {
        let of = &summary.parts[part];
        Pass::new(&of.sections, of.rows.start, self.piece_bytes, keys.of_pass(Purpose::Pieces, part, number, 0))
    }

    pub fn len(&self) -> usize {
        self.cuts.len() - 1
    }

    pub fn positions(&self, pool: usize) -> Range<u64> {
        self.cuts[pool]..self.cuts[pool + 1]
    }

    pub fn rows(&self, summary: &DataSummary, keys: &Keys, pool: usize) -> PoolRows {
        let everything = || summary.parts.iter().map(|part| part.rows.clone()).collect();
        if summary.mixed {
            let MixedRows { ranges, positions, passes } = self.mix(summary, keys, pool);
            let rows = PoolRows::new(if summary.pool_bytes.is_some() { ranges } else { everything() });
            return PoolRows { passes, ..rows.in_this_order(positions) };
        }
        PoolRows::new(match self.first_passes.first() {
            Some(pass) => pass.slice(self.positions(pool)).map(|piece| piece.rows).collect(),
            None => everything(),
        })
    }

    /// The rows of a weighted part at some `positions` among its draws, shuffled.
    fn drawn_rows(
        &self,
        part: &MixPart,
        weights: &Weights,
        (keys, index): (&Keys, usize),
        positions: Range<u64>,
    ) -> Vec<u64> {
        let key = keys.of_draws(Purpose::Draws, index, 0).next();
        let mut random = keys.of_draws(Purpose::Rows, index, positions.start);
        let mut rows = Vec::with_capacity((positions.end - positions.start) as usize);
        for piece in self.draws[index].iter().flat_map(|pass| pass.slice(positions.clone())) {
            rows.extend(weights.draw(key, piece.rows, part.quota).map(|row| part.rows.start + row));
        }
        random.shuffle(&mut rows);
        rows
    }

    /// Samples one pool of a mix. Each part is read pass by pass.
    fn mix(&self, summary: &DataSummary, keys: &Keys, pool: usize) -> MixedRows {
        let positions = self.positions(pool);
        let mut ranges = Vec::new();
        let mut by_part = Vec::new();
        let mut passes_by_part = Vec::new();
        for (part, (first, end)) in summary.apportion(positions.start).zip(summary.apportion(positions.end)).enumerate()
        {
            let all = &summary.parts[part].rows;
            let mut rows = Vec::new();
            let has_rate = summary.parts[part].window_rate.is_some();
            let mut passes = Vec::new();
            if let Some(weights) = &summary.parts[part].weights {
                // Weighted rows have no passes, so each draw gets a random pass number.
                let mut random = keys.of_draws(Purpose::Turns, part, first);
                passes.extend((first..end).take_while(|_| has_rate).map(|_| random.next() as u32));
                rows = self.drawn_rows(&summary.parts[part], weights, (keys, part), first..end);
                ranges.extend(rows.iter().filter(|_| summary.pool_bytes.is_some()).map(|&row| row..row + 1));
            }
            while (rows.len() as u64) < end - first {
                let (number, start) = summary.draws(part, first + rows.len() as u64);
                let within = start..(all.end - all.start).min(start + end - first - rows.len() as u64);
                passes.extend(within.clone().take_while(|_| has_rate).map(|_| number as u32));
                let random =
                    keys.of_pass(Purpose::Rows, part, number, if summary.pool_bytes.is_some() { start } else { 0 });
                let Some(first_pass) = self.first_passes.get(part) else {
                    let order = Permutation::new(all.end - all.start, random);
                    rows.extend(order.range(within).into_iter().map(|row| all.start + row));
                    continue;
                };
                let later_pass = (number != summary.draws(part, 0).0).then(|| self.pass(summary, keys, part, number));
                let before = rows.len();
                for piece in later_pass.as_ref().unwrap_or(first_pass).slice(within) {
                    rows.extend(piece.rows.clone());
                    ranges.push(piece.rows);
                }
                if let Some(mut random) = random {
                    random.shuffle(&mut rows[before..]);
                }
            }
            by_part.push(rows.into_iter());
            passes_by_part.push(passes.into_iter());
        }
        if let [only] = &mut by_part[..] {
            let passes = passes_by_part.into_iter().flatten().map(|pass| (0, pass)).collect();
            return MixedRows { ranges, passes, positions: std::mem::take(only).collect() };
        }
        let turns = turns(&by_part.iter().map(ExactSizeIterator::len).collect::<Vec<_>>(), keys, pool);
        let passes = turns.iter().filter_map(|&part| Some((part, passes_by_part[part as usize].next()?))).collect();
        let next = |&part: &u32| by_part[part as usize].next().expect("a part has a turn for each of its rows");
        MixedRows { ranges, passes, positions: turns.iter().map(next).collect() }
    }
}

/// The rows of a pool of a mix: the ranges to read, and the rows in sampling order.
struct MixedRows {
    ranges: Vec<Range<u64>>,
    positions: Vec<u64>,
    passes: Vec<(u32, u32)>,
}

/// Which part yields each row: at random, or else interleaved as evenly as possible.
fn turns(counts: &[usize], keys: &Keys, pool: usize) -> Vec<u32> {
    if let Some(mut random) = keys.of_pool(Purpose::Turns, pool) {
        let mut parts = Vec::with_capacity(counts.iter().sum());
        counts.iter().zip(0..).for_each(|(&count, part)| parts.resize(parts.len() + count, part));
        random.shuffle(&mut parts);
        return parts;
    }
    let all = counts.iter().enumerate().flat_map(|(part, &count)| (0..count).map(move |turn| (part, turn)));
    let mut all: Vec<(usize, usize)> = all.collect();
    all.sort_by(|a, b| ((2 * a.1 + 1) * counts[b.0]).cmp(&((2 * b.1 + 1) * counts[a.0])));
    all.into_iter().map(|(part, _)| part as u32).collect()
}
