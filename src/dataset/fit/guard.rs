//! Prevents a model from being tested or served with different fitted statistics than it was trained with.
//!
//! A loader with a holdout refits its steps on the visible time steps, and the dataset itself does not know of that
//! fit.

use std::sync::{Arc, OnceLock};

use super::Fitted;
use crate::column::Names;
use crate::error::{Result, error};

/// The value that a fitted step was first used with. The step's copies for other holdouts share it.
pub(crate) struct FitGuard<T>(OnceLock<Arc<OnceLock<T>>>);

impl<T> Default for FitGuard<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T: Clone + PartialEq> FitGuard<T> {
    fn first(&self) -> &Arc<OnceLock<T>> {
        self.0.get_or_init(Arc::default)
    }

    /// Shares the first use with `other`. This guard must not have been used yet.
    pub(in crate::dataset) fn share_with(&self, other: &Self) {
        let _ = self.0.set(other.first().clone());
    }

    /// Rejects `used` for the column at `path`, unless it equals the first use.
    pub(in crate::dataset) fn check(&self, used: &T, fitted: Fitted, path: &Names) -> Result<()> {
        if self.first().get_or_init(|| used.clone()) == used {
            return Ok(());
        }
        let (problem, shared) = match fitted {
            Fitted::Numbers => (
                "scale is fitted on what a loader's holdout leaves visible, and is already in use under another holdout, \
                 or none",
                "scale",
            ),
            Fitted::Codes => (
                "its vocabulary has different codes without the last time steps, which holdout hides and sample='last' \
                 tests on",
                "vocabulary",
            ),
        };
        let error = error!(
            Value,
            "{problem}; instead of holdout=N, split with split_time(last=N), whose parts share one {shared}, or test \
             and serve with the training loader's preparation, as loader.preparation(source)"
        );
        Err(error.in_column(path.join(".")))
    }
}
