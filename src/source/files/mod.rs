//! Many files as one table.

pub(super) mod categories;
mod class_labels;
mod fingerprint;
mod lake;
pub(super) mod notes;
pub(super) mod open;
pub(super) mod opened;
mod prefetch;
mod sizes;

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::AsArray;
use arrow::compute::{concat_batches, take};
use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow_schema::{DataType, FieldRef, Fields, Schema, SchemaRef};
use rayon::prelude::*;

use self::prefetch::{SectionRows, read_ahead};
use super::find::hive::HivePartition;
use super::formats::fragment::Fragment;
use super::lake::TableVersion;
use super::rows::table::{FilesId, RowSource, Section, Sizing, Statistics, Table};
use super::schema::conform::{conform, conform_array};
use super::schema::json::is_json_text;
use super::schema::size::decoded_bytes;
use super::storage::location::DataLocation;
use crate::column::{field_at, innermost};
use crate::error::{Result, bail};
use crate::memory::{Arena, MemoMap, try_map};
use crate::panics::catch_bug;
use crate::source::request::text_options::CsvOptions;

/// A chunk has a few hundred bytes of overhead for each column, so a read of many sections concatenates the tiny ones.
const MANY_SECTIONS: usize = 1024;
const TINY_SECTION_BYTES: f64 = 4096.0;
const JOINED_SECTIONS: usize = 128;
const MAX_JOINED_BYTES: u64 = 16 << 20;

/// Where the files are, and how they were chosen.
#[derive(Default)]
pub(in crate::source) struct Provenance {
    pub data_location: DataLocation,
    pub stamp: u64,
    /// Represents `split` and `sort_files` in the format 1 fingerprint, if they changed anything.
    pub choice: Option<u64>,
    pub training_split: Option<String>,
    /// The full paths of the files.
    pub paths: Vec<String>,
    /// The column metadata that `write` stored.
    pub notes: Vec<String>,
    /// For a Delta or Iceberg table, whose log identifies its data.
    pub fingerprint: Option<u64>,
    pub table_version: Option<TableVersion>,
    /// The options that the files were parsed with, if they are CSV.
    pub csv: Option<CsvOptions>,
    /// The CSV columns whose numbers had a decimal comma, whether it was requested or detected.
    pub decimal_commas: HashSet<String>,
}

/// Where a section of the table is stored.
struct StoredSection {
    fragment: usize,
    /// The section's index in that fragment.
    section: usize,
    /// The section's rows in the table.
    rows: Range<u64>,
    /// The decoded size of all columns.
    bytes: u64,
}

/// Rows to read from one section.
type SectionRead<'a> = (&'a StoredSection, Vec<Range<usize>>);

/// Whether text that is stored as a dictionary is expanded.
#[derive(Clone, Copy, PartialEq)]
enum TextForm {
    Plain,
    Encoded,
}

impl TextForm {
    /// `wanted`, with dictionary types for the columns of `chunk` that may stay encoded.
    fn schema(self, wanted: &SchemaRef, chunk: &RecordBatch) -> SchemaRef {
        let has_dictionary = || chunk.columns().iter().any(|column| column.as_any_dictionary_opt().is_some());
        if self == Self::Plain || !has_dictionary() {
            return wanted.clone();
        }
        let kept = |field: &FieldRef| match chunk.column_by_name(field.name()).map(|column| column.data_type()) {
            Some(own @ DataType::Dictionary(_, entries))
                if entries.is_string() && **entries == *field.data_type() && !is_json_text(field) =>
            {
                Arc::new(field.as_ref().clone().with_data_type(own.clone()))
            }
            _ => field.clone(),
        };
        Arc::new(Schema::new(wanted.fields().iter().map(kept).collect::<Fields>()))
    }
}

/// The rows of all the files, in order, under their unified schema.
///
/// The schema has no dictionaries, run ends, views or unions, and every chunk has exactly its types.
pub(crate) struct Files {
    schema: SchemaRef,
    fragments: Vec<Fragment>,
    partitions: Vec<HivePartition>,
    stored_sections: Vec<StoredSection>,
    provenance: Provenance,
    fingerprint: OnceLock<u64>,
    format_1_fingerprint: OnceLock<u64>,
    measured: MemoMap<(Fields, u64), Vec<Section>>,
}

impl Files {
    pub fn id(&self) -> FilesId {
        FilesId(std::ptr::from_ref(self).addr())
    }

    pub(in crate::source) fn new(
        schema: SchemaRef,
        fragments: Vec<Fragment>,
        partitions: Vec<HivePartition>,
        provenance: Provenance,
    ) -> Self {
        let sections: Vec<_> = fragments.par_iter().map(|fragment| fragment.reader.sections(&schema)).collect();
        let mut stored_sections = Vec::new();
        let mut start = 0u64;
        for (fragment, sections) in sections.into_iter().enumerate() {
            for (section, Section { rows, bytes }) in sections.into_iter().enumerate() {
                stored_sections.push(StoredSection {
                    fragment,
                    section,
                    rows: start..start.saturating_add(rows),
                    bytes,
                });
                start = start.saturating_add(rows);
            }
        }
        Self {
            schema,
            fragments,
            partitions,
            stored_sections,
            fingerprint: provenance.fingerprint.map(OnceLock::from).unwrap_or_default(),
            provenance,
            format_1_fingerprint: OnceLock::new(),
            measured: MemoMap::default(),
        }
    }

    pub fn data_location(&self) -> &DataLocation {
        &self.provenance.data_location
    }

    /// The version that is read, if the files are those of a Delta or Iceberg table.
    pub fn table_version(&self) -> Option<&TableVersion> {
        self.provenance.table_version.as_ref()
    }

    pub fn notes(&self) -> &[String] {
        &self.provenance.notes
    }

    /// The options that the files were parsed with, if they are CSV.
    pub fn csv_options(&self) -> Option<CsvOptions> {
        self.provenance.csv
    }

    pub fn has_decimal_comma(&self, column: &str) -> bool {
        self.provenance.decimal_commas.contains(column)
    }

    /// Whether the file at this canonical path is one of the table's files.
    pub fn reads(&self, file: &std::path::Path) -> bool {
        self.provenance.paths.iter().any(|own| std::fs::canonicalize(own).is_ok_and(|own| own == file))
    }

    /// A hash of the files' sizes and modification times, or 0 for in-memory data.
    pub fn stamp(&self) -> u64 {
        self.provenance.stamp
    }

    /// Whether, in some file, reading a few rows of a section costs about as much as reading the whole section.
    pub fn is_read_in_bulk(&self) -> bool {
        self.fragments.iter().any(|fragment| fragment.reader.is_read_in_bulk())
    }

    /// Whether every file can read a row without reading its neighbours.
    pub fn reads_single_rows(&self) -> bool {
        self.fragments.iter().all(|fragment| fragment.reader.reads_single_rows())
    }

    /// Whether any file has an ordered categorical. This reads nothing.
    pub fn has_categories(&self) -> bool {
        self.fragments.iter().any(|fragment| fragment.reader.has_categories())
    }

    /// The categories of the column at `path` in their order, if it is an ordered categorical.
    pub fn categories(&self, path: &[String]) -> Result<Option<ArrayRef>> {
        let Some(field) = field_at(self.schema.fields(), path) else { return Ok(None) };
        let data_type = innermost(field.data_type());
        let typed = |list: &ArrayRef| {
            let is_encoded = list.data_type().is_string() && data_type.is_integer();
            if is_encoded { Ok(list.clone()) } else { conform_array(list, data_type, "") }
        };
        let of_fragment = |fragment: &Fragment| {
            let lists =
                catch_bug(|| fragment.reader.categories(path)).map_err(|error| fragment.add_file_name(error))?;
            lists.iter().map(typed).collect::<Result<Vec<_>>>()
        };
        let merged = try_map(&self.fragments, of_fragment).and_then(|lists| {
            let mut lists = lists.concat();
            lists.dedup();
            (!lists.is_empty()).then(|| categories::merge(&lists)).transpose()
        });
        merged.map_err(|error| error.in_column(path.join(".")))
    }

    /// The length of each row's list at `path`, if it is known without reading the lists.
    pub fn list_lengths(&self, path: &[String]) -> Result<Option<Vec<u32>>> {
        let mut lengths = Vec::new();
        for fragment in &self.fragments {
            if !fragment.reader.list_lengths(path, &mut lengths).map_err(|error| fragment.add_file_name(error))? {
                return Ok(None);
            }
        }
        Ok(Some(lengths))
    }

    /// The `split` that selects the same source's training split, if these files are another split.
    pub fn training_split(&self) -> Option<String> {
        self.provenance.training_split.clone()
    }

    /// The statistics of a scalar column in a section, cast to the unified type.
    pub fn statistics(&self, section: usize, path: &[String]) -> Statistics {
        let stored_section = &self.stored_sections[section];
        if let Some(partition) = self.partition(&path[0]) {
            let value = partition
                .values
                .is_valid(stored_section.fragment)
                .then(|| partition.values.slice(stored_section.fragment, 1));
            let nulls = if value.is_some() { 0 } else { stored_section.rows.end - stored_section.rows.start };
            return Statistics { min: value.clone(), max: value, nulls: Some(nulls) };
        }
        let Some(field) = field_at(self.schema.fields(), path) else { return Statistics::default() };
        let own =
            catch_bug(|| Ok(self.fragments[stored_section.fragment].reader.statistics(stored_section.section, path)))
                .unwrap_or_default();
        let widened = |bound: Option<ArrayRef>| conform_array(&bound?, field.data_type(), "").ok();
        Statistics { min: widened(own.min), max: widened(own.max), nulls: own.nulls }
    }

    fn partition(&self, name: &str) -> Option<&HivePartition> {
        self.partitions.iter().find(|partition| partition.name == name)
    }

    fn section_of(&self, row: u64) -> usize {
        self.stored_sections.partition_point(|stored_section| stored_section.rows.end <= row)
    }

    /// The `wanted` columns that are stored in the files, which excludes partition columns.
    fn stored(&self, wanted: &SchemaRef) -> SchemaRef {
        match self.partitions.is_empty() {
            true => wanted.clone(),
            false => {
                let fields = wanted.fields().iter().filter(|field| self.partition(field.name()).is_none());
                Arc::new(Schema::new(fields.cloned().collect::<Fields>()))
            }
        }
    }

    /// Splits `ranges` by section.
    fn split(&self, ranges: &[Range<u64>]) -> Result<Vec<SectionRead<'_>>> {
        let mut jobs: Vec<SectionRead> = Vec::new();
        for range in ranges {
            if range.end > self.stored_sections.last().map_or(0, |last| last.rows.end) {
                bail!(Index, "row {} is past the end of the data", range.end - 1);
            }
            for stored_section in
                self.stored_sections[self.section_of(range.start)..].iter().take_while(|own| own.rows.start < range.end)
            {
                let within = |row: u64| {
                    (row.clamp(stored_section.rows.start, stored_section.rows.end) - stored_section.rows.start) as usize
                };
                let rows = within(range.start)..within(range.end);
                match jobs.last_mut().filter(|(last, _)| std::ptr::eq(*last, stored_section)) {
                    Some((_, earlier)) => earlier.push(rows),
                    None => jobs.push((stored_section, vec![rows])),
                }
            }
        }
        Ok(jobs)
    }

    fn read_as(&self, ranges: &[Range<u64>], wanted: &SchemaRef, text: TextForm) -> Result<Vec<RecordBatch>> {
        let jobs = self.split(ranges)?;
        let stored = self.stored(wanted);
        let share = |(stored_section, rows): &SectionRead| {
            let count: usize = rows.iter().map(Range::len).sum();
            stored_section.bytes as f64 * count as f64 / (stored_section.rows.end - stored_section.rows.start) as f64
        };
        let bytes = jobs.iter().map(share).sum::<f64>() as u64;
        // Fresh huge pages cost more than they save on short-lived chunks.
        let arena = if text == TextForm::Plain { Arena::new(bytes) } else { Arena::recycling() };
        let read_one = |stored_section: &StoredSection, rows: &[Range<usize>], arena: &Arena| {
            let chunks = catch_bug(|| {
                let chunks = self.read_stored(stored_section, rows, &stored, arena, text)?.into_iter();
                chunks
                    .map(|chunk| self.add_partitions(&text.schema(wanted, &chunk), chunk, stored_section.fragment))
                    .collect::<Result<Vec<_>>>()
            });
            chunks.map_err(|error| self.fragments[stored_section.fragment].add_file_name(error))
        };
        if jobs.iter().any(|(stored_section, _)| self.fragments[stored_section.fragment].remote.is_some()) {
            let sections = jobs.iter().map(|(stored_section, rows)| SectionRows {
                fragment: &self.fragments[stored_section.fragment],
                section: stored_section.section,
                rows,
            });
            return read_ahead(&sections.collect::<Vec<_>>(), &stored, bytes, |job, rows| {
                read_one(jobs[job].0, rows, &arena)
            });
        }
        let are_many = text == TextForm::Plain && jobs.len() > MANY_SECTIONS;
        let is_tiny = |job: &SectionRead| are_many && share(job) <= TINY_SECTION_BYTES;
        let runs = jobs.chunk_by(|a, b| is_tiny(a) && is_tiny(b)).flat_map(|run| run.chunks(JOINED_SECTIONS));
        let read_run = |run: &[SectionRead]| {
            if let [(stored_section, rows)] = run {
                return read_one(stored_section, rows, &arena);
            }
            let mut chunks = Vec::new();
            for (stored_section, rows) in run {
                chunks.extend(read_one(stored_section, rows, &Arena::recycling())?);
            }
            // The stated size of dictionary-encoded strings may be far too small.
            let is_small = chunks.iter().map(decoded_bytes).sum::<u64>() <= MAX_JOINED_BYTES;
            Ok(if is_small && !wanted.fields().is_empty() { vec![concat_batches(wanted, &chunks)?] } else { chunks })
        };
        Ok(try_map(runs.collect::<Vec<_>>(), read_run)?.into_iter().flatten().collect())
    }

    fn read_stored(
        &self,
        stored_section: &StoredSection,
        rows: &[Range<usize>],
        stored: &SchemaRef,
        arena: &Arena,
        text: TextForm,
    ) -> Result<Vec<RecordBatch>> {
        let expected: usize = rows.iter().map(Range::len).sum();
        let reader = &self.fragments[stored_section.fragment].reader;
        if stored.fields().iter().all(|field| reader.schema().fields().find(field.name()).is_none()) {
            let rows = RecordBatchOptions::new().with_row_count(Some(expected));
            let no_columns = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &rows)?;
            return Ok(vec![conform(&no_columns, stored)?]);
        }
        let chunks = match text {
            TextForm::Plain => reader.read(stored_section.section, rows, stored, arena)?,
            TextForm::Encoded => reader.read_encoded(stored_section.section, rows, stored, arena)?,
        };
        let found: usize = chunks.iter().map(RecordBatch::num_rows).sum();
        if found != expected {
            bail!(Damaged, "the data is damaged: expected {expected} rows, found {found}");
        }
        chunks
            .iter()
            .filter(|chunk| chunk.num_rows() > 0)
            .map(|chunk| conform(chunk, &text.schema(stored, chunk)))
            .collect()
    }

    fn add_partitions(&self, wanted: &SchemaRef, chunk: RecordBatch, fragment: usize) -> Result<RecordBatch> {
        if chunk.num_columns() == wanted.fields().len() {
            return Ok(chunk.with_schema(wanted.clone())?);
        }
        let same = UInt32Array::from_value(fragment as u32, chunk.num_rows());
        let mut stored = chunk.columns().iter();
        let columns = wanted.fields().iter().filter_map(|field| match self.partition(field.name()) {
            Some(partition) => Some(take(&partition.values, &same, None)),
            None => stored.next().cloned().map(Ok),
        });
        Ok(RecordBatch::try_new(wanted.clone(), columns.collect::<Result<_, _>>()?)?)
    }
}

impl Table for Files {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn sections_by(&self, wanted: &SchemaRef, sizing: Sizing) -> Result<Vec<Section>> {
        match sizing {
            Sizing::Measured { memory } if !wanted.fields().is_empty() => {
                self.measured.get_or_make((wanted.fields().clone(), memory), || self.measure(wanted, memory))
            }
            _ => Ok(self.stated_sections(wanted)),
        }
    }

    fn read(&self, ranges: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        self.read_as(ranges, wanted, TextForm::Plain)
    }

    fn read_encoded(&self, ranges: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        self.read_as(ranges, wanted, TextForm::Encoded)
    }

    fn skips_quickly(&self, rows: &Range<u64>) -> bool {
        let stored_sections = self.stored_sections[self.section_of(rows.start)..]
            .iter()
            .take_while(|stored_section| stored_section.rows.start < rows.end);
        stored_sections
            .map(|stored_section| &self.fragments[stored_section.fragment])
            .all(|own| own.remote.is_none() && own.reader.skips_quickly())
    }

    fn source_of(&self, row: u64, _step: Option<u64>) -> RowSource<'_> {
        let index = self.section_of(row);
        let fragment = self.stored_sections.get(index).map(|stored_section| &self.fragments[stored_section.fragment]);
        let file = fragment.and_then(|fragment| fragment.name.as_deref());
        let first = file.map_or(0, |_| self.stored_sections[index - self.stored_sections[index].section].rows.start);
        let row = fragment.map_or(row, |fragment| fragment.reader.stored_row(row - first));
        RowSource { files: Some(self.id()), file, row: Some(row), group: None }
    }
}
