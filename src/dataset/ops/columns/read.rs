//! Casts the columns of new rows to the types that they had in training.

use std::sync::Arc;

use arrow::compute::cast;
use arrow::util::display::array_value_to_string;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, StringArray, new_null_array};
use arrow_schema::{DataType, FieldRef, Fields, Schema};
use chrono::Datelike;
use serde::{Deserialize, Serialize};

use super::CellSyntax;
use crate::column::{FieldIndex, Names, innermost, item_field, with_item};
use crate::dataset::Dataset;
use crate::dataset::exec::{Conversion, Conversions};
use crate::dataset::expression::is_instant;
use crate::dataset::info::DatasetInfo;
use crate::dataset::nested::{ListLevel, ReplaceDepth, leaf_paths};
use crate::dataset::stored::StoredSchema;
use crate::dataset::time::TextTimes;
use crate::error::{Result, bail, error};
use crate::meaning::Meaning;
use crate::tensor::cast_array;
use crate::time_text::{Moment, parse_column};
use crate::type_name::type_name;

/// The training schema. A leaf that only one side has is left unchanged.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Read(pub StoredSchema);

impl Read {
    /// The same step without its [`CellSyntax`], which is not part of a fingerprint.
    pub(in crate::dataset) fn without_syntax(&self) -> Self {
        match self.0.schema.metadata().is_empty() {
            true => self.clone(),
            false => Self(StoredSchema::new(Arc::new(Schema::new(self.0.schema.fields().clone())))),
        }
    }

    /// The leaves that are cast to the training types. Chat messages and tools are left out, since a template needs
    /// them unchanged.
    pub(in crate::dataset) fn leaves(training: &Fields) -> Vec<Names> {
        let index = FieldIndex::new(training);
        let is_of_chat = |path: &[String]| {
            let item = index.field_at(path).and_then(|field| item_field(field.data_type()));
            let Some(DataType::Struct(members)) = item.map(|item| item.data_type()) else { return false };
            let keys: [&[&str]; 5] = [
                &["role", "content"],
                &["from", "value"],
                &["function"],
                &["name", "parameters"],
                &["name", "input_schema"],
            ];
            keys.iter().any(|keys| keys.iter().all(|key| members.find(key).is_some()))
        };
        let mut leaves = leaf_paths(training);
        leaves.retain(|leaf| !(1..leaf.len()).any(|depth| is_of_chat(&leaf[..depth])));
        leaves
    }

    pub(in crate::dataset) fn describe(&self) -> String {
        String::new()
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, Arc<Conversions>)> {
        let before = inputs[0].info();
        let training = self.0.schema.fields();
        let found = FieldIndex::new(before.schema.fields());
        let expected = FieldIndex::new(training);
        let syntax = CellSyntax::of(&self.0.schema)?;
        let convert = |path: Names| {
            let from = found.field_at(&path)?;
            let to = expected.field_at(&path)?;
            let is_nested = |field: &FieldRef| innermost(field.data_type()).is_nested();
            let csv = syntax
                .of_column(&path[0])
                .filter(|csv| before.coding(&path).is_none() && csv.applies_to(from.data_type()));
            if (from == to && csv.is_none()) || is_nested(from) || to.extension_type_name() == Some("arrow.json") {
                return None;
            }
            let field = with_depth_of(to, from.data_type());
            let data_type = field.data_type().clone();
            let Meaning { day_first, is_year_first, .. } = Meaning::of(to);
            let read = move |values: &ArrayRef| {
                let mut values = csv.map_or_else(|| Ok(values.clone()), |csv| csv.normalize(values, &data_type))?;
                if is_year_first && values.data_type().is_string() {
                    values = with_centuries(&values)?;
                }
                read_as(&values, &data_type, day_first)
            };
            Some(Conversion {
                path,
                meaning: Meaning::of(to),
                field: Box::new(move |_| Ok(field.clone())),
                values: Box::new(read),
            })
        };
        let columns = Self::leaves(training).into_iter().filter_map(convert).collect();
        let (info, conversions) = Conversions::bind(before, ReplaceDepth::Field, columns, |_, _| Ok(()))?;
        Ok((DatasetInfo { vocabularies: before.vocabularies.clone(), ..info }, conversions))
    }
}

/// Rewrites `24/01/15` as `2024/01/15`, and leaves other text unchanged.
fn with_centuries(texts: &ArrayRef) -> Result<ArrayRef> {
    let in_full = |text: &str| match Moment::parse_year_first(text.trim()).and_then(|moment| moment.dates[0]) {
        Some(date) => format!("{}{}", date.year() / 100, text.trim()),
        None => text.to_owned(),
    };
    let texts = cast(texts, &DataType::Utf8View)?;
    Ok(Arc::new(texts.as_string_view().iter().map(|text| text.map(in_full)).collect::<StringArray>()))
}

/// The field `training` without the outer lists that `found` lacks, as when a request is one frame of an episode.
fn with_depth_of(training: &FieldRef, found: &DataType) -> FieldRef {
    let depth = |of: &DataType| std::iter::successors(item_field(of), |item| item_field(item.data_type())).count();
    let mut field = training;
    while let DataType::List(item) | DataType::LargeList(item) = field.data_type()
        && depth(field.data_type()) > depth(found)
        && !found.is_null()
    {
        field = item;
    }
    let field = field.as_ref().clone().with_name(training.name()).with_nullable(true);
    Arc::new(field.clone().with_data_type(with_nullable_items(field.data_type())))
}

fn with_nullable_items(data_type: &DataType) -> DataType {
    let Some(item) = item_field(data_type) else { return data_type.clone() };
    let item = item.as_ref().clone().with_data_type(with_nullable_items(item.data_type()));
    with_item(data_type, Arc::new(item.with_nullable(true)))
}

/// An error's row is the index in `values`.
fn read_as(values: &ArrayRef, to: &DataType, day_first: Option<bool>) -> Result<ArrayRef> {
    let from = values.data_type();
    match (ListLevel::of(values), item_field(to)) {
        _ if from == to => Ok(values.clone()),
        _ if values.logical_null_count() == values.len() => Ok(new_null_array(to, values.len())),
        (Some(level), Some(item)) => {
            if let DataType::FixedSizeList(_, size) = *to
                && let Some((row, found)) =
                    level.sizes().enumerate().find(|&(row, found)| found != size as usize && values.is_valid(row))
            {
                return Err(error!(Value, "expected {size} values as in training, found {found}").at_row(row as u64));
            }
            let items = read_as(&level.items()?, item.data_type(), day_first).map_err(|error| level.raise(error))?;
            Ok(cast(&level.around(item.clone(), items)?, to)?)
        }
        (None, None) => read_values_as(values, to, day_first),
        _ => bail!(Type, "expected {} as in training, found {}", type_name(to), type_name(from)),
    }
}

/// Rejects a value that `to` cannot represent exactly, except that floats are rounded to a narrower float.
fn read_values_as(given: &ArrayRef, to: &DataType, day_first: Option<bool>) -> Result<ArrayRef> {
    let from = given.data_type();
    let values = match to {
        _ if from.is_string() && is_instant(to) => read_times(given, to, day_first)?,
        // The training text may have written bools in any format.
        _ if *from == DataType::Boolean && to.is_string() => bail!(Type, "expected str as in training, found bool"),
        // pandas stores missing text and integers as NaN, and the other integers of that column as floats.
        _ if from.is_floating() && !to.is_floating() => crate::dataset::vocabulary::without_nan(given)?,
        _ => given.clone(),
    };
    let whole = (from.is_floating() && to.is_string()).then(|| read_values_as(&values, &DataType::Int64, None));
    let values = whole.and_then(Result::ok).unwrap_or_else(|| values.clone());
    let is_readable =
        is_instant(to) == is_instant(values.data_type()) || to.is_string() || values.null_count() == values.len();
    let read = cast_array(&values, to).ok().filter(|_| is_readable);
    let read =
        read.ok_or_else(|| error!(Type, "expected {} as in training, found {}", type_name(to), type_name(from)))?;
    let may_lose = !from.is_string() && !to.is_floating() && !to.is_string() || is_instant(to);
    let back = if may_lose { Some(cast(&read, values.data_type())?) } else { None };
    if read.null_count() == values.null_count() && back.as_ref().is_none_or(|back| **back == *values) {
        return Ok(read);
    }
    let is_lost = |&row: &usize| {
        values.is_valid(row)
            && (read.is_null(row) || back.as_ref().is_some_and(|back| *back.slice(row, 1) != *values.slice(row, 1)))
    };
    let Some(row) = (0..values.len()).find(is_lost) else { return Ok(read) };
    let found = array_value_to_string(given, row)?;
    Err(error!(Value, "expected {} as in training, found '{found}'", type_name(to)).at_row(row as u64))
}

fn read_times(texts: &ArrayRef, to: &DataType, day_first: Option<bool>) -> Result<ArrayRef> {
    let format = TextTimes { day_first, ..TextTimes::compared_with(to) };
    let has_offset = |moment: &Option<Moment>| moment.as_ref().is_some_and(|moment| moment.offset.is_some());
    if format.zone.is_none()
        && let Some(row) = parse_column(texts, day_first)?.iter().position(has_offset)
    {
        let found = array_value_to_string(texts, row)?;
        return Err(error!(Value, "expected a time with no offset as in training, found '{found}'").at_row(row as u64));
    }
    format.parse_exactly(texts, false)
}
