//! Converts nested Python values to the core's values, for samples, specs and the columns of a dict.

mod cells;
mod read;
mod torch;

pub use read::{SampleReader, column_name};
pub use torch::Torch;
