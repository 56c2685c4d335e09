//! The steps that make one dataset of others, a file for each verb.
//!
//! Those that make columns of columns implement [`Step`], as a user's own may. The keywords of a
//! [`crate::DatasetBuilder`] are steps too, in a fixed order.

mod apply;
mod calendar;
mod chain;
#[cfg(feature = "text")]
mod chat;
mod concat;
mod declare;
mod encode;
mod extend;
mod filter;
mod group;
mod join;
mod kept;
mod map;
mod mix;
mod number;
mod regular;
mod scale;
mod select;
mod split;
mod split_time;
mod stack;
mod step;
mod strata;
mod take;
#[cfg(feature = "text")]
mod tokenize;
mod weighted;

pub use calendar::CalendarFeature;
#[cfg(feature = "text")]
pub use chat::{Chat, EmptyChats};
pub use concat::{concat, mark_parts};
pub(super) use group::GroupOptions;
pub use map::Map;
pub(super) use mix::Mix;
pub use mix::mix;
pub use regular::Duplicates;
pub use scale::{Scale, ScaleMethod};
pub(super) use select::picks;
pub use split_time::Cut;
pub use step::Step;
#[cfg(feature = "text")]
pub use tokenize::Tokenize;
