//! The interface of every format: one file's rows, in that file's own types.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Schema, SchemaRef};

use super::table::{Section, Statistics};
use crate::column::{Names, field_at, prune};
use crate::error::Result;
use crate::memory::Arena;
use crate::source::schema::categories::{any_is_ordered, stored_categories};

pub(crate) struct Measured {
    pub sections: Vec<Section>,
    /// Whether the sizes assume that all entries of some dictionary are equally frequent.
    pub is_guess: bool,
}

/// Reads one opened file, or one in-memory Arrow object.
///
/// `wanted` selects columns and fields by name. Its types may be wider than the file's, and it may have columns that
/// the file lacks. Errors need not name the file: the caller adds that.
pub(crate) trait FileReader: Send + Sync {
    fn schema(&self) -> &SchemaRef;

    /// A replacement reader that is specialised to the `wanted` paths, or to all columns if there are none.
    fn narrowed(&self, _wanted: Option<&[Names]>) -> Result<Option<Arc<dyn FileReader>>> {
        Ok(None)
    }

    /// All sections in order, with the size of their `wanted` columns.
    fn sections(&self, wanted: &Schema) -> Vec<Section>;

    /// As [`Self::sections`], but may read a little of the file for more accurate sizes.
    fn measure(&self, wanted: &Schema) -> Result<Measured> {
        Ok(Measured { sections: self.sections(wanted), is_guess: false })
    }

    /// How the measured size of one section is distributed over its rows. None if it is even or unknown. A remote file
    /// gets a `limit`, as in [`Self::find_pages`].
    fn profile(&self, _section: usize, _wanted: &Schema, _limit: Option<RequestLimit>) -> Result<Option<Vec<Section>>> {
        Ok(None)
    }

    /// Whether reading a few rows of a section costs about as much as reading the whole section.
    fn is_read_in_bulk(&self) -> bool {
        false
    }

    /// Whether a row can be read without its neighbours, so that there are no pages to spill.
    fn reads_single_rows(&self) -> bool {
        false
    }

    /// Whether skipping a few dozen rows is cheaper than decoding them.
    fn skips_quickly(&self) -> bool {
        false
    }

    /// Reads the `rows` of one section, which are sorted, disjoint and not empty. The chunks have at least the `wanted`
    /// columns that the file has.
    fn read(&self, section: usize, rows: &[Range<usize>], wanted: &Schema, arena: &Arena) -> Result<Vec<RecordBatch>>;

    /// As [`Self::read`], but dictionary-encoded text may stay encoded, even if the schema has no dictionary.
    fn read_encoded(
        &self,
        section: usize,
        rows: &[Range<usize>],
        wanted: &Schema,
        arena: &Arena,
    ) -> Result<Vec<RecordBatch>> {
        self.read(section, rows, wanted, arena)
    }

    /// Splits a [`Self::read`] of a remote file into downloads of about `bytes` each. This makes no request, so it may
    /// return None until [`Self::find_pages`] has run.
    fn downloads(
        &self,
        _section: usize,
        _rows: &[Range<usize>],
        _wanted: &Schema,
        _bytes: u64,
    ) -> Result<Option<Vec<Download>>> {
        Ok(None)
    }

    /// Locates the rows of a section in a remote file. Each round trip requests about `limit`.
    fn find_pages(&self, _section: usize, _wanted: &Schema, _limit: RequestLimit) -> Result<()> {
        Ok(())
    }

    /// The statistics of a scalar column in a section, without reading its values.
    fn statistics(&self, _section: usize, _path: &[String]) -> Statistics {
        Statistics::default()
    }

    /// The file's category lists for the column at `path`, if it is an ordered categorical.
    fn categories(&self, path: &[String]) -> Result<Vec<ArrayRef>> {
        stored_categories(self.schema().fields(), path)?
            .map_or_else(|| in_dictionaries(self, path), |own| Ok(vec![own]))
    }

    /// Whether any column is an ordered categorical. This reads nothing.
    fn has_categories(&self) -> bool {
        any_is_ordered(self.schema().fields())
    }

    /// Appends the length of each row's list at `path`. Returns false if that would need reading the lists.
    fn list_lengths(&self, _path: &[String], _lengths: &mut Vec<u32>) -> Result<bool> {
        Ok(false)
    }

    /// The position in the file of one of its rows, which differs if a table has deleted earlier rows.
    fn stored_row(&self, row: u64) -> u64 {
        row
    }

    /// A hash of the contents, or of metadata that identifies them. It ignores names and modification times.
    fn fingerprint(&self) -> u64;
}

/// Some rows of a section, and the byte ranges that are needed to read them.
pub(crate) struct Download {
    pub rows: Vec<Range<usize>>,
    pub ranges: Vec<Range<u64>>,
}

impl Download {
    pub fn bytes(&self) -> u64 {
        self.ranges.iter().map(|range| range.end - range.start).sum()
    }
}

/// The most that may be requested from a server at once.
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

/// The category lists of a reader that returns dictionary arrays.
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
