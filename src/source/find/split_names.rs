//! Parses the words in a file or folder name that indicate its split.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Display;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Purpose {
    Training,
    Validation,
    Test,
    Holdout,
}

const WORDS: [(Purpose, &[&str]); 4] = [
    (Purpose::Training, &["train", "training"]),
    (Purpose::Validation, &["validation", "valid", "val", "dev"]),
    (Purpose::Test, &["test", "testing", "eval", "evaluation"]),
    (Purpose::Holdout, &["holdout", "heldout"]),
];
/// Words that do not identify the data, as in `trainset` and `test_images`.
const FILLERS: [&str; 11] =
    ["data", "dataset", "set", "split", "images", "imgs", "img", "partial", "part", "shard", "of"];
const ABBREVIATIONS: [(&str, &str); 3] = [("trn", "train"), ("tst", "test"), ("vld", "valid")];
/// Affixes that distinguish subsets of one split, as in `testa` and `publictest`.
const SUBSET_AFFIXES: [&str; 11] = ["a", "b", "c", "d", "x", "y", "public", "private", "hidden", "final", "full"];
/// Suffixes that form unrelated words, such as `trainers` and `testers`.
const UNRELATED_SUFFIXES: [&str; 6] = ["s", "ed", "er", "ers", "ee", "ees"];
/// With more distinct words than this, `TRN` and `TST` are probably stock or airport codes.
const MAX_WORDS_AROUND_SHORT_ONES: usize = 30;

impl Purpose {
    pub fn of_word(word: &str) -> Option<Self> {
        WORDS
            .iter()
            .find(|(_, words)| words.iter().any(|own| own.eq_ignore_ascii_case(word)))
            .map(|(purpose, _)| *purpose)
    }
}

/// A parsed name. Digits are ignored.
#[derive(Default)]
pub(super) struct SplitName {
    /// The standard split names in it, one for each purpose.
    pub words: Vec<&'static str>,
    /// The other words except fillers, in lower case: `cars` for `cars_train`.
    pub rest: String,
    /// A word in it that indicates a split only in the context of other names.
    pub compound: Option<String>,
}

/// Words that indicate a split only if a similar word indicates another: `mnisttest` beside `mnisttrain`, but never
/// `latest`. Each maps to its standard split name and the remainder of the word.
#[derive(Default)]
pub(super) struct CompoundWords(HashMap<String, (&'static str, String)>);

impl CompoundWords {
    pub fn among<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let words: BTreeSet<String> = names.flat_map(words_in).collect();
        // The interpretations of each word, grouped by the remainder that a counterpart must share.
        let mut interpretations: BTreeMap<String, Vec<(&String, &'static str, String)>> = BTreeMap::new();
        let has_few = words.len() <= MAX_WORDS_AROUND_SHORT_ONES;
        for word in &words {
            if let Some(usual) = split_words(word) {
                interpretations.entry(String::new()).or_default().push((word, usual[0], String::new()));
                continue;
            }
            let short = ABBREVIATIONS.iter().filter(|_| has_few).copied();
            let usual = WORDS.iter().flat_map(|(_, words)| words.iter().map(|&word| (word, word)));
            for (written, usual) in usual.chain(short) {
                let Some((before, after)) = word.split_once(written) else { continue };
                if UNRELATED_SUFFIXES.contains(&after) {
                    continue;
                }
                let rest = [before, after].iter().filter(|part| !FILLERS.contains(part)).copied().collect::<String>();
                let shared =
                    if has_few && SUBSET_AFFIXES.contains(&rest.as_str()) { String::new() } else { rest.clone() };
                interpretations.entry(shared).or_default().push((word, usual, rest));
            }
        }
        let differ =
            |alike: &Vec<(_, &str, _)>| alike.iter().any(|own| Purpose::of_word(own.1) != Purpose::of_word(alike[0].1));
        let mut found: Vec<_> = interpretations.into_values().filter(differ).flatten().collect();
        // The last entry wins, so `mnisttesting` leaves `mnist` and not `mnisting`.
        found.sort_by_key(|(.., rest)| std::cmp::Reverse(rest.len()));
        Self(found.into_iter().map(|(word, usual, rest)| (word.clone(), (usual, rest))).collect())
    }
}

impl SplitName {
    pub fn of(name: &str) -> Self {
        Self::with(name, &CompoundWords::default())
    }

    pub fn with(name: &str, compounds: &CompoundWords) -> Self {
        let mut own = Self::default();
        for word in words_in(name) {
            match split_words(&word) {
                Some(found) => found.into_iter().for_each(|word| own.add(word)),
                None if let Some((usual, rest)) = compounds.0.get(&word) => {
                    own.add(usual);
                    own.rest.push_str(rest);
                    own.compound = Some(word);
                }
                None if FILLERS.contains(&word.as_str()) => {}
                None => own.rest.push_str(&word),
            }
        }
        own
    }

    fn add(&mut self, word: &'static str) {
        if self.words.iter().all(|known| Purpose::of_word(known) != Purpose::of_word(word)) {
            self.words.push(word);
        }
    }

    pub fn purposes(&self) -> Vec<Purpose> {
        self.words.iter().filter_map(|word| Purpose::of_word(word)).collect()
    }

    /// Whether it names a split and nothing else, as `TrainData` does and `freight_train` does not.
    pub fn is_plain(&self) -> bool {
        !self.words.is_empty() && self.rest.is_empty()
    }
}

/// The words in lower case, split at non-letters and at camel-case boundaries.
fn words_in(name: &str) -> Vec<String> {
    let letters: Vec<char> = name.chars().collect();
    let mut spaced = String::new();
    for (at, &letter) in letters.iter().enumerate() {
        let is_lower = |at: usize| letters.get(at).is_some_and(|letter| letter.is_lowercase());
        if letter.is_uppercase() && at > 0 && (is_lower(at - 1) || is_lower(at + 1)) {
            spaced.push(' ');
        }
        spaced.extend(if letter.is_alphabetic() { letter } else { ' ' }.to_lowercase());
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

/// The split names that `word` consists of, as in `trainval` and `testset`.
fn split_words(word: &str) -> Option<Vec<&'static str>> {
    WORDS.iter().flat_map(|(_, words)| words.iter()).find_map(|&first| match word.strip_prefix(first)? {
        rest if rest.is_empty() || FILLERS.contains(&rest) => Some(vec![first]),
        rest => Some([vec![first], split_words(rest)?].concat()),
    })
}

/// The first few of `names`, for a message.
pub(super) fn quoted(names: impl IntoIterator<Item = impl Display>) -> String {
    names.into_iter().take(20).map(|name| format!("'{name}'")).collect::<Vec<_>>().join(", ")
}
