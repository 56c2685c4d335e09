//! Reads Parquet files.
//!
//! ```text
//! footer, schema ─▶ group ─▶ page ─────────▶ decode ─────────▶ assemble
//!                   which    headers, levels  offsets, validity  lists and structs
//!                   pages    and bytes        and values         of the leaves
//! ```

mod assemble;
mod bits;
mod decode;
mod footer;
mod group;
mod page;
mod schema;
mod source;
mod statistics;
#[cfg(test)]
mod tests;
mod thrift;

use std::fmt::Display;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
use parquet::file::metadata::ParquetMetaData;

use self::footer::Footer;
use self::group::{GroupReader, PageTables};
use self::schema::{Columns, leaf_columns};
use self::source::Source;
use super::blob::Blob;
use super::part::Part;
use super::table::{Section, Statistics};
use crate::error::{Error, Result, error};
use crate::limits::MAX_DEPTH;
use crate::memory::Arena;

/// A Parquet file whose footer has been read. Its sections are the row groups that have rows.
pub(crate) struct ParquetFile {
    blob: Arc<dyn Blob>,
    metadata: ParquetMetaData,
    columns: Columns,
    groups: Vec<usize>,
    /// For each section, made when a part of it is first read.
    page_tables: Vec<PageTables>,
    fingerprint: u64,
}

impl ParquetFile {
    pub(crate) fn open(blob: Arc<dyn Blob>) -> Result<Self> {
        let footer = Footer::read(&Source::open(&*blob)?)?;
        let columns = Columns::new(&footer)?;
        let metadata = footer.metadata;
        let groups: Vec<_> =
            (0..metadata.num_row_groups()).filter(|&index| metadata.row_group(index).num_rows() > 0).collect();
        let page_tables = groups.iter().map(|_| PageTables::default()).collect();
        Ok(Self { blob, metadata, columns, groups, page_tables, fingerprint: footer.hash })
    }
}

impl Part for ParquetFile {
    fn schema(&self) -> &SchemaRef {
        &self.columns.schema
    }

    fn sections(&self, wanted: &Schema) -> Vec<Section> {
        let columns = leaf_columns(&self.columns.project(wanted));
        let groups = self.groups.iter().map(|&index| self.metadata.row_group(index));
        groups
            .map(|group| Section { rows: group.num_rows() as u64, bytes: self.columns.decoded_bytes(group, &columns) })
            .collect()
    }

    fn read(&self, section: usize, rows: &[Range<usize>], wanted: &Schema, arena: &Arena) -> Result<Vec<RecordBatch>> {
        let source = Source::open(&*self.blob)?;
        let group = self.metadata.row_group(self.groups[section]);
        GroupReader::new(&source, &self.columns, group, &self.page_tables[section], wanted)?.read(rows, arena)
    }

    fn statistics(&self, section: usize, path: &[String]) -> Statistics {
        let leaf = self.columns.scalar(path);
        leaf.and_then(|leaf| statistics::statistics(&self.metadata, self.groups[section], leaf)).unwrap_or_default()
    }

    fn fingerprint(&self) -> u64 {
        self.fingerprint
    }
}

fn damaged(cause: impl Display) -> Error {
    error!(Damaged, "the file is damaged: {cause}")
}

#[cold]
fn too_short() -> Error {
    damaged("a page ends before its values do")
}

fn too_deep() -> Error {
    error!(Limit, "lists and structs are nested more than {MAX_DEPTH} deep, which is the limit")
}

/// The value in `cell`. Nothing waits while another thread makes it, as that thread may be lost in a `fork`.
fn keep<T>(cell: &OnceLock<T>, make: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let made = make();
        cell.get_or_init(|| made)
    })
}

/// `len` zeros, where a file chooses `len`.
fn zeroed<T: Clone + Default>(len: usize) -> Result<Vec<T>> {
    let mut zeros = Vec::new();
    zeros.try_reserve_exact(len).map_err(|_| error!(Memory, "memory for {len} values cannot be allocated"))?;
    zeros.resize(len, T::default());
    Ok(zeros)
}
