//! The mutable state of a replay buffer.

use std::borrow::Cow;
use std::ops::Range;

use super::history::History;
use super::next_values::NextValues;
use super::priorities::Priorities;
use super::record::{Record, RecordField};
use crate::error::{Result, bail, error};
use crate::memory::Block;
use crate::random::Random;
use crate::tensor::{Tensor, gather, scatter};

/// Added to every priority, so that every step can be sampled.
const PRIORITY_FLOOR: f64 = 1e-8;
/// Masses up to this cannot overflow when summed, in any ring that fits in memory.
pub(super) const MAX_MASS: f64 = 1e290;
/// Records are written one field at a time, in tiles that stay in the CPU cache until their last field is written.
const TILE_BYTES: usize = 16 << 10;

/// The weight that a step is sampled in proportion to.
pub(super) fn mass(priority: f64, alpha: f64) -> f64 {
    (priority + PRIORITY_FLOOR).powf(alpha).max(f64::MIN_POSITIVE)
}

/// A negative marker for the value of a next field just before `slot`, which is its source field's value at `slot`.
pub(super) fn before_slot(slot: i64) -> i64 {
    !slot
}

/// Consecutive steps of one environment.
pub(super) struct StepRun {
    pub env: usize,
    /// The first step's position in its episode. None continues from the environment's last step.
    pub position: Option<u64>,
    pub len: usize,
}

pub(super) struct Ring {
    pub records: Block,
    pub next_values: NextValues,
    pub history: History,
    pub priorities: Option<Priorities>,
    /// The mass of the highest priority so far.
    pub top_mass: f64,
    pub random: Random,
}

impl Ring {
    pub fn new(record: &Record, capacity: usize, envs: usize, alpha: Option<f64>, seed: u64) -> Result<Self> {
        let ring = || {
            Result::<_>::Ok(Self {
                records: Block::zeroed(capacity.saturating_mul(record.width))?,
                next_values: NextValues::new(record.next_width),
                history: History::new(capacity, envs)?,
                priorities: alpha.map(|_| Priorities::new(capacity)).transpose()?,
                top_mass: alpha.map_or(1.0, |alpha| mass(1.0, alpha)),
                random: Random::keyed(&[seed]),
            })
        };
        ring()
            .map_err(|_| error!(Memory, "a capacity of {capacity} steps of {} bytes cannot be allocated", record.width))
    }

    /// Appends the validated step at `row` of `leaves`, and returns its slot. The caller sets its mass.
    pub fn push(
        &mut self,
        record: &Record,
        ends: &[usize],
        leaves: &[Cow<'_, Tensor>],
        row: usize,
        env: usize,
    ) -> usize {
        if self.history.open_slot(env).is_some_and(|previous| !self.continues(record, previous, leaves, row)) {
            self.history.resume_env(env, 0);
        }
        let slot = self.history.push(env, ends.iter().any(|&end| record.fields[end].is_set(&leaves[end], row)));
        let to = &mut self.records[slot * record.width..][..record.width];
        write_fields(record.fields.iter().zip(leaves).filter(|(field, _)| field.next_of.is_none()), row, to);
        if record.next_pairs().next().is_some() {
            // This step now contains the next values of the previous step.
            if let Some(previous) = self.history.before(slot).next() {
                self.next_values.remove(previous);
            }
            let next_fields = record.fields.iter().zip(leaves).filter(|(field, _)| field.next_of.is_some());
            write_fields(next_fields, row, self.next_values.insert(slot));
        }
        slot
    }

    /// [`Self::push`] of every row, for a record with independent steps. Returns the first slot and the step count.
    ///
    /// `runs` divides the rows, in order. Adjacent runs that continue each other are linked in one pass.
    pub fn push_all(
        &mut self,
        record: &Record,
        ends: &[usize],
        leaves: &[Cow<'_, Tensor>],
        runs: impl Iterator<Item = StepRun>,
    ) -> (usize, usize) {
        let first = self.history.cursor();
        let is_end = |row: &usize| ends.iter().any(|&end| record.fields[end].is_set(&leaves[end], *row));
        let link = |history: &mut History, env: usize, rows: Range<usize>| {
            let mut next = rows.start;
            if !ends.is_empty() {
                for last in rows.clone().filter(is_end) {
                    history.push_run(env, last - next);
                    history.push(env, true);
                    next = last + 1;
                }
            }
            history.push_run(env, rows.end - next);
        };
        let mut pending_env = 0;
        let mut pending = 0..0;
        for StepRun { env, position, len } in runs {
            let is_next = |position| position == self.history.next_position(env).wrapping_add(pending.len() as u64);
            if env != pending_env || !position.is_none_or(is_next) {
                link(&mut self.history, pending_env, pending.clone());
                pending_env = env;
                pending.start = pending.end;
                position.inspect(|&position| self.history.resume_env(env, position));
            }
            pending.end += len;
        }
        let count = pending.end;
        link(&mut self.history, pending_env, pending);
        self.write_records(record, leaves, first, count);
        (first, count)
    }

    /// Writes `count` rows of `leaves` to the slots from `first` on.
    fn write_records(&mut self, record: &Record, leaves: &[Cow<'_, Tensor>], first: usize, count: usize) {
        let capacity = self.history.capacity();
        let mut row = 0;
        while row < count {
            let slot = (first + row) % capacity;
            let rows = (count - row).min(capacity - slot).min(TILE_BYTES.div_ceil(record.width.max(1)));
            let tile = &mut self.records[slot * record.width..][..rows * record.width];
            for (field, leaf) in record.fields.iter().zip(leaves) {
                let values = &leaf.buffer()[row * field.width..][..rows * field.width];
                scatter(values, field.width, &mut tile[field.offset..], record.width);
            }
            row += rows;
        }
    }

    /// Whether the step at `row` of `leaves` continues the episode of the step in `previous`.
    fn continues(&self, record: &Record, previous: usize, leaves: &[Cow<'_, Tensor>], row: usize) -> bool {
        record.continuities.iter().all(|&(earlier, later)| {
            let earlier = self.value(record, &record.fields[earlier], previous as i64);
            *earlier == leaves[later].buffer()[row * earlier.len()..][..earlier.len()]
        })
    }

    pub fn mass(&self, slot: usize) -> f64 {
        self.priorities.as_ref().map_or(1.0, |priorities| priorities.masses()[slot])
    }

    /// Appends validated steps, each to its environment's history. `ends` lists the fields that end an episode.
    pub fn append(
        &mut self,
        record: &Record,
        ends: &[usize],
        leaves: &[Cow<'_, Tensor>],
        envs: impl Iterator<Item = usize>,
    ) -> Result<()> {
        self.append_steps(record, ends, leaves, envs.map(|env| (env, false)))
    }

    /// [`Self::append`] of `count` steps, assigned to the `envs` round-robin.
    pub fn append_round_robin(
        &mut self,
        record: &Record,
        ends: &[usize],
        leaves: &[Cow<'_, Tensor>],
        envs: usize,
        count: usize,
    ) -> Result<()> {
        if envs > 1 || !record.has_independent_steps() {
            return self.append(record, ends, leaves, (0..envs).cycle().take(count));
        }
        let run = StepRun { env: 0, position: None, len: count };
        let (first, _) = self.push_all(record, ends, leaves, std::iter::once(run));
        self.set_max_priority(first, count);
        Ok(())
    }

    fn set_max_priority(&mut self, first: usize, count: usize) {
        if let Some(priorities) = &mut self.priorities {
            let mut slots = Vec::from_iter((first..self.history.capacity()).chain(0..first).take(count));
            priorities.set(&mut slots, std::iter::repeat(self.top_mass));
        }
    }

    /// Appends validated steps of recorded episodes. `starts` is true for the first step of each episode.
    pub fn append_recorded(
        &mut self,
        record: &Record,
        ends: &[usize],
        leaves: &[Cow<'_, Tensor>],
        starts: impl Iterator<Item = bool>,
    ) -> Result<()> {
        let env = self.history.recorded_env();
        self.append_steps(record, ends, leaves, starts.map(|starts| (env, starts)))
    }

    /// `steps` has each step's environment, and whether the step starts an episode regardless of `ends`.
    fn append_steps(
        &mut self,
        record: &Record,
        ends: &[usize],
        leaves: &[Cow<'_, Tensor>],
        steps: impl Iterator<Item = (usize, bool)>,
    ) -> Result<()> {
        if let Some((field, leaf)) = record.fields.iter().zip(leaves).find(|(field, _)| field.next_of.is_some()) {
            self.next_values.reserve((leaf.buffer().len() / field.width.max(1)).min(self.history.capacity()))?;
        }
        if record.has_independent_steps() {
            let runs = steps.map(|(env, is_first)| StepRun { env, position: is_first.then_some(0), len: 1 });
            let (first, count) = self.push_all(record, ends, leaves, runs);
            self.set_max_priority(first, count);
            return Ok(());
        }
        let mut slots = Vec::new();
        for (row, (env, is_first)) in steps.enumerate() {
            if is_first {
                self.history.resume_env(env, 0);
            }
            let slot = self.push(record, ends, leaves, row, env);
            if self.priorities.is_some() && slots.len() < self.history.len() {
                slots.push(slot);
            }
        }
        if let Some(priorities) = &mut self.priorities {
            priorities.set(&mut slots, std::iter::repeat(self.top_mass));
        }
        Ok(())
    }

    /// Sets the priorities of the steps that are still stored. An error changes nothing.
    pub fn update(&mut self, serials: &[i64], values: &[f64], alpha: f64) -> Result<()> {
        let Self { history, priorities: Some(priorities), .. } = self else { unreachable!("alpha makes priorities") };
        let mut slots = Vec::with_capacity(serials.len());
        let mut masses = Vec::with_capacity(serials.len());
        for (at, (&serial, &priority)) in serials.iter().zip(values).enumerate() {
            if serial as u64 >= history.added() {
                bail!(Index, "index[{at}] is {serial}, but {} steps have been added", history.added());
            }
            if !(0.0..f64::INFINITY).contains(&priority) {
                bail!(Value, "expected a finite priority of at least 0, found {priority} at priorities[{at}]");
            }
            let mass = mass(priority, alpha);
            if mass > MAX_MASS {
                bail!(Value, "priorities[{at}] is {priority:e}, which is too large to raise to alpha={alpha}");
            }
            if let Some(slot) = history.slot(serial as u64) {
                priorities.prefetch(slot);
                slots.push(slot);
                masses.push(mass);
            }
        }
        self.top_mass = masses.iter().copied().fold(self.top_mass, f64::max);
        priorities.set(&mut slots, masses);
        Ok(())
    }

    /// One field of one step.
    pub fn value(&self, record: &Record, field: &RecordField, slot: i64) -> &[u8] {
        let stored =
            |field: &RecordField, slot: usize| &self.records[slot * record.width + field.offset..][..field.width];
        if let Some(source) = field.follows.filter(|_| slot < 0) {
            return self.value(record, &record.fields[source], before_slot(slot));
        }
        let Some(source) = field.next_of.map(|source| &record.fields[source]) else {
            return stored(field, slot as usize);
        };
        match self.next_values.get(slot as usize) {
            Some(row) => &row[field.offset..][..field.width],
            None => stored(source, self.history.onward(slot as usize).nth(1).expect("the following step holds it")),
        }
    }

    /// One field of the steps in `slots`.
    pub fn gather(&self, record: &Record, field: &RecordField, slots: &[i64]) -> Result<Block> {
        let mut block = Block::recycled(slots.len() * field.width)?;
        let records = &self.records[..];
        let step_width = record.width;
        if field.next_of.is_none() && (field.follows.is_none() || slots.iter().all(|&slot| slot >= 0)) {
            let from_field = &records[field.offset..];
            gather(slots, |&slot| &from_field[slot as usize * step_width..], records.len(), field.width, &mut block);
        } else {
            // Finding a next value needs a lookup, which the prefetch should not repeat.
            let values: Vec<&[u8]> = slots.iter().map(|&slot| self.value(record, field, slot)).collect();
            gather(&values, |value| *value, records.len(), field.width, &mut block);
        }
        Ok(block)
    }

    /// As [`Self::gather`], with one row for each slot.
    pub fn read(&self, record: &Record, field: &RecordField, slots: &[i64]) -> Result<Tensor> {
        let shape = [&[slots.len()], &field.shape[..]].concat();
        Tensor::from_block(field.dtype, shape, self.gather(record, field, slots)?)
    }
}

/// Copies the value at `row` of each leaf to its field's offset in `to`.
fn write_fields<'a>(fields: impl Iterator<Item = (&'a RecordField, &'a Cow<'a, Tensor>)>, row: usize, to: &mut [u8]) {
    for (field, leaf) in fields {
        to[field.offset..][..field.width].copy_from_slice(&leaf.buffer()[row * field.width..][..field.width]);
    }
}
