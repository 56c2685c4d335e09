//! Reads the live rows of one data file. Deleted rows are skipped by the Parquet decoder.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{Schema, SchemaRef};

use super::mapping::{Located, Mapping};
use crate::error::{Result, bail};
use crate::memory::Arena;
use crate::ranges::share;
use crate::source::formats::parquet::ParquetFile;
use crate::source::rows::reader::{Download, FileReader, Measured, RequestLimit};
use crate::source::rows::table::{Section, Statistics};

/// Its sections are the row groups that have a live row.
pub(super) struct LiveRows {
    parquet: ParquetFile,
    /// Its index among the snapshot's files.
    file: usize,
    schema: SchemaRef,
    mapping: Arc<Mapping>,
    groups: Vec<RowGroup>,
}

struct RowGroup {
    /// Its section in the Parquet file.
    section: usize,
    first_row: u64,
    stored_rows: usize,
    /// Ascending, from the start of the row group.
    deleted: Box<[usize]>,
}

impl RowGroup {
    fn live_rows(&self) -> usize {
        self.stored_rows - self.deleted.len()
    }

    /// The number of live rows before a stored row.
    fn live_before(&self, stored: usize) -> usize {
        stored - self.deleted.partition_point(|&deleted| deleted < stored)
    }

    /// The number of deleted rows before a live row.
    fn deleted_before(&self, live: usize) -> usize {
        let mut range = 0..self.deleted.len();
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            range = if self.deleted[middle] - middle <= live { middle + 1..range.end } else { range.start..middle };
        }
        range.start
    }

    fn stored_ranges<'a>(&self, live: &'a [Range<usize>]) -> Cow<'a, [Range<usize>]> {
        if self.deleted.is_empty() {
            return Cow::Borrowed(live);
        }
        let mut stored = Vec::new();
        for range in live {
            let skipped = self.deleted_before(range.start);
            let mut start = range.start + skipped;
            let mut end = range.end + skipped;
            for &deleted in &self.deleted[skipped..] {
                if deleted >= end {
                    break;
                }
                stored.extend((start < deleted).then_some(start..deleted));
                start = deleted + 1;
                end += 1;
            }
            stored.push(start..end);
        }
        Cow::Owned(stored)
    }

    /// The reverse of [`Self::stored_ranges`].
    fn live_ranges(&self, stored: &[Range<usize>]) -> Vec<Range<usize>> {
        let mut live: Vec<Range<usize>> = Vec::new();
        for range in stored.iter().map(|range| self.live_before(range.start)..self.live_before(range.end)) {
            match live.last_mut() {
                Some(last) if last.end == range.start => last.end = range.end,
                _ => live.push(range),
            }
        }
        live
    }
}

/// A section of `rows` rows of the average size in `stored`, plus `extra_bytes` for each row.
fn share_of(stored: Section, rows: usize, extra_bytes: u64) -> Section {
    let rows = rows as u64;
    let bytes = share(stored.bytes, rows, stored.rows);
    Section { rows, bytes: bytes.saturating_add(rows.saturating_mul(extra_bytes)) }
}

impl LiveRows {
    /// `deleted` holds positions in the file, ascending and distinct.
    pub fn new(
        parquet: ParquetFile,
        file: usize,
        schema: SchemaRef,
        mapping: Arc<Mapping>,
        mut deleted: &[u64],
    ) -> Result<Self> {
        let mut groups = Vec::new();
        let mut first_row = 0;
        for (section, Section { rows, .. }) in parquet.sections(&Schema::empty()).into_iter().enumerate() {
            let within;
            (within, deleted) = deleted.split_at(deleted.partition_point(|&row| row < first_row + rows));
            let within = within.iter().map(|row| (row - first_row) as usize).collect();
            groups.push(RowGroup { section, first_row, stored_rows: rows as usize, deleted: within });
            first_row += rows;
        }
        if let Some(row) = deleted.first() {
            bail!(Damaged, "the table deletes row {row} of this file, which has {first_row} rows");
        }
        groups.retain(|group| group.live_rows() > 0);
        Ok(Self { parquet, file, schema, mapping, groups })
    }

    fn live_sections(&self, stored: &[Section], wanted: &Schema) -> Vec<Section> {
        let constant_bytes = self.mapping.constant_bytes(wanted, self.file);
        self.groups.iter().map(|group| share_of(stored[group.section], group.live_rows(), constant_bytes)).collect()
    }

    /// `read` gets the section, the rows and the columns as the file stores them.
    fn read_with(
        &self,
        section: usize,
        rows: &[Range<usize>],
        wanted: &Schema,
        read: impl FnOnce(usize, &[Range<usize>], &Schema) -> Result<Vec<RecordBatch>>,
    ) -> Result<Vec<RecordBatch>> {
        let group = &self.groups[section];
        let stored = self.mapping.stored_schema(wanted);
        let chunks = if stored.fields().is_empty() {
            let count = RecordBatchOptions::new().with_row_count(Some(rows.iter().map(Range::len).sum()));
            vec![RecordBatch::try_new_with_options(Arc::new(stored), Vec::new(), &count)?]
        } else {
            read(group.section, &group.stored_ranges(rows), &stored)?
        };
        chunks.into_iter().map(|chunk| self.mapping.apply(chunk, wanted, self.file)).collect()
    }
}

impl FileReader for LiveRows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn skips_quickly(&self) -> bool {
        self.parquet.skips_quickly()
    }

    fn sections(&self, wanted: &Schema) -> Vec<Section> {
        self.live_sections(&self.parquet.sections(&self.mapping.stored_schema(wanted)), wanted)
    }

    fn measure(&self, wanted: &Schema) -> Result<Measured> {
        let stored = self.parquet.measure(&self.mapping.stored_schema(wanted))?;
        Ok(Measured { sections: self.live_sections(&stored.sections, wanted), ..stored })
    }

    fn profile(&self, section: usize, wanted: &Schema, limit: Option<RequestLimit>) -> Result<Option<Vec<Section>>> {
        let group = &self.groups[section];
        let mut end = 0;
        let live_step = |step: Section| {
            let before = group.live_before(end);
            end += step.rows as usize;
            Some(share_of(step, group.live_before(end) - before, 0)).filter(|step| step.rows > 0)
        };
        let stored = self.parquet.profile(group.section, &self.mapping.stored_schema(wanted), limit)?;
        Ok(stored.map(|steps| steps.into_iter().filter_map(live_step).collect()))
    }

    fn read(&self, section: usize, rows: &[Range<usize>], wanted: &Schema, arena: &Arena) -> Result<Vec<RecordBatch>> {
        self.read_with(section, rows, wanted, |section, rows, stored| self.parquet.read(section, rows, stored, arena))
    }

    fn read_encoded(
        &self,
        section: usize,
        rows: &[Range<usize>],
        wanted: &Schema,
        arena: &Arena,
    ) -> Result<Vec<RecordBatch>> {
        self.read_with(section, rows, wanted, |section, rows, stored| {
            self.parquet.read_encoded(section, rows, stored, arena)
        })
    }

    fn downloads(
        &self,
        section: usize,
        rows: &[Range<usize>],
        wanted: &Schema,
        bytes: u64,
    ) -> Result<Option<Vec<Download>>> {
        let group = &self.groups[section];
        let stored = self.mapping.stored_schema(wanted);
        let downloads = self.parquet.downloads(group.section, &group.stored_ranges(rows), &stored, bytes)?;
        let of_live_rows = |download: Download| Download { rows: group.live_ranges(&download.rows), ..download };
        Ok(downloads.map(|downloads| downloads.into_iter().map(of_live_rows).collect()))
    }

    fn find_pages(&self, section: usize, wanted: &Schema, limit: RequestLimit) -> Result<()> {
        self.parquet.find_pages(self.groups[section].section, &self.mapping.stored_schema(wanted), limit)
    }

    fn statistics(&self, section: usize, path: &[String]) -> Statistics {
        let group = &self.groups[section];
        let all = group.live_rows() as u64;
        match self.mapping.locate(path, self.file) {
            Located::Null => Statistics { nulls: Some(all), ..Statistics::default() },
            // A field is also null wherever its struct is.
            Located::Constant(value) => {
                Statistics { min: Some(value.clone()), max: Some(value), nulls: (path.len() == 1).then_some(0) }
            }
            Located::Stored(stored) => {
                let known = self.parquet.statistics(group.section, &stored);
                let nulls = match known.nulls {
                    Some(nulls) if nulls == group.stored_rows as u64 => Some(all),
                    nulls => nulls.filter(|&nulls| nulls == 0 || group.deleted.is_empty()),
                };
                Statistics { nulls, ..known }
            }
        }
    }

    fn stored_row(&self, mut row: u64) -> u64 {
        for group in &self.groups {
            match row.checked_sub(group.live_rows() as u64) {
                Some(later) => row = later,
                None => return group.first_row + row + group.deleted_before(row as usize) as u64,
            }
        }
        row
    }

    fn fingerprint(&self) -> u64 {
        self.parquet.fingerprint()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn live_ranges_map_to_the_rows_that_are_not_deleted() {
        const ROWS: usize = 7;
        for mask in 0..1usize << ROWS {
            let (deleted, live): (Vec<usize>, Vec<usize>) = (0..ROWS).partition(|row| (mask >> row) & 1 == 1);
            let group = RowGroup { section: 0, first_row: 0, stored_rows: ROWS, deleted: deleted.into() };
            for range in (0..live.len()).flat_map(|start| (start + 1..=live.len()).map(move |end| start..end)) {
                let stored = group.stored_ranges(std::slice::from_ref(&range));
                assert!(stored.iter().all(|range| !range.is_empty()));
                assert_eq!(stored.iter().cloned().flatten().collect::<Vec<_>>(), live[range.clone()]);
                assert_eq!(group.live_ranges(&stored), std::slice::from_ref(&range));
            }
        }
    }
}
