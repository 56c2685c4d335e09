//! The offsets and nulls of each list axis above a leaf, for every Arrow list type.

use std::ops::{Range, Sub};
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::ArrowNativeType;
use arrow_array::{Array, ArrayRef, GenericListViewArray, OffsetSizeTrait, RecordBatch};
use arrow_schema::DataType;

use crate::error::Result;
use crate::layout::Reading;
use crate::memory::prefetch;

/// A struct above the leaf that contains nulls.
#[derive(Clone)]
pub(in crate::collate) struct NullStructs {
    /// The struct's depth in the leaf's path.
    pub depth: usize,
    /// The number of axes above the struct.
    pub level: usize,
    pub nulls: NullBuffer,
}

/// One axis: for each item, a range of the next level's items.
#[derive(Clone, PartialEq)]
pub(in crate::collate) struct Level {
    pub(super) bounds: LevelOffsets,
    pub(super) nulls: Option<NullBuffer>,
    /// The first offset. A sliced list keeps its whole child array, but the view keeps only the slice's items.
    base: usize,
}

#[derive(Clone, PartialEq)]
pub(super) enum LevelOffsets {
    Small(ScalarBuffer<i32>),
    Large(ScalarBuffer<i64>),
    Fixed(usize),
    /// Lists with gaps between them, or that overlap.
    Ranges(Arc<[Range<usize>]>),
}

impl LevelOffsets {
    /// The length that all the lists share, if any. Vectors are often stored as plain lists, and then need no offsets.
    fn common_length(&self) -> Option<usize> {
        fn of<O: ArrowNativeType + Sub<Output = O>>(offsets: &[O]) -> Option<usize> {
            let length = *offsets.get(1)? - offsets[0];
            // No early exit within a block, so that the loop is vectorised.
            let is_even = |(starts, ends): (&[O], &[O])| {
                starts.iter().zip(ends).fold(true, |all, (&start, &end)| all & (end - start == length))
            };
            offsets.chunks(256).zip(offsets[1..].chunks(256)).all(is_even).then(|| length.as_usize())
        }
        match self {
            Self::Small(offsets) => of(offsets),
            Self::Large(offsets) => of(offsets),
            Self::Fixed(size) => Some(*size),
            Self::Ranges(_) => None,
        }
    }
}

impl Level {
    pub fn is_null(&self, item: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(item))
    }

    /// The items of one list. A null list has none.
    #[inline(always)]
    pub fn range(&self, item: usize) -> Range<usize> {
        let (start, end) = match &self.bounds {
            LevelOffsets::Small(offsets) => (offsets[item] as usize, offsets[item + 1] as usize),
            LevelOffsets::Large(offsets) => (offsets[item] as usize, offsets[item + 1] as usize),
            LevelOffsets::Fixed(size) => (item * size, (item + 1) * size),
            LevelOffsets::Ranges(ranges) => (ranges[item].start, ranges[item].end),
        };
        let end = if self.is_null(item) { start } else { end };
        start - self.base..end - self.base
    }

    pub fn set_ranges(&mut self, ranges: Arc<[Range<usize>]>) {
        self.bounds = LevelOffsets::Ranges(ranges);
        self.base = 0;
    }

    /// Whether each of these lists has `length` items, which directly follow the previous list's.
    #[inline(always)]
    pub fn all_have(&self, length: usize, mut lists: Range<usize>) -> bool {
        match self {
            Self { bounds: LevelOffsets::Fixed(size), nulls: None, .. } => *size == length || lists.is_empty(),
            Self { bounds: LevelOffsets::Ranges(_), .. } => false,
            _ => lists.all(|list| self.range(list).len() == length),
        }
    }

    #[inline(always)]
    pub fn prefetch(&self, item: usize) {
        match &self.bounds {
            LevelOffsets::Small(offsets) => prefetch(offsets.as_ptr().wrapping_add(item)),
            LevelOffsets::Large(offsets) => prefetch(offsets.as_ptr().wrapping_add(item)),
            LevelOffsets::Ranges(ranges) => prefetch(ranges.as_ptr().wrapping_add(item)),
            LevelOffsets::Fixed(_) => {}
        }
    }
}

/// Whether `cell` is nested in `item` of the first of `levels`.
pub(super) fn contains_cell(levels: &[Level], item: usize, cell: usize) -> bool {
    match levels {
        [] => item == cell,
        [last] => last.range(item).contains(&cell),
        [level, below @ ..] => level.range(item).any(|item| contains_cell(below, item, cell)),
    }
}

pub(super) fn some_null(nulls: Option<NullBuffer>) -> Option<NullBuffer> {
    nulls.filter(|nulls| nulls.null_count() > 0)
}

/// A column, unnested down to one leaf.
pub(super) struct Unnested {
    pub levels: Vec<Level>,
    pub leaf: ArrayRef,
    /// The nulls of the structs just above the leaf.
    pub inherited: Option<NullBuffer>,
    pub null_structs: Vec<NullStructs>,
}

pub(super) fn unnest(chunk: &RecordBatch, reading: &Reading) -> Result<Unnested> {
    let mut children = reading.leaf.children.iter().copied();
    let mut lists = reading.leaf.lists.iter();
    let mut child = || children.next().expect("a position for each struct");
    let mut levels = Vec::new();
    let mut array = chunk.column(child()).clone();
    let mut inherited = None;
    let mut null_structs = Vec::new();
    let mut depth = 0;
    loop {
        let nulls = some_null(NullBuffer::union(inherited.as_ref(), array.nulls()));
        let (bounds, items) = match array.data_type() {
            DataType::Struct(_) => {
                depth += 1;
                null_structs.extend(nulls.clone().map(|nulls| NullStructs { depth, level: levels.len(), nulls }));
                array = array.as_struct().column(child()).clone();
                inherited = nulls;
                continue;
            }
            DataType::Dictionary(_, values) => {
                array = cast(&array, &widened(values))?;
                continue;
            }
            DataType::RunEndEncoded(_, values) => {
                array = cast(&array, values.data_type())?;
                continue;
            }
            DataType::ListView(_) => ranges_of(array.as_list_view::<i32>()),
            DataType::LargeListView(_) => ranges_of(array.as_list_view::<i64>()),
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                (LevelOffsets::Small(list.offsets().inner().clone()), list.values().clone())
            }
            DataType::LargeList(_) => {
                let list = array.as_list::<i64>();
                (LevelOffsets::Large(list.offsets().inner().clone()), list.values().clone())
            }
            DataType::Map(..) => {
                let map = array.as_map();
                (LevelOffsets::Small(map.offsets().inner().clone()), Arc::new(map.entries().clone()) as _)
            }
            DataType::FixedSizeList(_, size) => {
                (LevelOffsets::Fixed(*size as usize), array.as_fixed_size_list().values().clone())
            }
            _ => return Ok(Unnested { levels, leaf: array, inherited, null_structs }),
        };
        let (base, end) = match &bounds {
            LevelOffsets::Small(offsets) => (offsets[0] as usize, offsets[array.len()] as usize),
            LevelOffsets::Large(offsets) => (offsets[0] as usize, offsets[array.len()] as usize),
            LevelOffsets::Fixed(size) => (0, size * array.len()),
            LevelOffsets::Ranges(_) => (0, items.len()),
        };
        array = items.slice(base, end - base);
        inherited = None;
        match lists.next().expect("an entry for each list") {
            None => levels.push(match bounds.common_length() {
                Some(size) => Level { bounds: LevelOffsets::Fixed(size), nulls, base: 0 },
                None => Level { bounds, nulls, base },
            }),
            // A tensor with no axes is one item, which inherits the list's nulls.
            Some(shape) if shape.is_empty() => inherited = nulls,
            Some(shape) => {
                let mut nulls = nulls;
                levels.extend(shape.iter().map(|&size| Level {
                    bounds: LevelOffsets::Fixed(size),
                    nulls: nulls.take(),
                    base: 0,
                }));
            }
        }
    }
}

/// The items of list views are not copied, since many lists may share them.
fn ranges_of<O: OffsetSizeTrait>(views: &GenericListViewArray<O>) -> (LevelOffsets, ArrayRef) {
    let range = |(start, len): (&O, &O)| start.as_usize()..start.as_usize() + len.as_usize();
    (LevelOffsets::Ranges(views.offsets().iter().zip(views.sizes()).map(range).collect()), views.values().clone())
}

/// The type that a dictionary's values are unpacked to, which cannot overflow its offsets.
fn widened(values: &DataType) -> DataType {
    match values {
        DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
        DataType::Binary | DataType::LargeBinary => DataType::BinaryView,
        other => other.clone(),
    }
}
