//! The date order and the zone of a text column, which one chunk alone may not determine.

use arrow::compute::cast;
use arrow::util::display::array_value_to_string;
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, TimeUnit};
use serde::{Deserialize, Serialize};

use super::clock::{Clock, check_parsed};
use crate::column::Names;
use crate::dataset::Dataset;
use crate::dataset::nested::column;
use crate::dataset::scan::{pieces, scan};
use crate::error::{Error, Result, error};
use crate::source::{CsvOptions, is_null_cell};
use crate::time_text::{Moment, Moments, ShortYears, YearPosition, moment_array, parse_column};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TextTimes {
    /// Whether `01/02/2024` is in February, if the column has such dates and they determine it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub day_first: Option<bool>,
    /// A zone that matches the UTC offsets in the column.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
}

impl TextTimes {
    /// The format of text that is compared with a column of `data_type`: it has that column's zone.
    pub fn compared_with(data_type: &DataType) -> Self {
        let zone = if let DataType::Timestamp(_, zone) = data_type { zone.as_deref().map(str::to_owned) } else { None };
        Self { day_first: None, zone }
    }

    /// Parses timestamps in the zone, to microseconds. With no zone, a UTC offset is an error.
    pub fn parse(&self, texts: &ArrayRef) -> Result<ArrayRef> {
        let moments = parse_column(texts, self.day_first)?;
        self.check_offsets(texts, &moments)?;
        self.timestamps(texts, moments, TimeUnit::Microsecond)
    }

    /// Like [`Self::parse`], but in nanoseconds if the text has them. With `are_dates` and no zone, the
    /// timestamps are the local times as written.
    pub fn parse_exactly(&self, texts: &ArrayRef, are_dates: bool) -> Result<ArrayRef> {
        let moments = parse_column(texts, self.day_first)?;
        if !are_dates {
            self.check_offsets(texts, &moments)?;
        }
        let has_nanoseconds = moments.iter().flatten().any(Moment::has_nanoseconds);
        self.timestamps(texts, moments, if has_nanoseconds { TimeUnit::Nanosecond } else { TimeUnit::Microsecond })
    }

    fn check_offsets(&self, texts: &ArrayRef, moments: &[Option<Moment>]) -> Result<()> {
        if self.zone.is_none()
            && let Some(row) = moments.iter().position(|moment| moment.is_some_and(|moment| moment.offset.is_some()))
        {
            return Err(mixed_zones(&format!("'{}'", array_value_to_string(texts, row)?)).at_row(row as u64));
        }
        Ok(())
    }

    fn timestamps(&self, texts: &ArrayRef, moments: Vec<Option<Moment>>, unit: TimeUnit) -> Result<ArrayRef> {
        let clock = Clock::of(&DataType::Timestamp(unit, self.zone.as_deref().map(Into::into)))?;
        let tick = |moment: Moment| match moment.offset.filter(|_| clock.has_zone()) {
            Some(_) => moment.value(clock.data_type(), false),
            None => clock.tick(&moment.local()?),
        };
        let ticks = moments.into_iter().map(|moment| tick(moment?));
        check_parsed(texts, moment_array(ticks.collect(), clock.data_type())?)
    }
}

/// The order of the day, month and year in a column's dates.
#[derive(Default)]
pub(in crate::dataset) struct DateOrder {
    /// None if the dates do not show the order.
    pub day_first: Option<bool>,
    pub is_year_first: bool,
}

/// The error for `zoned`, a time or a type with a zone, next to times that have none.
pub(in crate::dataset) fn mixed_zones(zoned: &str) -> Error {
    error!(
        Type,
        "cannot compare {zoned}, which has a zone or UTC offset, with times that have none; give all the times a zone, or \
         none. If timestamps with no zone are in UTC, replace them by to_timestamp(epoch(x)) with compute"
    )
}

/// What has been inferred from some of a column's values.
#[derive(Default)]
struct FormatEvidence {
    moments: Moments,
    /// Whether some date is invalid with the month first, and whether some date is invalid with the day first.
    is_invalid: [bool; 2],
    has_either_order: bool,
    short_years: ShortYears,
}

impl FormatEvidence {
    fn of(texts: &ArrayRef) -> Result<Self> {
        let mut evidence = Self::default();
        let texts = cast(texts, &DataType::Utf8View)?;
        for moment in texts.as_string_view().iter().flatten().filter_map(Moment::parse_time_or_period) {
            evidence.moments.add(&moment);
            evidence.is_invalid = [0, 1].map(|reading| evidence.is_invalid[reading] || moment.dates[reading].is_none());
            evidence.has_either_order |= moment.has_either_order;
        }
        // A null marker such as `NA` says nothing about where the year is.
        let trimmed = texts.as_string_view().iter().flatten().map(str::trim);
        trimmed.filter(|text| !is_null_cell(text)).for_each(|text| evidence.short_years.add(text));
        Ok(evidence)
    }

    fn day_first(&self) -> Option<bool> {
        (self.is_invalid[0] != self.is_invalid[1]).then_some(self.is_invalid[0])
    }

    fn merge(&mut self, other: Self) {
        self.moments.merge(other.moments);
        self.short_years.merge(other.short_years);
        self.is_invalid = [0, 1].map(|reading| self.is_invalid[reading] || other.is_invalid[reading]);
        self.has_either_order |= other.has_either_order;
    }
}

impl Dataset {
    /// None if the first rows have no UTC offsets, and no dates with an ambiguous order of day and month.
    pub(in crate::dataset) fn text_times(&self, path: &Names) -> Result<Option<TextTimes>> {
        let Some(evidence) = self.infer_format(path, |it| it.has_either_order || it.moments.zone(false).is_some())?
        else {
            return Ok(None);
        };
        if evidence.moments.mixes_zoned_and_local() {
            let error = error!(Value, "some times have an offset and some have none; give all of them one, or none");
            return Err(error.in_column(path.join(".")));
        }
        let zone = evidence.moments.zone(evidence.day_first().unwrap_or(true)).map(|zone| zone.to_string());
        Ok(Some(TextTimes { day_first: evidence.day_first(), zone }))
    }

    /// Whether days come before months in a text column, if its values determine that.
    pub(in crate::dataset) fn has_days_first(&self, path: &Names) -> Result<Option<bool>> {
        Ok(self.infer_format(path, |it| it.has_either_order)?.and_then(|evidence| evidence.day_first()))
    }

    /// The order in which a CSV reader with these options parses the dates of a text column.
    pub(in crate::dataset) fn date_order(&self, path: &Names, csv: &CsvOptions) -> Result<DateOrder> {
        let Some(evidence) = self.format_evidence(path, |it| it.has_either_order || it.short_years.fits())? else {
            return Ok(DateOrder::default());
        };
        let is_year_first = csv.year_position(&evidence.short_years) == YearPosition::First;
        Ok(DateOrder { day_first: csv.day_first.or(evidence.day_first()).filter(|_| !is_year_first), is_year_first })
    }

    /// Like [`Self::format_evidence`], but rejects dates whose two-digit years may come first.
    fn infer_format(&self, path: &Names, is_needed: fn(&FormatEvidence) -> bool) -> Result<Option<FormatEvidence>> {
        let evidence = self.format_evidence(path, is_needed)?;
        if evidence.as_ref().is_some_and(|it| it.short_years.year_position() != YearPosition::Last) {
            let error = error!(Value, "its years have two digits, and may come first; give the column a type of dates");
            return Err(error.in_column(path.join(".")));
        }
        Ok(evidence)
    }

    /// Reads the whole column only if `is_needed` is true of its first rows.
    fn format_evidence(&self, path: &Names, is_needed: fn(&FormatEvidence) -> bool) -> Result<Option<FormatEvidence>> {
        const FIRST_ROWS: u64 = 256;
        let (table, wanted) = self.rows_to_scan(std::slice::from_ref(path))?;
        let all = pieces(&*table, &wanted)?;
        let evidence_of = |_, chunk: &RecordBatch| FormatEvidence::of(&column(chunk, path)?);
        let mut evidence = FormatEvidence::default();
        let first = all.first().map(|rows| rows.start..rows.end.min(rows.start + FIRST_ROWS));
        for chunk in table.read(first.as_slice(), &wanted)? {
            evidence.merge(evidence_of(0, &chunk)?);
        }
        if !is_needed(&evidence) {
            return Ok(None);
        }
        scan(&*table, &wanted, &all, evidence_of, |other| {
            evidence.merge(other);
            Ok(())
        })?;
        Ok(Some(evidence))
    }
}
