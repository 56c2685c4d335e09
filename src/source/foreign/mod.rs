//! What other libraries mean by the columns and the metadata that they write.

mod advice;

pub(crate) use self::advice::Advice;
