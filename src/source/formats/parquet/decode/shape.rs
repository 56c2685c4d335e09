//! Turns levels into the offsets and validity of each field above a leaf, and of the leaf itself.

use std::ops::Range;

use arrow::array::NullBufferBuilder;
use arrow::buffer::NullBuffer;

use crate::error::Result;
use crate::memory::with_best_instructions;
use crate::source::formats::parquet::bits::{Mask, words_of};
use crate::source::formats::parquet::errors::damaged;
use crate::source::formats::parquet::leaf::{Layer, LeafColumn};
use crate::source::formats::parquet::page::Levels;

/// The levels of one page, as masks. A *slot* is a position in an Arrow array, null or not.
pub struct PageMasks {
    /// The entries that start a slot, for each depth of list nesting.
    slots: Vec<Mask>,
    /// The entries at which each layer is not null.
    defined: Vec<Mask>,
}

impl PageMasks {
    pub fn new(leaf: &LeafColumn, repetition: &Levels, definition: &Levels, entries: usize) -> Result<Self> {
        let mut slots = vec![repetition.below(1)];
        for (list, depth) in leaf.layers.iter().filter(|layer| layer.is_list).zip(1..) {
            let has_item = definition.at_least(list.defined + 1);
            if !has_item.is_all() && repetition.below(depth).not().and(has_item.clone().not()).count(0..entries) > 0 {
                return Err(damaged("a page's levels add an item to a list that has none"));
            }
            slots.push(repetition.below(depth + 1).and(has_item));
        }
        Ok(Self { slots, defined: leaf.layers.iter().map(|layer| definition.at_least(layer.defined)).collect() })
    }

    pub fn row_starts(&self) -> &Mask {
        &self.slots[0]
    }

    /// The entries that have a value in the page.
    pub fn values(&self) -> &Mask {
        &self.defined[self.defined.len() - 1]
    }
}

/// One field's array, without its children or values.
#[derive(PartialEq)]
pub struct Shape {
    pub len: usize,
    pub nulls: Option<NullBuffer>,
    /// Empty unless the field is a variable-size list.
    pub offsets: Vec<i32>,
}

/// Builds a [`Shape`] for each layer of a leaf.
pub struct Shapes<'a> {
    layers: &'a [Layer],
    built: Vec<(NullBufferBuilder, Vec<i32>)>,
}

impl<'a> Shapes<'a> {
    pub fn new(leaf: &'a LeafColumn, rows: usize) -> Self {
        // The row count comes from the footer and is not verified yet, so the allocation is capped.
        let capacity = rows.min(1 << 20) + 1;
        let start = |layer: &Layer| {
            (NullBufferBuilder::new(capacity), Vec::with_capacity(if layer.is_list { capacity } else { 0 }))
        };
        Self { layers: &leaf.layers, built: leaf.layers.iter().map(start).collect() }
    }

    /// Appends some entries of a page. There are fewer than 2^31 in total.
    pub fn append(&mut self, masks: &PageMasks, entries: Range<usize>) {
        let mut depth = 0;
        for (index, layer) in self.layers.iter().enumerate() {
            let slots = &masks.slots[depth];
            let defined = &masks.defined[index];
            let items_before = self.built.get(index + 1).map_or(0, |(child, _)| child.len());
            let (validity, offsets) = &mut self.built[index];
            if layer.is_list {
                depth += 1;
                append_offsets(offsets, slots, &masks.slots[depth], entries.clone(), items_before as i32);
            }
            append_validity(validity, slots, defined, entries.clone());
        }
    }

    /// Returns None if null fixed-size lists bring a layer to 2^31 slots.
    pub fn finish(self) -> Result<Option<Vec<Shape>>> {
        let mut shapes: Vec<Shape> = Vec::new();
        for (validity, offsets) in self.built {
            shapes.push(Shape {
                len: validity.len(),
                nulls: validity.build().filter(|nulls| nulls.null_count() > 0),
                offsets,
            });
        }
        // Parquet stores no items for a null list, but Arrow needs them for a fixed-size list.
        let mut stored: Option<NullBuffer> = None;
        for (index, layer) in self.layers.iter().enumerate() {
            let items = shapes.get(index + 1).map_or(0, |child| child.len);
            let shape = &mut shapes[index];
            shape.offsets.extend(layer.is_list.then_some(items as i32));
            if let Some(stored) = &stored {
                shape.spread(stored);
            }
            if let Some(size) = layer.fixed_size {
                if shape.len * size > i32::MAX as usize {
                    return Ok(None);
                }
                shape.check_size(size)?;
                shape.offsets = Vec::new();
                stored = shape.nulls.as_ref().map(|nulls| nulls.expand(size));
            } else if layer.is_list {
                stored = None;
            }
        }
        Ok(Some(shapes))
    }
}

impl Shape {
    /// Moves the slots to the valid positions of `stored`, and makes the other slots null.
    fn spread(&mut self, stored: &NullBuffer) {
        if !self.offsets.is_empty() {
            self.offsets = spread_offsets(&self.offsets, stored);
        }
        self.nulls = Some(match &self.nulls {
            None => stored.clone(),
            Some(nulls) => {
                let mut own = nulls.iter();
                stored.iter().map(|is_stored| is_stored && own.next() == Some(true)).collect()
            }
        });
        self.len = stored.len();
    }

    fn check_size(&self, size: usize) -> Result<()> {
        let expected = |slot| if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(slot)) { 0 } else { size };
        let lengths = self.offsets.windows(2).map(|ends| (ends[1] - ends[0]) as usize);
        match lengths.enumerate().find(|&(slot, len)| len != expected(slot)) {
            Some((_, len)) => Err(damaged(format_args!("a list has {len} items, and its type says {size}"))),
            None if self.offsets[0] != 0 => Err(damaged("a page's levels put an item in no list")),
            None => Ok(()),
        }
    }
}

/// Moves the lists to the `valid` positions, with empty lists in between.
pub fn spread_offsets<O: Copy>(offsets: &[O], valid: &NullBuffer) -> Vec<O> {
    let mut list = 0;
    let ends = valid.iter().map(|is_valid| {
        list += usize::from(is_valid);
        offsets[list]
    });
    std::iter::once(offsets[0]).chain(ends).collect()
}

/// Adds, for each slot among `entries`, the number of items before it.
fn append_offsets(offsets: &mut Vec<i32>, slots: &Mask, items: &Mask, entries: Range<usize>, before: i32) {
    let start = offsets.len();
    let count = slots.count(entries.clone());
    offsets.resize(start + count + 4, 0);
    let out = &mut offsets[start..];
    with_best_instructions(
        #[inline(always)]
        || match (slots, items) {
            (Mask::Some(slots), Mask::All) => write_offsets(out, |index| (slots[index], u64::MAX), entries, before),
            _ => write_offsets(out, |index| (slots.word(index), items.word(index)), entries, before),
        },
    );
    offsets.truncate(start + count);
}

#[inline(always)]
fn write_offsets(out: &mut [i32], words: impl Fn(usize) -> (u64, u64), entries: Range<usize>, mut before: i32) {
    let mut written = 0;
    for (index, within) in words_of(entries) {
        let (slots, items) = words(index);
        let mut slots = slots & within;
        let items = items & within;
        let end = written + slots.count_ones() as usize;
        // Always writing four at a time leaves fewer branches to predict.
        loop {
            for offset in &mut out[written..written + 4] {
                *offset = before + (items & !slots & slots.wrapping_sub(1)).count_ones() as i32;
                slots &= slots.wrapping_sub(1);
            }
            written += 4;
            if slots == 0 {
                break;
            }
        }
        (written, before) = (end, before + items.count_ones() as i32);
    }
}

/// Adds, for each slot among `entries`, whether it is defined.
fn append_validity(validity: &mut NullBufferBuilder, slots: &Mask, defined: &Mask, entries: Range<usize>) {
    if let Mask::All = defined {
        return validity.append_n_non_nulls(slots.count(entries));
    }
    with_best_instructions(
        #[inline(always)]
        || {
            let mut valid_run = 0;
            for (index, within) in words_of(entries) {
                let slots = slots.word(index) & within;
                let mut nulls = slots & !defined.word(index);
                let count = slots.count_ones() as usize;
                if nulls == 0 {
                    valid_run += count;
                    continue;
                }
                let mut null_slots = if slots == u64::MAX { std::mem::take(&mut nulls) } else { 0 };
                while nulls != 0 {
                    null_slots |= 1 << (slots & !nulls & (nulls - 1)).count_ones();
                    nulls &= nulls - 1;
                }
                if valid_run > 0 {
                    validity.append_n_non_nulls(std::mem::take(&mut valid_run));
                }
                validity.append_word(!null_slots, count);
            }
            validity.append_n_non_nulls(valid_run);
        },
    );
}
