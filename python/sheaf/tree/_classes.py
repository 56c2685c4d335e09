"""Node classes in addition to Python's built-in containers."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Unpack

import numpy as np

from sheaf._frameworks import is_array
from sheaf._types import Tree
from sheaf.errors import SheafTypeError
from sheaf.tree._nodes import Kind, Parts, add_kind, sorted_parts, with_attributes
from sheaf.tree._text import ReprOptions, bracket, tree_repr
from sheaf.tree._walk import flatten

_NAMESPACE = Kind(lambda node: sorted_parts(vars(node)), with_attributes, "attribute", vars)
_STATIC = Kind(lambda node: Parts((), (), node), lambda _, __, node: node, "index")


def _equal_trees(a: object, b: object) -> bool:
    ours, our_structure = flatten(a)
    theirs, their_structure = flatten(b)
    return our_structure == their_structure and all(
        x is y or (np.array_equal(x, y) if is_array(x) or is_array(y) else x == y)
        for x, y in zip(ours, theirs, strict=True)
    )


class Namespace:
    """A node whose children are its attributes. Its subclasses are nodes too.

    Namespaces compare by content. They are mutable, so they hash by identity.

    Args:
        **attributes: The children.
    """

    def __init__(self, /, **attributes: object) -> None:
        vars(self).update(attributes)

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        add_kind(cls, _NAMESPACE)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Tree: ...
        def __setattr__(self, name: str, value: object) -> None: ...

    def __eq__(self, other: object) -> bool:
        return _equal_trees(self, other) if type(other) is type(self) else NotImplemented

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return tree_repr(self)

    def tree_repr(self, **options: Unpack[ReprOptions]) -> str:
        """Returns the text that `sheaf.tree.repr` prints.

        Args:
            **options: The options of `sheaf.tree.repr`.
        """
        lines = [f"{name} = {tree_repr(value, **options)}" for name, value in sorted(vars(self).items())]
        return bracket(f"{type(self).__name__}(", lines, ")", one_per_line=bool(lines))


class Partial(Namespace):
    """`functools.partial` as a node, whose children are `func`, `args` and `kwds`.

    Args:
        func: The function.
        *args: The leading positional arguments.
        **kwds: Keyword arguments, which a call can override.
    """

    def __init__(self, func: Callable[..., object], /, *args: object, **kwds: object) -> None:
        if not callable(func):
            raise SheafTypeError(f"expected a function, found {type(func).__name__}")
        super().__init__(func=func, args=args, kwds=kwds)

    def __call__(self, /, *args: object, **kwds: object) -> Tree:
        """Calls `func` with the stored arguments followed by these."""
        return self.func(*self.args, *args, **(self.kwds | kwds))


class Static:
    """A node with no leaves, whose `value` is part of the tree's structure.

    It warns about a value that would always miss in a cache keyed by structure, such as that of `jax.jit`.

    Args:
        value: Anything hashable.
    """

    def __init__(self, value: object) -> None:
        self.value: Tree = value
        name = getattr(value, "__qualname__", "") if callable(value) else ""
        if "<lambda>" in name or "<locals>" in name:
            warnings.warn(f"the local function {name} is static: each one made is a new structure", stacklevel=2)
        try:
            hash(value)
        except TypeError:
            warnings.warn(f"an unhashable {type(value).__name__} is static: its tree cannot be cached", stacklevel=2)

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        add_kind(cls, _STATIC)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Static):
            return NotImplemented
        # 1, 1.0 and True are equal, but compile differently.
        same_types = type(self) is type(other) and type(self.value) is type(other.value)
        return same_types and _equal_trees(self.value, other.value)

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        return tree_repr(self)

    def tree_repr(self, **options: Unpack[ReprOptions]) -> str:
        """Returns the text that `sheaf.tree.repr` prints.

        Args:
            **options: The options of `sheaf.tree.repr`.
        """
        return f"{type(self).__name__}({tree_repr(self.value, **options)})"


add_kind(Namespace, _NAMESPACE)
add_kind(Static, _STATIC)
