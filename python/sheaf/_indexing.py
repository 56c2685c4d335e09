"""NumPy's indexing, for an array or for every array of a tree."""

from typing import Any

from sheaf import _native, tree
from sheaf._frameworks import is_array


def _is_array_like(value: Any) -> bool:
    """A list of numbers, nested or not, is an array and not a tree."""
    for _ in range(64):
        if not (isinstance(value, list) and value):
            break
        value = value[0]
    return isinstance(value, int | float | list)


def _flatten(x: Any) -> tuple[list[tuple[str, Any]], Any]:
    """The arrays, each after its path, and a function that puts others in their places."""
    if is_array(x):
        return [("", x)], lambda arrays: arrays[0]
    return tree.leaves_with_paths(x, _is_array_like), tree.flatten(x, _is_array_like)[1].unflatten


def getitem(x: Any, index: Any) -> Any:
    """A new array with what `x[index]` is in NumPy. For a tree of arrays, the same tree of such arrays."""
    arrays, rebuild = _flatten(x)
    return rebuild(_native.getitem(arrays, index))


def setitem(x: Any, index: Any, value: Any) -> Any:
    """A copy of `x` after NumPy's `x[index] = value`. A value that `x`'s dtype cannot hold is an error.

    For a tree, `value` is a tree of the same structure, or one array or number for all the leaves.
    """
    arrays, rebuild = _flatten(x)
    if is_array(x) or is_array(value) or _is_array_like(value):
        values = [value] * len(arrays)
    else:
        values = []
        tree.map(lambda _, part: values.append(part), x, value, is_leaf=_is_array_like)
    return rebuild(_native.setitem(arrays, index, values))


def cond_take(x: Any, mask: Any) -> tuple[Any, Any]:
    """The elements of `x` where a bool mask of its shape is true, and their flat positions as int64."""
    arrays, rebuild = _flatten(x)
    values, indices = _native.cond_take(arrays, mask)
    return rebuild(values), indices
