//! Prepares the columns by which the rows of each group are sorted.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, new_empty_array};
use arrow_schema::{DataType, Field, Schema};
use serde::{Deserialize, Serialize};

use crate::column::{ColumnPath, Names};
use crate::dataset::Dataset;
use crate::dataset::exec::{Conversion, Conversions};
use crate::dataset::info::{DatasetInfo, is_default};
use crate::dataset::keys::for_each_block;
use crate::dataset::nested::{ListLevel, ReplaceDepth, column, lifted, retyped};
use crate::dataset::ops::columns::{BoundStep, Step};
use crate::dataset::time::{TextTimes, parse_times};
use crate::dataset::vocabulary::{Vocabulary, Word};
use crate::error::Result;
use crate::meaning::Meaning;

/// The number of time steps in each row of a chunk of series, and the flat values of each of its `order` columns.
pub(super) fn order_values(chunk: &RecordBatch, order: &[Names]) -> Result<(Vec<usize>, Vec<ArrayRef>)> {
    let level = |path: &Names| Ok(ListLevel::of(&lifted(chunk, path)?).expect("the order of steps is a list"));
    let levels = order.iter().map(level).collect::<Result<Vec<_>>>()?;
    let values = levels.iter().map(ListLevel::shown_items).collect::<Result<_>>()?;
    Ok((levels[0].lengths().collect(), values))
}

/// Parses a text column as times or integers.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ParseTimes {
    pub column: Names,
    pub as_integers: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub time_format: TextTimes,
}

impl ParseTimes {
    pub(in crate::dataset) fn describe(&self) -> String {
        String::new()
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, Arc<Conversions>)> {
        inputs[0].check_has([&self.column], "order_by")?;
        let Self { as_integers, time_format, .. } = self.clone();
        let parse =
            move |texts: &ArrayRef| if as_integers { parse_times(texts, true) } else { time_format.parse(texts) };
        let parsed_type = parse(&new_empty_array(&DataType::Utf8))?.data_type().clone();
        let conversion = Conversion {
            path: self.column.clone(),
            field: Box::new(move |field| Ok(retyped(field, parsed_type.clone()))),
            values: Box::new(parse),
            meaning: Meaning::default(),
        };
        Conversions::bind(inputs[0].info(), ReplaceDepth::Field, vec![conversion], |_, _| Ok(()))
    }
}

/// Adds the index of each value of an ordered categorical among its categories.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Rank {
    pub column: Names,
    pub categories: Vocabulary,
}

impl Rank {
    /// None unless the column is an ordered categorical.
    pub(super) fn of(data: &Dataset, path: &Names) -> Result<Option<Self>> {
        let Some(categories) = data.categories(path)? else { return Ok(None) };
        let mut words = Vec::new();
        let is_text = categories.data_type().is_string();
        for_each_block(std::slice::from_ref(&categories), categories.len(), &mut |keys| {
            words.extend(keys.iter().flatten().map(|key| Word::of_key(key, is_text)))
        })?;
        Ok(Some(Self { column: path.clone(), categories: Vocabulary::new(words) }))
    }

    pub fn name(&self) -> String {
        format!("{} (rank)", self.column.join("."))
    }

    pub(in crate::dataset) fn describe(&self) -> String {
        String::new()
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, Arc<BoundStep>)> {
        self.categories.check_is_listed()?;
        inputs[0].check_has([&self.column], "order_by")?;
        inputs[0].bind_step(Arc::new(self.clone()), |_| {})
    }
}

impl Step for Rank {
    fn describe(&self) -> String {
        String::new()
    }

    fn reads(&self) -> Vec<ColumnPath> {
        vec![self.column.clone().into()]
    }

    fn makes(&self, _read: &Schema) -> Result<Vec<Field>> {
        Ok(vec![Field::new(self.name(), DataType::Int64, true)])
    }

    fn apply(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.categories.codes(&column(rows, &self.column)?)?])
    }
}
