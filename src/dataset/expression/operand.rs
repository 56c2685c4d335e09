//! A typed subexpression, and its evaluation.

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

/// The rows that an expression is evaluated on.
pub(in crate::dataset) struct Rows<'a> {
    /// The program's inputs. Text may be dictionary-encoded.
    columns: &'a [ArrayRef],
    pub(super) len: usize,
    /// The rows whose result is used, or `None` for all.
    /// Other rows raise no error, as in a CASE branch that is not taken.
    used: Option<BooleanBuffer>,
}

impl<'a> Rows<'a> {
    pub fn new(columns: &'a [ArrayRef], len: usize) -> Self {
        Self { columns, len, used: None }
    }

    /// The same rows, of which only those in `mask` are used.
    pub(super) fn restricted_to(&self, mask: &BooleanBuffer) -> Self {
        Self { used: Some(self.used.as_ref().map_or_else(|| mask.clone(), |used| used & mask)), ..*self }
    }
}

/// An array with a value for each row, or a scalar.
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
    pub fn array(array: ArrayRef) -> Self {
        Self { array, is_scalar: false }
    }

    pub fn scalar(array: ArrayRef) -> Self {
        Self { array, is_scalar: true }
    }

    /// The row count of a kernel's arguments, at least one of which is not a scalar.
    pub fn rows(all: &[Self]) -> usize {
        all.iter().find(|own| !own.is_scalar).map_or(1, |own| own.array.len())
    }

    pub fn broadcast(&self, len: usize) -> Result<ArrayRef> {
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

/// An elementwise function of arrays. A null input must never make it fail.
pub(super) type Kernel = Arc<dyn Fn(&[Values]) -> Result<ArrayRef> + Send + Sync>;

#[derive(Clone)]
pub(in crate::dataset) struct Operand {
    pub(super) kind: Kind,
    pub data_type: DataType,
    /// The first column that the operand reads, for error messages.
    pub(super) column: Option<Names>,
}

#[derive(Clone)]
pub(super) enum Kind {
    /// A stored column, by its index among the inputs.
    Column(usize),
    /// The lengths of a list column, by their index among the inputs.
    Length(usize),
    /// The values that a stored column's codes stand for.
    Decoded(Box<Operand>),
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

    /// A call of `kernel`, which returns `data_type`. Constant arguments are folded.
    pub(super) fn call(
        arguments: impl Into<Vec<Self>>,
        data_type: DataType,
        kernel: impl Fn(&[Values]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        let arguments: Vec<Self> = arguments.into();
        let constants = arguments.iter().map(|own| own.as_constant().cloned().map(Values::array));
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

    /// The column's path, if the operand is a plain column reference.
    pub(super) fn stored_path(&self) -> Option<&Names> {
        self.column.as_ref().filter(|_| matches!(self.kind, Kind::Column(_)))
    }

    /// The column's path, if the operand is a column reference, decoded or not.
    pub(super) fn column_path(&self) -> Option<&Names> {
        self.column.as_ref().filter(|_| matches!(self.kind, Kind::Column(_) | Kind::Decoded(_)))
    }

    pub(super) fn is_computed(&self) -> bool {
        !matches!(self.kind, Kind::Column(_) | Kind::Length(_) | Kind::Constant(_))
    }

    pub(super) fn add_column_name(&self, error: Error) -> Error {
        self.column.iter().fold(error, |error, path| error.in_column(path.join(".")))
    }

    /// The value for each row. The row number of an error is relative to `rows`.
    pub fn evaluate(&self, rows: &Rows) -> Result<ArrayRef> {
        self.values(rows)?.broadcast(rows.len)
    }

    /// As [`Self::evaluate`], but a column stays dictionary-encoded.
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
            Kind::Decoded(decoding) => return decoding.values(rows),
            Kind::Test(condition) => Arc::new(condition.evaluate(rows)?),
            Kind::Case(branches, other) => return case(branches, other, rows),
            Kind::Coalesce(all) => return coalesce(all, rows),
            Kind::Call(kernel, arguments) => match by_dictionary(kernel, arguments, rows) {
                Some(result) => result,
                None => {
                    let values = arguments.iter().map(|own| own.values(rows)).collect::<Result<Vec<_>>>()?;
                    run(kernel, &values, rows).map_err(|error| self.add_column_name(error))?
                }
            },
        };
        Ok(Values::array(array))
    }
}

fn case(branches: &[(Condition, Operand)], other: &Operand, rows: &Rows) -> Result<Values> {
    let mut undecided = BooleanBuffer::new_set(rows.len);
    let mut chosen: Option<Values> = None;
    let or_earlier = |earlier: Option<Values>, undecided: &BooleanBuffer, values: Values| match earlier {
        Some(earlier) => choose(undecided, &values, &earlier).map(Values::array),
        None => Ok(values),
    };
    for (condition, value) in branches {
        let matched = &is_true(&condition.evaluate(&rows.restricted_to(&undecided))?) & &undecided;
        chosen = Some(or_earlier(chosen, &undecided, value.values(&rows.restricted_to(&matched))?)?);
        undecided = &undecided ^ &matched;
    }
    or_earlier(chosen, &undecided, other.values(&rows.restricted_to(&undecided))?)
}

fn coalesce(all: &[Operand], rows: &Rows) -> Result<Values> {
    let mut chosen = all[0].values(rows)?;
    for next in &all[1..] {
        if chosen.array.logical_null_count() == 0 {
            break;
        }
        let undecided = !&chosen.valid(rows.len);
        chosen = Values::array(choose(&undecided, &next.values(&rows.restricted_to(&undecided))?, &chosen)?);
    }
    Ok(chosen)
}

/// Runs the kernel once per entry of a dictionary-encoded column. `None` if it has to run per row.
fn by_dictionary(kernel: &Kernel, arguments: &[Operand], rows: &Rows) -> Option<ArrayRef> {
    let (Operand { kind: Kind::Column(at), .. }, others) = arguments.split_first()? else { return None };
    let dictionary = rows.columns[*at].as_any_dictionary_opt().filter(|own| own.values().len() <= rows.len)?;
    let constants: Vec<Values> =
        others.iter().map(|own| own.as_constant().cloned().map(Values::scalar)).collect::<Option<_>>()?;
    let of = |first: ArrayRef| kernel(&[&[Values::array(first)], &constants[..]].concat()).ok();
    // A null key becomes a null result, which would be wrong for a kernel such as `least`.
    of(arrow_array::new_null_array(dictionary.values().data_type(), 1)).filter(|result| result.is_null(0))?;
    take(&of(dictionary.values().clone())?, dictionary.keys(), None).ok()
}

/// Runs `kernel`. On failure, bisects to find the first used row that fails.
fn run(kernel: &Kernel, values: &[Values], rows: &Rows) -> Result<ArrayRef> {
    if values.iter().any(|own| !own.is_scalar)
        && let Ok(result) = kernel(values)
    {
        return Ok(result);
    }
    let unused = rows.used.as_ref().map(|used| BooleanArray::new(!used, None));
    let masked = |own: &Values| match &unused {
        Some(unused) if !own.array.data_type().is_null() => Ok(nullif(&own.broadcast(rows.len)?, unused)?),
        _ => own.broadcast(rows.len),
    };
    let arrays = values.iter().map(masked).collect::<Result<Vec<_>>>()?;
    let attempt = |range: Range<usize>| {
        kernel(&Vec::from_iter(arrays.iter().map(|own| Values::array(own.slice(range.start, range.len())))))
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
