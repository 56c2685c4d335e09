//! Two disjoint shares of a dataset's rows.

use crate::column::{ColumnPath, Names};
use crate::dataset::Dataset;
use crate::dataset::description::{listed, spelled};
use crate::dataset::fingerprint::{Fingerprint, combined_hash};
use crate::dataset::mixture::Mixture;
use crate::dataset::origin::Origin;
use crate::dataset::row_map::RowMap;
use crate::dataset::selection::Selection;
use crate::error::{Result, bail};
use crate::random::Random;
use crate::warning::{Warning, WarningKind};

/// Sets these draws apart from a loader's under the same seed.
const PURPOSE: u64 = u64::from_le_bytes(*b"split\0\0\0");

struct SplitSide {
    fraction: f64,
    seed: u64,
    stratify: Vec<Names>,
    second: bool,
}

impl Dataset {
    /// Two disjoint datasets, each in the rows' own order. The second has `fraction` of the rows,
    /// to the nearest one, drawn uniformly. They share any vocabulary. A mix is split part by part.
    pub fn split(&self, fraction: f64, seed: u64) -> Result<(Self, Self)> {
        self.split_within(fraction, seed, Vec::new())
    }

    /// As [`Self::split`], where each value of `columns` keeps its share to within one row.
    ///
    /// ```
    /// let data = sheaf::Dataset::open("data/reviews.parquet")?;
    /// let (_, test) = data.split_stratified(0.5, 0, ["stars"])?;
    /// assert!(test.filter("stars = 1")?.len()?.abs_diff(data.filter("stars = 1")?.len()? / 2) <= 1);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn split_stratified(
        &self,
        fraction: f64,
        seed: u64,
        columns: impl IntoIterator<Item = impl Into<ColumnPath>>,
    ) -> Result<(Self, Self)> {
        let columns: Vec<ColumnPath> = columns.into_iter().map(Into::into).collect();
        self.split_within(fraction, seed, self.scalars(&columns, "stratify")?)
    }

    fn split_within(&self, fraction: f64, seed: u64, stratify: Vec<Names>) -> Result<(Self, Self)> {
        if !(fraction > 0.0 && fraction < 1.0) {
            bail!(Value, "fraction is the second dataset's share, above 0 and below 1, but found {fraction}");
        }
        if let Some(mix) = self.0.origin.as_mix().filter(|_| stratify.is_empty()) {
            return mix.split(self, fraction, seed);
        }
        let side = |second| {
            self.derive(self.outline().clone(), SplitSide { fraction, seed, stratify: stratify.clone(), second })
        };
        Ok((side(false), side(true)))
    }
}

/// How many of `rows` the second side gets.
pub(super) fn second_share(rows: u64, fraction: f64) -> u64 {
    ((rows as f64 * fraction).round() as u64).min(rows)
}

impl SplitSide {
    fn share_of(&self, rows: u64) -> u64 {
        let second = second_share(rows, self.fraction);
        if self.second { second } else { rows - second }
    }

    fn warn_if_empty(&self, own: &Dataset, rows: u64) {
        if rows == 0 || self.share_of(rows) > 0 {
            return;
        }
        let (side, change) = if self.second { ("second", "raise") } else { ("first", "lower") };
        let cause = format!("split({}) leaves its {side} dataset empty, since len is {rows}", self.fraction);
        let cure = format!("{change} the fraction, or cut within each series with split_time");
        own.warnings().give(Warning::new(WarningKind::Options, cause, cure));
    }

    /// How many rows of each class the second side gets. The largest remainders are rounded up, equal ones at random.
    fn seconds(&self, sizes: &[u64], random: &mut Random) -> Vec<u64> {
        let exact = |class: usize| sizes[class] as f64 * self.fraction;
        let mut classes: Vec<usize> = (0..sizes.len()).collect();
        let mut seconds: Vec<u64> = classes.iter().map(|&class| exact(class) as u64).collect();
        let left = second_share(sizes.iter().sum(), self.fraction).saturating_sub(seconds.iter().sum());
        random.shuffle(&mut classes);
        classes.sort_by(|&a, &b| exact(b).fract().total_cmp(&exact(a).fract()));
        for &class in classes.iter().take(left as usize) {
            seconds[class] += 1;
        }
        seconds
    }

    /// Knuth's selection sampling in each class: a row is drawn with the chance that leaves the count exact.
    fn draw(&self, mut sizes: Vec<u64>, class_of: impl Fn(u64) -> usize) -> Selection {
        let mut random = Random::keyed(&[self.seed, PURPOSE]);
        let mut to_draw = self.seconds(&sizes, &mut random);
        Selection::of(sizes.iter().sum(), |row| {
            let class = class_of(row);
            let drawn = random.below(sizes[class]) < to_draw[class];
            sizes[class] -= 1;
            to_draw[class] -= u64::from(drawn);
            drawn == self.second
        })
    }
}

impl Origin for SplitSide {
    fn describe(&self) -> String {
        let stratify =
            if self.stratify.is_empty() { String::new() } else { format!(", stratify={}", listed(&self.stratify)) };
        format!("split({}, seed={}{stratify})[{}]", self.fraction, self.seed, u8::from(self.second))
    }

    fn identity(&self) -> Option<String> {
        Some(format!("split {} {} {} {}", self.fraction, self.seed, self.second, spelled(&self.stratify)))
    }

    fn fingerprint(&self, own: &Dataset) -> Fingerprint {
        let before = own.input().fingerprint();
        let split = combined_hash([before.split, self.fraction.to_bits(), self.seed, self.second.into()]);
        let after = Fingerprint { split, ..before };
        if self.stratify.is_empty() { after } else { after.with_step(&format!("stratify {}", spelled(&self.stratify))) }
    }

    fn over_copies(&self, own: &Dataset) -> Result<Option<Dataset>> {
        let Some(whole) = own.input().over_copies()?.filter(|_| self.stratify.is_empty()) else { return Ok(None) };
        let (first, second) = whole.split(self.fraction, self.seed)?;
        Ok(Some(if self.second { second } else { first }))
    }

    fn row_count(&self, own: &Dataset) -> Result<u64> {
        let rows = own.input().row_count()?;
        self.warn_if_empty(own, rows);
        Ok(self.share_of(rows))
    }

    fn row_map(&self, own: &Dataset) -> Result<RowMap> {
        let whole = own.input();
        let selection = match whole.mixture()? {
            _ if !self.stratify.is_empty() => {
                let strata = whole.strata(&self.stratify)?;
                self.draw(strata.sizes, |row| strata.of_rows[row as usize] as usize)
            }
            Some(Mixture { parts, .. }) => {
                let sizes = parts.iter().map(|part| part.rows.end - part.rows.start).collect();
                self.draw(sizes, |row| parts.partition_point(|part| part.rows.end <= row))
            }
            None => self.draw(vec![whole.row_count()?], |_| 0),
        };
        if selection.len() == 0 {
            self.warn_if_empty(own, whole.row_count()?);
        }
        Ok(RowMap::Kept(selection.into()))
    }

    fn mixture(&self, own: &Dataset) -> Result<Mixture> {
        let (Some(whole), RowMap::Kept(kept)) = (own.input().mixture()?, own.row_map()?) else {
            unreachable!("a split keeps rows, and is drawn from only if its input is")
        };
        Ok(Mixture::new(whole.among(kept).parts, whole.chosen_rows().map(|rows| self.share_of(rows)), kept.len()))
    }
}
