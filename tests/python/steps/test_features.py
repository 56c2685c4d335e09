"""`stack` and `scale` on columns that would lose their meaning or their digits."""

import json

import numpy as np
import pandas as pd
import pytest
import sheaf
from sheaf import Dataset, Loader, Spec, Windows


def through_json(stats):
    return json.loads(json.dumps(stats))


def standard(values):
    return (values - values.mean(0)) / values.std(0)


@pytest.fixture
def stacked():
    return through_json(Dataset({"n_pay": [800, 1000], "n_age": [20, 40]}).stack("x", "n_*").stats("x"))


def test_the_statistics_of_a_stack_put_other_rows_in_its_order(stacked):
    assert Dataset({"n_age": [50], "n_pay": [800]}).stack("x", "n_*").scale("x", stacked)[:]["x"].tolist() == [[-1, 2]]


def test_the_statistics_of_a_stack_are_rejected_for_other_columns(stacked):
    with pytest.raises(sheaf.SheafError, match=r"n_pay|n_kids"):
        Dataset({"n_age": [20], "n_kids": [2]}).stack("x", "n_*").scale("x", stacked)[:]


def test_large_values_keep_their_differences_through_stack_and_scale():
    seconds = 1_700_000_000 + np.arange(4)
    scaled = Dataset({"at": seconds, "n": range(4)}).stack("x", ["at", "n"]).scale("x")[:]["x"]
    np.testing.assert_allclose(scaled[:, 0], standard(seconds), rtol=1e-6)


@pytest.mark.parametrize(("value", "dtype"), [(1e300, "float32"), (300, "int8")])
def test_stack_rejects_a_value_that_overflows(value, dtype):
    with pytest.raises(sheaf.SheafError, match=dtype):
        Dataset({"a": [value], "b": [1]}).stack("x", ["a", "b"], dtype)[:]


def test_the_row_labels_of_a_data_frame_are_not_stacked():
    frame = pd.DataFrame({"a": [1.0, 2, 3, 4], "b": [5.0, 6, 7, 8]}).query("a != 3")
    assert Dataset(frame).stack("x", "*")[:]["x"].tolist() == frame.to_numpy().tolist()


def test_a_wildcard_in_scale_passes_over_codes():
    batch = Dataset({"price": [1.0, 3], "colour": ["b", "a"]}).encode("colour").scale("*")[:]
    assert (batch["price"].tolist(), batch["colour"].tolist()) == ([-1, 1], [1, 0])


def test_equal_quantiles_fall_back_to_the_range():
    claims = np.r_[np.zeros(996), 3, 5, 9, 50]
    scaled = Dataset({"x": claims}).scale("x", method="quantile")[:]["x"]
    np.testing.assert_allclose(scaled, claims / 25 - 1, rtol=1e-6)


def test_quartiles_are_not_taken_for_the_outer_quantiles():
    data = Dataset({"x": np.arange(101.0)})
    with pytest.raises(sheaf.SheafError, match="quantiles"):
        data.scale("x", through_json(data.stats(quantiles=[0.25, 0.75])), method="quantile")
    scaled = data.scale("x", through_json(data.stats(quantiles=[0.01, 0.5, 0.99])), method="quantile")[:]["x"]
    assert scaled[[1, 50, 99]].tolist() == pytest.approx([-1, 0, 1])


def test_a_column_that_is_constant_but_for_rounding_is_scaled_as_a_constant():
    stats = Dataset({"gap": [0.1 + 0.2, 0.3, 0.3, 0.3]}).stats()
    assert Dataset({"gap": [0.3, 0.4]}).scale("gap", stats)[:]["gap"].tolist() == [0, 0]


@pytest.mark.parametrize("width", [2, 80])
def test_plain_lists_of_one_length_are_scaled_as_a_spec_says(width):
    vectors = np.arange(12.0)[:, None] + 100 * np.arange(width)
    with pytest.raises(sheaf.SheafError, match="spec"):
        Dataset({"x": vectors.tolist()}).scale("x")[:]
    scaled = Dataset({"x": vectors.tolist()}, spec={"x": Spec((width,), "float64")}).scale("x")[:]["x"]
    np.testing.assert_allclose(scaled, standard(vectors), rtol=1e-6)


def test_days_that_were_scaled_one_by_one_are_rejected_under_windows():
    data = Dataset({"d_1": [1.0, 3.0], "d_2": [10.0, 30.0], "d_3": [100.0, 300.0]}).stack("y", "d_*").scale("y")
    with pytest.raises(sheaf.SheafError, match="scale"):
        list(Loader(data, 8, windows=Windows.forecast("y", past=2, future=1)))


def test_a_fill_does_not_make_the_extended_time_steps_real():
    data = Dataset({"t": [1, 2, 3], "x": [1.0, 2.0, 3.0]}, order_by="t", every=1).extend(2).scale("x", fill=0)
    (batch,) = Loader(data, 8, windows=Windows.forecast("x", past=2, future=2, sample="next"))
    assert batch["anchor"].tolist() == [3]
