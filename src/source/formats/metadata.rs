//! The Hub's `metadata.csv` and the like: tables whose `file_name` column has paths relative to the table's folder.

use std::sync::Arc;

use arrow::array::{ArrayData, AsArray, make_array};
use arrow::compute::{cast, filter_record_batch};
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema};

use super::context::OpenContext;
use super::fragment::Fragment;
use super::in_memory::InMemoryTable;
use crate::column::{innermost, item_field, with_item};
use crate::error::Result;
use crate::memory::Arena;
use crate::source::schema::conform::conform;
use crate::source::schema::normal::normalize;
use crate::source::storage::listing::FoundFile;
use crate::source::storage::names::names_below;

const NAMES: [&str; 3] = ["metadata.csv", "metadata.jsonl", "metadata.parquet"];

pub(in crate::source) fn is_metadata(file: &FoundFile) -> bool {
    NAMES.contains(&file.file_name())
}

pub(in crate::source) fn names_files(fragment: &Fragment) -> bool {
    normalize(fragment.reader.schema()).is_ok_and(|schema| schema.fields().iter().any(|field| contains_paths(field)))
}

/// Whether `field` contains file paths, at any depth.
fn contains_paths(field: &Field) -> bool {
    match innermost(field.data_type()) {
        DataType::Struct(fields) => fields.iter().any(|field| contains_paths(field)),
        other => other.is_string() && hub_name(field.name(), "").is_some(),
    }
}

/// The Hub's name for a column of paths: `mask_file_name` becomes `mask`, and `file_name` becomes `column`.
fn hub_name(name: &str, column: &str) -> Option<String> {
    match name {
        "file_name" => Some(column.to_owned()),
        "file_names" => Some(format!("{column}s")),
        _ => name.strip_suffix("_file_name").or_else(|| name.strip_suffix("_file_names")).map(str::to_owned),
    }
}

/// Rewrites the paths in `fragment`, the table `file`, relative to the root, and drops rows that refer to other splits.
///
/// With a `column`, columns of paths are renamed as on the Hub.
pub(in crate::source) fn with_paths_from_root(
    fragment: Fragment,
    file: &FoundFile,
    context: &OpenContext,
    column: Option<&str>,
) -> Result<Fragment> {
    let stored = Arc::new(normalize(fragment.reader.schema())?);
    let fields = column.map_or_else(|| stored.fields().clone(), |column| with_hub_names(stored.fields(), column));
    let schema = Arc::new(Schema::new_with_metadata(fields, stored.metadata().clone()));
    let folder = &file.below(context.root)[..file.below(context.root).len() - file.file_name().len()];
    let from_root = |chunk: &RecordBatch| -> Result<RecordBatch> {
        let mut columns = conform(chunk, &stored)?.columns().to_vec();
        let mut is_kept = vec![true; chunk.num_rows()];
        for (index, _) in stored.fields().iter().enumerate().filter(|(_, field)| contains_paths(field)) {
            let paths = make_array(prefixed(columns[index].to_data(), folder)?);
            if !context.annotations.left_out.is_empty() {
                is_kept
                    .iter_mut()
                    .zip(are_left_out(&paths, context)?)
                    .for_each(|(is_kept, is_out)| *is_kept &= !is_out);
            }
            columns[index] = make_array(renamed(paths.to_data(), schema.field(index).data_type())?);
        }
        Ok(filter_record_batch(&RecordBatch::try_new(schema.clone(), columns)?, &BooleanArray::from(is_kept))?)
    };
    let mut batches = Vec::new();
    for (index, section) in fragment.reader.sections(&Schema::empty()).into_iter().enumerate() {
        let chunks =
            fragment.reader.read(index, std::slice::from_ref(&(0..section.rows as usize)), &stored, &Arena::new(0));
        for chunk in chunks.map_err(|error| fragment.add_file_name(error))? {
            batches.push(from_root(&chunk).map_err(|error| fragment.add_file_name(error))?);
        }
    }
    Ok(Fragment {
        plain_fingerprint: Some(fragment.plain_fingerprint.unwrap_or_else(|| fragment.reader.fingerprint())),
        ..Fragment::new(fragment.name, Arc::new(InMemoryTable::new(schema, batches)))
    })
}

/// A field is not renamed if another field already has the new name.
fn with_hub_names(fields: &Fields, column: &str) -> Fields {
    fn within(data_type: &DataType, column: &str) -> DataType {
        match (data_type, item_field(data_type)) {
            (DataType::Struct(fields), _) => DataType::Struct(with_hub_names(fields, column)),
            (_, Some(item)) => {
                with_item(data_type, item.as_ref().clone().with_data_type(within(item.data_type(), column)).into())
            }
            _ => data_type.clone(),
        }
    }
    let of_field = |field: &FieldRef| {
        let name = hub_name(field.name(), column).filter(|_| innermost(field.data_type()).is_string());
        let name = name.filter(|name| fields.find(name).is_none()).unwrap_or_else(|| field.name().clone());
        field.as_ref().clone().with_name(name).with_data_type(within(field.data_type(), column))
    };
    fields.iter().map(of_field).collect()
}

/// Casts `data` to a type that differs only in its field names.
fn renamed(data: ArrayData, to: &DataType) -> Result<ArrayData> {
    let fields = match to {
        _ if data.data_type() == to => return Ok(data),
        DataType::Struct(fields) => fields.iter().collect(),
        list => Vec::from_iter(item_field(list)),
    };
    let children = data.child_data().iter().zip(fields).map(|(child, field)| renamed(child.clone(), field.data_type()));
    let children = children.collect::<Result<_>>()?;
    Ok(data.into_builder().data_type(to.clone()).child_data(children).build()?)
}

/// Prepends `folder` to each relative path in `paths`, which may be nested in lists or structs.
fn prefixed(paths: ArrayData, folder: &str) -> Result<ArrayData> {
    if paths.data_type().is_nested() {
        let child = |(index, child): (usize, &ArrayData)| match paths.data_type() {
            DataType::Struct(fields) if !contains_paths(&fields[index]) => Ok(child.clone()),
            _ => prefixed(child.clone(), folder),
        };
        let children = paths.child_data().iter().enumerate().map(child).collect::<Result<_>>()?;
        return Ok(paths.into_builder().child_data(children).build()?);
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

/// For each item of `paths`, whether it refers to a file of another split.
fn are_left_out(paths: &ArrayRef, context: &OpenContext) -> Result<Vec<bool>> {
    if let Some(structs) = paths.as_struct_opt() {
        let mut all = vec![false; paths.len()];
        for (_, child) in structs.fields().iter().zip(structs.columns()).filter(|(field, _)| contains_paths(field)) {
            all.iter_mut().zip(are_left_out(child, context)?).for_each(|(any, own)| *any |= own);
        }
        return Ok(all);
    }
    if let Some(item) = item_field(paths.data_type()) {
        let lists = cast(paths, &DataType::List(item.clone()))?;
        let lists = lists.as_list::<i32>();
        let items = are_left_out(lists.values(), context)?;
        let has_any = |ends: &[i32]| items[ends[0] as usize..ends[1] as usize].contains(&true);
        return Ok(lists.offsets().windows(2).map(has_any).collect());
    }
    let left_out = &context.annotations.left_out;
    let is_left_out = |path: &str| left_out.contains(path) || left_out.contains(&format!("{}/{path}", context.root));
    Ok(cast(paths, &DataType::Utf8)?.as_string::<i32>().iter().map(|path| path.is_some_and(is_left_out)).collect())
}
