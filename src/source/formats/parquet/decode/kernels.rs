//! The inner loops that unpack indices, look them up, and insert gaps for nulls.
//!
//! Each has a portable version and an AVX2 version, and the tests check that the two agree.

use arrow::buffer::BooleanBuffer;
use arrow::datatypes::ArrowNativeType;

#[cfg(target_arch = "x86_64")]
use crate::memory::has_avx2;
use crate::memory::with_best_instructions;
use crate::source::formats::parquet::page::SLACK;

/// Unpacking loads whole vectors past the last group.
const _: () = assert!(SLACK / 2 >= 32);

/// Unpacks groups of 8 numbers of one width.
pub struct Unpacker {
    width: usize,
    #[cfg(target_arch = "x86_64")]
    lanes: Option<avx2::Lanes>,
}

impl Unpacker {
    /// For numbers of up to 32 bits.
    pub fn new(width: usize) -> Self {
        Self {
            width,
            #[cfg(target_arch = "x86_64")]
            lanes: has_avx2().then(|| avx2::Lanes::new(width)).flatten(),
        }
    }

    /// Fills `out` from `packed`, which has slack after the last group.
    #[inline(always)]
    pub fn unpack(&self, packed: &[u8], out: &mut [[u32; 8]]) {
        assert!(packed.len() >= out.len() * self.width + SLACK / 2);
        #[cfg(target_arch = "x86_64")]
        if let Some(lanes) = &self.lanes {
            // SAFETY: there are lanes only with AVX2, and the slack covers what is loaded past a group.
            return unsafe { avx2::unpack(lanes, self.width, packed, out) };
        }
        unpack(self.width, packed, out);
    }
}

fn unpack(width: usize, packed: &[u8], out: &mut [[u32; 8]]) {
    for (index, group) in out.iter_mut().enumerate() {
        let bytes = &packed[index * width..][..40];
        *group = std::array::from_fn(|lane| {
            let bit = lane * width.min(32);
            let word = u64::from_le_bytes(bytes[bit / 8..][..8].try_into().expect("the length is 8"));
            (word >> (bit % 8) & ((1 << width) - 1)) as u32
        });
    }
}

/// Writes the entry of `dictionary` at each of `indices`, or returns an index that is out of range.
#[inline(always)]
pub fn gather<T: Copy>(dictionary: &[T], indices: &[u32], out: &mut [T]) -> Result<(), u32> {
    let highest = indices.iter().fold(0, |highest, &index| highest.max(index));
    if highest as usize >= dictionary.len() {
        return Err(highest);
    }
    for (value, &index) in out.iter_mut().zip(indices) {
        // SAFETY: no index is above the highest.
        *value = unsafe { *dictionary.get_unchecked(index as usize) };
    }
    Ok(())
}

/// Moves the values at the front of `slots` to the `valid` positions, and zeroes the other slots.
pub fn spread<T: ArrowNativeType>(slots: &mut [T], valid: &BooleanBuffer) {
    assert!(slots.len() == valid.len() && valid.offset() == 0);
    let whole = slots.len() / 8;
    let bytes = valid.values();
    let dense = spread_back(slots, bytes, 8 * whole, valid.count_set_bits());
    let slots = &mut slots[..8 * whole];
    let bytes = &bytes[..whole];
    #[cfg(target_arch = "x86_64")]
    if matches!(size_of::<T>(), 4 | 8) && has_avx2() {
        // SAFETY: the processor has AVX2, and `dense` counts the bits of `bytes`, a byte for 8 slots.
        return unsafe { avx2::spread(slots, bytes, dense) };
    }
    with_best_instructions(
        #[inline(always)]
        || spread_back(slots, bytes, 0, dense),
    );
}

/// Fills `slots[first..]` from the back with the last of `dense` values, and returns how many values remain.
#[inline(always)]
fn spread_back<T: ArrowNativeType>(slots: &mut [T], valid: &[u8], first: usize, mut dense: usize) -> usize {
    for slot in (first..slots.len()).rev() {
        let is_valid = valid[slot / 8] >> (slot % 8) & 1 == 1;
        dense -= usize::from(is_valid);
        slots[slot] = std::hint::select_unpredictable(is_valid, slots[dense], T::default());
    }
    dense
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    /// For each of 8 numbers, the 4 bytes that contain it and its bit offset in them.
    pub struct Lanes {
        bytes: [[u8; 4]; 8],
        shifts: [u32; 8],
    }

    impl Lanes {
        /// Returns None for widths at which a number can span 5 bytes.
        pub fn new(width: usize) -> Option<Self> {
            // The upper four lanes are loaded from the byte in which they start.
            let byte = |lane: usize| (lane * width / 8 - lane / 4 * (width / 2)) as u8;
            (width <= 25).then(|| Self {
                bytes: std::array::from_fn(|lane| [0, 1, 2, 3].map(|next| byte(lane) + next)),
                shifts: std::array::from_fn(|lane| (lane * width % 8) as u32),
            })
        }
    }

    /// # Safety
    /// `packed` has 32 bytes from the start of the last group.
    #[target_feature(enable = "avx2")]
    #[inline]
    pub unsafe fn unpack(lanes: &Lanes, width: usize, packed: &[u8], out: &mut [[u32; 8]]) {
        // SAFETY: each load and store is of an array of the same size, or is covered by the caller's guarantee.
        unsafe {
            let bytes = _mm256_loadu_si256(lanes.bytes.as_ptr().cast());
            let shifts = _mm256_loadu_si256(lanes.shifts.as_ptr().cast());
            let mask = _mm256_set1_epi32((1 << width) - 1);
            for (index, group) in out.iter_mut().enumerate() {
                let low = packed.as_ptr().add(index * width);
                let words = _mm256_shuffle_epi8(_mm256_loadu2_m128i(low.add(width / 2).cast(), low.cast()), bytes);
                _mm256_storeu_si256(
                    group.as_mut_ptr().cast(),
                    _mm256_and_si256(_mm256_srlv_epi32(words, shifts), mask),
                );
            }
        }
    }

    /// For each byte of validity, the dense lane that each lane takes, or -1 for a null.
    static SOURCES: [[i8; 8]; 256] = {
        let mut table = [[-1; 8]; 256];
        let mut cell = 0usize;
        while cell < 256 * 8 {
            let valid = cell / 8;
            let lane = cell % 8;
            if valid >> lane & 1 == 1 {
                table[valid][lane] = (valid & ((1 << lane) - 1)).count_ones() as i8;
            }
            cell += 1;
        }
        table
    };

    /// Each bit of a nibble twice, for values that take two lanes.
    const DOUBLED: [u8; 16] = [0, 3, 12, 15, 48, 51, 60, 63, 192, 195, 204, 207, 240, 243, 252, 255];

    /// # Safety
    /// `T` is a number of 4 or 8 bytes, `valid` has a bit for each slot, and `dense` of them are set.
    #[target_feature(enable = "avx2,popcnt")]
    pub unsafe fn spread<T>(slots: &mut [T], valid: &[u8], dense: usize) {
        let lanes = slots.as_mut_ptr().cast::<u32>();
        let per_value = size_of::<T>() / 4;
        let mut from = dense * per_value;
        let mut to = slots.len() * per_value;
        let mut step = |valid: u8| {
            (from, to) = (from - valid.count_ones() as usize, to - 8);
            // SAFETY: `from` is at most `to`, and the 8 lanes at `to` are within the slots.
            unsafe {
                let sources = _mm256_cvtepi8_epi32(_mm_loadl_epi64(SOURCES[usize::from(valid)].as_ptr().cast()));
                let values = _mm256_permutevar8x32_epi32(_mm256_loadu_si256(lanes.add(from).cast()), sources);
                _mm256_storeu_si256(lanes.add(to).cast(), _mm256_andnot_si256(_mm256_srai_epi32(sources, 31), values));
            }
        };
        for &byte in valid.iter().rev() {
            match per_value {
                1 => step(byte),
                _ => [byte >> 4, byte & 15].into_iter().for_each(|nibble| step(DOUBLED[usize::from(nibble)])),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    #[test]
    fn unpacking_matches_reading_bit_by_bit() {
        let mut random = Random(1);
        let packed: Vec<u8> = (0..5 * 32 + SLACK).map(|_| random.next() as u8).collect();
        for width in 0..=32 {
            let bit = |at: usize| u32::from(packed[at / 8] >> (at % 8) & 1);
            let expected: Vec<u32> =
                (0..40).map(|index| (0..width).map(|at| bit(index * width + at) << at).sum()).collect();
            let mut best = [[0; 8]; 5];
            let mut portable = [[0; 8]; 5];
            Unpacker::new(width).unpack(&packed, &mut best);
            unpack(width, &packed, &mut portable);
            assert_eq!((best.as_flattened(), portable.as_flattened()), (&expected[..], &expected[..]), "{width} bits");
        }
    }

    #[test]
    fn gathering_rejects_the_first_index_past_the_end() {
        let mut out = [0; 3];
        assert_eq!(gather(&[5, 6], &[1, 0, 1], &mut out).map(|()| out), Ok([6, 5, 6]));
        assert_eq!(gather(&[5, 6], &[1, 2, 1], &mut out), Err(2));
    }

    #[test]
    fn spreading_matches_a_plain_loop() {
        fn check<T: ArrowNativeType>(valid: &[bool]) {
            let mut slots: Vec<T> = (1..=valid.len()).map(T::usize_as).collect();
            let mut dense = slots.clone().into_iter();
            let expected: Vec<T> =
                valid.iter().map(|&is| if is { dense.next().unwrap() } else { T::default() }).collect();
            spread(&mut slots, &BooleanBuffer::from(valid));
            assert_eq!(slots, expected);
        }
        let mut random = Random(2);
        for len in 0..200 {
            let valid: Vec<bool> = (0..len).map(|_| random.below(4) < len % 5).collect();
            [check::<u8>, check::<u16>, check::<u32>, check::<u64>].iter().for_each(|check| check(&valid));
        }
    }
}
