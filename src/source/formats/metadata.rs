//! The Hub's `metadata.csv` and the like: tables whose column `file_name` names files from the table's own folder.

use std::sync::Arc;

use arrow::array::{ArrayData, AsArray, make_array};
use arrow::compute::{cast, filter_record_batch};
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema};

use super::member::Member;
use super::opening::Opening;
use super::resident::Resident;
use crate::column::innermost;
use crate::error::Result;
use crate::memory::Arena;
use crate::source::schema::conform::conform;
use crate::source::schema::normal::normalize;
use crate::source::storage::listing::Found;
use crate::source::storage::names::names_below;

const NAMES: [&str; 3] = ["metadata.csv", "metadata.jsonl", "metadata.parquet"];

pub(in crate::source) fn is_metadata(file: &Found) -> bool {
    NAMES.contains(&file.file_name())
}

pub(in crate::source) fn names_files(member: &Member) -> bool {
    normalize(member.part.schema()).is_ok_and(|schema| schema.fields().iter().any(|field| holds_paths(field)))
}

fn holds_paths(field: &Field) -> bool {
    innermost(field.data_type()).is_string() && hub_name(field.name(), "").is_some()
}

/// What the Hub calls a column of paths: `mask_file_name` is `mask`, and `file_name` is `column`.
fn hub_name(name: &str, column: &str) -> Option<String> {
    match name {
        "file_name" => Some(column.to_owned()),
        "file_names" => Some(format!("{column}s")),
        _ => name.strip_suffix("_file_name").or_else(|| name.strip_suffix("_file_names")).map(str::to_owned),
    }
}

/// The rows of `member`, which is the table `file`, without those that name a file of another split.
///
/// With a `column`, the paths go by their names on the Hub.
pub(in crate::source) fn with_paths_from_root(
    member: Member,
    file: &Found,
    opening: &Opening,
    column: Option<&str>,
) -> Result<Member> {
    let stored = Arc::new(normalize(member.part.schema())?);
    let renamed = |field: &FieldRef| {
        let name = column.filter(|_| holds_paths(field)).and_then(|column| hub_name(field.name(), column));
        match name.filter(|name| stored.index_of(name).is_err()) {
            Some(name) => Arc::new(field.as_ref().clone().with_name(name)),
            None => field.clone(),
        }
    };
    let fields: Fields = stored.fields().iter().map(renamed).collect();
    let schema = Arc::new(Schema::new_with_metadata(fields, stored.metadata().clone()));
    let folder = &file.below(opening.root)[..file.below(opening.root).len() - file.file_name().len()];
    let from_root = |chunk: &RecordBatch| -> Result<RecordBatch> {
        let mut columns = conform(chunk, &stored)?.columns().to_vec();
        let mut is_kept = vec![true; chunk.num_rows()];
        for (_, paths) in stored.fields().iter().zip(&mut columns).filter(|(field, _)| holds_paths(field)) {
            *paths = make_array(prefixed(paths.to_data(), folder)?);
            leave_out(paths, opening, &mut is_kept)?;
        }
        Ok(filter_record_batch(&RecordBatch::try_new(schema.clone(), columns)?, &BooleanArray::from(is_kept))?)
    };
    let mut batches = Vec::new();
    for (index, section) in member.part.sections(&Schema::empty()).into_iter().enumerate() {
        let chunks =
            member.part.read(index, std::slice::from_ref(&(0..section.rows as usize)), &stored, &Arena::new(0));
        for chunk in chunks.map_err(|error| member.name_in(error))? {
            batches.push(from_root(&chunk).map_err(|error| member.name_in(error))?);
        }
    }
    Ok(Member {
        plain_fingerprint: Some(member.plain_fingerprint.unwrap_or_else(|| member.part.fingerprint())),
        ..Member::new(member.name, Arc::new(Resident::new(schema, batches)))
    })
}

/// Paths, or lists of them, with `folder` before each that is relative.
fn prefixed(paths: ArrayData, folder: &str) -> Result<ArrayData> {
    if let [items] = paths.child_data() {
        let items = prefixed(items.clone(), folder)?;
        return Ok(paths.into_builder().child_data(vec![items]).build()?);
    }
    let whole = |path: &str| {
        if path.starts_with('/') || path.contains("://") {
            return path.to_owned();
        }
        let path = format!("{folder}{}", path.replace('\\', "/"));
        names_below(&path).map(|names| names.join("/")).unwrap_or(path)
    };
    let text = cast(&make_array(paths.clone()), &DataType::Utf8)?;
    let joined: StringArray = text.as_string::<i32>().iter().map(|path| path.map(whole)).collect();
    Ok(cast(&joined, paths.data_type())?.to_data())
}

fn leave_out(paths: &ArrayRef, opening: &Opening, is_kept: &mut [bool]) -> Result<()> {
    let left_out = &opening.annotations.left_out;
    if left_out.is_empty() {
        return Ok(());
    }
    let lists = cast(paths, &DataType::new_list(DataType::Utf8, true))?;
    for (list, is_kept) in lists.as_list::<i32>().iter().zip(is_kept) {
        let is_left_out = |path: &str| left_out.contains(&format!("{}/{path}", opening.root));
        *is_kept &= !list.is_some_and(|list| list.as_string::<i32>().iter().flatten().any(is_left_out));
    }
    Ok(())
}
