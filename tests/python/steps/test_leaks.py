"""What is fitted is fitted on the training set, and a held-out row stays out of it."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from chains import twice
from model import column
from sheaf import Dataset, Loader, Vocabulary, Windows

VALUES = np.arange(40.0) ** 3
FREQUENT = Vocabulary(reserved=1, unknown=0, min_count=2)


def assert_scaled_by(part, training):
    found, own = part[:], VALUES[training[:]["id"]]
    np.testing.assert_allclose(found["x"], (VALUES[found["id"]] - own.mean()) / own.std(), rtol=1e-5, atol=1e-6)


@pytest.fixture
def data():
    return Dataset({"id": range(40), "x": VALUES, "y": [0] * 32 + [1] * 8})


@pytest.mark.parametrize(
    "parts",
    [lambda data: data.scale("x").split(0.5), lambda data: [part.scale("x") for part in data.split(0.5)]],
    ids=["before", "after"],
)
def test_both_parts_are_scaled_by_the_training_rows(data, parts):
    train, test = parts(data)
    assert_scaled_by(train, train)
    assert_scaled_by(test, train)


def test_scale_is_fitted_on_the_last_split_of_a_chain(data):
    train, validation = data.scale("x").split(0.25)[0].split(0.25)
    assert_scaled_by(train, train)
    assert_scaled_by(validation, train)


def test_a_test_part_is_scaled_by_the_training_rows_after_the_same_steps(data):
    train, test = (part.filter("y = 0") for part in data.split(0.5))
    assert_scaled_by(test.scale("x"), train)


@pytest.mark.parametrize(
    "joined",
    [lambda parts: sheaf.concat(parts).scale("v"), lambda parts: sheaf.concat([part.scale("v") for part in parts])],
    ids=["together", "each"],
)
def test_a_step_that_the_parts_of_a_concat_share_is_fitted_once(data, joined):
    """Scaling a stack makes the steps after the stack again."""
    shared = data.stack("v", "y").map(twice, "id").scale("x")
    train, test = joined([shared.filter("id < 20"), shared.filter("id >= 20")]).split(0.5)
    assert_scaled_by(train, train)
    assert_scaled_by(test, train)
    assert_scaled_by(pickle.loads(pickle.dumps(test)), train)


def test_a_later_part_is_scaled_by_the_earlier_one():
    _, test = Dataset({"t": range(4), "x": [0.0, 2.0, 100.0, 300.0]}, order_by="t").split_time(2)
    assert test.scale("x")[0]["x"].tolist() == [99.0, 299.0]


@pytest.mark.parametrize("is_grouped", [True, False], ids=["groups", "lists"])
def test_what_a_holdout_hides_is_not_fitted_on(is_grouped):
    values = [1.0, 1, 3, 3, 500, 900]
    data = Dataset({"t": range(6), "x": values}, order_by="t") if is_grouped else Dataset({"x": [values]})
    (batch,) = Loader(data.scale("x"), 8, windows=Windows({"x": [0]}, holdout=2))
    assert batch["x"][:, 0].tolist() == [-1, -1, 1, 1]


def test_a_vocabulary_of_frequent_values_counts_no_future_event():
    train, test = Dataset({"t": range(6), "item": list("aabbbb")}, order_by="t").encode("item", FREQUENT).split_time(3)
    assert (train[0]["item"].tolist(), test[0]["item"].tolist()) == ([1, 1, 0], [0, 0, 0])


def test_a_plain_vocabulary_before_a_split_lists_every_value():
    train, test = Dataset({"t": range(4), "item": list("ccab")}, order_by="t").encode("item").split_time(2)
    assert (train[0]["item"].tolist(), test[0]["item"].tolist()) == ([2, 2], [0, 1])


def test_two_codings_from_a_holdout_are_rejected_with_a_split_that_works():
    data = Dataset({"t": range(6), "item": list("aabbbb")}, order_by="t").encode("item", FREQUENT)
    (batch,) = Loader(data, 8, windows=Windows({"item": [0]}, holdout=3))
    assert batch["item"][:, 0].tolist() == [1, 1, 0]
    with pytest.raises(sheaf.SheafError, match=r"split_time\(last="):
        list(Loader(data, 8, windows=Windows({"item": [0]}, sample="last")))
    (batch,) = Loader(data.split_time(last=3)[0], 8, windows=Windows({"item": [0]}))
    assert batch["item"][:, 0].tolist() == [1, 1, 0]


def test_the_splits_of_a_folder_are_fitted_on_its_train_split(tmp_path):
    (tmp_path / "train.csv").write_text("label,n\nbird,0\ncat,5\ndog,10\n")
    (tmp_path / "test.csv").write_text("label,n\ncat,10\ndog,20\n")
    test = Dataset(tmp_path, split="test").encode("label").scale("n", method="range")[:]
    assert (test["label"].tolist(), test["n"].tolist()) == ([1, 2], [1, 3])


def test_a_filter_on_what_is_fitted_must_come_after_the_split(data):
    with pytest.raises(sheaf.SheafError, match=r"'x'.*split first"):
        data.scale("x").filter("x > 0").split(0.5)
    assert data.scale("x").split(0.5)[0].filter("x > 0")[:]["x"].min() > 0


REPEATED = {
    "concat": lambda data: sheaf.concat([data, data.filter("id < 20")]),
    "mix": lambda data: sheaf.mix([data, data.filter("id < 20")], [1, 1]),
    "take": lambda data: data.take([*range(40), *range(20)]),
}


@pytest.mark.parametrize("repeat", REPEATED.values(), ids=REPEATED)
def test_a_row_that_was_repeated_is_on_one_side(data, repeat):
    train, test = (part[:]["id"].tolist() for part in repeat(data).split(0.3))
    assert train and test and not set(train) & set(test)
    assert sorted(train + test) == sorted([*range(40), *range(20)])


def test_weights_apply_to_the_training_set_alone(data):
    train, test = data.balanced("y").split(0.25, stratify="y")
    assert sorted(column(Loader(test, 8))) == test[:]["id"].tolist()
    assert len(set(column(Loader(train, 8)))) < len(train)


@pytest.mark.parametrize("written", ["a.parquet", "b.parquet"], ids=["another file", "other rows"])
def test_a_pickled_part_is_rejected_once_its_folder_has_changed(tmp_path, written):
    pq.write_table(pa.table({"id": range(20)}), tmp_path / "b.parquet")
    train, _ = Dataset(tmp_path).split(0.25)
    saved = pickle.dumps(train)
    assert pickle.loads(saved)[:]["id"].tolist() == train[:]["id"].tolist()
    pq.write_table(pa.table({"id": range(19, -1, -1)}), tmp_path / written)
    with pytest.raises(sheaf.SheafError, match="changed since it was pickled"):
        pickle.loads(saved)[:]


def test_a_pickled_test_part_is_still_fitted_on_the_training_rows(data):
    train, test = data.split(0.5)
    assert_scaled_by(pickle.loads(pickle.dumps(test)).scale("x"), train)
    assert_scaled_by(pickle.loads(pickle.dumps(test.scale("x"))), train)


EVENTS = {"user": list("abababbb"), "t": [1, 1, 2, 5, 3, 6, 8, 9], "x": [10, 20, 11, 21, 12, 22, 23, 24]}


def lists(part):
    return pa.table(part)["x"].to_pylist()


def test_last_cuts_each_series_before_its_own_end():
    users = Dataset(EVENTS).group_by("user", order_by="t")
    assert list(map(lists, users.split_time(last=2))) == [[[10], [20, 21, 22]], [[11, 12], [23, 24]]]
    assert list(map(lists, users.split_time(last=[2, 1]))) == [[[10], [20, 21, 22]], [[11], [23]], [[12], [24]]]


def test_windows_of_the_last_time_steps_look_back_into_training():
    _, test = Dataset(EVENTS).group_by("user", order_by="t").split_time(last=1)
    (batch,) = Loader(test, 8, windows=Windows({"x": [-2, -1, 0]}))
    assert batch["x"].tolist() == [[10, 11, 12], [22, 23, 24]]


@pytest.mark.parametrize(("cuts", "last"), [((), 0), ((), [1, 2]), ((), 5), ((3,), 1), ((), ())])
def test_a_last_that_makes_no_sense_is_rejected(cuts, last):
    with pytest.raises(sheaf.SheafError, match=r"last|split_time"):
        list(map(len, Dataset(EVENTS).group_by("user", order_by="t").split_time(*cuts, last=last)))
