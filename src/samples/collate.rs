//! Shapes samples by their specs, and collates them as the rows of a table.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StructArray};

use super::nested::{LeafColumn, struct_of};
use super::value::SampleValue;
use super::walk::lay_out_samples;
use crate::column::{ColumnPath, with_parents};
use crate::error::{Result, bail};
use crate::layout::{Options, nearest};
use crate::spec::LONE_LEAF;
use crate::tensor::Converter;
use crate::tree::Tree;
use crate::{Batch, Collate, DType, Spec};

impl Collate {
    /// The samples as one batch, as if each were a row of a table.
    ///
    /// Lists, and the first axes of tensors, are padded and masked unless one of `specs` fixes their size.
    /// Differing dtypes are promoted as in NumPy. Samples that are not dicts become the column `value`.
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
        let columns = match lay_out_samples(samples)?.into_leaf_columns()? {
            lone @ Tree::Leaf(_) => Tree::dict([(LONE_LEAF, lone)]),
            dict => dict,
        };
        let known = with_parents(columns.leaves_with_paths().iter().map(|(path, _)| path.names()));
        let specs =
            specs.iter().map(|(path, spec)| Ok((path.resolve(&known, "spec")?, spec))).collect::<Result<Vec<_>>>()?;

        let mut bfloat16 = Vec::new();
        let mut dates = Vec::new();
        let arrays = columns.try_map(|path, column| {
            let spec = nearest(&specs, &path.names()).map(|(_, spec)| *spec);
            if spec.map_or(column.dtype, Spec::dtype) == Some(DType::BFloat16) {
                bfloat16.push(path.names());
            }
            if column.dtype == Some(DType::Date) && spec.is_none_or(|spec| spec.dtype() == Some(DType::Date)) {
                dates.push(path.names());
            }
            if spec.is_none() && column.uneven.is_some() && has_own_mask(&columns, &path.dotted()) {
                return Ok(column.array.clone());
            }
            shaped(column, spec).map_err(|error| error.in_column(path.dotted()))
        })?;
        let rows = RecordBatch::from(dict_as_struct(&arrays, samples.len())?);
        Self(Options { bfloat16, dates, ..self.0.clone() }).apply(&rows.schema(), &[rows])
    }
}

/// Whether `path` is one of a pair `x` and `x_mask` with the same axes, which a dataset's row has for nested lists.
fn has_own_mask(columns: &Tree<LeafColumn>, path: &str) -> bool {
    let leaves = columns.leaves_with_paths();
    let name = path.strip_suffix("_mask").unwrap_or(path);
    let find = |name: &str| leaves.iter().find(|(path, _)| path.dotted() == name).map(|(_, column)| column);
    let pair = find(name).zip(find(&format!("{name}_mask")));
    pair.is_some_and(|(values, mask)| mask.dtype == Some(DType::Bool) && mask.ndim == values.ndim)
}

/// A bfloat16 column is stored as float32, and a column of dates as int64.
fn shaped(column: &LeafColumn, spec: Option<&Spec>) -> Result<ArrayRef> {
    let has_dates = column.dtype == Some(DType::Date);
    if has_dates && let Some(to) = spec.and_then(Spec::dtype) {
        // Rejects the casts that int64 allows and dates do not.
        Converter::new(DType::Date, to)?;
    }
    match (spec, &column.uneven) {
        (Some(spec), _) if has_dates && spec.dtype() == Some(DType::Date) => {
            spec.replace(spec.shape(), DType::Int64)?.shape_column(&column.array)
        }
        (Some(spec), _) if spec.dtype() == Some(DType::BFloat16) => {
            spec.replace(spec.shape(), DType::Float32)?.shape_column(&column.array)
        }
        (Some(spec), _) => spec.shape_column(&column.array),
        (None, Some(error)) => Err(error.clone()),
        (None, None) => Ok(column.array.clone()),
    }
}

fn dict_as_struct(dict: &Tree<ArrayRef>, rows: usize) -> Result<StructArray> {
    let mut children = Vec::new();
    for (step, child) in dict.children() {
        let array = match child.as_leaf() {
            Some(array) => array.clone(),
            None => Arc::new(dict_as_struct(child, rows)?),
        };
        children.push((step.name(), array));
    }
    struct_of(children, None, rows)
}

impl Spec {
    /// As [`Self::validate_from`], for numbers, strings and lists of them, which need only fit the dtype.
    #[doc(hidden)]
    pub fn validate_sample(&self, sample: &SampleValue, from_dim: usize) -> Result<()> {
        let without_location = |error: crate::Error| crate::Error::new(error.kind(), error.message());
        let values = lay_out_samples(std::slice::from_ref(sample)).map_err(without_location)?;
        let Tree::Leaf(column) = values.into_leaf_columns()? else {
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
        shaped(&column, Some(&outer)).map(drop).map_err(without_location)
    }
}
