//! The trait that CSV, JSON and plain text each implement.

use arrow_array::RecordBatch;
use arrow_schema::{Fields, SchemaRef};

use super::blocks::TextBlock;
use super::totals::Totals;
use crate::error::Result;
use crate::source::storage::listing::FoundFile;
use crate::warning::Warning;

/// A text file format.
pub(super) trait TextFormat: Sync {
    /// What the start of a file determines for all its blocks.
    type Header: Send + Sync;
    /// What type inference has collected from the rows so far.
    type TypeStats: Clone + Default + Send + Sync;
    /// A parsed block, shared by type inference and decoding.
    type Rows: Send + Sync;

    fn open(&self, file: &FoundFile) -> Result<(Self::Header, Blocks)>;

    fn rows(&self, header: &Self::Header, block: &TextBlock, file: usize) -> Result<Self::Rows>;

    fn infer(
        &self,
        header: &Self::Header,
        block: &TextBlock,
        rows: &Self::Rows,
        file: usize,
    ) -> Result<Self::TypeStats>;

    fn merge(&self, all: &mut Self::TypeStats, later: Self::TypeStats);

    /// Resolves the column types.
    fn fields(&self, stats: &mut Self::TypeStats, files: &[&FoundFile]) -> Result<Fields>;

    /// The choices besides the resolved types that affect decoded values, such as day-first dates.
    fn choices(&self, _stats: &Self::TypeStats) -> Vec<bool> {
        Vec::new()
    }

    /// The names of the columns whose numbers have a decimal comma.
    fn decimal_commas(&self, _stats: &Self::TypeStats) -> Vec<String> {
        Vec::new()
    }

    /// A detector for a row of totals, if files of this format may have one.
    fn totals(&self) -> Option<Totals> {
        None
    }

    /// Rejects files whose division into rows is ambiguous.
    fn check(&self, _stats: &Self::TypeStats, _files: &[&FoundFile]) -> Result<()> {
        Ok(())
    }

    fn warnings(&self, _stats: &Self::TypeStats, _files: &[&FoundFile]) -> Vec<Warning> {
        Vec::new()
    }

    /// The rows to fingerprint instead of the `decoded` ones, if they differ.
    fn as_written(
        &self,
        _header: &Self::Header,
        _block: &TextBlock,
        _stats: &Self::TypeStats,
        _decoded: &RecordBatch,
    ) -> Result<Option<RecordBatch>> {
        Ok(None)
    }

    fn decode(
        &self,
        header: &Self::Header,
        block: &TextBlock,
        rows: &Self::Rows,
        stats: &Self::TypeStats,
        schema: &SchemaRef,
    ) -> Result<RecordBatch>;
}

pub(super) type Blocks = Box<dyn Iterator<Item = Result<TextBlock>> + Send>;
