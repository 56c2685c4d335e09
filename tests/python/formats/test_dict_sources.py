"""A nested dict of arrays and lists as a dataset's source."""

import datetime
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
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


def test_rows_need_not_agree_in_keys_or_in_units_of_time():
    rows = [{"at": datetime.date(2024, 1, 31)}, None, {"n": 1, "at": np.datetime64("2024-02-01T00:00:01.5")}, {"n": 2}]
    expected = {"at": [datetime.datetime(2024, 1, 31), None, datetime.datetime(2024, 2, 1, 0, 0, 1, 500000), None]}
    expected = pa.table(expected | {"n": [None, None, 1, 2]}, pa.schema({"at": pa.timestamp("ms"), "n": pa.int64()}))
    assert pa.table(Dataset({"x": rows})).flatten().rename_columns(["at", "n"]) == expected


@pytest.mark.parametrize(
    "dtype", ["M8[D]", "M8[2D]", "M8[15m]", "M8[s]", "M8[ms]", ">M8[us]", "M8[ns]", "m8[h]", "m8[ms]"]
)
@pytest.mark.parametrize("make", [np.asarray, list])
def test_times_keep_their_worth_in_any_unit(dtype, make):
    times = np.array([3, -5], dtype)
    found = Dataset({"x": make(times)})[:]["x"]
    assert found.dtype.kind == times.dtype.kind and (found == times).all()


def test_masked_values_are_nulls_among_rows_of_any_kind():
    rows = [np.ma.masked_array([2**60 + 1, 5], [False, True]), [3], np.array([4], "int8")]
    assert pa.table(Dataset({"x": rows}))["x"].to_pylist() == [[2**60 + 1, None], [3], [4]]


def test_lists_of_pandas_are_taken_with_any_index_or_none():
    for rows, item in [([[1, None], [2]], pa.int32()), ([[1, 3], [2]], pa.int32()), ([[0.5], []], pa.float64())]:
        series = pd.Series(rows, [1, "a"], pd.ArrowDtype(pa.list_(item)))
        for column in (series, series.array):
            found = pa.table(Dataset({"x": column}))["x"]
            assert found.to_pylist() == rows and found.type.value_type == item


def test_integer_vectors_with_a_null_stay_integers():
    rows = [[2**60 + 1, None], [3, 4]]
    assert pa.table(Dataset({"x": pl.Series(rows, dtype=pl.Array(pl.Int64, 2))}))["x"].to_pylist() == rows


def test_times_at_the_edges():
    east = datetime.timezone(datetime.timedelta(hours=2))
    times = [datetime.datetime.min.replace(tzinfo=east), pd.Timestamp("2024-03-01 12:00", tz=east)]
    assert Dataset({"x": times})[:]["x"].astype(str).tolist() == [
        "0000-12-31T22:00:00.000000",
        "2024-03-01T10:00:00.000000",
    ]
    durations = [np.timedelta64(7, "ms"), np.timedelta64(0)]
    assert np.array_equal(Dataset({"x": durations})[:]["x"], np.array(durations))


def array_in_itself():
    array = np.empty(1, object)
    array[0] = array
    return array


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
        ({"a": [1, "b"]}, TypeError, "column 'a', row 1: expected a number, .* found a string"),
        ({"a": [-1, 2**63]}, ValueError, "column 'a', row 0: expected a value that fits uint64, found -1"),
        ({"a": np.array([1j])}, TypeError, "column 'a'"),
        ({1: [1]}, TypeError, "name must be a string"),
        (endless(), ValueError, "deeper than 64"),
        ({"a": array_in_itself()}, ValueError, "deeper than 64"),
        ({"a": [{"b": [object()]}]}, TypeError, "column 'a.b', row 0: .* found object"),
        ({"a": np.array([1, None, object()])}, TypeError, "column 'a', row 2: .* found object"),
        ({"a": [None, datetime.timedelta.max]}, ValueError, "column 'a', row 1: expected a duration that fits"),
        ({"a": [{1: 2}]}, TypeError, "column 'a', row 0: a column name must be a string"),
        ({"a": [{}]}, ValueError, "column 'a': it is an empty dict"),
        ({"a": [datetime.date(3000, 1, 1), np.datetime64(1, "ns")]}, ValueError, "row 0: expected a time that fits"),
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


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([2**53 + 1, None], dtype="Int64", index=[7, 3]),
        pd.array([2**53 + 1, None], dtype="int64[pyarrow]"),
        pl.Series([2**53 + 1, None]),
        [2**53 + 1, pd.NA],
    ],
    ids=["pandas", "pandas' arrow", "polars", "list"],
)
def test_integers_with_nulls_stay_integers(column):
    assert pa.table(sheaf.Dataset({"id": column})).to_pydict() == {"id": [2**53 + 1, None]}


def test_an_integer_that_a_float_would_round_is_rejected():
    for join in [sheaf.Dataset, sheaf.collate]:
        with pytest.raises(sheaf.SheafError, match=rf"'id', row 1: .*round the integer {2**53 + 1}"):
            join([{"id": 0.5}, {"id": 2**53 + 1}])
    samples = [{"id": np.array([2**24 + 1, 2**40])}]
    with pytest.raises(sheaf.SheafError, match=f"round the integer {2**24 + 1}; pass dtype=None"):
        sheaf.batchify(samples)
    assert sheaf.batchify(samples, dtype=None)["id"].tolist() == [[2**24 + 1, 2**40]]
    assert sheaf.batchify(samples, dtype="float32")["id"].tolist() == [[2**24, 2**40]]


SIZES = ["low", "mid", "high"]


@pytest.mark.parametrize(
    "ordered",
    [
        lambda values: pd.Categorical(values, SIZES, ordered=True),
        lambda values: pd.Series(pd.Categorical(values, SIZES, ordered=True)),
        lambda values: pl.Series(values, dtype=pl.Enum(SIZES)),
    ],
    ids=["categorical", "series", "enum"],
)
def test_an_ordered_categorical_keeps_its_order(ordered):
    columns = {"size": ordered(["mid", "low", "high"]), "x": [2, 1, 3]}
    assert sheaf.Dataset(columns, order_by="size")[0]["x"].tolist() == [1, 2, 3]
    data = sheaf.Dataset(columns | {"usual": ordered(["mid"] * 3)})
    for where in ["size >= 'mid'", "NOT size < 'mid'", "size BETWEEN 'mid' AND 'high'", "size >= usual"]:
        assert data.filter(where)[:]["x"].tolist() == [2, 3]
    with pytest.raises(sheaf.SheafError, match="'huge' is not one"):
        len(data.filter("size < 'huge'"))


def test_each_chunk_may_have_its_own_dictionary():
    keys = pa.array(range(90), pa.int8())
    column = pa.chunked_array(pa.DictionaryArray.from_arrays(keys, [f"{x}{n}" for n in range(90)]) for x in "ab")
    assert sheaf.Dataset({"item": column})[:]["item"] == column.to_pylist()


def test_records_may_have_their_keys_in_any_order_and_lack_some():
    records = [{"a": 1, "b": "x"}, {"c": [1.5], "a": 2}, {"b": float("nan"), "a": 3}]
    expected = {"a": [1, 2, 3], "b": ["x", None, None], "c": [None, [1.5], None]}
    assert (
        pa.table(sheaf.Dataset(records)).to_pydict() == pa.table(sheaf.Dataset(iter(records))).to_pydict() == expected
    )


LARGE = 2**60 + 1


@pytest.mark.parametrize(
    ("frame", "rows"),
    [
        (pd.DataFrame({"a": [LARGE, -2], "b": np.uint64([1, 2])}), [[LARGE, 1], [-2, 2]]),
        (pd.DataFrame({"a": [1, 2], "b": np.uint64([2**63 + 1, 2])}), [[1, 2**63 + 1], [2, 2]]),
        (pd.DataFrame({"a": pd.Categorical([LARGE, None])}), [[LARGE], [None]]),
        (pd.DataFrame({"a": pd.array([LARGE, None])}), [[LARGE], [None]]),
        (pd.DataFrame({"a": [2**60, 2], "b": [0.5, 1]}), [[2**60, 0.5], [2, 1]]),
        (pl.DataFrame({"a": [LARGE, None], "b": [None, None]}).cast(pl.Int64), [[LARGE, None], [None, None]]),
        (pl.DataFrame({"a": [LARGE, -2], "b": np.uint64([1, 2])}), [[LARGE, 1], [-2, 2]]),
    ],
)
def test_a_frame_as_one_column_keeps_its_integers(frame, rows):
    assert pa.table(Dataset({"x": frame}))["x"].to_pylist() == rows


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("other", [[0.5, 1.0], np.uint64([1, 2**63])])
def test_a_frame_with_no_exact_dtype_is_an_error_whose_fix_works(make, other):
    frame = make({"id": [-1, LARGE], "other": other})
    with pytest.raises(ValueError, match=f"column 'x'.* {LARGE} in row 1 of 'id'") as raised:
        Dataset({"x": frame})
    columns = eval(str(raised.value).partition("separately, as ")[2], {"frame": frame})
    assert Dataset({"x": columns})[:]["x"]["id"].tolist() == [-1, LARGE]
