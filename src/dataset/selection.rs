//! Some of a table's rows, as a filter or a split leaves them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::SchemaRef;

use super::scan::{STEP_BYTES, in_waves, placed, push_range, share, steps_where};
use crate::error::{Error, Result};
use crate::source::{Section, Table};

/// The most rows under one mask, which bounds the search for a row.
const BLOCK_ROWS: usize = 1 << 13;
/// Reading through a gap of this size costs less than starting again after it.
const SMALL_GAP_BYTES: u64 = 32 << 10;

/// Consecutive rows of which at least one is kept.
struct Block {
    rows: Range<u64>,
    kept_before: u64,
    /// None if all are kept.
    mask: Option<BooleanBuffer>,
}

/// A set of rows. Long stretches that are all kept or all left take no room, and the rest a bit a row.
#[derive(Default)]
pub(super) struct Selection {
    blocks: Vec<Block>,
    len: u64,
}

impl Selection {
    /// Keeps all of `rows`, which come after those added before.
    pub fn push_all(&mut self, rows: Range<u64>) {
        let kept_before = self.len;
        self.len += rows.end - rows.start;
        match self.blocks.last_mut() {
            Some(last) if last.mask.is_none() && last.rows.end == rows.start => last.rows.end = rows.end,
            _ => self.blocks.push(Block { rows, kept_before, mask: None }),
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
                    self.blocks.push(Block { rows, kept_before: self.len, mask });
                    self.len += kept as u64;
                }
            }
        }
    }

    /// The number of rows kept before `row`.
    fn rank(&self, row: u64) -> u64 {
        let Some(block) = self.blocks.get(self.blocks.partition_point(|block| block.rows.end <= row)) else {
            return self.len;
        };
        let within = row.saturating_sub(block.rows.start);
        block.kept_before
            + block.mask.as_ref().map_or(within, |mask| mask.slice(0, within as usize).count_set_bits() as u64)
    }

    /// The row that is the `nth` of those kept.
    fn select(&self, nth: u64) -> u64 {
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
        let first = self.blocks.partition_point(|block| block.rows.end <= rows.start);
        for block in self.blocks[first..].iter().take_while(|block| block.rows.start < rows.end) {
            let (start, end) = (block.rows.start.max(rows.start), block.rows.end.min(rows.end));
            match &block.mask {
                None => visit(start..end),
                Some(mask) => {
                    let part = mask.slice((start - block.rows.start) as usize, (end - start) as usize);
                    part.set_slices().for_each(|(from, to)| visit(start + from as u64..start + to as u64));
                }
            }
        }
    }

    /// The selection as numbers: for each block its first row, its end, and its mask's length in words and words.
    pub fn to_words(&self) -> Vec<u64> {
        let mut words = Vec::new();
        for block in &self.blocks {
            let mask: Vec<u64> =
                block.mask.as_ref().map_or(Vec::new(), |mask| mask.bit_chunks().iter_padded().collect());
            words.extend([block.rows.start, block.rows.end, mask.len() as u64].into_iter().chain(mask));
        }
        words
    }

    /// The reverse of [`Self::to_words`], for a table of `rows` rows.
    pub fn from_words(mut words: &[u64], rows: u64) -> Option<Self> {
        let (mut selection, mut covered) = (Self::default(), 0);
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

/// The rows of `inner` that are in a selection.
pub(super) struct Selected {
    pub inner: Arc<dyn Table>,
    pub selection: Selection,
}

/// Inner rows to read at once, and the size of a gap that is read through.
struct Step {
    spans: Vec<Range<u64>>,
    small_gap: u64,
}

impl Selected {
    /// Cuts spans of inner rows at the inner table's steps.
    fn plan(&self, spans: &[Range<u64>], wanted: &SchemaRef) -> Vec<Step> {
        let sections = self.inner.sections(wanted);
        let (rows, bytes) = sections.iter().fold((0, 0), |(rows, bytes), next| (rows + next.rows, bytes + next.bytes));
        let small_gap = share(rows, SMALL_GAP_BYTES, bytes.max(rows)).saturating_sub(1);
        let touched = |step: Range<u64>| {
            let later = &spans[spans.partition_point(|span| span.end <= step.start)..];
            let within = later.iter().take_while(|span| span.start < step.end);
            let spans: Vec<_> = within.map(|span| span.start.max(step.start)..span.end.min(step.end)).collect();
            (!spans.is_empty()).then_some(Step { spans, small_gap })
        };
        steps_where(&sections, STEP_BYTES, |_| true).into_iter().filter_map(touched).collect()
    }

    fn read_step(&self, step: &Step, wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let (mut ranges, mut mask) = (Vec::<Range<u64>>::new(), BooleanBufferBuilder::new(0));
        for span in &step.spans {
            self.selection.runs(span, |run| {
                let gap =
                    ranges.last().map(|last| run.start - last.end).filter(|&gap| gap <= step.small_gap).unwrap_or(0);
                mask.append_n(gap as usize, false);
                mask.append_n((run.end - run.start) as usize, true);
                push_range(&mut ranges, run.start - gap..run.end);
            });
        }
        let (mask, mut done, mut kept) = (mask.finish(), 0, Vec::new());
        for chunk in if ranges.is_empty() { Vec::new() } else { self.inner.read(&ranges, wanted)? } {
            let keep = BooleanArray::new(mask.slice(done, chunk.num_rows()), None);
            done += chunk.num_rows();
            match keep.true_count() {
                0 => {}
                all if all == chunk.num_rows() => kept.push(chunk),
                _ => kept.push(filter_record_batch(&chunk, &keep)?),
            }
        }
        Ok(kept)
    }
}

impl Table for Selected {
    fn schema(&self) -> &SchemaRef {
        self.inner.schema()
    }

    fn sections(&self, wanted: &SchemaRef) -> Vec<Section> {
        let kept = |(rows, section): (Range<u64>, &Section)| {
            let rows = self.selection.rank(rows.end) - self.selection.rank(rows.start);
            (rows > 0).then(|| Section { rows, bytes: share(section.bytes, rows, section.rows) })
        };
        placed(&self.inner.sections(wanted)).filter_map(kept).collect()
    }

    fn read(&self, ranges: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let span = |range: &Range<u64>| self.selection.select(range.start)..self.selection.select(range.end - 1) + 1;
        let steps = self.plan(&ranges.iter().map(span).collect::<Vec<_>>(), wanted);
        let mut chunks = Vec::new();
        let keep = |kept| {
            chunks.extend::<Vec<_>>(kept);
            Ok(())
        };
        in_waves(&steps, |step| self.read_step(step, wanted), keep)?;
        Ok(chunks)
    }

    fn locate(&self, row: u64, error: Error) -> Error {
        self.inner.locate(self.selection.select(row), error)
    }
}
