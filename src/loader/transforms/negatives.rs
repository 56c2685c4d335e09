//! Negative samples from a column's vocabulary.

use std::sync::{Arc, OnceLock};

use super::batch_spec::{BatchSpec, IntegerColumn};
use super::sampler::{Excluded, Sampler};
use super::{not_opened, possible_siblings, sibling};
use crate::collate::{Batch, Run};
use crate::column::{ColumnPath, Names};
use crate::dataset::{Dataset, once};
use crate::error::{Result, bail, error};
use crate::layout::check_batch_bytes;
use crate::loader::{BatchKey, Transform};
use crate::memory::{Block, typed_mut, with_best_instructions};
use crate::random::Random;
use crate::tensor::{DType, Number, Tensor, with_number};

const DRAWS: u64 = u64::from_le_bytes(*b"negative");

/// Adds `<column>_negatives`: for each value of an encoded column, `count` other codes of its vocabulary.
///
/// They are drawn with replacement, anew in each epoch. Reserved codes and the row's own codes are never drawn.
///
/// ```
/// use sheaf::{Dataset, Loader, Negatives, Vocabulary};
///
/// let data = Dataset::builder("data/reviews.parquet").vocabulary("stars", Vocabulary::auto()).open()?;
/// let loader = Loader::builder(&data).batch_size(32).transform(Negatives::new("stars", 3).power(0.75)).build()?;
/// assert_eq!(loader.iter()?.next().unwrap()?.tensor::<i64>("stars_negatives")?.shape(), [32, 3]);
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Negatives {
    column: ColumnPath,
    count: usize,
    power: f64,
    exclude: Option<ColumnPath>,
    opened: Option<Arc<Opened>>,
}

#[derive(Debug)]
struct Opened {
    dataset: Dataset,
    column: IntegerColumn,
    exclude: Option<IntegerColumn>,
    output: Names,
    codes: OnceLock<Codes>,
}

/// The codes that are drawn: item 0 of the sampler is `first`.
#[derive(Debug)]
struct Codes {
    first: i64,
    unknown: Option<i64>,
    sampler: Sampler,
}

impl Negatives {
    /// Draws `count` codes for each value of `column`, all equally likely.
    pub fn new(column: impl Into<ColumnPath>, count: usize) -> Self {
        Self { column: column.into(), count, power: 0.0, exclude: None, opened: None }
    }

    /// Draws each code in proportion to its count to this power. word2vec uses 0.75.
    pub fn power(self, power: f64) -> Self {
        Self { power, ..self }
    }

    /// Never draws a code that the row has in this list, which must have the same vocabulary.
    pub fn exclude(self, path: impl Into<ColumnPath>) -> Self {
        Self { exclude: Some(path.into()), ..self }
    }

    /// Validates the options that do not depend on the data. Building a loader does this too.
    pub fn check(&self) -> Result<()> {
        if self.count == 0 {
            bail!(Value, "Negatives' count must be at least 1, but is 0");
        }
        if !self.power.is_finite() {
            bail!(Value, "Negatives' power must be finite, but is {}", self.power);
        }
        check_batch_bytes(self.count.saturating_mul(size_of::<i64>()))
    }

    fn codes<'a>(&self, opened: &'a Opened) -> Result<&'a Codes> {
        let Opened { dataset, column, exclude, codes, .. } = opened;
        once(codes, || {
            let vocabulary = dataset.vocabulary_at(&column.leaf.names)?;
            if let Some(exclude) = exclude
                && dataset.vocabulary_at(&exclude.leaf.names)? != vocabulary
            {
                let first = column.leaf.path();
                let second = exclude.leaf.path();
                bail!(
                    Value,
                    "'{first}' and '{second}' have different codes: encode(['{first}', '{second}'], shared=True) gives them one vocabulary"
                );
            }
            let first = i64::from(vocabulary.first_code());
            let len = vocabulary.values().unwrap_or_default().len() + vocabulary.bucket_count() as usize;
            let len =
                u32::try_from(len).map_err(|_| error!(Limit, "Negatives draws among at most {} codes", u32::MAX))?;
            let sampler = match vocabulary.counts().filter(|counts| counts.len() == len as usize) {
                _ if self.power == 0.0 => Sampler::uniform(len),
                Some(counts) => Sampler::weighted(&self.weights(counts)),
                None => Sampler::weighted(&self.weights(&dataset.count_codes(&column.leaf.names, first, len)?)),
            };
            Ok(Codes { first, unknown: vocabulary.unknown_code(), sampler })
        })
    }

    /// The largest weight is 1, so that no power overflows. A code that never occurs has weight 0.
    fn weights(&self, counts: &[u64]) -> Vec<f64> {
        let seen = counts.iter().copied().filter(|&count| count > 0);
        let unit = if self.power > 0.0 { seen.max() } else { seen.min() }.unwrap_or(1) as f64;
        let weight = |&count: &u64| match count {
            0 => 0.0,
            _ => (count as f64 / unit).powf(self.power).max(f64::MIN_POSITIVE),
        };
        counts.iter().map(weight).collect()
    }
}

impl Transform for Negatives {
    type Output = Batch;

    fn adds(&self) -> Vec<ColumnPath> {
        possible_siblings(&self.column, |name| format!("{name}_negatives"))
    }

    fn open(&mut self, spec: &mut BatchSpec) -> Result<()> {
        self.check()?;
        let column = spec.trace_column(&self.column, "Negatives")?;
        let exclude = self.exclude.as_ref().map(|path| spec.trace_column(path, "Negatives' exclude")).transpose()?;
        let dataset = spec.dataset().clone();
        let all = || std::iter::once(&column).chain(&exclude);
        if let Some(plain) = all().find(|own| !dataset.has_vocabulary_at(&own.leaf.names)) {
            let mut names: Vec<String> = all().map(|own| format!("'{}'", own.leaf.path())).collect();
            names.dedup();
            let fix = if names.len() == 1 { names.remove(0) } else { format!("[{}], shared=True", names.join(", ")) };
            let error = error!(Value, "Negatives needs a column that has a vocabulary: encode({fix}) gives it one");
            return Err(error.in_column(plain.leaf.path()));
        }
        let output = sibling(&column.path, |name| format!("{name}_negatives"));
        spec.insert_like(&column, &output, Some(self.count))?;
        self.opened = Some(Arc::new(Opened { dataset, column, exclude, output, codes: OnceLock::new() }));
        Ok(())
    }

    fn prepare(&self) -> Result<()> {
        self.opened.as_ref().map_or(Ok(()), |opened| self.codes(opened).map(drop))
    }

    fn apply(&self, mut batch: Batch, key: &BatchKey) -> Result<Batch> {
        let (Some(opened), Some(traces)) = (&self.opened, batch.traces.clone()) else {
            return Err(not_opened("Negatives"));
        };
        let codes = self.codes(opened)?;
        let count = self.count;
        let (index, tensor) = batch.find_tensor(&opened.column.path)?;
        let values = tensor.clone().cast(DType::Int64)?;
        let values = values.values::<i64>()?;
        let bytes = size_of_val(values).saturating_mul(count);
        check_batch_bytes(bytes)?;
        let mut block = Block::recycled(bytes)?;
        let out = typed_mut::<i64>(&mut block);
        // Padded positions get the column's fill value.
        let pad = |out: &mut [i64], elements: std::ops::Range<usize>| {
            elements.for_each(|at| out[at * count..][..count].fill(values[at]));
        };

        let mut exclusions = Vec::new();
        for column in std::iter::once(&opened.column).chain(&opened.exclude) {
            exclusions.push(traces.columns[column.trace].values_by_pick(batch.find_tensor(&column.path)?.1));
        }
        let trace = &traces.columns[opened.column.trace];
        let mut excluded = Excluded::default();
        let mut drawn = [0; 256];
        let mut written = 0;
        // Each seed is a chain of hashes. In a loop of their own, those of several rows overlap.
        let seeded = |(slot, runs)| (Random::keyed(&[key.row_seed(slot), DRAWS, opened.column.key]), runs);
        let rows: Vec<(Random, &[Run])> = trace.by_slot(&traces.picks).map(seeded).collect();
        for (mut random, runs) in rows {
            for runs in runs.chunk_by(|a, b| a.pick == b.pick) {
                let pick = runs[0].pick as usize;
                excluded.items.clear();
                excluded.items.extend(codes.unknown.and_then(|code| codes.item(code)));
                for of_pick in &mut exclusions {
                    of_pick(pick, &mut |dtype, bytes| codes.add_items(dtype, bytes, &mut excluded.items));
                }
                excluded.index();
                for elements in runs.iter().filter(|run| run.real).map(|run: &Run| trace.elements(run)) {
                    pad(out, written..elements.start);
                    written = elements.end;
                    let out_slots = &mut out[elements.start * count..elements.end * count];
                    if !codes.fill(&mut random, &mut excluded, &mut drawn, out_slots) {
                        let error = error!(
                            Value,
                            "no negative can be drawn, since this row excludes every code; remove such rows with filter"
                        );
                        return Err(error.in_column(opened.column.leaf.path()).at_row(traces.picks[pick].row));
                    }
                }
            }
        }
        pad(out, written..values.len());
        drop(exclusions);
        let negatives = Tensor::from_block(DType::Int64, [tensor.shape(), &[count]].concat(), block)?;
        batch.insert_like(index, &opened.output, negatives);
        Ok(batch)
    }
}

impl Codes {
    /// False if nothing can be drawn. `drawn` is a scratch buffer.
    fn fill(&self, random: &mut Random, excluded: &mut Excluded, drawn: &mut [u32], out: &mut [i64]) -> bool {
        with_best_instructions(
            #[inline(always)]
            || {
                for codes in out.chunks_mut(drawn.len()) {
                    if !self.sampler.fill(random, excluded, &mut drawn[..codes.len()]) {
                        return false;
                    }
                    codes.iter_mut().zip(&*drawn).for_each(|(code, &item)| *code = self.first + i64::from(item));
                }
                true
            },
        )
    }

    #[inline]
    fn item(&self, code: i64) -> Option<u32> {
        u32::try_from(code.wrapping_sub(self.first)).ok().filter(|&item| item < self.sampler.len())
    }

    fn add_items(&self, dtype: DType, codes: &[u8], items: &mut Vec<u32>) {
        with_number!(dtype, T => {
            let code = |bytes: &[u8]| i64::nearest(T::load(bytes).into()).0;
            items.extend(codes.chunks_exact(size_of::<T>()).filter_map(|bytes| self.item(code(bytes))));
        })
    }
}
