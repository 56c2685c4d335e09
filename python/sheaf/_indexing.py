"""NumPy's indexing, for an array or for every array of a tree."""

from numpy.typing import ArrayLike

from sheaf import _native
from sheaf._types import Array, Index, Tree


def getitem(x: object, index: Index) -> Tree:
    """A new array with what `x[index]` is in NumPy. For a tree of arrays, the same tree of such arrays.

    Args:
        x: An array of NumPy, PyTorch or JAX, or a tree of them. Each result is of its input's kind.
        index: Any of NumPy's indices, which `numpy.s_[1:, ::2]` writes in the usual notation.

    Examples:
        >>> sheaf.getitem({"x": np.array([5, 6, 7]), "y": np.array([1, 0, 1])}, [2, 0])
        {'x': array([7, 5]), 'y': array([1, 1])}
    """
    return _native.getitem(x, index)


def setitem(x: object, index: Index, value: object) -> Tree:
    """A copy of `x` after NumPy's `x[index] = value`. A value that `x`'s dtype cannot hold is an error.

    Args:
        x: An array of NumPy, PyTorch or JAX, or a tree of them.
        index: Any of NumPy's indices.
        value: One array or number for all the leaves, or a tree of the same structure as `x`.
    """
    return _native.setitem(x, index, value)


def cond_take(x: object, mask: ArrayLike) -> tuple[Tree, Array]:
    """The elements of `x` where a bool mask of its shape is true, and their flat positions as int64.

    Args:
        x: An array of NumPy, PyTorch or JAX, or a tree of them.
        mask: True at the elements to take.
    """
    return _native.cond_take(x, mask)
