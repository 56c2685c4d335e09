//! Chooses one time zone for a column whose values each have their own.

use std::sync::Arc;

use arrow_array::timezone::Tz;
use chrono::{DateTime, Offset, TimeZone};

use super::leaves::Annotate;
use super::promotion::nanoseconds;
use super::slots::Slots;
use super::value::{ArrayElements, SampleValue};
use crate::error::{Result, error};
use crate::memory::typed;
use crate::tensor::NOT_A_TIME;
use crate::time_text::Offsets;

/// The zone that all the times of a level have, or else one that has all their offsets, or else UTC.
pub(super) fn common_zone(level: &[Slots], annotate: Annotate) -> Result<Option<Arc<str>>> {
    let Some(first) = level.iter().find_map(|&slots| zone_of(slots)) else { return Ok(None) };
    let is_null = |slots: Slots| *slots.value == SampleValue::Null || ticks_of(slots).next().is_none();
    let mut times = level.iter().enumerate().filter(|(_, slots)| !is_null(**slots));
    let is_first_zoned = times.next().is_none_or(|(_, &slots)| zone_of(slots).is_some());
    if let Some((at, _)) = times.find(|(_, slots)| zone_of(**slots).is_some() != is_first_zoned) {
        return Err(annotate(
            error!(Value, "some times have a zone and some have none; give all of them one, or none"),
            at,
        ));
    }
    if first.parse::<Tz>().is_ok() && level.iter().filter_map(|&slots| zone_of(slots)).all(|zone| zone == first) {
        return Ok(Some(if first == "+00:00" { "UTC" } else { first }.into()));
    }
    let mut offsets = Offsets::default();
    for &slots in level {
        let zone = zone_of(slots).and_then(|zone| zone.parse::<Tz>().ok());
        let tick = slots.tensor().and_then(|tensor| nanoseconds(tensor.dtype())).unwrap_or(1);
        for second in ticks_of(slots).map(|count| (i128::from(count) * i128::from(tick) / 1_000_000_000) as i64) {
            let offset = zone.zip(DateTime::from_timestamp(second, 0));
            let offset = offset.map(|(zone, utc)| zone.offset_from_utc_datetime(&utc.naive_utc()).fix());
            offsets.add(offset.map_or(0, |offset| offset.local_minus_utc()), second);
        }
    }
    Ok(Some(offsets.zone().into()))
}

fn zone_of(slots: Slots<'_>) -> Option<&str> {
    if let Some(ArrayElements::Zoned(_, zone)) = slots.elements() { Some(zone) } else { None }
}

fn ticks_of(slots: Slots<'_>) -> impl Iterator<Item = i64> {
    let ticks = slots.tensor().into_iter().flat_map(|tensor| typed::<i64>(tensor.buffer()));
    ticks.copied().filter(|&tick| tick != NOT_A_TIME)
}
