//! One column's vocabulary, whose values are computed on first use.

use std::sync::{Arc, OnceLock};

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, LargeStringArray};
use arrow_schema::DataType;

use super::counting::Counts;
use super::{Vocabulary, Word};
use crate::column::{ColumnPath, FieldIndex, Names, innermost};
use crate::dataset::Dataset;
use crate::dataset::fit::{FitGuard, Fitted};
use crate::dataset::memo::once;
use crate::error::{Result, error};
use crate::memory::{Threads, try_map};

/// Short columns are counted together, about this many values per pass, since each pass looks at every column's name.
const VALUES_PER_PASS: u64 = 1 << 18;

pub(in crate::dataset) struct Coding {
    pub declared: Vocabulary,
    /// The columns whose values an automatic vocabulary counts.
    counted: Option<(Dataset, Vec<Names>)>,
    /// Whether the vocabulary only names class codes that the files already contain.
    pub is_labels: bool,
    /// A type that can represent its values: large text, `bool`, `uint64` or `int64`.
    pub word_type: DataType,
    found: OnceLock<Vocabulary>,
    /// The first vocabulary computed among the copies that must give the same codes.
    pub guard: FitGuard<Vocabulary>,
}

impl Coding {
    /// For the columns at `paths`. `fields` has the fields of the data that is encoded, and those of `counted`.
    pub fn new(declared: Vocabulary, fields: [&FieldIndex; 2], counted: &Dataset, paths: &[Names]) -> Result<Self> {
        let mut own = Self::of_codes(declared, false);
        let mut kind: Option<(&Names, bool)> = None;
        let mut are_booleans = true;
        for (of, path) in fields.into_iter().flat_map(|of| paths.iter().map(move |path| (of, path))) {
            let leaf = innermost(of.field_at(path).expect("it is resolved").data_type());
            own.declared.check(leaf).map_err(|error| error.in_column(path.join(".")))?;
            are_booleans &= leaf.is_null() || *leaf == DataType::Boolean;
            if leaf.is_null() || leaf.is_floating() {
                continue;
            }
            let (first, is_text) = *kind.get_or_insert((path, leaf.is_string()));
            if is_text != leaf.is_string() {
                let other =
                    if first == path { "the training set".to_owned() } else { format!("'{}'", first.join(".")) };
                let error = error!(
                    Type,
                    "it shares a vocabulary with {other}, and only one contains text; give both a spec of str"
                );
                return Err(error.in_column(path.join(".")));
            }
            match leaf {
                DataType::UInt64 => own.word_type = DataType::UInt64,
                _ if is_text => own.word_type = DataType::LargeUtf8,
                _ => {}
            }
        }
        if are_booleans && kind.is_some() {
            own.word_type = DataType::Boolean;
        }
        own.counted = own.declared.values().is_none().then(|| (counted.clone(), paths.to_vec()));
        Ok(own)
    }

    /// For a column that already contains the codes.
    pub fn of_codes(declared: Vocabulary, is_labels: bool) -> Self {
        let is_huge = |word: &Word| matches!(word, Word::Int(value) if *value > i64::MAX.into());
        let word_type = match declared.values().unwrap_or_default() {
            [Word::Text(_), ..] => DataType::LargeUtf8,
            words if words.iter().any(is_huge) => DataType::UInt64,
            _ => DataType::Int64,
        };
        Self { declared, counted: None, is_labels, word_type, found: OnceLock::new(), guard: FitGuard::default() }
    }

    /// Whether the values may be booleans, which a stored vocabulary lists as 0 and 1.
    pub fn may_be_boolean(&self) -> bool {
        self.declared.values().is_some_and(|words| words.iter().all(|word| matches!(word, Word::Int(0 | 1))))
    }

    pub fn is_found(&self) -> bool {
        self.counted.is_none() || self.found.get().is_some()
    }

    /// The first call may run a pass.
    pub fn vocabulary(&self) -> Result<&Vocabulary> {
        let Some((data, paths)) = &self.counted else { return Ok(&self.declared) };
        once(&self.found, || {
            let store = |counted: &Vec<(Word, u64)>| to_array(counted);
            let count = || {
                let mut all = Counts::default();
                for path in paths {
                    Counts::of_columns(data, std::slice::from_ref(path))?.into_iter().for_each(|more| all.add(more));
                }
                Ok(all.kept_by(&self.declared))
            };
            let counted =
                data.memo().with(("counts", paths, self.declared.limits())).get_or_compute(from_array, store, count)?;
            self.guarded(self.declared.filled(counted), &paths[0])
        })
    }

    fn guarded(&self, found: Vocabulary, path: &Names) -> Result<Vocabulary> {
        self.guard.check(&found, Fitted::Codes, path)?;
        Ok(found)
    }

    /// Runs the pass of each coding that has not been computed yet.
    pub fn find_all<'a>(codings: impl IntoIterator<Item = &'a Arc<Self>>) -> Result<()> {
        let mut unfitted: Vec<&Arc<Self>> = codings.into_iter().filter(|coding| !coding.is_found()).collect();
        unfitted.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let mut passes = Vec::new();
        let share_data = |a: &&Arc<Self>, b: &&Arc<Self>| {
            a.only_column().zip(b.only_column()).is_some_and(|((one, _), (other, _))| one.is(other))
        };
        for of_one_dataset in unfitted.chunk_by(share_data) {
            let rows = of_one_dataset[0].only_column().map_or(Ok(u64::MAX), |(data, _)| data.row_count())?;
            passes.extend(of_one_dataset.chunks((VALUES_PER_PASS / rows.max(1)).max(1) as usize));
        }
        let run = |codings: &[&Arc<Self>]| {
            let Some((data, _)) = codings[0].only_column().filter(|_| codings.len() > 1) else {
                return codings[0].vocabulary().map(drop);
            };
            let paths = Vec::from_iter(codings.iter().filter_map(|coding| Some(coding.only_column()?.1.clone())));
            for ((coding, path), counts) in codings.iter().zip(&paths).zip(Counts::of_columns(data, &paths)?) {
                let found = coding.guarded(coding.declared.filled(counts.kept_by(&coding.declared)), path)?;
                coding.found.get_or_init(|| found);
            }
            Ok(())
        };
        try_map(passes, run).map(drop)
    }

    /// The counted column, if there is one and it can share a pass: the data is not grouped, and has no cache folder.
    fn only_column(&self) -> Option<(&Dataset, &Names)> {
        let (data, paths) = self.counted.as_ref()?;
        let [path] = &paths[..] else { return None };
        (!data.is_grouped() && data.info().cache.folder().is_none()).then_some((data, path))
    }

    /// Whether the two give the same codes, as far as is known without a pass.
    pub fn is_known_to_agree_with(self: &Arc<Self>, other: &Arc<Self>) -> bool {
        Arc::ptr_eq(self, other) || (self.counted.is_none() && self.declared == other.declared)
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
        Threads::shared().run(|| {
            Coding::find_all(self.info().vocabularies.iter().map(|(_, coding)| coding))?;
            self.info().vocabularies.iter().map(each).collect()
        })
    }

    pub(crate) fn has_vocabulary_at(&self, path: &[String]) -> bool {
        self.info().coding(path).is_some()
    }

    /// The vocabulary of a column that has one.
    pub(crate) fn vocabulary_at(&self, path: &[String]) -> Result<&Vocabulary> {
        self.info().coding(path).expect("the column has a vocabulary").vocabulary()
    }

    /// How often each of `len` codes from `first` on occurs in an encoded column. This takes a pass.
    pub(crate) fn count_codes(&self, path: &Names, first: i64, len: u32) -> Result<Vec<u64>> {
        let mut counts = vec![0; len as usize];
        let found = Counts::of_columns(self, std::slice::from_ref(path))?;
        for (word, count) in found.into_iter().flat_map(|found| found.kept_by(&Vocabulary::auto())) {
            if let Word::Int(code) = word
                && let Some(own) = usize::try_from(code - i128::from(first)).ok().and_then(|at| counts.get_mut(at))
            {
                *own = count;
            }
        }
        Ok(counts)
    }
}

/// Serializes counts for the cache: each count, a letter for the value's type, and the value.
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
