//! The steps over several datasets.

mod chain;
mod concat;
mod mix;

pub(crate) use concat::Concat;
pub use concat::{concat, mark_parts};
pub(crate) use mix::Mix;
pub use mix::{mix, mix_by};
