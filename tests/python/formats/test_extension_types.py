"""Columns that other libraries store as something else come as what they stand for."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import sheaf

TENSORS = np.arange(12, dtype="float32").reshape(2, 2, 3)
PADDED = [[[1, 2, 0], [3, 4, 0]], [[5, 6, 7], [0, 0, 0]]]


pytestmark = pytest.mark.usefixtures("in_tmp_path")


def write(table):
    pq.write_table(table, "a.parquet")
    return "a.parquet"


def extension(values, name, metadata):
    """A table whose column x is of an extension type."""
    notes = {"ARROW:extension:name": name, "ARROW:extension:metadata": metadata}
    return pa.table([values], schema=pa.schema([pa.field("x", values.type, metadata=notes)]))


@pytest.mark.parametrize(
    ("name", "lists", "shape"),
    [
        ("arrow_tensor", pa.list_, "[2, 3]"),
        ("arrow_tensor_v2", pa.large_list, "[2, 3]"),
        ("arrow_tensor_v2", pa.large_list, pickle.dumps((2, 3), protocol=5)),
        ("arrow_tensor", pa.list_, pickle.dumps([2, 3], protocol=2)),
    ],
)
def test_ray_tensors_keep_their_shape(name, lists, shape):
    path = write(extension(pa.array(TENSORS.reshape(2, 6).tolist(), lists(pa.float32())), f"ray.data.{name}", shape))
    assert sheaf.Dataset(path)[:]["x"].tolist() == TENSORS.tolist()
    assert sheaf.Dataset(path)[1:]["x"].tolist() == TENSORS[1:].tolist()
    assert sheaf.Dataset(path, spec={"x": sheaf.Spec((6,), "float32")})[:]["x"].shape == (2, 6)


def test_a_pickle_that_is_no_shape_is_not_run():
    path = write(extension(pa.array([[1.0]]), "ray.data.arrow_tensor_v2", pickle.dumps(sys.exit)))
    with pytest.raises(sheaf.SheafError, match=r"'x'.*shape.*spec="):
        sheaf.Dataset(path)[:]
    assert sheaf.Dataset(path, spec={"x": sheaf.Spec((1, 1), "float64")})[:]["x"].tolist() == [[[1.0]]]


@pytest.mark.parametrize(
    ("name", "notes", "shapes"),
    [
        ("ray.data.arrow_variable_shaped_tensor", "2", pa.list_(pa.int64())),
        ("ray.data.arrow_variable_shaped_tensor", pickle.dumps(2), pa.list_(pa.int64())),
        ("arrow.variable_shape_tensor", "{}", pa.list_(pa.int32(), 2)),
    ],
)
def test_tensors_of_varying_shape_are_padded(name, notes, shapes):
    kind = pa.struct([("data", pa.list_(pa.int32())), ("shape", shapes)])
    rows = [{"data": [1, 2, 3, 4], "shape": [2, 2]}, {"data": [5, 6, 7], "shape": [1, 3]}]
    path = write(extension(pa.array(rows, kind), name, notes))
    batch = sheaf.Dataset(path)[:]
    assert batch["x"].tolist() == PADDED and batch["x_mask"].sum(axis=(1, 2)).tolist() == [4, 3]
    assert sheaf.Dataset(path, columns=["x.shape"])[:]["x"]["shape"].tolist() == [[2, 2], [1, 3]]
    path = write(extension(pa.array([{"data": [1], "shape": [2, 2]}], kind), name, notes))
    with pytest.raises(sheaf.SheafError, match=r"'x'.*claims the shape"):
        sheaf.Dataset(path)[:]


WRITE_WITH_RAY = """
import numpy as np, pyarrow as pa, pyarrow.parquet as pq
from ray.data.extensions import ArrowTensorArray

fixed = ArrowTensorArray.from_numpy(np.arange(12, dtype="float32").reshape(2, 2, 3))
ragged = ArrowTensorArray.from_numpy([np.array([[1, 2], [3, 4]]), np.array([[5, 6, 7]])])
pq.write_table(pa.table({"fixed": fixed, "ragged": ragged}), "a.parquet")
"""


def test_tensors_that_ray_itself_made():
    pytest.importorskip("ray")
    subprocess.run([sys.executable, "-c", WRITE_WITH_RAY], check=True)
    batch = sheaf.Dataset("a.parquet")[:]
    assert (batch["fixed"].tolist(), batch["ragged"].tolist()) == (TENSORS.tolist(), PADDED)


@pytest.mark.parametrize("save", [pq.write_table, pa.feather.write_feather])
def test_gluonts_flattened_targets_are_reshaped(save):
    save(pa.table({"target": [[1, 2, 3, 4], [5, 6, 7]], "target._np_shape": [[2, 2], [1, 3]]}), "a")
    assert sheaf.Dataset("a")[:]["target"].tolist() == PADDED
    assert sheaf.Dataset("a", columns=["target"])[:]["target"].tolist() == PADDED


def spark(*rows):
    parts = {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
    field = {"name": "x", "type": {"type": "udt", "class": "org.apache.spark.ml.linalg.VectorUDT"}}
    notes = {"org.apache.spark.sql.parquet.row.metadata": json.dumps({"type": "struct", "fields": [field]})}
    return write(pa.table({"x": pa.array(rows, pa.struct(parts))}, metadata=notes))


def test_spark_vectors_are_dense():
    sparse, dense = {"type": 0, "size": 3, "indices": [1], "values": [5]}, {"type": 1, "values": [6, 0, 7]}
    assert pa.table(sheaf.Dataset(spark(sparse, dense, None)))["x"].to_pylist() == [[0, 5, 0], [6, 0, 7], None]
    with pytest.raises(sheaf.SheafError, match="sparse"):
        sheaf.Dataset("a.parquet", columns=["x.values"])
    assert sheaf.Dataset(spark(dense), columns=["x.values"])[:]["x"]["values"].tolist() == [[6, 0, 7]]
    with pytest.raises(sheaf.SheafError, match=r"'x'.*indices"):
        sheaf.Dataset(spark({**sparse, "indices": [3]}))[:]


def test_bool8_is_bool_at_any_depth():
    done = pa.array([1, 0, 2], pa.int8()).cast(pa.bool8())
    table = pa.table(
        {"done": done, "steps": pa.ListArray.from_arrays([0, 1, 2, 3], pa.StructArray.from_arrays([done], "d"))}
    )
    for data in [sheaf.Dataset(table), sheaf.Dataset(write(table))]:
        batch = data[:]
        assert batch["done"].dtype == batch["steps"]["d"].dtype == bool
        assert batch["done"].tolist() == batch["steps"]["d"][:, 0].tolist() == [True, False, True]
    data = sheaf.Dataset(table, columns=["done"])
    sheaf.validate(data.spec, data[:], from_dim=1)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("freq", ["Y", "Y-JUN", "Q", "Q-FEB", "M", "2M", "W", "W-WED", "D", "B", "h", "15min", "ms"])
def test_periods_are_the_times_at_which_they_start(freq):
    periods = pd.period_range("1969-11-20", periods=40, freq=freq)
    pd.DataFrame({"t": periods}).to_parquet("a.parquet")
    assert np.array_equal(sheaf.Dataset("a.parquet")[:]["t"], periods.start_time.to_numpy())
    assert np.array_equal(sheaf.Dataset("a.parquet", spec={"t": sheaf.Spec((), "int64")})[:]["t"], periods.asi8)


def test_a_range_index_is_explained():
    frame = pd.DataFrame({"x": [1, 2, 3]}, index=pd.RangeIndex(2020, 2023, name="year"))
    frame.to_parquet("a.parquet")
    frame.to_parquet("b.parquet", index=True)
    with pytest.raises(sheaf.SheafError, match=r"'year'.*RangeIndex"):
        sheaf.Dataset(".")


def test_list_items_become_json_if_another_file_has_json_there():
    items = [pa.array(['"a"'], pa.json_()), pa.array(["12"]), pa.array([{"k": 1}])]
    for number, own in enumerate(items):
        pq.write_table(pa.table({"x": pa.ListArray.from_arrays([0, 1], own)}), f"{number}.parquet")
    assert sheaf.Dataset("*.parquet")[:]["x"] == [['"a"'], ['"12"'], ['{"k":1}']]
