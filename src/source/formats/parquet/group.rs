//! Reads rows of one row group: finds their pages, and decodes the columns in parallel.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Schema, SchemaRef};
use parquet::basic::Type as Physical;
use parquet::file::metadata::RowGroupMetaData;

use super::assemble::assemble;
use super::decode::decode;
use super::errors::damaged;
use super::page::{ColumnChunk, PageTable};
use super::schema::{Columns, SchemaNode, fields_of, leaf_columns};
use super::sizes;
use super::source::{OpenFile, requests};
use crate::error::{Result, error};
use crate::memory::{Arena, get_or_make, try_map};
use crate::source::rows::reader::{Download, RequestLimit};
use crate::source::rows::table::Section;

/// The approximate limit on the page bytes of one batch. Batches are decoded in parallel, and a remote file or the
/// fallback decoder buffers all the pages of a batch.
const BATCH_BYTES: f64 = (16 << 20) as f64;
/// Downloading this much of a remote row group takes less time than searching it for the wanted pages.
const SMALL_GROUP_BYTES: u64 = 4 << 20;

/// The page table of each column of a row group, built on first use.
#[derive(Default)]
pub(super) struct PageTables(OnceLock<Box<[OnceLock<PageTable>]>>);

impl PageTables {
    fn of(&self, column: usize, columns: usize) -> &OnceLock<PageTable> {
        &get_or_make(&self.0, || (0..columns).map(|_| OnceLock::new()).collect())[column]
    }
}

pub(super) struct GroupReader<'a> {
    source: &'a OpenFile<'a>,
    group: &'a RowGroupMetaData,
    tables: &'a PageTables,
    nodes: Vec<SchemaNode>,
    schema: SchemaRef,
    leaves: Vec<WantedLeaf<'a>>,
}

struct WantedLeaf<'a> {
    /// The index of the leaf column in the file.
    column: usize,
    chunk: ColumnChunk<'a>,
    /// The cost of decoding the chunk, in bytes.
    weight: f64,
}

impl<'a> GroupReader<'a> {
    pub fn new(
        source: &'a OpenFile<'a>,
        columns: &'a Columns,
        group: &'a RowGroupMetaData,
        tables: &'a PageTables,
        wanted: &Schema,
    ) -> Result<Self> {
        let nodes = columns.project(wanted);
        let open = |column: usize| {
            let leaf = &columns.leaves[column];
            let metadata = group.column(column);
            let chunk = ColumnChunk::new(leaf, metadata, group.num_rows() as usize, source.size());
            // Pages that decode to far more than their stored size still cost time.
            let weight = (metadata.uncompressed_size() as u64).max(sizes::expanded(leaf, metadata, group, None) / 4);
            let chunk = chunk.map_err(|error| error.in_column(&leaf.name))?;
            Ok(WantedLeaf { column, chunk, weight: weight as f64 })
        };
        let leaves = leaf_columns(&nodes).into_iter().map(open).collect::<Result<_>>()?;
        Ok(Self { source, group, tables, schema: Arc::new(Schema::new(fields_of(&nodes))), nodes, leaves })
    }

    /// Switches to reading for a scan: numbers go into recycled memory, and top-level text stays dictionary-encoded.
    pub fn encoded(mut self) -> Self {
        self.leaves.iter_mut().for_each(|leaf| leaf.chunk.is_transient = true);
        let mut fields = self.schema.fields().to_vec();
        for (node, field) in self.nodes.iter().zip(&mut fields).filter(|(node, _)| node.field.data_type().is_string()) {
            let leaf = self.leaves.iter_mut().find(|leaf| leaf.column == node.column).expect("every node has its leaf");
            if leaf.chunk.has_dictionary() && leaf.chunk.metadata.column_type() == Physical::BYTE_ARRAY {
                leaf.chunk.keeps_dictionary = true;
                let encoded = DataType::Dictionary(DataType::UInt32.into(), field.data_type().clone().into());
                *field = Arc::new(field.as_ref().clone().with_data_type(encoded));
            }
        }
        self.schema = Arc::new(Schema::new(fields));
        self
    }

    pub fn read(&self, rows: &[Range<usize>], arena: &Arena) -> Result<Vec<RecordBatch>> {
        let all = self.group.num_rows() as usize;
        let weight = self.leaves.iter().map(|leaf| leaf.weight).sum::<f64>();
        if self.is_one_batch(rows)
            && let Some(batch) = self.batch(rows, None, arena)?
        {
            return Ok(vec![batch]);
        }
        let tables = self.tables(None)?;
        let page_per_column: f64 =
            self.leaves.iter().zip(&tables).map(|(leaf, table)| leaf.weight / table.len() as f64).sum();
        let shares = divide(rows, weight / all as f64, page_per_column, BATCH_BYTES.max(4.0 * page_per_column));
        let batches = try_map(0..shares.len(), |index| self.batches(&shares[index], &tables, arena))?;
        Ok(batches.into_iter().flatten().collect())
    }

    /// How the `bytes` of one wanted leaf column are distributed over the rows.
    pub fn profile(&self, column: usize, bytes: u64, limit: Option<RequestLimit>) -> Result<Vec<Section>> {
        let at = self.leaves.iter().position(|leaf| leaf.column == column).expect("it is wanted");
        let chunk = &self.leaves[at].chunk;
        sizes::profile(self.source, chunk, self.tables(limit)?[at], bytes)
            .map_err(|error| error.in_column(&chunk.leaf.name))
    }

    /// Whether `rows` are the whole row group, and small enough to read without page tables.
    fn is_one_batch(&self, rows: &[Range<usize>]) -> bool {
        matches!(rows, [only] if only.len() == self.group.num_rows() as usize)
            && self.leaves.iter().map(|leaf| leaf.weight).sum::<f64>() <= 2.0 * BATCH_BYTES
    }

    /// See [`crate::source::rows::reader::FileReader::downloads`].
    pub fn downloads(&self, rows: &[Range<usize>], bytes: u64) -> Option<Vec<Download>> {
        let chunks = || self.leaves.iter().map(|leaf| &leaf.chunk);
        let stored: u64 = chunks().map(stored_bytes).sum();
        let tables: Option<Vec<&PageTable>> =
            self.leaves.iter().map(|leaf| self.tables.of(leaf.column, self.group.num_columns()).get()).collect();
        let is_whole = self.is_one_batch(rows);
        if is_whole || (tables.is_none() && stored <= bytes.max(SMALL_GROUP_BYTES)) {
            let indexes = chunks().filter(|_| !is_whole).flat_map(|chunk| PageTable::needs(chunk, self.source.size()));
            let ranges = requests(chunks().map(|chunk| chunk.byte_range.clone()).chain(indexes).collect());
            return Some(vec![Download { rows: rows.to_vec(), ranges }]);
        }
        let tables = tables?;
        let page_per_column: f64 =
            chunks().zip(&tables).map(|(chunk, table)| stored_bytes(chunk) as f64 / table.len() as f64).sum();
        let download = |rows: Vec<Range<usize>>| {
            let byte_ranges =
                chunks().zip(&tables).flat_map(|(chunk, table)| table.byte_ranges(chunk, &table.find(&rows)));
            Download { ranges: requests(byte_ranges.collect()), rows }
        };
        let row_bytes = stored as f64 / self.group.num_rows() as f64;
        let shares = divide(rows, row_bytes, page_per_column, (bytes as f64).max(2.0 * page_per_column));
        Some(shares.into_iter().map(download).collect())
    }

    /// The wanted columns' page tables, building any that are missing. They share `limit` for speculative reads.
    pub fn tables(&self, limit: Option<RequestLimit>) -> Result<Vec<&'a PageTable>> {
        let cell = |column| self.tables.of(column, self.group.num_columns());
        let missing: Vec<_> = self.leaves.iter().filter(|leaf| cell(leaf.column).get().is_none()).collect();
        let reader =
            self.source.reader_of(missing.iter().flat_map(|leaf| PageTable::needs(&leaf.chunk, self.source.size())))?;
        let stored: u64 = missing.iter().map(|leaf| stored_bytes(&leaf.chunk)).sum();
        try_map(0..missing.len(), |index| {
            let WantedLeaf { column, chunk, .. } = missing[index];
            // A small column may have as many pages as a large one.
            let share = (stored_bytes(chunk) as f64 / stored as f64).max(1.0 / missing.len() as f64);
            let own = limit.map(|all| all.share(share));
            let table = PageTable::build(chunk, reader.clone(), self.source.size(), own);
            table.map(|table| _ = cell(*column).set(table)).map_err(|error| error.in_column(&chunk.leaf.name))
        })?;
        Ok(self.leaves.iter().filter_map(|leaf| cell(leaf.column).get()).collect())
    }

    /// Halves the rows until each batch fits Arrow's 32-bit offsets.
    fn batches(&self, rows: &[Range<usize>], tables: &[&PageTable], arena: &Arena) -> Result<Vec<RecordBatch>> {
        if let Some(batch) = self.batch(rows, Some(tables), arena)? {
            return Ok(vec![batch]);
        }
        let halves = match rows {
            [only] if only.len() == 1 => {
                return Err(error!(Limit, "a row has 2^31 or more items or bytes in one column, which is the limit"));
            }
            [only] => {
                let middle = only.start.midpoint(only.end);
                [only.start..middle, middle..only.end].map(|half| vec![half])
            }
            _ => [&rows[..rows.len() / 2], &rows[rows.len() / 2..]].map(<[_]>::to_vec),
        };
        Ok([self.batches(&halves[0], tables, arena)?, self.batches(&halves[1], tables, arena)?].concat())
    }

    /// Decodes one batch, or returns None if the rows overflow it. Without `tables`, `rows` must be all rows.
    fn batch(
        &self,
        rows: &[Range<usize>],
        tables: Option<&[&PageTable]>,
        arena: &Arena,
    ) -> Result<Option<RecordBatch>> {
        let locations: Option<Vec<_>> = tables.map(|tables| tables.iter().map(|table| table.find(rows)).collect());
        let byte_ranges = self.leaves.iter().enumerate().flat_map(|(index, WantedLeaf { chunk, .. })| {
            match tables.zip(locations.as_ref()) {
                Some((tables, locations)) => tables[index].byte_ranges(chunk, &locations[index]),
                None => vec![chunk.byte_range.clone()],
            }
        });
        let reader = self.source.reader_of(byte_ranges)?;
        let decoded = try_map(0..self.leaves.len(), |index| {
            let chunk = &self.leaves[index].chunk;
            let locations = locations.as_ref().map(|locations| &locations[index][..]);
            decode(chunk, reader.clone(), rows, locations, arena).map_err(|error| error.in_column(&chunk.leaf.name))
        })?;
        let Some(leaves) = decoded.into_iter().collect() else { return Ok(None) };
        let options = RecordBatchOptions::new().with_row_count(Some(rows.iter().map(Range::len).sum()));
        let batch =
            RecordBatch::try_new_with_options(self.schema.clone(), assemble(&self.nodes, leaves, arena)?, &options);
        batch.map(Some).map_err(damaged)
    }
}

fn stored_bytes(chunk: &ColumnChunk) -> u64 {
    chunk.byte_range.end - chunk.byte_range.start
}

/// Splits `rows` into even shares of at most about `share_bytes`. `page_bytes` is the size of one page per column.
fn divide(rows: &[Range<usize>], row_bytes: f64, page_bytes: f64, share_bytes: f64) -> Vec<Vec<Range<usize>>> {
    let row_bytes = row_bytes.max(f64::MIN_POSITIVE);
    // The rows in a gap are read too, unless whole pages can be skipped.
    let gap = |index: usize| match index {
        0 => 0.0,
        _ => page_bytes.min((rows[index].start - rows[index - 1].end) as f64 * row_bytes),
    };
    let total: f64 = rows.iter().enumerate().map(|(index, range)| gap(index) + range.len() as f64 * row_bytes).sum();
    let budget = total / (total / share_bytes).ceil();
    let mut shares = Vec::new();
    let mut share = Vec::new();
    let mut spent = 0.0;
    for (index, mut range) in rows.iter().cloned().enumerate() {
        spent += gap(index);
        while !range.is_empty() {
            if spent >= budget && !share.is_empty() {
                shares.push(std::mem::take(&mut share));
                spent = 0.0;
            }
            let len = (((budget - spent) / row_bytes).ceil() as usize).saturating_add(1).min(range.len());
            share.push(range.start..range.start + len);
            spent += len as f64 * row_bytes;
            range.start += len;
        }
    }
    shares.push(share);
    shares
}
