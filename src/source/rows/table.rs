//! The interface of every layer of a dataset: rows that can be counted, sized and read by range.

use std::ops::Range;

use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow_array::{ArrayRef, BooleanArray, RecordBatch};
use arrow_schema::SchemaRef;

use crate::error::{Error, Result, bail};
use crate::source::schema::conform::conform;

/// Consecutive rows that are stored together, such as a row group. It has at least one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Section {
    pub rows: u64,
    /// The decoded size, by the formula in docs/streaming.md.
    pub bytes: u64,
}

/// A file's statistics for one scalar column in one section.
#[derive(Clone, Debug, Default)]
pub(crate) struct Statistics {
    /// A lower bound, as an array of one value. Nulls and NaN are ignored.
    pub min: Option<ArrayRef>,
    /// An upper bound, as an array of one value. Nulls and NaN are ignored.
    pub max: Option<ArrayRef>,
    pub nulls: Option<u64>,
}

/// Rows under one schema: the files themselves, or a filtered, grouped or reshaped view of a table.
///
/// `wanted` is always the table's schema after [`crate::column::prune`]. Methods may use parallel
/// iterators, so they are called inside [`crate::memory::Threads::run`].
pub(crate) trait Table: Send + Sync {
    fn schema(&self) -> &SchemaRef;

    /// All sections in order, with the size of their `wanted` columns.
    fn sections_by(&self, wanted: &SchemaRef, sizing: Sizing) -> Result<Vec<Section>>;

    /// The sections as the metadata states them. For files, these are the row groups or batches.
    fn sections(&self, wanted: &SchemaRef) -> Vec<Section> {
        self.sections_by(wanted, Sizing::Stated).expect("stated sizes read nothing")
    }

    /// The rows in `ranges`, which are sorted, disjoint and not empty, as chunks of schema `wanted`.
    fn read(&self, ranges: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>>;

    /// As [`Self::read`], for a scan that soon drops the chunks. Dictionary-encoded text may stay encoded.
    fn read_encoded(&self, ranges: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        self.read(ranges, wanted)
    }

    /// The rows in `ranges` for which `mask` is set.
    fn read_where(&self, ranges: &[Range<u64>], mask: &BooleanBuffer, wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        if mask.count_set_bits() == mask.len() {
            return self.read(ranges, wanted);
        }
        let mut done = 0;
        let mut kept = Vec::new();
        for chunk in self.read_encoded(ranges, wanted)? {
            let keep = BooleanArray::new(mask.slice(done, chunk.num_rows()), None);
            done += chunk.num_rows();
            match keep.true_count() {
                0 => {}
                all if all == chunk.num_rows() => kept.push(conform(&chunk, wanted)?),
                _ => kept.push(conform(&filter_record_batch(&chunk, &keep)?, wanted)?),
            }
        }
        Ok(kept)
    }

    /// Reads one series once for each range in `steps`, with only those time steps. No range is empty.
    ///
    /// The ranges may overlap. Reading them together decodes no page twice.
    fn read_slices(&self, _row: u64, _steps: &[Range<u64>], _wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        bail!(Bug, "a slice was requested from rows that are not series")
    }

    /// [`Self::read_slices`] for a single range.
    fn read_slice(&self, row: u64, steps: Range<u64>, wanted: &SchemaRef) -> Result<RecordBatch> {
        Ok(self.read_slices(row, &[steps], wanted)?.remove(0))
    }

    /// Makes it cheap to read a few rows at a time, using about `memory` while it runs: runs the passes that reading
    /// depends on, and rewrites rows that are scattered.
    fn materialize(&self, _wanted: &SchemaRef, _memory: u64) -> Result<()> {
        Ok(())
    }

    /// Whether [`Self::read`] skips a few dozen of `rows` faster than it decodes them.
    fn skips_quickly(&self, _rows: &Range<u64>) -> bool {
        false
    }

    /// Whether reading a few rows costs about as much as reading all rows, until the table is materialized.
    fn is_scattered(&self) -> bool {
        false
    }

    /// Where `row` of this table, or one time step of it, comes from.
    fn source_of(&self, row: u64, step: Option<u64>) -> RowSource<'_>;

    /// Adds to `error` the file that `row` of this table comes from, and its row number in that file.
    fn locate(&self, row: u64, error: Error) -> Error {
        let RowSource { file, row, group, .. } = self.source_of(row, error.item());
        let error = match group.map(|name| name()) {
            Some(Some(name)) if !error.message().contains(&name) => {
                error.reworded(|message| format!("{message} (in the group {name})")).at_item(None)
            }
            Some(_) => error.at_item(None),
            None => error,
        };
        row.into_iter().fold(file.into_iter().fold(error, Error::in_file), Error::at_row)
    }
}

/// Distinguishes one opened source from all others that are alive.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct FilesId(pub usize);

#[derive(Default)]
pub(crate) struct RowSource<'a> {
    pub files: Option<FilesId>,
    pub file: Option<&'a str>,
    /// The row number within the file, or within in-memory data.
    pub row: Option<u64>,
    /// Reads the keys of the row's group, such as `store=3`.
    pub group: Option<Box<dyn Fn() -> Option<String> + 'a>>,
}

/// How the size of rows is estimated. Both ways are the same on every machine, since streamed orders depend on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Sizing {
    /// From the metadata alone, with no reads. Version 1 of the order is planned from this.
    Stated,
    /// At least the stated size, and accurate enough to stay within this much memory.
    Measured { memory: u64 },
}

impl Sizing {
    /// For work that holds a few pieces at a time.
    pub const FOR_PIECES: Self = Self::Measured { memory: 32 << 20 };

    /// The sizing for one of several tables that share the memory.
    pub fn shared_by(self, tables: usize) -> Self {
        match self {
            Self::Stated => self,
            Self::Measured { memory } => Self::Measured { memory: memory / tables.max(1) as u64 },
        }
    }
}
