//! One column's vocabulary, whose values are found when they are first needed.

use std::sync::{Arc, OnceLock};

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, LargeStringArray, RecordBatch};
use arrow_schema::DataType;

use super::codes::as_words;
use super::{Vocabulary, Word};
use crate::column::{ColumnPath, Names, field_at, innermost};
use crate::dataset::Dataset;
use crate::dataset::memo::once;
use crate::dataset::nested::descend;
use crate::dataset::numbering::Numbering;
use crate::dataset::scan::{portions, scan};
use crate::error::{Result, error};
use crate::memory::{Threads, try_map};

pub(in crate::dataset) struct Coding {
    pub declared: Vocabulary,
    /// The columns whose values an automatic vocabulary counts.
    counted: Option<(Dataset, Vec<Names>)>,
    /// Whether it only names codes that the files hold.
    pub is_labels: bool,
    /// A type that holds its values: large text, `uint64` or `int64`.
    pub word_type: DataType,
    found: OnceLock<Vocabulary>,
}

impl Coding {
    /// For the columns of `data` at `paths`.
    pub fn new(declared: Vocabulary, data: &Dataset, counted: &Dataset, paths: &[Names]) -> Result<Self> {
        let mut own = Self::of_codes(declared, false);
        let mut kind: Option<(&Names, bool)> = None;
        for (of, path) in [data, counted].into_iter().flat_map(|of| paths.iter().map(move |path| (of, path))) {
            let leaf = innermost(field_at(of.outline().schema.fields(), path).expect("it is resolved").data_type());
            of.to_read(&[path.clone().into()], "encode")?;
            own.declared.check(leaf).map_err(|error| error.in_column(path.join(".")))?;
            if leaf.is_null() || leaf.is_floating() {
                continue;
            }
            let (first, is_text) = *kind.get_or_insert((path, leaf.is_string()));
            if is_text != leaf.is_string() {
                let other =
                    if first == path { "the training part".to_owned() } else { format!("'{}'", first.join(".")) };
                let error = error!(
                    Type,
                    "it shares a vocabulary with {other}, and only one holds text; give both a spec of str"
                );
                return Err(error.in_column(path.join(".")));
            }
            match leaf {
                DataType::UInt64 => own.word_type = DataType::UInt64,
                _ if is_text => own.word_type = DataType::LargeUtf8,
                _ => {}
            }
        }
        own.counted = own.declared.values().is_none().then(|| (counted.clone(), paths.to_vec()));
        Ok(own)
    }

    /// For a column that holds the codes already.
    pub fn of_codes(declared: Vocabulary, is_labels: bool) -> Self {
        let is_text = declared.values().and_then(<[Word]>::first).is_some_and(Word::is_text);
        let word_type = if is_text { DataType::LargeUtf8 } else { DataType::Int64 };
        Self { declared, counted: None, is_labels, word_type, found: OnceLock::new() }
    }

    pub fn is_found(&self) -> bool {
        self.counted.is_none() || self.found.get().is_some()
    }

    /// The first call may run a pass.
    pub fn vocabulary(&self) -> Result<&Vocabulary> {
        let Some((data, paths)) = &self.counted else { return Ok(&self.declared) };
        once(&self.found, || {
            let store = |counted: &Vec<(Word, u64)>| to_array(counted);
            let counted = data.memo().with(("counts", paths)).recall(from_array, store, || count(data, paths))?;
            Ok(self.declared.filled(counted))
        })
    }

    /// Whether the two give the same codes.
    pub fn agrees_with(self: &Arc<Self>, other: &Arc<Self>) -> Result<bool> {
        Ok(Arc::ptr_eq(self, other) || self.vocabulary()? == other.vocabulary()?)
    }
}

impl Dataset {
    /// The vocabulary of each column that has one, with its values. A Hugging Face `ClassLabel` has its names.
    pub fn vocabulary(&self) -> Result<Vec<(ColumnPath, Vocabulary)>> {
        let each = |(path, coding): &(Names, Arc<Coding>)| {
            Ok((path.clone().into(), coding.vocabulary()?.clone().of_dataset(true)))
        };
        Threads::shared().run(|| try_map(&self.outline().vocabularies[..], each))
    }
}

/// The distinct values at `paths` in their order, and how often each comes.
fn count(data: &Dataset, paths: &[Names]) -> Result<Vec<(Word, u64)>> {
    let (mut keys, mut counts, mut is_text) = (Numbering::default(), Vec::new(), false);
    for path in paths {
        let (table, wanted) = data.values_to_scan(std::slice::from_ref(path))?;
        is_text |= field_at(wanted.fields(), path).is_some_and(|field| innermost(field.data_type()).is_string());
        let tally = |_, chunk: &RecordBatch| {
            let values = descend(chunk, path, &mut |_| {})?;
            // A position among the items of lists is no row.
            let place = |error: crate::Error| if values.len() == chunk.num_rows() { error } else { error.at_row(0) };
            let values = as_words(&values).map_err(|error| place(error).in_column(path.join(".")))?;
            let (mut keys, mut counts) = (Numbering::default(), Vec::new());
            for number in keys.number_rows(std::slice::from_ref(&values), values.len())? {
                add(&mut counts, number, 1);
            }
            Ok((keys, counts))
        };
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
    }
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
