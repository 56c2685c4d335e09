//! Masks and fills nulls within runs, with a constant or with the nearest real value.

use std::ops::Range;

use arrow::buffer::NullBuffer;
use arrow::datatypes::ArrowNativeType;
use arrow::util::bit_chunk_iterator::BitChunks;

use super::place::EDGE_COPY;
use crate::memory::{typed_mut, with_best_instructions};
use crate::tensor::Number;

/// Visits each null among `flags`, counted from the first of them, until `visit` fails.
pub(super) fn for_each_null<E>(
    nulls: &NullBuffer,
    flags: Range<usize>,
    mut visit: impl FnMut(usize) -> Result<(), E>,
) -> Result<(), E> {
    if flags.len() == 1 {
        return if nulls.is_null(flags.start) { visit(0) } else { Ok(()) };
    }
    let words = BitChunks::new(nulls.validity(), nulls.offset() + flags.start, flags.len());
    let last = words.remainder_bits() | u64::MAX << words.remainder_len();
    for (word, valid) in words.iter().chain([last]).enumerate() {
        let mut missing = !valid;
        while missing != 0 {
            visit(word * 64 + missing.trailing_zeros() as usize)?;
            missing &= missing - 1;
        }
    }
    Ok(())
}

/// Zeroes each byte of `mask` whose validity bit is unset, starting at bit `first`.
#[inline]
pub(super) fn mask_nulls(nulls: &NullBuffer, first: usize, mask: &mut [u8]) {
    /// Expands each bit of the index to a whole byte.
    static AS_BYTES: [u64; 256] = {
        let mut table = [0; 256];
        let mut cell = 0;
        while cell < 256 * 8 {
            table[cell / 8] |= ((cell / 8) as u64 >> (cell % 8) & 1) * (0xff << (cell % 8 * 8));
            cell += 1;
        }
        table
    };
    let first = nulls.offset() + first;
    let bits = &nulls.validity()[first / 8..];
    let kept = |at: usize| {
        let pair = u16::from_le_bytes([bits[at], bits.get(at + 1).copied().unwrap_or(0)]);
        AS_BYTES[usize::from((pair >> (first % 8)) as u8)]
    };
    let (eights, rest) = mask.as_chunks_mut::<8>();
    for (at, eight) in eights.iter_mut().enumerate() {
        *eight = (u64::from_le_bytes(*eight) & kept(at)).to_le_bytes();
    }
    if !rest.is_empty() {
        rest.iter_mut().zip(kept(eights.len()).to_le_bytes()).for_each(|(flag, kept)| *flag &= kept);
    }
}

/// Replaces each value whose flag is 0 with `element`. It is branch-free, since nulls are unpredictable.
pub(super) fn fill_nulls(values: &mut [u8], flags: &[u8], element: &[u8]) {
    fn select<T: ArrowNativeType + Number>(values: &mut [u8], flags: &[u8], element: &[u8]) {
        let element = T::load(element);
        with_best_instructions(
            #[inline(always)]
            || {
                for (value, &flag) in typed_mut::<T>(values).iter_mut().zip(flags) {
                    *value = std::hint::select_unpredictable(flag == 0, element, *value);
                }
            },
        )
    }
    match element.len() {
        1 => select::<u8>(values, flags, element),
        2 => select::<u16>(values, flags, element),
        4 => select::<u32>(values, flags, element),
        _ => select::<u64>(values, flags, element),
    }
}

/// Fills each masked value with the nearest unmasked value along an axis, preferring the earlier one in a tie.
///
/// The mask has shape `[_, steps, lanes]`. Afterwards it is set only for real values.
pub(crate) fn fill_from_edges(values: &mut [u8], mask: &mut [u8], steps: usize, lanes: usize) {
    if values.is_empty() {
        return;
    }
    let width = values.len() / mask.len();
    for (values, mask) in values.chunks_exact_mut(steps * lanes * width).zip(mask.chunks_exact_mut(steps * lanes)) {
        if mask.iter().fold(true, |all, &flag| all & (flag == 1)) {
            continue;
        }
        // Copies of an edge value have been written already.
        let lanes_with_gaps = if mask.contains(&0) { lanes } else { 0 };
        for lane in 0..lanes_with_gaps {
            let at = |step: usize| (step * lanes + lane) * width;
            let mut before = None;
            for after in (0..steps).filter(|step| mask[step * lanes + lane] != 0).map(Some).chain([None]) {
                for step in before.map_or(0, |before| before + 1)..after.unwrap_or(steps) {
                    if let Some(from) = before.into_iter().chain(after).min_by_key(|known: &usize| known.abs_diff(step))
                    {
                        values.copy_within(at(from)..at(from) + width, at(step));
                    }
                }
                before = after;
            }
        }
        mask.iter_mut().for_each(|flag| *flag &= !EDGE_COPY);
    }
}
