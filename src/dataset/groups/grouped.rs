//! One row a group, as lists over the rows of a table. If they are in order, only a group that crosses chunks is copied.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::OffsetBuffer;
use arrow::compute::concat_batches;
use arrow_array::{ArrayRef, LargeListArray, RecordBatch, StructArray};
use arrow_schema::{DataType, Fields, SchemaRef};
use rayon::prelude::*;

use super::gathered::Gathered;
use super::keys::Keys;
use super::order::sort_within;
use super::{Census, Grouping};
use crate::column::{Names, prune};
use crate::dataset::memo::Memo;
use crate::dataset::nested::{batch_of, column, leaf_paths, lift};
use crate::dataset::scan::{STEP_BYTES, in_waves, placed, push_range, share};
use crate::error::{Error, Result, error};
use crate::panics::catch_bug;
use crate::source::{Section, Table};

const MIN_SECTION_BYTES: u64 = 64 << 10;

pub(in crate::dataset) struct Grouped {
    flat: Arc<dyn Table>,
    /// The rows, with those of each group together.
    rows: Arc<dyn Table>,
    gathered: Option<Arc<Gathered>>,
    census: Arc<Census>,
    grouping: Grouping,
    schema: SchemaRef,
    /// The first group of each section, and then the number of groups.
    cuts: Vec<usize>,
}

/// The decoded size of the rows before any position, taking those of a section to be of one size.
struct Sizes(Vec<(Range<u64>, u64, u64)>);

impl Sizes {
    fn of(table: &dyn Table, paths: &[Names]) -> Self {
        let (sections, mut before) = (table.sections(&prune(table.schema(), paths)), 0);
        let each = |(rows, section): (Range<u64>, &Section)| {
            before += section.bytes;
            (rows, before - section.bytes, section.bytes)
        };
        Self(placed(&sections).map(each).collect())
    }

    fn before(&self, row: u64) -> u64 {
        let section = self.0.get(self.0.partition_point(|(rows, ..)| rows.end < row));
        section.map_or(0, |(rows, before, bytes)| before + share(*bytes, row - rows.start, rows.end - rows.start))
    }

    fn between(&self, start: u64, end: u64) -> u64 {
        self.before(end) - self.before(start)
    }
}

impl Grouped {
    pub fn new(flat: Arc<dyn Table>, grouping: Grouping, census: Arc<Census>, memo: Memo) -> Result<Self> {
        let schema = grouping.schema(flat.schema());
        let gathered = match census.first_rows {
            Some(_) => Some(Arc::new(Gathered::new(flat.clone(), &grouping.keys, census.clone(), memo)?)),
            None => None,
        };
        let rows = gathered.clone().map_or(flat.clone(), |gathered| gathered);
        let (sizes, mut cuts, mut open_from) = (Sizes::of(&*rows, &leaf_paths(schema.fields())), vec![0], 0);
        for (group, &end) in census.offsets.iter().enumerate().skip(1) {
            let before = sizes.before(end);
            if before - open_from >= MIN_SECTION_BYTES || group == census.len() {
                cuts.push(group);
                open_from = before;
            }
        }
        Ok(Self { flat, rows, gathered, census, grouping, schema, cuts })
    }

    /// Makes it cheap to read a few groups at a time, using about `memory` meanwhile.
    pub fn settle(&self, memory: u64) -> Result<()> {
        self.gathered.as_ref().map_or(Ok(()), |gathered| gathered.settled(memory).map(drop))
    }

    /// Refuses a group that a pool within `memory` cannot hold.
    pub fn check_fits(&self, memory: u64) -> Result<()> {
        let mut lists = leaf_paths(self.schema.fields());
        lists.retain(|path| !self.grouping.is_scalar(path));
        let sizes = Sizes::of(&*self.rows, &lists);
        let mut groups = self.census.offsets.windows(2).map(|ends| (ends, sizes.between(ends[0], ends[1]))).enumerate();
        let Some((group, (ends, bytes))) = groups.find(|(_, (_, bytes))| *bytes > memory / 2) else {
            return Ok(());
        };
        let (flat, row) = (&*self.flat, self.census.first_row(group));
        let keys = Keys::new(flat.schema().fields(), &self.grouping.keys)?;
        let first = flat.read(std::slice::from_ref(&(row..row + 1)), &prune(flat.schema(), &self.grouping.keys))?;
        let name = keys.describe(keys.runs(&first[0])?.1.row(0))?;
        let error = error!(
            Limit,
            "the group {name} has {} rows of {bytes} bytes in all, and a pool holds half of memory={memory}; \
             raise memory to {} or more, or keep fewer columns",
            ends[1] - ends[0],
            2 * bytes
        );
        Err(flat.locate(row, error))
    }

    /// One row for each of `groups`, with the columns that have one value a group.
    fn read_scalars(&self, groups: &[Range<u64>], paths: &[Names]) -> Result<RecordBatch> {
        let mut first_rows = Vec::new();
        for row in groups.iter().cloned().flatten().map(|group| self.census.first_row(group as usize)) {
            push_range(&mut first_rows, row..row + 1);
        }
        joined(&self.flat.read(&first_rows, &prune(self.flat.schema(), paths))?)
    }

    /// The rows of `groups`, in stretches of whole ones, each with its offsets.
    fn read_rows(&self, groups: &[Range<u64>], paths: &[Names]) -> Result<Vec<(RecordBatch, Vec<i64>)>> {
        let offsets = &self.census.offsets;
        let rows: Vec<_> =
            groups.iter().map(|range| offsets[range.start as usize]..offsets[range.end as usize]).collect();
        let chunks = self.rows.read(&rows, &prune(self.rows.schema(), paths))?;
        let sizes = groups.iter().cloned().flatten().map(|group| offsets[group as usize + 1] - offsets[group as usize]);
        let in_order = |(pieces, offsets): (Vec<_>, Vec<_>)| match joined(&pieces)? {
            rows if self.census.sorted => Ok((rows, offsets)),
            rows => Ok((sort_within(&rows, &offsets, &self.grouping.order)?, offsets)),
        };
        whole_groups(chunks, sizes).into_par_iter().map(in_order).collect()
    }

    /// Cuts `groups` into steps, so that the columns that only sort them are never all in memory.
    fn steps(&self, groups: &[Range<u64>], paths: &[Names]) -> Vec<Vec<Range<u64>>> {
        // Interleaved groups are rewritten if they are read in parts.
        if self.census.sorted || self.gathered.is_some() {
            return vec![groups.to_vec()];
        }
        let (sizes, offsets) = (Sizes::of(&*self.rows, paths), &self.census.offsets);
        let (mut steps, mut bytes) = (Vec::<Vec<_>>::new(), STEP_BYTES);
        for group in groups.iter().cloned().flatten() {
            if bytes >= STEP_BYTES / 2 {
                steps.push(Vec::new());
                bytes = 0;
            }
            push_range(steps.last_mut().expect("one is open"), group..group + 1);
            bytes += sizes.between(offsets[group as usize], offsets[group as usize + 1]);
        }
        steps
    }

    /// The `wanted` fields below `parent`, from the rows of some groups and from their scalars.
    fn wrap(
        &self,
        parts: (&RecordBatch, &OffsetBuffer<i64>, &RecordBatch),
        wanted: &Fields,
        parent: &[String],
    ) -> Result<Vec<ArrayRef>> {
        let (rows, offsets, scalars) = parts;
        let each = |field: &arrow_schema::FieldRef| -> Result<ArrayRef> {
            let path = [parent, std::slice::from_ref(field.name())].concat();
            Ok(match field.data_type() {
                DataType::LargeList(item) if !self.grouping.is_scalar(&path) => {
                    let items = lift(&column(rows, &path)?, &[], item.data_type())?;
                    Arc::new(LargeListArray::try_new(item.clone(), offsets.clone(), items, None)?)
                }
                DataType::Struct(fields) if !self.grouping.is_scalar(&path) => {
                    Arc::new(StructArray::try_new(fields.clone(), self.wrap(parts, fields, &path)?, None)?)
                }
                scalar => lift(&column(scalars, &path)?, &[], scalar)?,
            })
        };
        wanted.iter().map(each).collect()
    }
}

fn joined(pieces: &[RecordBatch]) -> Result<RecordBatch> {
    match pieces {
        [whole] => Ok(whole.clone()),
        _ => catch_bug(|| Ok(concat_batches(pieces[0].schema_ref(), pieces)?))
            .map_err(|cause| error!(Limit, "the rows of groups cannot be joined: {}", cause.message())),
    }
}

/// Cuts chunks into stretches of whole groups, each as its pieces and its offsets.
fn whole_groups(chunks: Vec<RecordBatch>, sizes: impl Iterator<Item = u64>) -> Vec<(Vec<RecordBatch>, Vec<i64>)> {
    let mut sizes = sizes.map(|size| size as usize).peekable();
    let (mut stretches, mut missing) = (Vec::<(Vec<RecordBatch>, Vec<i64>)>::new(), 0);
    for chunk in chunks {
        let start = missing.min(chunk.num_rows());
        if let Some((pieces, _)) = stretches.last_mut().filter(|_| start > 0) {
            pieces.push(chunk.slice(0, start));
            missing -= start;
        }
        let (mut end, mut offsets) = (start, vec![0]);
        while let Some(size) = sizes.next_if(|size| end + size <= chunk.num_rows()) {
            end += size;
            offsets.push((end - start) as i64);
        }
        if end > start {
            stretches.push((vec![chunk.slice(start, end - start)], offsets));
        }
        if let Some(size) = sizes.next_if(|_| end < chunk.num_rows()) {
            stretches.push((vec![chunk.slice(end, chunk.num_rows() - end)], vec![0, size as i64]));
            missing = size - (chunk.num_rows() - end);
        }
    }
    stretches
}

impl Table for Grouped {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn sections(&self, wanted: &SchemaRef) -> Vec<Section> {
        let (scalars, lists): (Vec<_>, Vec<_>) =
            leaf_paths(wanted.fields()).into_iter().partition(|path| self.grouping.is_scalar(path));
        let (scalar_sizes, list_sizes) = (Sizes::of(&*self.rows, &scalars), Sizes::of(&*self.rows, &lists));
        let each = |cut: &[usize]| {
            let (rows, start, end) =
                ((cut[1] - cut[0]) as u64, self.census.offsets[cut[0]], self.census.offsets[cut[1]]);
            let offsets = 8 * rows * lists.len() as u64;
            Section {
                rows,
                bytes: list_sizes.between(start, end)
                    + offsets
                    + share(scalar_sizes.between(start, end), rows, end - start),
            }
        };
        self.cuts.windows(2).map(each).collect()
    }

    fn read(&self, ranges: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        if ranges.is_empty() {
            return Ok(Vec::new());
        }
        let (scalars, mut lists): (Vec<_>, Vec<_>) =
            leaf_paths(wanted.fields()).into_iter().partition(|path| self.grouping.is_scalar(path));
        let scalars = self.read_scalars(ranges, &scalars)?;
        if lists.is_empty() {
            let columns = self.wrap((&scalars, &OffsetBuffer::new_empty(), &scalars), wanted.fields(), &[])?;
            return Ok(vec![batch_of(wanted, columns, scalars.num_rows())?]);
        }
        lists.extend(self.grouping.order.iter().filter(|_| !self.census.sorted).cloned());
        let (mut chunks, mut done) = (Vec::new(), 0);
        let wrap = |stretches: Vec<(RecordBatch, Vec<i64>)>| {
            for (rows, offsets) in stretches {
                let (count, offsets) = (offsets.len() - 1, OffsetBuffer::new(offsets.into()));
                let columns = self.wrap((&rows, &offsets, &scalars.slice(done, count)), wanted.fields(), &[])?;
                chunks.push(batch_of(wanted, columns, count)?);
                done += count;
            }
            Ok(())
        };
        in_waves(&self.steps(ranges, &lists), |groups| self.read_rows(groups, &lists), wrap)?;
        Ok(chunks)
    }

    fn locate(&self, row: u64, error: Error) -> Error {
        self.rows.locate(self.census.offsets[row as usize], error)
    }
}
