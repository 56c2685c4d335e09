//! Reads Python's nested values as the core's, for samples, specs and the columns of a dict.

mod cells;
mod read;
mod torch;

pub use read::{SampleReader, column_name};
pub use torch::Torch;
