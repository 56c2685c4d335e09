//! Finds the rows that `concat`, `mix` or `take` has repeated, so that a split keeps them on one side.

use crate::dataset::Dataset;
use crate::dataset::exec::RowMap;
use crate::error::{Result, bail};

/// The datasets that rows originate from, each with the offset of its first row in their concatenation.
#[derive(Default)]
struct Roots(Vec<(Dataset, u64)>);

impl Roots {
    fn rows(&self) -> Result<u64> {
        self.0.last().map_or(Ok(0), |(last, first)| Ok(first + last.row_count()?))
    }

    /// The offset of `root`, and whether it has been seen before. The same files may have been opened twice.
    fn offset_of(&mut self, root: &Dataset) -> Result<(u64, bool)> {
        for (known, first) in &self.0 {
            if known.is(root)
                || (known.row_count()? == root.row_count()? && known.fingerprint()? == root.fingerprint()?)
            {
                return Ok((*first, true));
            }
        }
        let first = self.rows()?;
        self.0.push((root.clone(), first));
        Ok((first, false))
    }

    fn may_repeat(&mut self, data: &Dataset) -> Result<bool> {
        if data.node().has_own_rows() {
            return Ok(self.offset_of(data)?.1);
        }
        let is_unsorted = data.node().get::<super::Take>().is_some_and(|take| !take.is_ascending());
        data.parents().iter().try_fold(is_unsorted, |may, parent| Ok(may || self.may_repeat(parent)?))
    }

    fn numbers(&mut self, data: &Dataset) -> Result<Vec<u64>> {
        if data.node().has_own_rows() {
            let first = self.offset_of(data)?.0;
            return Ok((first..first + data.row_count()?).collect());
        }
        let all = data.parents().iter().map(|parent| self.numbers(parent)).collect::<Result<Vec<_>>>()?.concat();
        Ok(match data.row_map()? {
            RowMap::Kept(selection) => selection.pick(&all),
            RowMap::Taken(rows) => rows.iter().map(|&row| all[row as usize]).collect(),
            _ => all,
        })
    }
}

impl Dataset {
    /// For each row, the index of the first copy of the same source row. `None` if no row is repeated.
    pub(super) fn first_copies(&self) -> Result<Option<Vec<u32>>> {
        if !self.has_take_or_union() || !Roots::default().may_repeat(self)? {
            return Ok(None);
        }
        if self.row_count()? >= u32::MAX.into() {
            bail!(Limit, "at most {} rows that may be repeated can be split; split before repeating", u32::MAX - 1);
        }
        let mut roots = Roots::default();
        let numbers = roots.numbers(self)?;
        let mut firsts = vec![u32::MAX; roots.rows()? as usize];
        let first = |(number, row): (u64, u32)| {
            firsts[number as usize] = firsts[number as usize].min(row);
            firsts[number as usize]
        };
        let firsts: Vec<u32> = numbers.into_iter().zip(0..).map(first).collect();
        Ok(firsts.iter().zip(0..).any(|(&first, row)| first != row).then_some(firsts))
    }

    /// Whether the plan has a step that can repeat rows. Reads no data.
    fn has_take_or_union(&self) -> bool {
        match self.parents() {
            _ if self.node().has_own_rows() => false,
            [parent] => self.node().get::<super::Take>().is_some() || parent.has_take_or_union(),
            _ => true,
        }
    }
}
