//! The group of every row of a table, saved from the pass that found the groups.

use std::ops::Range;

use arrow::buffer::ScalarBuffer;

use crate::error::Result;
use crate::memory::written;

/// The group of each row of a chunk, numbered within that chunk.
pub(in crate::dataset) enum ChunkGroups {
    Narrow(ScalarBuffer<u16>),
    Wide(ScalarBuffer<u32>),
}

impl ChunkGroups {
    /// All of `groups` are below `count`.
    pub fn new(groups: &[u32], count: usize) -> Result<Self> {
        if count > 1 << u16::BITS {
            return written(groups.len(), |out| out.copy_from_slice(groups)).map(Self::Wide);
        }
        let narrow = |out: &mut [u16]| out.iter_mut().zip(groups).for_each(|(out, &group)| *out = group as u16);
        written(groups.len(), narrow).map(Self::Narrow)
    }
}

struct KnownChunk {
    rows: Range<u64>,
    groups: ChunkGroups,
    /// The table-wide number of each of the chunk's groups.
    numbers: Vec<u32>,
}

pub(in crate::dataset) struct KnownGroups {
    chunks: Vec<KnownChunk>,
    bytes_left: u64,
}

impl KnownGroups {
    /// For a table of `rows` rows. None if their groups cannot fit in `bytes`.
    pub fn new(rows: u64, bytes: u64) -> Option<Self> {
        (rows <= bytes / size_of::<u16>() as u64).then(|| Self { chunks: Vec::new(), bytes_left: bytes })
    }

    /// Appends the table's next chunk. None if that exceeds the budget.
    pub fn with(mut self, groups: ChunkGroups, numbers: Vec<u32>) -> Option<Self> {
        let (rows, bytes) = match &groups {
            ChunkGroups::Narrow(groups) => (groups.len(), groups.inner().len()),
            ChunkGroups::Wide(groups) => (groups.len(), groups.inner().len()),
        };
        self.bytes_left = self.bytes_left.checked_sub((bytes + size_of_val(&numbers[..])) as u64)?;
        let first = self.chunks.last().map_or(0, |last| last.rows.end);
        self.chunks.push(KnownChunk { rows: first..first + rows as u64, groups, numbers });
        Some(self)
    }

    /// The groups of `count` rows from `first` on.
    pub fn of(&self, first: u64, count: usize) -> Vec<u32> {
        let end = first + count as u64;
        let later = &self.chunks[self.chunks.partition_point(|chunk| chunk.rows.end <= first)..];
        let mut all = Vec::with_capacity(count);
        for KnownChunk { rows, groups, numbers } in later.iter().take_while(|chunk| chunk.rows.start < end) {
            let own = first.saturating_sub(rows.start) as usize..(end.min(rows.end) - rows.start) as usize;
            match groups {
                ChunkGroups::Narrow(groups) => all.extend(groups[own].iter().map(|&own| numbers[usize::from(own)])),
                ChunkGroups::Wide(groups) => all.extend(groups[own].iter().map(|&own| numbers[own as usize])),
            }
        }
        all
    }
}
