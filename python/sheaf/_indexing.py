"""NumPy's indexing, for an array or for every array of a tree."""

from collections.abc import Callable

from numpy.typing import ArrayLike

from sheaf import _native, tree
from sheaf._arguments import MAX_DEPTH
from sheaf._frameworks import is_array
from sheaf._types import Array, Index, Tree


def _is_array_like(value: object) -> bool:
    """A list of numbers, nested or not, is an array and not a tree."""
    for _ in range(MAX_DEPTH):
        if not (isinstance(value, list) and value):
            break
        value = value[0]
    return isinstance(value, int | float | list)


def _flatten(x: object) -> tuple[list[tuple[str, Array]], Callable[[list[Array]], Tree]]:
    """The arrays, each after its path, and a function that puts others in their places."""
    if is_array(x):
        return [("", x)], lambda arrays: arrays[0]
    return tree.leaves_with_paths(x, _is_array_like), tree.flatten(x, _is_array_like)[1].unflatten


def getitem(x: object, index: Index) -> Tree:
    """A new array with what `x[index]` is in NumPy. For a tree of arrays, the same tree of such arrays.

    Args:
        x: An array of NumPy, PyTorch or JAX, or a tree of them. Each result is of its input's kind.
        index: Any of NumPy's indices, which `numpy.s_[1:, ::2]` writes in the usual notation.

    Examples:
        >>> sheaf.getitem({"x": np.array([5, 6, 7]), "y": np.array([1, 0, 1])}, [2, 0])
        {'x': array([7, 5]), 'y': array([1, 1])}
    """
    arrays, rebuild = _flatten(x)
    return rebuild(_native.getitem(arrays, index))


def setitem(x: object, index: Index, value: object) -> Tree:
    """A copy of `x` after NumPy's `x[index] = value`. A value that `x`'s dtype cannot hold is an error.

    Args:
        x: An array of NumPy, PyTorch or JAX, or a tree of them.
        index: Any of NumPy's indices.
        value: One array or number for all the leaves, or a tree of the same structure as `x`.
    """
    arrays, rebuild = _flatten(x)
    if is_array(x) or is_array(value) or _is_array_like(value):
        values = [value] * len(arrays)
    else:
        values = tree.flatten(x, _is_array_like)[1]._parts_of(value)
    return rebuild(_native.setitem(arrays, index, values))


def cond_take(x: object, mask: ArrayLike) -> tuple[Tree, Array]:
    """The elements of `x` where a bool mask of its shape is true, and their flat positions as int64.

    Args:
        x: An array of NumPy, PyTorch or JAX, or a tree of them.
        mask: True at the elements to take.
    """
    arrays, rebuild = _flatten(x)
    values, indices = _native.cond_take(arrays, mask)
    return rebuild(values), indices
