//! Estimates from a dataset's nodes what reading its rows will cost, before any row is read.

use super::Dataset;
use super::node::Node;
use super::operator::Operator;
use crate::source::Table;

/// Any step processes this much data almost instantly.
const SMALL_BYTES: u64 = 256 << 10;

impl Dataset {
    /// Whether any work on the dataset is so short that it needs no other thread, and need not be interruptible.
    #[doc(hidden)]
    pub fn is_small(&self) -> bool {
        let mut bytes = 0u64;
        self.all_steps(|data| match (data.node(), data.operator()) {
            // These steps can turn a few rows or time steps into any number.
            (Node::Regular(_) | Node::Extend(_) | Node::Draw(_) | Node::Mix(_), _) => false,
            // A long expression may need the thread pool's deep stacks.
            (Node::Compute(compute), _) if compute.is_long() => false,
            (_, Operator::Scan(scanned)) => {
                let sections = scanned.files.sections(scanned.files.schema());
                bytes = sections.iter().fold(bytes, |sum, section| sum.saturating_add(section.bytes.max(section.rows)));
                bytes <= SMALL_BYTES && !data.may_wait()
            }
            _ => !data.may_wait(),
        })
    }

    /// Whether reading rows that were not requested costs only their decoding.
    pub(crate) fn is_cheap_to_read(&self) -> bool {
        self.all_steps(|data| match data.node() {
            #[cfg(feature = "text")]
            Node::Tokenize(_) => false,
            _ => !data.may_wait(),
        })
    }

    /// Whether the last step depends on a network, on a user's code, or on another process that fills the cache.
    fn may_wait(&self) -> bool {
        let waits = match self.node() {
            Node::Scan(scan) => scan.locations.iter().any(|location| location.to_string_lossy().contains("://")),
            Node::Map(_) | Node::Custom(_) => true,
            #[cfg(feature = "text")]
            Node::Chat(_) | Node::Preferences(_) => true,
            _ => false,
        };
        waits || self.info().cache.folder().is_some()
    }

    fn all_steps(&self, mut test: impl FnMut(&Self) -> bool) -> bool {
        self.fold(|_| false, &mut |data, inputs| Ok(!inputs.contains(&false) && test(data))).unwrap_or(false)
    }
}
