//! The span of each series. Series often have the same first and last times, so equal spans are stored once.

use std::sync::Arc;

use ahash::AHashMap;

use super::TimeSpan;
use crate::error::Result;

/// Deduplication stops after this many distinct spans.
const MAX_SHARED: usize = 1 << 16;

#[derive(Clone, Default)]
pub(in crate::dataset) struct Spans {
    distinct: Arc<Vec<TimeSpan>>,
    /// The index in `distinct` of each series' span.
    of_rows: Arc<[u32]>,
}

impl Spans {
    pub fn get(&self, row: usize) -> Option<TimeSpan> {
        self.of_rows.get(row).map(|&at| self.distinct[at as usize])
    }

    /// The spans from the series `first` on.
    pub fn starting_at(&self, first: usize) -> impl ExactSizeIterator<Item = TimeSpan> {
        self.of_rows[first..].iter().map(|&at| self.distinct[at as usize])
    }

    pub fn try_map(&self, change: impl Fn(&TimeSpan) -> Result<TimeSpan>) -> Result<Self> {
        let distinct = self.distinct.iter().map(change).collect::<Result<_>>()?;
        Ok(Self { distinct: Arc::new(distinct), of_rows: self.of_rows.clone() })
    }
}

impl FromIterator<TimeSpan> for Spans {
    fn from_iter<I: IntoIterator<Item = TimeSpan>>(spans: I) -> Self {
        let mut all = SpansBuilder::default();
        spans.into_iter().for_each(|span| all.push_finished(span));
        all.finish()
    }
}

/// The spans of series whose rows are still being read.
#[derive(Default)]
pub(in crate::dataset) struct SpansBuilder {
    distinct: Vec<TimeSpan>,
    known: AHashMap<[u64; 4], u32>,
    /// Indices in `distinct` for the leading series, which are assumed to have no more rows.
    finished: Vec<u32>,
    /// The spans of the remaining series.
    open: Vec<TimeSpan>,
}

impl SpansBuilder {
    fn push_finished(&mut self, span: TimeSpan) {
        let index = self.known.get(&span.to_words()).copied().unwrap_or_else(|| {
            let index = self.distinct.len() as u32;
            if self.known.len() < MAX_SHARED {
                self.known.insert(span.to_words(), index);
            }
            self.distinct.push(span);
            index
        });
        self.finished.push(index);
    }

    /// Widens the span of a series, or starts the span of the next series.
    #[inline]
    pub fn merge(&mut self, series: usize, span: TimeSpan) {
        if series < self.finished.len() {
            self.reopen();
        }
        match self.open.get_mut(series - self.finished.len()) {
            Some(own) => own.merge(span),
            None => self.open.push(span),
        }
    }

    #[cold]
    fn reopen(&mut self) {
        let Self { distinct, finished, open, .. } = std::mem::take(self);
        self.open = finished.into_iter().map(|index| distinct[index as usize]).chain(open).collect();
    }

    /// Deduplicates all but the last span. `merge` undoes this if one of those series gets more rows.
    pub fn finish_all_but_last(&mut self) {
        let last = self.open.pop();
        std::mem::replace(&mut self.open, Vec::from_iter(last)).into_iter().for_each(|span| self.push_finished(span));
    }

    pub fn finish(mut self) -> Spans {
        std::mem::take(&mut self.open).into_iter().for_each(|span| self.push_finished(span));
        Spans { distinct: Arc::new(self.distinct), of_rows: self.finished.into() }
    }
}
