//! Train/test splits and cross-validation folds.

use serde::{Deserialize, Serialize};

use super::filter::cached_rows;
use crate::column::{ColumnPath, Names};
use crate::dataset::Dataset;
use crate::dataset::description::listed;
use crate::dataset::exec::RowMap;
use crate::dataset::info::{DatasetInfo, into_paths, is_default};
use crate::dataset::mixture::Mixture;
use crate::dataset::ops::union::Mix;
use crate::dataset::selection::Selection;
use crate::error::{Result, bail};
use crate::memory::Threads;
use crate::random::Random;

/// Makes these draws independent of a loader's with the same seed.
pub(super) const PURPOSE: u64 = u64::from_le_bytes(*b"split\0\0\0");

const MAX_FOLDS: u32 = 100_000;

/// One side of a split: `part` is 0 for the training split and 1 for the held-out split.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Split {
    pub fraction: f64,
    pub seed: u64,
    pub stratify: Vec<Names>,
    pub part: usize,
    /// Set if some rows are duplicated. A row and its copies then count as one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keeps_repeats_together: bool,
    /// The behaviour of order versions 1 and 2, for resuming a state that was saved with them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub weighs_test_part: bool,
    /// The key whose rows stay together.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub by: Vec<Names>,
    /// The fold that is held out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fold: Option<Fold>,
    /// How many earlier splits have the same key and seed. It salts the hash, since those left only some hash values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nesting: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Fold {
    pub index: u32,
    pub count: u32,
}

/// How [`Dataset::split_with`] and [`Dataset::folds`] draw their rows.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SplitOptions {
    seed: u64,
    by: Option<Vec<ColumnPath>>,
    stratify: Option<Vec<ColumnPath>>,
}

impl SplitOptions {
    /// Rows are sampled uniformly with this seed.
    pub fn new(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    /// Keeps the rows with the same values of `keys` together. A key is assigned by a hash of its value and the seed,
    /// so it stays on its side when rows are added or removed.
    pub fn by(self, keys: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Self {
        Self { by: Some(into_paths(keys)), ..self }
    }

    /// Each value of `columns` keeps its proportion to within one row. With [`Self::by`], keys are assigned to
    /// preserve the proportions as far as possible, and a key's side then depends on the other rows.
    pub fn stratify(self, columns: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Self {
        Self { stratify: Some(into_paths(columns)), ..self }
    }
}

impl Dataset {
    /// Two disjoint datasets, each in the original row order. The second has `fraction` of the rows,
    /// rounded to the nearest row and sampled uniformly.
    ///
    /// Earlier and later steps are fitted on the first dataset, and weights apply only there. All copies of a repeated
    /// row land on one side. Each dataset of a mix is split separately.
    pub fn split(&self, fraction: f64, seed: u64) -> Result<(Self, Self)> {
        self.split_with(fraction, &SplitOptions::new(seed))
    }

    /// As [`Self::split`], where each value of `columns` keeps its proportion to within one row.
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
        self.split_with(fraction, &SplitOptions::new(seed).stratify(columns))
    }

    /// As [`Self::split`], with options.
    ///
    /// ```
    /// let sales = sheaf::Dataset::open("data/sales.parquet")?;
    /// let (train, test) = sales.split_with(0.5, &sheaf::SplitOptions::new(0).by(["store"]))?;
    /// assert_ne!(train.filter("store = 1")?.is_empty()?, test.filter("store = 1")?.is_empty()?);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn split_with(&self, fraction: f64, options: &SplitOptions) -> Result<(Self, Self)> {
        if !(fraction > 0.0 && fraction < 1.0) {
            bail!(Value, "fraction is the second dataset's share, above 0 and below 1, but found {fraction}");
        }
        self.sides(&self.split_node(fraction, options)?)
    }

    /// The training and validation splits of `count` folds. Every row is in exactly one validation split.
    ///
    /// Earlier and later steps are fitted on the training split of each fold.
    ///
    /// ```
    /// let folds = sheaf::Dataset::open("data/reviews.parquet")?.folds(5, &sheaf::SplitOptions::new(0))?;
    /// assert_eq!((folds[4].0.len()?, folds[4].1.len()?), (800, 200));
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn folds(&self, count: u32, options: &SplitOptions) -> Result<Vec<(Self, Self)>> {
        if !(2..=MAX_FOLDS).contains(&count) {
            bail!(Value, "folds expects a count from 2 to {MAX_FOLDS}, found {count}");
        }
        let split = self.split_node(1.0 / f64::from(count), options)?;
        (0..count).map(|index| self.sides(&Split { fold: Some(Fold { index, count }), ..split.clone() })).collect()
    }

    fn split_node(&self, fraction: f64, options: &SplitOptions) -> Result<Split> {
        let resolved = |paths: &Option<Vec<ColumnPath>>, option| match paths {
            Some(paths) => self.scalars(paths, option),
            None => Ok(Vec::new()),
        };
        let by = resolved(&options.by, "by")?;
        Ok(Split {
            fraction,
            seed: options.seed,
            stratify: resolved(&options.stratify, "stratify")?,
            part: 0,
            // Copies of a row share its key, so they stay together anyway.
            keeps_repeats_together: by.is_empty() && Threads::shared().run(|| self.first_copies())?.is_some(),
            weighs_test_part: false,
            nesting: if by.is_empty() { 0 } else { self.count_splits_by(&by, options.seed)? },
            by,
            fold: None,
        })
    }

    fn count_splits_by(&self, by: &[Names], seed: u64) -> Result<u64> {
        self.fold(|_| false, &mut |data, inputs: Vec<u64>| {
            let is_same = data.node().get::<Split>().is_some_and(|split| split.by == by && split.seed == seed);
            Ok(inputs[..data.parents().len()].iter().copied().max().unwrap_or(0) + u64::from(is_same))
        })
    }

    fn sides(&self, split: &Split) -> Result<(Self, Self)> {
        let parts = self.split_by_parts(split)?;
        if self.has_counted_rows() && split.by.is_empty() {
            Threads::shared().run(|| parts.iter().try_for_each(|part| part.row_count().map(drop)))?;
        }
        Ok((parts[0].clone(), parts[1].clone()))
    }

    /// Both sides. For a mix, each side is a mix of the corresponding sides of its datasets.
    pub(crate) fn split_by_parts(&self, split: &Split) -> Result<Vec<Self>> {
        let is_plain = !split.reads_values() && !split.keeps_repeats_together && split.fold.is_none();
        let Some(own) = self.node().get::<Mix>().filter(|_| is_plain) else {
            return self.parts(2, |part| Split { part, ..split.clone() });
        };
        let sides = self.parents().iter().map(|part| part.split_by_parts(split)).collect::<Result<Vec<_>>>()?;
        let rows = self.len()?;
        let held_out = held_out_count(rows, split.fraction);
        let side = |part: usize, rows| own.over(&Vec::from_iter(sides.iter().map(|own| own[part].clone())), rows);
        Ok(vec![side(0, rows - held_out)?, side(1, held_out)?])
    }
}

/// How many of `rows` are held out.
fn held_out_count(rows: u64, fraction: f64) -> u64 {
    ((rows as f64 * fraction).round() as u64).min(rows)
}

impl Split {
    /// Whether the values of some columns decide which rows are selected.
    pub(in crate::dataset) fn reads_values(&self) -> bool {
        !self.stratify.is_empty() || !self.by.is_empty()
    }

    /// Whether the row count follows from the input's row count.
    pub(in crate::dataset) fn has_exact_share(&self) -> bool {
        !self.keeps_repeats_together && self.by.is_empty()
    }

    fn share_of(&self, rows: u64) -> u64 {
        let second = match self.fold {
            Some(Fold { index, count }) => rows.saturating_sub(index.into()).div_ceil(count.into()),
            None => held_out_count(rows, self.fraction),
        };
        if self.part > 0 { second } else { rows - second }
    }

    /// The row count of this side. An empty side of a non-empty input is an error.
    pub(in crate::dataset) fn row_count(&self, rows: u64) -> Result<u64> {
        if let Some(Fold { count, .. }) = self.fold.filter(|fold| (1..fold.count.into()).contains(&rows)) {
            bail!(Value, "folds({count}) needs a row for each fold, and len is {rows}; lower the count");
        }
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

    /// How many rows of each class are held out, by the largest remainder method with random tie-breaking.
    fn held_out_counts(&self, sizes: &[u64], random: &mut Random) -> Vec<u64> {
        let exact = |class: usize| sizes[class] as f64 * self.fraction;
        let mut classes: Vec<usize> = (0..sizes.len()).collect();
        let mut held_out_counts: Vec<u64> = classes.iter().map(|&class| exact(class) as u64).collect();
        let left = held_out_count(sizes.iter().sum(), self.fraction).saturating_sub(held_out_counts.iter().sum());
        random.shuffle(&mut classes);
        classes.sort_by(|&a, &b| exact(b).fract().total_cmp(&exact(a).fract()));
        for &class in classes.iter().take(left as usize) {
            held_out_counts[class] += 1;
        }
        held_out_counts
    }

    /// Returns a function that decides whether the next row of a class is held out.
    fn sampler(&self, mut sizes: Vec<u64>) -> Box<dyn FnMut(usize) -> bool> {
        let mut random = Random::keyed(&[self.seed, PURPOSE]);
        let Some(Fold { index, count }) = self.fold else {
            // Knuth's selection sampling: a row is drawn with the probability that keeps the count exact.
            let mut to_draw = self.held_out_counts(&sizes, &mut random);
            return Box::new(move |class| {
                let drawn = random.below(sizes[class]) < to_draw[class];
                sizes[class] -= 1;
                to_draw[class] -= u64::from(drawn);
                drawn
            });
        };
        // Folds are assigned round-robin across the classes, then shuffled within each class, identically for
        // every fold.
        let mut folds = (0..count).cycle();
        let assign = |size: u64| {
            let mut is_held_out: Vec<bool> = folds.by_ref().take(size as usize).map(|fold| fold == index).collect();
            random.shuffle(&mut is_held_out);
            is_held_out
        };
        let mut assigned: Vec<Vec<bool>> = sizes.into_iter().map(assign).collect();
        Box::new(move |class| assigned[class].pop() == Some(true))
    }

    /// Samples the rows. A repeated row goes to the same side as its first copy.
    fn draw(
        &self,
        mut sizes: Vec<u64>,
        class_of: impl Fn(u64) -> usize,
        firsts: Option<Vec<u32>>,
    ) -> Result<Selection> {
        let rows = sizes.iter().sum();
        for (_, row) in firsts.iter().flatten().zip(0..).filter(|&(&first, row)| first != row) {
            sizes[class_of(row.into())] -= 1;
        }
        self.row_count(sizes.iter().sum())?;
        let mut is_held_out = self.sampler(sizes);
        let mut is_own = |row: u64| is_held_out(class_of(row)) == (self.part > 0);
        let Some(firsts) = firsts else { return Ok(Selection::of(rows, is_own)) };
        let mut sides = Vec::with_capacity(firsts.len());
        Ok(Selection::of(rows, |row| {
            let side = sides.get(firsts[row as usize] as usize).copied().unwrap_or_else(|| is_own(row));
            sides.push(side);
            side
        }))
    }

    pub(in crate::dataset) fn describe(&self) -> String {
        let options = [("by", &self.by), ("stratify", &self.stratify)].into_iter().filter(|(_, own)| !own.is_empty());
        let options: String = options.map(|(name, paths)| format!(", {name}={}", listed(paths))).collect();
        match self.fold {
            Some(Fold { index, count }) => {
                format!("folds({count}, seed={}{options})[{index}][{}]", self.seed, self.part)
            }
            None => format!("split({}, seed={}{options})[{}]", self.fraction, self.seed, self.part),
        }
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, ())> {
        Ok((inputs[0].info().of_part(if self.weighs_test_part { 0 } else { self.part }), ()))
    }

    pub(in crate::dataset) fn rows(&self, own: &Dataset) -> Result<RowMap> {
        let whole = &own.inputs()[own.inputs().len() - 1];
        if !self.by.is_empty() {
            return cached_rows(own, whole.row_count()?, || self.select_by_key(whole));
        }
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
