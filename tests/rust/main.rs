//! The integration tests, linked as one binary.

mod buffers;
mod dataset;
mod decoders;
mod indexing;
mod kernels;
mod loader;
mod models;
mod preparation;
mod samples;
mod specs;
mod spellings;
mod trees;
mod vectors;
