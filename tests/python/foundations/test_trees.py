"""sheaf.tree, against the vectors and against JAX."""

import collections
import dataclasses
import datetime
import os
import pickle
import subprocess
import sys

import jax
import numpy as np
import pytest
import sheaf
import sheaf.jax
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sheaf import tree
from sheaf.tree import Namespace, Partial, Static
from vectors import cases, check, decode

KINDS = {
    None: None,
    "tensor": np.ndarray,
    "int": lambda node: type(node) is int,
    **{kind.__name__.lower(): kind for kind in (float, str, bool, list, tuple, dict, Namespace)},
}


def pairs(entries):
    return [list(entry) for entry in entries]


def masked(args):
    result = tree.mask(args["tree"], KINDS[args.get("is_static")])
    return {"tree": result, "paths": [path for path, _ in tree.leaves_with_paths(result)]}


def partitioned(args):
    _, *groups = tree.partition(args["tree"], *map(KINDS.get, args["filters"]), is_leaf=KINDS[args.get("is_leaf")])
    return [pairs(group.items()) for group in groups]


def zipped(args):
    history = args.get("history")
    return [
        {"key": path[-1], "values": list(values)} | ({} if history is None else {"path": [*history, *path]})
        for path, values in tree.zip(*args["dicts"])
    ]


OPS = {
    "flatten": lambda args: pairs(tree.leaves_with_paths(args["tree"], KINDS[args.get("is_leaf")])),
    "partition": partitioned,
    "combine": lambda args: tree.combine(tree.flatten(args["like"])[1], *map(dict, args["parts"])),
    "mask": masked,
    "unmask": lambda args: tree.unmask(**args),
    "tree_repr": lambda args: tree.repr(**args),
    "merge": lambda args: tree.merge(**args),
    "iter_many": zipped,
    "same_hash": lambda args: tree.fingerprint(args["a"]) == tree.fingerprint(args["b"]),
}


@pytest.mark.parametrize("case", cases("tree", *OPS))
def test_vector(case):
    op = case["op"]
    check(case, lambda: OPS[op](decode(case["args"])), ordered=op not in ("combine", "mask", "unmask", "iter_many"))


Pair = collections.namedtuple("Pair", ["second", "first"])
NAMES = st.text("ab_Z", min_size=1, max_size=2)
TREES = st.recursive(
    st.integers(0, 9) | st.none() | st.integers(0, 1).map(Static),
    lambda children: st.one_of(
        st.lists(children, max_size=3),
        st.lists(children, max_size=3).map(tuple),
        st.builds(Pair, children, children),
        st.dictionaries(st.text("a'\"\né", max_size=2), children, max_size=3),
        st.dictionaries(st.integers(-2, 11), children, max_size=3),
        st.dictionaries(NAMES, children, max_size=3).map(collections.OrderedDict),
        st.dictionaries(NAMES, children, max_size=3).map(lambda entries: collections.defaultdict(list, entries)),
        st.dictionaries(NAMES, children, max_size=3).map(lambda entries: Namespace(**entries)),
    ),
    max_leaves=10,
)
QUICK = settings(max_examples=150, deadline=None, derandomize=True, database=None)


@QUICK
@given(TREES, st.sampled_from([(), tuple, dict, type(None)]))
def test_leaves_and_paths_are_those_of_jax(value, stop):
    theirs = jax.tree.leaves_with_path(value, is_leaf=lambda node: isinstance(node, stop))
    assert tree.leaves_with_paths(value, stop) == [(jax.tree_util.keystr(path), leaf) for path, leaf in theirs]


@QUICK
@given(TREES)
def test_a_tree_comes_back_whole(value):
    leaves, treedef = tree.flatten(value)
    assert tree.unflatten(pickle.loads(pickle.dumps(treedef)), leaves) == value
    assert tree.combine(*tree.partition(value, list, lambda node: node == 3)) == value
    assert tree.map(lambda a, b: a * b + 1, value, value) == jax.tree.map(lambda a, b: a * b + 1, value, value)
    assert tree.leaves(tree.mask(value)) == jax.tree.leaves(tree.mask(value)) == []


@QUICK
@given(TREES, TREES)
def test_structures_are_equal_when_those_of_jax_are(a, b):
    ours, theirs = tree.flatten(a)[1], tree.flatten(b)[1]
    assert (ours == theirs) == (jax.tree.structure(a) == jax.tree.structure(b))
    assert ours != theirs or hash(ours) == hash(theirs)


def test_map_keeps_the_order_of_entries_and_matches_them_by_key():
    summed = tree.map(lambda a, b: a + b, {"z": 1, "a": 2}, {"a": 20, "z": 10})
    assert list(summed.items()) == [("z", 11), ("a", 22)]


def test_map_names_where_trees_differ():
    with pytest.raises(ValueError, match=r"at \['a'\]\[0\]: expected list\(\*\), found tuple\(\*\)"):
        tree.map(max, {"a": [[1]]}, {"a": [(1,)]})


def test_keys_of_mixed_types_are_sorted():
    assert tree.leaves({"a": 0, 2: 1, 1: 2}) == [2, 1, 0]


@tree.register
@dataclasses.dataclass(frozen=True)
class Point:
    y: float
    x: float


@tree.register
class Labelled:
    def __init__(self, label, value):
        self.label, self.value = label, value

    def tree_flatten(self):
        return [self.value], self.label

    @classmethod
    def tree_unflatten(cls, label, children):
        return cls(label, *children)


class Linear(Namespace):
    def __init__(self, weight):
        self.weight, self.activation = weight, Static(abs)

    def __call__(self, x):
        return self.activation.value(self.weight * x)


@pytest.mark.parametrize("map_leaves", [tree.map, jax.tree.map])
def test_registered_classes_and_subclasses_are_nodes(map_leaves):
    point, labelled, linear = map_leaves(lambda x: -x, [Point(1, 2), Labelled("a", 3), Linear(4)])
    assert (point, vars(labelled), linear) == (Point(-1, -2), {"label": "a", "value": -3}, Linear(-4))


def test_jax_differentiates_through_a_namespace():
    gradient = jax.jit(jax.grad(lambda model: model(-3.0)))(Linear(2.0))
    assert type(gradient) is Linear and gradient.weight == 3.0


def test_partial_is_called_with_its_mapped_arguments():
    rounded = tree.map(lambda x: x * 2 if isinstance(x, int) else x, Partial(round, 1.23456, ndigits=1))
    assert (rounded(), rounded(ndigits=3)) == (1.23, 1.235)


@pytest.mark.parametrize("value", [[1], ([1],), lambda: None])
def test_static_warns_of_what_cannot_be_cached(value):
    with pytest.warns(UserWarning):
        Static(value)


def test_printing():
    class Own:
        def tree_repr(self):
            return "<own>"

    value = [Own(), torch.zeros(2), jax.numpy.zeros(3, "int8"), Point(1, (2,)), Labelled("a", 3)]
    assert tree.repr(value) == "[<own>, float32[2], int8[3], Point(y=1, x=(2,)), Labelled(3)]"
    assert tree.repr({"a": np.arange(2)}, typeonly=False) == "{'a': array([0, 1])}"
    assert repr(Linear(np.zeros(2))).splitlines()[-2:] == ["  weight = float64[2]", ")"]


def test_merge_shares_no_dict_with_its_inputs():
    base, update = {"a": {"x": 1}}, {"b": {"y": 2}}
    merged = tree.merge(base, update)
    merged["a"]["x"] = merged["b"]["y"] = 0
    assert (base, update) == ({"a": {"x": 1}}, {"b": {"y": 2}})


def test_a_fingerprint_is_the_same_in_another_process():
    source = "{'a': {'x', 'y', 'z'}, 'b': [1.5, None, np.arange(3), sheaf.Spec([2]), len, np.add, np.dtype('i4')]}"
    script = f"import numpy as np, sheaf; print(sheaf.tree.fingerprint({source}))"
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": "1"})
    assert int(output) == tree.fingerprint(eval(source))


def test_fingerprints_tell_values_apart():
    values = [
        1,
        1.0,
        True,
        "1",
        b"1",
        [1],
        (1,),
        {1},
        Static(1),
        Static(2),
        Namespace(a=1),
        {"a": 1},
        ["a", "b"],
        ["ab"],
    ]
    values += [np.zeros(2), np.zeros((2, 1)), np.zeros(2, "int64"), np.ones(2), np.array(["a"]), np.array(["b"])]
    values += [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2), Labelled("a", 1), Labelled("b", 1)]
    assert len(set(map(tree.fingerprint, values))) == len(values)
    assert tree.fingerprint(np.arange(6)[::2]) == tree.fingerprint(torch.tensor([0, 2, 4]))


WALKS = [
    tree.leaves,
    tree.repr,
    tree.mask,
    tree.partition,
    tree.fingerprint,
    lambda value: tree.merge(value, value),
    lambda value: list(tree.zip(value)),
    sheaf.to_schema,
]


@pytest.mark.parametrize("walk", WALKS)
def test_nesting_has_a_limit_that_also_stops_cycles(walk):
    value = sheaf.Spec(()) if walk is sheaf.to_schema else 0
    for _ in range(63 if walk is sheaf.to_schema else 64):
        value = {"a": value}
    walk(value)
    cycle = {}
    cycle.update(a=cycle, b=cycle)
    for bad in [{"a": {"a": value}}, cycle]:
        with pytest.raises(sheaf.errors.SheafValueError, match="deeper than 64"):
            walk(bad)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: tree.unflatten(tree.flatten([1, 2])[1], [1]), ValueError),
        (lambda: tree.unflatten([1], tree.flatten([1])[1]), TypeError),
        (lambda: tree.partition([1], "int"), TypeError),
        (lambda: tree.map(None, [1]), TypeError),
        (lambda: tree.merge({}, []), TypeError),
        (lambda: tree.register(range), TypeError),
        (lambda: tree.fingerprint(lambda: None), TypeError),
        (lambda: tree.leaves({1j: 0, 2j: 0}), TypeError),
    ],
)
def test_misuse_is_an_error_of_the_right_kind(call, error):
    with pytest.raises(error) as raised:
        call()
    assert isinstance(raised.value, sheaf.SheafError)
