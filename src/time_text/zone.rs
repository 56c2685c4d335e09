//! Finds a time zone that matches the UTC offset of every time in a column.

use std::collections::BTreeMap;

use chrono::{DateTime, FixedOffset, Offset, TimeZone};
use chrono_tz::{America, Australia, Europe, Pacific, TZ_VARIANTS, Tz};

/// About 12 days. No zone changes its offset and changes it back within that time.
const SPAN_SECONDS: i64 = 1 << 20;

/// Tried first, since many zones have the same offsets.
const COMMON_ZONES: [Tz; 9] = [
    Europe::London,
    Europe::Paris,
    Europe::Athens,
    America::New_York,
    America::Chicago,
    America::Denver,
    America::Los_Angeles,
    Australia::Sydney,
    Pacific::Auckland,
];

/// For each offset and span of time, the first and the last second that was written with that offset.
#[derive(Clone, Default)]
pub(crate) struct Offsets(BTreeMap<(i32, i64), [i64; 2]>);

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, offset: i32, utc_second: i64) {
        let [first, last] = self.0.entry((offset, utc_second / SPAN_SECONDS)).or_insert([utc_second; 2]);
        *first = utc_second.min(*first);
        *last = utc_second.max(*last);
    }

    pub fn merge(&mut self, other: Self) {
        for ((offset, _), seconds) in other.0 {
            seconds.into_iter().for_each(|second| self.add(offset, second));
        }
    }

    /// The offset if there is only one, or else a zone that matches all the offsets, or else UTC.
    pub fn zone(&self) -> String {
        let offsets = [self.0.keys().next(), self.0.keys().next_back()].map(|key| key.map_or(0, |key| key.0));
        let zone = match offsets {
            [0, 0] => None,
            // Arrow cannot name an offset with seconds, as local mean time has.
            [least, most] if least == most && least % 60 == 0 => {
                FixedOffset::east_opt(least).map(|offset| offset.to_string())
            }
            _ => COMMON_ZONES.iter().chain(&TZ_VARIANTS).find(|zone| self.fits(zone)).map(|zone| zone.name().into()),
        };
        zone.unwrap_or_else(|| "UTC".to_owned())
    }

    fn fits(&self, zone: &Tz) -> bool {
        let offset_at = |second: i64| {
            let utc = DateTime::from_timestamp(second, 0)?.naive_utc();
            Some(zone.offset_from_utc_datetime(&utc).fix().local_minus_utc())
        };
        self.0.iter().all(|(&(offset, _), seconds)| seconds.iter().all(|&second| offset_at(second) == Some(offset)))
    }
}
