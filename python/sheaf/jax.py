"""Importing this module registers the nodes of `sheaf.tree` as JAX pytree nodes.

That covers `Namespace`, `Partial`, `Static`, their subclasses and the classes passed to `sheaf.tree.register`, whether
they are defined before or after the import.
"""

import contextlib
from collections.abc import Callable, Iterable

from jax import tree_util

from sheaf._types import Tree, TreeKey
from sheaf.tree._nodes import Kind, listen

__all__: list[str] = []

#: A node's keys, and the extra data needed to rebuild it.
_Structure = tuple[tuple[TreeKey, ...], object]


def _register(cls: type, kind: Kind) -> None:
    step: Callable[[TreeKey], object] = tree_util.GetAttrKey if kind.access == "attribute" else tree_util.SequenceKey

    def flatten(node: Tree) -> tuple[list[tuple[TreeKey, Tree]], _Structure]:
        keys, children, extra = kind.split(node)
        return list(zip(map(step, keys), children, strict=True)), (tuple(keys), extra)

    def unflatten(structure: _Structure, children: Iterable[Tree]) -> Tree:
        keys, extra = structure
        return kind.join(cls, dict(zip(keys, children, strict=True)), extra)

    # JAX rejects a class that is already registered, and the existing registration works just as well.
    with contextlib.suppress(ValueError):
        tree_util.register_pytree_with_keys(cls, flatten, unflatten)


listen(_register)
