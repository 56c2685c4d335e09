//! Samples steps and collates them into a batch.

use std::sync::Arc;

use arrow::datatypes::ArrowNativeType;

use super::draw::{draw, draw_anchors};
use super::handle::{ReplayBuffer, SharedRing};
use super::n_step::{NStep, NStepFields};
use super::outputs::{SampleArray, outputs};
use super::ring::Ring;
use super::windows::FieldWindow;
use crate::error::{Result, bail};
use crate::layout::{Anchors, Padding, Windows};
use crate::limits::MAX_BATCH_BYTES;
use crate::memory::{Block, typed_mut};
use crate::tensor::{Element, Tensor, prefetch_row};
use crate::tree::Tree;

/// The most steps that are prefetched, so that they are still in the CPU cache when they are copied.
const STEPS_AHEAD: usize = 2048;

/// One sample from a [`ReplayBuffer`]. It shares no memory with the buffer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Drawn {
    /// The leaves of [`Self::batch`].
    pub leaves: Vec<Tensor>,
    /// Each step's serial number, as `int64`: how many steps were added before it.
    pub index: Tensor,
    /// Each step's importance weight, as `float32`. Without priorities it is 1.
    pub weight: Tensor,
    structure: Arc<Tree<()>>,
}

impl Drawn {
    /// The steps, nested like the specs, with the batch as the first axis.
    pub fn batch(&self) -> Tree<Tensor> {
        self.structure.unflatten(self.leaves.iter().cloned()).expect("a sample has a leaf for each output")
    }
}

/// The options of a [`Sampler`].
#[derive(Clone, Debug)]
#[must_use]
pub struct SamplerBuilder {
    buffer: ReplayBuffer,
    windows: Option<Windows>,
    padding: Option<Padding>,
    n_step: Option<NStep>,
}

impl SamplerBuilder {
    /// Returns some columns as windows around each sampled step, masked where the episode has no stored step.
    pub fn windows(self, windows: Windows) -> Self {
        Self { windows: Some(windows), ..self }
    }

    /// How the windows are filled and masked.
    pub fn pad(self, padding: impl Into<Padding>) -> Self {
        Self { padding: Some(padding.into()), ..self }
    }

    /// Returns n-step transitions.
    pub fn n_step(self, n_step: NStep) -> Self {
        Self { n_step: Some(n_step), ..self }
    }

    /// Validates every path and option.
    pub fn build(self) -> Result<Sampler> {
        let SharedRing { record, ends, .. } = &*self.buffer.0;
        let returns = self.n_step.map(|n_step| n_step.resolve(record, ends)).transpose()?;
        let windows = match (&self.windows, self.padding) {
            (Some(windows), padding) => FieldWindow::resolve(record, windows, &padding.unwrap_or_default())?,
            (None, Some(_)) => bail!(Value, "pad fills windows, so it needs windows"),
            (None, None) => Vec::new(),
        };
        // The sampled step is the first of the future, so `min_future` is at least 1.
        let anchors = self
            .windows
            .map(|windows| Anchors { min_future: windows.anchors.min_future.max(1), ..windows.anchors })
            .filter(|anchors| anchors.min_past > 0 || anchors.min_future > 1);
        let tree = outputs(record, returns.as_ref(), &windows)?;
        let (outputs, structure) = tree.flatten();
        let fixed_bytes = record.width + record.next_width + 4 * size_of::<i64>();
        let row_bytes = windows.iter().map(|window| window.row_bytes(record)).fold(fixed_bytes, usize::saturating_add);
        let outputs = outputs.into_iter().copied().collect();
        let structure = Arc::new(structure);
        Ok(Sampler { buffer: self.buffer, outputs, structure, returns, windows, anchors, row_bytes })
    }
}

/// Samples a [`ReplayBuffer`] with options that were validated once.
pub struct Sampler {
    buffer: ReplayBuffer,
    outputs: Vec<SampleArray>,
    structure: Arc<Tree<()>>,
    returns: Option<NStepFields>,
    windows: Vec<FieldWindow>,
    /// Which steps can be sampled. None means all of them.
    anchors: Option<Anchors>,
    row_bytes: usize,
}

impl ReplayBuffer {
    /// A sampler of this buffer's steps. With no options it returns them as they were added.
    pub fn sampler(&self) -> SamplerBuilder {
        SamplerBuilder { buffer: self.clone(), windows: None, padding: None, n_step: None }
    }
}

impl Sampler {
    /// The keys of each batch.
    #[doc(hidden)]
    pub fn structure(&self) -> &Tree<()> {
        &self.structure
    }

    /// The approximate memory needed to build one row of a batch.
    #[doc(hidden)]
    pub fn row_bytes(&self) -> usize {
        self.row_bytes
    }

    /// Samples `count` steps with replacement. With priorities, a step's weight is `(q / smallest q).powf(-beta)`.
    pub fn sample(&self, count: usize, beta: f64) -> Result<Drawn> {
        if count == 0 {
            bail!(Value, "expected a batch size of at least 1, found 0");
        }
        if count.saturating_mul(self.row_bytes) > MAX_BATCH_BYTES {
            bail!(Limit, "a sample of {count} rows of {} bytes exceeds the limit of 4 GiB a batch", self.row_bytes);
        }
        if !(0.0..f64::INFINITY).contains(&beta) {
            bail!(Value, "expected a beta of at least 0, such as 0.4, found {beta}");
        }
        self.buffer.with_ring(|ring| self.sample_ring(ring, count, beta))
    }

    fn sample_ring(&self, ring: &mut Ring, count: usize, beta: f64) -> Result<Drawn> {
        if ring.history.len() == 0 {
            bail!(Value, "the replay buffer is empty, so it cannot be sampled");
        }
        let slots = match &self.anchors {
            None => draw(ring, count),
            Some(anchors) => draw_anchors(ring, count, anchors)?,
        };
        self.prefetch(ring, &slots);
        let index = per_slot(&slots, |slot| ring.history.serial(slot) as i64)?;
        let weight = match &ring.priorities {
            None => per_slot(&slots, |_| 1f32)?,
            Some(priorities) => {
                let masses = priorities.masses();
                let smallest = priorities.smallest();
                per_slot(&slots, |slot| (smallest / masses[slot]).powf(beta) as f32)?
            }
        };
        Ok(Drawn { leaves: self.leaves(ring, &slots)?, index, weight, structure: self.structure.clone() })
    }

    fn prefetch(&self, ring: &Ring, slots: &[i64]) {
        let width = self.buffer.0.record.width;
        slots.iter().take(STEPS_AHEAD).for_each(|&slot| prefetch_row(&ring.records, slot as usize * width, width));
    }

    fn leaves(&self, ring: &Ring, slots: &[i64]) -> Result<Vec<Tensor>> {
        let record = &self.buffer.0.record;
        let (finals, mut discount) = match &self.returns {
            Some(returns) => {
                let (finals, discount) = returns.finals(ring, slots)?;
                self.prefetch(ring, &finals);
                (Some(finals), Some(discount))
            }
            None => (None, None),
        };
        let finals = finals.as_deref().unwrap_or(slots);
        let gather_window = |window: &FieldWindow| {
            // A window that replaces a column of the final step is centred on that step.
            let is_final = self.returns.as_ref().is_some_and(|returns| returns.last.contains(&window.field))
                && window.replaces_field(record);
            Ok(window.gather_window(record, ring, if is_final { finals } else { slots })?.map(Some))
        };
        let mut windows = self.windows.iter().map(gather_window).collect::<Result<Vec<_>>>()?;
        let mut leaves = Vec::with_capacity(self.outputs.len());
        for output in &self.outputs {
            leaves.push(match (*output, &self.returns) {
                (SampleArray::Drawn(field), _) => ring.read(record, &record.fields[field], slots)?,
                (SampleArray::Final(field), _) => ring.read(record, &record.fields[field], finals)?,
                (SampleArray::Sum(field), Some(returns)) => returns.sum(record, ring, &record.fields[field], slots)?,
                (SampleArray::Sum(_), None) => unreachable!("only n_step makes sums"),
                (SampleArray::Discount, _) => discount.take().expect("n_step makes one discount"),
                (SampleArray::Anchor, _) => per_slot(slots, |slot| ring.history.link(slot).position as i64)?,
                (SampleArray::Window { window, array }, _) => {
                    windows[window][array as usize].take().expect("each array has one key")
                }
            });
        }
        Ok(leaves)
    }
}

/// A tensor of one number for each slot.
fn per_slot<T: Element + ArrowNativeType>(slots: &[i64], value: impl Fn(usize) -> T) -> Result<Tensor> {
    let mut block = Block::recycled(slots.len() * size_of::<T>())?;
    typed_mut(&mut block).iter_mut().zip(slots).for_each(|(to, &slot)| *to = value(slot as usize));
    Tensor::from_block(T::DTYPE, [slots.len()], block)
}
