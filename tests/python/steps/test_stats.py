"""`Dataset.stats`, against NumPy."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from sheaf import Dataset


def check(found, values, nulls=0):
    expected = {name: getattr(np, f"nan{name}")(values, axis=0) for name in ("min", "max", "mean", "std")}
    expected |= {"count": (~np.isnan(values)).sum(axis=0), "nulls": np.broadcast_to(nulls, values.shape[1:])}
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert np.shape(found[name]) == np.shape(value)
        np.testing.assert_allclose(found[name], value, rtol=1e-7, err_msg=name)


@pytest.mark.parametrize("group_by", [None, "k"])
def test_fixed_dimensions_nan_and_a_large_mean(tmp_path, group_by):
    rng = np.random.default_rng(0)
    x = rng.normal(1e8, 1, (1000, 2, 3))
    x[rng.random(x.shape) < 0.1] = np.nan
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(x)
    table = pa.table({"k": rng.integers(0, 9, 1000), "x": tensors, "name": ["a"] * 1000})
    pq.write_table(table, tmp_path / "rows.parquet", row_group_size=70)
    stats = Dataset(tmp_path, group_by=group_by).stats()
    assert list(stats) == ["k", "x"]
    check(stats["x"], x)


def test_lists_structs_and_nulls():
    items = [[{"p": [1.0, 2.0]}, None], None, [{"p": [None, 6.0]}, {"p": [4.0, 7.0]}]]
    kind = pa.list_(pa.struct({"p": pa.list_(pa.float32(), 2)}))
    hidden = pa.ListArray.from_arrays([0, 1, 2, 4], [1, 999, 2, None], mask=pa.array([False, True, False]))
    stats = Dataset(pa.table({"items": pa.array(items, kind), "x": hidden})).stats()
    check(stats["items.p"], np.array([[1, 2], [np.nan, 6], [4, 7]]), nulls=[2, 1])
    check(stats["x"], np.array([1.0, 2.0]), nulls=1)


def test_the_range_of_integers_is_exact():
    stats = Dataset({"x": [2**62 + 3, 2**62 + 1], "u": np.array([2**64 - 1, 0], np.uint64)}).stats()
    assert [int(stats[name][end]) for name in "xu" for end in ("min", "max")] == [2**62 + 1, 2**62 + 3, 0, 2**64 - 1]


def test_no_values_give_nan():
    stats = Dataset({"x": [1]}, where="x > 1").stats()["x"]
    assert stats["count"] == 0
    assert np.isnan([stats[name] for name in ("min", "max", "mean", "std")]).all()


def test_quantiles_of_few_values_are_numpys():
    x = np.random.default_rng(0).normal(size=(500, 3))
    x[::7, 1] = np.nan
    stats = sheaf.Dataset({"x": x, "y": np.arange(500)}).stats("x", quantiles=[0, 0.01, 0.5, 1])
    assert list(stats) == ["x"]
    np.testing.assert_allclose(stats["x"]["quantiles"], np.nanquantile(x, [0, 0.01, 0.5, 1], axis=0))


@pytest.mark.parametrize("is_sorted", [False, True])
def test_quantiles_of_many_are_near_their_rank_however_they_are_stored(is_sorted):
    x, shares = np.random.default_rng(0).lognormal(size=100_000), [0.001, 0.01, 0.3, 0.99]
    x = np.sort(x) if is_sorted else x
    found = sheaf.Dataset({"x": x}).stats(quantiles=shares)["x"]["quantiles"]
    assert np.abs(np.searchsorted(np.sort(x), found) / len(x) - shares).max() < 0.001
    in_pieces = pa.table({"x": pa.chunked_array(np.array_split(x, 7))})
    assert np.array_equal(sheaf.Dataset(in_pieces).stats(quantiles=shares)["x"]["quantiles"], found)


def test_statistics_pooled_over_a_vector_are_rejected():
    state = pa.array([[0.0 + n, 100.0 + n, -50.0] for n in range(50)], pa.list_(pa.float32()))
    table = pa.table({"episode": np.arange(50) // 10, "state": state})
    for options in ({"group_by": "episode"}, {}):
        with pytest.raises(
            ValueError, match=r"column 'state'.*Spec\(\(3,\), 'float32'\).*Spec\(\(None,\), 'float32'\)"
        ):
            sheaf.Dataset(table, **options).stats()
    declared = sheaf.Dataset(table, group_by="episode", spec={"state": sheaf.Spec((3,), "float32")})
    assert declared.stats()["state"]["mean"].tolist() == [24.5, 124.5, -50]
    for options in ({"group_by": "episode"}, {}):
        pooled = sheaf.Dataset(table, spec={"state": sheaf.Spec((None,), "float32")}, **options)
        check(pooled.stats()["state"], state.flatten().to_numpy().astype(float))
