//! The command's part in audio: the flags of an `Audio`, spectrograms for a contact sheet, and a report on a column.

mod flags;
mod report;
mod sheet;

pub(super) use flags::AudioFlags;
pub(super) use report::Clips;
pub(super) use sheet::grids;
