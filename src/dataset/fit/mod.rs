//! Fits steps on the training set, whether they come before or after the split, so that nothing leaks from test data.
//!
//! A step after a split is fitted on [`Dataset::training`]: the nodes of its input, with the held-out split replaced by
//! the training split. A step before a split is rebuilt by the split, and fitted on the rows of its input that end up
//! in the training set.

mod guard;
mod lineage;
mod refit;
mod training_set;

pub(crate) use guard::FitGuard;
pub(super) use lineage::Lineage;
pub(crate) use lineage::{Training, Trim};

/// What is being fitted, which decides the training set when splits are nested.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fitted {
    /// Statistics, which are fitted on the training set of the last split.
    Numbers,
    /// Vocabularies, which are fitted on the training set of the first split, since its test set needs the same codes.
    Codes,
}
