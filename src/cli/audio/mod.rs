//! Audio support in the command: flags, spectrograms for the contact sheet, and the column report.

mod flags;
mod report;
mod sheet;

pub(super) use flags::AudioFlags;
pub(super) use report::Clips;
pub(super) use sheet::grids;
