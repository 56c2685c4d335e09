//! Transposes columns into rows.

use arrow::buffer::ScalarBuffer;
use arrow::datatypes::ArrowNativeType;
use rayon::prelude::*;

use crate::memory::prefetch;
use crate::tensor::CACHE_LINE;

/// The rows of a tile stay in the CPU cache while each column is copied.
const TILE_BYTES: usize = 128 << 10;
/// The columns that are read together, so that a row is written several values at a time.
const AT_ONCE: usize = 8;

/// A column's values, and how many of them each row has.
type Source<T> = (ScalarBuffer<T>, usize);

/// Fills `out` row by row. A row has at least one value.
pub(super) fn transpose<T: ArrowNativeType>(sources: &[Source<T>], out: &mut [T]) {
    let width: usize = sources.iter().map(|(_, width)| width).sum();
    let tile_rows = (TILE_BYTES / (width * size_of::<T>())).max(64).next_multiple_of(CACHE_LINE);
    let tiles = out.par_chunks_mut(tile_rows * width).enumerate().with_min_len(16);
    tiles.for_each(|(tile, out)| write_tile(out, width, sources, tile * tile_rows));
}

fn write_tile<T: ArrowNativeType>(out: &mut [T], width: usize, mut sources: &[Source<T>], first: usize) {
    let rows = out.len() / width;
    let mut start = 0;
    while let Some(((values, own_width), rest)) = sources.split_first() {
        if let Some((several, rest)) = sources.split_first_chunk::<AT_ONCE>()
            && several.iter().all(|(_, width)| *width == 1)
        {
            write_columns(std::array::from_fn(|at| &several[at].0[first..][..rows]), &mut out[start..], width);
            sources = rest;
            start += AT_ONCE;
            continue;
        }
        let rows_out = out.chunks_exact_mut(width);
        match *own_width {
            0 => {}
            1 => rows_out.zip(&values[first..]).for_each(|(out, &value)| out[start] = value),
            own => rows_out
                .zip(values[first * own..].chunks(own))
                .for_each(|(out, values)| out[start..start + own].copy_from_slice(values)),
        }
        sources = rest;
        start += own_width;
    }
}

/// Writes a value of each of `columns` at every multiple of `width`.
fn write_columns<T: ArrowNativeType>(columns: [&[T]; AT_ONCE], out: &mut [T], width: usize) {
    let rows = columns[0].len();
    // There are more columns than the hardware prefetcher tracks, so each is prefetched a tile ahead.
    let prefetch_one =
        |row: usize| columns.iter().for_each(|column| prefetch(column.as_ptr().wrapping_add(rows + row)));
    let done = write_squares(&columns, out, width, prefetch_one);
    for (row, out) in (0..rows).zip(out.chunks_mut(width)).skip(done) {
        if row.is_multiple_of(CACHE_LINE / size_of::<T>()) {
            prefetch_one(row);
        }
        for (out, column) in out[..AT_ONCE].iter_mut().zip(&columns) {
            *out = column[row];
        }
    }
}

/// Writes as many rows as vector instructions can, and returns their number.
#[cfg(not(target_arch = "x86_64"))]
fn write_squares<T>(_: &[&[T]; AT_ONCE], _: &mut [T], _: usize, _: impl Fn(usize)) -> usize {
    0
}

/// Writes as many rows as vector instructions can, and returns their number.
#[cfg(target_arch = "x86_64")]
fn write_squares<T: ArrowNativeType>(
    columns: &[&[T]; AT_ONCE],
    out: &mut [T],
    width: usize,
    prefetch_one: impl Fn(usize),
) -> usize {
    use std::arch::x86_64::*;

    #[target_feature(enable = "avx2")]
    fn squares<T>(columns: &[&[T]; AT_ONCE], rows: usize, out: &mut [T], width: usize, prefetch_one: impl Fn(usize)) {
        assert!(size_of::<T>() == 4 && rows.is_multiple_of(8) && columns.iter().all(|column| column.len() >= rows));
        assert!(rows == 0 || (rows - 1) * width + AT_ONCE <= out.len());
        for row in (0..rows).step_by(8) {
            if row.is_multiple_of(16) {
                prefetch_one(row);
            }
            for row in [row, row + 4] {
                // SAFETY: each load reads four of a column's `rows`, and each store writes the start of a row. The
                // asserts bound both.
                unsafe {
                    let load = |at: usize| {
                        _mm256_loadu2_m128(
                            columns[at + 4].as_ptr().add(row).cast(),
                            columns[at].as_ptr().add(row).cast(),
                        )
                    };
                    let a = load(0);
                    let b = load(1);
                    let c = load(2);
                    let d = load(3);
                    let early_ab = _mm256_unpacklo_ps(a, b);
                    let late_ab = _mm256_unpackhi_ps(a, b);
                    let early_cd = _mm256_unpacklo_ps(c, d);
                    let late_cd = _mm256_unpackhi_ps(c, d);
                    let out = out.as_mut_ptr().add(row * width);
                    _mm256_storeu_ps(out.cast(), _mm256_shuffle_ps::<0x44>(early_ab, early_cd));
                    _mm256_storeu_ps(out.add(width).cast(), _mm256_shuffle_ps::<0xee>(early_ab, early_cd));
                    _mm256_storeu_ps(out.add(2 * width).cast(), _mm256_shuffle_ps::<0x44>(late_ab, late_cd));
                    _mm256_storeu_ps(out.add(3 * width).cast(), _mm256_shuffle_ps::<0xee>(late_ab, late_cd));
                }
            }
        }
    }

    if size_of::<T>() != 4 || !crate::memory::has_avx2() {
        return 0;
    }
    let rows = columns[0].len() / 8 * 8;
    // SAFETY: the processor has AVX2.
    unsafe { squares(columns, rows, out, width, prefetch_one) };
    rows
}
