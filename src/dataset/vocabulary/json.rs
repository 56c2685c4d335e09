//! A vocabulary as JSON, to be kept beside a model.

use serde::{Deserialize, Serialize};

use super::{Vocabulary, Word};
use crate::error::{Result, bail, error};

const FORMAT_VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct StoredVocabulary {
    format_version: u64,
    /// Null for an automatic one.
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
        let word = |word: &Word| match word {
            Word::Int(value) => i64::try_from(*value).map_or(StoredWord::Unsigned(*value as u64), StoredWord::Signed),
            Word::Text(text) => StoredWord::Text(text.clone()),
        };
        let stored = StoredVocabulary {
            format_version: FORMAT_VERSION,
            values: self.values().map(|values| values.iter().map(word).collect()),
            counts: self.counts().map(<[u64]>::to_vec),
            reserved: self.reserved,
            unknown: self.unknown,
            buckets: self.buckets,
            min_count: self.min_count,
            max_size: self.max_size,
        };
        serde_json::to_string(&stored).expect("numbers and text can be written")
    }

    /// The reverse of [`Self::to_json`].
    pub fn from_json(text: &str) -> Result<Self> {
        let unreadable = |cause| error!(Value, "this is not a vocabulary: {cause}");
        let value: serde_json::Value = serde_json::from_str(text).map_err(unreadable)?;
        if let Some(found) = value["format_version"].as_u64().filter(|&found| found != FORMAT_VERSION) {
            bail!(
                Value,
                "the vocabulary has format_version {found}, and this release knows {FORMAT_VERSION}: it may come from a later release"
            );
        }
        let stored: StoredVocabulary = serde_json::from_value(value).map_err(unreadable)?;
        if stored.counts.as_ref().is_some_and(|counts| Some(counts.len()) != stored.values.as_ref().map(Vec::len)) {
            bail!(Value, "this is not a vocabulary: it does not have a count for each value");
        }
        let word = |word: StoredWord| match word {
            StoredWord::Signed(value) => Word::Int(value.into()),
            StoredWord::Unsigned(value) => Word::Int(value.into()),
            StoredWord::Text(text) => Word::Text(text),
        };
        Ok(Self {
            values: stored.values.map(|values| values.into_iter().map(word).collect()),
            counts: stored.counts.map(Into::into),
            reserved: stored.reserved,
            unknown: stored.unknown,
            buckets: stored.buckets,
            min_count: stored.min_count,
            max_size: stored.max_size,
        })
    }
}
