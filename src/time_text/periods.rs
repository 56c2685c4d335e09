//! Months and quarters in text, such as `2024-01`, `Jan 2024`, `Jan-24`, `2024M01` and `1998 Q1`.

use chrono::{Month, NaiveDate};

/// The first day of the month or quarter in `text`.
pub(crate) fn period_start(text: &str) -> Option<NaiveDate> {
    let is_gap = |c: char| matches!(c, ' ' | '-' | '/');
    let year_of = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit()).then(|| part.parse().ok())?;
    // Spreadsheets write a month as `Jan-24`, and a day as `24-Jan`.
    if let Some((name, year)) = text.split_once('-').filter(|(_, year)| year.len() == 2)
        && let (Ok(month), Some(year)) = (name.parse::<Month>(), year_of(year))
    {
        return NaiveDate::from_ymd_opt(whole_year(year), month.number_from_month(), 1);
    }
    let year_first = text.split_at_checked(4).and_then(|(year, rest)| Some((year_of(year)?, rest)));
    let (year, rest) = year_first.or_else(|| {
        let (rest, year) = text.split_at_checked(text.len().checked_sub(4)?)?;
        Some((year_of(year)?, rest))
    })?;
    let period = rest.trim_matches(is_gap);
    let (word, digits) = period.split_at(period.find(|c: char| c.is_ascii_digit()).unwrap_or(period.len()));
    let number = || digits.parse::<u32>().ok().filter(|_| digits.len() <= 2);
    let month = match word {
        // Without a separator, `202401` could be a week or a plain number.
        "" if period.len() < rest.len() => number()?,
        "M" | "m" => number()?,
        "Q" | "q" => 3 * number()?.checked_sub(1)? + 1,
        _ => match period.trim_end_matches(['.', ',']) {
            name if name.eq_ignore_ascii_case("sept") => 9,
            name => name.parse::<Month>().ok()?.number_from_month(),
        },
    };
    NaiveDate::from_ymd_opt(year, month, 1)
}

/// Expands a two-digit year, as POSIX does.
pub(super) fn whole_year(short: i32) -> i32 {
    short + if short < 69 { 2000 } else { 1900 }
}
