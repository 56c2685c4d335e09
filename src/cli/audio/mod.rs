//! The command's part in audio: the flags of an `Audio`, spectrograms for a contact sheet, and a report on a column.

mod report;

pub(super) use report::Clips;
