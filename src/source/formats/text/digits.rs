//! Reads decimal digits eight at a time, since a loop over single ones would mispredict each change of length.

use super::marks::bytes_at;

const ONES: u64 = u64::MAX / 0xff;
/// The powers of ten that a float holds exactly.
pub(super) const POWERS: [f64; 23] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20,
    1e21, 1e22,
];
/// So many digits always fit in 64 bits.
pub(super) const MAX_DIGITS: usize = 19;

/// A byte for each character: its value if it is a digit, and else more than 9.
#[inline(always)]
pub(super) fn digit_values(characters: [u8; 8]) -> u64 {
    u64::from_le_bytes(characters) ^ (ONES * u64::from(b'0'))
}

/// The highest bit of each of `values` that is no digit. It may also be set in the byte after one that is not ASCII.
#[inline(always)]
pub(super) fn non_digits(values: u64) -> u64 {
    (values.wrapping_add(ONES * (0x80 - 10)) | values) & (ONES * 0x80)
}

/// Joins neighbouring digits into pairs, those into fours, and those into one number.
#[inline(always)]
pub(super) fn eight_digits(values: u64) -> u32 {
    let pairs = (values.wrapping_mul(10) + (values >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100) + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    (fours.wrapping_mul(10_000) + (fours >> 32)) as u32
}

/// Appends the digits from `at` on to `number`, which wraps, and gives where they end.
#[inline(always)]
pub(super) fn append_digits(text: &[u8], mut at: usize, number: &mut u64) -> usize {
    const SCALES: [u64; 9] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];
    loop {
        let values = digit_values(match (text.get(at..at + 8), text.last_chunk()) {
            // Near the end of a long cell, the last eight bytes hold what is left.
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

/// The float nearest to a `number` of so many `digits`, of which the last are `decimals`, if one division gives it.
#[inline(always)]
pub(super) fn exact_fraction(number: u64, digits: usize, decimals: usize) -> Option<f64> {
    // Both are exact, so the quotient is the nearest float.
    (digits <= MAX_DIGITS && number < 1 << 53).then(|| number as i64 as f64 / POWERS[decimals])
}
