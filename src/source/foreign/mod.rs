//! What other libraries mean by the columns and the metadata that they write.

mod advice;
pub(super) mod categories;
mod meaning;
mod periods;
mod pickle;
mod tensors;
mod translated;
mod vectors;

pub(crate) use self::advice::Advice;
pub(super) use self::pickle::unpickled_shape;
pub(super) use self::translated::translate;
