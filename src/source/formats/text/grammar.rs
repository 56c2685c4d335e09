//! What each format of text does in its own way.

use arrow_array::RecordBatch;
use arrow_schema::{Fields, SchemaRef};

use super::blocks::TextBlock;
use super::totals::Totals;
use crate::error::Result;
use crate::source::storage::listing::FoundFile;
use crate::warning::Warning;

/// A format of text.
pub(super) trait Grammar: Sync {
    /// What the start of a file says of all its blocks.
    type Header: Send + Sync;
    /// What the rows seen so far allow each column to be.
    type Survey: Clone + Default + Send + Sync;
    /// What both surveying and decoding need to know of a block.
    type Rows: Send + Sync;

    fn open(&self, file: &FoundFile) -> Result<(Self::Header, Blocks)>;

    fn rows(&self, header: &Self::Header, block: &TextBlock, file: usize) -> Result<Self::Rows>;

    fn survey(&self, header: &Self::Header, block: &TextBlock, rows: &Self::Rows, file: usize) -> Result<Self::Survey>;

    fn merge(&self, all: &mut Self::Survey, later: Self::Survey);

    /// Settles the types.
    fn fields(&self, survey: &mut Self::Survey, files: &[&FoundFile]) -> Result<Fields>;

    /// What decides the decoded values beside the types, once those are settled.
    fn readings(&self, _survey: &Self::Survey) -> Vec<bool> {
        Vec::new()
    }

    /// What looks for a row of totals, if files of this format may have one.
    fn totals(&self) -> Option<Totals> {
        None
    }

    /// Refuses files in which it is in doubt what the rows are.
    fn check(&self, _survey: &Self::Survey, _files: &[&FoundFile]) -> Result<()> {
        Ok(())
    }

    fn warnings(&self, _survey: &Self::Survey, _files: &[&FoundFile]) -> Vec<Warning> {
        Vec::new()
    }

    /// What a fingerprint is made of in place of the `decoded` rows, if that is something else.
    fn as_written(
        &self,
        _header: &Self::Header,
        _block: &TextBlock,
        _survey: &Self::Survey,
        _decoded: &RecordBatch,
    ) -> Result<Option<RecordBatch>> {
        Ok(None)
    }

    fn decode(
        &self,
        header: &Self::Header,
        block: &TextBlock,
        rows: &Self::Rows,
        survey: &Self::Survey,
        schema: &SchemaRef,
    ) -> Result<RecordBatch>;
}

pub(super) type Blocks = Box<dyn Iterator<Item = Result<TextBlock>> + Send>;
