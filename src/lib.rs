#![doc = include_str!("../docs/rust.md")]
#![warn(missing_docs)]

mod buffer;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod collate;
mod column;
mod dataset;
mod error;
mod layout;
mod limits;
mod loader;
mod memory;
mod plan;
mod random;
mod samples;
mod source;
mod spec;
mod tensor;
pub mod tree;

pub use buffer::{Buffer, Drawn, NStep, ReplayBuffer, ReplayBuilder, Sampler, SamplerBuilder};
pub use collate::{Batch, Collate, TensorView, Values};
pub use column::ColumnPath;
pub use dataset::{ColumnStats, Dataset, DatasetBuilder, Vocabulary, Word, mix};
pub use error::{Error, ErrorKind, Result};
pub use layout::{Cast, Keep, Levels, Overflow, Pack, Pad, Padding, Sample, Side, Strategy, Windows};
pub use loader::{Epoch, Loader, LoaderBuilder, Memory, State, Stats};
pub use plan::Tail;
pub use samples::{SampleValue, Stack, default_dtype, pad_to_size};
pub use source::{CsvOptions, Format, Source};
pub use spec::{Spec, SpecType};
pub use tensor::{DType, Element, Index, Scalar, Tensor};
pub use {arrow_array, arrow_schema};
