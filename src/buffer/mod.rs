//! Nested arrays that are written in place, and a ring of steps for reinforcement learning.

mod columns;
mod fork;
mod indexing;
mod minibatches;
mod replay;
mod table;

pub use columns::Buffer;
pub use fork::ForkGuard;
pub use minibatches::MinibatchOrder;
pub use replay::{Drawn, NStep, ReplayBuffer, ReplayBuilder, Sampler, SamplerBuilder};

use crate::error::Error;
use crate::tree::Path;

/// Names a leaf's path in an error, unless the leaf is the whole tree.
fn at_path(error: Error, path: &Path) -> Error {
    if path.steps().is_empty() { error } else { error.in_column(path.dotted()) }
}
