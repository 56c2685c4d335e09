//! A reader for each format. Each opens a file as a [`FileReader`](super::rows::reader::FileReader).

pub(super) mod arrays;
mod coco;
pub(super) mod compression;
pub(super) mod context;
pub(super) mod fragment;
pub(super) mod in_memory;
pub(super) mod ipc;
mod media_files;
pub(super) mod metadata;
mod npy_header;
pub(super) mod parquet;
pub(super) mod sample;
mod shards;
pub(super) mod spill;
pub(super) mod spilled;
mod starts;
pub(super) mod stream;
pub(super) mod table;
pub(super) mod text;
pub(super) mod tokens;
pub(super) mod wrong_type;
