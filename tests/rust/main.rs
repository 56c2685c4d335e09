//! The integration tests, linked as one binary.

mod buffers;
mod dataset;
mod formats;
mod indexing;
mod loader;
mod parquet_files;
mod samples;
mod specs;
mod trees;
mod vectors;
