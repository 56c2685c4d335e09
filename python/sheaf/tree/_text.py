"""Formats trees as text."""

import contextvars
import dataclasses
import inspect
from typing import TypedDict

from sheaf._frameworks import dtype_name, is_array, target_of
from sheaf._types import Tree
from sheaf.errors import SheafTypeError
from sheaf.tree._nodes import deeper, kind_of

# The depth is a context variable, because it must persist through users' `tree_repr` methods.
_depth = contextvars.ContextVar("depth", default=-1)


class ReprOptions(TypedDict, total=False):
    """The options of `sheaf.tree.repr`."""

    linewidth: int
    typeonly: bool


def tree_repr(tree: object, linewidth: int = 88, typeonly: bool = True) -> str:
    """Formats a tree as text.

    An object with a `tree_repr` method formats itself, and receives whichever of these options it accepts.

    Args:
        tree: Any nested containers.
        linewidth: A container puts each item on its own line if it has several items that together exceed this width,
            or if any item spans several lines.
        typeonly: Shows each array as only its dtype and shape.

    Examples:
        >>> sheaf.tree.repr({"x": np.zeros((2, 3), "float32"), "n": 1})
        "{'x': float32[2, 3], 'n': 1}"
    """
    if not isinstance(linewidth, int | float):
        raise SheafTypeError(f"linewidth must be a number, found {type(linewidth).__name__}")
    outer = _depth.set(deeper(_depth.get()))
    try:
        return _text(tree, {"linewidth": linewidth, "typeonly": typeonly})
    finally:
        _depth.reset(outer)


def _text(node: Tree, options: ReprOptions) -> str:
    if hasattr(type(node), "tree_repr"):
        parameters = inspect.signature(node.tree_repr).parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        return str(
            node.tree_repr(**{name: value for name, value in options.items() if takes_all or name in parameters})
        )
    if is_array(node) and options["typeonly"]:
        dtype = dtype_name(node.dtype) if target_of(node)[0] == "torch" else node.dtype
        return f"{dtype}{list(node.shape)}"
    if (container := _entries(node)) is None:
        return repr(node)
    opening, entries, closing = container
    items = [label + tree_repr(child, **options) for label, child in entries]
    if opening == "(" and len(items) == 1:
        items[0] += ","
    too_wide = len(items) > 1 and sum(len(item) + 2 for item in items) > options["linewidth"]
    return bracket(opening, items, closing, one_per_line=too_wide or any("\n" in item for item in items))


def _entries(node: Tree) -> tuple[str, list[tuple[str, Tree]], str] | None:
    """Returns a container's opening bracket, its `(label, child)` pairs and its closing bracket."""
    if isinstance(node, dict):
        return "{", [(f"{key!r}: ", child) for key, child in node.items()], "}"
    if isinstance(node, list):
        return "[", [("", child) for child in node], "]"
    if isinstance(node, tuple) and not hasattr(node, "_fields"):
        return "(", [("", child) for child in node], ")"
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        entries = [(f"{field.name}=", getattr(node, field.name)) for field in dataclasses.fields(node) if field.repr]
    elif (kind := kind_of(node)) and (
        kind.access == "attribute" or inspect.getattr_static(node, "__repr__") is object.__repr__
    ):
        keys, children, _ = kind.split(node)
        entries = [
            ("" if kind.access == "index" else f"{key}=", child) for key, child in zip(keys, children, strict=True)
        ]
    else:
        return None
    return f"{type(node).__name__}(", entries, ")"


def bracket(opening: str, items: list[str], closing: str, one_per_line: bool) -> str:
    if one_per_line:
        return opening + ("\n" + ",\n".join(items)).replace("\n", "\n  ") + "\n" + closing
    return opening + ", ".join(items) + closing
