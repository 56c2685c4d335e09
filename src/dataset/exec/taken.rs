//! Rows of a table in any order, possibly with repeats.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::UInt32Type;
use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch, UInt32Array};
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use super::interleave::{Position, interleaved};
use super::{GatheredTable, Grouper, Selected};
use crate::column::prune;
use crate::dataset::memo::{Memo, once};
use crate::dataset::nested::{batch_of, leaf_paths};
use crate::dataset::scan::{PIECE_BYTES, share, with_rows};
use crate::dataset::selection::Selection;
use crate::error::Result;
use crate::layout::Partition;
use crate::memory::{Arena, try_map};
use crate::source::{RowSource, Section, Sizing, Table, decoded_bytes, total_bytes};

/// A name that no user's column has.
const POSITION: &str = "\0place";
const MIN_SECTION_BYTES: u64 = 64 << 10;

/// There must be fewer than 2^32 rows.
pub(in crate::dataset) struct Taken {
    inner: Arc<dyn Table>,
    schema: SchemaRef,
    rows: Arc<[u64]>,
    memo: Memo,
    /// The rows rewritten in their new order, since otherwise each small read would read all of `inner`.
    rewritten: OnceLock<GatheredTable>,
}

impl Taken {
    pub fn new(inner: Arc<dyn Table>, rows: Arc<[u64]>, memo: Memo) -> Self {
        Self { schema: inner.schema().clone(), inner, rows, memo, rewritten: OnceLock::new() }
    }

    /// With only some of the columns of `inner`.
    pub fn of_columns(inner: Arc<dyn Table>, schema: SchemaRef, rows: Arc<[u64]>) -> Self {
        Self { schema, ..Self::new(inner, rows, Memo::default()) }
    }

    /// Whether neighbouring rows are stored near each other.
    fn is_monotonic(&self) -> bool {
        self.rows.is_sorted() || self.rows.iter().rev().is_sorted()
    }

    fn rewrite(&self, memory: u64) -> Result<GatheredTable> {
        let mut positions: Vec<u32> = (0..self.rows.len() as u32).collect();
        positions.sort_by_key(|&position| self.rows[position as usize]);
        let sorted = positions.iter().map(|&position| self.rows[position as usize]).collect();
        let position = Arc::new(Field::new(POSITION, DataType::UInt32, false));
        let schema = Arc::new(Schema::new([self.schema().fields().to_vec(), vec![position]].concat()));
        let in_order =
            InOrder { sorted: Self::of_columns(self.inner.clone(), self.schema.clone(), sorted), positions, schema };
        let offsets = (0..=self.rows.len() as u64).collect();
        let gathered = GatheredTable::new(
            Arc::new(in_order),
            self.schema().clone(),
            Arc::new(ByPosition),
            offsets,
            self.memo.with("taken"),
        );
        gathered.materialize(self.schema(), memory)?;
        Ok(gathered)
    }
}

impl Table for Taken {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn sections_by(&self, wanted: &SchemaRef, sizing: Sizing) -> Result<Vec<Section>> {
        let inner = self.inner.sections_by(wanted, sizing)?;
        let positions = Partition::new(inner.iter().map(|section| section.rows));
        let row_bytes: Vec<u64> = inner.iter().map(|section| share(section.bytes, 1, section.rows)).collect();
        let mut sections: Vec<Section> = Vec::new();
        for &row in self.rows.iter() {
            let bytes = row_bytes[positions.find(row).0];
            match sections.last_mut().filter(|open| open.bytes < MIN_SECTION_BYTES) {
                Some(open) => *open = Section { rows: open.rows + 1, bytes: open.bytes + bytes },
                None => sections.push(Section { rows: 1, bytes }),
            }
        }
        Ok(sections)
    }

    fn read(&self, ranges: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        if let Some(rewritten) = self.rewritten.get() {
            return rewritten.read(ranges, wanted);
        }
        let rows: Vec<u64> = ranges.iter().cloned().flatten().map(|position| self.rows[position as usize]).collect();
        read_rows(&self.inner, &rows, wanted)
    }

    fn read_slices(&self, row: u64, steps: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        self.inner.read_slices(self.rows[row as usize], steps, wanted)
    }

    fn materialize(&self, wanted: &SchemaRef, memory: u64) -> Result<()> {
        self.inner.materialize(wanted, memory)?;
        let bytes = total_bytes(&self.sections_by(wanted, Sizing::FOR_PIECES)?);
        if !self.is_monotonic() && bytes > memory.min(4 * PIECE_BYTES) {
            self.inner.materialize(self.schema(), memory)?;
            once(&self.rewritten, || self.rewrite(memory))?;
        }
        Ok(())
    }

    fn is_scattered(&self) -> bool {
        self.rewritten.get().is_none() && (self.inner.is_scattered() || !self.is_monotonic())
    }

    fn source_of(&self, row: u64, step: Option<u64>) -> RowSource<'_> {
        self.inner.source_of(self.rows[row as usize], step)
    }
}

/// `rows` of `table`, in that order.
fn read_rows(table: &Arc<dyn Table>, rows: &[u64], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
    if wanted.fields().is_empty() || rows.is_empty() {
        return Ok(vec![batch_of(wanted, RecordBatch::new_empty(wanted.clone()).columns().to_vec(), rows.len())?]);
    }
    let (first, last) = rows.iter().fold((u64::MAX, 0), |(first, last), &row| (first.min(row), last.max(row)));
    let is_ascending = rows.is_sorted_by(|a, b| a < b);
    // If the rows are dense, reading the few others between them too saves a copy.
    let (chunks, ranks) = if !is_ascending && last - first < (2 * rows.len() as u64).min(u32::MAX.into()) {
        let ranks = rows.iter().map(|row| (row - first) as u32).collect();
        (table.read(std::slice::from_ref(&(first..last + 1)), wanted)?, ranks)
    } else {
        let (selection, ranks) = Selection::ranking(rows);
        let all = 0..selection.len();
        (Selected::new(table.clone(), selection.into()).read(std::slice::from_ref(&all), wanted)?, ranks)
    };
    if is_ascending {
        return Ok(chunks);
    }
    let numbers = Partition::new(chunks.iter().map(|chunk| chunk.num_rows() as u64));
    let bytes = chunks.iter().map(decoded_bytes).sum();
    let piece_rows = share(numbers.total(), PIECE_BYTES / 2, bytes).max(1);
    let position = |&rank: &u32| {
        let (chunk, within) = numbers.find(rank.into());
        (chunk, within as usize)
    };
    let positions: Vec<Position> = ranks.iter().map(position).collect();
    let pieces: Vec<&[Position]> = positions.chunks(piece_rows as usize).collect();
    let arena = Arena::new(share(bytes, rows.len() as u64, numbers.total()));
    // One column at a time, so that it stays in the CPU cache.
    let columns = try_map(0..wanted.fields().len(), |column| {
        let arrays: Vec<&dyn Array> = chunks.iter().map(|chunk| chunk.column(column).as_ref()).collect();
        try_map(&pieces, |piece| interleaved(&arrays, piece, &arena))
    })?;
    let batch = |(number, piece): (usize, &&[Position])| {
        batch_of(wanted, columns.iter().map(|column| column[number].clone()).collect(), piece.len())
    };
    pieces.iter().enumerate().map(batch).collect()
}

/// The taken rows in storage order, each with its output position.
struct InOrder {
    sorted: Taken,
    positions: Vec<u32>,
    schema: SchemaRef,
}

impl InOrder {
    fn stored(&self, wanted: &SchemaRef) -> SchemaRef {
        prune(self.sorted.schema(), &leaf_paths(wanted.fields()))
    }
}

impl Table for InOrder {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn sections_by(&self, wanted: &SchemaRef, sizing: Sizing) -> Result<Vec<Section>> {
        self.sorted.sections_by(&self.stored(wanted), sizing)
    }

    fn read(&self, ranges: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let with_positions = |(chunk, rows): (RecordBatch, Vec<Range<u64>>)| {
            let mut columns = chunk.columns().to_vec();
            if columns.len() < wanted.fields().len() {
                let positions = rows.into_iter().flatten().map(|row| self.positions[row as usize]);
                columns.push(Arc::new(UInt32Array::from_iter_values(positions)));
            }
            batch_of(wanted, columns, chunk.num_rows())
        };
        with_rows(self.sorted.read(ranges, &self.stored(wanted))?, ranges).into_iter().map(with_positions).collect()
    }

    fn source_of(&self, row: u64, step: Option<u64>) -> RowSource<'_> {
        self.sorted.source_of(row, step)
    }
}

/// Puts each row in a group of its own, numbered by its output position.
struct ByPosition;

impl Grouper for ByPosition {
    fn paths(&self) -> Vec<Vec<String>> {
        vec![vec![POSITION.to_owned()]]
    }

    fn groups(&self, chunk: &RecordBatch) -> Result<Vec<u32>> {
        let positions = chunk.column_by_name(POSITION).expect("it is among the paths");
        Ok(positions.as_primitive::<UInt32Type>().values().to_vec())
    }
}
