"""NumPy's indexing, for an array or for every array of a tree."""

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


def _flatten(x: object) -> tuple[list[tuple[str, Array]], tree.TreeDef]:
    """The arrays, each after its path, and the structure around them."""
    arrays, treedef = tree.flatten(x, _is_array_like)
    return list(zip(treedef._paths(), arrays, strict=True)), treedef


def getitem(x: object, index: Index) -> Tree:
    """A new array with what `x[index]` is in NumPy. For a tree of arrays, the same tree of such arrays.

    Args:
        x: An array of NumPy, PyTorch or JAX, or a tree of them. Each result is of its input's kind.
        index: Any of NumPy's indices, which `numpy.s_[1:, ::2]` writes in the usual notation.

    Examples:
        >>> sheaf.getitem({"x": np.array([5, 6, 7]), "y": np.array([1, 0, 1])}, [2, 0])
        {'x': array([7, 5]), 'y': array([1, 1])}
    """
    arrays, treedef = _flatten(x)
    return treedef.unflatten(_native.getitem(arrays, index))


def setitem(x: object, index: Index, value: object) -> Tree:
    """A copy of `x` after NumPy's `x[index] = value`. A value that `x`'s dtype cannot hold is an error.

    Args:
        x: An array of NumPy, PyTorch or JAX, or a tree of them.
        index: Any of NumPy's indices.
        value: One array or number for all the leaves, or a tree of the same structure as `x`.
    """
    arrays, treedef = _flatten(x)
    if is_array(x) or is_array(value) or _is_array_like(value):
        values = [value] * len(arrays)
    else:
        values = treedef._parts_of(value)
    return treedef.unflatten(_native.setitem(arrays, index, values))


def cond_take(x: object, mask: ArrayLike) -> tuple[Tree, Array]:
    """The elements of `x` where a bool mask of its shape is true, and their flat positions as int64.

    Args:
        x: An array of NumPy, PyTorch or JAX, or a tree of them.
        mask: True at the elements to take.
    """
    arrays, treedef = _flatten(x)
    values, indices = _native.cond_take(arrays, mask)
    return treedef.unflatten(values), indices
