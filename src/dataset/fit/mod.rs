//! Fits steps on the training part, wherever they stand in the chain.
//!
//! A step after a split is fitted on [`Dataset::training`]: its input's own plan, with the training part in the place of
//! the held-out one. A step before a split is made again by the split, to be fitted on the rows of its input that reach
//! the training part.

mod guard;
mod lineage;
mod refit;
mod training_set;

pub(crate) use guard::FitGuard;
pub(super) use lineage::Lineage;
pub(crate) use lineage::{Training, Trim};

/// What is fitted, which decides what the training part is where that has been split again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fitted {
    /// On the training part of the last split.
    Numbers,
    /// On that of the first, since its test part must have the codes that training has.
    Codes,
}
