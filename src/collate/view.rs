//! One leaf of one chunk as plain slices, with its parents' nulls pushed down.

use std::ops::{Range, Sub};
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{ArrowNativeType, Date32Type, Decimal128Type};
use arrow::util::display::array_value_to_string;
use arrow_array::{
    Array, ArrayRef, BinaryViewArray, GenericBinaryArray, GenericListViewArray, LargeBinaryArray, OffsetSizeTrait,
    RecordBatch,
};
use arrow_schema::DataType;

use crate::error::{Result, error};
use crate::layout::Reading;
use crate::memory::{Block, prefetch, typed, written};
use crate::spec::SpecType;
use crate::tensor::DType;

/// A row as a chunk and a position in it.
#[derive(Clone, Copy)]
pub(super) struct ChunkPlace {
    pub chunk: usize,
    pub index: usize,
}

#[derive(Clone)]
pub(super) struct View {
    /// Numbers in the leaf's dtype. Empty for text.
    pub values: Buffer,
    /// For each cell, or for each element if the reading says so. None if there is no null.
    pub nulls: Option<NullBuffer>,
    pub levels: Vec<Level>,
    pub text: Option<Box<TextArray>>,
    /// Outermost first.
    pub null_structs: Vec<NullStructs>,
}

/// A struct above the leaf that is null somewhere.
#[derive(Clone)]
pub(super) struct NullStructs {
    /// How many names of the leaf's path lead to it, and how many axes lie above it.
    pub names: usize,
    pub level: usize,
    pub nulls: NullBuffer,
}

/// One axis: for each item, a range of the next level's items.
#[derive(Clone, PartialEq)]
pub(super) struct Level {
    bounds: LevelOffsets,
    nulls: Option<NullBuffer>,
    /// The first offset. A sliced list keeps its whole child, and the view keeps only its own part.
    base: usize,
}

#[derive(Clone, PartialEq)]
enum LevelOffsets {
    Small(ScalarBuffer<i32>),
    Large(ScalarBuffer<i64>),
    Fixed(usize),
    /// Lists with gaps between them, or that overlap.
    Ranges(Arc<[Range<usize>]>),
}

#[derive(Clone)]
pub(super) enum TextArray {
    Small(arrow_array::BinaryArray),
    Large(LargeBinaryArray),
    Views(BinaryViewArray),
}

impl LevelOffsets {
    /// Vectors are often stored as plain lists, whose offsets then need never be looked at.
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

impl TextArray {
    /// Asks for what tells where an item is.
    pub fn prefetch(&self, item: usize) {
        match self {
            Self::Small(array) => prefetch(array.offsets().as_ptr().wrapping_add(item)),
            Self::Large(array) => prefetch(array.offsets().as_ptr().wrapping_add(item)),
            Self::Views(array) => prefetch(array.views().as_ptr().wrapping_add(item)),
        }
    }

    #[inline]
    pub fn get(&self, item: usize) -> &[u8] {
        match self {
            Self::Small(array) => array.value(item),
            Self::Large(array) => array.value(item),
            Self::Views(array) => array.value(item),
        }
    }

    /// The bytes from an item on, and how many of them are its own.
    #[inline(always)]
    pub fn bytes_from(&self, item: usize) -> (&[u8], usize) {
        fn of<O: OffsetSizeTrait>(array: &GenericBinaryArray<O>, item: usize) -> (&[u8], usize) {
            let start = array.offsets()[item].as_usize();
            (&array.value_data()[start..], array.offsets()[item + 1].as_usize() - start)
        }
        match self {
            Self::Small(array) => of(array, item),
            Self::Large(array) => of(array, item),
            Self::Views(array) => (array.value(item), array.value(item).len()),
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

    /// Whether each of these lists has `length` items.
    #[inline(always)]
    pub fn all_have(&self, length: usize, mut lists: Range<usize>) -> bool {
        match self {
            Self { bounds: LevelOffsets::Fixed(size), nulls: None, .. } => *size == length || lists.is_empty(),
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

impl View {
    pub fn new(chunk: &RecordBatch, reading: &Reading) -> Result<Self> {
        let mut null_structs = Vec::new();
        let (mut levels, array, inherited) = descend(chunk, reading, &mut null_structs)?;
        let mut nulls = NullBuffer::union(inherited.as_ref(), array.logical_nulls().as_ref());
        let mut inside = reading.cell_len();
        for level in levels.split_off(reading.depth) {
            nulls = NullBuffer::union(level.nulls.map(|outer| outer.expand(inside)).as_ref(), nulls.as_ref());
            if let LevelOffsets::Fixed(size) = level.bounds {
                inside = inside.checked_div(size).unwrap_or(0);
            }
        }
        let (values, text) = match reading.leaf.content {
            // Gathered text is not checked again.
            SpecType::Text if !array.data_type().is_string() => {
                let refusing = CastOptions { safe: false, ..CastOptions::default() };
                let strings = cast_with_options(&array, &DataType::LargeUtf8, &refusing)?;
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

    /// The position in a row's outermost list of the item that `cell` lies in.
    pub fn step_of(&self, row: usize, cell: usize) -> Option<usize> {
        let (outer, inner) = self.levels.split_first()?;
        outer.range(row).position(|item| holds(inner, item, cell))
    }

    /// The time steps of one row along `axis`.
    pub fn length(&self, row: usize, axis: usize) -> usize {
        let mut longest = 0;
        self.lists(row, axis, &mut |range| longest = range.len().max(longest));
        longest
    }
}

/// Whether `cell` lies below an item of the first of `levels`.
fn holds(levels: &[Level], item: usize, cell: usize) -> bool {
    match levels {
        [] => item == cell,
        [last] => last.range(item).contains(&cell),
        [level, below @ ..] => level.range(item).any(|item| holds(below, item, cell)),
    }
}

fn check_decimals_fit(
    decimals: &ArrayRef,
    nulls: Option<&NullBuffer>,
    chunk: &RecordBatch,
    reading: &Reading,
) -> Result<()> {
    let integers = cast(decimals, &DataType::Int64)?;
    if integers.null_count() == decimals.null_count() {
        return Ok(());
    }
    let is_lost = |cell: &usize| integers.is_null(*cell) && nulls.is_none_or(|nulls| nulls.is_valid(*cell));
    let Some(cell) = (0..decimals.len()).find(is_lost) else { return Ok(()) };
    let found = array_value_to_string(decimals, cell)?;
    let path = reading.leaf.path();
    let shape: String =
        reading.leaf.dims().iter().map(|size| size.map_or("None,".into(), |size| format!("{size},"))).collect();
    let dtype = if found.parse::<u64>().is_ok() { "uint64" } else { "float64" };
    let error = error!(
        Value,
        "expected a whole decimal that fits int64, found {found}: spec={{'{path}': Spec(({shape}), '{dtype}')}} reads it as that"
    );
    let (levels, ..) = descend(chunk, reading, &mut Vec::new())?;
    Err(match (0..chunk.num_rows()).find(|&row| holds(&levels, row, cell)) {
        Some(row) => error.at_row(row as u64),
        None => error,
    })
}

fn some_null(nulls: Option<NullBuffer>) -> Option<NullBuffer> {
    nulls.filter(|nulls| nulls.null_count() > 0)
}

/// Every axis, the array at the bottom, and the nulls of the structs just above it.
fn descend(
    chunk: &RecordBatch,
    reading: &Reading,
    null_structs: &mut Vec<NullStructs>,
) -> Result<(Vec<Level>, ArrayRef, Option<NullBuffer>)> {
    let mut children = reading.leaf.children.iter().copied();
    let mut lists = reading.leaf.lists.iter();
    let mut child = || children.next().expect("a position for each struct");
    let mut levels = Vec::new();
    let mut array = chunk.column(child()).clone();
    let mut inherited = None;
    let mut names = 0;
    loop {
        let nulls = some_null(NullBuffer::union(inherited.as_ref(), array.nulls()));
        let (bounds, items) = match array.data_type() {
            DataType::Struct(_) => {
                names += 1;
                null_structs.extend(nulls.clone().map(|nulls| NullStructs { names, level: levels.len(), nulls }));
                (array, inherited) = (array.as_struct().column(child()).clone(), nulls);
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
            _ => return Ok((levels, array, inherited)),
        };
        let (base, end) = match &bounds {
            LevelOffsets::Small(offsets) => (offsets[0] as usize, offsets[array.len()] as usize),
            LevelOffsets::Large(offsets) => (offsets[0] as usize, offsets[array.len()] as usize),
            LevelOffsets::Fixed(size) => (0, size * array.len()),
            LevelOffsets::Ranges(_) => (0, items.len()),
        };
        (array, inherited) = (items.slice(base, end - base), None);
        match lists.next().expect("an entry for each list") {
            None => levels.push(match bounds.common_length() {
                Some(size) => Level { bounds: LevelOffsets::Fixed(size), nulls, base: 0 },
                None => Level { bounds, nulls, base },
            }),
            // A tensor with no axes is one item, which takes the list's nulls.
            Some(shape) if shape.is_empty() => inherited = nulls,
            Some(shape) => {
                let mut nulls = nulls;
                levels.extend(shape.iter().map(|&size| Level {
                    bounds: LevelOffsets::Fixed(size),
                    nulls: nulls.take(),
                    base,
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

fn numbers(array: &ArrayRef, dtype: DType) -> Result<Buffer> {
    let stored = match array.data_type() {
        DataType::Null => return Ok(Block::zeroed(array.len() * dtype.width())?.freeze()),
        DataType::Boolean => {
            let mut bytes = Block::recycled(array.len().next_multiple_of(8))?;
            for (eight, &bits) in bytes.as_chunks_mut().0.iter_mut().zip(array.as_boolean().values().sliced().iter()) {
                *eight = std::array::from_fn::<_, 8, _>(|bit| bits >> bit & 1);
            }
            return Ok(bytes.freeze().slice_with_length(0, array.len()));
        }
        DataType::Date32 => {
            return Ok(array.as_primitive::<Date32Type>().values().iter().map(|&day| i64::from(day)).collect());
        }
        DataType::Time32(_) => cast(&cast(array, &DataType::Int32)?, &DataType::Int64)?,
        &DataType::Decimal128(_, scale)
            if dtype == DType::Float64
                && let Some(floats) = small_decimals(array.as_primitive::<Decimal128Type>().values(), scale)? =>
        {
            return Ok(floats);
        }
        decimal if decimal.is_decimal() => cast(array, &dtype.storage())?,
        _ => array.clone(),
    };
    let data = stored.to_data();
    Ok(data.buffers()[0].slice_with_length(data.offset() * dtype.width(), data.len() * dtype.width()))
}

/// Decimals as floats, if one division rounds each correctly. Arrow's cast calls a function for each.
fn small_decimals(values: &[i128], scale: i8) -> Result<Option<Buffer>> {
    const EXACT: i128 = 1 << f64::MANTISSA_DIGITS;
    let divisor = 10f64.powi(scale.into());
    let mut are_exact = (0..=22).contains(&scale);
    let floats = written(values.len(), |floats: &mut [f64]| {
        for (float, value) in floats.iter_mut().zip(values) {
            are_exact &= (1 - EXACT..EXACT).contains(value);
            *float = *value as i64 as f64 / divisor;
        }
    })?;
    Ok(are_exact.then(|| floats.into_inner()))
}

fn text(array: &ArrayRef) -> Result<TextArray> {
    Ok(match array.data_type() {
        DataType::Utf8 | DataType::Binary => TextArray::Small(cast(array, &DataType::Binary)?.as_binary().clone()),
        DataType::Utf8View | DataType::BinaryView => {
            TextArray::Views(cast(array, &DataType::BinaryView)?.as_binary_view().clone())
        }
        _ => TextArray::Large(cast(array, &DataType::LargeBinary)?.as_binary().clone()),
    })
}

/// The NaNs as nulls, if there is one.
fn nans(values: &[u8], dtype: DType) -> Option<NullBuffer> {
    fn find<T: Copy>(values: &[T], is_nan: impl Fn(T) -> bool) -> Option<NullBuffer> {
        // No early exit within a block, so that the loop is vectorised.
        let any = values.chunks(1024).any(|block| block.iter().fold(false, |any, &value| any | is_nan(value)));
        any.then(|| BooleanBuffer::collect_bool(values.len(), |at| !is_nan(values[at])).into())
    }
    match dtype {
        DType::Float16 => find(typed(values), half::f16::is_nan),
        DType::Float32 => find(typed(values), f32::is_nan),
        DType::Float64 => find(typed(values), f64::is_nan),
        _ => None,
    }
}
