//! A group's name, and the source rows that it comes from.

use arrow_array::RecordBatch;

use super::{Grouped, concatenated};
use crate::column::prune;
use crate::dataset::exec::Grouper;
use crate::dataset::groups::index::columns_at;
use crate::dataset::groups::order::sorting;
use crate::dataset::keys::describe_key;
use crate::dataset::scan::{pieces, ranges_of, scan};
use crate::error::Result;

impl Grouped {
    /// The group's keys, such as `store=3`.
    pub(super) fn name(&self, group: u64) -> Result<String> {
        let keys = &self.grouping.keys;
        let first = self.read_scalars(std::slice::from_ref(&(group..group + 1)), keys)?;
        Ok(describe_key(keys, &columns_at(&first, keys)?, 0))
    }

    /// The row of the long table behind a group's time step. For interleaved groups, finding it takes a pass.
    pub(super) fn source_row(&self, group: u64, step: u64) -> Result<Option<u64>> {
        let mut rows: Vec<u64> = Vec::new();
        match &self.keys {
            None if self.group_index.sorted => return Ok(self.group_index.rows_of(group).nth(step as usize)),
            None => rows.extend(self.group_index.rows_of(group)),
            Some(keys) => {
                let wanted = prune(self.flat.schema(), &self.grouping.keys);
                let find = |first: u64, chunk: &RecordBatch| Ok((first, keys.groups(chunk)?));
                scan(&*self.flat, &wanted, &pieces(&*self.flat, &wanted)?, find, |(first, groups)| {
                    rows.extend((first..).zip(groups).filter(|(_, own)| u64::from(*own) == group).map(|(row, _)| row));
                    Ok(())
                })?;
            }
        }
        let mut positions = None;
        if !self.group_index.sorted {
            let ranges = ranges_of(rows.iter().copied());
            let times = concatenated(&self.flat.read(&ranges, &prune(self.flat.schema(), &self.grouping.order))?)?;
            positions = sorting(&times, &[0, rows.len() as i64], &self.grouping.order)?;
        }
        let position = positions.map_or(Some(step), |positions| positions.get(step as usize).copied());
        Ok(position.and_then(|position| rows.get(position as usize).copied()))
    }
}
