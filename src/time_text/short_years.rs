//! Whether dates such as `24/01/15` have their year first, by the values that their first and last parts take.

use chrono::Datelike;

use super::column::Moments;
use super::moment::Moment;

/// Every month has so many days. Few tables have so many years, all in this century.
const MONTH_DAYS: u32 = 28;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum YearPlace {
    First,
    Last,
    Ambiguous,
}

/// The dates of a column, read with the year first.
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

    /// Whether all can have their year first.
    pub fn fits(&self) -> bool {
        !self.has_misfit && self.firsts != 0
    }

    /// The year is last, as is usual, unless the last parts look more like days than the first do.
    pub fn year_place(&self) -> YearPlace {
        let ends_months = |parts: u128| parts.trailing_zeros() >= MONTH_DAYS && parts.ilog2() <= 31;
        let bounds_months = |parts: u128| parts == 1 << 1 || ends_months(parts);
        let span = |parts: u128| parts.ilog2() - parts.trailing_zeros();
        let Self { firsts, lasts, .. } = *self;
        if !self.fits() || firsts == 1 << 1 {
            YearPlace::Last
        } else if lasts.count_ones() >= MONTH_DAYS && firsts.count_ones() < MONTH_DAYS {
            YearPlace::First
        } else if !ends_months(firsts)
            && (span(lasts) > 2 * span(firsts) || (bounds_months(lasts) && firsts.trailing_zeros() > 9))
        {
            YearPlace::Ambiguous
        } else {
            YearPlace::Last
        }
    }
}
