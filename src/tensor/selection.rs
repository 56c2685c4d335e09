//! The elements that an index selects, as nested loops around one contiguous run.

use std::ops::Range;

use arrow::buffer::ScalarBuffer;

use super::gather::strided;
use super::kernels::{ByteRows, MAX_ROW_BYTES};
use super::{DType, Tensor, byte_size};
use crate::error::{Result, bail};
use crate::memory::{Block, typed};

/// A value that is written many times is first repeated to about this size, so that each copy is a long one.
const TILE_BYTES: usize = 4096;
/// How many positions are listed for one `take`, where no array of them was given.
const LISTED_ROWS: usize = 4096;

/// `len` positions, `step` elements apart.
#[derive(Clone, Copy)]
pub(super) struct StridedAxis {
    pub len: usize,
    pub step: isize,
}

/// Starting at `first`: `run` elements for each position of `outer`,
/// each offset of `table` and each position of `inner`.
pub(crate) struct ElementSelection {
    shape: Vec<usize>,
    first: usize,
    outer: Vec<StridedAxis>,
    /// Offsets as `int64`, in units of `scale` elements.
    table: Option<Tensor>,
    scale: usize,
    inner: Vec<StridedAxis>,
    run: usize,
}

impl ElementSelection {
    pub(super) fn strided(first: usize, mut axes: Vec<StridedAxis>) -> Self {
        let shape = axes.iter().map(|axis| axis.len).collect();
        let mut run = 1;
        axes.retain(|axis| axis.len != 1);
        while let Some(axis) = axes.pop_if(|axis| axis.step == run as isize) {
            run *= axis.len;
        }
        // Adjacent axes are merged if the outer stride continues the inner axis.
        axes.dedup_by(|inner, outer| {
            let is_joined = outer.step == inner.step * inner.len as isize;
            if is_joined {
                *outer = StridedAxis { len: outer.len * inner.len, step: inner.step };
            }
            is_joined
        });
        Self { shape, first, outer: Vec::new(), table: None, scale: 0, inner: axes, run }
    }

    pub(super) fn tabled(
        first: usize,
        outer: Vec<StridedAxis>,
        table: Tensor,
        scale: usize,
        inner: Vec<StridedAxis>,
    ) -> Self {
        let below = Self::strided(first, inner);
        let shape = outer.iter().map(|axis| &axis.len).chain(&table.shape).chain(&below.shape).copied().collect();
        Self { shape, outer, table: Some(table), scale, ..below }
    }

    /// Reads a tensor of shape `from` as one of shape `to`.
    pub(super) fn broadcast(from: &[usize], to: &[usize]) -> Result<Self> {
        let fits = from.len() <= to.len() && from.iter().rev().zip(to.iter().rev()).all(|(&a, &b)| a == b || a == 1);
        if !fits {
            bail!(Value, "a value of shape {from:?} does not broadcast to {to:?}");
        }
        let mut axes: Vec<_> = to.iter().map(|&len| StridedAxis { len, step: 0 }).collect();
        let mut stride = 1;
        for (axis, &size) in axes.iter_mut().rev().zip(from.iter().rev()).filter(|(_, size)| **size != 1) {
            axis.step = stride;
            stride *= size as isize;
        }
        Ok(Self::strided(0, axes))
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The selected elements, if they are contiguous and in order.
    pub(super) fn only_run(&self) -> Option<Range<usize>> {
        let is_one_run = self.table.is_none() && self.inner.is_empty() && self.run > 0;
        is_one_run.then(|| self.first..self.first + self.run)
    }

    pub(super) fn for_each_run(&self, mut visit: impl FnMut(Range<usize>)) {
        if self.shape.contains(&0) {
            return;
        }
        let offsets = self.table.as_ref().map_or(&[0][..], |table| typed::<i64>(&table.data));
        walk(&self.outer, self.first, &mut |start| {
            let starts = offsets.iter().map(|&offset| start + offset as usize * self.scale);
            if self.inner.is_empty() {
                return starts.for_each(|at| visit(at..at + self.run));
            }
            for start in starts {
                walk(&self.inner, start, &mut |at| visit(at..at + self.run));
            }
        });
    }

    /// A copy of the selected elements of `source`.
    pub fn read(&self, dtype: DType, source: &[u8]) -> Result<Tensor> {
        let bytes = byte_size(dtype, &self.shape)?;
        let width = dtype.width();
        if bytes == 0 {
            return Tensor::from_block(dtype, self.shape.clone(), Block::recycled(0)?);
        }
        let run_bytes = self.run * width;
        let in_rows = self.in_rows().filter(|_| self.table.is_some() && run_bytes <= MAX_ROW_BYTES);
        if let Some(positions) = in_rows.as_ref().and_then(Self::only_table) {
            return ByteRows::new(&source[self.first * width..], run_bytes).tensor_at(&positions, dtype, &self.shape);
        }
        let mut block = Block::recycled(bytes)?;
        match in_rows {
            Some(in_rows) => {
                let rows = ByteRows::new(&source[self.first % self.run * width..], run_bytes);
                in_rows.take_listed(&rows, run_bytes, &mut block)?;
            }
            None => self.copy_runs(width, source, &mut block),
        }
        Tensor::from_block(dtype, self.shape.clone(), block)
    }

    /// The table, if it alone determines each run's offset from the first element.
    fn only_table(&self) -> Option<ScalarBuffer<i64>> {
        let is_alone = self.outer.is_empty() && self.inner.is_empty() && self.scale == 1;
        self.table.as_ref().filter(|_| is_alone).map(|table| table.data.clone().into())
    }

    /// Fills `target` with the selected `rows`, whose positions are listed a few thousand at a time.
    fn take_listed(&self, rows: &ByteRows, row_bytes: usize, target: &mut [u8]) -> Result<()> {
        let mut tiles = target.chunks_mut(LISTED_ROWS * row_bytes);
        let mut take = |positions: Vec<i64>| tiles.next().map_or(Ok(()), |tile| rows.copy_to(&positions.into(), tile));
        let mut positions = Vec::new();
        let mut outcome = Ok(());
        self.for_each_run(|row| {
            positions.push(row.start as i64);
            if positions.len() == LISTED_ROWS {
                let listed = std::mem::replace(&mut positions, Vec::with_capacity(LISTED_ROWS));
                outcome = outcome.clone().and_then(|()| take(listed));
            }
        });
        outcome.and_then(|()| take(positions))
    }

    /// For slices, and for runs that are long or are not aligned to rows of the source.
    fn copy_runs(&self, width: usize, source: &[u8], target: &mut [u8]) {
        let copy = match self.run * width {
            1 => strided::<1>,
            2 => strided::<2>,
            4 => strided::<4>,
            8 => strided::<8>,
            16 => strided::<16>,
            _ => return self.copy_each_run(width, source, target),
        };
        let is_strided = |(last, _): &(&StridedAxis, _)| self.table.is_none() && last.step % self.run as isize == 0;
        let Some((last, above)) = self.inner.split_last().filter(is_strided) else {
            return self.copy_each_run(width, source, target);
        };
        let mut lines = target.chunks_exact_mut(last.len * self.run * width);
        walk(above, self.first, &mut |start| {
            let line = lines.next().expect("the target has the selection's size");
            copy(&source[start % self.run * width..], start / self.run, last.step / self.run as isize, line);
        });
    }

    fn copy_each_run(&self, width: usize, source: &[u8], target: &mut [u8]) {
        let mut targets = target.chunks_exact_mut(self.run * width);
        self.for_each_run(|run| {
            let target = targets.next().expect("the target has the selection's size");
            target.copy_from_slice(&source[run.start * width..run.end * width]);
        });
    }

    /// The same selection with whole runs as its elements, if all runs are aligned to multiples of their length.
    fn in_rows(&self) -> Option<Self> {
        let run = self.run as isize;
        let divided =
            |axis: &StridedAxis| (axis.step % run == 0).then_some(StridedAxis { len: axis.len, step: axis.step / run });
        Some(Self {
            shape: self.shape.clone(),
            first: self.first / self.run,
            outer: self.outer.iter().map(divided).collect::<Option<_>>()?,
            table: self.table.clone(),
            scale: self.scale.is_multiple_of(self.run).then_some(self.scale / self.run)?,
            inner: self.inner.iter().map(divided).collect::<Option<_>>()?,
            run: 1,
        })
    }

    /// Does all the fallible work of writing `value` to the selected elements.
    pub fn prepare_write(self, value: Tensor) -> Result<Write> {
        if value.shape == self.shape {
            return Ok(Write { values: value, selection: self });
        }
        let ones = value.shape.iter().take_while(|&&size| size == 1).count();
        let varying = value.shape[ones..].to_vec();
        if Self::broadcast(&varying, &self.shape).is_err() {
            bail!(Value, "a value of shape {:?} does not broadcast to {:?}", value.shape, self.shape);
        }
        // The value is repeated along the selection's leading axes as it is written, not in memory.
        let mut period = self.shape[self.shape.len() - varying.len()..].to_vec();
        let period_bytes = byte_size(value.dtype, &period)?;
        let total_bytes = byte_size(value.dtype, &self.shape)?;
        let copies = total_bytes.min(TILE_BYTES) / period_bytes.max(1);
        if copies > 1 {
            period.insert(0, copies);
        }
        Ok(Write { values: value.reshape(varying)?.broadcast_to(&period)?, selection: self })
    }
}

fn walk(axes: &[StridedAxis], start: usize, visit: &mut impl FnMut(usize)) {
    let offset_of = |axis: &StridedAxis, at: usize| start.wrapping_add_signed(at as isize * axis.step);
    match axes {
        [] => visit(start),
        [axis] => (0..axis.len).for_each(|at| visit(offset_of(axis, at))),
        [axis, rest @ ..] => (0..axis.len).for_each(|at| walk(rest, offset_of(axis, at), visit)),
    }
}

/// A write that has been checked and cannot fail.
pub(crate) struct Write {
    selection: ElementSelection,
    /// Repeated cyclically if it is shorter than the selection.
    values: Tensor,
}

impl Write {
    /// Writes in row-major order, so the last of several values for one position wins.
    pub fn apply(&self, target: &mut [u8]) {
        let values = self.values.data.as_slice();
        let width = self.values.dtype.width();
        let run_bytes = self.selection.run * width;
        if run_bytes > 0 && values.len().is_multiple_of(run_bytes) {
            let mut runs = values.chunks_exact(run_bytes).cycle();
            return self.selection.for_each_run(|run| {
                target[run.start * width..][..run_bytes].copy_from_slice(runs.next().expect("a value is not empty"));
            });
        }
        let mut unused = values;
        self.selection.for_each_run(|run| {
            let mut unwritten = &mut target[run.start * width..run.end * width];
            while !unwritten.is_empty() {
                let count = unwritten.len().min(unused.len());
                let (to, rest) = std::mem::take(&mut unwritten).split_at_mut(count);
                to.copy_from_slice(&unused[..count]);
                unwritten = rest;
                unused = if count == unused.len() { values } else { &unused[count..] };
            }
        });
    }
}
