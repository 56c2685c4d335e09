//! Converts between Python containers and the core's trees.

mod structure;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyDict, PyList, PyString, PyTuple};
use sheaf::tree::{Key, Path, Tree};

use crate::error::{Failure, Result, bail};
pub use structure::Structure;

/// The core's nesting limit, which also catches a container that contains itself.
const MAX_DEPTH: usize = 64;

pub fn check_depth(depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        bail!(Limit, "the nesting is deeper than {MAX_DEPTH} levels, or a container contains itself");
    }
    Ok(())
}

/// Attaches the leaf's path to an error, unless the leaf is the root.
pub fn at_path(failure: Failure, path: &Path) -> Failure {
    failure.in_column(&path.dotted())
}

/// Reads dicts, lists, tuples, named tuples, namespaces and `None`. Anything else is a leaf.
pub fn read_tree<'py>(value: &Bound<'py, PyAny>) -> Result<Tree<Bound<'py, PyAny>>> {
    read(value, namespace_class(value.py())?, 0)
}

fn read<'py>(
    value: &Bound<'py, PyAny>,
    namespace: &Bound<'py, PyAny>,
    depth: usize,
) -> Result<Tree<Bound<'py, PyAny>>> {
    let child = |child: &Bound<'py, PyAny>| check_depth(depth + 1).and_then(|()| read(child, namespace, depth + 1));
    let items = || value.try_iter()?.map(|item| child(&item?)).collect::<Result<Vec<_>>>();
    let entries = |dict: Bound<'py, PyAny>| -> Result<Vec<(Bound<'py, PyAny>, _)>> {
        dict.try_iter()?
            .map(|key| key.map_err(Into::into).and_then(|key| Ok((key.clone(), child(&dict.get_item(key)?)?))))
            .collect()
    };
    Ok(if value.is_none() {
        Tree::None
    } else if value.is_instance_of::<PyDict>() {
        let entries = entries(value.clone())?.into_iter().map(|(key, child)| Ok((read_key(&key)?, child)));
        Tree::Dict(entries.collect::<Result<_>>()?)
    } else if value.is_instance_of::<PyList>() {
        Tree::List(items()?)
    } else if value.is_instance_of::<PyTuple>() {
        match value.getattr_opt("_fields")? {
            Some(names) => {
                let fields = names.extract::<Vec<String>>()?.into_iter().zip(items()?);
                Tree::NamedTuple(value.get_type().name()?.to_string(), fields.collect())
            }
            None => Tree::Tuple(items()?),
        }
    } else if value.get_type().is(namespace) {
        Tree::Namespace(
            entries(value.getattr("__dict__")?)?.into_iter().map(|(name, child)| (name.to_string(), child)).collect(),
        )
    } else {
        Tree::Leaf(value.clone())
    })
}

fn read_key(key: &Bound<'_, PyAny>) -> Result<Key> {
    match (key.cast::<PyString>(), key.extract::<i64>()) {
        (Ok(name), _) => Ok(name.to_cow()?.as_ref().into()),
        (_, Ok(number)) if !key.is_instance_of::<PyBool>() => Ok(number.into()),
        _ => bail!(Type, "expected keys that are strings or integers, found {key:?}"),
    }
}

/// Converts a tree of Python objects to Python containers.
pub fn write_tree<'py>(py: Python<'py>, tree: &Tree<Bound<'py, PyAny>>) -> Result<Bound<'py, PyAny>> {
    let children = || tree.children().into_iter().map(|(_, child)| write_tree(py, child)).collect::<Result<Vec<_>>>();
    let by_name = |fields: &[(String, _)]| {
        let dict = PyDict::new(py);
        fields.iter().try_for_each(|(name, child)| Result::Ok(dict.set_item(name, write_tree(py, child)?)?))?;
        Result::Ok(dict)
    };
    Ok(match tree {
        Tree::Leaf(leaf) => leaf.clone(),
        Tree::List(_) => PyList::new(py, children()?)?.into_any(),
        Tree::Tuple(_) => PyTuple::new(py, children()?)?.into_any(),
        Tree::NamedTuple(name, fields) => {
            py.import("sheaf.tree._nodes")?.call_method1("named_tuple", (name, by_name(fields)?))?
        }
        Tree::Namespace(fields) => namespace_class(py)?.call((), Some(&by_name(fields)?))?,
        Tree::Dict(entries) => {
            let dict = PyDict::new(py);
            for ((key, _), child) in entries.iter().zip(children()?) {
                match key {
                    Key::Int(number) => dict.set_item(number, child)?,
                    Key::Name(name) => dict.set_item(name, child)?,
                    _ => bail!(Type, "{key} cannot be a key in Python"),
                }
            }
            dict.into_any()
        }
        _ => py.None().into_bound(py),
    })
}

fn namespace_class(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    static CLASS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    CLASS.import(py, "sheaf.tree", "Namespace")
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(structure::flatten, module)?)?;
    module.add_function(wrap_pyfunction!(structure::map_leaves, module)?)?;
    module.add_class::<Structure>()
}
