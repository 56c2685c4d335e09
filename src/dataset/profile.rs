//! The nulls and list lengths of every leaf, from one pass.

use std::collections::BTreeMap;

use arrow_array::{Array, RecordBatch};

use super::Dataset;
use super::nested::{ListLevel, descend, leaf_paths};
use super::scan::{count_rows, pieces, scan_as};
use crate::column::Names;
use crate::error::Result;
use crate::memory::Threads;
use crate::random::Random;
use crate::source::total_bytes;

/// About the most rows whose individual lengths are stored.
const SAMPLE_ROWS: u64 = 200_000;
const MAX_BINS: u64 = 10;

pub(crate) struct Profile {
    /// The decoded size of all the rows.
    pub bytes: u64,
    pub leaves: Vec<LeafProfile>,
}

#[derive(Default)]
pub(crate) struct LeafProfile {
    pub path: Names,
    pub nulls: u64,
    /// The lengths at each ragged level, outermost first.
    pub lists: Vec<Histogram>,
    /// The outermost lengths of some rows, the same rows for every leaf.
    pub sample: Vec<u32>,
}

/// How often each length occurs. A null list has length 0.
#[derive(Default, PartialEq)]
pub(crate) struct Histogram {
    counts: BTreeMap<u64, u64>,
    pub nulls: u64,
}

impl Histogram {
    pub fn add(&mut self, length: u64) {
        *self.counts.entry(length).or_default() += 1;
    }

    pub fn merge(&mut self, other: Self) {
        self.nulls += other.nulls;
        other.counts.into_iter().for_each(|(length, count)| *self.counts.entry(length).or_default() += count);
    }

    pub fn range(&self) -> Option<(u64, u64)> {
        Some((*self.counts.first_key_value()?.0, *self.counts.last_key_value()?.0))
    }

    /// The median, or the lower of the two middle values.
    pub fn median(&self) -> Option<u64> {
        let total = self.counts.values().sum::<u64>();
        let mut seen = 0;
        for (&length, count) in &self.counts {
            seen += count;
            if 2 * seen >= total {
                return Some(length);
            }
        }
        None
    }

    /// Each bin's first and last length and its count. Bins double in width if the lengths differ greatly.
    pub fn bins(&self) -> Vec<((u64, u64), u64)> {
        let Some((shortest, longest)) = self.range() else { return Vec::new() };
        let width = (longest - shortest + 1).div_ceil(MAX_BINS);
        let doubling = width > 1 && longest > 16 * shortest.max(1);
        let bin_from = |from: u64| {
            (from, longest.min(if doubling { (from + 1).next_power_of_two() - 1 } else { from + width - 1 }))
        };
        let bins = std::iter::successors(Some(bin_from(shortest)), |&(_, to)| (to < longest).then(|| bin_from(to + 1)));
        bins.map(|(from, to)| ((from, to), self.counts.range(from..=to).map(|(_, count)| count).sum())).collect()
    }
}

impl LeafProfile {
    fn of(chunk: &RecordBatch, path: &Names, sampled: impl Fn(usize) -> bool) -> Result<Self> {
        let mut found = Self::default();
        let mut count = |level: &ListLevel| {
            if level.is_ragged() {
                if found.lists.is_empty() {
                    let lengths = level.lengths().enumerate().filter(|(row, _)| sampled(*row));
                    found.sample.extend(lengths.map(|(_, length)| u32::try_from(length).unwrap_or(u32::MAX)));
                }
                let mut histogram = Histogram { nulls: level.null_count() as u64, ..Histogram::default() };
                for length in level.lengths() {
                    histogram.add(length as u64);
                }
                found.lists.push(histogram);
            }
        };
        found.nulls = descend(chunk, path, &mut count)?.logical_null_count() as u64;
        Ok(found)
    }

    fn add(&mut self, more: Self) {
        self.nulls += more.nulls;
        self.sample.extend(more.sample);
        self.lists.resize_with(more.lists.len(), Histogram::default);
        for (total, more) in self.lists.iter_mut().zip(more.lists) {
            total.merge(more);
        }
    }
}

impl Dataset {
    /// Reads every column once, one piece at a time.
    pub(crate) fn profile(&self) -> Result<Profile> {
        let paths = leaf_paths(self.info().schema.fields());
        let mut leaves: Vec<_> =
            paths.iter().map(|path| LeafProfile { path: path.clone(), ..LeafProfile::default() }).collect();
        Threads::shared().run(|| {
            let (table, _) = self.rows_to_scan(&paths)?;
            let schema = table.schema();
            let rows = count_rows(&*table);
            let measure = |first: u64, chunk: &RecordBatch| {
                let sampled = |row: usize| Random(first + row as u64).below(rows) < SAMPLE_ROWS;
                paths.iter().map(|path| LeafProfile::of(chunk, path, sampled)).collect::<Result<Vec<_>>>()
            };
            let add = |found: Vec<LeafProfile>| {
                leaves.iter_mut().zip(found).for_each(|(total, more)| total.add(more));
                Ok(())
            };
            scan_as(&*table, schema, true, &pieces(&*table, schema)?, measure, add)?;
            Ok(Profile { bytes: total_bytes(&table.sections(schema)), leaves })
        })
    }
}
