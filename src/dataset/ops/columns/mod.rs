//! The steps that keep the rows. Those that compute columns from columns implement [`Step`], as a user-defined step
//! does.

mod bound;
mod cached;
mod calendar;
mod cell_syntax;
#[cfg(feature = "text")]
mod chat;
#[cfg(feature = "text")]
mod chat_context;
mod compute;
mod declare;
mod encode;
mod join;
mod label;
mod map;
mod mark;
mod number;
#[cfg(feature = "text")]
mod preferences;
mod read;
mod scale;
mod select;
mod stack;
mod step;
#[cfg(feature = "text")]
mod text_step;
#[cfg(feature = "text")]
mod tokenize;
#[cfg(feature = "text")]
mod tokenize_rows;

pub(crate) use bound::{BoundStep, Custom};
pub(crate) use calendar::Calendar;
pub use calendar::CalendarFeature;
pub(in crate::dataset) use cell_syntax::CellSyntax;
#[cfg(feature = "text")]
pub use chat::{Chat, EmptyChats};
pub(crate) use compute::Compute;
pub(crate) use declare::Declare;
pub(crate) use encode::Encode;
pub use join::AsOf;
pub(crate) use join::Join;
pub(crate) use label::Label;
pub use map::Map;
pub(crate) use map::MapNode;
pub(crate) use mark::Mark;
pub(crate) use number::{HIDDEN_ROW, Number, RowNumbers};
#[cfg(feature = "text")]
pub use preferences::Preferences;
pub(crate) use read::Read;
pub(crate) use scale::{LinearScale, ScaleNode, Scaler};
pub use scale::{Scale, ScaleMethod};
pub(crate) use select::{Renaming, Select, picks};
pub(crate) use stack::Stack;
pub use step::Step;
#[cfg(feature = "text")]
pub use tokenize::Tokenize;
