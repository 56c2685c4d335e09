//! A tree structure with its Python keys created in advance, so that reading and writing it at every step is fast.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};
use pyo3::{IntoPyObjectExt, intern};
use sheaf::Tensor;
use sheaf::tree::{Key, Path, Step, Tree};

use crate::Object;
use crate::arrays::{Target, to_tensor};
use crate::error::{Result, bail};
use crate::tree::{at_path, write_tree};

pub struct KeyedTree {
    root: KeyedNode,
    leaves: usize,
}

struct KeyedNode {
    path: Path,
    /// This subtree, with each leaf's index among all the leaves.
    tree: Tree<usize>,
    /// Each child with its key, index or attribute name.
    children: Vec<(Py<PyAny>, KeyedNode)>,
}

impl KeyedTree {
    pub fn new<T>(py: Python<'_>, tree: &Tree<T>) -> Result<Self> {
        let leaves = tree.leaves().len();
        Ok(Self { root: KeyedNode::new(py, &tree.unflatten(0..leaves)?, Path::default())?, leaves })
    }

    /// Reads the leaves of a value that has this structure. A list at a leaf position is read as an array.
    pub fn read(&self, value: &Object<'_>) -> Result<Vec<Tensor>> {
        let mut leaves = vec![None; self.leaves];
        self.root.read(value, &mut leaves)?;
        Ok(leaves.into_iter().map(|leaf| leaf.expect("every leaf was visited")).collect())
    }

    /// Returns `(leaf index, value)` pairs from nested plain dicts, or `None` if they do not fit the structure.
    pub fn read_dicts<'py>(&self, value: &Object<'py>) -> Option<Vec<(usize, Object<'py>)>> {
        let mut leaves = Vec::with_capacity(self.leaves);
        self.root.read_dicts(value.clone(), &mut leaves).map(|()| leaves)
    }

    /// Builds a Python tree with this structure from `leaves`.
    pub fn write<'py>(&self, py: Python<'py>, target: &Target, leaves: Vec<Tensor>) -> Result<Object<'py>> {
        self.root.write(py, target, &mut leaves.into_iter().map(Some).collect::<Vec<_>>())
    }
}

impl KeyedNode {
    fn new(py: Python<'_>, tree: &Tree<usize>, path: Path) -> Result<Self> {
        let child = |(step, child): (Step, _)| {
            let key = match &step {
                Step::Index(index) => index.into_py_any(py)?,
                Step::Key(Key::Int(number)) => number.into_py_any(py)?,
                named => PyString::intern(py, &named.name()).into_any().unbind(),
            };
            Ok((key, Self::new(py, child, path.steps().iter().cloned().chain([step]).collect())?))
        };
        let children = tree.children().into_iter().map(child).collect::<Result<_>>()?;
        Ok(Self { path, tree: tree.clone(), children })
    }

    fn read(&self, value: &Object<'_>, leaves: &mut [Option<Tensor>]) -> Result<()> {
        if let Tree::Leaf(index) = self.tree {
            leaves[index] = Some(to_tensor(value).map_err(|failure| at_path(failure, &self.path))?);
            return Ok(());
        }
        self.check(value).map_err(|failure| at_path(failure, &self.path))?;
        for (key, child) in &self.children {
            let found = match self.tree {
                Tree::NamedTuple(..) | Tree::Namespace(_) => {
                    value.getattr(key.cast_bound(value.py()).map_err(PyErr::from)?)
                }
                _ => value.get_item(key),
            };
            let missing = || -> Result<_> { bail!(Key, "the step has no value for this spec") };
            child.read(&found.or_else(|_| missing()).map_err(|failure| at_path(failure, &child.path))?, leaves)?;
        }
        Ok(())
    }

    fn read_dicts<'py>(&self, value: Object<'py>, leaves: &mut Vec<(usize, Object<'py>)>) -> Option<()> {
        if let Tree::Leaf(index) = self.tree {
            leaves.push((index, value));
            return Some(());
        }
        let dict = value.cast_exact::<PyDict>().ok().filter(|_| matches!(self.tree, Tree::Dict(_)))?;
        let mut unread = dict.len();
        for (key, child) in &self.children {
            if let Some(found) = dict.get_item(key).ok()? {
                child.read_dicts(found, leaves)?;
                unread -= 1;
            }
        }
        (unread == 0).then_some(())
    }

    /// Rejects a different kind of container, or one with extra children.
    fn check(&self, value: &Object<'_>) -> Result<()> {
        let expected = self.children.len();
        let is_sequence = || value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>();
        let kind = match self.tree {
            Tree::Dict(_) if value.cast_exact::<PyDict>().is_ok_and(|dict| dict.len() == expected) => return Ok(()),
            Tree::Dict(_) if value.hasattr(intern!(value.py(), "keys"))? => {
                let known = PyList::new(value.py(), self.children.iter().map(|(key, _)| key))?;
                for key in value.call_method0("keys")?.try_iter()? {
                    let key = key?;
                    if !known.contains(&key)? {
                        bail!(Key, "the step has a value for {key:?}, which has no spec; the specs are {known:?}");
                    }
                }
                return Ok(());
            }
            Tree::Dict(_) => "a dict",
            Tree::List(_) | Tree::Tuple(_) if is_sequence() => match value.len()? {
                found if found == expected => return Ok(()),
                found => bail!(Value, "expected {expected} items, as in the specs, found {found}"),
            },
            Tree::List(_) | Tree::Tuple(_) => "a tuple or a list",
            Tree::None if !value.is_none() => "None",
            _ => return Ok(()),
        };
        bail!(Type, "expected {kind}, as in the specs, found {}", value.get_type().name()?)
    }

    fn write<'py>(&self, py: Python<'py>, target: &Target, leaves: &mut [Option<Tensor>]) -> Result<Object<'py>> {
        let mut deliver = |index: usize| target.deliver(py, leaves[index].take().expect("each leaf has one index"));
        match &self.tree {
            Tree::Leaf(index) => deliver(*index).map_err(|failure| at_path(failure, &self.path)),
            Tree::Dict(_) => {
                let dict = PyDict::new(py);
                for (key, child) in &self.children {
                    dict.set_item(key, child.write(py, target, leaves)?)?;
                }
                Ok(dict.into_any())
            }
            other => write_tree(py, &other.try_map(|_, index| deliver(*index))?),
        }
    }
}
