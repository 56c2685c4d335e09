//! A table whose rows are slices: each is a range of the time steps of one series.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use crate::dataset::items::Splice;
use crate::dataset::scan::{bytes_of, in_pieces, locate, nth_row, ranges_of, share, with_ranges, with_rows};
use crate::dataset::series::Series;
use crate::error::Result;
use crate::memory::try_map;
use crate::source::{RowSource, Section, Sizing, Table};

const MIN_SECTION_BYTES: u64 = 64 << 10;
/// A series with at most this many time steps is read whole, unless it has several slices.
const SHORT_SERIES: u32 = 1 << 16;

#[derive(Clone)]
pub(crate) struct SeriesSlice {
    pub row: u64,
    pub steps: Range<u32>,
}

pub(crate) struct SeriesSlices {
    inner: Arc<dyn Table>,
    series: Series,
    /// The number of time steps of each row of `inner`.
    lengths: Arc<[u32]>,
    /// Sorted by row. A row has several slices only if the series can be sliced.
    slices: Vec<SeriesSlice>,
}

impl SeriesSlices {
    pub(in crate::dataset) fn new(
        inner: Arc<dyn Table>,
        series: Series,
        lengths: Arc<[u32]>,
        slices: Vec<SeriesSlice>,
    ) -> Self {
        Self { inner, series, lengths, slices }
    }

    /// The row of the inner table that a slice belongs to.
    pub fn row_of(&self, index: u64) -> u64 {
        self.slices[index as usize].row
    }

    /// Whether a slice is read by itself, rather than taken from its whole series.
    fn is_read_alone(&self, index: usize) -> bool {
        let SeriesSlice { row, steps } = &self.slices[index];
        let has_same_row = |other: Option<usize>| {
            other.and_then(|other| self.slices.get(other)).is_some_and(|other| other.row == *row)
        };
        let length = self.lengths[*row as usize];
        let is_small_share = length > SHORT_SERIES && steps.len() < length as usize / 2;
        self.series.can_be_sliced
            && (is_small_share || has_same_row(index.checked_sub(1)) || has_same_row(Some(index + 1)))
    }

    /// Reads whole series and slices them. Each series must have only one slice.
    fn read_and_slice(&self, indices: &[usize], kept_bytes: u64, wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let ranges = ranges_of(indices.iter().map(|&index| self.slices[index].row));
        let slice = |(chunk, rows): (RecordBatch, Vec<Range<u64>>)| {
            let mut splice = Splice::default();
            for row in rows.iter().cloned().flatten() {
                let steps = &self.slices[self.slices.partition_point(|slice| slice.row < row)].steps;
                splice.copy(steps.start as usize..steps.end as usize);
                splice.end_row(self.lengths[row as usize] as usize);
            }
            let sliced = splice.apply_to(&chunk, &self.series.lists_in(wanted), wanted);
            sliced.map_err(|error| locate(&*self.inner, error, |row| nth_row(&rows, row)))
        };
        let read = |piece: &[Range<u64>]| try_map(with_rows(self.inner.read(piece, wanted)?, piece), slice);
        in_pieces(&*self.inner, (&ranges, wanted), kept_bytes, read)
    }
}

impl Table for SeriesSlices {
    fn schema(&self) -> &SchemaRef {
        self.inner.schema()
    }

    fn sections_by(&self, wanted: &SchemaRef, sizing: Sizing) -> Result<Vec<Section>> {
        let has_steps = !self.series.lists_in(wanted).is_empty();
        let mut sections = Vec::<Section>::new();
        let mut slices = self.slices.iter().peekable();
        for (rows, inner) in with_ranges(&self.inner.sections_by(wanted, sizing)?) {
            let steps: u64 = self.lengths[rows.start as usize..rows.end as usize].iter().copied().map(u64::from).sum();
            while let Some(slice) = slices.next_if(|slice| slice.row < rows.end) {
                let (part, whole) = if has_steps { (slice.steps.len() as u64, steps) } else { (1, inner.rows) };
                let bytes = share(inner.bytes, part, whole);
                match sections.last_mut().filter(|open| open.bytes + bytes <= MIN_SECTION_BYTES) {
                    Some(open) => *open = Section { rows: open.rows + 1, bytes: open.bytes + bytes },
                    None => sections.push(Section { rows: 1, bytes }),
                }
            }
        }
        Ok(sections)
    }

    fn read(&self, ranges: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let indices: Vec<usize> = ranges.iter().cloned().flatten().map(|index| index as usize).collect();
        let kept_bytes = bytes_of(&self.sections_by(wanted, Sizing::FOR_PIECES)?, ranges);
        // The slices of one series are read together, so that no two threads both sort it or decode its pages.
        let runs = indices.chunk_by(|&a, &b| {
            self.slices[a].row == self.slices[b].row || (!self.is_read_alone(a) && !self.is_read_alone(b))
        });
        let read = |run: &[usize]| {
            if !self.is_read_alone(run[0]) {
                return self.read_and_slice(run, share(kept_bytes, run.len() as u64, indices.len() as u64), wanted);
            }
            let steps = run.iter().map(|&index| &self.slices[index].steps);
            let steps: Vec<Range<u64>> = steps.map(|steps| steps.start.into()..steps.end.into()).collect();
            self.inner.read_slices(self.slices[run[0]].row, &steps, wanted)
        };
        Ok(try_map(runs.collect::<Vec<_>>(), read)?.into_iter().flatten().collect())
    }

    fn read_slices(&self, row: u64, steps: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let slice = &self.slices[row as usize];
        let start = u64::from(slice.steps.start);
        let steps = Vec::from_iter(steps.iter().map(|steps| start + steps.start..start + steps.end));
        self.inner.read_slices(slice.row, &steps, wanted)
    }

    fn materialize(&self, wanted: &SchemaRef, memory: u64) -> Result<()> {
        self.inner.materialize(wanted, memory)
    }

    fn is_scattered(&self) -> bool {
        self.inner.is_scattered()
    }

    fn source_of(&self, row: u64, step: Option<u64>) -> RowSource<'_> {
        let slice = &self.slices[row as usize];
        self.inner.source_of(slice.row, step.map(|step| step + u64::from(slice.steps.start)))
    }
}
