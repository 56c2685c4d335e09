"""Flattening trees, and building them again."""

import dataclasses
import itertools
import types
from collections.abc import Callable, Iterable, Iterator

from sheaf._types import Leaf, Tree, TreeKey
from sheaf.errors import SheafError, SheafTypeError, SheafValueError
from sheaf.tree._nodes import deeper, kind_of, kind_of_class

Predicate = Callable[[Tree], object]
Filter = type | types.UnionType | tuple[type, ...] | Predicate


@dataclasses.dataclass(frozen=True, slots=True, repr=False)
class TreeDef:
    """The structure of a tree, without its leaves. The order of a dict's entries plays no part in equality.

    `flatten` and `partition` make it.

    Attributes:
        num_leaves: How many leaves the tree has.
    """

    # None for a leaf.
    _class: type | None = None
    _keys: tuple[TreeKey, ...] = ()
    _children: tuple["TreeDef", ...] = ()
    _extra: object = None
    _entry_order: tuple[TreeKey, ...] = dataclasses.field(default=(), compare=False)
    num_leaves: int = 1

    def unflatten(self, leaves: Iterable[object]) -> Tree:
        """The tree with other leaves.

        Args:
            leaves: `num_leaves` values, in the order of `flatten`.
        """
        if not isinstance(leaves, Iterable):
            raise SheafTypeError(f"expected a list of leaves, found {type(leaves).__name__}")
        leaves = list(leaves)
        if len(leaves) != self.num_leaves:
            raise SheafValueError(f"expected {self.num_leaves} leaves, found {len(leaves)}")
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[object]) -> Tree:
        if self._class is None:
            return next(leaves)
        children = {key: child._build(leaves) for key, child in zip(self._keys, self._children, strict=True)}
        if self._entry_order:
            children = {key: children[key] for key in self._entry_order}
        return kind_of_class(self._class).join(self._class, children, self._extra)

    def _paths(self, path: str = "") -> list[str]:
        if self._class is None:
            return [path]
        kind = kind_of_class(self._class)
        entries = zip(self._keys, self._children, strict=True)
        return [below for key, child in entries for below in child._paths(path + kind.step(key))]

    def _names(self) -> list[list[str]]:
        """Each leaf's path as the names of a column."""
        if self._class is None:
            return [[]]
        entries = zip(self._keys, self._children, strict=True)
        return [[str(key), *below] for key, child in entries for below in child._names()]

    def _parts_of(self, tree: object) -> list[object]:
        """What `tree` has in the place of each leaf, which may be a whole subtree."""
        found: list[object] = []
        self._collect(tree, "", found)
        return found

    def _collect(self, node: object, path: str, found: list[object]) -> None:
        if self._class is None:
            found.append(node)
            return
        kind = kind_of_class(self._class)
        parts = kind.split(node) if type(node) is self._class else None
        if parts is None or (tuple(parts.keys), parts.extra) != (self._keys, self._extra):
            theirs = structure(node, None, [])
            raise SheafValueError(f"the trees differ at {path or 'the root'}: expected {self}, found {theirs}")
        for key, child, below in zip(self._keys, self._children, parts.children, strict=True):
            child._collect(below, path + kind.step(key), found)

    def __str__(self) -> str:
        if self._class is None:
            return "*"
        if self._class is type(None):
            return "None"
        by_position = kind_of_class(self._class).access == "index"
        entries = zip(self._keys, self._children, strict=True)
        items = [str(child) if by_position else f"{key!r}: {child}" for key, child in entries]
        extra = [] if self._extra is None else [repr(self._extra)]
        return f"{self._class.__name__}({', '.join(items + extra)})"

    def __repr__(self) -> str:
        return f"TreeDef({self})"


_LEAF = TreeDef()


def as_predicate(test: Filter, name: str) -> Predicate:
    if isinstance(test, type | types.UnionType | tuple):
        return lambda node: isinstance(node, test)
    if not callable(test):
        raise SheafTypeError(f"{name} must be a type or a function, found {type(test).__name__}")
    return test


def structure(node: object, is_leaf: Predicate | None, leaves: list[Leaf], depth: int = 0) -> TreeDef:
    """The structure of `node`, whose leaves are added to `leaves`."""
    kind = kind_of(node)
    if kind is None or (is_leaf is not None and is_leaf(node)):
        leaves.append(node)
        return _LEAF
    keys, nodes, extra = kind.split(node)
    before = len(leaves)
    children = tuple([structure(child, is_leaf, leaves, deeper(depth)) for child in nodes])
    order = tuple(kind.entry_order(node)) if kind.entry_order else ()
    return TreeDef(type(node), tuple(keys), children, extra, order, len(leaves) - before)


def flatten(tree: object, is_leaf: Filter | None = None) -> tuple[list[Leaf], TreeDef]:
    """The leaves and the structure.

    Dicts and namespaces give their leaves in sorted key order, and other nodes by position.

    Args:
        tree: Nested containers of anything.
        is_leaf: A type or a predicate. The nodes that it accepts are not entered.

    Examples:
        >>> leaves, treedef = sheaf.tree.flatten({"b": 1, "a": (2, 3)})
        >>> leaves, treedef.unflatten("xyz")
        ([2, 3, 1], {'b': 'z', 'a': ('x', 'y')})
    """
    found: list[Leaf] = []
    return found, structure(tree, None if is_leaf is None else as_predicate(is_leaf, "is_leaf"), found)


def check_treedef(treedef: TreeDef) -> TreeDef:
    if not isinstance(treedef, TreeDef):
        raise SheafTypeError(f"expected a TreeDef from flatten or partition, found {type(treedef).__name__}")
    return treedef


def unflatten(treedef: TreeDef, leaves: Iterable[object]) -> Tree:
    """The reverse of `flatten`.

    Args:
        treedef: The structure.
        leaves: A value for each of its leaves, in the order of `flatten`.
    """
    return check_treedef(treedef).unflatten(leaves)


def leaves(tree: object, is_leaf: Filter | None = None) -> list[Leaf]:
    """The leaves, in the order of `flatten`.

    Args:
        tree: Nested containers of anything.
        is_leaf: A type or a predicate. The nodes that it accepts are not entered.
    """
    return flatten(tree, is_leaf)[0]


def leaves_with_paths(tree: object, is_leaf: Filter | None = None) -> list[tuple[str, Leaf]]:
    """The leaves, each after a path such as `.c[0]['key']`.

    Args:
        tree: Nested containers of anything.
        is_leaf: A type or a predicate. The nodes that it accepts are not entered.
    """
    found, treedef = flatten(tree, is_leaf)
    return list(zip(treedef._paths(), found, strict=True))


def map_leaves(f: Callable[..., object], tree: object, *rest: object, is_leaf: Filter | None = None) -> Tree:
    """A new tree with `f` of each leaf and of what each of `rest` has in its place.

    Args:
        f: Takes a leaf, and one more argument for each of `rest`.
        tree: Nested containers of anything.
        *rest: Trees of the same structure, down to the leaves of `tree`.
        is_leaf: A type or a predicate. The nodes that it accepts are not entered.

    Examples:
        >>> sheaf.tree.map(lambda a, b: a + b, {"x": [1, 2]}, {"x": [10, 20]})
        {'x': [11, 22]}
    """
    if not callable(f):
        raise SheafTypeError(f"expected a function, found {type(f).__name__}")
    found, treedef = flatten(tree, is_leaf)
    others = [treedef._parts_of(other) for other in rest]
    return treedef.unflatten([f(*arguments) for arguments in zip(found, *others, strict=True)])


def map_naming_paths(f: Callable[..., object], tree: object, *rest: object) -> Tree:
    """As `map_leaves`, for a function of sheaf's own, whose errors then begin with the leaf's path."""
    places = itertools.count()

    def named(*arguments: object) -> object:
        place = next(places)
        try:
            return f(*arguments)
        except SheafError as error:
            path = leaves_with_paths(tree)[place][0]
            raise type(error)(f"{path}: {error}" if path else str(error)) from None

    return map_leaves(named, tree, *rest)
