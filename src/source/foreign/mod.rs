//! Converts the columns and metadata that other libraries write into plain Arrow.

mod converted;
mod hints;
mod logical_type;
mod periods;
mod tensors;
mod vectors;

pub(in crate::source) use self::converted::translate;
pub(crate) use self::hints::ColumnHints;
