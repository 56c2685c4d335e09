//! Classifies many bytes at a time, into bitmasks.

pub(super) const WORD_BYTES: usize = 64;
/// The SIMD width that every processor supports.
pub(super) const VECTOR_BYTES: usize = 16;

/// One bit for each of up to 64 `bytes`, set where the byte `is_marked`.
#[inline(always)]
pub(super) fn byte_mask(bytes: &[u8], is_marked: impl Fn(u8) -> bool) -> u64 {
    let Some(whole) = bytes.first_chunk::<WORD_BYTES>() else {
        return bytes.iter().rev().fold(0, |mask, &byte| mask << 1 | u64::from(is_marked(byte)));
    };
    let mut mask = 0;
    for (index, vector) in whole.as_chunks().0.iter().enumerate() {
        mask |= u64::from(vector_mask(vector, &is_marked)) << (VECTOR_BYTES * index);
    }
    mask
}

/// As [`byte_mask`], for one vector.
#[inline(always)]
pub(super) fn vector_mask(bytes: &[u8; VECTOR_BYTES], is_marked: impl Fn(u8) -> bool) -> u16 {
    // Written so that it compiles to vector instructions.
    let mut flags = [0u8; VECTOR_BYTES];
    for at in 0..VECTOR_BYTES {
        flags[at] = if is_marked(bytes[at]) { 0xff } else { 0 };
    }
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE2, and the load is exactly the array's size.
    return unsafe { std::arch::x86_64::_mm_movemask_epi8(std::arch::x86_64::_mm_loadu_si128(flags.as_ptr().cast())) }
        as u16;
    #[cfg(not(target_arch = "x86_64"))]
    {
        // The multiplication gathers the lowest bit of each of the eight bytes into the highest byte.
        let packed = |eight: u64| ((eight & (u64::MAX / 0xff)).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u16;
        let flags = u128::from_le_bytes(flags);
        packed(flags as u64) | packed((flags >> 64) as u64) << 8
    }
}

/// The `N` bytes of `text` starting at `at`, padded with zeros past its end.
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

/// Sets the bits from each opening quote up to its closing one. `is_inside` says whether the word starts in quotes.
#[inline(always)]
pub(super) fn between_quotes(quotes: u64, is_inside: bool) -> u64 {
    let parity = [1, 2, 4, 8, 16, 32].iter().fold(quotes, |parity, shift| parity ^ (parity << shift));
    if is_inside { !parity } else { parity }
}
