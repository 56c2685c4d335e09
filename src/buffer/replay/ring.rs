//! All that changes as a replay buffer is used.

use std::borrow::Cow;

use super::history::History;
use super::next_values::NextValues;
use super::priorities::Priorities;
use super::record::{Record, RecordField};
use crate::error::{Result, bail, error};
use crate::memory::Block;
use crate::random::Random;
use crate::tensor::{Tensor, gather, scatter};

/// Added to every priority, so that no step becomes impossible.
const PRIORITY_FLOOR: f64 = 1e-8;
/// No ring that fits in memory can add up enough of these to overflow.
pub(super) const MAX_MASS: f64 = 1e290;
/// Records are written a field at a time, in tiles that stay in the cache until their last field is written.
const TILE_BYTES: usize = 16 << 10;

/// What steps are drawn in proportion to.
pub(super) fn mass(priority: f64, alpha: f64) -> f64 {
    (priority + PRIORITY_FLOOR).powf(alpha).max(f64::MIN_POSITIVE)
}

/// Marks, among the slots of a field that follows another, the value before that of `slot`: what its source holds there.
pub(super) fn before_slot(slot: i64) -> i64 {
    !slot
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

    /// Appends the checked step at `row` of `leaves` and gives its slot, whose mass is left to the caller.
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
            // This step holds the next values of the one before it.
            if let Some(previous) = self.history.before(slot).next() {
                self.next_values.remove(previous);
            }
            let next_fields = record.fields.iter().zip(leaves).filter(|(field, _)| field.next_of.is_some());
            write_fields(next_fields, row, self.next_values.insert(slot));
        }
        slot
    }

    /// [`Self::push`] of every row, for a record with independent steps. Gives the first slot and the number of steps.
    ///
    /// `places` has each step's environment, and its position unless it just follows that environment's last.
    pub fn push_all(
        &mut self,
        record: &Record,
        ends: &[usize],
        leaves: &[Cow<'_, Tensor>],
        places: impl Iterator<Item = (usize, Option<u64>)>,
    ) -> (usize, usize) {
        let first = self.history.cursor();
        let mut count = 0;
        // The steps that wait to be pushed together: their environment, and how many they are.
        let mut run_env = 0;
        let mut run = 0;
        for (env, position) in places {
            let is_next = |position| position == self.history.next_position(env).wrapping_add(run as u64);
            if env != run_env || !position.is_none_or(is_next) {
                self.history.push_run(run_env, std::mem::take(&mut run));
                run_env = env;
                position.inspect(|&position| self.history.resume_env(env, position));
            }
            if !ends.is_empty() && ends.iter().any(|&end| record.fields[end].is_set(&leaves[end], count)) {
                self.history.push_run(env, std::mem::take(&mut run));
                self.history.push(env, true);
            } else {
                run += 1;
            }
            count += 1;
        }
        self.history.push_run(run_env, run);
        self.write_records(record, leaves, first, count);
        (first, count)
    }

    /// [`Self::push_all`] of `count` steps that go on in the first environment.
    fn push_consecutive(&mut self, record: &Record, ends: &[usize], leaves: &[Cow<'_, Tensor>], count: usize) -> usize {
        let first = self.history.cursor();
        let is_end = |row: &usize| ends.iter().any(|&end| record.fields[end].is_set(&leaves[end], *row));
        let mut done = 0;
        for last in (0..if ends.is_empty() { 0 } else { count }).filter(is_end) {
            self.history.push_run(0, last - done);
            self.history.push(0, true);
            done = last + 1;
        }
        self.history.push_run(0, count - done);
        self.write_records(record, leaves, first, count);
        first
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

    /// Whether the step at `row` of `leaves` goes on from the step in `previous`.
    fn continues(&self, record: &Record, previous: usize, leaves: &[Cow<'_, Tensor>], row: usize) -> bool {
        record.continuities.iter().all(|&(earlier, later)| {
            let earlier = self.value(record, &record.fields[earlier], previous as i64);
            *earlier == leaves[later].buffer()[row * earlier.len()..][..earlier.len()]
        })
    }

    pub fn mass(&self, slot: usize) -> f64 {
        self.priorities.as_ref().map_or(1.0, |priorities| priorities.masses()[slot])
    }

    /// Appends checked steps, each to its environment's history. `ends` lists the fields that end an episode.
    pub fn append(
        &mut self,
        record: &Record,
        ends: &[usize],
        leaves: &[Cow<'_, Tensor>],
        envs: impl Iterator<Item = usize>,
    ) -> Result<()> {
        self.append_steps(record, ends, leaves, envs.map(|env| (env, false)))
    }

    /// [`Self::append`] of `count` steps, which the `envs` take in turns.
    pub fn append_in_turns(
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
        let first = self.push_consecutive(record, ends, leaves, count);
        self.give_top_mass(first, count);
        Ok(())
    }

    fn give_top_mass(&mut self, first: usize, count: usize) {
        if let Some(priorities) = &mut self.priorities {
            let mut slots = Vec::from_iter((first..self.history.capacity()).chain(0..first).take(count));
            priorities.set(&mut slots, std::iter::repeat(self.top_mass));
        }
    }

    /// Appends checked steps of recorded episodes. `starts` says of each whether it is the first of one.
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

    /// Appends checked steps as whole episodes of these lengths.
    pub fn append_episodes(
        &mut self,
        record: &Record,
        ends: &[usize],
        leaves: &[Cow<'_, Tensor>],
        lengths: &[usize],
    ) -> Result<()> {
        self.append_recorded(record, ends, leaves, lengths.iter().flat_map(|&length| (0..length).map(|step| step == 0)))
    }

    /// `steps` has each one's environment, and whether it starts an episode whatever `ends` say.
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
            let places = steps.map(|(env, is_first)| (env, is_first.then_some(0)));
            let (first, count) = self.push_all(record, ends, leaves, places);
            self.give_top_mass(first, count);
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

    /// Sets the priorities of those steps that are still live, or changes nothing.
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
            // Finding a next value takes a look-up, which is not to be repeated for its prefetch.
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

/// Copies the value at `row` of each leaf to its field's place in `to`.
fn write_fields<'a>(fields: impl Iterator<Item = (&'a RecordField, &'a Cow<'a, Tensor>)>, row: usize, to: &mut [u8]) {
    for (field, leaf) in fields {
        to[field.offset..][..field.width].copy_from_slice(&leaf.buffer()[row * field.width..][..field.width]);
    }
}
