//! Gathers and scatters strided rows. Arrow's `take` cannot, since it needs rows in one array with no gaps.

use crate::memory::{prefetch, prefetched, with_best_instructions};

pub(crate) const CACHE_LINE: usize = 64;
/// How many rows ahead to prefetch: about as many cache misses as a core keeps in flight.
const ROWS_AHEAD: usize = 16;
/// Single elements of a smaller source are mostly in some cache, and prefetching them only costs time.
const CACHED_BYTES: usize = 16 << 20;

/// Fills `target` with the first `width` bytes that `source` returns for each of `rows`.
/// The source spans `source_bytes`.
///
/// ```text
/// source  a b . c d . e f .    a row every 3 bytes, width 2
/// rows    2 0 2
/// target  e f a b e f
/// ```
pub(crate) fn gather<'a, Row>(
    rows: &[Row],
    source: impl Fn(&Row) -> &'a [u8],
    source_bytes: usize,
    width: usize,
    target: &mut [u8],
) {
    assert_eq!(target.len(), rows.len() * width);
    let is_cached = source_bytes <= CACHED_BYTES;
    match width {
        0 => {}
        1 => elements::<1, _>(rows, source, is_cached, target),
        2 => elements::<2, _>(rows, source, is_cached, target),
        4 => elements::<4, _>(rows, source, is_cached, target),
        8 => elements::<8, _>(rows, source, is_cached, target),
        9..=16 => runs(rows, source, width, target, copy_ends::<8>),
        17..=32 => runs(rows, source, width, target, copy_ends::<16>),
        33..=64 => runs(rows, source, width, target, copy_ends::<32>),
        65..=128 => runs(rows, source, width, target, copy_ends::<64>),
        _ => runs(rows, source, width, target, |from, to| to.copy_from_slice(from)),
    }
}

/// Copies the contiguous rows of `width` bytes in `source` to `target`, one every `stride` bytes.
pub(crate) fn scatter(source: &[u8], width: usize, target: &mut [u8], stride: usize) {
    /// A row is copied as `COUNT` moves of `N` bytes, the last of which may overlap the one before it.
    #[inline(always)]
    fn each<const N: usize, const COUNT: usize>(source: &[u8], width: usize, target: &mut [u8], stride: usize) {
        let rows = source.len() / width;
        assert!(N.max(N * (COUNT - 1)) <= width && width <= N * COUNT);
        assert!(
            rows == 0 || (rows - 1).checked_mul(stride).is_some_and(|last| last <= target.len().saturating_sub(width))
        );
        assert!(rows == 0 || width <= target.len());
        for row in 0..rows {
            for at in 0..COUNT {
                let at = if at + 1 == COUNT { width - N } else { at * N };
                // SAFETY: the move is within the row, and the row is within both slices, as asserted above.
                unsafe {
                    let to = target.as_mut_ptr().add(row * stride + at);
                    to.copy_from_nonoverlapping(source.as_ptr().add(row * width + at), N);
                }
            }
        }
    }
    with_best_instructions(
        #[inline(always)]
        || match width {
            0 => {}
            1 => each::<1, 1>(source, width, target, stride),
            2..=3 => each::<2, 2>(source, width, target, stride),
            4 => each::<4, 1>(source, width, target, stride),
            5..=7 => each::<4, 2>(source, width, target, stride),
            8 => each::<8, 1>(source, width, target, stride),
            9..=16 => each::<8, 2>(source, width, target, stride),
            17..=32 => each::<16, 2>(source, width, target, stride),
            33..=64 => each::<32, 2>(source, width, target, stride),
            65..=96 => each::<32, 3>(source, width, target, stride),
            97..=128 => each::<32, 4>(source, width, target, stride),
            _ => source
                .chunks_exact(width)
                .zip(target.chunks_mut(stride))
                .for_each(|(from, to)| to[..width].copy_from_slice(from)),
        },
    )
}

/// Fills `target` with every `step`-th element of `source` from `first` on. An element has `N` bytes.
pub(super) fn strided<const N: usize>(source: &[u8], first: usize, step: isize, target: &mut [u8]) {
    let source = source.as_chunks::<N>().0;
    let target = target.as_chunks_mut::<N>().0;
    let Some((last, target)) = target.split_last_mut() else { return };
    let end = first.wrapping_add_signed(target.len() as isize * step);
    *last = source[end];
    // A step that is known at compile time becomes a shuffle of whole vectors.
    match step {
        0 => target.fill(*last),
        -1 => target.iter_mut().zip(source[end..=first].iter().rev()).for_each(|(to, from)| *to = *from),
        2 => target.iter_mut().zip(source[first..].as_chunks::<2>().0).for_each(|(to, from)| *to = from[0]),
        1.. => target.iter_mut().zip(source[first..].chunks_exact(step as usize)).for_each(|(to, from)| *to = from[0]),
        _ => {
            let steps = source[..=first].rchunks_exact(step.unsigned_abs());
            target.iter_mut().zip(steps).for_each(|(to, from)| *to = from[from.len() - 1]);
        }
    }
}

fn elements<'a, const N: usize, Row>(
    rows: &[Row],
    source: impl Fn(&Row) -> &'a [u8],
    is_cached: bool,
    target: &mut [u8],
) {
    let target = target.as_chunks_mut::<N>().0.iter_mut();
    let copy = |(to, row): (&mut [u8; N], &Row)| to.copy_from_slice(&source(row)[..N]);
    if is_cached {
        target.zip(rows).for_each(copy);
    } else {
        target.zip(prefetched(rows, |row| prefetch(source(row).as_ptr()))).for_each(copy);
    }
}

fn runs<'a, Row>(
    rows: &[Row],
    source: impl Fn(&Row) -> &'a [u8],
    width: usize,
    target: &mut [u8],
    copy: impl Fn(&[u8], &mut [u8]),
) {
    for (at, (to, row)) in target.chunks_exact_mut(width).zip(rows).enumerate() {
        if let Some(later) = rows.get(at + ROWS_AHEAD) {
            prefetch_row(source(later), 0, width);
        }
        copy(&source(row)[..width], to);
    }
}

/// Prefetches a row's first cache lines. The hardware prefetcher handles the rest of a longer row.
#[inline(always)]
pub(crate) fn prefetch_row(source: &[u8], start: usize, width: usize) {
    let first = source.as_ptr().wrapping_add(start);
    let last = width.clamp(1, 4 * CACHE_LINE) - 1;
    (0..=last / CACHE_LINE).for_each(|line| prefetch(first.wrapping_add(line * CACHE_LINE)));
    prefetch(first.wrapping_add(last));
}

/// Copies `N` to `2 * N` bytes as two moves that overlap, which is cheaper than calling `memcpy`.
#[inline(always)]
fn copy_ends<const N: usize>(from: &[u8], to: &mut [u8]) {
    let tail = to.len() - N;
    to[..N].copy_from_slice(&from[..N]);
    to[tail..].copy_from_slice(&from[tail..][..N]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_width_matches_plain_slicing() {
        let source: Vec<u8> = (0..7 * 150).map(|at| (at % 251) as u8).collect();
        let rows: Vec<i64> = (0..40).map(|at| at * 5 % 7).collect();
        for (width, gap) in (0..140).flat_map(|width| [(width, 0), (width, 3)]) {
            let mut found = vec![0; rows.len() * width];
            gather(&rows, |&row| &source[row as usize * (width + gap)..], source.len(), width, &mut found);
            let expected = rows.iter().flat_map(|&row| &source[row as usize * (width + gap)..][..width]);
            assert!(found.iter().eq(expected), "width {width}, gap {gap}");
        }
    }

    #[test]
    fn scattering_is_the_reverse_of_gathering() {
        let rows: Vec<usize> = (0..9).collect();
        for (width, gap) in (0..140).flat_map(|width| [(width, 1), (width, 3)]) {
            let source: Vec<u8> = (0..9 * width).map(|at| (at % 251) as u8).collect();
            let mut spread = vec![0; 9 * (width + gap)];
            let mut found = vec![0; source.len()];
            scatter(&source, width, &mut spread, width + gap);
            gather(&rows, |row| &spread[row * (width + gap)..], 0, width, &mut found);
            assert_eq!(found, source, "width {width}, gap {gap}");
        }
    }

    #[test]
    fn elements_of_a_large_source_match_plain_slicing() {
        let source: Vec<u8> = (0..251).collect::<Vec<u8>>().repeat(CACHED_BYTES / 250);
        let rows: Vec<i64> = (0..300).rev().map(|at| at * 9001).collect();
        let mut found = vec![0; rows.len() * 4];
        gather(&rows, |&row| &source[row as usize * 6..], source.len(), 4, &mut found);
        assert!(found.iter().eq(rows.iter().flat_map(|&row| &source[row as usize * 6..][..4])));
    }
}
