//! Every row's length in one list column, from which windows, buckets and packs are planned.

use std::sync::{Arc, OnceLock};

use arrow::datatypes::UInt32Type;
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, UInt32Array};
use arrow_schema::{Schema, SchemaRef};

use super::Dataset;
use super::exec::RowMap;
use super::memo::once;
use super::nested::{ListLevel, column, leaf_paths, outermost_list};
use super::operator::Operator;
use super::scan::{DEFAULT_MEMORY, count_rows, pieces, scan};
use crate::column::{Names, prune};
use crate::error::{Result, error};
use crate::memory::check_available;
use crate::source::Table;

/// Each outermost list, one of its leaves, and its lengths once they are computed.
pub(super) struct KnownLengths(Vec<(Names, Names, OnceLock<Lengths>)>);

type Lengths = Arc<[u32]>;

impl KnownLengths {
    fn new(schema: &Schema) -> Self {
        let with_list = |leaf: Names| Some((outermost_list(schema.fields(), &leaf)?.to_vec(), leaf, OnceLock::new()));
        Self(leaf_paths(schema.fields()).into_iter().filter_map(with_list).collect())
    }
}

impl Dataset {
    /// The length of the outermost list on `path` in each row of the table. A null has length 0.
    ///
    /// The first call scans that column, so call this inside [`crate::memory::Threads::run`].
    pub(crate) fn lengths(&self, path: &[String]) -> Result<Lengths> {
        if self.info().series.iter().flat_map(|series| &series.lists).any(|list| path.starts_with(list)) {
            return Ok(self.timelines()?.lengths.clone());
        }
        let lists = once(&self.0.lazy.lengths, || Ok(KnownLengths::new(&self.info().schema)))?;
        let Some((list, leaf, known)) = lists.0.iter().find(|(list, ..)| path.starts_with(list)) else {
            return Err(error!(Type, "expected a list, which has lengths").in_column(path.join(".")));
        };
        once(known, || self.measure(list, leaf).map_err(|error| error.in_column(list.join(".")))).cloned()
    }

    /// As [`Self::lengths`], without the history.
    pub(crate) fn own_lengths(&self, path: &[String]) -> Result<Lengths> {
        if !self.has_history() || !self.series().has_steps_at(path) {
            return self.lengths(path);
        }
        let timelines = self.timelines()?;
        Ok(timelines.lengths.iter().enumerate().map(|(row, length)| length - timelines.history_of(row)).collect())
    }

    /// The lengths from the files' metadata, as token files have, if no step has changed the list.
    fn stated_lengths(&self, list: &[String]) -> Result<Option<Vec<u32>>> {
        if let Operator::Scan(scanned) = self.operator() {
            return scanned.files.list_lengths(list);
        }
        let Some(source) = self.source_of(list).filter(|_| self.info().series.is_none()) else { return Ok(None) };
        let mut all = Vec::new();
        for parent in self.parents() {
            match parent.stated_lengths(&source)? {
                Some(own) if all.is_empty() => all = own,
                Some(own) => all.extend(own),
                None => return Ok(None),
            }
        }
        Ok(match self.row_map()? {
            RowMap::Same | RowMap::Chained => Some(all),
            RowMap::Kept(selection) => Some(selection.pick(&all)),
            RowMap::Taken(rows) => Some(rows.iter().map(|&row| all[row as usize]).collect()),
            RowMap::Own => None,
        })
    }

    fn measure(&self, list: &Names, leaf: &Names) -> Result<Lengths> {
        if let Some(stated) = self.stated_lengths(list)? {
            return Ok(stated.into());
        }
        let rows = self.row_count()?;
        self.memo().with(("lengths", list)).get_or_compute_lengths(rows, || read_lengths(&*self.table()?, list, leaf))
    }
}

impl super::memo::Memo {
    /// As [`Self::get_or_compute`], for one length in each of `rows` rows.
    pub(super) fn get_or_compute_lengths(&self, rows: u64, find: impl FnOnce() -> Result<Lengths>) -> Result<Lengths> {
        let load = |cached: &ArrayRef| {
            Some(cached.as_primitive_opt::<UInt32Type>()?.values()[..].into()).filter(|_| cached.len() as u64 == rows)
        };
        self.get_or_compute(load, |found: &Lengths| Arc::new(UInt32Array::from(found.to_vec())) as _, find)
    }
}

fn read_lengths(table: &dyn Table, list: &Names, leaf: &Names) -> Result<Lengths> {
    let wanted = prune(table.schema(), std::slice::from_ref(leaf));
    table.materialize(&wanted, DEFAULT_MEMORY)?;
    let measure = |chunk: &RecordBatch| -> Result<Vec<u32>> {
        ListLevel::of(&column(chunk, list)?)
            .iter()
            .flat_map(ListLevel::lengths)
            .map(|length| checked_length(length as u64))
            .collect()
    };
    scan_lengths(table, &wanted, measure)
}

/// Scans `table` for each row's length. The lengths are written in place, since they may take most of the memory.
pub(crate) fn scan_lengths(
    table: &dyn Table,
    wanted: &SchemaRef,
    measure: impl Fn(&RecordBatch) -> Result<Vec<u32>> + Sync,
) -> Result<Lengths> {
    let rows = count_rows(table) as usize;
    check_available(rows.saturating_mul(size_of::<u32>()))?;
    let mut all: Lengths = std::iter::repeat_n(0, rows).collect();
    let slots = Arc::get_mut(&mut all).expect("it is new");
    let keep = |(first, found): (u64, Vec<u32>)| {
        slots[first as usize..][..found.len()].copy_from_slice(&found);
        Ok(())
    };
    scan(table, wanted, &pieces(table, wanted)?, |first, chunk| Ok((first, measure(chunk)?)), keep)?;
    Ok(all)
}

pub(super) fn checked_length(length: u64) -> Result<u32> {
    u32::try_from(length).map_err(|_| error!(Limit, "a list has {length} items, and the limit is {}", u32::MAX))
}
