"""Operations that recurse only into dicts, and treat any other value as a leaf."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from sheaf._types import Tree, TreeKey
from sheaf.errors import SheafKeyError, SheafTypeError
from sheaf.tree._nodes import deeper

Key = TypeVar("Key")
NewKey = TypeVar("NewKey")
KeyPath = tuple[TreeKey, ...]


def _check_dicts(dicts: Sequence[object]) -> None:
    for value in dicts:
        if not isinstance(value, Mapping):
            raise SheafTypeError(f"expected a dict, found {type(value).__name__}")


def merge(base: Mapping[Key, object], update: Mapping[NewKey, object]) -> dict[Key | NewKey, Tree]:
    """Merges nested dicts recursively. Any non-dict value in `update` replaces the old value.

    Existing keys keep their order, and new keys come after them. Every dict in the result is a new object.

    Args:
        base: The old values.
        update: The new values.

    Examples:
        >>> sheaf.tree.merge({"adam": {"rate": 0.1, "decay": 0}}, {"adam": {"rate": 0.01}})
        {'adam': {'rate': 0.01, 'decay': 0}}
    """
    _check_dicts([base, update])
    return _merge(base, update, 0)


def _merge(base: Mapping[TreeKey, Tree], update: Mapping[TreeKey, Tree], depth: int) -> dict[TreeKey, Tree]:
    merged = {**base, **update}
    below = deeper(depth)
    for key, value in merged.items():
        if isinstance(value, Mapping):
            old = base[key] if key in base and key in update else None
            merged[key] = _merge(old if isinstance(old, Mapping) else {}, value, below)
    return merged


def zip_dicts(*dicts: Mapping[TreeKey, object]) -> Iterator[tuple[KeyPath, tuple[Tree, ...]]]:
    """Yields `(path, values)` for each non-dict value of the first dict, in insertion order.

    The path is a tuple of keys. A key that is missing from another dict is an error; extra keys are ignored.

    Args:
        *dicts: Nested dicts. `values` has one value from each.
    """
    _check_dicts(dicts)
    return _zip(dicts, ()) if dicts else iter(())


def _zip(dicts: Sequence[Tree], path: KeyPath) -> Iterator[tuple[KeyPath, tuple[Tree, ...]]]:
    deeper(len(path))
    for key in dicts[0]:
        below = (*path, key)
        for which, other in enumerate(dicts):
            if not isinstance(other, Mapping) or key not in other:
                raise SheafKeyError(f"dict {which} has no {''.join(f'[{step!r}]' for step in below)}")
        values = tuple(other[key] for other in dicts)
        if isinstance(values[0], Mapping):
            yield from _zip(values, below)
        else:
            yield below, values
