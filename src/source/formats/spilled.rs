//! An in-memory table that was spilled to a file because it is too large to copy.

use std::ops::Range;

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};

use super::in_memory::{InMemoryTable, wanted_columns};
use super::ipc::IpcFile;
use super::starts::Starts;
use crate::error::Result;
use crate::memory::Arena;
use crate::source::rows::reader::FileReader;
use crate::source::rows::table::Section;

/// Has the same sections as an [`InMemoryTable`] of the same rows, and so produces the same batches.
pub(in crate::source) struct SpilledTable {
    file: IpcFile,
    /// The first row of each of the file's own sections.
    starts: Starts,
    /// The sections with no columns, and with each column alone.
    sections: Vec<Section>,
    columns: Vec<Vec<Section>>,
}

impl SpilledTable {
    /// A reader equivalent to `table` that reads from `file`, which has the same rows and fingerprint.
    pub fn new(table: &InMemoryTable, file: IpcFile) -> Self {
        let starts = Starts::new(file.sections(&Schema::empty()).iter().map(|section| section.rows as usize));
        let columns = (0..table.schema().fields().len()).map(|column| table.sections_of(&[column])).collect();
        Self { file, starts, sections: table.sections_of(&[]), columns }
    }
}

impl FileReader for SpilledTable {
    fn schema(&self) -> &SchemaRef {
        self.file.schema()
    }

    fn sections(&self, wanted: &Schema) -> Vec<Section> {
        let mut sections = self.sections.clone();
        for column in wanted_columns(self.schema(), wanted) {
            sections.iter_mut().zip(&self.columns[column]).for_each(|(section, own)| section.bytes += own.bytes);
        }
        sections
    }

    fn read(&self, section: usize, rows: &[Range<usize>], wanted: &Schema, arena: &Arena) -> Result<Vec<RecordBatch>> {
        self.starts.read(section, rows, |stored, rows| self.file.read(stored, rows, wanted, arena))
    }

    fn fingerprint(&self) -> u64 {
        self.file.fingerprint()
    }
}
