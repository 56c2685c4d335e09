//! Builds the values, mask, offsets and lengths of one numeric column.

use super::missing::{fill_from_edges, fill_nulls, for_each_null, mask_nulls};
use super::place::{CellCopy, Run, fill, mask_gaps, place, place_mask};
use super::records::Gathered;
use super::rows::Rows;
use super::trace::Trace;
use super::view::{ChunkLocation, View};
use crate::error::{Error, Result, error};
use crate::layout::{Column, FillRule, Reading, Role};
use crate::memory::{Block, prefetch, prefetched, prefetched_by};
use crate::spec::SpecType;
use crate::tensor::{DType, Tensor};

/// If at most one value in this many is null, visiting the nulls costs less than a pass over all values.
const RARE_NULLS: usize = 256;
/// How many runs ahead the validity bits are prefetched.
const RUNS_AHEAD: usize = 16;

/// One numeric column, for the rows of one batch.
pub(super) struct NumberColumn<'a> {
    rows: &'a Rows<'a>,
    column: &'a Column,
    reading: &'a Reading,
    views: &'a [View],
    from: DType,
    to: DType,
}

impl<'a> NumberColumn<'a> {
    /// None for a column of text.
    pub fn new(rows: &'a Rows<'a>, column: &'a Column) -> Option<Self> {
        let reading = &rows.layout.readings[column.reading];
        let SpecType::Tensor(from) = reading.leaf.content else { return None };
        let to = column.scaled_in.or(rows.layout.outputs[column.output].dtype())?;
        Some(Self { rows, column, reading, views: &rows.chunks.views[column.reading], from, to })
    }

    /// Whether the column has one number per row, which needs no trace.
    pub fn is_scalar(&self) -> bool {
        self.column.is_scalar(self.rows.layout)
    }

    fn has_nulls(&self) -> bool {
        self.rows.chunks.has_nulls[self.column.reading]
    }

    pub fn scalar_bytes(&self) -> usize {
        self.rows.slots * self.cell_bytes()
    }

    /// The bytes that [`Self::write`] allocates for each cell of a trace.
    pub fn cell_bytes(&self) -> usize {
        let mask = if self.column.needs_mask() { self.reading.flags_per_cell() } else { 0 };
        self.reading.cell_len().saturating_mul(self.to.width()).saturating_add(mask)
    }

    pub fn trace(&self, truncated: &mut Vec<bool>) -> Result<Trace> {
        Trace::new(self.rows, self.column, self.cell_bytes(), truncated)
    }

    /// Appends the arrays of a scalar column. Returns false if a value is invalid, since only a trace can locate it.
    pub fn gather(&self, arrays: &mut Vec<Tensor>) -> Result<bool> {
        let slots = self.rows.slots;
        let known = self.rows.gathered.borrow_mut().get_mut(self.column.reading).map(std::mem::take);
        let Gathered { values, flags } = known.unwrap_or_default();
        let mut values = values.map_or_else(|| self.gather_values(), Ok)?;
        let needs_flags = self.column.mask || self.has_nulls();
        let mask = needs_flags.then(|| flags.map_or_else(|| self.gather_flags(), Ok)).transpose()?;
        let nulls = mask.as_deref().filter(|mask| mask.contains(&0));
        if let Some(converter) = self.column.converter {
            // The bytes behind a null need not fit the new dtype.
            nulls.inspect(|mask| fill_nulls(&mut values, mask, &[0; 8][..self.from.width()]));
            let stored = std::mem::replace(&mut values, Block::recycled(slots * self.to.width())?);
            if !converter.run(&stored, &mut values) {
                return Ok(false);
            }
        }
        match (nulls, self.column.missing) {
            (None, _) => {}
            (Some(mask), FillRule::Fill(element)) => fill_nulls(&mut values, mask, &element[..self.to.width()]),
            _ => return Ok(false),
        }
        let shape = |cell: &[usize]| [&[slots], cell].concat();
        arrays.push(Tensor::from_block(self.to, shape(&self.reading.cell), values)?);
        if let Some(mask) = mask.filter(|_| self.column.mask) {
            let cell = if self.reading.by_element { &self.reading.cell[..] } else { &[] };
            arrays.push(Tensor::from_block(DType::Bool, shape(cell), mask)?);
        }
        Ok(true)
    }

    /// A byte for each row, which is 0 for a null.
    fn gather_flags(&self) -> Result<Block> {
        let mut flags = Block::recycled(self.rows.slots)?;
        if !self.has_nulls() {
            flags.fill(1);
            return Ok(flags);
        }
        for (flag, location) in flags.iter_mut().zip(&self.rows.locations) {
            *flag = self.views[location.chunk].is_valid(location.index).into();
        }
        Ok(flags)
    }

    fn gather_values(&self) -> Result<Block> {
        let mut values = Block::recycled(self.rows.slots * self.from.width())?;
        match self.from.width() {
            _ if self.rows.are_consecutive => self.copy_consecutive(&mut values),
            1 => self.gather_as::<1>(&mut values),
            2 => self.gather_as::<2>(&mut values),
            4 => self.gather_as::<4>(&mut values),
            _ => self.gather_as::<8>(&mut values),
        }
        Ok(values)
    }

    fn copy_consecutive(&self, mut out: &mut [u8]) {
        let mut locations = &self.rows.locations[..];
        while let Some(first) = locations.first() {
            let count = locations.partition_point(|location| location.chunk == first.chunk);
            let own = out.split_off_mut(..count * self.from.width()).expect("it has room for each row");
            own.copy_from_slice(&self.views[first.chunk].values[first.index * self.from.width()..][..own.len()]);
            locations = &locations[count..];
        }
    }

    fn gather_as<const N: usize>(&self, out: &mut [u8]) {
        let prefetch_one = |location: &ChunkLocation| {
            prefetch(self.views[location.chunk].values.as_ptr().wrapping_add(location.index * N))
        };
        for (value, location) in
            out.as_chunks_mut::<N>().0.iter_mut().zip(prefetched(&self.rows.locations, prefetch_one))
        {
            *value = self.views[location.chunk].values.as_chunks().0[location.index];
        }
    }

    /// Appends the column's arrays in the order of the layout's outputs.
    pub fn write(&self, trace: &Trace, arrays: &mut Vec<Tensor>) -> Result<()> {
        let Self { column, reading, .. } = *self;
        let cell_len = reading.cell_len();
        let flags = reading.flags_per_cell();
        let element = match column.missing {
            FillRule::Fill(bytes) => bytes,
            _ => [0; 8],
        };
        let cells = CellCopy {
            from: cell_len * self.from.width(),
            to: cell_len * self.to.width(),
            converter: column.converter.as_ref(),
            fill: &element[..self.to.width()],
        };
        let mut values = Block::recycled(trace.cells() * cells.to)?;

        let views = self.views;
        let all_fit = place(&trace.runs, |chunk| &views[chunk as usize].values, cells, &mut values);
        let needs_edges = column.missing == FillRule::Edge && (self.has_nulls() || !trace.has_no_gap());
        let mut mask = None;
        if column.needs_mask() || needs_edges {
            let mut block = Block::recycled(trace.cells() * flags)?;
            if trace.filled == trace.cells() {
                block.fill(1);
            } else if !needs_edges && (column.missing == FillRule::Edge || trace.filled > trace.cells() / 4 * 3) {
                mask_gaps(&trace.runs, flags, &mut block);
            } else {
                place_mask(&trace.runs, flags, &mut block);
            }
            mask = Some(block);
        }
        if self.has_nulls() {
            self.hide_nulls(&trace.runs, cells, &mut values, mask.as_deref_mut())?;
        }
        if !all_fit {
            trace.runs.iter().try_for_each(|run| self.check_fit(run))?;
        }
        if let (true, Some(mask), [_, .., steps]) = (needs_edges, &mut mask, &trace.shape[..]) {
            fill_from_edges(&mut values, mask, *steps, flags);
        }
        if column.blank_first {
            self.blank_first(trace, cells, &mut values);
        }

        let shape = [&trace.shape[..], &reading.cell].concat();
        let mask_shape = mask.is_some().then(|| if reading.by_element { shape.clone() } else { trace.shape.clone() });
        arrays.push(self.time_first(self.to, shape, values)?);
        if self.rows.layout.outputs[column.output].role == Role::Jagged {
            let mut offsets = vec![0i64; trace.lengths.len() + 1];
            for (slot, length) in trace.lengths.iter().enumerate() {
                offsets[slot + 1] = offsets[slot] + length;
            }
            arrays.push(Tensor::new([self.rows.slots + 1], &offsets)?);
        }
        if let Some((mask, shape)) = mask.zip(mask_shape).filter(|_| column.needs_mask()) {
            arrays.push(self.time_first(DType::Bool, shape, mask)?);
        }
        if column.lengths {
            arrays.push(Tensor::new([self.rows.slots], &trace.lengths)?);
        }
        Ok(())
    }

    fn hide_nulls(&self, runs: &[Run], cells: CellCopy, values: &mut [u8], mut mask: Option<&mut [u8]>) -> Result<()> {
        let flags = self.reading.flags_per_cell();
        let width = cells.to / flags.max(1);
        let nulls_of = |run: &Run| self.views[run.chunk as usize].nulls.as_ref();
        let are_common = || runs.iter().filter_map(nulls_of).any(|nulls| nulls.null_count() > nulls.len() / RARE_NULLS);
        if let Some(mask) = &mut mask
            && self.column.missing != FillRule::Reject
            && width == cells.fill.len()
            && are_common()
        {
            let prefetch_one = |run: &Run| {
                if let Some(nulls) = nulls_of(run) {
                    let byte =
                        |cell: usize| nulls.validity().as_ptr().wrapping_add((nulls.offset() + cell * flags) / 8);
                    prefetch(byte(run.start));
                    prefetch(byte(run.start + run.len));
                }
            };
            for (run, nulls) in
                prefetched_by(RUNS_AHEAD, runs, prefetch_one).filter_map(|run| Some((run, nulls_of(run)?)))
            {
                mask_nulls(nulls, run.start * flags, &mut mask[run.at * flags..][..run.len * flags]);
            }
            fill_nulls(values, mask, cells.fill);
            return Ok(());
        }
        for run in runs {
            let Some(nulls) = nulls_of(run) else { continue };
            for_each_null(nulls, run.start * flags..(run.start + run.len) * flags, |within| {
                if self.column.missing == FillRule::Reject {
                    return Err(self.rows.error_at_cell(
                        self.column,
                        run.pick as usize,
                        run.start + within / flags,
                        self.null_error(),
                    ));
                }
                let flag = run.at * flags + within;
                fill(&mut values[flag * width..][..width], cells.fill);
                if let Some(mask) = &mut mask {
                    mask[flag] = 0;
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    fn null_error(&self) -> Error {
        let path = self.reading.leaf.path();
        let to = self.to;
        let is_categorical = (self.rows.dataset.is_categorical)(&self.reading.leaf.names);
        let own_code = "to give nulls their own code, encode the column with Vocabulary(unknown=0)";
        match self.rows.layout.outputs[self.column.output].role {
            Role::Jagged if is_categorical => error!(Value, "expected a category's code, found a null: {own_code}"),
            Role::Jagged => error!(
                Value,
                "expected a value of {to}, found a null, which a jagged column cannot mask: a Pad without jagged fills it"
            ),
            // A fill of 0 would be the code of a real category.
            _ if is_categorical => error!(
                Value,
                "expected a category's code, found a null: {own_code}; \
                 to mask them, pass pad={{'{path}': Pad(fill=-1)}}"
            ),
            _ => error!(
                Value,
                "expected a value of {to}, found a null: pad={{'{path}': Pad(fill=0)}} fills it and adds '{path}_mask'"
            ),
        }
    }

    /// Rejects a value that overflowed the new dtype, unless it is null.
    fn check_fit(&self, run: &Run) -> Result<()> {
        let view = &self.views[run.chunk as usize];
        let cell_len = self.reading.cell_len();
        let converter = self.column.converter.expect("only a converter finds misfits");
        let width = self.from.width();
        let mut first = run.start * cell_len;
        let end = (run.start + run.len) * cell_len;
        while let Some((within, error)) = converter.misfit(&view.values[first * width..end * width]) {
            let flag = (first + within) / if self.reading.by_element { 1 } else { cell_len };
            if view.is_valid(flag) {
                return Err(self.rows.error_at_cell(
                    self.column,
                    run.pick as usize,
                    (first + within) / cell_len,
                    error,
                ));
            }
            first += within + 1;
        }
        Ok(())
    }

    fn blank_first(&self, trace: &Trace, cells: CellCopy, values: &mut [u8]) {
        let length = trace.shape[1];
        let position = trace.shape[2..].iter().product::<usize>() * cells.to;
        let mut end = 0;
        for pick in self.rows.picks {
            let at = end.max(pick.slot as usize * length);
            fill(&mut values[at * position..][..position], cells.fill);
            end = at + pick.len as usize;
        }
    }

    /// Builds the tensor, moving a time axis that is stored after the features in front of them.
    fn time_first(&self, dtype: DType, mut shape: Vec<usize>, block: Block) -> Result<Tensor> {
        let axis = self.column.time_axis().unwrap_or(0) + 1;
        if axis == 1 {
            return Tensor::from_block(dtype, shape, block);
        }
        let features = shape[1..axis].iter().product::<usize>();
        let steps = shape[axis];
        let width = shape[axis + 1..].iter().product::<usize>() * dtype.width();
        let mut moved = Block::recycled(block.len())?;
        let row = (features * steps * width).max(1);
        for (from, to) in block.chunks_exact(row).zip(moved.chunks_exact_mut(row)) {
            match width {
                1 => transpose(from, to, steps, 1),
                4 => transpose(from, to, steps, 4),
                8 => transpose(from, to, steps, 8),
                _ => transpose(from, to, steps, width),
            }
        }
        shape[1..=axis].rotate_right(1);
        Tensor::from_block(dtype, shape, moved)
    }
}

/// Inlined, so that a constant width becomes one move.
#[inline(always)]
fn transpose(from: &[u8], to: &mut [u8], steps: usize, width: usize) {
    let step_bytes = to.len() / steps;
    for (feature, series) in from.chunks_exact(steps * width).enumerate() {
        for (value, step) in series.chunks_exact(width).zip(to.chunks_exact_mut(step_bytes)) {
            step[feature * width..][..width].copy_from_slice(value);
        }
    }
}
