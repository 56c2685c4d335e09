"""Flattens and rebuilds trees."""

import itertools
import types
from collections.abc import Callable, Iterable, Iterator, Sequence

from sheaf import _native
from sheaf._types import Leaf, Tree, TreeKey
from sheaf.errors import SheafError, SheafTypeError, SheafValueError
from sheaf.tree._nodes import Container, kind_of_class

Predicate = Callable[[Tree], object]
Filter = type | types.UnionType | tuple[type, ...] | Predicate
#: A tree's nodes in pre-order, with None for a leaf.
Nodes = Sequence[Container | None]


class TreeDef:
    """The structure of a tree, without its leaves. Equality ignores the order of dict entries.

    `flatten` and `partition` return one.
    """

    __slots__ = ("_core",)
    _core: _native.Structure

    @property
    def num_leaves(self) -> int:
        """The number of leaves in the tree."""
        return self._core.num_leaves

    def unflatten(self, leaves: Iterable[object]) -> Tree:
        """Builds a tree with this structure from the given leaves.

        Args:
            leaves: `num_leaves` values, in the order of `flatten`.
        """
        if type(leaves) is list:
            return self._core.unflatten(leaves)
        if not isinstance(leaves, Iterable):
            raise SheafTypeError(f"expected a list of leaves, found {type(leaves).__name__}")
        return self._core.unflatten(list(leaves))

    def _paths(self) -> list[str]:
        return leaf_paths(self._core.containers())

    def _compared(self) -> tuple[object, ...]:
        return tuple(node and (node.cls, node.keys, node.extra) for node in self._core.containers())

    def __eq__(self, other: object) -> bool:
        return self._compared() == other._compared() if isinstance(other, TreeDef) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._compared())

    def __reduce__(self) -> tuple[object, ...]:
        return _from_nodes, (self._core.containers(),)

    def __str__(self) -> str:
        return _describe(iter(self._core.containers()))

    def __repr__(self) -> str:
        return f"TreeDef({self})"


def _from_nodes(nodes: Nodes) -> TreeDef:
    treedef = TreeDef()
    treedef._core = _native.Structure(nodes)
    return treedef


def _describe(nodes: Iterator[Container | None]) -> str:
    """Describes the subtree at the start of `nodes`."""
    node = next(nodes)
    if node is None:
        return "*"
    if node.cls is type(None):
        return "None"
    by_position = kind_of_class(node.cls).access == "index"
    items = [_describe(nodes) if by_position else f"{key!r}: {_describe(nodes)}" for key in node.keys]
    extra = [] if node.extra is None else [repr(node.extra)]
    return f"{node.cls.__name__}({', '.join(items + extra)})"


def _routes(nodes: Nodes) -> Iterator[tuple[tuple[type, TreeKey], ...]]:
    """Yields, for each node, the `(container class, key)` pairs that lead to it from the root."""
    waiting: list[tuple[tuple[type, TreeKey], ...]] = [()]
    for node in nodes:
        route = waiting.pop()
        yield route
        if node is not None:
            waiting.extend((*route, (node.cls, key)) for key in reversed(node.keys))


def _path(route: Iterable[tuple[type, TreeKey]]) -> str:
    return "".join([kind_of_class(cls).step(key) for cls, key in route])


def leaf_paths(nodes: Nodes) -> list[str]:
    return [_path(route) for node, route in zip(nodes, _routes(nodes), strict=True) if node is None]


def leaf_names(nodes: Nodes) -> list[list[str]]:
    """Returns each leaf's path as a list of column names."""
    return [[str(key) for _, key in route] for node, route in zip(nodes, _routes(nodes), strict=True) if node is None]


def dotted_paths(nodes: Nodes) -> list[str]:
    return [".".join(names) for names in leaf_names(nodes)]


def mismatch(nodes: Nodes, number: int, found: object) -> SheafValueError:
    """Returns the error for a tree that has `found` instead of node `number`. Raised by the native module."""
    path = _path(next(itertools.islice(_routes(nodes), number, None)))
    expected = _describe(iter(nodes[number:]))
    return SheafValueError(f"the trees differ at {path or 'the root'}: expected {expected}, found {flatten(found)[1]}")


def as_predicate(test: Filter, name: str) -> Predicate:
    if isinstance(test, type | types.UnionType | tuple):
        return lambda node: isinstance(node, test)
    if not callable(test):
        raise SheafTypeError(f"{name} must be a type or a function, found {type(test).__name__}")
    return test


def flatten(tree: object, is_leaf: Filter | None = None) -> tuple[list[Leaf], TreeDef]:
    """Returns the leaves and the structure of a tree.

    The leaves of dicts and namespaces are in sorted key order, and those of other nodes are in positional order.

    Args:
        tree: Any nested containers.
        is_leaf: A type or a predicate. Nodes that match it are treated as leaves.

    Examples:
        >>> leaves, treedef = sheaf.tree.flatten({"b": 1, "a": (2, 3)})
        >>> leaves, treedef.unflatten("xyz")
        ([2, 3, 1], {'b': 'z', 'a': ('x', 'y')})
    """
    treedef = TreeDef()
    found, treedef._core = _native.flatten(tree, None if is_leaf is None else as_predicate(is_leaf, "is_leaf"))
    return found, treedef


def check_treedef(treedef: TreeDef) -> TreeDef:
    if not isinstance(treedef, TreeDef):
        raise SheafTypeError(f"expected a TreeDef from flatten or partition, found {type(treedef).__name__}")
    return treedef


def unflatten(treedef: TreeDef, leaves: Iterable[object]) -> Tree:
    """The inverse of `flatten`.

    Args:
        treedef: The structure.
        leaves: One value for each leaf, in the order of `flatten`.
    """
    return check_treedef(treedef).unflatten(leaves)


def leaves(tree: object, is_leaf: Filter | None = None) -> list[Leaf]:
    """Returns the leaves, in the order of `flatten`.

    Args:
        tree: Any nested containers.
        is_leaf: A type or a predicate. Nodes that match it are treated as leaves.
    """
    return flatten(tree, is_leaf)[0]


def leaves_with_paths(tree: object, is_leaf: Filter | None = None) -> list[tuple[str, Leaf]]:
    """Returns a `(path, leaf)` pair for each leaf, with paths such as `.c[0]['key']`.

    Args:
        tree: Any nested containers.
        is_leaf: A type or a predicate. Nodes that match it are treated as leaves.
    """
    found, treedef = flatten(tree, is_leaf)
    return list(zip(treedef._paths(), found, strict=True))


def map_leaves(f: Callable[..., object], tree: object, *rest: object, is_leaf: Filter | None = None) -> Tree:
    """Returns a new tree with `f` applied to each leaf, and to the corresponding values in each of `rest`.

    Args:
        f: Takes a leaf, and one more argument for each of `rest`.
        tree: Any nested containers.
        *rest: Trees of the same structure, down to the leaves of `tree`.
        is_leaf: A type or a predicate. Nodes that match it are treated as leaves.

    Examples:
        >>> sheaf.tree.map(lambda a, b: a + b, {"x": [1, 2]}, {"x": [10, 20]})
        {'x': [11, 22]}
    """
    if not callable(f):
        raise SheafTypeError(f"expected a function, found {type(f).__name__}")
    return _native.map_leaves(f, tree, rest, None if is_leaf is None else as_predicate(is_leaf, "is_leaf"))


def at_leaf(error: SheafError, tree: object, position: int) -> SheafError:
    """Returns the error with the path of the leaf at `position` prefixed to its message."""
    path = flatten(tree)[1]._paths()[position]
    return type(error)(f"{path}: {error}" if path else str(error))
