"""How each kind of node is flattened and rebuilt."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeVar

from sheaf._arguments import MAX_DEPTH
from sheaf._types import Tree, TreeKey
from sheaf.errors import SheafTypeError, SheafValueError

Node = TypeVar("Node")
Extra = TypeVar("Extra")


class Parts(NamedTuple):
    """A node's keys and children in leaf order, and any extra data needed to rebuild it."""

    keys: Sequence[TreeKey]
    children: Sequence[Tree]
    extra: object = None


class Kind(NamedTuple):
    split: Callable[[Tree], Parts]
    # Takes the node's class, the children by key, and `Parts.extra`.
    join: Callable[[type[Tree], dict[TreeKey, Tree], Tree], Tree]
    access: Literal["index", "key", "attribute"]
    # The keys in insertion order, if that differs from the leaf order.
    entry_order: Callable[[Tree], Iterable[TreeKey]] | None = None

    def step(self, key: TreeKey) -> str:
        return f".{key}" if self.access == "attribute" else f"[{key!r}]"


def sorted_parts(entries: Mapping[TreeKey, Tree], extra: object = None) -> Parts:
    try:
        keys = sorted(entries)
    except TypeError:
        try:
            keys = sorted(entries, key=lambda key: (type(key).__name__, key))
        except TypeError as error:
            raise SheafTypeError(f"the keys of a dict in a tree must be sortable: {error}") from error
    return Parts(keys, [entries[key] for key in keys], extra)


def with_attributes(cls: type, attributes: dict[str, Tree], _extra: None) -> Tree:
    """Skips `__init__`, whose validation may reject mapped leaves."""
    node: Tree = object.__new__(cls)
    for name, value in attributes.items():
        object.__setattr__(node, name, value)
    return node


_SEQUENCE = Kind(lambda node: Parts(range(len(node)), node), lambda cls, items, _: cls(items.values()), "index")
_NAMED_TUPLE = Kind(
    lambda node: Parts(node._fields, node), lambda cls, items, _: tuple.__new__(cls, items.values()), "attribute"
)
_BUILT_IN: dict[type, Kind] = {
    type(None): Kind(lambda _: Parts((), ()), lambda *_: None, "index"),
    list: _SEQUENCE,
    tuple: _SEQUENCE,
    dict: Kind(sorted_parts, lambda _, entries, __: entries, "key", iter),
    collections.OrderedDict: Kind(
        lambda node: Parts(list(node), list(node.values())), lambda cls, entries, _: cls(entries), "key"
    ),
    collections.defaultdict: Kind(
        lambda node: sorted_parts(node, node.default_factory),
        lambda cls, entries, factory: cls(factory, entries),
        "key",
        iter,
    ),
}
_kinds = dict(_BUILT_IN)
_listeners: list[Callable[[type, Kind], None]] = []


def kind_of(node: object) -> Kind | None:
    """Returns None for a leaf. As in JAX, a subclass of a node class is a leaf unless it is a named tuple."""
    kind = _kinds.get(type(node))
    return _NAMED_TUPLE if kind is None and isinstance(node, tuple) and hasattr(node, "_fields") else kind


def kind_of_class(cls: type) -> Kind:
    """The kind of a class that is known to be a node."""
    return _kinds.get(cls, _NAMED_TUPLE)


class Container(NamedTuple):
    """A node without its children."""

    cls: type
    keys: tuple[TreeKey, ...]
    extra: object = None
    entry_order: tuple[TreeKey, ...] = ()

    def around(self, children: list[Tree]) -> Tree:
        by_key = dict(zip(self.keys, children, strict=True))
        if self.entry_order:
            by_key = {key: by_key[key] for key in self.entry_order}
        return kind_of_class(self.cls).join(self.cls, by_key, self.extra)

    def children_of(self, node: object) -> list[Tree] | None:
        """Returns None unless `node` has the same class, keys and extra data as this container."""
        if type(node) is not self.cls:
            return None
        keys, children, extra = kind_of_class(self.cls).split(node)
        return list(children) if (tuple(keys), extra) == (self.keys, self.extra) else None


def take_apart(node: object) -> tuple[Container, list[Tree]]:
    """Flattens one level for the native module, which handles only lists, tuples, None and string-keyed dicts."""
    kind = kind_of_class(type(node))
    keys, children, extra = kind.split(node)
    order = tuple(kind.entry_order(node)) if kind.entry_order else ()
    return Container(type(node), tuple(keys), extra, order), list(children)


def add_kind(cls: type, kind: Kind) -> None:
    _kinds[cls] = kind
    for listener in _listeners:
        listener(cls, kind)


def listen(listener: Callable[[type, Kind], None]) -> None:
    """Calls `listener` for every registered node class, both existing and future."""
    _listeners.append(listener)
    for cls in _kinds.keys() - _BUILT_IN.keys():
        listener(cls, _kinds[cls])


def register(
    cls: type[Node],
    flatten: Callable[[Node], tuple[Iterable[object], Extra]] | None = None,
    unflatten: Callable[[Extra, tuple[Tree, ...]], object] | None = None,
) -> type[Node]:
    """Registers a class as a tree node. Returns the class, so it can be used as a decorator.

    A dataclass needs neither function: its fields are its children.

    Args:
        cls: The class.
        flatten: Returns `(children, extra)` for a node, as in JAX. By default, the class's `tree_flatten`.
        unflatten: Builds a node from `(extra, children)`. By default, the class's `tree_unflatten`.
    """
    if not isinstance(cls, type) or cls in _BUILT_IN:
        raise SheafTypeError(f"expected a class that is not a node already, found {cls!r}")
    take_apart = flatten or getattr(cls, "tree_flatten", None)
    put_together = unflatten or getattr(cls, "tree_unflatten", None)
    if callable(take_apart) and callable(put_together):

        def split(node: Node) -> Parts:
            children, extra = take_apart(node)
            children = list(children)
            return Parts(range(len(children)), children, extra)

        add_kind(cls, Kind(split, lambda _, items, extra: put_together(extra, tuple(items.values())), "index"))
    elif dataclasses.is_dataclass(cls) and take_apart is None and put_together is None:
        names = [field.name for field in dataclasses.fields(cls)]
        fields = Kind(lambda node: Parts(names, [getattr(node, name) for name in names]), with_attributes, "attribute")
        add_kind(cls, fields)
    else:
        raise SheafTypeError(
            f"{cls.__name__} must be a dataclass, have tree_flatten and tree_unflatten, or come with both functions"
        )
    return cls


def deeper(depth: int) -> int:
    """Returns `depth + 1`, or raises an error if that exceeds the nesting limit."""
    if depth >= MAX_DEPTH:
        raise SheafValueError(f"the nesting is deeper than {MAX_DEPTH} levels, or a container contains itself")
    return depth + 1


def named_tuple(name: str, fields: dict[str, Tree]) -> Tree:
    """Creates a named tuple whose original class is not available."""
    return _named_tuple_class(name, tuple(fields))._make(fields.values())


@functools.cache
def _named_tuple_class(name: str, fields: tuple[str, ...]) -> type[Tree]:
    try:
        cls: type[Tree] = collections.namedtuple(name, fields, rename=True)  # type: ignore[misc]
    except ValueError as error:
        raise SheafValueError(f"cannot make a named tuple: {error}") from error
    # Pickle cannot find this class in any module.
    setattr(cls, "__reduce__", lambda self: (named_tuple, (name, self._asdict())))  # noqa: B010
    return cls
