//! Two disjoint shares of a dataset's rows.

use serde::{Deserialize, Serialize};

use crate::column::{ColumnPath, Names};
use crate::dataset::Dataset;
use crate::dataset::description::listed;
use crate::dataset::exec::RowMap;
use crate::dataset::mixture::Mixture;
use crate::dataset::ops::union::{Mix, mix};
use crate::dataset::outline::{Outline, is_default};
use crate::dataset::selection::Selection;
use crate::error::{Result, bail};
use crate::memory::Threads;
use crate::random::Random;

/// Sets these draws apart from a loader's under the same seed.
const PURPOSE: u64 = u64::from_le_bytes(*b"split\0\0\0");

/// One side of a split: 0 for training, or 1.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Split {
    pub fraction: f64,
    pub seed: u64,
    pub stratify: Vec<Names>,
    pub part: usize,
    /// Set if some rows are repeats, which then count as one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keeps_repeats_together: bool,
    /// As under versions 1 and 2 of the order, for a state that was saved in those.
    #[serde(default, skip_serializing_if = "is_default")]
    pub weighs_test_part: bool,
}

impl Dataset {
    /// Two disjoint datasets, each in the rows' own order. The second has `fraction` of the rows,
    /// to the nearest one, drawn uniformly.
    ///
    /// Earlier and later steps are fitted on the first, and weights apply to it alone. A row that was repeated lands on
    /// one side. A mix is split part by part.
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
        let keeps_repeats_together = Threads::shared().run(|| self.first_copies())?.is_some();
        let split = Split { fraction, seed, stratify, part: 0, keeps_repeats_together, weighs_test_part: false };
        let parts = self.split_by_parts(&split)?;
        if self.has_counted_rows() {
            Threads::shared().run(|| parts.iter().try_for_each(|part| part.row_count().map(drop)))?;
        }
        Ok((parts[0].clone(), parts[1].clone()))
    }

    /// Both sides. Those of a mix are mixes of its parts' sides.
    pub(crate) fn split_by_parts(&self, split: &Split) -> Result<Vec<Self>> {
        let Some(own) = self.node().get::<Mix>().filter(|_| split.stratify.is_empty() && !split.keeps_repeats_together)
        else {
            return self.parts(2, |part| Split { part, ..split.clone() });
        };
        let sides = self.parents().iter().map(|part| part.split_by_parts(split)).collect::<Result<Vec<_>>>()?;
        let rows = self.len()?;
        let held_out = second_share(rows, split.fraction);
        let side = |part: usize, rows| {
            mix(&Vec::from_iter(sides.iter().map(|own| own[part].clone())), &own.shares, Some(rows))
        };
        Ok(vec![side(0, rows - held_out)?, side(1, held_out)?])
    }
}

/// How many of `rows` the second side gets.
fn second_share(rows: u64, fraction: f64) -> u64 {
    ((rows as f64 * fraction).round() as u64).min(rows)
}

impl Split {
    fn share_of(&self, rows: u64) -> u64 {
        let second = second_share(rows, self.fraction);
        if self.part > 0 { second } else { rows - second }
    }

    /// Its share of `rows`, which must not be none of some.
    pub(in crate::dataset) fn row_count(&self, rows: u64) -> Result<u64> {
        if rows > 0 && self.share_of(rows) == 0 {
            let (side, change) = if self.part > 0 { ("second", "raise") } else { ("first", "lower") };
            bail!(
                Value,
                "split({}) leaves its {side} dataset empty, since len is {rows}; {change} the fraction, or cut within \
                 each series with split_time",
                self.fraction
            );
        }
        Ok(self.share_of(rows))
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
    ///
    /// A row whose first copy comes before it follows that.
    fn draw(
        &self,
        mut sizes: Vec<u64>,
        class_of: impl Fn(u64) -> usize,
        firsts: Option<Vec<u32>>,
    ) -> Result<Selection> {
        let (rows, mut random) = (sizes.iter().sum(), Random::keyed(&[self.seed, PURPOSE]));
        for (_, row) in firsts.iter().flatten().zip(0..).filter(|&(&first, row)| first != row) {
            sizes[class_of(row.into())] -= 1;
        }
        self.row_count(sizes.iter().sum())?;
        let mut to_draw = self.seconds(&sizes, &mut random);
        let mut is_own = |row: u64| {
            let class = class_of(row);
            let drawn = random.below(sizes[class]) < to_draw[class];
            sizes[class] -= 1;
            to_draw[class] -= u64::from(drawn);
            drawn == (self.part > 0)
        };
        let Some(firsts) = firsts else { return Ok(Selection::of(rows, is_own)) };
        let mut sides = Vec::with_capacity(firsts.len());
        Ok(Selection::of(rows, |row| {
            let side = sides.get(firsts[row as usize] as usize).copied().unwrap_or_else(|| is_own(row));
            sides.push(side);
            side
        }))
    }

    pub(in crate::dataset) fn describe(&self) -> String {
        let stratify =
            if self.stratify.is_empty() { String::new() } else { format!(", stratify={}", listed(&self.stratify)) };
        format!("split({}, seed={}{stratify})[{}]", self.fraction, self.seed, self.part)
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(Outline, ())> {
        Ok((inputs[0].outline().of_part(if self.weighs_test_part { 0 } else { self.part }), ()))
    }

    pub(in crate::dataset) fn rows(&self, own: &Dataset) -> Result<RowMap> {
        let whole = &own.inputs()[own.inputs().len() - 1];
        let firsts = if self.keeps_repeats_together { whole.first_copies()? } else { None };
        let selection = match whole.mixture()? {
            _ if !self.stratify.is_empty() => {
                let strata = whole.strata(&self.stratify)?;
                self.draw(strata.sizes, |row| strata.of_rows[row as usize] as usize, firsts)
            }
            Some(Mixture { parts, .. }) => {
                let sizes = parts.iter().map(|part| part.rows.end - part.rows.start).collect();
                self.draw(sizes, |row| parts.partition_point(|part| part.rows.end <= row), firsts)
            }
            None => self.draw(vec![whole.row_count()?], |_| 0, firsts),
        };
        Ok(RowMap::Kept(selection?.into()))
    }

    pub(in crate::dataset) fn mixture(&self, whole: &Mixture, kept: &Selection) -> Mixture {
        Mixture::new(whole.among(kept).parts, whole.chosen_rows().map(|rows| self.share_of(rows)), kept.len())
    }
}
