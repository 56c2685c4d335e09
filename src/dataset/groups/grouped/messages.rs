//! What warnings and errors say of groups: how many times are duplicates, a group's name, and the row at fault.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use arrow_array::RecordBatch;

use super::{Grouped, RunOfGroups, concatenated};
use crate::column::prune;
use crate::dataset::groups::census::columns_at;
use crate::dataset::groups::order::{count_ties, sorting};
use crate::dataset::keys::describe_key;
use crate::dataset::scan::{each_portion, portions, ranges_of, scan};
use crate::dataset::tables::Grouper;
use crate::error::Result;
use crate::warning::{Warning, WarningKind};

impl Grouped {
    pub(super) fn tell_of_ties(&self, count: u64) {
        let steps = if count == 1 { "time step has" } else { "time steps have" };
        let cause = format_args!(
            "{count} {steps} the time of the one before, and such duplicates are kept as time steps of their own"
        );
        let cure = "duplicates='first', 'last', 'sum' or 'mean' makes them one, and 'keep' says that this is meant";
        let column = self.grouping.order.iter().map(|path| path.join(".")).collect::<Vec<_>>().join(", ");
        self.warnings.give(Warning::new(WarningKind::Data, cause, cure).in_column(column));
    }

    /// Warns once `found` ties turn up in some of the groups, with the count for all of them.
    pub(super) fn note_ties(&self, found: u64, groups: u64) -> Result<()> {
        if found == 0 || !self.must_tell_of_ties.swap(false, Relaxed) {
            return Ok(());
        }
        let (all, mut count) = (0..self.census.len() as u64, found);
        if groups < all.end {
            count = 0;
            let ties_of = |groups: &Vec<Range<u64>>| self.ties_in(&self.read_rows(groups, &self.grouping.order)?);
            each_portion(&self.portions(std::slice::from_ref(&all), &self.grouping.order)?, ties_of, |more| {
                count += more;
                Ok(())
            })?;
        }
        self.tell_of_ties(count);
        Ok(())
    }

    pub(super) fn ties_in(&self, runs: &[RunOfGroups]) -> Result<u64> {
        let of_run = |(rows, offsets): &RunOfGroups| {
            let starts: Vec<usize> = offsets[1..offsets.len() - 1].iter().map(|&start| start as usize).collect();
            count_ties(rows, &starts, &self.grouping.order)
        };
        runs.iter().map(of_run).sum()
    }

    /// Its keys, such as `store=3`.
    pub(super) fn name(&self, group: u64) -> Result<String> {
        let keys = &self.grouping.keys;
        let first = self.read_scalars(std::slice::from_ref(&(group..group + 1)), keys)?;
        Ok(describe_key(keys, &columns_at(&first, keys)?, 0))
    }

    /// The row of the long table that a time step of a group is. Interleaved groups take a pass to find it.
    pub(super) fn source_row(&self, group: u64, step: u64) -> Result<Option<u64>> {
        let mut rows: Vec<u64> = Vec::new();
        match &self.keys {
            None if self.census.sorted => return Ok(self.census.rows_of(group).nth(step as usize)),
            None => rows.extend(self.census.rows_of(group)),
            Some(keys) => {
                let wanted = prune(self.flat.schema(), &self.grouping.keys);
                let find = |first: u64, chunk: &RecordBatch| Ok((first, keys.groups(chunk)?));
                scan(&*self.flat, &wanted, &portions(&*self.flat, &wanted)?, find, |(first, groups)| {
                    rows.extend((first..).zip(groups).filter(|(_, own)| u64::from(*own) == group).map(|(row, _)| row));
                    Ok(())
                })?;
            }
        }
        let mut positions = None;
        if !self.census.sorted {
            let ranges = ranges_of(rows.iter().copied());
            let times = concatenated(&self.flat.read(&ranges, &prune(self.flat.schema(), &self.grouping.order))?)?;
            positions = sorting(&times, &[0, rows.len() as i64], &self.grouping.order)?;
        }
        let position = positions.map_or(Some(step), |positions| positions.get(step as usize).copied());
        Ok(position.and_then(|position| rows.get(position as usize).copied()))
    }
}
