//! One leaf of one chunk as plain slices, with its parents' nulls pushed down.

mod level;
mod numbers;
mod text;

use std::ops::Range;

use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;

pub(super) use self::level::Level;
use self::level::{LevelOffsets, NullStructs, Unnested, contains_cell, some_null, unnest};
use self::numbers::{check_decimals_fit, nans, numbers};
use self::text::{TextArray, text};
use crate::error::Result;
use crate::layout::Reading;
use crate::spec::SpecType;
use crate::tensor::DType;

/// A row's chunk, and its index in that chunk.
#[derive(Clone, Copy)]
pub(super) struct ChunkLocation {
    pub chunk: usize,
    pub index: usize,
}

#[derive(Clone)]
pub(super) struct View {
    /// Numbers in the leaf's dtype. Empty for text.
    pub values: Buffer,
    /// One bit per cell, or per element if the reading is `by_element`. None if there are no nulls.
    pub nulls: Option<NullBuffer>,
    pub levels: Vec<Level>,
    pub text: Option<Box<TextArray>>,
    /// Outermost first.
    pub null_structs: Vec<NullStructs>,
}

impl View {
    pub fn new(chunk: &RecordBatch, reading: &Reading) -> Result<Self> {
        let Unnested { mut levels, leaf: array, inherited, null_structs } = unnest(chunk, reading)?;
        let mut nulls = NullBuffer::union(inherited.as_ref(), array.logical_nulls().as_ref());
        let mut inside = reading.cell_len();
        for level in levels.split_off(reading.depth) {
            nulls = NullBuffer::union(level.nulls.map(|outer| outer.expand(inside)).as_ref(), nulls.as_ref());
            if let LevelOffsets::Fixed(size) = level.bounds {
                inside = inside.checked_div(size).unwrap_or(0);
            }
        }
        let (values, text) = match reading.leaf.content {
            // Validate UTF-8 here, since gathered text is not validated again.
            SpecType::Text if !array.data_type().is_string() => {
                let strict = CastOptions { safe: false, ..CastOptions::default() };
                let strings = cast_with_options(&array, &DataType::LargeUtf8, &strict)?;
                (Buffer::default(), Some(Box::new(text(&strings)?)))
            }
            SpecType::Tensor(dtype) => {
                let values = numbers(&array, dtype)?;
                if dtype == DType::Int64 && array.data_type().is_decimal() {
                    check_decimals_fit(&array, nulls.as_ref(), chunk, reading)?;
                }
                if reading.mask_nan {
                    nulls = NullBuffer::union(nulls.as_ref(), nans(&values, dtype).as_ref());
                }
                (values, None)
            }
            _ => (Buffer::default(), Some(Box::new(text(&array)?))),
        };
        let nulls = some_null(nulls).map(|nulls| match reading.cell_len() {
            len if len > 1 && !reading.by_element => {
                let whole = |cell: usize| (cell * len..(cell + 1) * len).all(|element| nulls.is_valid(element));
                BooleanBuffer::collect_bool(nulls.len() / len, whole).into()
            }
            _ => nulls,
        });
        Ok(Self { values, nulls, levels, text, null_structs })
    }

    #[inline(always)]
    pub fn is_valid(&self, flag: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(flag))
    }

    /// The lists along `axis` of one row: the row itself for axis 0, and one for each feature for axis 1.
    pub fn lists(&self, row: usize, axis: usize, visit: &mut impl FnMut(Range<usize>)) {
        self.lists_below(0, row, axis, visit);
    }

    fn lists_below(&self, level: usize, item: usize, axis: usize, visit: &mut impl FnMut(Range<usize>)) {
        let range = self.levels[level].range(item);
        match level == axis {
            true => visit(range),
            false => range.for_each(|item| self.lists_below(level + 1, item, axis, visit)),
        }
    }

    /// The index, in a row's outermost list, of the item that contains `cell`.
    pub fn step_of(&self, row: usize, cell: usize) -> Option<usize> {
        let (outer, inner) = self.levels.split_first()?;
        let mut items = outer.range(row);
        if inner.is_empty() {
            return items.contains(&cell).then(|| cell - items.start);
        }
        items.position(|item| contains_cell(inner, item, cell))
    }

    /// The number of time steps of one row along `axis`.
    pub fn length(&self, row: usize, axis: usize) -> usize {
        let mut longest = 0;
        self.lists(row, axis, &mut |range| longest = range.len().max(longest));
        longest
    }
}
