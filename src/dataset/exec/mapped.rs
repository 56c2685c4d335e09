//! The table behind every step that outputs one row for each input row.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{FieldRef, Schema, SchemaRef};

use crate::column::{positions_by_name, prune};
use crate::dataset::scan::{
    PIECE_BYTES, bytes_of, count_rows, has_text, in_pieces, locate, nth_row, total_rows, with_rows,
};
use crate::error::Result;
use crate::memory::try_map;
use crate::source::{RowSource, Section, Sizing, Table, decoded_bytes, total_bytes};

/// The function applied to each chunk. `wanted` is always the output schema, pruned to the requested columns.
pub(in crate::dataset) trait Mapping: Send + Sync + 'static {
    /// The columns of `inner` that `wanted` is computed from.
    fn needed(&self, inner: &SchemaRef, wanted: &SchemaRef) -> SchemaRef;

    /// The sections of `inner`, with the size of their output.
    fn sections(&self, inner: &dyn Table, wanted: &SchemaRef, sizing: Sizing) -> Result<Vec<Section>> {
        inner.sections_by(&self.needed(inner.schema(), wanted), sizing)
    }

    /// Runs the passes that [`Self::apply`] depends on, unless they have run. `all` has every row, if they are in
    /// memory.
    fn prepare(&self, _wanted: &SchemaRef, _all: Option<&[RecordBatch]>) -> Result<()> {
        Ok(())
    }

    /// Whether the mapping reads columns that it does not output, which then must not all be in memory at once.
    fn consumes(&self, _wanted: &SchemaRef) -> bool {
        false
    }

    /// Whether the output may be far smaller than the input.
    fn may_shrink(&self, _inner: &Schema, _wanted: &Schema) -> bool {
        false
    }

    /// Whether each `wanted` column has the values of the input column of that name, provided that their fields are
    /// equal.
    fn passes_through(&self, _wanted: &SchemaRef) -> bool {
        false
    }

    /// Whether [`Self::apply`] is faster on dictionary-encoded chunks from [`Table::read_encoded`].
    fn takes_dictionaries(&self, _inner: &Schema, _wanted: &SchemaRef) -> bool {
        false
    }

    /// For expensive work, about the most bytes per call, so that one chunk keeps every thread busy.
    fn slice_bytes(&self, _wanted: &SchemaRef) -> Option<u64> {
        None
    }

    /// The rows in `ranges`, if there is a faster way to get them than applying the mapping to the rows of `inner`.
    fn read_directly(
        &self,
        _inner: &dyn Table,
        _ranges: &[Range<u64>],
        _wanted: &SchemaRef,
    ) -> Result<Option<Vec<RecordBatch>>> {
        Ok(None)
    }

    /// `chunk` contains the table's `rows`. An error's row is the index in `chunk`.
    fn apply(&self, chunk: &RecordBatch, rows: &[Range<u64>], wanted: &SchemaRef) -> Result<RecordBatch>;

    /// Slices of one series, for a step that makes series of rows that cannot be read in slices.
    fn slice_directly(
        &self,
        _inner: &dyn Table,
        _row: u64,
        _steps: &[Range<u64>],
        _wanted: &SchemaRef,
    ) -> Result<Option<Vec<RecordBatch>>> {
        Ok(None)
    }

    /// The time steps of the inner series that `steps` of the output are computed from.
    fn inner_steps(&self, _inner: &dyn Table, _row: u64, steps: Range<u64>, _wanted: &SchemaRef) -> Result<Range<u64>> {
        Ok(steps)
    }

    /// The `steps` of one series, from a `chunk` that contains their [`Self::inner_steps`].
    fn slice(
        &self,
        inner: &dyn Table,
        row: u64,
        steps: Range<u64>,
        chunk: RecordBatch,
        wanted: &SchemaRef,
    ) -> Result<RecordBatch> {
        let made = self.apply(&chunk, std::slice::from_ref(&(row..row + 1)), wanted);
        made.map_err(|error| locate(inner, error.after_steps(steps.start), |_| row))
    }

    /// The time step of the inner series that an output time step comes from.
    fn source_step(&self, _inner: &dyn Table, _row: u64, step: u64) -> Option<u64> {
        Some(step)
    }
}

pub(in crate::dataset) struct Mapped<M> {
    inner: Arc<dyn Table>,
    schema: SchemaRef,
    mapping: Arc<M>,
    rows: u64,
}

impl<M: Mapping> Mapped<M> {
    pub fn over(inner: Arc<dyn Table>, schema: SchemaRef, mapping: Arc<M>) -> Arc<dyn Table> {
        Arc::new(Self { rows: count_rows(&*inner), inner, schema, mapping })
    }

    /// The `needed` columns whose memory is freed once a piece has been mapped.
    ///
    /// If most columns pass through, those stay as they were read. Splitting them too would decode their pages twice.
    fn consumed_columns(&self, needed: &SchemaRef, wanted: &SchemaRef) -> Result<SchemaRef> {
        let positions = positions_by_name(wanted.fields());
        let is_changed =
            |field: &&FieldRef| positions.get(field.name()).is_none_or(|&at| wanted.fields()[at] != **field);
        let changed = Vec::from_iter(needed.fields().iter().filter(is_changed).map(|field| vec![field.name().clone()]));
        if changed.is_empty() || changed.len() == needed.fields().len() {
            return Ok(needed.clone());
        }
        let changed = prune(needed, &changed);
        let bytes = |columns| self.inner.sections_by(columns, Sizing::FOR_PIECES).map(|all| total_bytes(&all));
        Ok(if bytes(&changed)? < bytes(needed)? / 3 { changed } else { needed.clone() })
    }

    fn apply(
        &self,
        mut chunks: Vec<RecordBatch>,
        ranges: &[Range<u64>],
        wanted: &SchemaRef,
    ) -> Result<Vec<RecordBatch>> {
        if let Some(bytes) = self.mapping.slice_bytes(wanted) {
            chunks = chunks.iter().flat_map(|chunk| slices(chunk, bytes)).collect();
        }
        try_map(with_rows(chunks, ranges), |(chunk, rows)| {
            let made = self.mapping.apply(&chunk, &rows, wanted);
            made.map_err(|error| locate(&*self.inner, error, |row| nth_row(&rows, row)))
        })
    }
}

fn slices(chunk: &RecordBatch, bytes: u64) -> Vec<RecordBatch> {
    let rows = chunk.num_rows();
    let each = rows.div_ceil(decoded_bytes(chunk).div_ceil(bytes).max(1) as usize).max(1);
    (0..rows).step_by(each).map(|start| chunk.slice(start, each.min(rows - start))).collect()
}

/// Zips two reads of the same rows into chunks with the columns of both, in the order of `wanted`.
fn side_by_side(both: [Vec<RecordBatch>; 2], wanted: &Schema) -> Result<Vec<RecordBatch>> {
    let positions = positions_by_name(wanted.fields());
    let [mut left, mut right] = both.map(|chunks| chunks.into_iter().filter(|own| own.num_rows() > 0).peekable());
    let mut joined = Vec::new();
    while let Some(rows) = left.peek().zip(right.peek()).map(|(left, right)| left.num_rows().min(right.num_rows())) {
        let mut columns = Vec::new();
        for side in [&mut left, &mut right] {
            let chunk = side.peek_mut().expect("it has been peeked at");
            let start = chunk.columns().iter().map(|column| column.slice(0, rows));
            columns.extend(chunk.schema_ref().fields().iter().cloned().zip(start));
            *chunk = chunk.slice(rows, chunk.num_rows() - rows);
            side.next_if(|rest| rest.num_rows() == 0);
        }
        columns.sort_by_key(|(field, _)| positions[field.name()]);
        let (fields, columns): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        joined.push(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?);
    }
    Ok(joined)
}

impl<M: Mapping> Table for Mapped<M> {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn sections_by(&self, wanted: &SchemaRef, sizing: Sizing) -> Result<Vec<Section>> {
        self.mapping.sections(&*self.inner, wanted, sizing)
    }

    fn read(&self, ranges: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        if let Some(chunks) = self.mapping.read_directly(&*self.inner, ranges, wanted)? {
            return Ok(chunks);
        }
        let needed = self.mapping.needed(self.inner.schema(), wanted);
        let consumes = self.mapping.consumes(wanted);
        // Without text, `read_encoded` differs from `read` only in that it reuses the memory of consumed columns.
        let is_encoded =
            self.mapping.takes_dictionaries(self.inner.schema(), wanted) || (consumes && !has_text(&needed));
        let read_inner = |ranges: &[Range<u64>]| match is_encoded {
            true => self.inner.read_encoded(ranges, &needed),
            false => self.inner.read(ranges, &needed),
        };
        if consumes || self.mapping.may_shrink(self.inner.schema(), wanted) {
            let kept_bytes = bytes_of(&self.sections_by(wanted, Sizing::FOR_PIECES)?, ranges);
            let read_bytes = || self.inner.sections_by(&needed, Sizing::FOR_PIECES).map(|all| bytes_of(&all, ranges));
            if consumes || read_bytes()? > kept_bytes + PIECE_BYTES.max(kept_bytes / 2) {
                self.mapping.prepare(wanted, None)?;
                let read = |piece: &[Range<u64>]| self.apply(read_inner(piece)?, piece, wanted);
                return in_pieces(&*self.inner, (ranges, &self.consumed_columns(&needed, wanted)?), kept_bytes, read);
            }
        }
        let chunks = read_inner(ranges)?;
        self.mapping.prepare(wanted, (total_rows(ranges) == self.rows).then_some(&chunks[..]))?;
        self.apply(chunks, ranges, wanted)
    }

    fn read_encoded(&self, ranges: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let needed = self.mapping.needed(self.inner.schema(), wanted);
        let positions = positions_by_name(needed.fields());
        let position =
            |field: &FieldRef| positions.get(field.name()).copied().filter(|&at| needed.fields()[at] == *field);
        match wanted
            .fields()
            .iter()
            .map(position)
            .collect::<Option<Vec<_>>>()
            .filter(|_| self.mapping.passes_through(wanted))
        {
            Some(positions) => {
                self.inner.read_encoded(ranges, &needed)?.iter().map(|chunk| Ok(chunk.project(&positions)?)).collect()
            }
            None => {
                // Text that passes through keeps its dictionary for a later `encode`, and its memory is reused.
                let is_passed_through = |field: &FieldRef| field.data_type().is_string() && position(field).is_some();
                let (texts, others): (Vec<_>, Vec<_>) = wanted.fields().iter().cloned().partition(is_passed_through);
                let [texts, others] = [texts, others].map(|fields| Arc::new(Schema::new(fields)));
                let reads_separately = !texts.fields().is_empty()
                    && !others.fields().is_empty()
                    && self.mapping.passes_through(&texts)
                    && !has_text(&self.mapping.needed(self.inner.schema(), &others))
                    && !self.inner.is_scattered();
                if !reads_separately {
                    return self.read(ranges, wanted);
                }
                side_by_side([self.read_encoded(ranges, &texts)?, self.read(ranges, &others)?], wanted)
            }
        }
    }

    fn read_slices(&self, row: u64, steps: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        self.mapping.prepare(wanted, None)?;
        let inner = &*self.inner;
        if let Some(slices) = self.mapping.slice_directly(inner, row, steps, wanted)? {
            return Ok(slices);
        }
        let read = steps.iter().map(|steps| self.mapping.inner_steps(inner, row, steps.clone(), wanted));
        let needed = self.mapping.needed(inner.schema(), wanted);
        let chunks = inner.read_slices(row, &read.collect::<Result<Vec<_>>>()?, &needed)?;
        let slice = |(steps, chunk)| self.mapping.slice(inner, row, steps, chunk, wanted);
        try_map(Vec::from_iter(steps.iter().cloned().zip(chunks)), slice)
    }

    fn materialize(&self, wanted: &SchemaRef, memory: u64) -> Result<()> {
        self.inner.materialize(&self.mapping.needed(self.inner.schema(), wanted), memory)?;
        self.mapping.prepare(wanted, None)
    }

    fn is_scattered(&self) -> bool {
        self.inner.is_scattered()
    }

    fn source_of(&self, row: u64, step: Option<u64>) -> RowSource<'_> {
        self.inner.source_of(row, step.and_then(|step| self.mapping.source_step(&*self.inner, row, step)))
    }
}
