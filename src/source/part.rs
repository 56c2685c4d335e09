//! What every format gives: one file's rows, in that file's own types.

use std::ops::Range;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Schema, SchemaRef};

use super::foreign::categories;
use super::table::{Section, Statistics};
use crate::error::Result;
use crate::memory::Arena;

pub(crate) struct Measured {
    pub sections: Vec<Section>,
    /// Whether each entry of some dictionary is taken to be used equally often.
    pub is_guess: bool,
}

/// One opened file, or one Arrow object in memory.
///
/// `wanted` names columns and fields, matched by name. Its types may be wider than the part's own, and
/// it may have columns that the part lacks. Errors need not name the file: the caller adds that.
pub(crate) trait Part: Send + Sync {
    fn schema(&self) -> &SchemaRef;

    /// All the rows, in order, with the size of their `wanted` columns.
    fn sections(&self, wanted: &Schema) -> Vec<Section>;

    /// The same sections, where reading a little tells their sizes better than the metadata does.
    fn measure(&self, wanted: &Schema) -> Result<Measured> {
        Ok(Measured { sections: self.sections(wanted), is_guess: false })
    }

    /// How the measured size of one section is spread over its rows. None if it is even, or cannot be told.
    fn profile(&self, _section: usize, _wanted: &Schema) -> Result<Option<Vec<Section>>> {
        Ok(None)
    }

    /// Whether a few rows of a section cost about as much to read as all of it.
    fn is_read_in_bulk(&self) -> bool {
        false
    }

    /// The `rows` of one section, which are sorted, apart and not empty, with at least the `wanted`
    /// columns that the part has.
    fn read(&self, section: usize, rows: &[Range<usize>], wanted: &Schema, arena: &Arena) -> Result<Vec<RecordBatch>>;

    /// What is known of a scalar column in a section, without reading it.
    fn statistics(&self, _section: usize, _path: &[String]) -> Statistics {
        Statistics::default()
    }

    /// The lists of categories that it has for the column at `path`, if that is an ordered categorical.
    fn categories(&self, path: &[String]) -> Result<Vec<ArrayRef>> {
        categories::in_dictionaries(self, path)
    }

    /// A hash of the contents or of metadata that stands for them. Names and dates play no part.
    fn fingerprint(&self) -> u64;
}
