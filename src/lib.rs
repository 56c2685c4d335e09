#![doc = include_str!("../docs/rust.md")]
#![warn(missing_docs)]
// Some core code is only used by optional features. A build with all features still reports dead code.
#![cfg_attr(
    not(all(feature = "audio", feature = "cli", feature = "cloud", feature = "media", feature = "text")),
    allow(dead_code, unused_imports)
)]

mod as_text;
#[cfg(feature = "audio")]
mod audio;
mod buffer;
mod choice;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod collate;
mod column;
mod dataset;
mod decode;
mod error;
mod layout;
#[cfg(feature = "media")]
mod lerobot;
mod limits;
mod loader;
mod meaning;
#[cfg(feature = "media")]
mod media;
mod memory;
mod panics;
mod pickle;
mod plan;
mod preview;
mod random;
mod ranges;
mod samples;
mod source;
mod spec;
mod system;
mod tensor;
#[cfg(feature = "text")]
mod text;
mod time_text;
pub mod tree;
mod type_name;
mod versions;
mod warning;

#[cfg(feature = "audio")]
pub use audio::{Audio, AudioCrop, AudioFeatures};
pub use buffer::*;
pub use choice::parse_choice;
pub use collate::{Batch, Collate, TensorView, Values};
pub use column::ColumnPath;
pub use dataset::{
    AsOf, CalendarFeature, ColumnStats, Cut, Dataset, DatasetBuilder, Duplicates, Every, GroupBy, Inverted, Map,
    Preparation, Round, Scale, ScaleMethod, SplitOptions, Step, Vocabulary, Word, concat, mark_parts, mix, mix_by,
};
#[cfg(feature = "text")]
pub use dataset::{Chat, EmptyChats, Preferences, Tokenize};
pub use decode::{Cell, CellColumn, Cells, Damaged, Decoder, Outputs, Segment, Slot};
pub use error::{Error, ErrorKind, Result};
pub use layout::{Cast, Keep, Levels, Overflow, Pack, Pad, Padding, Sample, Side, Strategy, WindowScale, Windows};
pub use loader::*;
#[doc(hidden)]
pub use meaning::column_role;
#[doc(hidden)]
pub use memory::on_this_thread;
pub use panics::is_decoding;
#[doc(hidden)]
pub use pickle::{Pickle, PickledSource};
pub use plan::Tail;
pub use preview::Preview;
pub use samples::*;
pub use source::{
    CocoOptions, CsvOptions, Format, JsonOptions, Missing, SlicedArray, SortFiles, Source, TextOptions, TextRows,
    TokenOptions, WebDatasetOptions,
};
#[doc(hidden)]
pub use source::{IcebergPlan, IcebergRequest, set_iceberg_planner, without_secrets};
pub use spec::{Spec, SpecType};
pub use tensor::{DType, Element, Index, Scalar, Tensor};
#[doc(hidden)]
pub use tensor::{Mask, Selector, TensorBytes};
#[cfg(feature = "text")]
pub use text::*;
pub use warning::{Warning, WarningKind, print_warnings};
pub use {arrow_array, arrow_schema};
#[cfg(feature = "media")]
pub use {lerobot::*, media::*};
