//! Splits rows by a hash of their key, so that all the rows of a patient or a user lie on one side.

use std::collections::{BTreeMap, HashMap, HashSet};

use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::{Decimal128Type, Float64Type, Int64Type};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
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

/// A hash of each value, whatever the width or the unit that it is stored in. Splits depend on it, so it never changes.
fn hashes(values: &ArrayRef) -> Result<Vec<u64>> {
    const NULL: u64 = 0;
    let of_whole = |whole: i128| Random::keyed(&[whole as u64, (whole >> 64) as u64]).0;
    // pandas makes floats of integers that have a null, and NaN of the null.
    let of_float = |float: f64| match float {
        _ if float.is_nan() => NULL,
        _ if float.fract() == 0.0 => of_whole(float as i128),
        _ => Random::keyed(&[float.to_bits()]).0,
    };
    let mut hashes: Vec<u64> = match values.data_type() {
        DataType::Dictionary(..) => {
            let dictionary = values.as_any_dictionary();
            let mut entries = hashes(dictionary.values())?;
            entries.push(NULL);
            let keys = cast(dictionary.keys(), &DataType::Int64)?;
            let keys = keys.as_primitive::<Int64Type>().values().iter();
            keys.map(|&key| entries[(key as usize).min(entries.len() - 1)]).collect()
        }
        text if text.is_string() || text.is_binary() => {
            let all = cast(values, &DataType::LargeBinary)?;
            all.as_binary::<i64>().iter().map(|bytes| XxHash64::oneshot(0, bytes.unwrap_or_default())).collect()
        }
        DataType::UInt64 | DataType::Decimal128(_, 0) => {
            let wholes = cast(values, &DataType::Decimal128(38, 0))?;
            wholes.as_primitive::<Decimal128Type>().values().iter().map(|&whole| of_whole(whole)).collect()
        }
        float if float.is_numeric() && !float.is_integer() => {
            let floats = cast(values, &DataType::Float64)?;
            floats.as_primitive::<Float64Type>().values().iter().map(|&float| of_float(float)).collect()
        }
        other => {
            let unit = nanoseconds_in(other);
            let counts = cast(values, &DataType::Int64)?;
            counts.as_primitive::<Int64Type>().values().iter().map(|&own| of_whole(i128::from(own) * unit)).collect()
        }
    };
    if let Some(nulls) = values.logical_nulls() {
        (!nulls.inner()).set_indices().for_each(|row| hashes[row] = NULL);
    }
    Ok(hashes)
}

impl Dataset {
    /// The same rows with the values of `paths` in the place of their codes, which change as rows come and go.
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
            // Where a later step needs the codes, they stand for the key.
            Ok(data.rewritten_at(std::slice::from_ref(path), &without).ok().flatten().unwrap_or(data))
        })
    }
}

impl Split {
    /// Gives `visit` the first row of each chunk in turn, and the hashes of its keys.
    fn scan_keys(&self, data: &Dataset, mut visit: impl FnMut(u64, &[u64]) + Send) -> Result<()> {
        let (table, wanted) = data.rows_to_scan(&self.by)?;
        let hash = |first: u64, chunk: &RecordBatch| {
            let mut keys = vec![Random::keyed(&[self.seed, super::split::PURPOSE]).0; chunk.num_rows()];
            for path in &self.by {
                let own = hashes(&column(chunk, path)?).map_err(|error| error.in_column(path.join(".")))?;
                keys.iter_mut().zip(own).for_each(|(key, own)| *key = Random(*key ^ own).next());
            }
            Ok((first, keys))
        };
        scan_as(&*table, &wanted, true, &pieces(&*table, &wanted)?, hash, |(first, keys)| {
            visit(first, &keys);
            Ok(())
        })
    }

    /// The share of each side or fold, and the one that is held out.
    fn shares(&self) -> (Vec<f64>, usize) {
        match self.fold {
            Some(fold) => (vec![self.fraction; fold.count as usize], fold.index as usize),
            None => (vec![self.fraction, 1.0 - self.fraction], 0),
        }
    }

    /// The side or fold that a hash falls in.
    fn place_of(&self, key: u64) -> usize {
        match self.fold {
            Some(fold) => ((u128::from(key) * u128::from(fold.count)) >> 64) as usize,
            None => usize::from((key >> 11) as f64 / (1u64 << 53) as f64 >= self.fraction),
        }
    }

    /// Its side of the rows of `whole`.
    pub(super) fn select_by_key(&self, whole: &Dataset) -> Result<Selection> {
        let data = whole.unencoded(&self.by)?;
        let (shares, held_out) = self.shares();
        let select = |place_of: &(dyn Fn(u64) -> usize + Sync)| {
            let mut selection = Selection::default();
            let mut is_used = vec![false; shares.len()];
            let mut some_keys = HashSet::new();
            self.scan_keys(&data, |first, keys| {
                for &key in keys {
                    if some_keys.len() >= FEW_KEYS * shares.len() {
                        break;
                    }
                    some_keys.insert(key);
                }
                let is_own = |row: usize| {
                    let place = place_of(keys[row]);
                    is_used[place] = true;
                    (place == held_out) == (self.part > 0)
                };
                selection.push(first, &BooleanBuffer::collect_bool(keys.len(), is_own));
            })?;
            Ok::<_, crate::Error>((selection, some_keys.len(), !is_used.contains(&false)))
        };
        if self.stratify.is_empty() {
            let (selection, keys, has_all) = select(&|key| self.place_of(key))?;
            match self.fold {
                _ if keys == 0 => return Ok(selection),
                None if !has_all => return self.refuse(keys),
                Some(_) if !has_all || keys < FEW_KEYS * shares.len() => {}
                _ => return Ok(selection),
            }
        }
        let places = self.deal(whole, &data, &shares)?;
        match select(&|key| places.get(&key).copied().unwrap_or(0))? {
            (selection, 0, _) | (selection, _, true) => Ok(selection),
            _ => self.refuse(places.len()),
        }
    }

    fn refuse(&self, keys: usize) -> Result<Selection> {
        let by = listed(&self.by);
        match self.fold {
            Some(fold) => {
                bail!(Value, "folds({}) needs a key for each fold, and {by} has {keys}; lower the count", fold.count)
            }
            None => bail!(
                Value,
                "split({}, by={by}) leaves a dataset empty, since the keys are few; change the seed or the fraction, or \
                 take one of folds(count, by={by}), which shares few keys out evenly",
                self.fraction
            ),
        }
    }

    /// Gives each key in turn, in the order of their hashes, to the side or fold that most lacks its classes.
    fn deal(&self, whole: &Dataset, data: &Dataset, shares: &[f64]) -> Result<HashMap<u64, usize>> {
        let strata = (!self.stratify.is_empty()).then(|| whole.strata(&self.stratify)).transpose()?;
        let sizes =
            strata.as_ref().map_or(Ok(vec![data.row_count()?]), |own| Ok::<_, crate::Error>(own.sizes.clone()))?;
        let mut counts = BTreeMap::<(u64, u32), u64>::new();
        self.scan_keys(data, |first, keys| {
            for (&key, row) in keys.iter().zip(first as usize..) {
                *counts.entry((key, strata.as_ref().map_or(0, |own| own.of_rows[row]))).or_default() += 1;
            }
        })?;
        let counts = Vec::from_iter(counts);
        let mut held = HashMap::<(usize, u32), u64>::new();
        let mut rows = vec![0; shares.len()];
        let mut places = HashMap::new();
        for classes in counts.chunk_by(|a, b| a.0.0 == b.0.0) {
            // How much it adds to the squared distance of a place's classes from their shares.
            let cost = |place: usize| {
                let each = classes.iter().map(|&((_, class), count)| {
                    let held = held.get(&(place, class)).copied().unwrap_or(0);
                    count as f64 * (2 * held + count) as f64 / sizes[class as usize] as f64
                });
                [each.sum::<f64>(), rows[place] as f64].map(|own| own / shares[place])
            };
            let order = |a: &usize, b: &usize| cost(*a).partial_cmp(&cost(*b)).unwrap_or(std::cmp::Ordering::Equal);
            let place = (0..shares.len()).min_by(order).unwrap_or(0);
            for &((key, class), count) in classes {
                *held.entry((place, class)).or_default() += count;
                rows[place] += count;
                places.insert(key, place);
            }
        }
        Ok(places)
    }
}
