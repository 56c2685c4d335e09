//! Converts Python samples to trees for `stack` and `batchify`, and converts the result back.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyMapping, PyTuple};
use sheaf::tree::{Path, Step, Tree};
use sheaf::{Error, ErrorKind, Stack};

use crate::Object;
use crate::arrays::{Target, parse_dtype, to_tensor};
use crate::error::{Result, bail};
use crate::tree::{at_path, check_depth, write_tree};

pub struct Stacker<'a, 'py> {
    pub py: Python<'py>,
    pub stack: Stack,
    /// Parsed only if there are numbers to stack, so it may be an unsupported dtype such as `object`. `...` is the
    /// default.
    pub dtype: &'a Object<'py>,
    pub target: &'a Target,
}

impl<'py> Stacker<'_, 'py> {
    pub fn values(&self, samples: &[Object<'py>]) -> Result<Object<'py>> {
        let mut trees = Vec::with_capacity(samples.len());
        for sample in samples {
            trees.push(read_lists(sample, trees.first(), 0)?);
        }
        write_tree(self.py, &self.stacked(&trees)?)
    }

    pub fn dicts(&self, samples: &[Object<'py>]) -> Result<Object<'py>> {
        // Any object can be a key, so the core gets the keys as strings.
        let mut keys: Vec<(Object<'py>, String)> = Vec::new();
        let mut trees: Vec<Tree<Object<'py>>> = Vec::with_capacity(samples.len());
        for (row, sample) in samples.iter().enumerate() {
            let Ok(dict) = sample.cast::<PyMapping>() else {
                bail!(Type, "row {row}: expected a dict, found {}", sample.get_type().name()?);
            };
            if row == 0 {
                keys = dict.keys()?.iter().map(|key| (key.clone(), key.to_string())).collect();
            }
            let mut entries = Vec::with_capacity(keys.len());
            for (position, (key, name)) in keys.iter().enumerate() {
                // Checked here, because the core cannot distinguish the key 1 from the key "1".
                if !dict.contains(key)? {
                    let error = Error::new(ErrorKind::Key, "the sample lacks this key, which the first sample has");
                    return Err(error.in_column(name).at_row(row as u64).into());
                }
                let like = trees.first().and_then(|first| child(first, position));
                let value = read_lists(&dict.get_item(key)?, like, 0);
                entries.push((name.as_str(), value.map_err(|failure| failure.in_column(name))?));
            }
            trees.push(Tree::dict(entries));
        }
        let batch = PyDict::new(self.py);
        for ((key, _), (_, stacked)) in keys.iter().zip(self.stacked(&trees)?.children()) {
            batch.set_item(key, write_tree(self.py, stacked)?)?;
        }
        Ok(batch.into_any())
    }

    fn stacked(&self, samples: &[Tree<Object<'py>>]) -> Result<Tree<Object<'py>>> {
        Tree::transpose(samples)?
            .try_map(|path, leaves| self.join(path, leaves).map_err(|failure| at_path(failure, path)))
    }

    /// Non-arrays are returned as in GluonTS: as a tuple inside a list, and otherwise as a list.
    fn join(&self, path: &Path, leaves: &[&Object<'py>]) -> Result<Object<'py>> {
        let py = self.py;
        if py.import("sheaf._samples")?.call_method1("is_stackable", (leaves[0],))?.is_truthy()? {
            let tensors = leaves.iter().copied().map(to_tensor).collect::<Result<Vec<_>>>()?;
            let stack = match self.dtype {
                default if default.is(py.Ellipsis()) => self.stack,
                none if none.is_none() => self.stack.dtype(None),
                chosen => self.stack.dtype(parse_dtype(chosen)?),
            };
            return self.target.deliver(py, py.detach(|| stack.apply(&tensors))?);
        }
        Ok(match path.steps().last() {
            Some(Step::Index(_)) => PyTuple::new(py, leaves.iter().copied())?.into_any(),
            _ => PyList::new(py, leaves.iter().copied())?.into_any(),
        })
    }
}

/// Recurses into lists and tuples, unless `like`, the first sample's node at this position, is a leaf.
fn read_lists<'py>(value: &Object<'py>, like: Option<&Tree<Object<'py>>>, depth: usize) -> Result<Tree<Object<'py>>> {
    let is_list = value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>();
    if !is_list || like.is_some_and(|like| like.as_leaf().is_some()) {
        return Ok(Tree::Leaf(value.clone()));
    }
    check_depth(depth + 1)?;
    let mut items = Vec::new();
    for (position, item) in value.try_iter()?.enumerate() {
        items.push(read_lists(&item?, like.and_then(|like| child(like, position)), depth + 1)?);
    }
    Ok(Tree::List(items))
}

fn child<T>(tree: &Tree<T>, position: usize) -> Option<&Tree<T>> {
    match tree {
        Tree::List(items) => items.get(position),
        Tree::Dict(entries) => entries.get(position).map(|(_, child)| child),
        _ => None,
    }
}
