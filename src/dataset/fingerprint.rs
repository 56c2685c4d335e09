//! What stands for a dataset in a loader's state, and in the keys of the cache.

use super::Dataset;
use super::memo::{Memo, stable_hash};

/// Stable hashes of what decides the rows. One that is not set is 0.
///
/// Saved states hold them, so how each is made is part of their format. The keywords that a dataset is opened with
/// have a hash each, so that a refusal can name them. All other steps share one.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Fingerprint {
    pub(super) data: u64,
    pub(super) filter: u64,
    pub(super) group_by: u64,
    pub(super) order_by: u64,
    pub(super) split: u64,
    pub(super) mix: u64,
    pub(super) steps: u64,
    /// The keywords that change values and no order, so that a state does not hold them. A later step may depend on them.
    pub(super) values: u64,
}

pub(super) fn combined_hash(hashes: impl IntoIterator<Item = u64>) -> u64 {
    stable_hash(hashes.into_iter().map(u64::to_le_bytes))
}

impl Fingerprint {
    /// The hashes that are set, by the names that a state has for them.
    pub fn named(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        let all = [
            ("data", self.data),
            ("where", self.filter),
            ("group_by", self.group_by),
            ("order_by", self.order_by),
            ("split", self.split),
            ("mix", self.mix),
            ("steps", self.steps),
        ];
        all.into_iter().filter(|(_, hash)| *hash != 0)
    }

    /// One hash of all that it has.
    pub(crate) fn whole(&self) -> u64 {
        combined_hash([
            self.data,
            self.filter,
            self.group_by,
            self.order_by,
            self.split,
            self.mix,
            self.steps,
            self.values,
        ])
    }

    pub(super) fn with_step(self, identity: &str) -> Self {
        // With the hashes so far but the data's, since it matters which came first.
        Self { steps: combined_hash([Self { data: 0, ..self }.whole(), stable_hash([identity])]), ..self }
    }

    pub(super) fn with_values(self, identity: &str) -> Self {
        Self { values: combined_hash([self.values, stable_hash([identity])]), ..self }
    }

    pub(super) fn is_only_data(&self) -> bool {
        *self == Self { data: self.data, ..Self::default() }
    }
}

impl Dataset {
    pub(crate) fn fingerprint(&self) -> Fingerprint {
        self.0.origin.fingerprint(self)
    }

    /// The place in the cache of what depends on its rows and their values.
    pub(super) fn memo(&self) -> Memo {
        let folder = &self.outline().cache;
        match folder.folder().and_then(|_| self.stamp()) {
            Some(stamp) => Memo { cache: Some(folder.stamped(|| stamp)), key: 0 },
            None => Memo::default(),
        }
    }

    /// A hash of every file and step under it, or none if a step cannot be told from another.
    pub(super) fn stamp(&self) -> Option<u64> {
        let origin = &self.0.origin;
        let own = [origin.stamp()?, stable_hash([origin.identity()?])];
        let inputs: Vec<u64> = self.0.inputs.iter().map(Self::stamp).collect::<Option<_>>()?;
        Some(combined_hash(own.into_iter().chain(inputs)))
    }
}
