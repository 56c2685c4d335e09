//! `sheaf.Buffer`.

use std::sync::RwLock;

use arrow_array::{RecordBatch, RecordBatchIterator};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyFloat, PyInt, PyList, PyString, PyTuple, PyType};
use sheaf::tree::Tree;
use sheaf::{ForkGuard, MinibatchOrder, Tensor};

use super::keyed_tree::KeyedTree;
use crate::Object;
use crate::arguments::{Argument, to_path};
use crate::arrays::{Target, is_array, parse_index, plain_view, to_tensor};
use crate::capsules::export_stream;
use crate::error::{Result, bail};
use crate::spec::specs_from_python;
use crate::tree::{at_path, read_tree, write_tree};

/// A copy of a nested dict of arrays, which is read and written with NumPy indexing.
///
/// `buffer[index]` returns new arrays. `buffer[index] = tree` writes in place to the given keys, all or nothing.
/// `buffer["value"]` is a read-only copy of one array, and `buffer["value"] = array` overwrites that array.
#[pyclass(frozen, module = "sheaf")]
pub struct Buffer {
    core: RwLock<sheaf::Buffer>,
    tree: KeyedTree,
}

/// Larger writes release the GIL.
const MAX_QUICK_BYTES: usize = 64 << 10;

#[pymethods]
impl Buffer {
    #[new]
    fn new(tree: &Object<'_>) -> Result<Self> {
        let tensors = read_arrays(tree, |_| false)?;
        Self::of(tree.py(), tree.py().detach(|| sheaf::Buffer::new(&tensors))?)
    }

    /// Creates `capacity` rows of zeros for each spec. A tuple such as `(steps, envs)` creates several leading axes.
    #[staticmethod]
    fn zeros(specs: &Object<'_>, capacity: &Object<'_>) -> Result<Self> {
        let argument = Argument::new("capacity", capacity);
        let axes = match capacity.is_instance_of::<PyTuple>() || capacity.is_instance_of::<PyList>() {
            true => argument.items("integers")?.iter().map(Argument::size).collect::<Result<_>>()?,
            false => vec![argument.size()?],
        };
        Self::of(specs.py(), sheaf::Buffer::zeros_with_axes(&specs_from_python(specs)?, &axes)?)
    }

    /// The total size of the arrays in bytes.
    #[getter]
    fn nbytes(&self, py: Python<'_>) -> usize {
        self.read(py, sheaf::Buffer::byte_size)
    }

    /// The length of the longest first axis among the arrays.
    #[getter]
    fn capacity(&self, py: Python<'_>) -> Result<usize> {
        Ok(self.read(py, sheaf::Buffer::capacity)?)
    }

    fn __len__(&self, py: Python<'_>) -> Result<usize> {
        self.capacity(py)
    }

    fn __getitem__<'py>(&self, index: &Object<'py>) -> Result<Object<'py>> {
        let py = index.py();
        if !index.is_instance_of::<PyString>() {
            let items = parse_index(index)?;
            let leaves = into_leaves(self.read(py, |buffer| buffer.getitem(&items))?);
            return self.tree.write(py, &Target::NUMPY, leaves);
        }
        let path = to_path(index)?;
        let arrays = deliver(py, &Target::NUMPY, self.read(py, |buffer| buffer.column(path))?)?;
        // Otherwise `buffer["value"][step] = 1` would write to the copy and be silently lost.
        for array in arrays.leaves() {
            array.getattr("flags")?.setattr("writeable", false)?;
        }
        write_tree(py, &arrays)
    }

    fn __setitem__(&self, index: &Object<'_>, values: &Object<'_>) -> Result<()> {
        if self.try_set_row(index, values).is_some() {
            return Ok(());
        }
        let is_number = |leaf: &Object<'_>| leaf.is_instance_of::<PyInt>() || leaf.is_instance_of::<PyFloat>();
        let values = read_arrays(values, is_number)?;
        if index.is_instance_of::<PyString>() {
            let path = to_path(index)?;
            return Ok(self.write(index.py(), |buffer| buffer.set_column(path, &values))?);
        }
        let items = parse_index(index)?;
        Ok(self.write(index.py(), |buffer| buffer.setitem(&items, &values))?)
    }

    /// Flattens the first `axes` axes into rows, and yields each row once, in shuffled batches of `size`. The last
    /// batch may be smaller.
    ///
    /// A seed makes the order reproducible. Without one, each call uses a new order.
    #[pyo3(
        signature = (size, axes=None, seed=None, to=None, device=None),
        text_signature = "($self, size, axes=1, seed=None, to='numpy', device=None)"
    )]
    fn minibatches(
        this: &Bound<'_, Self>,
        size: &Object<'_>,
        axes: Option<&Object<'_>>,
        seed: Option<&Object<'_>>,
        to: Option<&Object<'_>>,
        device: Option<&Object<'_>>,
    ) -> Result<Minibatches> {
        let size = Argument::new("size", size).size()?;
        let axes = axes.map_or(Ok(1), |axes| Argument::new("axes", axes).size())?;
        let seed = seed.map(|seed| Argument::new("seed", seed).unsigned()).transpose()?;
        let to = to.map_or(Ok("numpy".into()), |to| Argument::new("to", to).text())?;
        let target = Target::new(this.py(), &to, device)?;
        let order = this.get().read(this.py(), |buffer| MinibatchOrder::new(buffer, size, axes, seed))?;
        Ok(Minibatches { buffer: this.clone().unbind(), order, target, yielded: 0 })
    }

    /// Exports a snapshot of the arrays, with their first axis as the rows.
    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        #[allow(unused_variables)] requested_schema: Option<&Object<'py>>,
    ) -> Result<Bound<'py, PyCapsule>> {
        let batch = self.read(py, |buffer| RecordBatch::try_from(buffer))?;
        let schema = batch.schema();
        export_stream(py, RecordBatchIterator::new([Ok(batch)], schema))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> Result<(Bound<'py, PyType>, (Object<'py>,))> {
        Ok((py.get_type::<Self>(), (self.__getitem__(&PyTuple::empty(py))?,)))
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        self.read(py, |buffer| format!("{buffer:?}"))
    }
}

impl Buffer {
    fn of(py: Python<'_>, core: sheaf::Buffer) -> Result<Self> {
        Ok(Self { tree: KeyedTree::new(py, core.leaf_indices())?, core: RwLock::new(core) })
    }

    /// Fast path for a rollout step: copies small arrays that need no cast directly to their row, or returns `None`.
    fn try_set_row(&self, index: &Object<'_>, values: &Object<'_>) -> Option<()> {
        let row = index.cast_exact::<PyInt>().ok()?.extract().ok()?;
        let arrays = self.tree.read_dicts(values)?;
        let mut views = Vec::with_capacity(arrays.len());
        for (index_of_leaf, array) in &arrays {
            // SAFETY: the GIL stays held, and no Python runs.
            views.push((
                *index_of_leaf,
                unsafe { plain_view(array) }.filter(|view| view.bytes.len() <= MAX_QUICK_BYTES)?,
            ));
        }
        let _no_fork = ForkGuard::enter();
        self.core.try_write().ok()?.try_set_row(row, &views).then_some(())
    }

    fn read<T: Send>(&self, py: Python<'_>, look: impl FnOnce(&sheaf::Buffer) -> T + Send) -> T {
        py.detach(|| {
            let _no_fork = ForkGuard::enter();
            look(&self.core.read().expect("nothing panics under this lock"))
        })
    }

    fn write<T: Send>(&self, py: Python<'_>, change: impl FnOnce(&mut sheaf::Buffer) -> T + Send) -> T {
        py.detach(|| {
            let _no_fork = ForkGuard::enter();
            change(&mut self.core.write().expect("nothing panics under this lock"))
        })
    }
}

/// One pass over a `Buffer`. Batches are read lazily, and `len` is their total number.
#[pyclass(module = "sheaf._native")]
pub struct Minibatches {
    buffer: Py<Buffer>,
    order: MinibatchOrder,
    target: Target,
    yielded: usize,
}

#[pymethods]
impl Minibatches {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __len__(&self) -> usize {
        self.order.count()
    }

    fn __next__<'py>(&mut self, py: Python<'py>) -> Result<Option<Object<'py>>> {
        let order = &self.order;
        let position = self.yielded;
        if position == order.count() {
            return Ok(None);
        }
        self.yielded += 1;
        let tensors = self.buffer.get().read(py, |buffer| order.read(buffer, position))?;
        self.buffer.get().tree.write(py, &self.target, tensors).map(Some)
    }
}

/// Takes the leaves out of the tree, so that they are unshared and can be delivered without a copy.
fn into_leaves(tree: Tree<Tensor>) -> Vec<Tensor> {
    tree.leaves().into_iter().cloned().collect()
}

fn deliver<'py>(py: Python<'py>, target: &Target, tensors: Tree<Tensor>) -> Result<Tree<Object<'py>>> {
    let structure = tensors.map(|_| ());
    let arrays = into_leaves(tensors).into_iter().map(|tensor| target.deliver(py, tensor));
    Ok(structure.unflatten(arrays.collect::<Result<Vec<_>>>()?)?)
}

/// Reads a tree whose leaves are arrays, or values that `is_allowed` accepts.
fn read_arrays(tree: &Object<'_>, is_allowed: impl Fn(&Object<'_>) -> bool) -> Result<Tree<Tensor>> {
    let read = |leaf: &Object<'_>| match is_allowed(leaf) || is_array(leaf)? {
        true => to_tensor(leaf),
        false => bail!(Type, "expected an array, found {}: numpy.asarray makes one", leaf.get_type().name()?),
    };
    read_tree(tree)?.try_map(|path, leaf| read(leaf).map_err(|failure| at_path(failure, path)))
}
