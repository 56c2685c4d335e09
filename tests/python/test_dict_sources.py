"""A nested dict of arrays and lists as a dataset's source."""

import datetime
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import sheaf
from sheaf import Dataset, Spec


@pytest.mark.parametrize(
    "values",
    [
        [1, None, 2**62 + 3],
        [0.5, 1, None],
        [True, None, False],
        ["é", None, ""],
        [b"\0", b"", None],
        [None, None],
        [[1, None], [], None],
        [[[1], []], [], [[2, 3]]],
        [["a"], [], ["b", None]],
        [{"a": 1, "b": [2.0]}, None, {"a": None, "b": []}],
        [[{"a": 1}], [], [{"a": 2}, None]],
        [datetime.date(2024, 1, 31), None],
        [datetime.datetime(2024, 1, 31, 9, 30), None],
        [datetime.timedelta(seconds=3), None],
        [],
    ],
)
def test_lists_come_back_as_they_went_in(values):
    assert pa.table(Dataset({"x": values}))["x"].to_pylist() == values


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "uint64", "float16", "float32", ">f8"])
@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (0,), (2, 0, 3)])
def test_further_axes_are_fixed_dimensions(dtype, shape):
    array = np.random.default_rng(0).integers(0, 2, (8, *shape)).astype(dtype)[::2]
    data = Dataset({"outer": {"x": array}})
    assert data.spec == {"outer": {"x": Spec(shape, np.dtype(dtype).name)}}
    assert [row["outer"]["x"] for row in pa.table(data).to_pylist()] == array.tolist()


def test_a_list_of_arrays_is_ragged_in_its_first_axis():
    import torch

    arrays = [np.ones((2, 3), np.float32), np.empty(0), np.zeros((1, 3), np.float32)]
    data = Dataset({"x": arrays, "y": [torch.arange(n, dtype=torch.int16) for n in (2, 2, 2)]})
    assert data.spec == {"x": Spec((None, 3), "float32"), "y": Spec((None,), "int16")}
    assert pa.table(data)["x"].to_pylist() == [array.tolist() for array in arrays]


def test_columns_of_other_libraries():
    import pandas as pd
    import torch

    columns = {
        "masked": np.ma.masked_array([1, 2], [False, True]),
        "text": np.array(["a", "bc"]),
        "hour": np.array(["2024-01-01T03", "NaT"], "M8[h]"),
        "torch": torch.tensor([[1.5], [2.5]], dtype=torch.bfloat16),
        "pandas": pd.Series([3, 4], index=[7, 8]),
        "arrow": pa.chunked_array([[[1]], [None]]),
    }
    assert pa.table(Dataset(columns)).to_pydict() == {
        "masked": [1, None],
        "text": ["a", "bc"],
        "hour": [datetime.datetime(2024, 1, 1, 3), None],
        "torch": [[1.5], [2.5]],
        "pandas": [3, 4],
        "arrow": [[1], None],
    }


def endless():
    columns = {}
    columns["x"] = columns
    return columns


@pytest.mark.parametrize(
    ("columns", "kind", "message"),
    [
        ({"a": [1], "b": {"c": [1, 2]}}, ValueError, "column 'b': expected 1 rows as in 'a', found 2"),
        ({}, ValueError, "no columns"),
        ({"a": 3}, TypeError, "column 'a': expected an array or a list"),
        ({"a": "abc"}, TypeError, "column 'a': expected an array or a list"),
        ({"a": [1, "b"]}, TypeError, "number and text"),
        ({"a": [-1, 2**63]}, ValueError, "do not all fit"),
        ({"a": np.array([1j])}, TypeError, "column 'a'"),
        ({1: [1]}, TypeError, "name is a string"),
        (endless(), ValueError, "64 deep"),
    ],
)
def test_bad_columns_are_named(columns, kind, message):
    with pytest.raises(kind, match=message) as raised:
        Dataset(columns)
    assert isinstance(raised.value, sheaf.SheafError)


def test_pyarrow_is_not_needed():
    program = """
import pickle, sys, sheaf
data = pickle.loads(pickle.dumps(sheaf.Dataset({"x": [[1], [2, 3]], "s": ["a", "b"]}, where="s = 'b'")))
assert (len(data), data.stats()["x"]["mean"]) == (1, 2.5) and "pyarrow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
