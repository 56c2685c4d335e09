//! Two disjoint shares of a dataset's rows.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;

use super::groups::DEFAULT_MEMORY;
use super::selection::{Selected, Selection};
use super::{Dataset, Origin};
use crate::error::{Result, bail};
use crate::random::Random;
use crate::source::Table;

/// Sets these draws apart from a loader's under the same seed.
const PURPOSE: u64 = u64::from_le_bytes(*b"split\0\0\0");
const ROWS_AT_ONCE: usize = 1 << 16;

pub(super) struct Split {
    pub whole: Dataset,
    pub fraction: f64,
    pub seed: u64,
    pub second: bool,
}

impl Dataset {
    /// Two disjoint datasets, each in the rows' own order. The second has `fraction` of the rows or groups,
    /// to the nearest one, drawn uniformly. They share any vocabulary. A mix is split part by part.
    pub fn split(&self, fraction: f64, seed: u64) -> Result<(Self, Self)> {
        if !(fraction > 0.0 && fraction < 1.0) {
            bail!(Value, "fraction is the second dataset's share, above 0 and below 1, but found {fraction}");
        }
        if let Origin::Mix(mix) = &self.0.origin {
            return mix.split(fraction, seed);
        }
        let side = |second| {
            Self::new(
                self.schema(),
                Origin::Split(Split { whole: self.clone(), fraction, seed, second }),
                self.warnings().clone(),
            )
        };
        Ok((side(false), side(true)))
    }
}

/// How many of `rows` the second side gets.
pub(super) fn second_share(rows: u64, fraction: f64) -> u64 {
    ((rows as f64 * fraction).round() as u64).min(rows)
}

impl Split {
    pub fn len(&self) -> Result<u64> {
        let rows = self.whole.len()?;
        let second = second_share(rows, self.fraction);
        Ok(if self.second { second } else { rows - second })
    }

    /// Knuth's selection sampling: a row is drawn with the chance that leaves the count exact.
    pub fn selection(&self) -> Result<Selection> {
        let rows = self.whole.len()?;
        let (mut random, mut to_draw) = (Random::keyed(&[self.seed, PURPOSE]), second_share(rows, self.fraction));
        let mut selection = Selection::default();
        for first in (0..rows).step_by(ROWS_AT_ONCE) {
            let mask = BooleanBuffer::collect_bool((rows - first).min(ROWS_AT_ONCE as u64) as usize, |row| {
                let drawn = random.below(rows - first - row as u64) < to_draw;
                to_draw -= u64::from(drawn);
                drawn == self.second
            });
            selection.push(first, &mask);
        }
        Ok(selection)
    }

    pub fn table(&self) -> Result<Arc<dyn Table>> {
        Ok(Arc::new(Selected { inner: self.whole.table_in_steps(DEFAULT_MEMORY)?, selection: self.selection()? }))
    }
}
