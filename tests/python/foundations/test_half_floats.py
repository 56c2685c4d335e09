"""Casts to 16-bit floats round once, to the nearest value."""

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
import sheaf


def near_ties(dtype, source):
    """Each midpoint between two finite values of `dtype`, and its neighbours in `source`."""
    largest = np.array(ml_dtypes.finfo(dtype).max, dtype).view(np.uint16)
    values = np.arange(int(largest) + 1, dtype=np.uint16).view(dtype).astype(np.float64)
    ties = ((values[:-1] + values[1:]) / 2).astype(source)
    positive = np.concatenate([np.nextafter(ties, source(0)), ties, np.nextafter(ties, source(np.inf))])
    return np.concatenate([positive, -positive, np.array([np.inf, -np.inf, -0.0], source)])


@pytest.mark.parametrize("source", [np.float64, np.float32])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_cast_equals_numpys(dtype, source):
    values = near_ties(dtype, source)
    loader = sheaf.Loader({"x": values}, len(values), cast={"x": np.dtype(dtype).name}, to="arrow")
    found = np.asarray(pa.record_batch(next(iter(loader)))["x"])
    np.testing.assert_array_equal(found.view(np.uint16), values.astype(dtype).view(np.uint16))


def test_specs_stacks_and_requests_round_as_numpy_does():
    values = np.append(near_ties(np.float16, np.float64)[::97], [65519.999, np.nan])
    expected = values.astype(np.float16)
    declared = sheaf.Dataset({"x": values}, spec={"x": sheaf.Spec((), "float16")})
    stacked = sheaf.Dataset({"x": values}).stack("y", ["x"], dtype="float16")
    requested = sheaf.Dataset({"x": expected}).preparation({"x": values})
    for data, name in (declared, "x"), (stacked, "y"), (requested, "x"):
        np.testing.assert_array_equal(np.ravel(pa.table(data)[name].to_pylist()), expected)
