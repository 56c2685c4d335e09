//! The step that `tokenize`, `chat` and `preferences` share, which replaces columns with lists of ids.

use std::sync::Arc;

use arrow::buffer::OffsetBuffer;
use arrow_array::{ArrayRef, BooleanArray, Int32Array, ListArray, RecordBatch};
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema};

use super::cached::RowWarning;
use super::{BoundStep, Step};
use crate::column::{ColumnPath, Names, all_paths};
use crate::dataset::Dataset;
use crate::dataset::description::{listed, paths_as_json};
use crate::dataset::info::DatasetInfo;
use crate::dataset::nested::lifted_at;
use crate::error::{Result, error};
use crate::meaning::{IGNORED_LABEL, Meaning, Role};
use crate::text::Truncation;

/// The bytes of ids per byte of text, at about three bytes per token. The order of streamed batches depends on it.
pub(super) const GROWTH: f64 = 4.0 / 3.0;

/// Returns an array for each output field, and then an array of flags for each row warning.
pub(super) type EncodeRows = Box<dyn Fn(&RecordBatch) -> Result<Vec<ArrayRef>> + Send + Sync>;

pub(super) struct TextStep {
    pub name: &'static str,
    /// The columns that the step reads and removes.
    pub columns: Vec<Names>,
    pub made: Vec<Field>,
    /// Identifies everything else that decides the ids.
    pub fingerprint: String,
    pub growth: f64,
    pub encode: EncodeRows,
}

impl TextStep {
    /// An output column may only replace a column that the step reads.
    pub fn bind(self, data: &Dataset, row_warnings: Vec<RowWarning>) -> Result<(DatasetInfo, Arc<BoundStep>)> {
        let fields = data.info().schema.fields();
        let is_lost = |name: &&String| fields.find(name).is_some() && !self.columns.contains(&vec![name.to_string()]);
        if let Some(name) = self.made.iter().map(Field::name).find(is_lost) {
            let is_named = self.name == "tokenize" && name == self.made[0].name();
            let other_fix = if is_named { "give tokenize another name with into=, or " } else { "" };
            let error = error!(Value, "new ids would replace this column: {other_fix}call drop('{name}') first");
            return Err(error.in_column(name));
        }
        data.bind_step(Arc::new(self), |bound| bound.row_warnings = row_warnings)
    }
}

impl Step for TextStep {
    fn describe(&self) -> String {
        format!("{}({})", self.name, listed(&self.columns))
    }

    fn fingerprint(&self) -> Option<String> {
        Some(format!("{} {} {}", self.name, paths_as_json(&self.columns), self.fingerprint))
    }

    fn reads(&self) -> Vec<ColumnPath> {
        self.columns.iter().cloned().map(ColumnPath::from).collect()
    }

    fn removes(&self) -> Vec<ColumnPath> {
        self.reads()
    }

    fn makes(&self, _read: &Schema) -> Result<Vec<Field>> {
        Ok(self.made.clone())
    }

    fn apply(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        (self.encode)(rows)
    }

    fn growth(&self, _made: usize) -> Result<f64> {
        Ok(self.growth)
    }

    fn is_costly(&self) -> bool {
        true
    }

    fn is_kept(&self) -> bool {
        true
    }
}

/// The one column that `path` names, and its field.
pub(super) fn find_column(fields: &Fields, path: &ColumnPath, option: &str) -> Result<(Names, FieldRef)> {
    let names = path.resolve(&all_paths(fields), option)?;
    let field = lifted_at(fields, &names);
    Ok((names, field))
}

/// A step as a user would write it.
pub(super) fn described<'a>(step: &str, paths: impl IntoIterator<Item = &'a ColumnPath>) -> String {
    format!("{step}({})", listed(&Vec::from_iter(paths.into_iter().map(|path| vec![path.to_string()]))))
}

impl Dataset {
    /// The dataset with these columns as text: as written in the files if they would be parsed as numbers or times, and
    /// decoded if they are a vocabulary's codes.
    pub(super) fn with_texts<'a>(&self, paths: impl IntoIterator<Item = &'a ColumnPath>, step: &str) -> Result<Self> {
        let fields = self.info().schema.fields();
        let mut found = paths.into_iter().map(|path| find_column(fields, path, step)).collect::<Result<Vec<_>>>()?;
        found.retain(|(_, field)| !field.data_type().is_nested() && !field.data_type().is_string());
        let (coded, plain): (Vec<Names>, Vec<Names>) =
            found.into_iter().map(|(names, _)| names).partition(|names| self.has_vocabulary_at(names));
        let data = self.reading_as_text(&plain)?;
        let decoded = |data: Self, names: &Names| data.compute([(names.join("."), "CAST(_ AS VARCHAR)")]);
        coded.iter().try_fold(data, decoded)
    }
}

pub(super) fn truncated_rows(column: &Names, max_length: Option<usize>) -> RowWarning {
    RowWarning {
        column: column.join("."),
        finding: format!("were truncated to max_length={}", max_length.unwrap_or_default()),
        hint: "raise it, or leave it out and filter by length(input_ids)",
    }
}

/// The warnings whose flags [`truncation_flags`] returns.
pub(super) fn truncation_warnings(column: &Names, max_length: Option<usize>) -> Vec<RowWarning> {
    let finding = format!("were left out, since their prompts fill max_length={}", max_length.unwrap_or_default());
    let emptied = RowWarning { column: column.join("."), finding, hint: "raise it to keep them" };
    vec![RowWarning { hint: "raise it to keep them whole", ..truncated_rows(column, max_length) }, emptied]
}

pub(super) fn truncation_flags(rows: &[Truncation]) -> [ArrayRef; 2] {
    [Truncation::Cut, Truncation::Emptied].map(|flagged| flags(rows.iter().map(|&own| own == flagged).collect()))
}

pub(super) fn flags(rows: Vec<bool>) -> ArrayRef {
    Arc::new(BooleanArray::from(rows))
}

fn item(data_type: DataType) -> FieldRef {
    Arc::new(Field::new_list_field(data_type, true))
}

pub(super) fn ids_field(name: &str, role: Option<Role>, padding: Option<i64>) -> Field {
    let field = Field::new(name, DataType::List(item(DataType::Int32)), true);
    Meaning { role, padding, ..Meaning::default() }.given_to(field)
}

pub(super) fn labels_field(role: Role) -> Field {
    ids_field("labels", Some(role), Some(IGNORED_LABEL))
}

/// The field of a list whose items have the type of `field`.
pub(super) fn listed_field(field: Field) -> Field {
    let list = DataType::List(item(field.data_type().clone()));
    field.with_data_type(list)
}

/// The lists of `ids` that end at `ends`.
pub(super) fn id_lists(mut ids: Vec<i32>, ends: &[usize]) -> Result<ArrayRef> {
    ids.shrink_to_fit();
    lists(Arc::new(Int32Array::from(ids)), ends)
}

pub(super) fn lists(items: ArrayRef, ends: &[usize]) -> Result<ArrayRef> {
    let offsets = std::iter::once(&0).chain(ends).map(|&end| i32::try_from(end)).collect::<Result<Vec<_>, _>>();
    let offsets =
        offsets.map_err(|_| error!(Limit, "{} rows have more than {} tokens", ends.len(), i32::MAX).at_row(0))?;
    Ok(Arc::new(ListArray::new(item(items.data_type().clone()), OffsetBuffer::new(offsets.into()), items, None)))
}
