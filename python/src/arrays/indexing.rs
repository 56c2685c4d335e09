//! `getitem`, `setitem` and `cond_take` over the leaves of a Python tree.

use pyo3::prelude::*;
use sheaf::tree::Tree;
use sheaf::{Error, Tensor};

use super::{Target, parse_index, to_tensor};
use crate::error::{Failure, Result};

type Object<'py> = Bound<'py, PyAny>;

/// The leaves of a tree, each after its path.
#[derive(FromPyObject)]
pub struct Leaves<'py>(Vec<(String, Object<'py>)>);

impl<'py> Leaves<'py> {
    /// One value for each leaf, as a list of tensors.
    fn read<'a>(&self, values: impl Iterator<Item = &'a Object<'py>>) -> Result<Tree<Tensor>>
    where
        'py: 'a,
    {
        let read = |(at, value)| {
            to_tensor(value).map(Tree::Leaf).map_err(|failure| match failure {
                Failure::Core(error) => self.name(error.in_column(at)).into(),
                other => other,
            })
        };
        values.enumerate().map(read).collect::<Result<_>>().map(Tree::List)
    }

    fn tensors(&self) -> Result<Tree<Tensor>> {
        self.read(self.0.iter().map(|(_, leaf)| leaf))
    }

    /// Gives an error about a position in the list the path of the leaf there.
    fn name(&self, error: Error) -> Error {
        match error.column().and_then(|at| at.parse().ok()).map(|at: usize| self.0[at].0.as_str()) {
            None | Some("") => Error::new(error.kind(), error.message()),
            Some(path) => Error::new(error.kind(), format_args!("{path}: {}", error.message())),
        }
    }

    /// Each result in the framework of the leaf that it was made from.
    fn deliver(&self, results: Tree<Tensor>) -> Result<Vec<Object<'py>>> {
        let deliver = |((_, leaf), result): (&(_, Object<'py>), _)| Target::of(leaf)?.deliver(leaf.py(), result);
        self.0.iter().zip(into_leaves(results)).map(deliver).collect()
    }
}

/// The leaves, no longer shared with the tree, so that they can be delivered with no copy.
pub fn into_leaves(tree: Tree<Tensor>) -> Vec<Tensor> {
    tree.leaves().into_iter().cloned().collect()
}

#[pyfunction]
pub fn getitem<'py>(arrays: Leaves<'py>, index: &Object<'py>) -> Result<Vec<Object<'py>>> {
    let (tensors, items) = (arrays.tensors()?, parse_index(index)?);
    arrays.deliver(index.py().detach(|| tensors.getitem(&items)).map_err(|error| arrays.name(error))?)
}

#[pyfunction]
pub fn setitem<'py>(arrays: Leaves<'py>, index: &Object<'py>, values: Vec<Object<'py>>) -> Result<Vec<Object<'py>>> {
    let (tensors, items, values) = (arrays.tensors()?, parse_index(index)?, arrays.read(values.iter())?);
    arrays.deliver(index.py().detach(|| tensors.setitem(&items, &values)).map_err(|error| arrays.name(error))?)
}

#[pyfunction]
pub fn cond_take<'py>(arrays: Leaves<'py>, mask: &Object<'py>) -> Result<(Vec<Object<'py>>, Object<'py>)> {
    let (py, tensors, flags) = (mask.py(), arrays.tensors()?, to_tensor(mask)?);
    let (values, indices) = py.detach(|| tensors.cond_take(&flags)).map_err(|error| arrays.name(error))?;
    let like = arrays.0.first().map_or(mask, |(_, leaf)| leaf);
    Ok((arrays.deliver(values)?, Target::of(like)?.deliver(py, indices)?))
}
