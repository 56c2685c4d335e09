//! The pass that finds the groups, and checks the columns that they depend on.

use std::ops::Range;

use arrow::compute::{concat_batches, partition};
use arrow::row::{Row, Rows};
use arrow_array::RecordBatch;

use super::Grouping;
use super::keys::{Keys, Numbering};
use super::order::{Spelling, check_order, is_sorted_within};
use crate::column::prune;
use crate::dataset::nested::column;
use crate::dataset::scan::{scan, steps};
use crate::error::{Error, Result, error};
use crate::source::Table;

/// The groups of a table, in order of first appearance.
pub(in crate::dataset) struct Census {
    /// Where each group starts once the rows of each are together, and then the number of rows.
    pub(super) offsets: Vec<u64>,
    /// Each group's first row as the table is, if groups are interleaved.
    pub(super) first_rows: Option<Vec<u64>>,
    /// Whether the rows of every group are known to be in order already.
    pub(super) sorted: bool,
}

/// What one chunk adds to the census.
struct Tally {
    first_row: u64,
    runs: Vec<Range<usize>>,
    keys: Rows,
    constants: Vec<Rows>,
    spellings: Vec<Option<Spelling>>,
    /// The first row and the last, if each run is in order.
    sorted_between: Option<[RecordBatch; 2]>,
}

struct Counter<'a> {
    grouping: &'a Grouping,
    keys: Keys,
    constants: Vec<Keys>,
}

impl Counter<'_> {
    fn tally(&self, first_row: u64, chunk: &RecordBatch) -> Result<Tally> {
        let (runs, keys) = self.keys.runs(chunk)?;
        let mut constants = Vec::new();
        for (index, constant) in self.constants.iter().enumerate() {
            let values = constant.columns(chunk)?;
            for change in partition(&values)?.ranges() {
                if let Err(next_run) = runs.binary_search_by_key(&change.start, |run| run.start) {
                    let both = constant.firsts(&values, &[change.start - 1..change.start, change.clone()])?;
                    return Err(self
                        .varies(index, keys.row(next_run - 1), both.row(0), both.row(1))?
                        .at_row(change.start as u64));
                }
            }
            constants.push(constant.firsts(&values, &runs)?);
        }
        let check =
            |path: &Vec<String>| check_order(&column(chunk, path)?).map_err(|error| error.in_column(path.join(".")));
        let spellings = self.grouping.order.iter().map(check).collect::<Result<_>>()?;
        let ends = || [0, chunk.num_rows() - 1].map(|row| chunk.slice(row, 1));
        let sorted_between = is_sorted_within(chunk, &runs, &self.grouping.order)?.then(ends);
        Ok(Tally { first_row, runs, keys, constants, spellings, sorted_between })
    }

    fn varies(&self, index: usize, key: Row<'_>, before: Row<'_>, now: Row<'_>) -> Result<Error> {
        let (group, constant) = (self.keys.describe(key)?, &self.constants[index]);
        let (before, now) = (constant.describe(before)?, constant.describe(now)?);
        let error =
            error!(Value, "a static column has one value a group, but the group {group} has {before} and {now}");
        Ok(error.in_column(self.grouping.constants[index].join(".")))
    }
}

impl Census {
    pub fn take(table: &dyn Table, grouping: &Grouping) -> Result<Self> {
        let fields = table.schema().fields();
        let constants = grouping.constants.iter().map(|path| Keys::new(fields, std::slice::from_ref(path)));
        let counter = Counter {
            grouping,
            keys: Keys::new(fields, &grouping.keys)?,
            constants: constants.collect::<Result<_>>()?,
        };
        let mut first_values: Vec<Rows> = counter.constants.iter().map(Keys::no_rows).collect();
        let mut spellings: Vec<Option<Spelling>> = vec![None; grouping.order.len()];
        let (mut numbering, mut sizes, mut first_rows, mut interleaved) = (Numbering::default(), vec![], vec![], false);

        let (mut sorted, mut last_row) = (true, None);

        let merge = |tally: Tally| {
            for ((seen, found), path) in spellings.iter_mut().zip(tally.spellings).zip(&grouping.order) {
                let Some(found) = found else { continue };
                let agrees = seen.get_or_insert_with(|| found.clone()).check_same(&found);
                agrees.map_err(|error| table.locate(tally.first_row, error.in_column(path.join("."))))?;
            }
            let goes_on = numbering.number(tally.keys.row(0))? < sizes.len();
            sorted &= tally.sorted_between.is_some();
            if let Some([first, last]) = tally.sorted_between
                && let Some(before) = last_row.replace(last).filter(|_| goes_on)
            {
                let both = concat_batches(first.schema_ref(), [&before, &first])?;
                sorted &= is_sorted_within(&both, std::slice::from_ref(&(0..2)), &grouping.order)?;
            }
            for (at, (run, key)) in tally.runs.iter().zip(&tally.keys).enumerate() {
                let (group, row) = (numbering.number(key)?, tally.first_row + run.start as u64);
                if group == sizes.len() {
                    sizes.push(0);
                    first_rows.push(row);
                    first_values
                        .iter_mut()
                        .zip(&tally.constants)
                        .for_each(|(firsts, values)| firsts.push(values.row(at)));
                }
                interleaved |= group + 1 < sizes.len();
                sizes[group] += run.len() as u64;
                for (index, (firsts, values)) in first_values.iter().zip(&tally.constants).enumerate() {
                    if firsts.row(group) != values.row(at) {
                        return Err(table.locate(row, counter.varies(index, key, firsts.row(group), values.row(at))?));
                    }
                }
            }
            Ok(())
        };
        let wanted = prune(table.schema(), &grouping.paths());
        scan(table, &wanted, &steps(table, &wanted), |first, chunk| counter.tally(first, chunk), merge)?;

        let ends = sizes.iter().scan(0, |end, size| {
            *end += size;
            Some(*end)
        });
        Ok(Self {
            offsets: std::iter::once(0).chain(ends).collect(),
            first_rows: interleaved.then_some(first_rows),
            sorted: grouping.order.is_empty() || (sorted && !interleaved),
        })
    }

    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Each group's number of rows.
    pub fn lengths(&self) -> impl Iterator<Item = u64> {
        self.offsets.windows(2).map(|ends| ends[1] - ends[0])
    }

    /// The first row of a group, as the table is.
    pub(super) fn first_row(&self, group: usize) -> u64 {
        self.first_rows.as_ref().unwrap_or(&self.offsets)[group]
    }

    /// The group that a row is in, once the rows of each are together.
    pub(super) fn group_of(&self, row: u64) -> usize {
        self.offsets.partition_point(|&start| start <= row) - 1
    }

    /// The census as numbers: the number of groups, whether they are sorted, the offsets, and any first rows.
    pub fn to_words(&self) -> Vec<u64> {
        [&[self.len() as u64, self.sorted.into()], &self.offsets[..], self.first_rows.as_deref().unwrap_or_default()]
            .concat()
    }

    /// The reverse of [`Self::to_words`], for a table of `rows` rows.
    pub fn from_words(words: &[u64], rows: u64) -> Option<Self> {
        let (&[groups, sorted], rest) = words.split_first_chunk()?;
        let (offsets, first_rows) = rest.split_at_checked(usize::try_from(groups).ok()?.checked_add(1)?)?;
        let covers = offsets[0] == 0 && offsets.last() == Some(&rows) && offsets.is_sorted_by(|a, b| a < b);
        let sound =
            covers && [0, groups].contains(&(first_rows.len() as u64)) && first_rows.iter().all(|&row| row < rows);
        sound.then(|| Self {
            offsets: offsets.to_vec(),
            first_rows: (!first_rows.is_empty()).then(|| first_rows.to_vec()),
            sorted: sorted == 1,
        })
    }
}
