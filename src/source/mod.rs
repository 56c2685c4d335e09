//! Finds, opens and decodes files, and gives their rows as chunks of Arrow arrays.

mod blob;
mod cache;
mod conform;
mod digest;
mod files;
mod find;
mod foreign;
mod format;
mod hive;
mod home;
mod input;
mod ipc;
mod local;
mod open;
mod options;
mod parallel;
mod parquet;
mod part;
mod remote;
mod resident;
mod schema;
mod size;
mod sizing;
mod spill;
#[cfg(feature = "cloud")]
mod store;
mod stream;
mod table;
mod text;
mod widen;

pub use format::{CsvOptions, Format};
pub use input::Source;
pub use options::{Missing, SortFiles};

pub(crate) use blob::{Access, Blob};
pub(crate) use cache::Cache;
pub(crate) use conform::{conform, conform_array};
pub(crate) use files::Files;
pub(crate) use home::{Home, Root};
pub(crate) use open::open;
pub(crate) use options::OpenOptions;
pub(crate) use schema::{check, normalize, unreadable};
pub(crate) use size::{array_bytes, decoded_bytes, fixed_bytes};
pub(crate) use sizing::{Sizing, added, sampled_ratio, total_bytes};
pub(crate) use spill::Spill;
pub(crate) use table::{Section, Statistics, Table};
pub(crate) use widen::{Conflict, widen_fields};
