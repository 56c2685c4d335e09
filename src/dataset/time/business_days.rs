//! Arithmetic on business days, which are Monday to Friday. A day is a count of days since 1970-01-01.

/// 1970-01-01 was a Thursday, three days after a Monday.
const EPOCH_WEEKDAY: i64 = 3;
const FRIDAY: i64 = 4;

/// Monday is 0.
#[inline]
fn weekday(day: i64) -> i64 {
    (day + EPOCH_WEEKDAY).rem_euclid(7)
}

#[inline]
pub(super) fn is_weekend(day: i64) -> bool {
    weekday(day) > FRIDAY
}

/// The index of `day` among business days. A Saturday or a Sunday has the index of the Friday before it.
#[inline]
pub(super) fn index_of(day: i64) -> i64 {
    5 * (day + EPOCH_WEEKDAY).div_euclid(7) + weekday(day).min(FRIDAY)
}

/// The inverse of [`index_of`].
#[inline]
pub(super) fn day_at(index: i64) -> i64 {
    7 * index.div_euclid(5) + index.rem_euclid(5) - EPOCH_WEEKDAY
}
