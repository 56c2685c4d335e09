//! Copies Arrow data out of another library's memory, which may be a NumPy array's or a mapped file's.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::Display;
use std::ops::Range;

use arrow::array::ArrayData;
use arrow::buffer::NullBuffer;
use arrow_array::{Array, RecordBatch, RecordBatchOptions, make_array};
use arrow_schema::DataType;

use super::{Arena, ArenaBytes, Original, copy_array, copy_bits};
use crate::error::{Error, Result, error};

const COPIED_BYTES: usize = 256 << 10;

/// A validated copy of `batch`, which no other code can write to.
pub(crate) fn detached(batch: &RecordBatch) -> Result<RecordBatch> {
    Ok(all_detached(std::slice::from_ref(batch), &Arena::new(0))?.remove(0))
}

/// [`detached`] for each batch. A dictionary that several batches share is copied once.
pub(crate) fn all_detached(batches: &[RecordBatch], arena: &Arena) -> Result<Vec<RecordBatch>> {
    let dictionaries = Dictionaries::default();
    let copy_batch = |batch: &RecordBatch| {
        let mut columns = Vec::new();
        for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let original = Foreign { data: &column.to_data(), dictionaries: &dictionaries };
            let copy = copy_array(&original, 0..column.len(), None, arena);
            columns.push(make_array(copy.map_err(|error| error.in_column(field.name()))?));
        }
        let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(batch.schema(), columns, &rows)?)
    };
    batches.iter().map(copy_batch).collect()
}

/// Each dictionary and its copy, by the address and the number of its values.
type Dictionaries = RefCell<HashMap<(Option<*const u8>, usize), (ArrayData, ArrayData)>>;

struct Foreign<'a> {
    data: &'a ArrayData,
    dictionaries: &'a Dictionaries,
}

fn copy_of(bytes: &[u8], range: Range<usize>, arena: &Arena) -> Result<ArenaBytes> {
    let bytes = if range.is_empty() { Some(&[][..]) } else { bytes.get(range) };
    let bytes = bytes.ok_or_else(|| Foreign::invalid("a buffer is too short"))?;
    let mut allocation = arena.take(bytes.len())?;
    // One large copy would bypass the CPU cache, where the kernel has just zeroed each page.
    allocation.chunks_mut(COPIED_BYTES).zip(bytes.chunks(COPIED_BYTES)).for_each(|(to, from)| to.copy_from_slice(from));
    Ok(allocation)
}

impl Original for Foreign<'_> {
    fn data_type(&self) -> &DataType {
        self.data.data_type()
    }

    fn rows(&self) -> Range<usize> {
        self.data.offset()..self.data.offset() + self.data.len()
    }

    fn nulls(&self, rows: Range<usize>, arena: &Arena) -> Result<Option<NullBuffer>> {
        let Some(nulls) = self.data.nulls() else { return Ok(None) };
        let first = nulls.offset() + rows.start - self.data.offset();
        Ok(Some(copy_bits(first..first + rows.len(), |range| copy_of(nulls.validity(), range, arena))?.into()))
    }

    fn buffers(&self) -> usize {
        self.data.buffers().len()
    }

    fn bytes(&self, buffer: usize, range: Range<usize>, arena: &Arena) -> Result<ArenaBytes> {
        copy_of(&self.data.buffers()[buffer], range, arena)
    }

    fn child(&self, index: usize) -> Self {
        Self { data: &self.data.child_data()[index], ..*self }
    }

    fn dictionary(&self) -> Result<ArrayData> {
        let values = self.child(0);
        let key = (values.data.buffers().first().map(|buffer| buffer.as_ptr()), values.data.len());
        if let Some((_, copy)) = self.dictionaries.borrow().get(&key).filter(|(seen, _)| seen.ptr_eq(values.data)) {
            return Ok(copy.clone());
        }
        let copy = copy_array(&values, 0..values.data.len(), None, &Arena::new(0))?;
        self.dictionaries.borrow_mut().insert(key, (values.data.clone(), copy.clone()));
        Ok(copy)
    }

    fn invalid(cause: impl Display) -> Error {
        error!(Value, "the Arrow array is not valid: {cause}")
    }
}
