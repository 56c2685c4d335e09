"""Splits a tree's leaves into groups, and recombines them."""

from collections.abc import Mapping

from sheaf._frameworks import is_array
from sheaf._types import Leaf, Tree
from sheaf.errors import SheafKeyError, SheafTypeError, SheafValueError
from sheaf.tree._classes import Static
from sheaf.tree._walk import Filter, TreeDef, as_predicate, check_treedef, flatten, leaves_with_paths, map_leaves


def partition(tree: object, *filters: Filter, is_leaf: Filter | None = None) -> tuple[Tree, ...]:
    """Returns the structure, a dict from path to leaf for each filter, and a final dict with the other leaves.

    When a filter matches a node, all the leaves below that node go to the first filter that matches it. Outer nodes
    take precedence.

    Args:
        tree: Any nested containers.
        *filters: Types or predicates.
        is_leaf: A type or a predicate. Nodes that match it are treated as leaves.

    Examples:
        >>> treedef, numbers, rest = sheaf.tree.partition({"size": 2, "name": "a"}, int)
        >>> numbers, rest
        ({"['size']": 2}, {"['name']": 'a'})
    """
    tests = [as_predicate(test, "a filter") for test in filters]
    stops = tests if is_leaf is None else [*tests, as_predicate(is_leaf, "is_leaf")]
    treedef = flatten(tree, is_leaf)[1]
    groups: list[dict[str, Leaf]] = [{} for _ in range(len(tests) + 1)]
    for path, node in leaves_with_paths(tree, lambda node: any(stop(node) for stop in stops)):
        group = next((group for group, test in zip(groups, tests, strict=False) if test(node)), groups[-1])
        group.update((path + below, leaf) for below, leaf in leaves_with_paths(node, is_leaf))
    if len(set().union(*groups)) != treedef.num_leaves:
        raise SheafValueError("two leaves have the same path, so they could not be combined again")
    return treedef, *groups


def combine(treedef: TreeDef, *dicts: Mapping[str, object]) -> Tree:
    """The inverse of `partition`. A later dict overrides an earlier one.

    Missing paths raise an error that lists them. If none are missing, so do unexpected paths.

    Args:
        treedef: The structure.
        *dicts: Dicts from path to leaf.
    """
    paths = check_treedef(treedef)._paths()
    given: dict[str, object] = {}
    for group in dicts:
        if not isinstance(group, Mapping):
            raise SheafTypeError(f"expected a dict of leaves by path, found {type(group).__name__}")
        given.update(group)
    if missing := [path for path in paths if path not in given]:
        raise SheafKeyError(f"missing paths: {', '.join(missing)}")
    if unexpected := given.keys() - set(paths):
        raise SheafKeyError(f"unexpected paths: {', '.join(sorted(map(str, unexpected)))}")
    return treedef.unflatten([given[path] for path in paths])


def mask(tree: object, is_static: Filter | None = None) -> Tree:
    """Wraps some leaves in `Static`.

    Args:
        tree: Any nested containers.
        is_static: A type or a predicate that selects the leaves to wrap. By default, every leaf that is not an array.
    """
    test = (lambda leaf: not is_array(leaf)) if is_static is None else as_predicate(is_static, "is_static")
    return map_leaves(lambda leaf: Static(leaf) if test(leaf) else leaf, tree)


def unmask(tree: object) -> Tree:
    """Replaces each `Static` with its value.

    Args:
        tree: The result of `mask`, or any other tree.
    """
    return map_leaves(lambda node: node.value if isinstance(node, Static) else node, tree, is_leaf=Static)
