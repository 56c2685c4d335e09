//! Batches of samples that are already in memory.

mod columns;
mod stack;
mod values;

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StructArray};
use arrow_schema::Field;

use columns::Column;
pub use stack::{Stack, pad_to_size};

use crate::column::{ColumnPath, Names};
use crate::error::{Result, bail};
use crate::layout::{Options, nearest};
use crate::tree::{Path, Step, Tree};
use crate::{Batch, Cast, Collate, DType, Spec, Tensor};

/// A sample for [`Collate::samples`], or a part of one.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum SampleValue {
    /// A missing value, of whatever type the other samples have here.
    Null,
    /// A `bool`.
    Bool(bool),
    /// An `int64`.
    Int(i64),
    /// A `float64`.
    Float(f64),
    /// A string.
    Text(String),
    /// A byte string.
    Bytes(Vec<u8>),
    /// An array, whose first axis is ragged.
    Tensor(Tensor),
    /// A ragged axis.
    List(Vec<SampleValue>),
    /// Named parts. Every sample has the same names, in any order.
    Dict(Vec<(String, SampleValue)>),
}

impl Collate {
    /// The samples as one batch, as if each were a row of a table.
    ///
    /// Lists, and the first axes of tensors, are padded and masked unless one of `specs` fixes their size.
    /// Differing dtypes are widened as NumPy widens them. Samples that are not dicts make the column `value`.
    ///
    /// ```
    /// use sheaf::{Collate, SampleValue, Tensor};
    ///
    /// let sample = |x: &[i32]| Tensor::new([x.len()], x).map(|x| SampleValue::Dict(vec![("x".into(), SampleValue::Tensor(x))]));
    /// let batch = Collate::new().samples(&[sample(&[1, 2])?, sample(&[3])?], &[])?;
    /// assert_eq!(batch.tensor::<i32>("x")?.values(), [1, 2, 3, 0]);
    /// assert_eq!(batch.tensor::<bool>("x_mask")?.values(), [true, true, true, false]);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn samples(&self, samples: &[SampleValue], specs: &[(ColumnPath, Spec)]) -> Result<Batch> {
        if samples.is_empty() {
            bail!(Value, "expected at least one sample, found none");
        }
        let columns = match columns::lay_out(samples)? {
            lone @ Tree::Leaf(_) => Tree::dict([("value", lone)]),
            dict => dict,
        };
        let leaves: Vec<Names> = columns.leaves_with_paths().iter().map(|(path, _)| names(path)).collect();
        let known = with_parents(&leaves);
        let specs =
            specs.iter().map(|(path, spec)| Ok((path.resolve(&known, "spec")?, spec))).collect::<Result<Vec<_>>>()?;

        let mut bfloat16 = Vec::new();
        let arrays = columns.try_map(|path, column| {
            let spec = nearest(&specs, &names(path)).map(|(_, spec)| *spec);
            if spec.map_or(column.dtype, Spec::dtype) == Some(DType::BFloat16) {
                bfloat16.push(names(path));
            }
            shaped(column, spec).map_err(|error| error.in_column(path.dotted()))
        })?;
        let rows = RecordBatch::from(struct_of(&arrays, samples.len())?);
        Self(Options { bfloat16, ..self.0.clone() }).apply(&rows.schema(), &[rows])
    }
}

/// A column of bfloat16 is held as float32.
fn shaped(column: &Column, spec: Option<&Spec>) -> Result<ArrayRef> {
    match (spec, &column.uneven) {
        (Some(spec), _) if spec.dtype() == Some(DType::BFloat16) => {
            spec.replace(spec.shape(), DType::Float32)?.shape_column(&column.array)
        }
        (Some(spec), _) => spec.shape_column(&column.array),
        (None, Some(fault)) => Err(fault.clone()),
        (None, None) => Ok(column.array.clone()),
    }
}

fn struct_of(dict: &Tree<ArrayRef>, rows: usize) -> Result<StructArray> {
    let (mut fields, mut arrays) = (Vec::new(), Vec::new());
    for (step, child) in dict.children() {
        let array = match child.as_leaf() {
            Some(array) => array.clone(),
            None => Arc::new(struct_of(child, rows)?),
        };
        fields.push(Field::new(step.name(), array.data_type().clone(), true));
        arrays.push(array);
    }
    Ok(StructArray::try_new_with_length(fields.into(), arrays, None, rows)?)
}

fn names(path: &Path) -> Names {
    path.steps().iter().map(Step::name).collect()
}

fn with_parents(leaves: &[Names]) -> Vec<Names> {
    leaves.iter().flat_map(|names| (1..=names.len()).map(|len| names[..len].to_vec())).collect()
}

impl Spec {
    /// As [`Self::validate_from`], for numbers, strings and lists of them, which need only fit the dtype.
    #[doc(hidden)]
    pub fn validate_sample(&self, sample: &SampleValue, from_dim: usize) -> Result<()> {
        let without_place = |error: crate::Error| crate::Error::new(error.kind(), error.message());
        let Tree::Leaf(column) = columns::lay_out(std::slice::from_ref(sample)).map_err(without_place)? else {
            bail!(Type, "expected {self}, found a dict");
        };
        let ndim = self.ndim().saturating_add(from_dim);
        if column.has_nulls {
            bail!(Value, "expected {self}, found a missing value");
        }
        if column.ndim != ndim && (column.ndim > ndim || column.dtype.is_some() || column.ndim < from_dim) {
            bail!(Value, "expected {self}, found values with {} axes", column.ndim.saturating_sub(from_dim));
        }
        if self.dtype() == Some(DType::Bool) && column.dtype.is_some_and(|dtype| dtype != DType::Bool) {
            bail!(Value, "expected {self}, found numbers");
        }
        let outer = self.replace([&vec![None; from_dim], self.shape()].concat(), self.element())?;
        shaped(&column, Some(&outer)).map(drop).map_err(without_place)
    }
}

impl Cast {
    /// The dtype that each array gets, given the names that lead to it and the dtype that it has.
    #[doc(hidden)]
    pub fn targets(&self, arrays: &[(Vec<String>, DType)]) -> Result<Vec<DType>> {
        let leaves: Vec<Names> = arrays.iter().map(|(names, _)| names.clone()).collect();
        let casts = self.resolve(&with_parents(&leaves))?;
        Ok(arrays
            .iter()
            .map(|(names, dtype)| casts.target(*dtype, nearest(&casts.columns, names).map(|(_, to)| *to)))
            .collect())
    }

    /// Casts a tree of tensors. Floats may round; any other change of a value is an error.
    pub fn apply(&self, tensors: &Tree<Tensor>) -> Result<Tree<Tensor>> {
        let arrays: Vec<_> =
            tensors.leaves_with_paths().iter().map(|(path, tensor)| (names(path), tensor.dtype())).collect();
        let targets = tensors.unflatten(self.targets(&arrays)?)?;
        let pairs = tensors.pair(&targets)?;
        pairs.try_map(|path, &(tensor, &to)| tensor.clone().cast(to).map_err(|error| error.in_column(path.dotted())))
    }
}

/// The dtype to train in: `int32` for wide integers, and `float32` for bools and half floats. `float64` stays.
pub fn default_dtype(dtype: DType) -> Result<DType> {
    match dtype {
        DType::Int32 | DType::Int64 => Ok(DType::Int32),
        DType::Bool | DType::Float16 | DType::Float32 => Ok(DType::Float32),
        DType::Float64 => Ok(DType::Float64),
        _ => bail!(Type, "{dtype} has no default dtype for training: name the one to cast it to"),
    }
}
