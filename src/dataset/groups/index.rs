//! The pass that finds the groups, and validates the columns that they depend on.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use arrow::compute::{concat_batches, partition, take, take_record_batch};
use arrow_array::{ArrayRef, RecordBatch, UInt64Array};

use super::Grouping;
use super::order::{TextPattern, check_order, count_ties, is_sorted_within};
use crate::column::{Names, field_at, prune};
use crate::dataset::exec::{ChunkGroups, KnownGroups};
use crate::dataset::expression::canonical;
use crate::dataset::keys::describe_key;
use crate::dataset::nested::{column, project};
use crate::dataset::numbering::Numbering;
use crate::dataset::scan::{count_rows, large_pieces, scan_as};
use crate::dataset::time::{Grid, Spans, SpansBuilder, TimeSpan};
use crate::error::{Error, Result, bail, error};
use crate::memory::Budget;
use crate::source::Table;

/// The number of leading rows of a chunk that are sampled to see whether its keys come in runs.
const SAMPLED_ROWS: usize = 256;

/// The groups of a table, in order of first appearance.
pub(in crate::dataset) struct GroupIndex {
    /// Where each group starts once its rows are contiguous, and then the number of rows.
    pub(super) offsets: Arc<[u64]>,
    /// Each group's first row in the original table, if groups are interleaved.
    pub(super) first_rows: Option<Vec<u64>>,
    /// Whether the rows of every group are known to be in order already.
    pub(super) sorted: bool,
    /// If the groups are sorted, the number of rows that tie with the previous row.
    pub(super) ties: u64,
    /// Each group's time span, if there is a grid.
    pub spans: Spans,
    /// The keys of interleaved groups. An index loaded from the cache recomputes them.
    pub(super) numbering: OnceLock<Numbering>,
    /// The group of each row, stored until the rows are first gathered, which then need not read the keys.
    pub(super) groups_of_rows: Mutex<Option<KnownGroups>>,
}

pub(super) fn columns_at(chunk: &RecordBatch, paths: &[Names]) -> Result<Vec<ArrayRef>> {
    paths.iter().map(|path| column(chunk, path)).collect()
}

/// The runs of rows in which `columns` do not change.
fn runs_of(columns: &[ArrayRef], rows: usize) -> Result<Vec<Range<usize>>> {
    if columns.is_empty() {
        return Ok(std::iter::once(0..rows).collect());
    }
    Ok(partition(&columns.iter().map(canonical).collect::<Result<Vec<_>>>()?)?.ranges())
}

/// The key number of each run's first row.
fn number_runs(numbering: &mut Numbering, columns: &[ArrayRef], runs: &[Range<usize>]) -> Result<Vec<u32>> {
    if runs.last().is_some_and(|last| last.end <= 2 * runs.len()) {
        let all = numbering.number_rows(columns, runs[runs.len() - 1].end)?;
        return Ok(runs.iter().map(|run| all[run.start]).collect());
    }
    let starts = UInt64Array::from_iter_values(runs.iter().map(|run| run.start as u64));
    let firsts = columns.iter().map(|values| Ok(take(values, &starts, None)?)).collect::<Result<Vec<_>>>()?;
    numbering.number_rows(&firsts, runs.len())
}

/// The groups of one chunk, numbered locally so that chunks can be counted in parallel.
struct ChunkSummary {
    first_row: u64,
    keys: Numbering,
    sizes: Vec<u64>,
    starts: Vec<usize>,
    /// The row at each of `starts`, if there are static columns.
    firsts: Option<RecordBatch>,
    spans: Vec<TimeSpan>,
    /// The group of each row, unless the keys come in runs.
    groups: Option<ChunkGroups>,
    is_interleaved: bool,
    patterns: Vec<Option<TextPattern>>,
    /// If the chunk's groups are contiguous and sorted: its number of ties, and its first and last rows.
    in_order: Option<(u64, [RecordBatch; 2])>,
}

impl ChunkSummary {
    fn of(chunk: &RecordBatch, first_row: u64, grouping: &Grouping) -> Result<Self> {
        let key_columns = columns_at(chunk, &grouping.keys)?;
        let mut keys = Numbering::default();
        let rows = chunk.num_rows();
        let sample = Vec::from_iter(key_columns.iter().map(|values| values.slice(0, rows.min(SAMPLED_ROWS))));
        let has_runs = 2 * runs_of(&sample, rows.min(SAMPLED_ROWS))?.len() <= rows.min(SAMPLED_ROWS);
        // Without runs, each row is a run of its own.
        let runs = has_runs.then(|| runs_of(&key_columns, rows)).transpose()?;
        let run = |at: usize| runs.as_ref().map_or(at..at + 1, |runs| runs[at].clone());
        let groups = match &runs {
            Some(runs) => number_runs(&mut keys, &key_columns, runs)?,
            None => keys.number_rows(&key_columns, rows)?,
        };
        let mut sizes = vec![0; keys.len()];
        let mut starts = Vec::with_capacity(keys.len());
        for_each_run(&groups, runs.as_deref(), |group, rows| {
            if group == starts.len() {
                starts.push(rows.start);
            }
            sizes[group] += rows.len() as u64;
        });
        for path in &grouping.constants {
            check_constant(chunk, path, grouping, (&run, &groups, &starts))?;
        }
        let check = |path: &Names| {
            check_order(&column(chunk, path)?)
                .map_err(|error| match error.row().filter(|_| !key_columns.is_empty()) {
                    Some(row) => {
                        let series = describe_key(&grouping.keys, &key_columns, row as usize);
                        error.reworded(|message| format!("in the series {series}, {message}"))
                    }
                    None => error,
                })
                .map_err(|error| error.in_column(path.join(".")))
        };
        let patterns = grouping.order.iter().map(check).collect::<Result<_>>()?;
        let mut spans: Vec<TimeSpan> = Vec::new();
        if let Some(grid) = &grouping.grid {
            let time = &grouping.order[0];
            let ticks = grid.clock.ticks(&column(chunk, time)?).map_err(|error| error.in_column(time.join(".")))?;
            spans = spans_of(grid, &ticks, &starts, &groups, runs.as_deref());
        }
        let is_interleaved = !groups.is_sorted();
        let mut in_order = None;
        if !is_interleaved && is_sorted_within(chunk, &starts[1..], &grouping.order)? {
            let order = project(chunk, &prune(chunk.schema_ref(), &grouping.order))?;
            let ends = [0, rows - 1].map(|row| order.slice(row, 1));
            in_order = Some((count_ties(chunk, &starts[1..], &grouping.order)?, ends));
        }
        let first_of_each =
            || take_record_batch(chunk, &UInt64Array::from_iter_values(starts.iter().map(|&row| row as u64)));
        let firsts = (!grouping.constants.is_empty()).then(first_of_each).transpose()?;
        let groups = (!has_runs).then(|| ChunkGroups::new(&groups, keys.len())).transpose()?;
        Ok(Self { first_row, keys, sizes, starts, firsts, spans, groups, is_interleaved, patterns, in_order })
    }
}

/// Visits the group and the rows of each of `runs`. If `runs` is None, each row is a run of its own.
#[inline(always)]
fn for_each_run(groups: &[u32], runs: Option<&[Range<usize>]>, mut visit: impl FnMut(usize, Range<usize>)) {
    match runs {
        Some(runs) => groups.iter().zip(runs).for_each(|(&group, rows)| visit(group as usize, rows.clone())),
        None => groups.iter().enumerate().for_each(|(row, &group)| visit(group as usize, row..row + 1)),
    }
}

/// The time span of each group of a chunk. The groups' first rows are at `starts`.
fn spans_of(
    grid: &Grid,
    ticks: &[i64],
    starts: &[usize],
    groups: &[u32],
    runs: Option<&[Range<usize>]>,
) -> Vec<TimeSpan> {
    if grid.ticks_in_a_step().is_some() {
        let mut ends = vec![[i64::MAX, i64::MIN]; starts.len()];
        for_each_run(groups, runs, |group, rows| {
            ends[group] =
                ticks[rows].iter().fold(ends[group], |[first, last], &tick| [first.min(tick), last.max(tick)]);
        });
        return ends.into_iter().map(|[first, last]| TimeSpan::between(first, last)).collect();
    }
    let mut spans = Vec::from_iter(starts.iter().map(|&start| grid.span_of(ticks[start])));
    for_each_run(groups, runs, |group, rows| {
        ticks[rows].iter().for_each(|&tick| spans[group].merge(grid.span_of(tick)))
    });
    spans
}

/// Rejects a static column that varies within a group of one chunk.
fn check_constant(
    chunk: &RecordBatch,
    path: &Names,
    grouping: &Grouping,
    (run, groups, starts): (&impl Fn(usize) -> Range<usize>, &[u32], &[usize]),
) -> Result<()> {
    let values = [column(chunk, path)?];
    let changes = runs_of(&values, chunk.num_rows())?;
    let numbers = number_runs(&mut Numbering::default(), &values, &changes)?;
    let change_at = |row: usize| changes.partition_point(|change| change.end <= row);
    let expected: Vec<u32> = starts.iter().map(|&start| numbers[change_at(start)]).collect();
    let mut change = 0;
    for (run, &group) in (0..groups.len()).map(run).zip(groups) {
        change += changes[change..].iter().take_while(|change| change.end <= run.start).count();
        let row = if numbers[change] == expected[group as usize] { changes[change].end } else { run.start };
        if row < run.end {
            return Err(varies(grouping, path, (chunk, starts[group as usize]), (chunk, row))?.at_row(row as u64));
        }
    }
    Ok(())
}

/// The error for a static column that differs between two rows of a group.
fn varies(
    grouping: &Grouping,
    path: &Names,
    before: (&RecordBatch, usize),
    now: (&RecordBatch, usize),
) -> Result<Error> {
    let describe = |paths: &[Names], (chunk, row): (&RecordBatch, usize)| -> Result<String> {
        Ok(describe_key(paths, &columns_at(chunk, paths)?, row))
    };
    let group = describe(&grouping.keys, now)?;
    let own = std::slice::from_ref(path);
    let before = describe(own, before)?;
    let now = describe(own, now)?;
    let error = error!(Value, "a static column has one value per group, but the group {group} has {before} and {now}");
    Ok(error.in_column(path.join(".")))
}

/// The groups of the chunks so far.
#[derive(Default)]
struct RunningCount {
    keys: Numbering,
    sizes: Vec<u64>,
    /// Filled only once groups are interleaved or have static columns. Until then each starts where the previous one
    /// ends.
    first_rows: Vec<u64>,
    groups_of_rows: Option<KnownGroups>,
    spans: SpansBuilder,
    /// For each static column, its distinct values and the value of each group.
    constants: Vec<(Numbering, Vec<u32>)>,
    patterns: Vec<Option<TextPattern>>,
    is_interleaved: bool,
    is_unsorted: bool,
    ties: u64,
    last_row: Option<RecordBatch>,
}

impl RunningCount {
    fn add(&mut self, summary: ChunkSummary, table: &dyn Table, grouping: &Grouping) -> Result<()> {
        for ((seen, found), path) in self.patterns.iter_mut().zip(&summary.patterns).zip(&grouping.order) {
            let Some(found) = found else { continue };
            let agrees = seen.get_or_insert_with(|| found.clone()).check_same(found);
            agrees.map_err(|error| table.locate(summary.first_row, error.in_column(path.join("."))))?;
        }
        if self.keys.len() + summary.keys.len() >= u32::MAX as usize {
            bail!(Limit, "there are more than {} groups", u32::MAX - 1);
        }
        let groups = self.keys.merge(&summary.keys);
        self.follow_order(&summary, (groups[0] as usize) < self.sizes.len(), &grouping.order)?;
        self.is_interleaved |=
            summary.is_interleaved || !groups.is_sorted() || groups[0] as usize + 1 < self.sizes.len();
        let has_first_rows = self.is_interleaved || !grouping.constants.is_empty();
        if has_first_rows && self.first_rows.len() < self.sizes.len() {
            self.first_rows =
                self.sizes.iter().scan(0, |end, size| Some(std::mem::replace(end, *end + size))).collect();
        }
        for (own, group) in groups.iter().map(|&group| group as usize).enumerate() {
            if group == self.sizes.len() {
                self.sizes.push(0);
                self.first_rows.extend(has_first_rows.then(|| summary.first_row + summary.starts[own] as u64));
            }
            self.sizes[group] += summary.sizes[own];
            if let Some(&span) = summary.spans.get(own) {
                self.spans.merge(group, span);
            }
        }
        if !self.is_interleaved {
            self.spans.finish_all_but_last();
        }
        self.check_constants(&summary, &groups, table, grouping)?;
        let known = self.groups_of_rows.take().zip(summary.groups);
        self.groups_of_rows = known.and_then(|(known, own)| known.with(own, groups));
        Ok(())
    }

    /// Records whether the rows are sorted within a chunk, and across the chunk boundary if a group `continues`.
    fn follow_order(&mut self, summary: &ChunkSummary, continues: bool, order: &[Names]) -> Result<()> {
        let Some((ties, [first, last])) = &summary.in_order else {
            self.is_unsorted = true;
            return Ok(());
        };
        self.ties += ties;
        let before = self.last_row.replace(last.clone());
        if let Some(before) = before
            && continues
            && !order.is_empty()
        {
            let both = concat_batches(first.schema_ref(), [&before, first])?;
            self.is_unsorted |= !is_sorted_within(&both, &[], order)?;
            self.ties += count_ties(&both, &[], order)?;
        }
        Ok(())
    }

    /// Rejects a static column that differs between a group's first row in this chunk and its first row overall.
    fn check_constants(
        &mut self,
        summary: &ChunkSummary,
        groups: &[u32],
        table: &dyn Table,
        grouping: &Grouping,
    ) -> Result<()> {
        let Some(firsts) = &summary.firsts else { return Ok(()) };
        for ((values, of_groups), path) in self.constants.iter_mut().zip(&grouping.constants) {
            let found = values.number_rows(&[column(firsts, path)?], firsts.num_rows())?;
            for (own, (&group, value)) in groups.iter().zip(found).enumerate() {
                if group as usize == of_groups.len() {
                    of_groups.push(value);
                }
                if of_groups[group as usize] != value {
                    let row = self.first_rows[group as usize];
                    let first = table.read(std::slice::from_ref(&(row..row + 1)), firsts.schema_ref())?;
                    let error = varies(grouping, path, (&first[0], 0), (firsts, own))?;
                    return Err(table.locate(summary.first_row + summary.starts[own] as u64, error));
                }
            }
        }
        Ok(())
    }
}

impl GroupIndex {
    pub fn build(table: &dyn Table, grouping: &Grouping) -> Result<Self> {
        let mut count = RunningCount {
            groups_of_rows: KnownGroups::new(count_rows(table), Budget::current().reading()),
            constants: grouping.constants.iter().map(|_| Default::default()).collect(),
            patterns: vec![None; grouping.order.len()],
            ..RunningCount::default()
        };
        let wanted = prune(table.schema(), &grouping.paths());
        let summary = |first, chunk: &RecordBatch| ChunkSummary::of(chunk, first, grouping);
        let is_text = |path: &Names| field_at(wanted.fields(), path).is_some_and(|own| own.data_type().is_string());
        let keeps_dictionaries =
            grouping.keys.len() == 1 && grouping.constants.is_empty() && !grouping.order.iter().any(is_text);
        scan_as(table, &wanted, keeps_dictionaries, &large_pieces(table, &wanted)?, summary, |summary| {
            count.add(summary, table, grouping)
        })?;

        let numbering = Some(count.keys).filter(|_| count.is_interleaved).map_or_else(OnceLock::new, OnceLock::from);
        let spans = count.spans.finish();
        let mut end = 0;
        let ends = count.sizes.into_iter().map(|size| {
            end += size;
            end
        });
        Ok(Self {
            offsets: std::iter::once(0).chain(ends).collect(),
            first_rows: count.is_interleaved.then_some(count.first_rows),
            sorted: grouping.order.is_empty() || !(count.is_unsorted || count.is_interleaved),
            ties: count.ties,
            spans,
            groups_of_rows: count.groups_of_rows.filter(|_| count.is_interleaved).into(),
            numbering,
        })
    }

    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Whether it is known that no two rows of a group tie in the sort order.
    pub fn has_no_ties(&self) -> bool {
        self.sorted && self.ties == 0
    }

    /// Each group's number of rows.
    pub fn lengths(&self) -> impl Iterator<Item = u64> {
        self.offsets.windows(2).map(|ends| ends[1] - ends[0])
    }

    /// The rows of a group, once each group is contiguous.
    pub(super) fn rows_of(&self, group: u64) -> Range<u64> {
        self.offsets[group as usize]..self.offsets[group as usize + 1]
    }

    /// The first row of a group in the original table.
    pub(super) fn first_row(&self, group: u64) -> u64 {
        self.first_rows.as_deref().unwrap_or(&self.offsets)[group as usize]
    }

    /// Serializes the index for the cache: a header, the offsets, any spans and any first rows.
    pub fn to_words(&self) -> Vec<u64> {
        let header = [self.len() as u64, self.sorted.into(), self.ties, self.spans.starting_at(0).len() as u64];
        let spans: Vec<u64> = self.spans.starting_at(0).flat_map(TimeSpan::to_words).collect();
        [&header, &self.offsets[..], &spans, self.first_rows.as_deref().unwrap_or_default()].concat()
    }

    /// The inverse of [`Self::to_words`], for a table of `rows` rows.
    pub fn from_words(words: &[u64], rows: u64) -> Option<Self> {
        let (&[groups, sorted, ties, spans], rest) = words.split_first_chunk()?;
        let (offsets, rest) = rest.split_at_checked(usize::try_from(groups).ok()?.checked_add(1)?)?;
        let (spans, first_rows) = rest.split_at_checked(usize::try_from(spans).ok()?.checked_mul(4)?)?;
        let covers = offsets[0] == 0 && offsets.last() == Some(&rows) && offsets.is_sorted_by(|a, b| a < b);
        let is_valid =
            covers && [0, groups].contains(&(first_rows.len() as u64)) && first_rows.iter().all(|&row| row < rows);
        is_valid.then(|| Self {
            offsets: offsets.into(),
            first_rows: (!first_rows.is_empty()).then(|| first_rows.to_vec()),
            sorted: sorted == 1,
            ties,
            spans: spans.as_chunks().0.iter().map(TimeSpan::from_words).collect(),
            numbering: OnceLock::new(),
            groups_of_rows: Mutex::default(),
        })
    }
}
