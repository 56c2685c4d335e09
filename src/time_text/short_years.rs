//! Infers whether dates such as `24/01/15` have the year first, from the distinct values of their first and last parts.

use chrono::Datelike;

use super::column::Moments;
use super::moment::Moment;

/// Every month has this many days, while few tables span this many years of one century.
const MONTH_DAYS: u32 = 28;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum YearPosition {
    First,
    Last,
    Ambiguous,
}

/// A summary of a column's dates, parsed with the year first.
#[derive(Clone, Default)]
pub(crate) struct ShortYears {
    has_misfit: bool,
    /// A bit for each value of the first part, and of the last.
    firsts: u128,
    lasts: u128,
    pub moments: Moments,
}

impl ShortYears {
    #[inline]
    pub fn add(&mut self, text: &str) {
        if self.has_misfit {
            return;
        }
        let Some(moment @ Moment { dates: [Some(date), _], .. }) = Moment::parse_year_first(text) else {
            return self.has_misfit = true;
        };
        self.firsts |= 1 << (date.year() % 100);
        self.lasts |= 1 << date.day();
        self.moments.add(&moment);
    }

    pub fn merge(&mut self, other: Self) {
        self.has_misfit |= other.has_misfit;
        self.firsts |= other.firsts;
        self.lasts |= other.lasts;
        self.moments.merge(other.moments);
    }

    pub fn has_misfit(&self) -> bool {
        self.has_misfit
    }

    /// Whether every date is valid with the year first.
    pub fn fits(&self) -> bool {
        !self.has_misfit && self.firsts != 0
    }

    /// The year is assumed to be last, unless the last parts look more like days than the first parts do.
    pub fn year_position(&self) -> YearPosition {
        let ends_months = |parts: u128| parts.trailing_zeros() >= MONTH_DAYS && parts.ilog2() <= 31;
        let bounds_months = |parts: u128| parts == 1 << 1 || ends_months(parts);
        let span = |parts: u128| parts.ilog2() - parts.trailing_zeros();
        let Self { firsts, lasts, .. } = *self;
        if !self.fits() || firsts == 1 << 1 {
            YearPosition::Last
        } else if lasts.count_ones() >= MONTH_DAYS && firsts.count_ones() < MONTH_DAYS {
            YearPosition::First
        } else if !ends_months(firsts)
            && (span(lasts) > 2 * span(firsts) || (bounds_months(lasts) && firsts.trailing_zeros() > 9))
        {
            YearPosition::Ambiguous
        } else {
            YearPosition::Last
        }
    }
}
