//! A file that is one object around all its records, as pandas and web services write them.

use super::shape::JsonShape;

/// How the only object of each file seems to hold a table, if it does. `rows` is what was seen of those objects.
pub(super) fn describe(rows: &JsonShape) -> Option<String> {
    // Many files of one object each are usual, and so are short lists in them.
    let enough = if rows.objects == 1 { 2 } else { 20 * rows.objects };
    if let Some(key) = key_of_records(rows, enough) {
        return Some(format!("its records lie under '{key}'"));
    }
    let (first_key, first) = rows.members.first()?;
    let keys = |shape: &JsonShape| shape.members.iter().map(|(key, _)| key.clone()).collect::<Vec<_>>();
    let inner = keys(first);
    let is_numbered = first_key == "0" || inner.first().is_some_and(|key| key == "0");
    let is_large = rows.members.len() > 1 && rows.members.len().max(inner.len()) as u64 >= enough.max(5);
    if !inner.is_empty() && (is_numbered || is_large) && rows.members.iter().all(|(_, other)| keys(other) == inner) {
        return Some("its members are the columns or the rows of a table".to_owned());
    }
    let items = |shape: &JsonShape| shape.item.as_ref().map_or(0, |item| item.uses);
    let has = |name: &str| rows.members.iter().any(|(key, member)| key == name && items(member) > 0);
    let are_columns = rows.objects == 1 && rows.members.iter().all(|(_, other)| items(other) == items(first));
    let is_table = (has("columns") && has("data")) || (are_columns && rows.members.len() > 1 && items(first) >= 5);
    is_table.then(|| "its lists hold a table".to_owned())
}

/// The path of the longest list of objects in `object`, if it has `enough` of them.
fn key_of_records(object: &JsonShape, enough: u64) -> Option<String> {
    let records = |member: &JsonShape| member.item.as_ref().map_or(0, |item| item.objects);
    let longest = object.members.iter().max_by_key(|(_, member)| records(member))?;
    if records(&longest.1) >= enough {
        return Some(longest.0.clone());
    }
    object.members.iter().find_map(|(key, member)| Some(format!("{key}.{}", key_of_records(member, enough)?)))
}
