//! Splits rows by a hash of their key, so that all the rows of a patient or a user land on one side.

use std::collections::{BTreeMap, HashMap};

use ahash::{AHashMap, AHashSet};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, take};
use arrow::datatypes::{Decimal128Type, Float64Type, Int64Type};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, OffsetSizeTrait, RecordBatch};
use arrow_schema::DataType;
use twox_hash::XxHash64;

use super::Split;
use crate::column::Names;
use crate::dataset::Dataset;
use crate::dataset::description::listed;
use crate::dataset::expression::nanoseconds_in;
use crate::dataset::nested::column;
use crate::dataset::ops::columns::Encode;
use crate::dataset::scan::{pieces, scan_as};
use crate::dataset::selection::Selection;
use crate::error::{Result, bail};
use crate::random::Random;

/// With fewer keys than this for each fold, hashes would make folds of very different sizes.
const FEW_KEYS: usize = 10;
/// The range of hashes is divided into this many bins, to detect keys that an earlier split has selected.
const BINS: usize = 1 << 12;

fn hash_bytes<O: OffsetSizeTrait>(offsets: &[O], bytes: &[u8]) -> Vec<u64> {
    offsets.windows(2).map(|ends| XxHash64::oneshot(0, &bytes[ends[0].as_usize()..ends[1].as_usize()])).collect()
}

/// A hash of each value, independent of its dtype's width or unit. Splits depend on it, so it must never change.
fn hashes(values: &ArrayRef) -> Result<Vec<u64>> {
    const NULL: u64 = 0;
    let hash_integer = |whole: i128| Random::keyed(&[whole as u64, (whole >> 64) as u64]).0;
    // pandas stores integers with nulls as floats with NaN.
    let hash_float = |float: f64| match float {
        _ if float.is_nan() => NULL,
        _ if float.fract() == 0.0 => hash_integer(float as i128),
        _ => Random::keyed(&[float.to_bits()]).0,
    };
    let mut hashes: Vec<u64> = match values.data_type() {
        DataType::Dictionary(..) => {
            let dictionary = values.as_any_dictionary();
            if dictionary.values().len() > 2 * values.len() {
                return hashes(&take(dictionary.values(), dictionary.keys(), None)?);
            }
            let mut entries = hashes(dictionary.values())?;
            entries.push(NULL);
            let keys = cast(dictionary.keys(), &DataType::Int64)?;
            let keys = keys.as_primitive::<Int64Type>().values().iter();
            keys.map(|&key| entries[(key as usize).min(entries.len() - 1)]).collect()
        }
        DataType::Utf8 => hash_bytes(values.as_string::<i32>().value_offsets(), values.as_string::<i32>().value_data()),
        text if text.is_string() || text.is_binary() => {
            let all = cast(values, &DataType::LargeBinary)?;
            hash_bytes(all.as_binary::<i64>().value_offsets(), all.as_binary::<i64>().value_data())
        }
        DataType::UInt64 | DataType::Decimal128(_, 0) => {
            let wholes = cast(values, &DataType::Decimal128(38, 0))?;
            wholes.as_primitive::<Decimal128Type>().values().iter().map(|&whole| hash_integer(whole)).collect()
        }
        float if float.is_numeric() && !float.is_integer() => {
            let floats = cast(values, &DataType::Float64)?;
            floats.as_primitive::<Float64Type>().values().iter().map(|&float| hash_float(float)).collect()
        }
        other => {
            let unit = nanoseconds_in(other);
            let counts = cast(values, &DataType::Int64)?;
            counts
                .as_primitive::<Int64Type>()
                .values()
                .iter()
                .map(|&own| hash_integer(i128::from(own) * unit))
                .collect()
        }
    };
    if let Some(nulls) = values.logical_nulls() {
        (!nulls.inner()).set_indices().for_each(|row| hashes[row] = NULL);
    }
    Ok(hashes)
}

impl Dataset {
    /// The same rows with `paths` left unencoded, since codes change when rows are added or removed.
    fn unencoded(&self, paths: &[Names]) -> Result<Self> {
        let without = |data: &Self, paths: &[Names]| {
            let Some(encode) = data.node().get::<Encode>().filter(|own| own.paths().any(|path| *path == paths[0]))
            else {
                return Ok(None);
            };
            let mut others = encode.clone();
            others.0.iter_mut().for_each(|(own, _)| own.retain(|path| *path != paths[0]));
            others.0.retain(|(own, _)| !own.is_empty());
            data.with_same_rows(others, data.inputs().to_vec()).map(Some)
        };
        paths.iter().filter(|path| self.info().coding(path).is_some()).try_fold(self.clone(), |data, path| {
            // If a later step needs the codes, the codes are hashed instead.
            Ok(data.rewritten_at(std::slice::from_ref(path), &without).ok().flatten().unwrap_or(data))
        })
    }
}

/// What a pass has seen of the keys' hashes.
struct Coverage {
    /// Whether any hash falls in each bin.
    bins: Vec<bool>,
    /// Whether each side or fold has a key.
    sides: Vec<bool>,
    /// Distinct hashes, up to [`FEW_KEYS`] for each side.
    keys: AHashSet<u64>,
}

impl Coverage {
    fn new(sides: usize) -> Self {
        Self { bins: vec![false; BINS], sides: vec![false; sides], keys: AHashSet::new() }
    }

    fn has_few_keys(&self) -> bool {
        self.keys.len() < FEW_KEYS * self.sides.len()
    }

    fn has_empty_side(&self) -> bool {
        self.sides.contains(&false)
    }

    fn add_keys(&mut self, keys: impl IntoIterator<Item = u64>) {
        for key in keys {
            if !self.has_few_keys() {
                break;
            }
            self.keys.insert(key);
        }
    }

    fn merge(&mut self, other: Self) {
        let flags = self.bins.iter_mut().zip(other.bins).chain(self.sides.iter_mut().zip(other.sides));
        flags.for_each(|(flag, other)| *flag |= other);
        self.add_keys(other.keys);
    }

    /// Whether the hashes leave a gap that uniform hashes would leave less than once in 10^12 times.
    fn has_gap(&self) -> bool {
        let used = self.bins.iter().filter(|&&is_used| is_used).count() as f64;
        let gap = self.bins.repeat(2).split(|&is_used| is_used).map(<[bool]>::len).max().unwrap_or(0);
        used > 0.0 && used * (1.0 - gap as f64 / BINS as f64).powf(used - 1.0) < 1e-12
    }
}

impl Split {
    /// Calls `work` in parallel with each chunk's first row and key hashes, and `merge` with the results in order.
    fn scan_keys<T: Send>(
        &self,
        data: &Dataset,
        work: impl Fn(u64, Vec<u64>) -> T + Sync,
        mut merge: impl FnMut(T) + Send,
    ) -> Result<()> {
        let (table, wanted) = data.rows_to_scan(&self.by)?;
        let salt = (0..self.nesting).fold(Random::keyed(&[self.seed, super::split::PURPOSE]), |salt, at| salt.and(at));
        let hash = |first: u64, chunk: &RecordBatch| {
            let hashes_of =
                |path: &Names| hashes(&column(chunk, path)?).map_err(|error| error.in_column(path.join(".")));
            let mut keys = hashes_of(&self.by[0])?;
            keys.iter_mut().for_each(|key| *key = salt.and(*key).0);
            for path in &self.by[1..] {
                keys.iter_mut().zip(hashes_of(path)?).for_each(|(key, hash)| *key = Random(*key).and(hash).0);
            }
            Ok(work(first, keys))
        };
        scan_as(&*table, &wanted, true, &pieces(&*table, &wanted)?, hash, |result| {
            merge(result);
            Ok(())
        })
    }

    /// The share of each side or fold, and the index of the held-out one.
    fn shares(&self) -> (Vec<f64>, usize) {
        match self.fold {
            Some(fold) => (vec![self.fraction; fold.count as usize], fold.index as usize),
            None => (vec![self.fraction, 1.0 - self.fraction], 0),
        }
    }

    /// The side or fold that a hash falls in.
    #[inline]
    fn side_of(&self, key: u64) -> usize {
        match self.fold {
            Some(fold) => ((u128::from(key) * u128::from(fold.count)) >> 64) as usize,
            None => usize::from((key >> 11) as f64 / (1u64 << 53) as f64 >= self.fraction),
        }
    }

    /// The rows of this split's side, where `side_of` assigns each key to a side or fold.
    fn select(&self, data: &Dataset, side_of: impl Fn(u64) -> usize + Sync) -> Result<(Selection, Coverage)> {
        let (shares, held_out) = self.shares();
        let mask = |first: u64, keys: Vec<u64>| {
            let mut seen = Coverage::new(shares.len());
            seen.add_keys(keys.iter().copied());
            let mask = BooleanBuffer::collect_bool(keys.len(), |row| {
                let side = side_of(keys[row]);
                seen.sides[side] = true;
                seen.bins[(keys[row] >> (u64::BITS - BINS.ilog2())) as usize] = true;
                (side == held_out) == (self.part > 0)
            });
            (first, mask, seen)
        };
        let mut selection = Selection::default();
        let mut coverage = Coverage::new(shares.len());
        self.scan_keys(data, mask, |(first, mask, seen)| {
            selection.push(first, &mask);
            coverage.merge(seen);
        })?;
        Ok((selection, coverage))
    }

    /// The rows of `whole` that are on this split's side.
    pub(super) fn select_by_key(&self, whole: &Dataset) -> Result<Selection> {
        let data = whole.unencoded(&self.by)?;
        if self.stratify.is_empty() {
            let (selection, coverage) = self.select(&data, |key| self.side_of(key))?;
            match self.fold {
                _ if coverage.keys.is_empty() => return Ok(selection),
                None if coverage.has_gap() => bail!(
                    Value,
                    "split({}, by={}) would give the wrong share, since these keys are one side of an earlier split \
                     with the same seed; pass another seed, such as seed={}",
                    self.fraction,
                    listed(&self.by),
                    self.seed.wrapping_add(1)
                ),
                None if coverage.has_empty_side() => return self.too_few_keys(coverage.keys.len()),
                Some(_) if coverage.has_empty_side() || coverage.has_few_keys() || coverage.has_gap() => {}
                _ => return Ok(selection),
            }
        }
        let sides = self.assign_keys(whole, &data)?;
        let (selection, coverage) = self.select(&data, |key| sides.get(&key).copied().unwrap_or(0))?;
        if !sides.is_empty() && coverage.has_empty_side() { self.too_few_keys(sides.len()) } else { Ok(selection) }
    }

    fn too_few_keys(&self, keys: usize) -> Result<Selection> {
        let by = listed(&self.by);
        match self.fold {
            Some(fold) => {
                bail!(Value, "folds({}) needs a key for each fold, and {by} has {keys}; lower the count", fold.count)
            }
            None => bail!(
                Value,
                "split({}, by={by}) leaves a dataset empty, since there are too few keys; change the seed or the fraction, or \
                 take one of folds(count, by={by}), which balances few keys",
                self.fraction
            ),
        }
    }

    /// Greedily assigns each key, in hash order, to the side or fold that most lacks its classes.
    fn assign_keys(&self, whole: &Dataset, data: &Dataset) -> Result<AHashMap<u64, usize>> {
        let (shares, _) = self.shares();
        let strata = (!self.stratify.is_empty()).then(|| whole.strata(&self.stratify)).transpose()?;
        let all = [data.row_count()?];
        let sizes = strata.as_ref().map_or(&all[..], |own| &own.sizes[..]);
        let mut counts = BTreeMap::<(u64, u32), u64>::new();
        self.scan_keys(
            data,
            |first, keys| (first, keys),
            |(first, keys)| {
                for (&key, row) in keys.iter().zip(first as usize..) {
                    *counts.entry((key, strata.as_ref().map_or(0, |own| own.of_rows[row]))).or_default() += 1;
                }
            },
        )?;
        let counts = Vec::from_iter(counts);
        let mut assigned = HashMap::<(usize, u32), u64>::new();
        let mut rows = vec![0; shares.len()];
        let mut sides = AHashMap::new();
        for classes in counts.chunk_by(|a, b| a.0.0 == b.0.0) {
            // How much the key adds to the squared error of a side's class proportions.
            let cost = |side: usize| {
                let each = classes.iter().map(|&((_, class), count)| {
                    let assigned = assigned.get(&(side, class)).copied().unwrap_or(0);
                    count as f64 * (2 * assigned + count) as f64 / sizes[class as usize] as f64
                });
                [each.sum::<f64>(), rows[side] as f64].map(|own| own / shares[side])
            };
            let order = |a: &usize, b: &usize| cost(*a).partial_cmp(&cost(*b)).unwrap_or(std::cmp::Ordering::Equal);
            let side = (0..shares.len()).min_by(order).unwrap_or(0);
            for &((key, class), count) in classes {
                *assigned.entry((side, class)).or_default() += count;
                rows[side] += count;
                sides.insert(key, side);
            }
        }
        Ok(sides)
    }
}
