//! Fits steps on the training part, wherever they stand in the chain.
//!
//! A step after a split is fitted on [`Dataset::training`]: its input's own plan, with the training part in the place of
//! the held-out one. A step before a split is made again by the split, to be fitted on the rows of its input that reach
//! the training part.

mod reach;
mod refit;
mod twin;

pub(super) use reach::Reach;
pub(crate) use reach::{Training, Trim};
