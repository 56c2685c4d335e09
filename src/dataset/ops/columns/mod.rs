//! The steps that keep the rows. Those that make columns of columns implement [`Step`], as a user's own may.

mod bound;
mod calendar;
#[cfg(feature = "text")]
mod chat;
mod compute;
mod declare;
mod encode;
mod join;
mod kept;
mod label;
mod map;
mod mark;
mod number;
mod read;
mod scale;
mod select;
mod stack;
mod step;
#[cfg(feature = "text")]
mod tokenize;

pub(crate) use bound::{BoundStep, Custom};
pub(crate) use calendar::Calendar;
pub use calendar::CalendarFeature;
#[cfg(feature = "text")]
pub use chat::{Chat, EmptyChats};
pub(crate) use compute::Compute;
pub(crate) use declare::Declare;
pub(crate) use encode::Encode;
pub(crate) use join::Join;
pub(crate) use label::Label;
pub use map::Map;
pub(crate) use map::MapNode;
pub(crate) use mark::Mark;
pub(crate) use number::{HIDDEN_ROW, Number, RowNumbers};
pub(crate) use read::Read;
pub(crate) use scale::{LinearScale, ScaleNode, Scaler};
pub use scale::{Scale, ScaleMethod};
pub(crate) use select::{Renaming, Select, picks};
pub(crate) use stack::Stack;
pub use step::Step;
#[cfg(feature = "text")]
pub use tokenize::Tokenize;
