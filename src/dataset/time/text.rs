//! How a column of text spells its times, which a chunk of it alone may not show.

use std::sync::Arc;

use arrow::compute::cast;
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, TimestampMicrosecondArray};
use arrow_schema::{DataType, TimeUnit};
use serde::{Deserialize, Serialize};

use super::clock::{Clock, check_parsed};
use crate::column::Names;
use crate::dataset::Dataset;
use crate::dataset::nested::column;
use crate::dataset::scan::{pieces, scan};
use crate::error::{Result, error};
use crate::time_text::{Moment, Moments, ShortYears, YearPlace, parse_column};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TextTimes {
    /// Whether `01/02/2024` is in February, if the column has such dates and shows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub day_first: Option<bool>,
    /// The zone that has the offsets of its times.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
}

impl TextTimes {
    /// For text that is to match a column of dates or times.
    pub fn beside(data_type: &DataType) -> Self {
        let zone = if let DataType::Timestamp(_, zone) = data_type { zone.as_deref().map(str::to_owned) } else { None };
        Self { day_first: None, zone }
    }

    /// Timestamps in the zone. With no zone they are what clocks showed, whatever their offsets.
    pub fn parse(&self, texts: &ArrayRef) -> Result<ArrayRef> {
        let zone: Option<Arc<str>> = self.zone.as_deref().map(Into::into);
        let clock = Clock::of(&DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))?;
        let tick = |moment: Moment| match moment.offset.filter(|_| clock.has_zone()) {
            Some(_) => moment.value(clock.data_type(), false),
            None => clock.tick(&moment.local()?),
        };
        let ticks = parse_column(texts, self.day_first)?.into_iter().map(|moment| tick(moment?));
        check_parsed(texts, Arc::new(ticks.collect::<TimestampMicrosecondArray>().with_timezone_opt(zone)))
    }
}

/// What some texts show.
#[derive(Default)]
struct Survey {
    moments: Moments,
    /// Whether a date cannot have its month first, and whether one cannot have its day first.
    misfits: [bool; 2],
    has_either_order: bool,
    short_years: ShortYears,
}

impl Survey {
    fn of(texts: &ArrayRef) -> Result<Self> {
        let mut survey = Self::default();
        let texts = cast(texts, &DataType::Utf8View)?;
        for moment in texts.as_string_view().iter().flatten().filter_map(Moment::parse_time_or_period) {
            survey.moments.add(&moment);
            survey.misfits = [0, 1].map(|reading| survey.misfits[reading] || moment.dates[reading].is_none());
            survey.has_either_order |= moment.has_either_order;
        }
        texts.as_string_view().iter().flatten().for_each(|text| survey.short_years.add(text.trim()));
        Ok(survey)
    }

    fn day_first(&self) -> Option<bool> {
        (self.misfits[0] != self.misfits[1]).then_some(self.misfits[0])
    }

    fn merge(&mut self, other: Self) {
        self.moments.merge(other.moments);
        self.short_years.merge(other.short_years);
        self.misfits = [0, 1].map(|reading| self.misfits[reading] || other.misfits[reading]);
        self.has_either_order |= other.has_either_order;
    }
}

impl Dataset {
    /// None if its first rows have no offsets, and no dates whose day or month may come first.
    pub(in crate::dataset) fn text_times(&self, path: &Names) -> Result<Option<TextTimes>> {
        let Some(survey) = self.survey_times(path, |it| it.has_either_order || it.moments.zone(false).is_some())?
        else {
            return Ok(None);
        };
        if survey.moments.mixes_zoned_and_local() {
            let error = error!(Value, "some times have an offset and some have none; give all of them one, or none");
            return Err(error.in_column(path.join(".")));
        }
        let zone = survey.moments.zone(survey.day_first().unwrap_or(true)).map(|zone| zone.to_string());
        Ok(Some(TextTimes { day_first: survey.day_first(), zone }))
    }

    /// Whether a column of text shows that its days come before its months.
    pub(in crate::dataset) fn has_days_first(&self, path: &Names) -> Result<Option<bool>> {
        Ok(self.survey_times(path, |it| it.has_either_order)?.and_then(|survey| survey.day_first()))
    }

    /// Reads the whole column only if that `is_needed` after its first rows.
    fn survey_times(&self, path: &Names, is_needed: fn(&Survey) -> bool) -> Result<Option<Survey>> {
        const FIRST_ROWS: u64 = 256;
        let (table, wanted) = self.rows_to_scan(std::slice::from_ref(path))?;
        let all = pieces(&*table, &wanted)?;
        let survey_of = |_, chunk: &RecordBatch| Survey::of(&column(chunk, path)?);
        let mut survey = Survey::default();
        let first = all.first().map(|rows| rows.start..rows.end.min(rows.start + FIRST_ROWS));
        for chunk in table.read(first.as_slice(), &wanted)? {
            survey.merge(survey_of(0, &chunk)?);
        }
        if !is_needed(&survey) {
            return Ok(None);
        }
        scan(&*table, &wanted, &all, survey_of, |other| {
            survey.merge(other);
            Ok(())
        })?;
        if survey.short_years.year_place() != YearPlace::Last {
            let error = error!(Value, "its years have two digits, and may come first; give the column a type of dates");
            return Err(error.in_column(path.join(".")));
        }
        Ok(Some(survey))
    }
}
