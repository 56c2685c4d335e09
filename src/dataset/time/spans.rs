//! The place of each series on a grid. Series often share their first and last times, which are then stored once.

use std::sync::Arc;

use ahash::AHashMap;

use super::TimeSpan;
use crate::error::Result;

/// Once so many spans differ, no more are remembered for sharing.
const MOST_SHARED: usize = 1 << 16;

#[derive(Clone, Default)]
pub(in crate::dataset) struct Spans {
    distinct: Arc<Vec<TimeSpan>>,
    /// The position among those of each series' own.
    of_rows: Arc<[u32]>,
}

impl Spans {
    pub fn get(&self, row: usize) -> Option<TimeSpan> {
        self.of_rows.get(row).map(|&at| self.distinct[at as usize])
    }

    /// Those from the series `first` on.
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
        let mut distinct = Vec::new();
        let mut known = AHashMap::new();
        let place = |span: TimeSpan| {
            if let Some(&place) = known.get(&span.to_words()) {
                return place;
            }
            let place = distinct.len() as u32;
            if known.len() < MOST_SHARED {
                known.insert(span.to_words(), place);
            }
            distinct.push(span);
            place
        };
        let of_rows = spans.into_iter().map(place).collect();
        Self { distinct: Arc::new(distinct), of_rows }
    }
}
