//! The steps that select rows.

mod by_key;
mod filter;
mod head;
mod repeats;
mod split;
mod strata;
mod take;
mod weighted;

pub(crate) use filter::Filter;
pub(crate) use split::Split;
pub use split::SplitOptions;
pub(crate) use take::Take;
pub(crate) use weighted::Draw;
