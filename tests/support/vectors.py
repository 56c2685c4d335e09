"""Reads the conformance cases in tests/vectors, whose README has the encoding."""

import collections
import functools
import json

import numpy as np
import pytest
import sheaf
from paths import ROOT

ERRORS = {"index": IndexError, "value": ValueError, "type": TypeError, "key": KeyError}


def cases(file, *ops):
    """The cases of a file (of some ops only, if any are named), as pytest parameters."""
    lines = (ROOT / "tests/vectors" / f"{file}.jsonl").read_text().splitlines()
    return [pytest.param(case, id=case["id"]) for case in map(json.loads, lines) if not ops or case["op"] in ops]


@functools.cache
def _named_tuple(name, fields):
    return collections.namedtuple(name, fields)


def decode(value):
    """The Python value that a tensor, a scalar or a tree stands for."""
    match value:
        case list():
            return [decode(item) for item in value]
        case {"dtype": dtype, "shape": shape, "data": data}:
            return np.array([float(x) if isinstance(x, str) else x for x in data], dtype).reshape(shape)
        case {"float": number}:
            return float(number)
        case {"tuple": items}:
            return tuple(decode(items))
        case {"dict": entries}:
            return {key: decode(item) for key, item in entries}
        case {"namespace": entries}:
            return sheaf.tree.Namespace(**{name: decode(item) for name, item in entries})
        case {"namedtuple": name, "fields": fields}:
            return _named_tuple(name, tuple(field for field, _ in fields))(*(decode(item) for _, item in fields))
        case {"static": inner}:
            return sheaf.tree.Static(decode(inner))
        case {"slice": parts}:
            return slice(*decode(parts))
        case dict():
            return {key: decode(item) for key, item in value.items()}
    return value


def decode_index(items):
    """The tuple that an index stands for."""
    return tuple(... if item == "..." else decode(item) for item in items)


def assert_same(found, expected, ordered=True):
    """Types, dtypes, shapes and values are all equal, and so is the order of keys unless `ordered` is false."""
    assert type(found) is type(expected)
    if isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(found, expected, strict=True)
    elif isinstance(expected, dict):
        assert list(found) == list(expected) if ordered else found.keys() == expected.keys()
        for key in expected:
            assert_same(found[key], expected[key], ordered)
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, ordered)
    elif hasattr(expected, "__dict__"):
        assert_same(vars(found), vars(expected), ordered)
    else:
        assert found == expected or (found != found and expected != expected)


def check(case, call, ordered=True):
    """`call()` gives what the case expects, or raises its kind of error."""
    if "error" in case:
        with pytest.raises(ERRORS[case["error"]]) as raised:
            call()
        assert isinstance(raised.value, sheaf.SheafError)
        for paths in case.get("detail", {}).values():
            assert all(path in str(raised.value) for path in paths)
    else:
        assert_same(call(), decode(case["expect"]), ordered)
