//! A dataset's column steps with their fitted statistics and vocabularies, to be applied to new rows.

mod invert;
mod json;
mod steps;

use std::fmt;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, FieldRef, Fields, Schema, SchemaRef};

pub use invert::Inverted;
use steps::Steps;

use super::Dataset;
use super::description::listed;
use super::ops::columns::{CellSyntax, Read};
use super::stored::StoredSchema;
use crate::column::{FieldIndex, Names, innermost};
use crate::error::{Error, ErrorKind, Result, error};
use crate::meaning::Meaning;
use crate::memory::{MemoMap, Threads};
use crate::source::{Source, check, check_column};

/// A dataset's column steps, with their fitted statistics and vocabularies. It excludes filters, splits, weights and
/// the source. Cloning is cheap.
///
/// ```
/// use sheaf::{DType, Dataset, Preparation, Scale};
///
/// let data = Dataset::open("data/sales.parquet")?.stack("x", ["sales", "price"], DType::Float32)?;
/// let (train, _test) = data.scale(["x"], &Scale::default())?.split(0.2, 0)?;
/// let saved = train.preparation()?.to_json()?;
///
/// let prepare = Preparation::from_json(&saved, [])?;
/// let batch = prepare.apply("data/sales.parquet")?.getitem(&(0..1).into())?;
/// assert_eq!(batch.tensor::<f32>("x")?.shape(), [1, 2]);
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone)]
pub struct Preparation(Arc<Prepared>);

struct Prepared {
    steps: Steps,
    /// The steps applied to an empty table with all the training columns.
    whole: Dataset,
    /// The same for each set of input columns seen so far, so that a request does not bind the steps again.
    bound: MemoMap<Fields, Dataset>,
}

fn no_rows(schema: SchemaRef) -> Result<Dataset> {
    Dataset::open(RecordBatch::new_empty(Arc::new(Schema::new(schema.fields().clone()))))
}

impl Dataset {
    /// The dataset's column steps. Any step that is not fitted yet is fitted now, and joined tables are read.
    pub fn preparation(&self) -> Result<Preparation> {
        self.check_one_holdout(0)?;
        Preparation::new(Threads::shared().run(|| Steps::of(self))?)
    }

    /// The same bound steps applied to `source`, which has the same columns as their original source.
    fn over(&self, source: &Self) -> Self {
        let Some(parent) = self.parents().first() else { return source.clone() };
        let inputs = [parent.over(source)].into_iter().chain(self.inputs()[1..].iter().cloned());
        Self::assemble(self.0.step.clone(), inputs.collect(), Arc::default())
    }
}

impl Preparation {
    fn new(steps: Steps) -> Result<Self> {
        let whole = steps.apply(&no_rows(steps.columns.clone())?)?;
        Ok(Self(Arc::new(Prepared { steps, whole, bound: MemoMap::default() })))
    }

    /// The names of the input columns. Any other column is dropped.
    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.0.steps.columns.fields().iter().map(|field| field.name().as_str())
    }

    /// The rows of `source`, prepared as the training rows were. See [`Self::apply_to`].
    pub fn apply(&self, source: impl Into<Source>) -> Result<Dataset> {
        self.apply_to(&Dataset::open(source)?)
    }

    /// The rows of `data`, prepared as the training rows were.
    ///
    /// Columns are matched by name, and converted to their training types. A step whose columns are all absent, such as
    /// the label's, is skipped. An absent input of `stack` is an error.
    pub fn apply_to(&self, data: &Dataset) -> Result<Dataset> {
        let Prepared { steps, bound, .. } = &*self.0;
        let syntax = CellSyntax::of(&steps.columns)?;
        let data = syntax.options.map_or_else(|| Ok(data.clone()), |csv| data.with_csv_value_options(csv))?;
        let given = data.schema();
        let training = steps.columns.fields();
        let given = FieldIndex::new(given.fields());
        let names = training.iter().map(|field| vec![field.name().clone()]);
        let present: Vec<Names> = names.clone().filter(|name| given.field_at(name).is_some()).collect();
        if present.is_empty() {
            let expected = listed(&names.collect::<Vec<_>>());
            return Err(error!(Key, "the data has none of the columns that the preparation takes: {expected}"));
        }
        let expected = FieldIndex::new(training);
        // A short CSV file may not show that its `2.000` has a thousands separator.
        let guesses_mark = data.csv_value_options().is_some_and(|own| own.decimal_comma.is_none());
        let is_mistyped = |leaf: &Names| {
            let (Some(ours), Some(theirs)) = (expected.field_at(leaf), given.field_at(leaf)) else { return false };
            let is_text = innermost(theirs.data_type()).is_string() && check_column(theirs, "").is_ok();
            let Meaning { day_first, is_year_first, .. } = Meaning::of(ours);
            let lacks_comma = guesses_mark && syntax.decimal_commas.contains(&leaf[0]) && !data.has_decimal_comma(leaf);
            !is_text && (innermost(ours.data_type()).is_string() || day_first.is_some() || is_year_first || lacks_comma)
        };
        let mistyped: Vec<Names> = Read::leaves(training).into_iter().filter(is_mistyped).collect();
        let data = data.reading_as_text(&mistyped)?.only(present)?;
        // Otherwise a column whose type cannot be inferred would be read as nulls.
        check(data.info().schema.fields(), "")?;
        let with_fractions = |field: &FieldRef| {
            let path = vec![field.name().clone()];
            let has_fractions = (field.data_type().is_integer() || field.data_type().is_decimal())
                && given
                    .field_at(&path)
                    .is_some_and(|own| own.data_type().is_floating() || own.data_type().is_string())
                && steps.makes_floats_of(&path);
            if has_fractions {
                Arc::new(field.as_ref().clone().with_data_type(DataType::Float64))
            } else {
                field.clone()
            }
        };
        let types = syntax.stored_with(training.iter().map(with_fractions).collect());
        let data = data.then(Read(StoredSchema::new(types)))?;
        let info = data.info();
        // A step may lack a column that an earlier step computes, so the error also names the absent inputs.
        let with_absent = |error: Error| {
            let absent: Vec<Names> = names.clone().filter(|name| given.field_at(name).is_none()).collect();
            let is_computed = error.column().is_some_and(|name| expected.field_at(&[name.to_owned()]).is_none());
            if error.kind() != ErrorKind::Key || !is_computed || absent.is_empty() {
                return error;
            }
            error.reworded(|message| format!("{message}; the absent inputs are {}", listed(&absent)))
        };
        if data.is_grouped() || data.is_drawn() || !info.vocabularies.is_empty() || info.cache.folder().is_some() {
            return steps.apply(&data).map_err(with_absent);
        }
        let bind = || steps.apply(&no_rows(data.schema())?).map_err(with_absent);
        Ok(bound.get_or_make(info.schema.fields().clone(), bind)?.over(&data))
    }
}

/// Shows the steps and their output columns.
impl fmt::Display for Preparation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = self.0.steps.nodes.iter().map(|(node, _)| node.describe()).filter(|step| !step.is_empty());
        let columns: Vec<Names> = self.0.whole.schema().fields().iter().map(|own| vec![own.name().clone()]).collect();
        let text = format!("{}: columns {}", steps.collect::<Vec<_>>().join("."), listed(&columns));
        write!(f, "Preparation({})", crate::error::Printable(text.trim_start_matches(": ")))
    }
}

impl fmt::Debug for Preparation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
