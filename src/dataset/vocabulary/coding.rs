//! One column's vocabulary, whose values are found when they are first needed.

use std::sync::{Arc, OnceLock};

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, LargeStringArray, RecordBatch};

use super::{Coder, Vocabulary, Word};
use crate::column::{ColumnPath, Names, field_at, innermost};
use crate::dataset::Dataset;
use crate::dataset::memo::once;
use crate::dataset::nested::descend;
use crate::dataset::numbering::Numbering;
use crate::dataset::scan::{in_parallel, portions, scan};
use crate::error::Result;
use crate::memory::Threads;

pub(in crate::dataset) struct Coding {
    pub declared: Vocabulary,
    /// The column whose values an automatic vocabulary counts.
    counted: Option<(Dataset, Names)>,
    /// Whether it only names codes that the files hold.
    pub is_labels: bool,
    coder: OnceLock<Coder>,
}

impl Coding {
    pub fn new(declared: Vocabulary, data: &Dataset, path: &Names) -> Self {
        let counted = declared.values().is_none().then(|| (data.clone(), path.clone()));
        Self { declared, counted, is_labels: false, coder: OnceLock::new() }
    }

    pub fn of_labels(declared: Vocabulary) -> Self {
        Self { declared, counted: None, is_labels: true, coder: OnceLock::new() }
    }

    /// Whether the values that it codes are integers.
    pub fn has_integers(&self) -> bool {
        match (&self.counted, self.declared.values()) {
            (Some((data, path)), _) => field_at(data.outline().schema.fields(), path)
                .is_some_and(|field| innermost(field.data_type()).is_integer()),
            (None, words) => words.and_then(<[Word]>::first).is_some_and(|word| !word.is_text()),
        }
    }

    /// The first call may run a pass.
    pub fn coder(&self) -> Result<&Coder> {
        once(&self.coder, || {
            let Some((data, path)) = &self.counted else { return Ok(Coder::new(&self.declared)) };
            let store = |counted: &Vec<(Word, u64)>| to_array(counted);
            let counted = data.memo().with(("counts", path)).recall(from_array, store, || count(data, path))?;
            Ok(Coder::new(&self.declared.filled(counted)))
        })
    }

    pub fn vocabulary(&self) -> Result<&Vocabulary> {
        Ok(&self.coder()?.vocabulary)
    }

    /// Whether the two give the same codes.
    pub fn agrees_with(self: &Arc<Self>, other: &Arc<Self>) -> Result<bool> {
        Ok(Arc::ptr_eq(self, other) || self.vocabulary()? == other.vocabulary()?)
    }
}

impl Dataset {
    /// The vocabulary of each column that has one, with its values. A Hugging Face `ClassLabel` has its names.
    pub fn vocabulary(&self) -> Result<Vec<(ColumnPath, Vocabulary)>> {
        let each = |(path, coding): &(Names, Arc<Coding>)| Ok((path.clone().into(), coding.vocabulary()?.clone()));
        Threads::shared().run(|| in_parallel(self.outline().vocabularies.iter().collect(), each))
    }
}

/// The distinct values at `path` in their order, and how often each comes.
fn count(data: &Dataset, path: &Names) -> Result<Vec<(Word, u64)>> {
    let (table, wanted) = data.values_to_scan(std::slice::from_ref(path))?;
    let tally = |_, chunk: &RecordBatch| {
        let values = descend(chunk, path, &mut |_| {})?;
        let (mut keys, mut counts) = (Numbering::default(), Vec::new());
        for number in keys.number_rows(std::slice::from_ref(&values), values.len())? {
            add(&mut counts, number, 1);
        }
        Ok((keys, counts))
    };
    let (mut keys, mut counts) = (Numbering::default(), Vec::new());
    scan(&*table, &wanted, &portions(&*table, &wanted)?, tally, |(more_keys, more_counts)| {
        if counts.is_empty() {
            (keys, counts) = (more_keys, more_counts);
            return Ok(());
        }
        for (number, count) in keys.merge(&more_keys).into_iter().zip(more_counts) {
            add(&mut counts, number, count);
        }
        Ok(())
    })?;
    let is_text = field_at(wanted.fields(), path).is_some_and(|field| innermost(field.data_type()).is_string());
    let mut counted: Vec<(&[u8], u64)> =
        keys.keys().zip(counts).filter_map(|(key, count)| Some((key?, count))).collect();
    if is_text {
        // Most comparisons are settled by the first bytes, as one number.
        let start = |key: &[u8]| u64::from_be_bytes(std::array::from_fn(|at| key.get(at).copied().unwrap_or(0)));
        let mut keyed = Vec::from_iter(counted.into_iter().map(|entry| (start(entry.0), entry)));
        keyed.sort_unstable();
        counted = keyed.into_iter().map(|(_, entry)| entry).collect();
    } else {
        counted.sort_unstable_by_key(|(key, _)| crate::dataset::keys::integer_of_key(key));
    }
    Ok(counted.into_iter().map(|(key, count)| (Word::of_key(key, is_text), count)).collect())
}

/// A new key has the next number.
#[inline]
fn add(counts: &mut Vec<u64>, number: u32, count: u64) {
    match counts.get_mut(number as usize) {
        Some(known) => *known += count,
        None => counts.push(count),
    }
}

/// For the cache: each count, a letter that tells the kind of its word, and the word.
fn to_array(counted: &[(Word, u64)]) -> ArrayRef {
    Arc::new(LargeStringArray::from_iter_values(counted.iter().map(|(word, count)| match word {
        Word::Int(value) => format!("{count} i{value}"),
        Word::Text(text) => format!("{count} t{text}"),
    })))
}

fn from_array(array: &ArrayRef) -> Option<Vec<(Word, u64)>> {
    let each = |stored: Option<&str>| {
        let (count, word) = stored?.split_once(' ')?;
        let word = match word.split_at_checked(1)? {
            ("i", digits) => Word::Int(digits.parse().ok()?),
            (_, text) => text.into(),
        };
        Some((word, count.parse().ok()?))
    };
    array.as_string_opt::<i64>()?.iter().map(each).collect()
}
