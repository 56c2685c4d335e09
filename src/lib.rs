#![doc = include_str!("../docs/rust.md")]
#![warn(missing_docs)]

mod buffer;
mod column;
mod dataset;
mod error;
mod limits;
mod memory;
mod random;
mod source;
mod spec;
mod tensor;
pub mod tree;

pub use buffer::*;
pub use column::ColumnPath;
pub use dataset::*;
pub use error::{Error, ErrorKind, Result};
pub use source::*;
pub use spec::*;
pub use tensor::*;
