//! Applies the null markers and number format of a training CSV to the values of new rows.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::compute::{cast, nullif};
use arrow::datatypes::Float64Type;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, LargeStringArray};
use arrow_schema::{DataType, Fields, Metadata, Schema, SchemaRef};

use crate::error::{Result, error};
use crate::source::{CsvOptions, is_null_cell, unformatted_number};

/// The keys in a training schema's metadata.
const OPTIONS_KEY: &str = "sheaf.csv";
const COMMAS_KEY: &str = "sheaf.decimal_commas";

/// What decided the values of the training cells. It is empty unless they came from CSV.
pub(in crate::dataset) struct CellSyntax {
    pub options: Option<CsvOptions>,
    /// The columns whose numbers had a decimal comma, whether it was requested or detected.
    pub decimal_commas: BTreeSet<String>,
}

impl CellSyntax {
    /// The inverse of [`Self::stored_with`].
    pub fn of(training: &Schema) -> Result<Self> {
        let options = training.metadata().get(OPTIONS_KEY).map(|text| CsvOptions::default().parse(text)).transpose()?;
        let commas = training.metadata().get(COMMAS_KEY).map(|text| serde_json::from_str(text)).transpose();
        let commas = commas.map_err(|cause| error!(Damaged, "expected a list of column names: {cause}"))?;
        Ok(Self { options, decimal_commas: commas.unwrap_or_default() })
    }

    /// A training schema of these fields.
    pub fn stored_with(&self, fields: Fields) -> SchemaRef {
        let mut metadata = Metadata::default();
        if let Some(options) = self.options {
            metadata.insert(OPTIONS_KEY, options.to_strings().join(","));
        }
        if !self.decimal_commas.is_empty() {
            metadata.insert(COMMAS_KEY, serde_json::json!(self.decimal_commas).to_string());
        }
        Arc::new(Schema::new_with_metadata(fields, metadata))
    }

    pub(super) fn of_column(&self, name: &str) -> Option<ColumnSyntax> {
        if !self.decimal_commas.contains(name) {
            return self.options.map(ColumnSyntax);
        }
        let mut options = self.options.unwrap_or_default();
        options.decimal_comma = Some(true);
        Some(ColumnSyntax(options))
    }
}

#[derive(Clone, Copy)]
pub(super) struct ColumnSyntax(CsvOptions);

impl ColumnSyntax {
    /// Whether [`Self::normalize`] may change values of this type.
    pub fn applies_to(&self, data_type: &DataType) -> bool {
        data_type.is_string() || (data_type.is_numeric() && self.numeric_markers().next().is_some())
    }

    /// Replaces with null each value that was null in a training column of type `to`, such as `NA` or a `null=` marker,
    /// and rewrites formatted numbers as plain ones. An error's row is the index in `values`.
    pub fn normalize(&self, values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        if !values.data_type().is_string() {
            let markers: Vec<f64> = self.numeric_markers().collect();
            let numbers = cast(values, &DataType::Float64)?;
            let is_marker = BooleanArray::from_unary(numbers.as_primitive::<Float64Type>(), |it| markers.contains(&it));
            return Ok(nullif(values, &is_marker)?);
        }
        let is_marker = |text: &str| {
            let is_usual = if to.is_string() { text.is_empty() } else { is_null_cell(text.trim()) };
            is_usual || self.0.null_words().any(|word| word == text.trim())
        };
        let texts = cast(values, &DataType::Utf8View)?;
        if !to.is_numeric() {
            return Ok(nullif(values, &BooleanArray::from_unary(texts.as_string_view(), is_marker))?);
        }
        let numbers = texts.as_string_view().iter().enumerate().map(|(row, text)| {
            let number = text.filter(|text| !is_marker(text)).map(|text| self.plain_number(text.trim()));
            number.transpose().map_err(|error| error.at_row(row as u64))
        });
        Ok(Arc::new(numbers.collect::<Result<LargeStringArray>>()?))
    }

    fn numeric_markers(&self) -> impl Iterator<Item = f64> {
        self.0.null_words().filter_map(|word| self.plain_number(word).ok()?.parse().ok())
    }

    /// Text that is ambiguous or not a number is left unchanged, for the cast to reject.
    fn plain_number<'a>(&self, text: &'a str) -> Result<Cow<'a, str>> {
        let CsvOptions { decimal_comma, percent_as_fraction, .. } = self.0;
        let is_ambiguous = (decimal_comma.is_none() && text.contains([',', '\u{ff0c}']))
            || (percent_as_fraction.is_none() && text.contains(['%', '\u{ff05}']));
        let has_comma = decimal_comma == Some(true);
        match unformatted_number(text, has_comma, percent_as_fraction == Some(true)) {
            Some(number) if !is_ambiguous => Ok(number),
            None if has_comma && text.contains('.') => Err(error!(
                Value,
                "expected a number with a decimal comma as in training, found '{text}'; write it so, or pass a float"
            )),
            _ => Ok(text.into()),
        }
    }
}
