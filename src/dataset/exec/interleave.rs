//! Copies rows of several chunks in any order.
//!
//! Numbers and lists of numbers are written to an arena, since Arrow's kernel spends more on page faults than on
//! copying.

use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::compute::interleave;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, GenericListArray, OffsetSizeTrait};
use arrow_schema::{DataType, FieldRef};

use crate::dataset::fixed_width::{array_of, bytes_of};
use crate::error::Result;
use crate::memory::{Arena, prefetch, prefetched};
use crate::tensor::gather;

/// A chunk's index, and a row of that chunk.
pub(super) type Position = (usize, usize);

/// As Arrow's `interleave`.
pub(super) fn interleaved(chunks: &[&dyn Array], positions: &[Position], arena: &Arena) -> Result<ArrayRef> {
    let own = match chunks[0].data_type() {
        _ if chunks.iter().any(|chunk| chunk.null_count() > 0) => None,
        DataType::List(item) => lists::<i32>(chunks, item, positions, arena)?,
        DataType::LargeList(item) => lists::<i64>(chunks, item, positions, arena)?,
        _ => numbers(chunks, positions, arena)?,
    };
    own.map_or_else(|| Ok(interleave(chunks, positions)?), Ok)
}

fn numbers(chunks: &[&dyn Array], positions: &[Position], arena: &Arena) -> Result<Option<ArrayRef>> {
    let Some((width, sources)) = sources_of(chunks.iter().copied()) else { return Ok(None) };
    let len = positions.len() * width;
    let mut out = arena.take(len)?;
    let all_bytes = sources.iter().map(Buffer::len).sum();
    gather(positions, |&(chunk, row)| &sources[chunk][row * width..], all_bytes, width, &mut out);
    array_of(chunks[0].data_type(), positions.len(), out.freeze(len), None).map(Some)
}

fn lists<O: OffsetSizeTrait>(
    chunks: &[&dyn Array],
    item: &FieldRef,
    positions: &[Position],
    arena: &Arena,
) -> Result<Option<ArrayRef>> {
    let lists: Vec<&GenericListArray<O>> = chunks.iter().map(|chunk| chunk.as_list()).collect();
    let Some((width, sources)) = sources_of(lists.iter().map(|list| list.values().as_ref())) else { return Ok(None) };
    let row_bytes = |&(chunk, row): &Position| {
        let offsets = lists[chunk].offsets();
        &sources[chunk][offsets[row].as_usize() * width..offsets[row + 1].as_usize() * width]
    };
    let rows: Vec<&[u8]> = positions.iter().map(row_bytes).collect();
    let len: usize = rows.iter().map(|row| row.len()).sum();
    if O::from_usize(len / width).is_none() {
        return Ok(None);
    }
    let mut out = arena.take(len)?;
    let mut done = 0;
    for row in prefetched(&rows, |row| prefetch(row.as_ptr())) {
        out[done..][..row.len()].copy_from_slice(row);
        done += row.len();
    }
    let offsets = OffsetBuffer::<O>::from_lengths(rows.iter().map(|row| row.len() / width));
    let items = array_of(item.data_type(), len / width, out.freeze(len), None)?;
    Ok(Some(std::sync::Arc::new(GenericListArray::try_new(item.clone(), offsets, items, None)?)))
}

/// The width of a value and the bytes of each array, if all the arrays contain numbers or times with no nulls.
fn sources_of<'a>(arrays: impl Iterator<Item = &'a dyn Array>) -> Option<(usize, Vec<Buffer>)> {
    let mut arrays = arrays.peekable();
    let width = arrays.peek()?.data_type().primitive_width()?;
    let bytes = |array: &dyn Array| (array.null_count() == 0).then(|| bytes_of(array, width));
    Some((width, arrays.map(bytes).collect::<Option<_>>()?))
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::Int16Type;
    use arrow_array::{Float64Array, ListArray};

    use super::*;

    #[test]
    fn sliced_numbers_and_lists_match_arrows_kernel() {
        let list = |row: i16| Some((0..row % 5).map(|item| Some(row * item)).collect::<Vec<_>>());
        let lists = ListArray::from_iter_primitive::<Int16Type, _, _>((0..40).map(list));
        let numbers = Float64Array::from_iter_values((0..40).map(f64::from));
        let positions: Vec<Position> = (0..300).map(|at| (at % 2, at * 7 % 15)).collect();
        for array in [&lists as &dyn Array, &numbers] {
            let chunks = [array.slice(3, 15), array.slice(22, 15)];
            let chunks = [chunks[0].as_ref(), chunks[1].as_ref()];
            assert_eq!(
                &interleaved(&chunks, &positions, &Arena::new(0)).unwrap(),
                &interleave(&chunks, &positions).unwrap()
            );
        }
    }
}
