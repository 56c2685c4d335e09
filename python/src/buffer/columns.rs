//! `sheaf.Buffer`.

use std::sync::RwLock;

use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyType};
use sheaf::Tensor;
use sheaf::tree::Tree;

use crate::arrays::{Target, into_leaves, is_array, parse_index, to_tensor};
use crate::error::{Result, bail};
use crate::loader::Argument;
use crate::spec::specs_from_python;
use crate::tree::{at_path, read_tree, write_tree};

type Object<'py> = Bound<'py, PyAny>;

/// A copy of a nested dict of arrays, which is read and written by NumPy's indexing.
///
/// `buffer[index]` gives new arrays. `buffer[index] = tree` writes in place to the keys given, all or nothing.
#[pyclass(frozen, module = "sheaf")]
pub struct Buffer(RwLock<sheaf::Buffer>);

#[pymethods]
impl Buffer {
    #[new]
    fn new(tree: &Object<'_>) -> Result<Self> {
        let tensors = read_arrays(tree)?;
        Ok(Self(RwLock::new(tree.py().detach(|| sheaf::Buffer::new(&tensors))?)))
    }

    /// `capacity` rows of zeros for each spec.
    #[staticmethod]
    fn zeros(specs: &Object<'_>, capacity: &Object<'_>) -> Result<Self> {
        Ok(Self(RwLock::new(sheaf::Buffer::zeros(
            &specs_from_python(specs)?,
            Argument::new("capacity", capacity).size()?,
        )?)))
    }

    /// The longest first axis among its arrays.
    #[getter]
    fn capacity(&self, py: Python<'_>) -> Result<usize> {
        Ok(self.read(py, sheaf::Buffer::capacity)?)
    }

    fn __len__(&self, py: Python<'_>) -> Result<usize> {
        self.capacity(py)
    }

    fn __getitem__<'py>(&self, index: &Object<'py>) -> Result<Object<'py>> {
        let (py, items) = (index.py(), parse_index(index)?);
        let tensors = self.read(py, |buffer| buffer.getitem(&items))?;
        let structure = tensors.map(|_| ());
        let arrays = into_leaves(tensors).into_iter().map(|tensor| Target::NUMPY.deliver(py, tensor));
        write_tree(py, &structure.unflatten(arrays.collect::<Result<Vec<_>>>()?)?)
    }

    fn __setitem__(&self, index: &Object<'_>, values: &Object<'_>) -> Result<()> {
        let (items, values) = (parse_index(index)?, read_arrays(values)?);
        Ok(index.py().detach(|| self.0.write().expect("nothing panics under this lock").setitem(&items, &values))?)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> Result<(Bound<'py, PyType>, (Object<'py>,))> {
        Ok((py.get_type::<Self>(), (self.__getitem__(&PyTuple::empty(py))?,)))
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        self.read(py, |buffer| format!("{buffer:?}"))
    }
}

impl Buffer {
    fn read<T: Send>(&self, py: Python<'_>, look: impl FnOnce(&sheaf::Buffer) -> T + Send) -> T {
        py.detach(|| look(&self.0.read().expect("nothing panics under this lock")))
    }
}

fn read_arrays(tree: &Object<'_>) -> Result<Tree<Tensor>> {
    let read = |leaf: &Object<'_>| match is_array(leaf)? {
        true => to_tensor(leaf),
        false => bail!(Type, "expected an array, found {}: numpy.asarray makes one", leaf.get_type().name()?),
    };
    read_tree(tree)?.try_map(|path, leaf| read(leaf).map_err(|failure| at_path(failure, path)))
}
