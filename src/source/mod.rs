//! Finds, opens and decodes files, and gives their rows as chunks of Arrow arrays.

mod blob;
mod parquet;
mod part;
mod table;

pub(crate) use table::{Section, Statistics, Table};
