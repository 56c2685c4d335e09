//! The interface of value decoders.

use std::ops::Range;

use arrow::buffer::NullBuffer;
use arrow_array::ArrayRef;
use parquet::basic::Encoding;

use crate::error::Result;
use crate::source::formats::parquet::page::PageBody;

/// The part of a data page that follows its levels.
pub(super) struct ValuesPage<'b, 'p, 'a> {
    pub body: &'b mut PageBody<'p, 'a>,
    pub encoding: Encoding,
    /// The number of values, not counting nulls.
    pub count: usize,
    /// The runs of values to decode: at least one, in order, and none empty.
    pub wanted: &'b [Range<usize>],
}

/// A decoder for one kind of value.
pub(super) trait ValueDecoder {
    /// Called once, before the first page that needs it.
    fn set_dictionary(&mut self, count: usize, body: &mut PageBody) -> Result<()>;

    fn append(&mut self, page: ValuesPage) -> Result<()>;

    /// Returns an array with the values in its valid slots, or None if they overflow one array.
    fn finish(self: Box<Self>, slots: usize, nulls: Option<NullBuffer>) -> Result<Option<ArrayRef>>;
}
