"""NumPy-style indexing of an array, or of every array in a tree."""

from numpy.typing import ArrayLike

from sheaf import _native
from sheaf._types import Array, Index, Tree


def getitem(x: object, index: Index) -> Tree:
    """Returns `x[index]` as a new array, with NumPy's semantics. For a tree, indexes every array in it.

    Args:
        x: A NumPy, PyTorch or JAX array, or a tree of them. Each result is in the same framework as its input.
        index: Any NumPy index. Use `numpy.s_[1:, ::2]` to write one in slice syntax.

    Examples:
        >>> sheaf.getitem({"x": np.array([5, 6, 7]), "y": np.array([1, 0, 1])}, [2, 0])
        {'x': array([7, 5]), 'y': array([1, 1])}
    """
    return _native.getitem(x, index)


def setitem(x: object, index: Index, value: object) -> Tree:
    """Returns a copy of `x` with `x[index] = value` applied. A value that does not fit the dtype is an error.

    Args:
        x: A NumPy, PyTorch or JAX array, or a tree of them.
        index: Any NumPy index.
        value: One array or number for all the leaves, or a tree of the same structure as `x`.
    """
    return _native.setitem(x, index, value)


def cond_take(x: object, mask: ArrayLike) -> tuple[Tree, Array]:
    """Returns the elements of `x` where `mask` is true, and their flat indices as int64.

    Args:
        x: A NumPy, PyTorch or JAX array, or a tree of them.
        mask: A boolean array with the shape of `x`.
    """
    return _native.cond_take(x, mask)
