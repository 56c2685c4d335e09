//! Infers the roles of a step's fields from their conventional names, when no option sets them.

use super::record::{Record, RecordField};

/// The usual names of the episode id column in recorded datasets.
pub(super) const EPISODE_NUMBERS: [&str; 5] = ["episode", "episode_index", "episode_id", "episode_idx", "eps_id"];
/// The flags of Gym, Gymnasium, D4RL, Minari and RLDS.
const EPISODE_ENDS: [&str; 11] = [
    "done",
    "dones",
    "terminated",
    "truncated",
    "terminal",
    "terminals",
    "timeouts",
    "terminations",
    "truncations",
    "is_last",
    "is_terminal",
];
const OBSERVATIONS: [&str; 5] = ["obs", "observation", "observations", "state", "states"];

impl RecordField {
    /// Whether the field is one number per step, with a name such as `done`, `next.done` or `next_done`.
    pub(super) fn is_named_as_end(&self) -> bool {
        let path = self.names.join(".");
        let name = ["next.", "next_"].into_iter().find_map(|mark| path.strip_prefix(mark)).unwrap_or(&path);
        self.width == self.dtype.width() && EPISODE_ENDS.contains(&name)
    }
}

impl Record {
    /// The field that `field` is the next value of, by name: `obs` for `next_obs`.
    pub(super) fn named_source(&self, field: &RecordField) -> Option<usize> {
        let path = field.names.join(".");
        let marks = ["next_", "next.", "_next"].into_iter().filter(|mark| path.contains(mark));
        let find = |source: String| {
            self.fields.iter().position(|other| other.names.join(".") == source && other.shape == field.shape)
        };
        marks.map(|mark| path.replacen(mark, "", 1)).find_map(find)
    }

    /// As [`Self::named_source`], for observations only.
    /// A next action, for example, may differ from the next step's action.
    pub(super) fn observation_before(&self, field: &RecordField) -> Option<usize> {
        self.named_source(field).filter(|&source| {
            let source = &self.fields[source];
            let is_observation = source.names.join(".").split('.').any(|name| OBSERVATIONS.contains(&name));
            is_observation && source.dtype == field.dtype
        })
    }

    /// The pairs of fields that are equal within an episode: the first at one step,
    /// and the second at the following step.
    pub(super) fn find_continuities(&self) -> Vec<(usize, usize)> {
        let pair = |(at, field): (usize, &RecordField)| match &field.names[..] {
            [name] if field.width == field.dtype.width() && EPISODE_NUMBERS.contains(&name.as_str()) => Some((at, at)),
            _ => Some((at, field.follows?)),
        };
        self.fields.iter().enumerate().filter_map(pair).collect()
    }
}
