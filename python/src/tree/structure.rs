//! Flattens and rebuilds Python trees. `sheaf.tree._nodes` handles every node type but the built-in containers.

use std::ops::Range;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};

use super::MAX_DEPTH;
use crate::Object;
use crate::error::{Failure, Result, bail};

/// A tree without its leaves.
#[derive(Default)]
#[pyclass(frozen, module = "sheaf._native")]
pub struct Structure {
    /// The nodes in pre-order, with children in leaf order.
    nodes: Vec<Node>,
    keys: Vec<DictKey>,
    #[pyo3(get)]
    num_leaves: usize,
}

enum Node {
    Leaf,
    None,
    List(usize),
    Tuple(usize),
    /// A dict with string keys, which are this range of `keys`.
    Dict(Range<usize>),
    /// The number of children, and a `sheaf.tree._nodes.Container`.
    Other(usize, Py<PyAny>),
}

struct DictKey {
    /// A dict's n-th key in sorted order.
    key: Py<PyString>,
    /// The sorted position of the dict's n-th inserted key.
    sorted_index: usize,
}

fn helpers(py: Python<'_>) -> PyResult<&Bound<'_, PyModule>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    Ok(MODULE.get_or_try_init(py, || py.import("sheaf.tree._nodes").map(Bound::unbind))?.bind(py))
}

struct Flattening<'a, 'py> {
    structure: Structure,
    leaves: Vec<Object<'py>>,
    is_leaf: &'a dyn Fn(&Object<'py>) -> PyResult<bool>,
    /// The classes of nodes, other than named tuples.
    classes: &'a Bound<'py, PyDict>,
    /// The class of the previous leaf, which the next leaf probably has too.
    leaf_class: Option<Object<'py>>,
}

impl<'py> Flattening<'_, 'py> {
    fn is_container(&mut self, node: &Object<'py>) -> PyResult<bool> {
        if self.leaf_class.as_ref().is_some_and(|class| class.as_ptr() == node.get_type_ptr().cast()) {
            return Ok(false);
        }
        if node.is_exact_instance_of::<PyDict>() || self.classes.contains(node.get_type())? {
            return Ok(true);
        }
        if node.is_instance_of::<PyTuple>() {
            return node.hasattr(intern!(node.py(), "_fields"));
        }
        self.leaf_class = Some(node.get_type().into_any());
        Ok(false)
    }

    fn add(&mut self, node: Object<'py>, depth: usize) -> PyResult<()> {
        if depth > MAX_DEPTH {
            return super::check_depth(depth).map_err(PyErr::from);
        }
        if !self.is_container(&node)? || (self.is_leaf)(&node)? {
            self.structure.nodes.push(Node::Leaf);
            self.leaves.push(node);
            return Ok(());
        }
        if let Some(entries) = node.cast_exact::<PyDict>().ok().and_then(sorted_entries) {
            return self.add_dict(entries, depth);
        }
        let (kind, children): (_, Vec<_>) = if node.is_none() {
            (Node::None, Vec::new())
        } else if let Ok(list) = node.cast_exact::<PyList>() {
            (Node::List(list.len()), list.iter().collect())
        } else if let Ok(tuple) = node.cast_exact::<PyTuple>() {
            (Node::Tuple(tuple.len()), tuple.iter().collect())
        } else {
            let parts = helpers(node.py())?.call_method1(intern!(node.py(), "take_apart"), (&node,))?;
            let (container, children): (Py<PyAny>, Vec<Object<'py>>) = parts.extract()?;
            (Node::Other(children.len(), container), children)
        };
        self.structure.nodes.push(kind);
        children.into_iter().try_for_each(|child| self.add(child, depth + 1))
    }

    fn add_dict(&mut self, entries: Vec<DictEntry<'py>>, depth: usize) -> PyResult<()> {
        let Structure { nodes, keys, .. } = &mut self.structure;
        let first = keys.len();
        keys.extend(entries.iter().map(|entry| DictKey { key: entry.key.clone().unbind(), sorted_index: 0 }));
        entries
            .iter()
            .enumerate()
            .for_each(|(sorted_index, entry)| keys[first + entry.position].sorted_index = sorted_index);
        nodes.push(Node::Dict(first..keys.len()));
        entries.into_iter().try_for_each(|entry| self.add(entry.value, depth + 1))
    }
}

struct DictEntry<'py> {
    key: Bound<'py, PyString>,
    value: Object<'py>,
    position: usize,
}

/// Returns `None` unless every key is a valid Unicode string, whose UTF-8 bytes sort in the same order as in Python.
fn sorted_entries<'py>(dict: &Bound<'py, PyDict>) -> Option<Vec<DictEntry<'py>>> {
    let mut entries = Vec::with_capacity(dict.len());
    for (position, (key, value)) in dict.iter().enumerate() {
        let key = key.cast_into_exact::<PyString>().ok().filter(|key| key.to_str().is_ok())?;
        entries.push(DictEntry { key, value, position });
    }
    entries.sort_unstable_by(|a, b| a.key.to_str().unwrap_or_default().cmp(b.key.to_str().unwrap_or_default()));
    Some(entries)
}

impl Structure {
    /// Returns the leaves and the structure. Containers that match `is_leaf` are treated as leaves.
    pub fn flatten<'py>(
        tree: &Object<'py>,
        is_leaf: &dyn Fn(&Object<'py>) -> PyResult<bool>,
    ) -> PyResult<(Vec<Object<'py>>, Self)> {
        static CLASSES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
        let classes = CLASSES.import(tree.py(), "sheaf.tree._nodes", "_kinds")?;
        let mut walk =
            Flattening { structure: Self::default(), leaves: Vec::new(), is_leaf, classes, leaf_class: None };
        walk.add(tree.clone(), 0)?;
        let num_leaves = walk.leaves.len();
        Ok((walk.leaves, Self { num_leaves, ..walk.structure }))
    }

    /// Builds the tree from `leaves`, which must have exactly `num_leaves` items.
    pub fn build<'py>(&self, py: Python<'py>, leaves: Vec<Object<'py>>) -> PyResult<Object<'py>> {
        self.build_next(py, &mut self.nodes.iter(), &mut leaves.into_iter(), &mut Vec::new())
    }

    /// `built` is a stack of the children of the containers under construction.
    fn build_next<'py>(
        &self,
        py: Python<'py>,
        nodes: &mut std::slice::Iter<'_, Node>,
        leaves: &mut std::vec::IntoIter<Object<'py>>,
        built: &mut Vec<Object<'py>>,
    ) -> PyResult<Object<'py>> {
        let node = nodes.next().expect("a container is followed by its children");
        let first = built.len();
        for _ in 0..node.children() {
            let child = self.build_next(py, nodes, leaves, built)?;
            built.push(child);
        }
        Ok(match node {
            Node::Leaf => leaves.next().expect("the leaves were counted"),
            Node::None => py.None().into_bound(py),
            Node::List(_) => PyList::new(py, built.drain(first..))?.into_any(),
            Node::Tuple(_) => PyTuple::new(py, built.drain(first..))?.into_any(),
            Node::Dict(keys) => {
                let dict = PyDict::new(py);
                let keys = &self.keys[keys.clone()];
                for &DictKey { sorted_index, .. } in keys {
                    dict.set_item(&keys[sorted_index].key, &built[first + sorted_index])?;
                }
                built.truncate(first);
                dict.into_any()
            }
            Node::Other(_, container) => {
                container.bind(py).call_method1(intern!(py, "around"), (PyList::new(py, built.drain(first..))?,))?
            }
        })
    }

    /// Returns the value, possibly a whole subtree, that `tree` has at each leaf position of this structure.
    pub fn parts<'py>(&self, tree: &Object<'py>) -> PyResult<Vec<Object<'py>>> {
        let py = tree.py();
        let mut found = Vec::with_capacity(self.num_leaves);
        let mut waiting = vec![tree.clone()];
        for (number, node) in self.nodes.iter().enumerate() {
            let value = waiting.pop().expect("a container is followed by its children");
            if let Node::Leaf = node {
                found.push(value);
                continue;
            }
            let first = waiting.len();
            if !self.push_children(node, &value, &mut waiting)? {
                let arguments = (self.containers(py)?, number, value);
                return Err(PyErr::from_value(py.import("sheaf.tree._walk")?.call_method1("mismatch", arguments)?));
            }
            waiting[first..].reverse();
        }
        Ok(found)
    }

    /// Pushes the children of `value`, and returns whether it is a container that matches `node`.
    fn push_children<'py>(&self, node: &Node, value: &Object<'py>, children: &mut Vec<Object<'py>>) -> PyResult<bool> {
        let first = children.len();
        match node {
            Node::None if value.is_none() => {}
            Node::List(_) if let Ok(list) = value.cast_exact::<PyList>() => children.extend(list),
            Node::Tuple(_) if let Ok(tuple) = value.cast_exact::<PyTuple>() => children.extend(tuple),
            Node::Dict(keys)
                if let Some(dict) = value.cast_exact::<PyDict>().ok().filter(|dict| dict.len() == keys.len()) =>
            {
                for DictKey { key, .. } in &self.keys[keys.clone()] {
                    children.extend(dict.get_item(key)?);
                }
            }
            Node::Other(_, container) => {
                let found = container.bind(value.py()).call_method1(intern!(value.py(), "children_of"), (value,))?;
                let Some(found) = found.extract::<Option<Vec<Object<'py>>>>()? else { return Ok(false) };
                children.extend(found);
            }
            _ => return Ok(false),
        }
        Ok(children.len() - first == node.children())
    }

    /// Prefixes a core error with the path of a leaf, such as `['x'][0]`.
    pub fn at_leaf(&self, py: Python<'_>, leaf: usize, failure: impl Into<Failure>) -> Failure {
        match (failure.into(), self.describe_leaf(py, "leaf_paths", leaf)) {
            (Failure::Core(error), Ok(path)) if !path.is_empty() => {
                sheaf::Error::new(error.kind(), format_args!("{path}: {}", error.message())).into()
            }
            (failure, _) => failure,
        }
    }

    /// Attaches a leaf's path to a core error as its column, such as `x.0`.
    pub fn at_leaf_column(&self, py: Python<'_>, leaf: usize, failure: Failure) -> Failure {
        failure.in_column(&self.describe_leaf(py, "dotted_paths", leaf).unwrap_or_default())
    }

    fn describe_leaf(&self, py: Python<'_>, function: &str, leaf: usize) -> PyResult<String> {
        py.import("sheaf.tree._walk")?.call_method1(function, (self.containers(py)?,))?.get_item(leaf)?.extract()
    }
}

impl Node {
    fn children(&self) -> usize {
        match self {
            Self::Leaf | Self::None => 0,
            Self::List(len) | Self::Tuple(len) | Self::Other(len, _) => *len,
            Self::Dict(keys) => keys.len(),
        }
    }
}

#[pymethods]
impl Structure {
    /// The inverse of `containers`.
    #[new]
    fn new(containers: Vec<Option<Object<'_>>>) -> Result<Self> {
        let node = |container: Option<Object<'_>>| match container {
            Some(container) => PyResult::Ok(Node::Other(container.getattr("keys")?.len()?, container.unbind())),
            None => Ok(Node::Leaf),
        };
        let nodes = containers.into_iter().map(node).collect::<PyResult<Vec<_>>>()?;
        let num_leaves = nodes.iter().filter(|node| matches!(node, Node::Leaf)).count();
        Ok(Self { nodes, keys: Vec::new(), num_leaves })
    }

    /// The nodes in pre-order: a `Container` for each container, and `None` for each leaf.
    pub fn containers<'py>(&self, py: Python<'py>) -> PyResult<Vec<Option<Object<'py>>>> {
        let class = helpers(py)?.getattr(intern!(py, "Container"))?;
        let container = |node: &Node| {
            let positions = || PyTuple::new(py, 0..node.children());
            Ok(Some(match node {
                Node::Leaf => return Ok(None),
                Node::None => class.call1((py.None().bind(py).get_type(), positions()?))?,
                Node::List(_) => class.call1((py.get_type::<PyList>(), positions()?))?,
                Node::Tuple(_) => class.call1((py.get_type::<PyTuple>(), positions()?))?,
                Node::Dict(keys) => {
                    let keys = &self.keys[keys.clone()];
                    let sorted = PyTuple::new(py, keys.iter().map(|entry| &entry.key))?;
                    let given = PyTuple::new(py, keys.iter().map(|entry| &keys[entry.sorted_index].key))?;
                    class.call1((py.get_type::<PyDict>(), sorted, py.None(), given))?
                }
                Node::Other(_, container) => container.bind(py).clone(),
            }))
        };
        self.nodes.iter().map(container).collect()
    }

    fn unflatten<'py>(&self, leaves: &Bound<'py, PyList>) -> Result<Object<'py>> {
        if leaves.len() != self.num_leaves {
            bail!(Value, "expected {} leaves, found {}", self.num_leaves, leaves.len());
        }
        Ok(self.build(leaves.py(), leaves.iter().collect())?)
    }

    fn parts_of<'py>(&self, tree: &Object<'py>) -> PyResult<Vec<Object<'py>>> {
        self.parts(tree)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> std::result::Result<(), PyTraverseError> {
        self.nodes.iter().try_for_each(|node| match node {
            Node::Other(_, container) => visit.call(container),
            _ => Ok(()),
        })
    }
}

#[pyfunction]
pub fn flatten<'py>(tree: &Object<'py>, is_leaf: Option<&Object<'py>>) -> PyResult<(Vec<Object<'py>>, Structure)> {
    Structure::flatten(tree, &|node| is_leaf.map_or(Ok(false), |is_leaf| is_leaf.call1((node,))?.is_truthy()))
}

#[pyfunction]
pub fn map_leaves<'py>(
    function: &Object<'py>,
    tree: &Object<'py>,
    rest: &Bound<'py, PyTuple>,
    is_leaf: Option<&Object<'py>>,
) -> PyResult<Object<'py>> {
    let py = tree.py();
    let (mut leaves, structure) = flatten(tree, is_leaf)?;
    let rest = rest.iter().map(|other| structure.parts(&other)).collect::<PyResult<Vec<_>>>()?;
    for (index, leaf) in leaves.iter_mut().enumerate() {
        let arguments = (0..1 + rest.len()).map(|at| if at == 0 { &*leaf } else { &rest[at - 1][index] });
        *leaf = function.call1(PyTuple::new(py, arguments)?)?;
    }
    structure.build(py, leaves)
}
