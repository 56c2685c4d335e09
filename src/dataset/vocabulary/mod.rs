//! Vocabularies: the categorical values that a column's codes stand for.

mod codes;
mod coding;
mod counting;
mod json;

use std::sync::Arc;

use arrow_schema::DataType;

use codes::Words;
pub(super) use codes::without_nan;
pub(super) use coding::Coding;

use crate::error::{Result, bail};
use crate::type_name::type_name;

/// One value of a [`Vocabulary`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Word {
    /// A value of an integer column.
    Int(i128),
    /// A value of a text column.
    Text(String),
}

impl From<&str> for Word {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Word {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<i64> for Word {
    fn from(value: i64) -> Self {
        Self::Int(value.into())
    }
}

impl std::fmt::Display for Word {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Text(text) => write!(f, "'{text}'"),
        }
    }
}

/// The values that a column's `int64` codes stand for.
///
/// The values have the codes from `reserved` on, and any buckets have those that follow.
///
/// ```
/// // Padding is 0, any other colour 1, red 2 and blue 3.
/// let colours = sheaf::Vocabulary::new(["red", "blue"]).reserved(2).unknown(1);
/// assert_eq!(colours.encode(&[Some("blue".into()), Some("green".into())])?, [Some(3), Some(1)]);
/// assert_eq!((colours.decode(2), colours.size()), (Some(&"red".into()), Some(4)));
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[serde(into = "json::StoredVocabulary", try_from = "json::StoredVocabulary")]
pub struct Vocabulary {
    values: Option<Arc<Words>>,
    counts: Option<Arc<[u64]>>,
    reserved: u32,
    unknown: Option<i64>,
    buckets: u32,
    min_count: u64,
    max_size: Option<usize>,
    is_of_dataset: bool,
}

/// Vocabularies are equal if they give the same codes, whatever their counts.
impl PartialEq for Vocabulary {
    fn eq(&self, other: &Self) -> bool {
        self.options() == other.options() && self.values() == other.values()
    }
}

impl Eq for Vocabulary {}

impl std::hash::Hash for Vocabulary {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.options(), self.values()).hash(state);
    }
}

impl Vocabulary {
    /// These values, in the order of their codes.
    pub fn new(values: impl IntoIterator<Item = impl Into<Word>>) -> Self {
        Self { values: Some(Words::new(values.into_iter().map(Into::into).collect())), ..Self::auto() }
    }

    /// The sorted distinct values found in the data.
    pub fn auto() -> Self {
        Self {
            values: None,
            counts: None,
            reserved: 0,
            unknown: None,
            buckets: 0,
            min_count: 1,
            max_size: None,
            is_of_dataset: false,
        }
    }

    /// The code of the first value.
    pub fn reserved(self, reserved: u32) -> Self {
        Self { reserved, ..self }
    }

    /// The code of a null and, unless there are buckets, of any other value. Without one, such a value is an error.
    pub fn unknown(self, code: i64) -> Self {
        Self { unknown: Some(code), ..self }
    }

    /// Hashes any other value into this many codes, which follow those of the values.
    ///
    /// The hash is XXH64 with seed 0, of the text's UTF-8 or of the integer's eight little-endian bytes.
    pub fn buckets(self, buckets: u32) -> Self {
        Self { buckets, ..self }
    }

    /// For [`Self::auto`]: keeps only the values that occur at least this often.
    pub fn min_count(self, min_count: u64) -> Self {
        Self { min_count, ..self }
    }

    /// For [`Self::auto`]: keeps only this many of the most frequent values. A tie goes to the smaller value.
    pub fn max_size(self, max_size: usize) -> Self {
        Self { max_size: Some(max_size), ..self }
    }

    /// For the binding: sets how often each value occurred.
    #[doc(hidden)]
    pub fn with_counts(self, counts: Vec<u64>) -> Self {
        Self { counts: Some(counts.into()), ..self }
    }

    /// For the binding: whether the vocabulary came from a dataset, and so is skipped for data that lacks its column.
    #[doc(hidden)]
    pub fn of_dataset(self, is_of_dataset: bool) -> Self {
        Self { is_of_dataset, ..self }
    }

    /// The values. None for an automatic vocabulary that has not been fitted.
    pub fn values(&self) -> Option<&[Word]> {
        self.values.as_ref().map(|words| &words.list[..])
    }

    /// How often each value occurred, if the values were counted in data.
    pub fn counts(&self) -> Option<&[u64]> {
        self.counts.as_deref()
    }

    /// What [`Self::reserved`] set.
    pub fn first_code(&self) -> u32 {
        self.reserved
    }

    /// What [`Self::unknown`] set.
    pub fn unknown_code(&self) -> Option<i64> {
        self.unknown
    }

    /// What [`Self::buckets`] set.
    pub fn bucket_count(&self) -> u32 {
        self.buckets
    }

    /// What [`Self::min_count`] and [`Self::max_size`] set, until the vocabulary is fitted.
    pub fn limits(&self) -> (u64, Option<usize>) {
        (self.min_count, self.max_size)
    }

    /// The number of rows that an embedding needs: one more than the largest code. None until the vocabulary is fitted.
    pub fn size(&self) -> Option<u64> {
        let coded = u64::from(self.reserved) + self.values()?.len() as u64 + u64::from(self.buckets);
        Some(coded.max(self.unknown.and_then(|code| u64::try_from(code).ok()).map_or(0, |code| code + 1)))
    }

    /// The code of each value, as a dataset encodes it. A null has no code, unless there is an unknown code.
    pub fn encode(&self, values: &[Option<Word>]) -> Result<Vec<Option<i64>>> {
        self.check_is_listed()?;
        values.iter().map(|word| word.as_ref().map_or(Ok(self.unknown), |word| self.code_of(word).map(Some))).collect()
    }

    /// The value of a code. A reserved code, an unknown one and a bucket have none.
    pub fn decode(&self, code: i64) -> Option<&Word> {
        self.values()?.get(usize::try_from(code.checked_sub(self.reserved.into())?).ok()?)
    }

    pub(super) fn is_of_dataset(&self) -> bool {
        self.is_of_dataset || self.counts.is_some()
    }

    /// Whether each value has its own code, so that the codes can be decoded.
    pub(super) fn is_lossless(&self) -> bool {
        self.unknown.is_none() && self.buckets == 0
    }

    /// Whether the values are fitted on the training set alone, even before the split.
    pub(super) fn is_fitted(&self) -> bool {
        self.values.is_none() && (!self.is_lossless() || self.min_count > 1 || self.max_size.is_some())
    }

    /// Whether the vocabulary lists text, or only hashes. A hashed id must not depend on the type inferred for its
    /// file.
    pub(super) fn is_for_text(&self) -> bool {
        self.values().is_some_and(|words| words.first().is_none_or(Word::is_text))
    }

    pub(crate) fn without_counts(self) -> Self {
        Self { counts: None, ..self }
    }

    fn options(&self) -> (u32, Option<i64>, u32, u64, Option<usize>) {
        (self.reserved, self.unknown, self.buckets, self.min_count, self.max_size)
    }

    /// A copy with the `counted` values, which are sorted.
    fn filled(&self, counted: Vec<(Word, u64)>) -> Self {
        let (values, counts): (Vec<Word>, Vec<u64>) = counted.into_iter().unzip();
        let coded = u64::from(self.reserved)..u64::from(self.reserved) + values.len() as u64 + u64::from(self.buckets);
        // No value may have the unknown code.
        let taken = self.unknown.and_then(|code| u32::try_from(code).ok()).filter(|&code| coded.contains(&code.into()));
        let reserved = taken.map_or(self.reserved, |code| code.saturating_add(1));
        Self {
            reserved,
            values: Some(Words::new(values)),
            counts: Some(counts.into()),
            min_count: 1,
            max_size: None,
            ..*self
        }
    }

    pub(super) fn check_is_listed(&self) -> Result<()> {
        if self.values.is_none() {
            bail!(Type, "an 'auto' vocabulary has no values of its own; a dataset's vocabulary has them");
        }
        Ok(())
    }

    /// Checks that the vocabulary fits a column of type `leaf`. Floats are checked as they are read.
    fn check(&self, leaf: &DataType) -> Result<()> {
        let is_certain =
            leaf.is_string() || leaf.is_integer() || *leaf == DataType::Boolean || codes::is_whole_decimal(leaf);
        if !is_certain && !leaf.is_floating() && !leaf.is_null() {
            bail!(Type, "a vocabulary is for text or integers, found {}", type_name(leaf));
        }
        let Some(words) = &self.values else { return Ok(()) };
        if self.min_count > 1 || self.max_size.is_some() {
            bail!(
                Value,
                "min_count and max_size choose among the values of an 'auto' vocabulary, and this lists its own"
            );
        }
        match words
            .list
            .first()
            .filter(|first| is_certain && first.is_text() != leaf.is_string())
            .or(words.find_invalid())
        {
            Some(word) if word.is_text() != leaf.is_string() => {
                bail!(Type, "the vocabulary has {word}, but the column contains {}", type_name(leaf))
            }
            Some(word) => bail!(Value, "the vocabulary has {word} twice"),
            None => Ok(()),
        }
    }
}
