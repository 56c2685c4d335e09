//! `getitem`, `setitem` and `cond_take` over the leaves of a Python tree.

use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyList};
use sheaf::{Mask, Selector, Tensor};

use super::{Target, is_array, parse_index, to_tensor};
use crate::Object;
use crate::error::Result;
use crate::tree::{Structure, check_depth};
use crate::waiting::detach_if_large;

/// The arrays of a tree, and its structure.
struct Leaves<'py> {
    py: Python<'py>,
    arrays: Vec<Object<'py>>,
    structure: Structure,
}

/// A list of numbers, nested or not, is an array and not a tree.
fn is_array_like(value: &Object<'_>) -> bool {
    let mut value = value.clone();
    let mut depth = 0;
    while let Some(first) = value.cast::<PyList>().ok().and_then(|list| list.iter().next())
        && check_depth(depth).is_ok()
    {
        value = first;
        depth += 1;
    }
    value.is_instance_of::<PyInt>() || value.is_instance_of::<PyFloat>() || value.is_instance_of::<PyList>()
}

impl<'py> Leaves<'py> {
    fn of(tree: &Object<'py>) -> Result<Self> {
        let (arrays, structure) = Structure::flatten(tree, &|node| Ok(is_array_like(node)))?;
        Ok(Self { py: tree.py(), arrays, structure })
    }

    /// Converts one value per leaf to a tensor.
    fn read(&self, values: &[Object<'py>]) -> Result<Vec<Tensor>> {
        let read = |(leaf, value)| to_tensor(value).map_err(|failure| self.structure.at_leaf(self.py, leaf, failure));
        values.iter().enumerate().map(read).collect()
    }

    /// Rebuilds the tree from `make(leaf index)`, each in its leaf's framework. `tensors` are the inputs that `make`
    /// reads.
    fn map(&self, tensors: &[Tensor], make: impl Fn(usize) -> sheaf::Result<Tensor> + Sync) -> Result<Object<'py>> {
        let leaves = 0..self.arrays.len();
        let bytes = tensors.iter().map(|tensor| tensor.buffer().len()).sum();
        let results: std::result::Result<Vec<_>, _> =
            detach_if_large(self.py, bytes, || leaves.map(|leaf| make(leaf).map_err(|error| (leaf, error))).collect());
        let results = results.map_err(|(leaf, error)| self.structure.at_leaf(self.py, leaf, error))?;
        let arrays = self.arrays.iter().zip(results).map(|(like, tensor)| Target::of(like)?.deliver(self.py, tensor));
        Ok(self.structure.build(self.py, arrays.collect::<Result<_>>()?)?)
    }
}

#[pyfunction]
pub fn getitem<'py>(tree: &Object<'py>, index: &Object<'py>) -> Result<Object<'py>> {
    let leaves = Leaves::of(tree)?;
    let tensors = leaves.read(&leaves.arrays)?;
    let selector = Selector::new(&parse_index(index)?)?;
    leaves.map(&tensors, |leaf| tensors[leaf].select(&selector))
}

#[pyfunction]
pub fn setitem<'py>(tree: &Object<'py>, index: &Object<'py>, value: &Object<'py>) -> Result<Object<'py>> {
    let leaves = Leaves::of(tree)?;
    let values = match is_array_like(value) || is_array(value)? || is_array(tree)? {
        true => vec![value.clone(); leaves.arrays.len()],
        false => leaves.structure.parts(value)?,
    };
    let tensors = leaves.read(&leaves.arrays)?;
    let items = parse_index(index)?;
    let values = leaves.read(&values)?;
    let selector = Selector::new(&items)?;
    leaves.map(&tensors, |leaf| tensors[leaf].assign(&selector, &values[leaf]))
}

#[pyfunction]
pub fn cond_take<'py>(tree: &Object<'py>, mask: &Object<'py>) -> Result<(Object<'py>, Object<'py>)> {
    let py = tree.py();
    let leaves = Leaves::of(tree)?;
    let tensors = leaves.read(&leaves.arrays)?;
    let flags = to_tensor(mask)?;
    let bits = py.detach(|| Mask::new(&flags))?;
    let values = leaves.map(&tensors, |leaf| bits.apply(&tensors[leaf]))?;
    Ok((values, Target::of(leaves.arrays.first().unwrap_or(mask))?.deliver(py, py.detach(|| bits.positions())?)?))
}
