"""`fill_forward`, against pandas and Polars."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sheaf
from sheaf import Dataset, Loader, Windows


def visits():
    rng = np.random.default_rng(0)

    def with_nulls(values):
        return pa.array(values, mask=rng.random(300) < 0.6)

    return pa.table(
        {
            "k": rng.integers(7, size=300),
            "t": rng.permutation(300),
            "float": with_nulls(np.where(rng.random(300) < 0.2, np.nan, rng.random(300))),
            "int": with_nulls(rng.integers(9, size=300, dtype="int16")),
            "flag": with_nulls(rng.random(300) < 0.5),
            "text": with_nulls(rng.choice(["a", "bb", ""], 300)),
        }
    )


@pytest.mark.parametrize("limit", [None, 1, 3])
def test_every_type_is_filled_as_in_polars(limit):
    found = pl.DataFrame(Dataset(visits()).group_by("k", "t").fill_forward("*", limit))
    frame = pl.DataFrame(visits()).with_columns(pl.col("float").fill_nan(None)).sort("t")
    expected = frame.group_by("k").agg(pl.all().forward_fill(limit))
    found = found.with_columns(pl.col("float").list.eval(pl.element().fill_nan(None)))
    assert found.sort("k").rows() == expected.sort("k").rows()


@pytest.mark.parametrize("limit", [None, 2])
def test_each_position_of_a_vector_is_filled_through_gaps_as_in_pandas(limit):
    frame = visits().select(["t", "float", "int"]).to_pandas().query("t % 5 < 3")
    data = Dataset(frame.reset_index(drop=True), order_by="t", every=1).stack("x", ["float", "int"], "float64")
    found = np.array([step or [None, None] for step in pa.table(data.fill_forward("x", limit))["x"][0].as_py()], float)
    np.testing.assert_array_equal(found, frame.set_index("t").reindex(range(298)).ffill(limit=limit))


def test_a_vector_whose_type_forbids_null_elements():
    x = pa.array([[1, np.nan], [2, 3]], pa.list_(pa.field("item", pa.float32(), False), 2))
    found = Dataset({"t": [1, 3], "x": x}, order_by="t", every=1).fill_forward("x")[0]
    np.testing.assert_array_equal(found["x"], [[1, np.nan], [1, np.nan], [2, 3]])


def test_plain_lists_and_the_fields_of_their_structs():
    rows = pa.table({"x": [[1, None], None, [], [None, 2, None]], "s": [[{"a": 1, "b": 2}, None], None, [], [None]]})
    assert pa.table(Dataset(rows).fill_forward(["x", "s.a"])).to_pydict() == {
        "x": [[1, 1], None, [], [None, 2, 2]],
        "s": [[{"a": 1, "b": 2}, {"a": 1, "b": None}], None, [], [{"a": None, "b": None}]],
    }


def test_a_test_split_is_filled_from_its_history_and_the_future_from_the_past():
    data = Dataset({"t": range(4), "x": [1.0, 2.0, None, None]}, order_by="t", every=1)
    assert data.split_time(2)[1].fill_forward("x")[0]["x"].tolist() == [2, 2]
    assert data.extend(2).fill_forward("x")[0]["x"].tolist() == [1, 2, 2, 2, 2, 2]


def test_codes_and_scales_can_still_be_inverted():
    data = Dataset({"t": range(3), "x": [1.0, 3.0, None], "c": ["a", None, "b"]}).encode("c").scale("x")
    data = data.group_by([], "t").fill_forward(["x", "c"])
    assert data.preparation.invert("x", data[0]["x"]).tolist() == [1, 3, 3]
    assert data.preparation.invert("c", data[0]["c"]) == ["a", "a", "b"]


@pytest.mark.parametrize("limit", [None, 1500])
def test_a_series_longer_than_a_pool_is_filled_across_slices(limit):
    x = np.full((9000, 2), np.nan)
    x[[10, 1023, 5000, 5120], 0], x[[2048, 2100], 1] = [1, 2, 3, 4], [5, 6]
    data = Dataset({"t": np.arange(9000), "x": x}, order_by="t").fill_forward("x", limit)
    loader = Loader(data, 1000, windows=Windows({"x": [0]}), pad=sheaf.Pad(fill=np.nan), memory="32KiB")
    found = np.concatenate([batch["x"][:, 0] for batch in loader])
    np.testing.assert_array_equal(found, pd.DataFrame(x).ffill(limit=limit))


def test_a_column_with_no_time_axis_names_the_step_that_gives_it_one():
    data = Dataset({"k": [1], "a": [1.0], "b": [2.0]})
    with pytest.raises(TypeError, match="group_by"):
        data.fill_forward("a")
    with pytest.raises(TypeError, match="with_time"):
        data.stack("x", ["a", "b"]).fill_forward("x")
    with pytest.raises(TypeError, match="one value a series"):
        data.group_by("k").fill_forward("k")


def test_lists_of_lists_need_a_spec_to_be_filled_by_position():
    rows = {"x": [[[0.0, 0.0], None], [[1.0, None], [None, 2.0]]]}
    with pytest.raises(sheaf.SheafError, match=r"row 1.*give the column a spec"):
        Dataset(rows).fill_forward("x")[:]
    filled = Dataset(rows, spec={"x": sheaf.Spec((None, 2), "float32")}).fill_forward("x")
    assert pa.table(filled)["x"].to_pylist() == [[[0, 0], [0, 0]], [[1, None], [1, 2]]]


def test_a_map_is_not_a_series():
    tags = pa.array([[("a", 1), ("b", None)]], pa.map_(pa.string(), pa.int8()))
    data = Dataset(pa.table({"tags": tags, "x": [[1, None]]}))
    assert pa.table(data.fill_forward("*")).to_pylist() == [{"tags": [("a", 1), ("b", None)], "x": [1, 1]}]
    with pytest.raises(TypeError, match="found a map"):
        data.fill_forward("tags")
