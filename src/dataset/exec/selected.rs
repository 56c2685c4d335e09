//! A subset of a table's rows, in their original order.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use arrow_array::RecordBatch;
use arrow_schema::{Fields, SchemaRef};

use crate::dataset::scan::{
    PIECE_BYTES, clipped, each_piece, is_most, pieces_where, push_range, share, total_rows, with_ranges,
};
use crate::dataset::selection::Selection;
use crate::error::Result;
use crate::memory::MemoMap;
use crate::source::{RowSource, Section, Sizing, Table, fixed_bytes, sampled_ratio, total_bytes};

/// Reading through a gap of this size costs less than seeking past it.
const SMALL_GAP_BYTES: u64 = 32 << 10;
/// If the inner table seeks quickly and at most one row in this many is selected, each row is read alone.
const SPARSE: u64 = 48;
/// A sample corrects the size estimate only if it exceeds the estimate by more than this factor.
const TOLERATED_RATIO: f64 = 1.5;

/// The rows of `inner` that are in a selection.
pub(in crate::dataset) struct Selected {
    inner: Arc<dyn Table>,
    selection: Arc<Selection>,
    /// For each set of columns, the size of a selected row relative to an average row. None if sampling would be
    /// expensive.
    ratios: Option<MemoMap<Fields, f64>>,
}

/// Inner rows to read at once, and the largest gap that is read through.
struct Piece {
    spans: Vec<Range<u64>>,
    small_gap: u64,
}

impl Selected {
    pub fn new(inner: Arc<dyn Table>, selection: Arc<Selection>) -> Self {
        Self { inner, selection, ratios: None }
    }

    /// Enables sampling to estimate the size of the selected rows. A few rows of the inner table must be cheap to read.
    pub fn sampled(self) -> Self {
        Self { ratios: Some(MemoMap::default()), ..self }
    }

    /// The sections of the selected rows, if each is `ratio` times as large as an average row of its section.
    fn share_of(&self, inner: &[Section], ratio: f64) -> Vec<Section> {
        let kept = |(rows, section): (Range<u64>, &Section)| {
            let rows = self.selection.rank(rows.end) - self.selection.rank(rows.start);
            let even = share(section.bytes, rows, section.rows);
            let bytes = if ratio == 1.0 { even } else { section.bytes.min((even as f64 * ratio) as u64) };
            (rows > 0).then_some(Section { rows, bytes })
        };
        with_ranges(inner).filter_map(kept).collect()
    }

    /// Splits spans of inner rows at the boundaries of the inner table's pieces.
    fn plan(&self, spans: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<Piece>> {
        let sections = self.inner.sections_by(wanted, Sizing::FOR_PIECES)?;
        let (rows, bytes) = sections.iter().fold((0, 0), |(rows, bytes), next| (rows + next.rows, bytes + next.bytes));
        if self.inner.is_scattered() && is_most(spans, rows) {
            return Ok(vec![Piece { spans: spans.to_vec(), small_gap: u64::MAX }]);
        }
        let small_gap = share(rows, SMALL_GAP_BYTES, bytes.max(rows)).saturating_sub(1);
        let pieces = pieces_where(&sections, PIECE_BYTES, |_| true).into_iter();
        let touched = pieces.map(|piece| clipped(spans, &piece)).filter(|spans| total_rows(spans) > 0);
        Ok(touched.map(|spans| Piece { spans, small_gap }).collect())
    }

    fn read_piece(&self, piece: &Piece, wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let all = piece.spans[0].start..piece.spans[piece.spans.len() - 1].end;
        let kept_rows = self.selection.rank(all.end) - self.selection.rank(all.start);
        let is_sparse = kept_rows * SPARSE <= all.end - all.start && self.inner.skips_quickly(&all);
        let small_gap = if is_sparse { 0 } else { piece.small_gap };
        let mut ranges = Vec::<Range<u64>>::new();
        let mut mask = BooleanBufferBuilder::new(0);
        let mut add = |rows: Range<u64>, kept: Option<&BooleanBuffer>| {
            let gap = ranges.last().map(|last| rows.start - last.end);
            let gap = gap.filter(|&gap| gap <= small_gap).unwrap_or(0);
            mask.append_n(gap as usize, false);
            match kept {
                Some(kept) => mask.append_buffer(kept),
                None => mask.append_n((rows.end - rows.start) as usize, true),
            }
            push_range(&mut ranges, rows.start - gap..rows.end);
        };
        for (rows, kept) in piece.spans.iter().flat_map(|span| self.selection.masks(span)) {
            match kept {
                Some(kept) if longest_gap(&kept) > small_gap => {
                    kept.set_slices().for_each(|(from, to)| add(rows.start + from as u64..rows.start + to as u64, None))
                }
                kept => add(rows, kept.as_ref()),
            }
        }
        if ranges.is_empty() { Ok(Vec::new()) } else { self.inner.read_where(&ranges, &mask.finish(), wanted) }
    }
}

impl Table for Selected {
    fn schema(&self) -> &SchemaRef {
        self.inner.schema()
    }

    fn sections_by(&self, wanted: &SchemaRef, sizing: Sizing) -> Result<Vec<Section>> {
        let inner = self.inner.sections_by(wanted, sizing)?;
        let even = self.share_of(&inner, 1.0);
        // A filter may keep only the long rows.
        let may_be_larger = matches!(sizing, Sizing::Measured { memory } if total_bytes(&inner) > memory)
            && total_bytes(&even) as f64 * TOLERATED_RATIO < total_bytes(&inner) as f64
            && wanted.fields().iter().any(|field| fixed_bytes(field.data_type()).is_none());
        let Some(ratios) = self.ratios.as_ref().filter(|_| may_be_larger) else { return Ok(even) };
        // Sample the same rows, whichever sizing is requested first.
        let sample =
            || sampled_ratio(self, wanted, &self.share_of(&self.inner.sections_by(wanted, Sizing::FOR_PIECES)?, 1.0));
        let ratio = ratios.get_or_make(wanted.fields().clone(), sample)?;
        Ok(if ratio > TOLERATED_RATIO { self.share_of(&inner, ratio) } else { even })
    }

    fn read(&self, ranges: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let span = |range: &Range<u64>| self.selection.select(range.start)..self.selection.select(range.end - 1) + 1;
        let pieces = self.plan(&ranges.iter().map(span).collect::<Vec<_>>(), wanted)?;
        let mut chunks = Vec::new();
        let keep = |kept| {
            chunks.extend::<Vec<_>>(kept);
            Ok(())
        };
        each_piece(&pieces, |piece| self.read_piece(piece, wanted), keep)?;
        Ok(chunks)
    }

    fn read_slices(&self, row: u64, steps: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        self.inner.read_slices(self.selection.select(row), steps, wanted)
    }

    fn materialize(&self, wanted: &SchemaRef, memory: u64) -> Result<()> {
        self.inner.materialize(wanted, memory)
    }

    fn is_scattered(&self) -> bool {
        self.inner.is_scattered()
    }

    fn source_of(&self, row: u64, step: Option<u64>) -> RowSource<'_> {
        self.inner.source_of(self.selection.select(row), step)
    }
}

/// An upper bound on the longest run of rows that `mask` excludes.
fn longest_gap(mask: &BooleanBuffer) -> u64 {
    let empty_words = mask.bit_chunks().iter_padded().scan(0, |run, word| {
        *run = if word == 0 { *run + 1 } else { 0 };
        Some(*run)
    });
    64 * (empty_words.max().unwrap_or(0) + 2)
}
