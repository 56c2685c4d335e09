"""`Windows.forecast(scale=)`, against NumPy."""

import numpy as np
import pyarrow as pa
import pytest
from sheaf import Loader, Pad, Windows


def batch_of(rows, scale, past=3, future=2, sample="all", **options):
    (batch,) = Loader(
        rows, 10_000, windows=Windows.forecast("x", past=past, future=future, scale=scale, sample=sample), **options
    )
    return batch


@pytest.mark.parametrize("method", ["standard", "mean"])
@pytest.mark.parametrize("lanes", [(), (3,), (2, 2), (7,)])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "int64"])
def test_windows_are_scaled_by_the_real_values_of_their_past(dtype, lanes, method):
    rng = np.random.default_rng(0)
    x = rng.normal(5, 30, (4, 60, *lanes)).astype(dtype)
    if "float" in dtype:
        x[1:][rng.random(x[1:].shape) < 0.3] = np.nan
        x[3, :25] = np.nan
    raw, found = (batch_of({"x": x}, scale, past=19, future=5) for scale in (None, method))

    def real(name):
        return np.ma.array(raw[name].astype(float), mask=~raw[f"{name}_mask"])

    loc = real("past_x").mean(1).filled(0) * (method == "standard")
    scale = (real("past_x").std(1) if method == "standard" else abs(real("past_x")).mean(1)).filled(0)
    scale[scale == 0] = 1
    expected = {name: ((real(name) - loc[:, None]) / scale[:, None]).filled(0) for name in ("past_x", "future_x")}
    for name, values in (expected | {"x_loc": loc, "x_scale": scale}).items():
        assert found[name].dtype == (dtype if "float" in dtype else "float32") and found[name].shape == values.shape
        np.testing.assert_allclose(found[name], values, rtol=1e-4, atol=1e-4, err_msg=name)


def test_a_constant_has_a_scale_of_exactly_one():
    batch = batch_of({"x": [[0.1] * 30]}, "standard", past=21)
    assert (batch["x_scale"] == 1).all() and (batch["x_loc"] == 0.1).all() and not batch["future_x"].any()


def test_a_cast_rounds_after_scaling():
    batch = batch_of({"x": [[1e12 + step for step in (0, 2, 5)]]}, "standard", 2, 1, "last", cast={"x": "float32"})
    assert batch["past_x"].tolist() == [[-1, 1]] and batch["future_x"].tolist() == [[4]]
    assert batch["past_x"].dtype == batch["x_scale"].dtype == "float32"
    assert batch_of({"x": [[1, 2, 3]]}, "mean", cast={"x": "float16"})["x_scale"].dtype == "float32"


@pytest.mark.parametrize(
    ("pad", "past"),
    [(Pad(fill=-9), [-9, 1, -9]), (Pad(fill="edge"), [1, 1, 1]), (Pad(mask=False, lengths=True), [0, 1, 0])],
)
def test_padding_is_left_out_of_the_statistics(pad, past):
    batch = batch_of({"x": [[4, None, 8, 12]]}, "mean", sample="last", pad=pad)
    assert batch["past_x"].tolist() == [past] and batch["future_x"].tolist() == [[2, 3]]


def test_only_targets_are_scaled_and_each_by_itself():
    rows = {"a": [[2, 4]], "b": [[5, 20]], "c": [[3, 6]]}
    loader = Loader(rows, 1, windows=Windows.forecast(["a", "b"], past=1, future=1, known=["c"], scale="mean"))
    (batch,) = loader
    assert [batch[f"future_{name}"].item() for name in "abc"] == [2, 4, 6] and batch["b_scale"].tolist() == [5]
    assert {name: spec.dtype for name, spec in loader.spec.items()} == {name: own.dtype for name, own in batch.items()}


def test_a_true_forecast_of_vectors_that_are_plain_lists():
    batch = batch_of({"x": [[[1, 10], [3, 30]]]}, "standard", 2, 1, "next")
    assert batch["x_loc"].tolist() == [[2, 20]] and batch["past_x"].tolist() == [[[-1, -1], [1, 1]]]


def test_other_outputs_have_the_statistics():
    rows = {"x": [[1.0, 3.0, 5.0]]}
    assert pa.record_batch(batch_of(rows, "standard", 2, 1, "last", to="arrow"))["x_loc"].to_pylist() == [2]
    (row,) = batch_of(rows, "standard", 2, 1, "last", collate=list)
    assert row["x_loc"] == 2 and row["future_x"].tolist() == [3]


def test_errors():
    with pytest.raises(ValueError, match="'standard', 'mean'"):
        Windows.forecast("x", past=1, future=1, scale="median")
    with pytest.raises(TypeError, match="target of numbers"):
        batch_of({"x": [list("abc")]}, "mean")
    with pytest.raises(TypeError, match="cast it to a float"):
        batch_of({"x": [[1, 2, 3]]}, "mean", cast={"x": "int32"})


@pytest.mark.parametrize("scale", [None, "mean"])
def test_edge_padding_does_not_copy_the_future_into_an_empty_past(scale):
    windows = Windows.forecast("x", past=2, future=1, min_past=0, scale=scale)
    (batch,) = Loader({"x": [[1.0, 9.0]]}, 8, windows=windows, pad=Pad(fill="edge"))
    assert batch["past_x"].tolist() == [[0, 0], [1, 1]] and batch["past_x_mask"].sum(1).tolist() == [0, 1]
