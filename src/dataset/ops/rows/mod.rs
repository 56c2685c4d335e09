//! The steps that choose rows.

mod filter;
mod repeats;
mod split;
mod strata;
mod take;
mod weighted;

pub(crate) use filter::{Filter, Filtering};
pub(crate) use split::Split;
pub(crate) use take::Take;
pub(crate) use weighted::Draw;
