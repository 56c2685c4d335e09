//! A subset of a table's rows, as a filter or a split selects them.

use std::ops::Range;

use arrow::buffer::BooleanBuffer;

/// The maximum rows per mask, which bounds the search for a row.
const BLOCK_ROWS: usize = 1 << 13;

/// Consecutive rows of which at least one is kept.
struct SelectionBlock {
    rows: Range<u64>,
    kept_before: u64,
    /// None if all are kept.
    mask: Option<BooleanBuffer>,
}

/// A set of rows. Long runs that are all kept or all dropped take no memory, and the rest take one bit per row.
#[derive(Default)]
pub(super) struct Selection {
    blocks: Vec<SelectionBlock>,
    len: u64,
}

impl Selection {
    /// The rows below `rows` that `keeps` accepts. It is called for each row in order.
    pub fn of(rows: u64, mut keeps: impl FnMut(u64) -> bool) -> Self {
        let mut selection = Self::default();
        for first in (0..rows).step_by(BLOCK_ROWS) {
            let count = (rows - first).min(BLOCK_ROWS as u64) as usize;
            selection.push(first, &BooleanBuffer::collect_bool(count, |row| keeps(first + row as u64)));
        }
        selection
    }

    /// The set of `rows`, which must not be empty, and the rank of each row in that set.
    pub fn ranking(rows: &[u64]) -> (Self, Vec<u32>) {
        let (first, last) = rows.iter().fold((u64::MAX, 0), |(first, last), &row| (first.min(row), last.max(row)));
        let mut selection = Self::default();
        if (last - first) / 256 > rows.len() as u64 {
            let mut distinct = rows.to_vec();
            distinct.sort_unstable();
            distinct.dedup();
            distinct.iter().for_each(|&row| selection.push_all(row..row + 1));
            return (selection, rows.iter().map(|row| distinct.partition_point(|other| other < row) as u32).collect());
        }
        let len = (last - first + 1) as usize;
        let mut words = vec![0u64; len.div_ceil(64)];
        let bit = |row: u64| (((row - first) / 64) as usize, 1u64 << ((row - first) % 64));
        rows.iter().map(|&row| bit(row)).for_each(|(word, bit)| words[word] |= bit);
        let counts = words.iter().scan(0, |count, word| Some(std::mem::replace(count, *count + word.count_ones())));
        let before: Vec<u32> = counts.collect();
        let rank = |(word, bit): (usize, u64)| before[word] + (words[word] & (bit - 1)).count_ones();
        let ranks = rows.iter().map(|&row| rank(bit(row))).collect();
        selection.push(first, &BooleanBuffer::new(words.into(), 0, len));
        (selection, ranks)
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// The rows that are kept.
    pub fn rows(&self) -> impl Iterator<Item = u64> {
        self.blocks.iter().flat_map(|block| {
            let is_kept =
                |row: &u64| block.mask.as_ref().is_none_or(|mask| mask.value((row - block.rows.start) as usize));
            block.rows.clone().filter(is_kept)
        })
    }

    /// The items of `all` at the rows that are kept.
    pub fn pick<T: Copy>(&self, all: &[T]) -> Vec<T> {
        let mut kept = Vec::with_capacity(self.len as usize);
        self.runs(&(0..all.len() as u64), |run| kept.extend(&all[run.start as usize..run.end as usize]));
        kept
    }

    /// Keeps all of `rows`, which come after those added before.
    pub fn push_all(&mut self, rows: Range<u64>) {
        let kept_before = self.len;
        self.len += rows.end - rows.start;
        match self.blocks.last_mut() {
            Some(last) if last.mask.is_none() && last.rows.end == rows.start => last.rows.end = rows.end,
            _ => self.blocks.push(SelectionBlock { rows, kept_before, mask: None }),
        }
    }

    /// Keeps the rows from `first` on that `mask` has set.
    pub fn push(&mut self, first: u64, mask: &BooleanBuffer) {
        for start in (0..mask.len()).step_by(BLOCK_ROWS) {
            let mask = mask.slice(start, BLOCK_ROWS.min(mask.len() - start));
            let rows = first + start as u64..first + (start + mask.len()) as u64;
            match mask.count_set_bits() {
                0 => {}
                kept if kept == mask.len() => self.push_all(rows),
                kept => {
                    let mask = Some(BooleanBuffer::new(mask.sliced().to_vec().into(), 0, mask.len()));
                    self.blocks.push(SelectionBlock { rows, kept_before: self.len, mask });
                    self.len += kept as u64;
                }
            }
        }
    }

    /// The number of rows kept before `row`.
    pub fn rank(&self, row: u64) -> u64 {
        let Some(block) = self.blocks.get(self.blocks.partition_point(|block| block.rows.end <= row)) else {
            return self.len;
        };
        let within = row.saturating_sub(block.rows.start);
        block.kept_before
            + block.mask.as_ref().map_or(within, |mask| mask.slice(0, within as usize).count_set_bits() as u64)
    }

    /// The row that is the `nth` of those kept.
    pub fn select(&self, nth: u64) -> u64 {
        let block = &self.blocks[self.blocks.partition_point(|block| block.kept_before <= nth) - 1];
        let Some(mask) = &block.mask else {
            return block.rows.start + nth - block.kept_before;
        };
        let mut left = nth - block.kept_before;
        for (word, start) in mask.bit_chunks().iter_padded().zip(block.rows.clone().step_by(64)) {
            if left < u64::from(word.count_ones()) {
                return start + u64::from((0..left).fold(word, |word, _| word & (word - 1)).trailing_zeros());
            }
            left -= u64::from(word.count_ones());
        }
        block.rows.end - 1
    }

    /// Calls `visit` with each run of kept rows within `rows`.
    pub fn runs(&self, rows: &Range<u64>, mut visit: impl FnMut(Range<u64>)) {
        for (rows, mask) in self.masks(rows) {
            match mask {
                None => visit(rows),
                Some(mask) => {
                    mask.set_slices().for_each(|(from, to)| visit(rows.start + from as u64..rows.start + to as u64))
                }
            }
        }
    }

    /// Ranges within `rows` that cover all the kept rows, each with a mask unless all its rows are kept.
    pub fn masks(&self, rows: &Range<u64>) -> impl Iterator<Item = (Range<u64>, Option<BooleanBuffer>)> {
        let first = self.blocks.partition_point(|block| block.rows.end <= rows.start);
        self.blocks[first..].iter().take_while(|block| block.rows.start < rows.end).map(|block| {
            let start = block.rows.start.max(rows.start);
            let end = block.rows.end.min(rows.end);
            let part = |mask: &BooleanBuffer| mask.slice((start - block.rows.start) as usize, (end - start) as usize);
            (start..end, block.mask.as_ref().map(part))
        })
    }

    /// Serializes the selection for the cache: for each block its first row, its end, its mask's length in words, and
    /// the mask.
    pub fn to_words(&self) -> Vec<u64> {
        let mut words = Vec::new();
        for block in &self.blocks {
            let mask: Vec<u64> =
                block.mask.as_ref().map_or(Vec::new(), |mask| mask.bit_chunks().iter_padded().collect());
            words.extend([block.rows.start, block.rows.end, mask.len() as u64].into_iter().chain(mask));
        }
        words
    }

    /// The inverse of [`Self::to_words`], for a table of `rows` rows.
    pub fn from_words(mut words: &[u64], rows: u64) -> Option<Self> {
        let mut selection = Self::default();
        let mut covered = 0;
        while let Some((&[start, end, count], rest)) = words.split_first_chunk() {
            let mask;
            (mask, words) = rest.split_at_checked(count as usize)?;
            match count {
                _ if start < covered || end <= start || end > rows => return None,
                0 => selection.push_all(start..end),
                _ if end - start > 64 * count => return None,
                _ => selection.push(start, &BooleanBuffer::new(mask.to_vec().into(), 0, (end - start) as usize)),
            }
            covered = end;
        }
        words.is_empty().then_some(selection)
    }
}
