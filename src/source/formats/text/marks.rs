//! Finds bytes of some kind, many at a time.

pub(super) const WORD_BYTES: usize = 64;
/// The width of the vectors that every processor has.
pub(super) const VECTOR_BYTES: usize = 16;

/// A bit for each of up to 64 `bytes`, which is set where the byte `is_marked`.
#[inline(always)]
pub(super) fn marks(bytes: &[u8], is_marked: impl Fn(u8) -> bool) -> u64 {
    let Some(whole) = bytes.first_chunk::<WORD_BYTES>() else {
        return bytes.iter().rev().fold(0, |marks, &byte| marks << 1 | u64::from(is_marked(byte)));
    };
    let mut marks = 0;
    for (index, vector) in whole.as_chunks().0.iter().enumerate() {
        marks |= u64::from(vector_marks(vector, &is_marked)) << (VECTOR_BYTES * index);
    }
    marks
}

/// As [`marks`], for one vector.
#[inline(always)]
pub(super) fn vector_marks(bytes: &[u8; VECTOR_BYTES], is_marked: impl Fn(u8) -> bool) -> u16 {
    // Written so that it compiles to vector instructions.
    let mut flags = [0u8; VECTOR_BYTES];
    for at in 0..VECTOR_BYTES {
        flags[at] = if is_marked(bytes[at]) { 0xff } else { 0 };
    }
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every such processor has SSE2, and the load is of the array's size.
    return unsafe { std::arch::x86_64::_mm_movemask_epi8(std::arch::x86_64::_mm_loadu_si128(flags.as_ptr().cast())) }
        as u16;
    #[cfg(not(target_arch = "x86_64"))]
    {
        // The product has the lowest bit of each of the eight bytes in its highest byte.
        let packed = |eight: u64| ((eight & (u64::MAX / 0xff)).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u16;
        let flags = u128::from_le_bytes(flags);
        packed(flags as u64) | packed((flags >> 64) as u64) << 8
    }
}

/// The `N` bytes of `text` from `at` on, with zeros past its end.
#[inline(always)]
pub(super) fn bytes_at<const N: usize>(text: &[u8], at: usize) -> [u8; N] {
    #[cold]
    #[inline(never)]
    fn padded<const N: usize>(text: &[u8], at: usize) -> [u8; N] {
        std::array::from_fn(|next| text.get(at + next).copied().unwrap_or(0))
    }
    match text.get(at..at + N) {
        Some(bytes) => bytes.try_into().expect("the range has N bytes"),
        None => padded(text, at),
    }
}

/// The bits from each opening quote up to its closing one, where the word may start `is_inside` a pair.
#[inline(always)]
pub(super) fn between_quotes(quotes: u64, is_inside: bool) -> u64 {
    let parity = [1, 2, 4, 8, 16, 32].iter().fold(quotes, |parity, shift| parity ^ (parity << shift));
    if is_inside { !parity } else { parity }
}
