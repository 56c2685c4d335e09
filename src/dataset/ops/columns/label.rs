//! Attaches a vocabulary to an integer column that already contains its codes.

use std::sync::Arc;

use arrow::compute::cast;
use arrow::datatypes::Int64Type;
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, Int64Array};
use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

use super::LinearScale;
use crate::column::{Names, field_at};
use crate::dataset::Dataset;
use crate::dataset::exec::{Conversion, Conversions};
use crate::dataset::info::DatasetInfo;
use crate::dataset::nested::{ReplaceDepth, retyped};
use crate::dataset::vocabulary::{Coding, Vocabulary};
use crate::error::{Result, error};
use crate::meaning::Meaning;

/// A column whose classes had other codes is recoded by class name.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Label {
    /// The names of classes that the files store as codes.
    pub classes: Vec<(Names, Vocabulary)>,
    /// The vocabularies of columns that were encoded before they were stored.
    pub encoded: Vec<(Names, Vocabulary)>,
    /// The scales of columns that were scaled before they were stored.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scaled: Vec<(Names, LinearScale)>,
}

impl Label {
    /// The class names and vocabularies of `data`.
    pub fn of(data: &Dataset) -> Result<Self> {
        let mut label = Self::default();
        for (path, coding) in &data.info().vocabularies {
            let own = if coding.is_labels { &mut label.classes } else { &mut label.encoded };
            own.push((path.clone(), coding.vocabulary()?.clone()));
        }
        Ok(label)
    }

    /// The metadata that a plain copy of the rows of `table` would lose.
    pub fn of_copy(table: &Dataset) -> Result<Self> {
        Ok(Self { scaled: table.scaled_leaves(), ..Self::of(table)? })
    }

    pub fn is_empty(&self) -> bool {
        self.classes.is_empty() && self.encoded.is_empty() && self.scaled.is_empty()
    }

    pub(in crate::dataset) fn describe(&self) -> String {
        String::new()
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, Arc<Conversions>)> {
        let before = inputs[0].info();
        let mut columns = Vec::new();
        for (path, names) in &self.classes {
            let Some(old) = before.coding(path).filter(|old| old.is_labels && old.declared != *names) else { continue };
            let old = old.declared.clone();
            let names = names.clone();
            columns.push(Conversion {
                path: path.clone(),
                field: Box::new(|field| Ok(retyped(field, DataType::Int64))),
                values: Box::new(move |codes| recode(codes, &old, &names)),
                meaning: Meaning::default(),
            });
        }
        let (mut info, conversions) = Conversions::bind(before, ReplaceDepth::Values, columns, |_, _| Ok(()))?;
        for (all, is_labels) in [(&self.classes, true), (&self.encoded, false)] {
            for (path, vocabulary) in all {
                vocabulary.check_is_listed()?;
                info.vocabularies.retain(|(known, _)| known != path);
                if !is_labels || field_at(info.schema.fields(), path).is_some() {
                    info.vocabularies.push((path.clone(), Arc::new(Coding::of_codes(vocabulary.clone(), is_labels))));
                }
            }
        }
        Ok((info, conversions))
    }
}

/// A negative code means no class, and is left unchanged.
fn recode(codes: &ArrayRef, old: &Vocabulary, new: &Vocabulary) -> Result<ArrayRef> {
    let each = |(row, code): (usize, Option<i64>)| {
        let Some(code) = code.filter(|&code| code >= 0) else { return Ok(code) };
        let name = old.decode(code).ok_or_else(|| error!(Value, "no class has the code {code}").at_row(row as u64))?;
        let unknown_class =
            || error!(Value, "expected one of the training set's classes, found {name}").at_row(row as u64);
        new.listed_code(name).ok_or_else(unknown_class).map(Some)
    };
    let codes = cast(codes, &DataType::Int64)?;
    Ok(Arc::new(codes.as_primitive::<Int64Type>().iter().enumerate().map(each).collect::<Result<Int64Array>>()?))
}
