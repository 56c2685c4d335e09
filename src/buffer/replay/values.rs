//! Reads the fields of steps in the ring.

use super::record::{Field, Record};
use super::ring::Ring;
use crate::error::Result;
use crate::memory::{Block, prefetched};
use crate::tensor::{Tensor, gather, prefetch_row};

/// Marks, among the slots of a `next_of` field, the value before that of `slot`: what its source holds there.
pub(super) fn before_slot(slot: i64) -> i64 {
    !slot
}

impl Ring {
    /// One field of one step.
    pub fn value(&self, record: &Record, field: &Field, slot: i64) -> &[u8] {
        let stored = |field: &Field, slot: usize| &self.records[slot * record.width + field.offset..][..field.width];
        let Some(source) = field.next_of.map(|source| &record.fields[source]) else {
            return stored(field, slot as usize);
        };
        if slot < 0 {
            return stored(source, before_slot(slot) as usize);
        }
        match self.next_values.get(slot as usize) {
            Some(row) => &row[field.offset..][..field.width],
            None => stored(source, self.history.onward(slot as usize).nth(1).expect("the following step holds it")),
        }
    }

    /// One field of the steps in `slots`.
    pub fn gather(&self, record: &Record, field: &Field, slots: &[i64]) -> Result<Block> {
        let mut block = Block::recycled(slots.len() * field.width)?;
        if field.next_of.is_none() {
            gather(&self.records[field.offset..], record.width, field.width, slots, &mut block);
            return Ok(block);
        }
        let values: Vec<&[u8]> = slots.iter().map(|&slot| self.value(record, field, slot)).collect();
        let values = prefetched(&values, |value| prefetch_row(value, 0, value.len()));
        block.chunks_exact_mut(field.width.max(1)).zip(values).for_each(|(to, value)| to.copy_from_slice(value));
        Ok(block)
    }

    /// As [`Self::gather`], with one row for each slot.
    pub fn read(&self, record: &Record, field: &Field, slots: &[i64]) -> Result<Tensor> {
        let shape = [&[slots.len()], &field.shape[..]].concat();
        Tensor::from_block(field.dtype, shape, self.gather(record, field, slots)?)
    }
}
