//! A reader for each format. Each gives a file as a [`Part`](super::rows::part::Part).

pub(super) mod arrays;
mod coco;
pub(super) mod ipc;
mod media_files;
pub(super) mod member;
pub(super) mod metadata;
pub(super) mod moved;
mod npy_header;
pub(super) mod opening;
pub(super) mod packed;
pub(super) mod parquet;
pub(super) mod resident;
pub(super) mod sample;
mod shards;
pub(super) mod spill;
mod starts;
pub(super) mod stream;
pub(super) mod table;
pub(super) mod text;
pub(super) mod tokens;
pub(super) mod wrong_type;
