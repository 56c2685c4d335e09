//! A vocabulary as JSON, to be saved with a model.

use serde::{Deserialize, Serialize};

use super::{Vocabulary, Word, Words};
use crate::error::{Error, Result, bail};

const FORMAT_VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct StoredVocabulary {
    format_version: u64,
    /// Null for an automatic vocabulary.
    values: Option<Vec<StoredWord>>,
    counts: Option<Vec<u64>>,
    reserved: u32,
    unknown: Option<i64>,
    buckets: u32,
    min_count: u64,
    max_size: Option<usize>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredWord {
    Signed(i64),
    Unsigned(u64),
    Text(String),
}

impl Vocabulary {
    /// Text that [`Self::from_json`] reads, in this release and every later one.
    ///
    /// ```
    /// let colours = sheaf::Vocabulary::new(["red", "blue"]).buckets(4);
    /// assert_eq!(sheaf::Vocabulary::from_json(&colours.to_json())?, colours);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("numbers and text can be written")
    }

    /// The inverse of [`Self::to_json`].
    pub fn from_json(text: &str) -> Result<Self> {
        crate::versions::from_json(text, "vocabulary", FORMAT_VERSION)
    }
}

impl From<Vocabulary> for StoredVocabulary {
    fn from(own: Vocabulary) -> Self {
        let word = |word: &Word| match word {
            Word::Int(value) => i64::try_from(*value).map_or(StoredWord::Unsigned(*value as u64), StoredWord::Signed),
            Word::Text(text) => StoredWord::Text(text.clone()),
        };
        Self {
            format_version: FORMAT_VERSION,
            values: own.values().map(|values| values.iter().map(word).collect()),
            counts: own.counts().map(<[u64]>::to_vec),
            reserved: own.reserved,
            unknown: own.unknown,
            buckets: own.buckets,
            min_count: own.min_count,
            max_size: own.max_size,
        }
    }
}

impl TryFrom<StoredVocabulary> for Vocabulary {
    type Error = Error;

    fn try_from(stored: StoredVocabulary) -> Result<Self> {
        if stored.counts.as_ref().is_some_and(|counts| Some(counts.len()) != stored.values.as_ref().map(Vec::len)) {
            bail!(Value, "it does not have a count for each value");
        }
        let word = |word: StoredWord| match word {
            StoredWord::Signed(value) => Word::Int(value.into()),
            StoredWord::Unsigned(value) => Word::Int(value.into()),
            StoredWord::Text(text) => Word::Text(text),
        };
        Ok(Self {
            values: stored.values.map(|values| Words::new(values.into_iter().map(word).collect())),
            counts: stored.counts.map(Into::into),
            reserved: stored.reserved,
            unknown: stored.unknown,
            buckets: stored.buckets,
            min_count: stored.min_count,
            max_size: stored.max_size,
            is_of_dataset: false,
        })
    }
}
