"""A deterministic hash of a tree, which is the same in every process."""

import hashlib
import types
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from sheaf._frameworks import is_array, to_contiguous
from sheaf._types import Tree
from sheaf.errors import SheafTypeError
from sheaf.tree._classes import Static
from sheaf.tree._nodes import deeper, kind_of


def fingerprint(tree: object) -> int:
    """Returns a 64-bit hash of the structure and the leaves, which is the same in every process.

    The order of dict entries does not matter, but the order of list items does. An array is hashed by its dtype, shape
    and values, a function or class by its name, and any other object by what `pickle` would store.

    Args:
        tree: Any nested containers.
    """
    return int.from_bytes(_digest(tree, 0)[:8], "little")


def _hash(tag: str, parts: Iterable[bytes | bytearray | memoryview]) -> bytes:
    hasher = hashlib.sha256(tag.encode() + b"\0")
    for part in parts:
        hasher.update(part)
    return hasher.digest()


def _digest(node: Tree, depth: int) -> bytes:
    def below(child: object) -> bytes:
        return _digest(child, deeper(depth))

    def entry(key: object, child: object) -> bytes:
        return below(key) + below(child)

    tag = type(node).__qualname__
    if type(node) in (bool, int):
        return _hash(tag, [hex(node).encode()])
    if type(node) in (float, complex):
        # Adding zero turns -0.0 into 0.0, so that equal values hash equally.
        return _hash(tag, [repr(node + 0.0).encode()])
    if type(node) is str:
        return _hash(tag, [node.encode(errors="surrogatepass")])
    if type(node) in (bytes, bytearray):
        return _hash(tag, [node])
    if isinstance(node, np.ndarray | np.generic) and node.dtype.kind in "OSUTc":
        return _hash("objects", [below(node.shape), below(node.tolist())])
    if is_array(node):
        array, dtype = to_contiguous(node)
        return _hash(f"{dtype}{array.shape}", [array.reshape(-1).view(np.uint8).data])
    if isinstance(node, Mapping):
        return _hash("dict", sorted(entry(key, child) for key, child in node.items()))
    if isinstance(node, set | frozenset):
        return _hash("set", sorted(map(below, node)))
    if isinstance(node, Static):
        return _hash(tag, [below(node.value)])
    if kind := kind_of(node):
        keys, children, extra = kind.split(node)
        return _hash(tag, [*map(entry, keys, children), b"" if extra is None else below(extra)])
    if isinstance(node, type | types.FunctionType):
        if "<lambda>" in node.__qualname__ or getattr(node, "__closure__", None):
            raise SheafTypeError(f"{node.__qualname__} has no name that means the same in another process")
        return _hash(f"{node.__module__}:{node.__qualname__}", [])
    try:
        reduced = node.__name__ if isinstance(node, np.ufunc) else node.__reduce_ex__(4)
    except TypeError as error:
        raise SheafTypeError(f"a {tag} has no fingerprint: {error}") from error
    parts = [reduced] if isinstance(reduced, str) else reduced
    return _hash(tag, [below(list(part) if isinstance(part, Iterator) else part) for part in parts])
