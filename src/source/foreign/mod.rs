//! What other libraries mean by the columns and the metadata that they write.

mod hints;
mod meaning;
mod periods;
mod tensors;
mod translated;
mod vectors;

pub(crate) use self::hints::ColumnHints;
pub(in crate::source) use self::translated::translate;
