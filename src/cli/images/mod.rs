//! The command's part in pictures: the flags of an `Image`, a contact sheet, and a report on a column.

mod flags;
mod overlay;
mod report;
mod sheet;

pub(super) use flags::ImageFlags;
pub(super) use report::ImageSizes;
pub(super) use sheet::grids;
