//! Where the real cells of some columns are in a batch, for the transforms that use those columns.

use std::ops::Range;

use arrow::buffer::Buffer;

use super::place::Run;
use super::rows::Rows;
use super::view::View;
use crate::layout::{Column, Pick, Rule};
use crate::spec::SpecType;
use crate::tensor::{DType, Tensor};

pub(crate) struct Traces {
    pub picks: Vec<Pick>,
    /// In the order of the layout's `traced`.
    pub columns: Vec<ColumnTrace>,
}

pub(crate) struct ColumnTrace {
    runs: Vec<Run>,
    cell_len: usize,
    /// Each pick's whole stored list without its nulls, if the batch may contain a truncated copy.
    untruncated: Option<(DType, Vec<Buffer>)>,
}

/// A callback that receives values as their dtype and their bytes.
type Visit<'a> = &'a mut dyn FnMut(DType, &[u8]);

impl ColumnTrace {
    /// `runs` is None for a scalar column.
    pub(super) fn new(rows: &Rows, column: &Column, runs: Option<&[Run]>) -> Self {
        let reading = &rows.layout.readings[column.reading];
        let views = &rows.chunks.views[column.reading];
        let has_nulls = rows.chunks.has_nulls[column.reading];
        let flags = reading.flags_per_cell();
        let is_real = |view: &View, cell: usize| (cell * flags..(cell + 1) * flags).any(|flag| view.is_valid(flag));
        let untruncated = match (&column.rules[..], reading.leaf.content) {
            ([Rule::Pad(axis) | Rule::Jagged(axis)], SpecType::Tensor(dtype)) if axis.cut < usize::MAX => {
                let width = reading.cell_len() * dtype.width();
                let list = |pick: usize| {
                    let location = rows.locations[pick];
                    let view = &views[location.chunk];
                    let items = rows.before_holdout(pick as u32, view.levels[0].range(location.index), axis.holdout);
                    if view.nulls.is_none() {
                        return view.values.slice_with_length(items.start * width, items.len() * width);
                    }
                    let real = items.filter(|&item| is_real(view, item));
                    Buffer::from_vec(Vec::from_iter(real.map(|item| &view.values[item * width..][..width])).concat())
                };
                Some((dtype, (0..rows.picks.len()).map(list).collect()))
            }
            _ => None,
        };
        let mut runs = runs.map_or_else(|| rows.runs(None), <[Run]>::to_vec);
        if has_nulls {
            runs = split_at_nulls(&runs, |run, cell| is_real(&views[run.chunk as usize], cell));
        }
        Self { runs, cell_len: reading.cell_len(), untruncated }
    }

    /// Each row of the batch that has runs, with those runs.
    pub fn by_slot<'a>(&'a self, picks: &'a [Pick]) -> impl Iterator<Item = (usize, &'a [Run])> {
        let slot = |run: &Run| picks[run.pick as usize].slot as usize;
        self.runs.chunk_by(move |a, b| slot(a) == slot(b)).map(move |runs| (slot(&runs[0]), runs))
    }

    /// The range of the tensor's elements that a run covers.
    #[inline]
    pub fn elements(&self, run: &Run) -> Range<usize> {
        run.at * self.cell_len..(run.at + run.len) * self.cell_len
    }

    /// Visits the values of a pick, including those that truncation removed. The picks must be visited in order.
    pub fn values_by_pick<'a>(&'a self, tensor: &'a Tensor) -> impl FnMut(usize, Visit) + 'a {
        let mut runs = self.runs.iter().peekable();
        move |pick, visit| {
            if let Some((dtype, lists)) = &self.untruncated {
                return visit(*dtype, &lists[pick]);
            }
            while let Some(run) = runs.next_if(|run| run.pick as usize <= pick) {
                if run.real && run.pick as usize == pick {
                    let elements = self.elements(run);
                    let width = tensor.dtype().width();
                    visit(tensor.dtype(), &tensor.buffer()[elements.start * width..elements.end * width]);
                }
            }
        }
    }
}

/// The runs without their null cells, which contain only the fill value.
fn split_at_nulls(runs: &[Run], is_real: impl Fn(&Run, usize) -> bool) -> Vec<Run> {
    let mut split = Vec::with_capacity(runs.len());
    for run in runs {
        let mut first = 0;
        for end in (0..run.len).filter(|within| !is_real(run, run.start + within)).chain([run.len]) {
            split.push(Run { start: run.start + first, len: end - first, at: run.at + first, ..*run });
            first = end + 1;
        }
    }
    split
}
