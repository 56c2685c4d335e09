//! What every format gives: one file's rows, in that file's own types.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Schema, SchemaRef};

use super::table::{Section, Statistics};
use crate::column::{Names, field_at, prune};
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
pub(crate) trait FileReader: Send + Sync {
    fn schema(&self) -> &SchemaRef;

    /// A part to use in its place, once it is known that only the `wanted` paths are read, or else all.
    fn narrowed(&self, _wanted: Option<&[Names]>) -> Result<Option<Arc<dyn FileReader>>> {
        Ok(None)
    }

    /// All the rows, in order, with the size of their `wanted` columns.
    fn sections(&self, wanted: &Schema) -> Vec<Section>;

    /// The same sections, where reading a little tells their sizes better than the metadata does.
    fn measure(&self, wanted: &Schema) -> Result<Measured> {
        Ok(Measured { sections: self.sections(wanted), is_guess: false })
    }

    /// How the measured size of one section is spread over its rows. None if it is even, or cannot be told.
    /// A remote file has an `limit`, as for [`Self::find_pages`].
    fn profile(
        &self,
        _section: usize,
        _wanted: &Schema,
        _allowance: Option<RequestLimit>,
    ) -> Result<Option<Vec<Section>>> {
        Ok(None)
    }

    /// Whether a few rows of a section cost about as much to read as all of it.
    fn is_read_in_bulk(&self) -> bool {
        false
    }

    /// Whether any row is read without its neighbours, so that there are no pages to spill.
    fn reads_single_rows(&self) -> bool {
        false
    }

    /// Whether passing over some dozens of rows costs less than decoding them.
    fn skips_quickly(&self) -> bool {
        false
    }

    /// The `rows` of one section, which are sorted, apart and not empty, with at least the `wanted`
    /// columns that the part has.
    fn read(&self, section: usize, rows: &[Range<usize>], wanted: &Schema, arena: &Arena) -> Result<Vec<RecordBatch>>;

    /// As [`Self::read`], but it leaves the dictionaries of text unexpanded even if its schema has none.
    fn read_encoded(
        &self,
        section: usize,
        rows: &[Range<usize>],
        wanted: &Schema,
        arena: &Arena,
    ) -> Result<Vec<RecordBatch>> {
        self.read(section, rows, wanted, arena)
    }

    /// For a remote file, how to [`Self::read`] those rows a few at a time, with downloads of about `bytes`. It makes no
    /// request, so it may not know until [`Self::find_pages`] has run.
    fn downloads(
        &self,
        _section: usize,
        _rows: &[Range<usize>],
        _wanted: &Schema,
        _bytes: u64,
    ) -> Result<Option<Vec<Download>>> {
        Ok(None)
    }

    /// Finds out where the rows of a section lie in a remote file. Each round trip asks for about `limit`.
    fn find_pages(&self, _section: usize, _wanted: &Schema, _allowance: RequestLimit) -> Result<()> {
        Ok(())
    }

    /// What is known of a scalar column in a section, without reading it.
    fn statistics(&self, _section: usize, _path: &[String]) -> Statistics {
        Statistics::default()
    }

    /// The lists of categories that it has for the column at `path`, if that is an ordered categorical.
    fn categories(&self, path: &[String]) -> Result<Vec<ArrayRef>> {
        in_dictionaries(self, path)
    }

    /// Appends the length of each row's list at `path`, and says whether it knows them without reading the lists.
    fn list_lengths(&self, _path: &[String], _lengths: &mut Vec<u32>) -> Result<bool> {
        Ok(false)
    }

    /// The position in the file of one of its rows, which differs if a table has deleted earlier rows.
    fn stored_row(&self, row: u64) -> u64 {
        row
    }

    /// A hash of the contents or of metadata that stands for them. Names and dates play no part.
    fn fingerprint(&self) -> u64;
}

/// Some rows of a section, and the ranges of the file that reading them asks for.
pub(crate) struct Download {
    pub rows: Vec<Range<usize>>,
    pub ranges: Vec<Range<u64>>,
}

impl Download {
    pub fn bytes(&self) -> u64 {
        self.ranges.iter().map(|range| range.end - range.start).sum()
    }
}

/// How much may be asked of a server at once.
#[derive(Clone, Copy)]
pub(crate) struct RequestLimit {
    pub bytes: u64,
    pub requests: usize,
}

impl RequestLimit {
    pub fn share(self, share: f64) -> Self {
        Self { bytes: (self.bytes as f64 * share) as u64, requests: (self.requests as f64 * share).ceil() as usize }
    }
}

/// The lists of a part whose arrays keep their dictionaries.
fn in_dictionaries(reader: &(impl FileReader + ?Sized), path: &[String]) -> Result<Vec<ArrayRef>> {
    let mut lists: Vec<ArrayRef> = Vec::new();
    if field_at(reader.schema().fields(), path).and_then(|field| field.dict_is_ordered()) != Some(true) {
        return Ok(lists);
    }
    let wanted = prune(reader.schema(), &[path.to_vec()]);
    for (index, section) in reader.sections(&Schema::empty()).into_iter().enumerate() {
        for chunk in reader.read(index, std::slice::from_ref(&(0..section.rows as usize)), &wanted, &Arena::new(0))? {
            let top = chunk.column_by_name(&path[0]);
            let leaf = path[1..].iter().fold(top, |parent, name| parent?.as_struct_opt()?.column_by_name(name));
            let values = leaf.and_then(|leaf| leaf.as_any_dictionary_opt()).map(|leaf| leaf.values());
            lists.extend(values.filter(|&values| lists.last() != Some(values)).cloned());
        }
    }
    Ok(lists)
}
