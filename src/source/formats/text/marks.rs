//! Finds bytes of some kind 64 at a time.

pub(super) const WORD_BYTES: usize = 64;

/// A bit for each of up to 64 `bytes`, which is set where the byte `is_marked`.
#[inline(always)]
pub(super) fn marks(bytes: &[u8], is_marked: impl Fn(u8) -> bool) -> u64 {
    let Some(whole) = bytes.first_chunk::<WORD_BYTES>() else {
        return bytes.iter().rev().fold(0, |marks, &byte| marks << 1 | u64::from(is_marked(byte)));
    };
    // Written so that it compiles to vector instructions on any processor.
    let mut flags = [0u8; WORD_BYTES];
    flags.iter_mut().zip(whole).for_each(|(flag, &byte)| *flag = u8::from(is_marked(byte)));
    // The product has the lowest bit of each of the eight bytes in its highest byte.
    let packed = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks().0.iter().enumerate().fold(0, |marks, (index, eight)| marks | packed(eight) << (8 * index))
}
