"""Pytree utilities: flatten, map, partition, print, merge and hash nested containers.

Nodes are dicts, lists, tuples, named tuples, `None`, `Namespace`, `Partial`, `Static` and the classes passed to
`register`. Anything else is a leaf.
"""

from sheaf.tree._classes import Namespace, Partial, Static
from sheaf.tree._dicts import merge
from sheaf.tree._dicts import zip_dicts as zip
from sheaf.tree._fingerprint import fingerprint
from sheaf.tree._nodes import register
from sheaf.tree._partition import combine, mask, partition, unmask
from sheaf.tree._text import tree_repr as repr
from sheaf.tree._walk import TreeDef, flatten, leaves, leaves_with_paths, unflatten
from sheaf.tree._walk import map_leaves as map

__all__ = [
    "Namespace",
    "Partial",
    "Static",
    "TreeDef",
    "combine",
    "fingerprint",
    "flatten",
    "leaves",
    "leaves_with_paths",
    "map",
    "mask",
    "merge",
    "partition",
    "register",
    "repr",
    "unflatten",
    "unmask",
    "zip",
]
