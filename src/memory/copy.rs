//! Copies a range of an Arrow array's rows from a file or from foreign memory, and validates the copy.
//!
//! Only the copy is trusted, so a later change to the original cannot change a value or redirect a read.

use std::collections::HashMap;
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayData, ByteView, MAX_INLINE_VIEW_LEN};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_array::OffsetSizeTrait;
use arrow_schema::{DataType, FieldRef, UnionMode};

use super::{Arena, ArenaBytes, typed, typed_mut};
use crate::column::item_field;
use crate::error::{Error, Result};
use crate::panics::catch_decoder_panic;

/// An unvalidated array in Arrow's layout.
pub(crate) trait Original: Sized {
    fn data_type(&self) -> &DataType;

    /// The positions of the array's rows in its buffers.
    fn rows(&self) -> Range<usize>;

    /// The nulls among `rows`, which are positions in the array's buffers.
    fn nulls(&self, rows: Range<usize>, arena: &Arena) -> Result<Option<NullBuffer>>;

    /// The number of buffers, not counting the validity bitmap.
    fn buffers(&self) -> usize;

    /// A copy of a byte range of a buffer, or an error if the buffer is too short.
    fn bytes(&self, buffer: usize, range: Range<usize>, arena: &Arena) -> Result<ArenaBytes>;

    fn child(&self, index: usize) -> Self;

    /// The validated values of the array's dictionary.
    fn dictionary(&self) -> Result<ArrayData>;

    /// The error for an array that breaks a rule of the format.
    fn invalid(cause: impl Display) -> Error;
}

/// Copies `rows` of `array`. For a struct, it copies only the fields in `wanted`, or all fields if that is None.
pub(crate) fn copy_array<A: Original>(
    array: &A,
    rows: Range<usize>,
    wanted: Option<&DataType>,
    arena: &Arena,
) -> Result<ArrayData> {
    if rows.start > rows.end || rows.end > array.rows().len() {
        return Err(A::invalid("an array is shorter than its parent says"));
    }
    let rows = array.rows().start + rows.start..array.rows().start + rows.end;
    let copy = Copying { array, rows: rows.clone(), arena };
    let wanted_item = wanted.and_then(item_field).map(|item| item.data_type());
    let mut data_type = array.data_type().clone();
    let mut buffers = Vec::new();
    let mut children = Vec::new();
    let mut offset = 0;
    match &mut data_type {
        DataType::Null => {}
        DataType::Boolean => {
            let bits = copy_bits(rows.clone(), |range| array.bytes(0, range, arena))?;
            buffers.push(bits.sliced());
        }
        DataType::FixedSizeBinary(width) => buffers.push(copy.values(0, *width as usize)?),
        DataType::Utf8 | DataType::Binary => buffers = copy.text::<i32>()?,
        DataType::LargeUtf8 | DataType::LargeBinary => buffers = copy.text::<i64>()?,
        DataType::Utf8View | DataType::BinaryView => buffers = copy.views()?,
        DataType::List(item) => (buffers, children) = copy.list::<i32>(item, wanted_item)?,
        DataType::LargeList(item) => (buffers, children) = copy.list::<i64>(item, wanted_item)?,
        DataType::Map(entries, _) => (buffers, children) = copy.list::<i32>(entries, None)?,
        DataType::FixedSizeList(item, size) => {
            children.push(copy.child(0, item, scaled::<A>(&rows, *size as usize)?, wanted_item)?);
        }
        DataType::ListView(_) => (buffers, children) = (vec![copy.values(0, 4)?, copy.values(1, 4)?], copy.whole(1)?),
        DataType::LargeListView(_) => {
            (buffers, children) = (vec![copy.values(0, 8)?, copy.values(1, 8)?], copy.whole(1)?);
        }
        DataType::Struct(fields) => {
            let wanted: Option<HashMap<_, _>> = match wanted {
                Some(DataType::Struct(wanted)) => {
                    Some(wanted.iter().map(|one| (one.name(), one.data_type())).collect())
                }
                _ => None,
            };
            let mut kept = Vec::new();
            for (index, mut field) in fields.iter().cloned().enumerate() {
                let below = wanted.as_ref().map(|wanted| wanted.get(field.name()).copied());
                if below != Some(None) {
                    children.push(copy.child(index, &mut field, rows.clone(), below.flatten())?);
                    kept.push(field);
                }
            }
            *fields = kept.into();
        }
        DataType::Dictionary(key, _) => {
            buffers.push(copy.values(0, key.primitive_width().unwrap_or(0))?);
            children.push(array.dictionary()?);
        }
        DataType::RunEndEncoded(..) => (offset, children) = (rows.start, copy.whole(2)?),
        DataType::Union(fields, UnionMode::Dense) => {
            (buffers, children) = (vec![copy.values(0, 1)?, copy.values(1, 4)?], copy.whole(fields.len())?);
        }
        DataType::Union(fields, UnionMode::Sparse) => {
            buffers.push(copy.values(0, 1)?);
            let child = |index| copy_array(&array.child(index), rows.clone(), None, arena);
            children = (0..fields.len()).map(child).collect::<Result<_>>()?;
        }
        number => buffers.push(copy.values(0, number.primitive_width().unwrap_or(0))?),
    }
    let is_text = match data_type {
        DataType::Utf8 => is_valid_text(typed::<i32>(&buffers[0]), &buffers[1]),
        DataType::LargeUtf8 => is_valid_text(typed::<i64>(&buffers[0]), &buffers[1]),
        _ => false,
    };
    let builder = ArrayData::builder(data_type).len(rows.len()).offset(offset).nulls(array.nulls(rows, arena)?);
    // SAFETY: text has one more offset than rows, ascending from 0 to its length, and a validity bit for each row.
    let builder = unsafe { builder.skip_validation(is_text) };
    catch_decoder_panic(|| builder.buffers(buffers).child_data(children).build().map_err(A::invalid))
}

/// Whether `bytes` are UTF-8, and `offsets` are on character boundaries. Arrow's own check does not use SIMD.
pub(crate) fn is_valid_text<O: OffsetSizeTrait>(offsets: &[O], bytes: &[u8]) -> bool {
    simdutf8::basic::from_utf8(bytes).is_ok_and(|text| offsets.iter().all(|at| text.is_char_boundary(at.as_usize())))
}

/// Copies the bits at `rows` of a buffer. `bytes` copies a byte range of that buffer.
pub(crate) fn copy_bits(
    rows: Range<usize>,
    bytes: impl FnOnce(Range<usize>) -> Result<ArenaBytes>,
) -> Result<BooleanBuffer> {
    let bits = frozen(bytes(rows.start / 8..rows.end.div_ceil(8))?);
    Ok(BooleanBuffer::new(bits, rows.start % 8, rows.len()))
}

fn frozen(allocation: ArenaBytes) -> Buffer {
    let len = allocation.len();
    allocation.freeze(len)
}

fn scaled<A: Original>(rows: &Range<usize>, by: usize) -> Result<Range<usize>> {
    let end = rows.end.checked_mul(by).ok_or_else(|| A::invalid("an array is too long"))?;
    Ok(rows.start * by..end)
}

/// One array's rows being copied.
struct Copying<'a, A> {
    array: &'a A,
    rows: Range<usize>,
    arena: &'a Arena,
}

impl<A: Original> Copying<'_, A> {
    fn values(&self, buffer: usize, width: usize) -> Result<Buffer> {
        self.array.bytes(buffer, scaled::<A>(&self.rows, width)?, self.arena).map(frozen)
    }

    /// The rows' offsets, counted from 0, and the items that they span.
    fn offsets<O: OffsetSizeTrait>(&self) -> Result<(Buffer, Range<usize>)> {
        // An array with no rows may have no offsets.
        if self.rows.is_empty() {
            return Ok((Buffer::from_vec(vec![O::default()]), 0..0));
        }
        let range = scaled::<A>(&(self.rows.start..self.rows.end + 1), size_of::<O>())?;
        let mut allocation = self.array.bytes(0, range, self.arena)?;
        let offsets = typed_mut::<O>(&mut allocation);
        let first = offsets[0];
        let last = offsets[self.rows.len()];
        if first < O::default() || !offsets.is_sorted() {
            return Err(A::invalid("its offsets are not ascending"));
        }
        offsets.iter_mut().for_each(|offset| *offset = *offset - first);
        Ok((frozen(allocation), first.as_usize()..last.as_usize()))
    }

    fn text<O: OffsetSizeTrait>(&self) -> Result<Vec<Buffer>> {
        let (offsets, bytes) = self.offsets::<O>()?;
        Ok(vec![offsets, frozen(self.array.bytes(1, bytes, self.arena)?)])
    }

    /// The views, and the span of each data buffer that they point into.
    fn views(&self) -> Result<Vec<Buffer>> {
        // Views become plain strings later, so they must not take up the arena.
        let scratch = Arena::new(0);
        let is_long = |view: u128| view as u32 > MAX_INLINE_VIEW_LEN;
        let mut views = self.array.bytes(0, scaled::<A>(&self.rows, size_of::<u128>())?, &scratch)?;
        let mut spans: Vec<Option<Range<usize>>> = vec![None; self.array.buffers().saturating_sub(1)];
        for view in typed::<u128>(&views).iter().filter(|&&view| is_long(view)).map(|&view| ByteView::from(view)) {
            let span = spans.get_mut(view.buffer_index as usize).ok_or_else(|| A::invalid("a view has no buffer"))?;
            let start = view.offset as usize;
            let end = view.offset as usize + view.length as usize;
            *span = Some(span.take().map_or(start..end, |span| span.start.min(start)..span.end.max(end)));
        }
        let spans: Vec<Range<usize>> = spans.into_iter().map(Option::unwrap_or_default).collect();
        for view in typed_mut::<u128>(&mut views).iter_mut().filter(|view| is_long(**view)) {
            let old = ByteView::from(*view);
            *view = old.with_offset(old.offset - spans[old.buffer_index as usize].start as u32).as_u128();
        }
        let text = spans.into_iter().zip(1..).map(|(span, buffer)| self.array.bytes(buffer, span, &scratch));
        std::iter::once(Ok(views)).chain(text).map(|allocation| allocation.map(frozen)).collect()
    }

    fn list<O: OffsetSizeTrait>(
        &self,
        item: &mut FieldRef,
        wanted: Option<&DataType>,
    ) -> Result<(Vec<Buffer>, Vec<ArrayData>)> {
        let (offsets, items) = self.offsets::<O>()?;
        Ok((vec![offsets], vec![self.child(0, item, items, wanted)?]))
    }

    /// Copies some rows of a child array, and updates `field` to the type of the copy.
    fn child(
        &self,
        index: usize,
        field: &mut FieldRef,
        rows: Range<usize>,
        wanted: Option<&DataType>,
    ) -> Result<ArrayData> {
        let child = copy_array(&self.array.child(index), rows, wanted, self.arena)?;
        if child.data_type() != field.data_type() {
            Arc::make_mut(field).set_data_type(child.data_type().clone());
        }
        Ok(child)
    }

    /// All the rows of the first `count` children, since any of them may be referred to.
    fn whole(&self, count: usize) -> Result<Vec<ArrayData>> {
        let children = (0..count).map(|index| self.array.child(index));
        children.map(|child| copy_array(&child, 0..child.rows().len(), None, &Arena::new(0))).collect()
    }
}
