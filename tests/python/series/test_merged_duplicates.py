"""`duplicates="sum"` and `"mean"` inside vectors, lists and structs."""

import numpy as np
import pyarrow as pa
import pytest
import sheaf
from sheaf import Dataset


def merged(times, values, rule="sum", **options):
    data = Dataset(pa.table({"t": times, "v": values})).group_by([], "t", duplicates=rule, **options)
    table = pa.table(data)
    table.validate(full=True)
    return table["v"][0].as_py()


@pytest.mark.parametrize("rule", ["sum", "mean"])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("shape", [(3,), (2, 3)])
def test_vectors_are_merged_as_numpy_does(shape, dtype, rule):
    rng = np.random.default_rng(0)
    keys, times = rng.integers(3, size=(2, 60))
    values = rng.integers(256, size=(60, *shape)).astype(dtype)
    data = Dataset({"k": keys, "t": times, "v": values}).group_by("k", "t", every=1, duplicates=rule)
    for row in (data[at] for at in range(3)):
        expected = [getattr(np, rule)(values[(keys == row["k"]) & (times == time)], axis=0) for time in range(3)]
        np.testing.assert_allclose(row["v"], expected, rtol=1e-6)


@pytest.mark.parametrize("size", [2, -1], ids=["vector", "list"])
def test_nulls_and_nan_are_skipped_in_each_position(size):
    values = pa.array([None, [1, np.nan], [3, 5], [None, 7], None, None, [None, 2]], pa.list_(pa.float64(), size))
    assert merged([0, 0, 0, 0, 1, 1, 3], values, "mean", every=1) == [[2, 6], None, None, [None, 2]]


def test_lists_need_one_length_at_each_time():
    assert merged([0, 0, 0, 1, 2, 2], [[], [1, 2], [3, 4], [5], [], None]) == [[4, 6], [5], []]
    assert merged([0, 0, 0], [[[1], [2, 3]], None, [[4], [5, 6]]]) == [[[5], [7, 9]]]
    data = Dataset({"t": [0, 1, 1], "v": [[1], [1, 2], [3]], "x": [1, 2, 3]}).group_by([], "t", duplicates="sum")
    with pytest.raises(ValueError, match=r"column 'v', row 1.*lists of 2 and 1 values; drop this column"):
        data[0]
    assert data.drop("v")[0]["x"].tolist() == [1, 5]


@pytest.mark.parametrize("times", [[0, 0, 0, 1], [0, 1, 2, 3]], ids=["repeated", "distinct"])
def test_the_numbers_of_structs_are_merged(times):
    def record(number, word):
        return {"word": word, "n": number, "inner": {"v": [number, 100]}}

    inner = pa.struct([pa.field("v", pa.list_(pa.field("item", pa.int8(), False), 2), False)])
    fields = [pa.field(*field, False) for field in [("word", pa.string()), ("n", pa.int8()), ("inner", inner)]]
    values = [None, record(100, "a"), record(101, "b"), None]
    expected = [{"word": "a", "n": 201, "inner": {"v": [201, 200]}}, None] if times[1] == 0 else values
    assert merged(times, pa.array(values, pa.struct(fields))) == expected


def test_the_time_may_be_a_field_of_a_struct():
    data = Dataset({"s": [{"t": 1, "x": 1}, {"t": 1, "x": 2}, {"t": 3, "x": 4}]})
    rows = pa.table(data.group_by([], "s.t", every=1, duplicates="sum"))["s"][0].as_py()
    assert rows == [{"t": 1, "x": 3}, {"t": 2, "x": None}, {"t": 3, "x": 4}]
    assert data.group_by([], "s.t").split_time(2)[0][0]["s"]["x"].tolist() == [1, 2]


def test_codes_keep_their_first_value():
    data = Dataset({"t": [0, 0], "c": ["b", "a"], "x": [1, 2], "tags": [["b"], ["b", "a"]]}).encode(["c", "tags"])
    first = pa.table(data).to_pylist()[0]
    (row,) = pa.table(data.stack("v", ["x", "c"]).group_by([], "t", duplicates="mean")).to_pylist()
    assert (row["v"], row["tags"]) == ([[1.5, first["c"]]], [first["tags"]])


@pytest.mark.parametrize(
    "values",
    [
        pa.array([[], [{"sku": "a", "n": 1}], [{"sku": "b", "n": 2}]]),
        pa.array([[], [("a", 1)], [("b", 2)]], pa.map_(pa.string(), pa.int64())),
    ],
    ids=["structs", "map"],
)
def test_records_are_not_merged_by_position(values):
    assert merged([0, 0, 1], values) == merged([0, 1, 2], values)[1:]
    with pytest.raises((sheaf.SheafError, pa.ArrowInvalid), match=r"column 'v', row 2.*lists of structs, or maps"):
        merged([0, 1, 1], values)
