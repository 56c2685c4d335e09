//! The concatenation of several tables.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::converted::with_growth;
use crate::column::prune;
use crate::dataset::nested::leaf_paths;
use crate::dataset::scan::{clipped, count_rows};
use crate::error::Result;
use crate::source::{RowSource, Section, Sizing, Table, check, conform};

/// The rows of each table in turn, cast to one schema. A column whose types conflict cannot be read.
pub(in crate::dataset) struct Chained {
    schema: SchemaRef,
    parts: Vec<(Range<u64>, Arc<dyn Table>)>,
}

impl Chained {
    pub fn new(schema: SchemaRef, tables: Vec<Arc<dyn Table>>) -> Self {
        let mut parts = Vec::new();
        let mut start = 0;
        for table in tables {
            let end = start + count_rows(&*table);
            parts.push((start..end, table));
            start = end;
        }
        Self { schema, parts }
    }

    fn part_of(&self, row: u64) -> Option<(u64, &Arc<dyn Table>)> {
        let (rows, part) = self.parts.get(self.parts.partition_point(|(rows, _)| rows.end <= row))?;
        Some((row - rows.start, part))
    }
}

fn needed(part: &dyn Table, wanted: &SchemaRef) -> SchemaRef {
    prune(part.schema(), &leaf_paths(wanted.fields()))
}

impl Table for Chained {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn sections_by(&self, wanted: &SchemaRef, sizing: Sizing) -> Result<Vec<Section>> {
        let paths = leaf_paths(wanted.fields());
        let mut all = Vec::new();
        // Measure each table as precisely as if the others used their share of the memory.
        let own = sizing.shared_by(self.parts.len());
        for (_, part) in &self.parts {
            let sections = part.sections_by(&prune(part.schema(), &paths), own)?;
            all.extend(with_growth(sections, &**part, &paths, wanted, own)?);
        }
        Ok(all)
    }

    fn read(&self, ranges: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        check(wanted.fields(), "")?;
        let mut chunks = Vec::new();
        for (rows, part) in self.parts.iter().filter(|(rows, _)| !rows.is_empty()) {
            let within = |range: Range<u64>| range.start - rows.start..range.end - rows.start;
            let own: Vec<_> = clipped(ranges, rows).into_iter().map(within).collect();
            if !own.is_empty() {
                for chunk in part.read(&own, &needed(&**part, wanted))? {
                    chunks.push(conform(&chunk, wanted)?);
                }
            }
        }
        Ok(chunks)
    }

    fn read_slices(&self, row: u64, steps: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let (row, part) = self.part_of(row).expect("the row is the table's");
        part.read_slices(row, steps, &needed(&**part, wanted))?.iter().map(|chunk| conform(chunk, wanted)).collect()
    }

    fn materialize(&self, wanted: &SchemaRef, memory: u64) -> Result<()> {
        check(wanted.fields(), "")?;
        self.parts.iter().try_for_each(|(_, part)| part.materialize(&needed(&**part, wanted), memory))
    }

    fn is_scattered(&self) -> bool {
        self.parts.iter().any(|(_, part)| part.is_scattered())
    }

    fn source_of(&self, row: u64, step: Option<u64>) -> RowSource<'_> {
        self.part_of(row).map(|(row, part)| part.source_of(row, step)).unwrap_or_default()
    }
}
