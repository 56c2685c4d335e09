//! Transitions that span several steps.

use super::record::{Record, RecordField};
use super::ring::Ring;
use crate::column::ColumnPath;
use crate::error::{Result, bail, error};
use crate::tensor::{DType, Number, Tensor, with_number};

/// Joins up to `n` steps of an episode into one transition.
/// Adds `discount`, which is `gamma` to the power of the step count.
///
/// ```
/// let n_step = sheaf::NStep::new(3, 0.99).reward("score").last(["next_obs"]);
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct NStep {
    n: usize,
    gamma: f64,
    reward: ColumnPath,
    last: Vec<ColumnPath>,
}

impl NStep {
    /// Sums the column `reward`, discounted by `gamma` per step.
    pub fn new(n: usize, gamma: f64) -> Self {
        Self { n, gamma, reward: "reward".into(), last: Vec::new() }
    }

    /// The column to sum, instead of `reward`.
    pub fn reward(self, path: impl Into<ColumnPath>) -> Self {
        Self { reward: path.into(), ..self }
    }

    /// More columns to take from the final step. `next_obs` and the episode-end flags always come from it.
    pub fn last(mut self, paths: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Self {
        self.last.extend(paths.into_iter().map(Into::into));
        self
    }

    /// Validates the options. Building a sampler does this too.
    pub fn check(&self) -> Result<()> {
        if self.n == 0 {
            bail!(Value, "expected an NStep of at least 1 step, found 0");
        }
        if !(0.0..=1.0).contains(&self.gamma) {
            bail!(Value, "expected a gamma from 0 to 1, found {}", self.gamma);
        }
        Ok(())
    }

    pub(super) fn resolve(&self, record: &Record, ends: &[usize]) -> Result<NStepFields> {
        self.check()?;
        let rewards = record.find(&self.reward, "reward")?;
        let mut last = self.last.iter().map(|path| record.find(path, "last")).collect::<Result<Vec<_>>>()?.concat();
        last.extend(ends);
        for (at, field) in record.fields.iter().enumerate() {
            if field.next_of.is_some() || (record.named_source(field).is_some() && !rewards.contains(&at)) {
                last.push(at);
            }
        }
        for (field, is_last) in rewards.iter().map(|at| (&record.fields[*at], last.contains(at))) {
            if is_last {
                return Err(field.annotate(error!(Value, "the reward is summed, so it cannot come from the last step")));
            }
            if field.dtype.is_time() {
                return Err(field.annotate(error!(Type, "expected a reward that is a number, found {}", field.dtype)));
            }
        }
        let is_wide = rewards.iter().any(|&at| record.fields[at].dtype == DType::Float64);
        let discount_dtype = if is_wide { DType::Float64 } else { DType::Float32 };
        Ok(NStepFields { n: self.n, gamma: self.gamma, rewards, last, discount_dtype })
    }
}

/// An [`NStep`] with its paths resolved to fields.
pub(super) struct NStepFields {
    n: usize,
    gamma: f64,
    pub rewards: Vec<usize>,
    pub last: Vec<usize>,
    discount_dtype: DType,
}

impl NStepFields {
    /// Each step of the transition from `slot`, with the discount factor of its reward.
    fn steps(&self, ring: &Ring, slot: i64) -> impl Iterator<Item = (usize, f64)> {
        let factors = std::iter::successors(Some(1.0), |factor| Some(factor * self.gamma));
        ring.history.onward(slot as usize).take(self.n).zip(factors)
    }

    /// The slot of each transition's final step, and `discount`.
    pub fn finals(&self, ring: &Ring, slots: &[i64]) -> Result<(Vec<i64>, Tensor)> {
        let ends = slots.iter().filter_map(|&slot| self.steps(ring, slot).last());
        let (finals, discounts): (_, Vec<f64>) = ends.map(|(slot, factor)| (slot as i64, factor * self.gamma)).unzip();
        Ok((finals, Tensor::new([slots.len()], &discounts)?.cast(self.discount_dtype)?))
    }

    /// The discounted sums of one field. Integers and bools sum to `float32`.
    pub fn sum(&self, record: &Record, ring: &Ring, field: &RecordField, slots: &[i64]) -> Result<Tensor> {
        let count = field.width / field.dtype.width();
        let mut sums = vec![0.0; slots.len() * count];
        with_number!(field.dtype, T => {
            for (sums, &first) in sums.chunks_exact_mut(count.max(1)).zip(slots) {
                for (slot, factor) in self.steps(ring, first) {
                    let rewards = ring.value(record, field, slot as i64).chunks_exact(size_of::<T>());
                    for (sum, reward) in sums.iter_mut().zip(rewards) {
                        *sum += factor * f64::nearest(T::load(reward).into()).0;
                    }
                }
            }
        });
        let dtype = if field.dtype.is_float() { field.dtype } else { DType::Float32 };
        Tensor::new([&[slots.len()], &field.shape[..]].concat(), &sums)?
            .cast(dtype)
            .map_err(|error| field.annotate(error))
    }
}
