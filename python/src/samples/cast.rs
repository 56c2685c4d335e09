//! `sheaf.cast`. The module `sheaf._casting` resolves per-array dtypes, and does casts within PyTorch.

use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyString;
use sheaf::DType;

use crate::Object;
use crate::arrays::{Target, frameworks, plain_dtype, to_tensor};
use crate::error::Result;
use crate::tree::Structure;
use crate::waiting::detach_if_large;

#[pyfunction]
pub fn cast_tree<'py>(tree: &Object<'py>, dtypes: &Object<'py>, to: &str, device: &Object<'py>) -> Result<Object<'py>> {
    static HELPERS: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    let py = tree.py();
    let helpers = HELPERS.get_or_try_init(py, || py.import("sheaf._casting").map(Bound::unbind))?.bind(py);
    let (mut leaves, structure) = Structure::flatten(tree, &|_| Ok(false))?;
    let mut positions = Vec::with_capacity(leaves.len());
    for (position, leaf) in leaves.iter().enumerate() {
        if is_plain(leaf) || frameworks(py)?.call_method1(intern!(py, "holds_numbers"), (leaf,))?.is_truthy()? {
            positions.push(position);
        }
    }
    let target = Target::new(py, to, Some(device))?;
    let common = dtypes.cast::<PyString>().ok().and_then(|name| name.to_str().ok()?.parse::<DType>().ok());
    let chosen: Vec<Option<String>> = match common {
        None if !dtypes.is_none() => {
            helpers.call_method1(intern!(py, "choose_dtypes"), (tree, &leaves, &positions, dtypes))?.extract()?
        }
        _ => Vec::new(),
    };
    for (number, position) in positions.into_iter().enumerate() {
        let leaf = &leaves[position];
        let name = chosen.get(number).map_or(common.map(DType::name), Option::as_deref);
        if to == "torch" && !is_plain(leaf) {
            let moved = helpers.call_method1(intern!(py, "cast_in_torch"), (leaf, name, device))?;
            if !moved.is_none() {
                leaves[position] = moved;
                continue;
            }
        }
        let convert = || {
            let tensor = to_tensor(leaf)?;
            let dtype = common.map_or_else(|| name.map_or(Ok(tensor.dtype()), str::parse), Ok)?;
            target.deliver(py, detach_if_large(py, tensor.buffer().len(), || tensor.converted(dtype))?)
        };
        leaves[position] = convert().map_err(|failure| structure.at_leaf_column(py, position, failure))?;
    }
    Ok(structure.build(py, leaves)?)
}

fn is_plain(leaf: &Object<'_>) -> bool {
    leaf.cast_exact::<PyUntypedArray>().is_ok_and(|array| plain_dtype(&array.dtype()).is_some())
}
