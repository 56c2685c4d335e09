//! Image support in the command: flags, the contact sheet, and the column report.

mod flags;
mod overlay;
mod report;
mod sheet;

pub(super) use flags::ImageFlags;
pub(super) use report::ImageSizes;
pub(super) use sheet::grids;
