//! The integration tests, linked as one binary.

mod buffers;
mod dataset;
mod decoders;
mod indexing;
mod loader;
mod preparation;
mod samples;
mod specs;
mod spellings;
mod trees;
mod vectors;
