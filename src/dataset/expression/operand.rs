//! A typed part of an expression, and its values for some rows.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use arrow::compute::{nullif, take};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, Datum, UInt32Array};
use arrow_schema::DataType;

use super::choose::choose;
use super::condition::{Condition, is_true};
use crate::column::Names;
use crate::error::{Error, Result};
use crate::source::conform_array;

/// What an expression is evaluated on.
pub(in crate::dataset) struct Rows<'a> {
    /// The program's inputs. Text may have a dictionary.
    columns: &'a [ArrayRef],
    pub(super) len: usize,
    /// The rows whose result is used, unless all are. The others give no error, as in the branch of a CASE not taken.
    used: Option<BooleanBuffer>,
}

impl<'a> Rows<'a> {
    pub fn new(columns: &'a [ArrayRef], len: usize) -> Self {
        Self { columns, len, used: None }
    }

    /// The same rows, of which only those in `mask` are used.
    pub(super) fn among(&self, mask: &BooleanBuffer) -> Self {
        Self { used: Some(self.used.as_ref().map_or_else(|| mask.clone(), |used| used & mask)), ..*self }
    }
}

/// An array with a value for each row, or with one for all.
#[derive(Clone)]
pub(super) struct Values {
    pub array: ArrayRef,
    pub is_scalar: bool,
}

impl Datum for Values {
    fn get(&self) -> (&dyn Array, bool) {
        (&*self.array, self.is_scalar)
    }
}

impl Values {
    pub fn each(array: ArrayRef) -> Self {
        Self { array, is_scalar: false }
    }

    pub fn scalar(array: ArrayRef) -> Self {
        Self { array, is_scalar: true }
    }

    /// The rows of a kernel's arguments, of which at least one is no scalar.
    pub fn rows(all: &[Self]) -> usize {
        all.iter().find(|own| !own.is_scalar).map_or(1, |own| own.array.len())
    }

    pub fn spread(&self, len: usize) -> Result<ArrayRef> {
        if !self.is_scalar {
            return Ok(self.array.clone());
        }
        Ok(take(&self.array, &UInt32Array::from_value(0, len), None)?)
    }

    /// Which of `len` rows are not null.
    pub fn valid(&self, len: usize) -> BooleanBuffer {
        match self.array.logical_nulls().filter(|nulls| nulls.null_count() > 0) {
            None => BooleanBuffer::new_set(len),
            Some(_) if self.is_scalar => BooleanBuffer::new_unset(len),
            Some(nulls) => nulls.into_inner(),
        }
    }
}

/// Each row of its result depends on that row of its arguments alone, and a null never makes it fail.
pub(super) type Kernel = Arc<dyn Fn(&[Values]) -> Result<ArrayRef> + Send + Sync>;

#[derive(Clone)]
pub(in crate::dataset) struct Operand {
    pub(super) kind: Kind,
    pub data_type: DataType,
    /// The first column that it reads, which its errors name.
    pub(super) column: Option<Names>,
}

#[derive(Clone)]
pub(super) enum Kind {
    /// A column as it is stored, by its position among the inputs.
    Column(usize),
    /// The same for the lengths of a list.
    Length(usize),
    Constant(ArrayRef),
    Test(Box<Condition>),
    Case(Vec<(Condition, Operand)>, Box<Operand>),
    Coalesce(Vec<Operand>),
    Call(Kernel, Vec<Operand>),
}

impl Operand {
    pub(super) fn constant(value: ArrayRef) -> Self {
        Self { data_type: value.data_type().clone(), kind: Kind::Constant(value), column: None }
    }

    /// `kernel` of `arguments`, which gives `data_type`. That of constants is worked out now.
    pub(super) fn call(
        arguments: impl Into<Vec<Self>>,
        data_type: DataType,
        kernel: impl Fn(&[Values]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        let arguments: Vec<Self> = arguments.into();
        let constants = arguments.iter().map(|own| own.as_constant().cloned().map(Values::each));
        if let Some(Ok(value)) = constants.collect::<Option<Vec<_>>>().map(|constants| kernel(&constants)) {
            return Self::constant(value);
        }
        let column = arguments.iter().find_map(|own| own.column.clone());
        Self { kind: Kind::Call(Arc::new(kernel), arguments), data_type, column }
    }

    /// As [`Self::call`], for a kernel of this operand alone.
    pub(super) fn map(
        self,
        data_type: DataType,
        kernel: impl Fn(&ArrayRef) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self::call([self], data_type, move |all| kernel(&all[0].array))
    }

    pub(super) fn as_constant(&self) -> Option<&ArrayRef> {
        if let Kind::Constant(value) = &self.kind { Some(value) } else { None }
    }

    /// The path of the column whose values it has, unchanged.
    pub(super) fn stored_path(&self) -> Option<&Names> {
        self.column.as_ref().filter(|_| matches!(self.kind, Kind::Column(_)))
    }

    pub(super) fn is_computed(&self) -> bool {
        !matches!(self.kind, Kind::Column(_) | Kind::Length(_) | Kind::Constant(_))
    }

    pub(super) fn blame(&self, error: Error) -> Error {
        self.column.iter().fold(error, |error, path| error.in_column(path.join(".")))
    }

    /// Its value for each row. An error gives the position in `rows`.
    pub fn evaluate(&self, rows: &Rows) -> Result<ArrayRef> {
        self.values(rows)?.spread(rows.len)
    }

    /// As [`Self::evaluate`], where a column keeps its dictionary.
    pub(super) fn encoded(&self, rows: &Rows) -> Result<ArrayRef> {
        if let Kind::Column(at) = self.kind { Ok(rows.columns[at].clone()) } else { self.evaluate(rows) }
    }

    fn values(&self, rows: &Rows) -> Result<Values> {
        let array = match &self.kind {
            Kind::Constant(value) => return Ok(Values::scalar(value.clone())),
            Kind::Column(at) | Kind::Length(at) => match rows.columns[*at].data_type() {
                DataType::Dictionary(_, plain) => conform_array(&rows.columns[*at], plain, "")?,
                _ => rows.columns[*at].clone(),
            },
            Kind::Test(condition) => Arc::new(condition.evaluate(rows)?),
            Kind::Case(branches, other) => return case(branches, other, rows),
            Kind::Coalesce(all) => return coalesce(all, rows),
            Kind::Call(kernel, arguments) => match by_dictionary(kernel, arguments, rows) {
                Some(made) => made,
                None => {
                    let values = arguments.iter().map(|own| own.values(rows)).collect::<Result<Vec<_>>>()?;
                    run(kernel, &values, rows).map_err(|error| self.blame(error))?
                }
            },
        };
        Ok(Values::each(array))
    }
}

fn case(branches: &[(Condition, Operand)], other: &Operand, rows: &Rows) -> Result<Values> {
    let mut open = BooleanBuffer::new_set(rows.len);
    let mut chosen: Option<Values> = None;
    let or_earlier = |earlier: Option<Values>, open: &BooleanBuffer, values: Values| match earlier {
        Some(earlier) => choose(open, &values, &earlier).map(Values::each),
        None => Ok(values),
    };
    for (condition, value) in branches {
        let met = &is_true(&condition.evaluate(&rows.among(&open))?) & &open;
        chosen = Some(or_earlier(chosen, &open, value.values(&rows.among(&met))?)?);
        open = &open ^ &met;
    }
    or_earlier(chosen, &open, other.values(&rows.among(&open))?)
}

fn coalesce(all: &[Operand], rows: &Rows) -> Result<Values> {
    let mut chosen = all[0].values(rows)?;
    for next in &all[1..] {
        if chosen.array.logical_null_count() == 0 {
            break;
        }
        let open = !&chosen.valid(rows.len);
        chosen = Values::each(choose(&open, &next.values(&rows.among(&open))?, &chosen)?);
    }
    Ok(chosen)
}

/// The result for a column with a dictionary, from that of each entry. None if the rows must be looked at.
fn by_dictionary(kernel: &Kernel, arguments: &[Operand], rows: &Rows) -> Option<ArrayRef> {
    let (Operand { kind: Kind::Column(at), .. }, others) = arguments.split_first()? else { return None };
    let dictionary = rows.columns[*at].as_any_dictionary_opt().filter(|own| own.values().len() <= rows.len)?;
    let constants: Vec<Values> =
        others.iter().map(|own| own.as_constant().cloned().map(Values::scalar)).collect::<Option<_>>()?;
    let of = |first: ArrayRef| kernel(&[&[Values::each(first)], &constants[..]].concat()).ok();
    // A null key is null in the result, which it is not under `least`.
    of(arrow_array::new_null_array(dictionary.values().data_type(), 1)).filter(|made| made.is_null(0))?;
    take(&of(dictionary.values().clone())?, dictionary.keys(), None).ok()
}

/// An error names the first row that is used and that `kernel` fails on.
fn run(kernel: &Kernel, values: &[Values], rows: &Rows) -> Result<ArrayRef> {
    if values.iter().any(|own| !own.is_scalar)
        && let Ok(made) = kernel(values)
    {
        return Ok(made);
    }
    let unused = rows.used.as_ref().map(|used| BooleanArray::new(!used, None));
    let hidden = |own: &Values| match &unused {
        Some(unused) if !own.array.data_type().is_null() => Ok(nullif(&own.spread(rows.len)?, unused)?),
        _ => own.spread(rows.len),
    };
    let arrays = values.iter().map(hidden).collect::<Result<Vec<_>>>()?;
    let attempt = |range: Range<usize>| {
        kernel(&Vec::from_iter(arrays.iter().map(|own| Values::each(own.slice(range.start, range.len())))))
    };
    attempt(0..rows.len).map_err(|mut error| {
        let mut failing = 0..rows.len;
        while failing.len() > 1 {
            let middle = failing.start + failing.len() / 2;
            failing = if attempt(failing.start..middle).is_err() { failing.start..middle } else { middle..failing.end };
        }
        if let Err(own) = attempt(failing.clone()) {
            error = own;
        }
        error.at_row(failing.start as u64)
    })
}
