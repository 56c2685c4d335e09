//! One row per group, as lists over the rows of a table. If the rows are sorted, only a group that spans chunks is
//! copied.

mod rows;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::buffer::OffsetBuffer;
use arrow::compute::concat_batches;
use arrow_array::{ArrayRef, LargeListArray, RecordBatch, StructArray};
use arrow_schema::{DataType, Fields, SchemaRef};

use super::keys::ByKeys;
use super::order::{sort_within, sorting};
use super::sections::{Sizes, section_starts, whole_groups};
use super::{GroupIndex, Grouping};
use crate::column::{Names, prune};
use crate::dataset::exec::{GatheredTable, Taken};
use crate::dataset::memo::Memo;
use crate::dataset::nested::{batch_of, column, leaf_paths, lift};
use crate::dataset::scan::{
    DEFAULT_MEMORY, PIECE_BYTES, each_piece, push_range, ranges_of, share, total_rows, with_rows,
};
use crate::error::{Result, error};
use crate::memory::{MemoMap, try_map};
use crate::panics::catch_bug;
use crate::ranges::merge_near;
use crate::source::{RowSource, Section, Sizing, Table};

pub(in crate::dataset) struct Grouped {
    flat: Arc<dyn Table>,
    /// The rows, with each group contiguous.
    rows: Arc<dyn Table>,
    /// Set if the groups are interleaved.
    keys: Option<Arc<ByKeys>>,
    group_index: Arc<GroupIndex>,
    grouping: Grouping,
    schema: SchemaRef,
    /// The first group of each section, and then the number of groups.
    section_starts: Vec<usize>,
    /// The sorted rows of each group that is read in slices, or None if they are already in order.
    long_groups: MemoMap<u64, Option<Arc<Taken>>>,
    /// The memory budget of the latest `materialize` call.
    memory: AtomicU64,
}

/// The rows of some whole groups, and the groups' offsets.
type RunOfGroups = (RecordBatch, Vec<i64>);

impl Grouped {
    pub fn new(flat: Arc<dyn Table>, grouping: Grouping, group_index: Arc<GroupIndex>, memo: Memo) -> Self {
        let schema = grouping.schema(flat.schema());
        let keys = group_index
            .first_rows
            .is_some()
            .then(|| Arc::new(ByKeys::new(flat.clone(), &grouping.keys, group_index.clone())));
        let rows = match &keys {
            Some(keys) => {
                let readable =
                    prune(flat.schema(), &[grouping.scalars_and_lists(&schema).1, grouping.order.clone()].concat());
                Arc::new(GatheredTable::new(flat.clone(), readable, keys.clone(), group_index.offsets.clone(), memo))
            }
            None => flat.clone(),
        };
        let sizes = Sizes::of(&*rows, &leaf_paths(schema.fields()), Sizing::Stated).expect("stated sizes read nothing");
        Self {
            section_starts: section_starts(&sizes, &group_index.offsets),
            long_groups: MemoMap::default(),
            memory: DEFAULT_MEMORY.into(),
            flat,
            rows,
            keys,
            group_index,
            grouping,
            schema,
        }
    }

    /// One row for each of `groups`, with the columns that have one value per group.
    fn read_scalars(&self, groups: &[Range<u64>], paths: &[Names]) -> Result<RecordBatch> {
        let wanted = prune(self.flat.schema(), paths);
        if paths.is_empty() {
            return batch_of(&wanted, Vec::new(), total_rows(groups) as usize);
        }
        let first_rows = ranges_of(groups.iter().cloned().flatten().map(|group| self.group_index.first_row(group)));
        concatenated(&self.flat.read(&first_rows, &wanted)?)
    }

    /// The rows of `groups` in order, in runs of whole groups.
    fn read_rows(&self, groups: &[Range<u64>], paths: &[Names]) -> Result<Vec<RunOfGroups>> {
        let offsets = &self.group_index.offsets;
        let rows: Vec<_> =
            groups.iter().map(|range| offsets[range.start as usize]..offsets[range.end as usize]).collect();
        let chunks = self.rows.read(&rows, &prune(self.rows.schema(), paths))?;
        let sizes = groups.iter().cloned().flatten().map(|group| offsets[group as usize + 1] - offsets[group as usize]);
        try_map(whole_groups(chunks, sizes), |(pieces, offsets)| match concatenated(&pieces)? {
            rows if self.group_index.sorted => Ok((rows, offsets)),
            rows => Ok((sort_within(rows, &offsets, &self.grouping.order)?, offsets)),
        })
    }

    /// Splits `groups` into pieces, so that the columns needed only for sorting are never all in memory.
    fn pieces(&self, groups: &[Range<u64>], paths: &[Names]) -> Result<Vec<Vec<Range<u64>>>> {
        if self.group_index.sorted || self.rows.is_scattered() {
            return Ok(vec![groups.to_vec()]);
        }
        let sizes = Sizes::of(&*self.rows, paths, Sizing::FOR_PIECES)?;
        let mut pieces = Vec::<Vec<_>>::new();
        let mut bytes = PIECE_BYTES;
        for group in groups.iter().cloned().flatten() {
            if bytes >= PIECE_BYTES / 2 {
                pieces.push(Vec::new());
                bytes = 0;
            }
            push_range(pieces.last_mut().expect("one is open"), group..group + 1);
            let rows = self.group_index.rows_of(group);
            bytes += sizes.between(rows.start, rows.end);
        }
        Ok(pieces)
    }

    /// A group's rows in sorted order, or None if they are already in order. Only the sort columns are read whole.
    fn sorted_rows(&self, group: u64) -> Result<Option<Arc<Taken>>> {
        if self.group_index.sorted {
            return Ok(None);
        }
        self.long_groups.get_or_make(group, || {
            let rows = self.group_index.rows_of(group);
            let order = &self.grouping.order;
            let times = concatenated(&self.rows.read(std::slice::from_ref(&rows), &prune(self.rows.schema(), order))?)?;
            let offsets = vec![0, times.num_rows() as i64];
            let positions = sorting(&times, &offsets, order)?;
            let Some(positions) = positions else { return Ok(None) };
            let lists = prune(self.rows.schema(), &self.grouping.scalars_and_lists(&self.schema).1);
            let taken = Taken::of_columns(
                self.rows.clone(),
                lists,
                positions.iter().map(|within| rows.start + within).collect(),
            );
            taken.materialize(taken.schema(), self.memory.load(Relaxed))?;
            Ok(Some(Arc::new(taken)))
        })
    }

    /// Builds the `wanted` fields below `parent`, from the rows of some groups and from their scalars.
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

fn concatenated(pieces: &[RecordBatch]) -> Result<RecordBatch> {
    match pieces {
        [whole] => Ok(whole.clone()),
        _ => catch_bug(|| Ok(concat_batches(pieces[0].schema_ref(), pieces)?))
            .map_err(|cause| error!(Limit, "the rows of groups cannot be joined: {}", cause.message())),
    }
}

impl Table for Grouped {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn sections_by(&self, wanted: &SchemaRef, sizing: Sizing) -> Result<Vec<Section>> {
        let (scalars, lists) = self.grouping.scalars_and_lists(wanted);
        let scalar_sizes = Sizes::of(&*self.rows, &scalars, sizing)?;
        let list_sizes = Sizes::of(&*self.rows, &lists, sizing)?;
        let each = |bounds: &[usize]| {
            let groups = (bounds[1] - bounds[0]) as u64;
            let start = self.group_index.offsets[bounds[0]];
            let end = self.group_index.offsets[bounds[1]];
            let offset_bytes = 8 * groups * lists.len() as u64;
            let scalar_bytes = share(scalar_sizes.between(start, end), groups, end - start);
            Section { rows: groups, bytes: list_sizes.between(start, end) + offset_bytes + scalar_bytes }
        };
        Ok(self.section_starts.windows(2).map(each).collect())
    }

    fn read(&self, ranges: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        if ranges.is_empty() {
            return Ok(Vec::new());
        }
        let (scalars, mut lists) = self.grouping.scalars_and_lists(wanted);
        let scalars = self.read_scalars(ranges, &scalars)?;
        if lists.is_empty() {
            let columns = self.wrap((&scalars, &OffsetBuffer::new_empty(), &scalars), wanted.fields(), &[])?;
            return Ok(vec![batch_of(wanted, columns, scalars.num_rows())?]);
        }
        if !self.group_index.sorted {
            lists.extend_from_slice(&self.grouping.order);
        }
        let mut chunks = Vec::new();
        let mut done = 0;
        each_piece(
            &self.pieces(ranges, &lists)?,
            |groups| self.read_rows(groups, &lists),
            |runs| {
                for (rows, offsets) in runs {
                    let count = offsets.len() - 1;
                    let offsets = OffsetBuffer::new(offsets.into());
                    let columns = self.wrap((&rows, &offsets, &scalars.slice(done, count)), wanted.fields(), &[])?;
                    chunks.push(batch_of(wanted, columns, count)?);
                    done += count;
                }
                Ok(())
            },
        )?;
        Ok(chunks)
    }

    fn read_slices(&self, group: u64, steps: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let (scalars, lists) = self.grouping.scalars_and_lists(wanted);
        let only = std::iter::once(group..group + 1).collect::<Vec<_>>();
        if lists.is_empty() {
            return Ok(vec![self.read(&only, wanted)?.remove(0); steps.len()]);
        }
        let needed = prune(self.rows.schema(), &lists);
        let start = self.group_index.rows_of(group).start;
        let merged = merge_near(steps.to_vec(), 0);
        let chunks = match self.sorted_rows(group)? {
            Some(sorted) => sorted.read(&merged, &needed)?,
            None => {
                let rows = Vec::from_iter(merged.iter().map(|steps| start + steps.start..start + steps.end));
                self.rows.read(&rows, &needed)?
            }
        };
        // Each run of time steps in each chunk, in order.
        let mut runs: Vec<(Range<u64>, RecordBatch)> = Vec::new();
        for (chunk, own) in with_rows(chunks, &merged) {
            let mut done = 0;
            for steps in own {
                let count = (steps.end - steps.start) as usize;
                runs.push((steps, chunk.slice(done, count)));
                done += count;
            }
        }
        let scalars = self.read_scalars(&only, &scalars)?;
        let slice = |steps: &Range<u64>| {
            let later = &runs[runs.partition_point(|(own, _)| own.end <= steps.start)..];
            let piece = |(own, rows): &(Range<u64>, RecordBatch)| {
                let first = own.start.max(steps.start);
                rows.slice((first - own.start) as usize, (own.end.min(steps.end) - first) as usize)
            };
            let pieces = Vec::from_iter(later.iter().take_while(|(own, _)| own.start < steps.end).map(piece));
            let offsets = OffsetBuffer::from_lengths([(steps.end - steps.start) as usize]);
            batch_of(wanted, self.wrap((&concatenated(&pieces)?, &offsets, &scalars), wanted.fields(), &[])?, 1)
        };
        steps.iter().map(slice).collect()
    }

    fn materialize(&self, wanted: &SchemaRef, memory: u64) -> Result<()> {
        let (scalars, lists) = self.grouping.scalars_and_lists(wanted);
        self.memory.store(memory, Relaxed);
        self.flat.materialize(&prune(self.flat.schema(), &scalars), memory)?;
        if lists.is_empty() { Ok(()) } else { self.rows.materialize(&prune(self.rows.schema(), &lists), memory) }
    }

    fn is_scattered(&self) -> bool {
        self.rows.is_scattered()
    }

    /// Without a time step, this is the source of the group's first row.
    fn source_of(&self, group: u64, step: Option<u64>) -> RowSource<'_> {
        let exact = step.and_then(|step| self.source_row(group, step).ok()?);
        let source = self.flat.source_of(exact.unwrap_or_else(|| self.group_index.first_row(group)), None);
        RowSource { group: Some(Box::new(move || self.name(group).ok())), ..source }
    }
}
