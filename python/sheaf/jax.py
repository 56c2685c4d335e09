"""Importing this module makes JAX see the nodes of `sheaf.tree` as its own.

They are `Namespace`, `Partial`, `Static`, their subclasses and the classes given to `sheaf.tree.register`, whether
defined before the import or after it.
"""

import contextlib
from collections.abc import Iterable
from typing import Any

from jax import tree_util

from sheaf.tree._nodes import Kind, listen

__all__: list[str] = []


def _register(cls: type, kind: Kind) -> None:
    step: Any = tree_util.GetAttrKey if kind.access == "attribute" else tree_util.SequenceKey

    def flatten(node: Any) -> tuple[list[tuple[Any, Any]], Any]:
        keys, children, extra = kind.split(node)
        return list(zip(map(step, keys), children, strict=True)), (tuple(keys), extra)

    def unflatten(structure: Any, children: Iterable[Any]) -> Any:
        keys, extra = structure
        return kind.join(cls, dict(zip(keys, children, strict=True)), extra)

    # JAX refuses a class that its owner has registered already, and that registration serves as well.
    with contextlib.suppress(ValueError):
        tree_util.register_pytree_with_keys(cls, flatten, unflatten)


listen(_register)
