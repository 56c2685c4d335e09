//! Notes: the column metadata that `write` stores beside the schema, such as a vocabulary. Only `dataset` parses them.

use std::sync::Arc;

use arrow_schema::{FieldRef, Fields, Metadata};

use crate::error::error;
use crate::source::formats::fragment::Fragment;
use crate::source::schema::normal::with_read_error;

/// A note's key is this prefix followed by the column's name.
pub(crate) const NOTE_PREFIX: &str = "sheaf.column:";

/// Removes the notes from `metadata` and returns them. Left there, they would outlive the steps that change their
/// columns.
///
/// A column whose notes differ between files raises an error when it is read, since its numbers mean different things.
pub(super) fn take(fragments: &[Fragment], fields: &mut Fields, metadata: &mut Metadata) -> Vec<String> {
    let keys: Vec<String> = metadata.keys().filter(|key| key.starts_with(NOTE_PREFIX)).cloned().collect();
    keys.iter().for_each(|key| _ = metadata.remove(key));
    let has_notes = |own: &Fragment| own.reader.schema().metadata().keys().any(|key| key.starts_with(NOTE_PREFIX));
    // In-memory data may have been modified since it was read from such a file.
    let with_notes: Vec<&Fragment> = fragments.iter().filter(|own| own.name.is_some() && has_notes(own)).collect();
    if with_notes.is_empty() {
        return Vec::new();
    }
    let mut notes = Vec::new();
    let checked = |field: &FieldRef| {
        let key = format!("{NOTE_PREFIX}{}", field.name());
        let note = |own: &Fragment| own.reader.schema().metadata().get(&key).cloned();
        let Some(&first) = with_notes.iter().find(|own| note(own).is_some()) else { return field.clone() };
        let expected = note(first);
        let has_column = |own: &&Fragment| own.reader.schema().fields().find(field.name()).is_some();
        let Some(other) = fragments.iter().filter(has_column).find(|own| note(own) != expected) else {
            notes.extend(expected);
            return field.clone();
        };
        let reason = error!(
            Value,
            "it was written with another vocabulary or scale than in {}; encode and scale the rows of both together, \
             or leave the column out with columns=",
            first.name.as_deref().unwrap_or_default()
        );
        Arc::new(with_read_error(field.as_ref().clone(), &other.add_file_name(reason)))
    };
    *fields = fields.iter().map(checked).collect();
    notes
}
