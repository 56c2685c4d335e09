//! Parses Python index expressions.

use pyo3::exceptions::PyOverflowError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyEllipsis, PyInt, PyList, PyRange, PySlice, PyTuple};
use sheaf::{DType, Index, Tensor};

use super::to_tensor;
use crate::error::{Result, bail};

/// Parses the index in `x[…]`.
pub fn parse_index(index: &Bound<'_, PyAny>) -> Result<Vec<Index>> {
    match index.cast::<PyTuple>() {
        Ok(items) => items.iter().map(|item| parse_index_item(&item)).collect(),
        Err(_) => Ok(vec![parse_index_item(index)?]),
    }
}

/// Parses one item of an index: an integer, a slice, `None`, `...`, or an array or list of integers or bools.
pub fn parse_index_item(item: &Bound<'_, PyAny>) -> Result<Index> {
    let py = item.py();
    if let Some(position) = item.cast_exact::<PyInt>().ok().and_then(|position| position.extract().ok()) {
        return Ok(Index::Int(position));
    }
    if item.is_none() {
        return Ok(Index::NewAxis);
    }
    if item.is_instance_of::<PyEllipsis>() {
        return Ok(Index::Ellipsis);
    }
    if item.is_instance_of::<PySlice>() {
        let part = |name| slice_part(&item.getattr(name)?);
        let start = part(intern!(py, "start"))?;
        let stop = part(intern!(py, "stop"))?;
        return Ok(Index::Slice { start, stop, step: part(intern!(py, "step"))?.unwrap_or(1) });
    }
    let is_list =
        item.is_instance_of::<PyList>() || item.is_instance_of::<PyTuple>() || item.is_instance_of::<PyRange>();
    match to_tensor(item) {
        // An empty list has no dtype of its own.
        Ok(empty) if is_list && empty.buffer().is_empty() => Ok(Tensor::full(DType::Int64, empty.shape(), 0)?.into()),
        Ok(array) if array.shape().is_empty() && array.dtype() != DType::Bool => {
            Ok(item.extract().map_or(Index::Array(array), Index::Int))
        }
        Ok(array) => Ok(Index::Array(array)),
        Err(_) => match item.extract() {
            Ok(position) => Ok(Index::Int(position)),
            Err(error) if error.is_instance_of::<PyOverflowError>(py) => bail!(Index, "an index is out of range"),
            Err(_) => bail!(
                Index,
                "expected an integer, a slice, ..., None, or an array of integers or bools as an index, found {}",
                item.get_type().name()?
            ),
        },
    }
}

fn slice_part(part: &Bound<'_, PyAny>) -> Result<Option<i64>> {
    match part.extract() {
        Ok(part) => Ok(part),
        Err(error) if error.is_instance_of::<PyOverflowError>(part.py()) => {
            Ok(Some(if part.lt(0)? { i64::MIN } else { i64::MAX }))
        }
        Err(_) => bail!(Type, "expected integers or None in a slice, found {}", part.get_type().name()?),
    }
}
