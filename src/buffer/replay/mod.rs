//! A ring buffer of validated steps, which is sampled uniformly or by priority.

mod batches;
mod conventions;
mod draw;
mod episodes;
mod float_pages;
mod handle;
mod history;
mod load;
mod n_step;
mod next_values;
mod offline;
mod outputs;
mod priorities;
mod record;
mod ring;
mod sampler;
mod saved;
mod windows;

pub use handle::{ReplayBuffer, ReplayBuilder};
pub use n_step::NStep;
pub use sampler::{Drawn, Sampler, SamplerBuilder};
