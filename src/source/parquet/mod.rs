//! Reads Parquet files.

mod footer;
mod schema;
mod source;
mod statistics;
mod thrift;

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
use parquet::file::metadata::ParquetMetaData;

use self::footer::Footer;
use self::schema::{Columns, leaf_columns};
use self::source::Source;
use super::blob::Blob;
use super::part::Part;
use super::table::{Section, Statistics};
use crate::error::{Error, Result, catch_panic, error};
use crate::limits::MAX_DEPTH;
use crate::memory::Arena;

/// A Parquet file whose footer has been read. Its sections are the row groups that have rows.
pub(crate) struct ParquetFile {
    blob: Arc<dyn Blob>,
    metadata: Arc<ParquetMetaData>,
    columns: Columns,
    groups: Vec<usize>,
    fingerprint: u64,
}

impl ParquetFile {
    pub(crate) fn open(blob: Arc<dyn Blob>) -> Result<Self> {
        let footer = Footer::read(&Source::open(&*blob)?, blob.size())?;
        let columns = Columns::new(&footer)?;
        let metadata = Arc::new(footer.metadata);
        let groups = (0..metadata.num_row_groups()).filter(|&index| metadata.row_group(index).num_rows() > 0).collect();
        Ok(Self { blob, metadata, columns, groups, fingerprint: footer.hash })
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

    fn read(&self, section: usize, rows: &[Range<usize>], wanted: &Schema, _: &Arena) -> Result<Vec<RecordBatch>> {
        use parquet::arrow::ProjectionMask;
        use parquet::arrow::arrow_reader::*;
        let bytes = bytes::Bytes::from(Source::open(&*self.blob)?.read(0..self.blob.size())?);
        catch_panic(|| {
            let options = ArrowReaderOptions::new().with_schema(self.columns.schema.clone());
            let metadata = ArrowReaderMetadata::try_new(self.metadata.clone(), options).map_err(damaged)?;
            let mask = ProjectionMask::leaves(metadata.parquet_schema(), leaf_columns(&self.columns.project(wanted)));
            let total = self.metadata.row_group(self.groups[section]).num_rows() as usize;
            let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, metadata)
                .with_row_groups(vec![self.groups[section]])
                .with_projection(mask)
                .with_row_selection(RowSelection::from_consecutive_ranges(rows.iter().cloned(), total))
                .with_batch_size(total);
            reader.build().map_err(damaged)?.map(|batch| batch.map_err(damaged)).collect()
        })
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

fn too_deep() -> Error {
    error!(Limit, "lists and structs are nested more than {MAX_DEPTH} deep, which is the limit")
}

/// `len` zeros, where a file chooses `len`.
fn zeroed<T: Clone + Default>(len: usize) -> Result<Vec<T>> {
    let mut zeros = Vec::new();
    zeros.try_reserve_exact(len).map_err(|_| error!(Memory, "memory for {len} values cannot be allocated"))?;
    zeros.resize(len, T::default());
    Ok(zeros)
}
