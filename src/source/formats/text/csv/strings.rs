//! Copies columns of cells into string arrays.

use std::ops::Range;

use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow_array::StringArray;

use super::rows::Rows;
use super::syntax::trimmed;
use crate::memory::{SHORT_BYTES, append_start};
use crate::source::formats::text::blocks::{BLOCK_BYTES, TextBlock};

/// The columns at `indices` as strings. Empty cells are null.
pub(super) fn string_arrays(rows: &Rows, block: &TextBlock, indices: &[usize], is_padded: bool) -> Vec<StringArray> {
    let mut builders: Vec<_> = indices.iter().map(|_| Builder::new(rows.len())).collect();
    for tile in rows.tiles() {
        for (builder, &index) in builders.iter_mut().zip(indices) {
            builder.reserve(tile.clone(), rows, index);
            if is_padded {
                let cells = tile.clone().map(|row| trimmed(rows.row(block, row).cell(index)));
                builder.extend(cells.map(|cell| (cell.as_bytes(), cell.len())));
            } else {
                builder.extend(tile.clone().map(|row| rows.bytes_from(block, row, index)));
            }
        }
    }
    builders.into_iter().map(Builder::finish).collect()
}

pub(super) fn string_array(rows: &Rows, block: &TextBlock, index: usize, is_padded: bool) -> StringArray {
    string_arrays(rows, block, &[index], is_padded).remove(0)
}

struct Builder {
    text: Vec<u8>,
    offsets: Vec<i32>,
}

impl Builder {
    fn new(rows: usize) -> Self {
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        Self { text: Vec::new(), offsets }
    }

    /// Estimates the column's size from its first tile, so that it seldom has to grow.
    fn reserve(&mut self, tile: Range<usize>, rows: &Rows, index: usize) {
        if tile.start == 0 {
            let bytes: usize = tile.clone().map(|row| rows.span(row, index).len()).sum();
            let expected = (bytes * rows.len() / tile.len()).min(bytes + BLOCK_BYTES);
            self.text.reserve_exact(expected + expected / 8 + SHORT_BYTES);
        }
    }

    /// Each cell is the first `len` of its bytes, and is a whole `str`.
    #[inline(always)]
    fn extend<'a>(&mut self, cells: impl Iterator<Item = (&'a [u8], usize)>) {
        // A local vector keeps its length in a register.
        let mut text = std::mem::take(&mut self.text);
        self.offsets.extend(cells.map(|(bytes, len)| {
            append_start(&mut text, bytes, len);
            text.len() as i32
        }));
        self.text = text;
    }

    fn finish(self) -> StringArray {
        let Self { mut text, offsets } = self;
        text.shrink_to_fit();
        let valid = BooleanBuffer::collect_bool(offsets.len() - 1, |row| offsets[row] < offsets[row + 1]);
        let nulls = Some(NullBuffer::new(valid)).filter(|nulls| nulls.null_count() > 0);
        // SAFETY: each value is a whole `str`, and there is a null bit for each.
        unsafe { StringArray::new_unchecked(OffsetBuffer::new(offsets.into()), text.into(), nulls) }
    }
}
