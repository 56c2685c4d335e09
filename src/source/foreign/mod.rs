//! Converts the columns and metadata that other libraries write into plain Arrow.

mod hints;
mod meaning;
mod periods;
mod tensors;
mod translated;
mod vectors;

pub(crate) use self::hints::ColumnHints;
pub(in crate::source) use self::translated::translate;
