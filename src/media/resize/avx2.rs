//! The two passes of resizing with AVX2, where one instruction multiplies two values by their weights and adds them.

use std::arch::x86_64::*;

use super::PixelRows;
use super::filter::{GROUP, HALF, ResizeFilter, WEIGHT_BITS};

pub(super) const BYTES: usize = 32;

/// Blends the rows from `first` on into all of `out`, which has at least [`BYTES`].
#[target_feature(enable = "avx2")]
pub(super) fn blend_rows(rows: PixelRows, first: usize, weights: &[i16], out: &mut [u8]) {
    assert!(out.len() >= BYTES);
    let source = &rows.bytes[first * rows.stride..][..(weights.len() - 1) * rows.stride + out.len()];
    let (pairs, odd) = weights.as_chunks::<2>();
    let zero = _mm256_setzero_si256();
    let mut next = 0;
    while next < out.len() {
        // The last vector overlaps the previous one.
        let at = next.min(out.len() - BYTES);
        let mut sums = [_mm256_set1_epi32(HALF); 4];
        let mut add = |upper: usize, lower: usize, both: __m256i| {
            // SAFETY: the source has as many bytes as `out` in the row of each weight.
            let row = |row: usize| unsafe { _mm256_loadu_si256(source.as_ptr().add(row * rows.stride + at).cast()) };
            let upper = row(upper);
            let lower = row(lower);
            let left = _mm256_unpacklo_epi8(upper, lower);
            let right = _mm256_unpackhi_epi8(upper, lower);
            sums[0] = weighted(sums[0], _mm256_unpacklo_epi8(left, zero), both);
            sums[1] = weighted(sums[1], _mm256_unpackhi_epi8(left, zero), both);
            sums[2] = weighted(sums[2], _mm256_unpacklo_epi8(right, zero), both);
            sums[3] = weighted(sums[3], _mm256_unpackhi_epi8(right, zero), both);
        };
        for (pair, both) in pairs.iter().enumerate() {
            // SAFETY: two weights have 4 bytes.
            add(2 * pair, 2 * pair + 1, _mm256_set1_epi32(unsafe { both.as_ptr().cast::<i32>().read_unaligned() }));
        }
        if let [last] = *odd {
            // The other weight of the pair is 0, even if this one is negative.
            add(weights.len() - 1, weights.len() - 1, _mm256_set1_epi32(last.cast_unsigned().into()));
        }
        // SAFETY: the slice has 32 bytes.
        unsafe { _mm256_storeu_si256(out[at..at + BYTES].as_mut_ptr().cast(), levels(sums)) };
        next += BYTES;
    }
}

/// Blends the pixels of two lines, one in each half of a vector. Lines have [`super::SLACK`] spare bytes at the end.
#[target_feature(enable = "avx2")]
pub(super) fn blend_along<const CHANNELS: usize>(lines: &[Vec<u8>; 2], filter: &ResizeFilter, out: &mut [Vec<u8>; 2]) {
    if CHANNELS == 1
        && let Some(shuffles) = filter.grey_shuffles.get_or_init(|| grey_shuffles(filter))
    {
        return blend_grey(lines, filter, shuffles, out);
    }
    let near = load(&const { spread(CHANNELS, 0) });
    let far = load(&const { spread(CHANNELS, 2) });
    let gather = load(&const { gathered(CHANNELS) });
    let taps = filter.taps();
    let upper = &lines[0][..];
    let lower = &lines[1][..lines[0].len()];
    let [upper_out, lower_out] = out;
    let upper_out = &mut upper_out[..];
    let lower_out = &mut lower_out[..];
    let groups = filter.reaches.as_chunks::<GROUP>().0.iter().zip(filter.weights.chunks_exact(GROUP * taps));
    for (group, (reaches, weights)) in groups.enumerate() {
        let weights = weights.as_chunks::<GROUP>().0;
        let mut sums = [_mm256_set1_epi32(HALF); GROUP];
        for step in 0..taps / GROUP {
            for pixel in 0..GROUP {
                let at = (reaches[pixel].0 + step * GROUP) * CHANNELS;
                let upper = &upper[at..at + 16];
                let lower = &lower[at..at + 16];
                let four = &weights[pixel * (taps / GROUP) + step];
                // SAFETY: each slice has 16 bytes, and the weights have 8.
                let (source, four) = unsafe {
                    let four = four.as_ptr().cast::<[i32; 2]>().read_unaligned();
                    (_mm256_loadu2_m128i(lower.as_ptr().cast(), upper.as_ptr().cast()), four)
                };
                sums[pixel] = weighted(sums[pixel], _mm256_shuffle_epi8(source, near), _mm256_set1_epi32(four[0]));
                sums[pixel] = weighted(sums[pixel], _mm256_shuffle_epi8(source, far), _mm256_set1_epi32(four[1]));
            }
        }
        let pixels = _mm256_shuffle_epi8(levels(sums), gather);
        let at = group * GROUP * CHANNELS;
        let upper_out = &mut upper_out[at..at + 16];
        let lower_out = &mut lower_out[at..at + 16];
        // SAFETY: each slice has 16 bytes.
        unsafe { _mm256_storeu2_m128i(lower_out.as_mut_ptr().cast(), upper_out.as_mut_ptr().cast(), pixels) };
    }
}

/// For each output pixel, the shuffle that widens its four source values, out of the 16 loaded for its group.
///
/// None if the pixels of any group are too far apart for one load.
fn grey_shuffles(filter: &ResizeFilter) -> Option<Vec<[u64; GROUP]>> {
    let of_group = |reaches: &[(usize, usize); GROUP]| {
        let offsets = reaches.map(|(first, _)| first.saturating_sub(reaches[0].0) as u64);
        let shuffle = |offset: u64| 0x8003_8002_8001_8000 + offset * 0x0001_0001_0001_0001;
        offsets.iter().all(|&offset| offset + GROUP as u64 <= 16).then(|| offsets.map(shuffle))
    };
    filter.reaches.as_chunks().0.iter().map(of_group).collect()
}

/// As [`blend_along`] for one channel, which would fill only a quarter of each vector there.
#[target_feature(enable = "avx2")]
fn blend_grey(lines: &[Vec<u8>; 2], filter: &ResizeFilter, shuffles: &[[u64; GROUP]], out: &mut [Vec<u8>; 2]) {
    let upper = &lines[0][..];
    let lower = &lines[1][..lines[0].len()];
    let [upper_out, lower_out] = out.each_mut().map(|line| line.as_chunks_mut::<GROUP>().0);
    let steps = filter.taps() / GROUP;
    let weights = filter.weights.as_chunks::<GROUP>().0.chunks_exact(GROUP * steps);
    let groups = filter.reaches.as_chunks::<GROUP>().0.iter().zip(weights).zip(shuffles);
    for (((reaches, weights), shuffles), (upper_out, lower_out)) in groups.zip(upper_out.iter_mut().zip(lower_out)) {
        // Each vector has two partial sums for each of two pixels.
        let mut sums = [_mm256_setzero_si256(); 2];
        for step in 0..steps {
            let at = reaches[0].0 + step * GROUP;
            let upper = &upper[at..at + 16];
            let lower = &lower[at..at + 16];
            // SAFETY: each slice has 16 bytes.
            let source = unsafe { _mm256_loadu2_m128i(lower.as_ptr().cast(), upper.as_ptr().cast()) };
            for (pair, sum) in sums.iter_mut().enumerate() {
                let one = &weights[2 * pair * steps + step];
                let other = &weights[(2 * pair + 1) * steps + step];
                // SAFETY: two shuffles have 16 bytes, and four weights have 8.
                let (shuffle, both) = unsafe {
                    let both = _mm_unpacklo_epi64(
                        _mm_loadl_epi64(one.as_ptr().cast()),
                        _mm_loadl_epi64(other.as_ptr().cast()),
                    );
                    (_mm_loadu_si128(shuffles[2 * pair..].as_ptr().cast()), both)
                };
                let levels = _mm256_shuffle_epi8(source, _mm256_broadcastsi128_si256(shuffle));
                *sum = weighted(*sum, levels, _mm256_broadcastsi128_si256(both));
            }
        }
        let sums = _mm256_add_epi32(_mm256_hadd_epi32(sums[0], sums[1]), _mm256_set1_epi32(HALF));
        let pixels = levels([sums; 4]);
        *upper_out = _mm256_extract_epi32::<0>(pixels).to_le_bytes();
        *lower_out = _mm256_extract_epi32::<4>(pixels).to_le_bytes();
    }
}

/// The shuffle that puts each channel of pixel `first` beside that of the next, in 16 bits each.
const fn spread(channels: usize, first: usize) -> [u8; BYTES] {
    let mut shuffle = [0x80; BYTES];
    let mut at = 0;
    while at < BYTES {
        let channel = at % 16 / 4;
        let pixel = first + at % 4 / 2;
        if channel < channels {
            shuffle[at] = (pixel * channels + channel) as u8;
        }
        at += 2;
    }
    shuffle
}

/// The shuffle that closes the gaps between pixels that take four bytes each.
const fn gathered(channels: usize) -> [u8; BYTES] {
    let mut shuffle = [0; BYTES];
    let mut at = 0;
    while at < BYTES {
        shuffle[at] = (at % 16 / channels * 4 + at % 16 % channels) as u8;
        at += 1;
    }
    shuffle
}

#[inline]
#[target_feature(enable = "avx2")]
fn load(bytes: &[u8]) -> __m256i {
    // SAFETY: the slice has 32 bytes.
    unsafe { _mm256_loadu_si256(bytes[..BYTES].as_ptr().cast()) }
}

#[inline]
#[target_feature(enable = "avx2")]
fn weighted(sums: __m256i, pairs: __m256i, weights: __m256i) -> __m256i {
    _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, weights))
}

/// Packs to bytes: each half has the four values of each of the four sums, in order.
#[inline]
#[target_feature(enable = "avx2")]
fn levels([a, b, c, d]: [__m256i; 4]) -> __m256i {
    let first = _mm256_packs_epi32(_mm256_srai_epi32::<WEIGHT_BITS>(a), _mm256_srai_epi32::<WEIGHT_BITS>(b));
    let second = _mm256_packs_epi32(_mm256_srai_epi32::<WEIGHT_BITS>(c), _mm256_srai_epi32::<WEIGHT_BITS>(d));
    _mm256_packus_epi16(first, second)
}
