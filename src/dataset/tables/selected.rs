//! Some of a table's rows, in their own order.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::compute::filter_record_batch;
use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::SchemaRef;

use crate::dataset::scan::{
    PORTION_BYTES, clipped, in_waves, is_most, placed, portions_where, push_range, share, total_rows,
};
use crate::dataset::selection::Selection;
use crate::error::{Error, Result};
use crate::source::{Section, Table};

/// Reading through a gap of this size costs less than starting again after it.
const SMALL_GAP_BYTES: u64 = 32 << 10;

/// The rows of `inner` that are in a selection.
pub(in crate::dataset) struct Selected {
    pub inner: Arc<dyn Table>,
    pub selection: Arc<Selection>,
}

/// Inner rows to read at once, and the size of a gap that is read through.
struct Portion {
    spans: Vec<Range<u64>>,
    small_gap: u64,
}

impl Selected {
    /// Cuts spans of inner rows at the inner table's portions.
    fn plan(&self, spans: &[Range<u64>], wanted: &SchemaRef) -> Vec<Portion> {
        let sections = self.inner.sections(wanted);
        let (rows, bytes) = sections.iter().fold((0, 0), |(rows, bytes), next| (rows + next.rows, bytes + next.bytes));
        if self.inner.is_scattered() && is_most(spans, rows) {
            return vec![Portion { spans: spans.to_vec(), small_gap: u64::MAX }];
        }
        let small_gap = share(rows, SMALL_GAP_BYTES, bytes.max(rows)).saturating_sub(1);
        let portions = portions_where(&sections, PORTION_BYTES, |_| true).into_iter();
        let touched = portions.map(|portion| clipped(spans, &portion)).filter(|spans| total_rows(spans) > 0);
        touched.map(|spans| Portion { spans, small_gap }).collect()
    }

    fn read_portion(&self, portion: &Portion, wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let (mut ranges, mut mask) = (Vec::<Range<u64>>::new(), BooleanBufferBuilder::new(0));
        for span in &portion.spans {
            self.selection.runs(span, |run| {
                let gap = ranges.last().map(|last| run.start - last.end);
                let gap = gap.filter(|&gap| gap <= portion.small_gap).unwrap_or(0);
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
        let portions = self.plan(&ranges.iter().map(span).collect::<Vec<_>>(), wanted);
        let mut chunks = Vec::new();
        let keep = |kept| {
            chunks.extend::<Vec<_>>(kept);
            Ok(())
        };
        in_waves(&portions, |portion| self.read_portion(portion, wanted), keep)?;
        Ok(chunks)
    }

    fn read_stretch(&self, row: u64, steps: Range<u64>, wanted: &SchemaRef) -> Result<RecordBatch> {
        self.inner.read_stretch(self.selection.select(row), steps, wanted)
    }

    fn settle(&self, wanted: &SchemaRef, memory: u64) -> Result<()> {
        self.inner.settle(wanted, memory)
    }

    fn is_scattered(&self) -> bool {
        self.inner.is_scattered()
    }

    fn locate(&self, row: u64, error: Error) -> Error {
        self.inner.locate(self.selection.select(row), error)
    }
}
