//! The integration tests, linked as one binary.

mod buffers;
mod dataset;
mod decoders;
mod indexing;
mod kernels;
mod loader;
mod models;
mod preparation;
mod round_trips;
mod samples;
mod specs;
mod trees;
mod vectors;
