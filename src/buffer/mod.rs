//! Nested arrays that are written in place, and a replay buffer for reinforcement learning.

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
