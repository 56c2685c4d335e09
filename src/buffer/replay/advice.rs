//! Warnings about uses of a replay buffer that are legal, and probably not meant.

use super::record::{Record, RecordField};
use crate::warning::{Warning, WarningKind};

/// The field of which `field` is, by its name, the next value, where `next_of` does not say so.
fn undeclared_source<'a>(record: &'a Record, field: &RecordField) -> Option<&'a RecordField> {
    if field.next_of.is_some() {
        return None;
    }
    let path = field.names.join(".");
    let marks = ["next_", "next.", "_next"].into_iter().filter(|mark| path.contains(mark));
    let mut sources = marks.map(|mark| path.replacen(mark, "", 1));
    sources.find_map(|source| {
        record.fields.iter().find(|other| other.names.join(".") == source && other.shape == field.shape)
    })
}

fn declaration(field: &RecordField, source: &RecordField) -> String {
    format!("next_of={{'{}': '{}'}}", field.names.join("."), source.names.join("."))
}

/// For a window that looks back over `field`.
pub(super) fn about_window(record: &Record, field: &RecordField) -> Option<Warning> {
    let source = undeclared_source(record, field)?;
    let cause = format!(
        "at an episode's start, a window over it lacks the first '{}', so its frames do not stack as an environment's do",
        source.names.join(".")
    );
    let cure = format!("make the buffer with {}", declaration(field, source));
    Some(Warning::new(WarningKind::Options, cause, cure).in_column(field.names.join(".")))
}

/// For a field that a transition of several steps takes from the first.
pub(super) fn about_first_step(record: &Record, field: &RecordField) -> Option<Warning> {
    let (source, path) = (undeclared_source(record, field)?, field.names.join("."));
    let cause = "NStep takes it from a transition's first step, not from its final one";
    let cure = format!("give NStep last=['{path}'], or make the buffer with {}", declaration(field, source));
    Some(Warning::new(WarningKind::Options, cause, cure).in_column(path))
}

/// For a `next_of` field that was not what the following step then held.
pub(super) fn about_break(record: &Record, field: &RecordField) -> Option<Warning> {
    let source = record.fields[field.next_of?].names.join(".");
    let cause = format!(
        "it differs from the following step's '{source}' though no episode ended there, so both are kept, and windows \
         and n-step transitions run across the break"
    );
    let cure =
        "name every column that ends an episode in episode_end, and mask the steps that only reset an environment";
    Some(Warning::new(WarningKind::Data, cause, cure).in_column(field.names.join(".")))
}

/// For rows that are the saved steps of several histories.
pub(super) fn about_saved_steps() -> Warning {
    let cause = "these are the steps of a saved buffer with several environments, which extend interleaves into one";
    Warning::new(WarningKind::Data, cause, "use ReplayBuffer.load(path, capacity=...), which keeps them apart")
}

/// For a column that numbers episodes, and changes where none ends.
pub(super) fn about_joined_episodes(column: &str) -> Warning {
    let cause = "it changes where no episode_end is true, so extend runs the episodes together";
    let cure = format!("open the dataset with group_by='{column}', and each row ends an episode");
    Warning::new(WarningKind::Data, cause, cure).in_column(column)
}
