//! Parses decimal digits eight at a time, since a per-digit loop would mispredict at each change of length.

use super::masks::bytes_at;

const ONES: u64 = u64::MAX / 0xff;
/// The powers of ten that a float represents exactly.
pub(super) const POWERS: [f64; 23] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20,
    1e21, 1e22,
];
/// This many digits always fit in 64 bits.
pub(super) const MAX_DIGITS: usize = 19;

/// One byte per character: its value if it is a digit, and otherwise more than 9.
#[inline(always)]
pub(super) fn digit_values(characters: [u8; 8]) -> u64 {
    u64::from_le_bytes(characters) ^ (ONES * u64::from(b'0'))
}

/// Sets the highest bit of each byte of `values` that is not a digit. The byte after a non-ASCII one may be set too.
#[inline(always)]
pub(super) fn non_digits(values: u64) -> u64 {
    (values.wrapping_add(ONES * (0x80 - 10)) | values) & (ONES * 0x80)
}

/// Combines adjacent digits into pairs, the pairs into fours, and the fours into one number.
#[inline(always)]
pub(super) fn eight_digits(values: u64) -> u32 {
    let pairs = (values.wrapping_mul(10) + (values >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100) + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    (fours.wrapping_mul(10_000) + (fours >> 32)) as u32
}

/// Appends the digits starting at `at` to `number`, wrapping on overflow, and returns where they end.
#[inline(always)]
pub(super) fn append_digits(text: &[u8], mut at: usize, number: &mut u64) -> usize {
    const SCALES: [u64; 9] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];
    loop {
        let values = digit_values(match (text.get(at..at + 8), text.last_chunk()) {
            // Near the end of a long cell, the last eight bytes contain the remaining digits.
            (None, Some(&last)) => {
                u64::from_le_bytes(last).unbounded_shr(8 * (at + 8 - text.len()) as u32).to_le_bytes()
            }
            _ => bytes_at(text, at),
        });
        let count = non_digits(values).trailing_zeros() / 8;
        let more = eight_digits(values.unbounded_shl(64 - 8 * count));
        *number = number.wrapping_mul(SCALES[count as usize]).wrapping_add(more.into());
        at += count as usize;
        if count < 8 {
            return at;
        }
    }
}

/// The float nearest to `number` / 10^`decimals`, if one division computes it. `number` has `digits` digits.
#[inline(always)]
pub(super) fn exact_fraction(number: u64, digits: usize, decimals: usize) -> Option<f64> {
    // Both are exact, so the quotient is the nearest float.
    (digits <= MAX_DIGITS && number < 1 << 53).then(|| number as i64 as f64 / POWERS[decimals])
}
