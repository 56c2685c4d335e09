//! Subsamples the windows of a part of a mix, so that the part's weight is a share of the windows.

use std::ops::Range;

/// A part with fewer series uses all of them in each epoch, so that their differing lengths do not skew its share.
const MANY_SERIES: u64 = 4096;
/// A prime near 2^64 over the golden ratio. Its multiples are spread evenly, and are distinct modulo any count.
const SPREAD: u64 = 11_400_714_819_323_198_549;

/// The fraction of its windows that a series yields each time it is sampled, in 32-bit fixed point.
#[derive(Clone, Copy)]
pub(crate) struct WindowRate(u64);

impl WindowRate {
    /// The number of draws, and the rate, that yield `wanted` windows from `series` series with `mean` windows each.
    pub fn for_part(wanted: f64, series: u64, mean: f64) -> (u64, Self) {
        // The slack keeps a rounding error from adding a pass.
        let needed = (wanted / mean * (1.0 - 1e-12)).ceil() as u64;
        let draws = match needed.max(MANY_SERIES) {
            many if many < series => many,
            _ => needed.checked_next_multiple_of(series).unwrap_or(u64::MAX),
        };
        let rate = (wanted / (draws as f64 * mean)).min(1.0);
        (draws, Self((rate * (1u64 << 32) as f64).ceil() as u64))
    }

    /// The turns of a series with `windows` windows in a pass. A turn counts the windows that the series has yielded
    /// in all passes.
    pub(super) fn turns(self, pass: u32, series: u64, windows: u64, key: Option<u64>) -> Range<u64> {
        // Series round at different points, so that their errors cancel.
        let phase = series.wrapping_mul(SPREAD).wrapping_add(key.unwrap_or(1 << 63)) >> 32;
        let after =
            |passes: u128| ((passes * u128::from(self.0) * u128::from(windows) + u128::from(phase)) >> 32) as u64;
        after(pass.into())..after(u128::from(pass) + 1)
    }
}

/// The window of a series at a turn. No window repeats before all have been used. A key scatters their order.
pub(super) fn window_at(turn: u64, windows: u64, key: Option<u64>) -> u64 {
    match key {
        Some(key) => (turn % windows * (SPREAD % windows) + key % windows) % windows,
        None => turn % windows,
    }
}
