"""`split(by=)` and `folds`."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from sheaf import Dataset


def column(data, name):
    return pa.table(data.select(name))[name].to_pylist()


def visits(count=3000, patients=400):
    rng = np.random.default_rng(0)
    patient = rng.integers(0, patients, count)
    return pa.table({"id": np.arange(count), "patient": patient, "x": rng.normal(patient), "ill": patient % 7 == 0})


def test_a_key_stays_on_its_side_when_rows_come_and_go_and_however_it_is_stored(tmp_path):
    table = visits()
    train, test = Dataset(table).split(0.25, by="patient")
    held_out = set(column(test, "patient"))
    assert sorted(column(train, "id") + column(test, "id")) == list(range(3000))
    assert not held_out & set(column(train, "patient")) and 70 < len(held_out) < 130
    assert set(column(Dataset(table).split(0.25, seed=1, by="patient")[1], "patient")) != held_out
    fewer = table.take(np.arange(2999, 0, -3))
    expected = [row["id"] for row in fewer.to_pylist() if row["patient"] in held_out]
    for dtype in (pa.int64(), pa.uint16(), pa.uint64(), pa.float64()):
        data = Dataset(fewer.set_column(1, "patient", fewer["patient"].cast(dtype)))
        assert column(data.split(0.25, by="patient")[1], "id") == expected
    rare = sheaf.Vocabulary(unknown=0, min_count=3)
    assert column(Dataset(fewer).encode("patient", rare).split(0.25, by="patient")[1], "id") == expected

    texts = pa.table({"id": table["id"], "patient": [f"p{own}" if own % 50 else None for own in range(3000)]})
    pq.write_table(texts, tmp_path / "a.parquet", row_group_size=700)
    sides = [Dataset(source).split(0.25, by="patient")[1] for source in (texts, tmp_path / "a.parquet")]
    assert column(sides[0], "id") == column(sides[1], "id") == column(pickle.loads(pickle.dumps(sides[1])), "id")


def test_the_sides_of_keys_are_those_of_every_release():
    keys = Dataset({"n": range(12), "name": list("abcdefghijkl")})
    assert column(keys.split(0.5, by="n")[1], "n") == [0, 1, 3, 4, 5, 6, 7, 11]
    assert column(keys.split(0.5, seed=3, by=["name", "n"])[1], "n") == [1, 3, 4, 6, 8, 9, 10]
    train, _ = Dataset({"n": range(24)}).split(0.5, by="n")
    assert column(train.split(0.5, by="n")[1], "n") == [12, 20, 21]


def test_a_second_split_by_the_same_key_has_its_own_share(tmp_path):
    train, _ = Dataset({"key": range(2000)}).split(0.1, by="key")
    for fraction in (0.1, 0.25):
        rest, valid = train.split(fraction, by="key")
        assert abs(len(valid) / len(train) - fraction) < 0.03 and len(rest) + len(valid) == len(train)
        assert column(pickle.loads(pickle.dumps(valid)), "key") == column(valid, "key")
    train.write(tmp_path / "train.parquet")
    reopened = Dataset(tmp_path / "train.parquet")
    for data in (train, reopened):
        assert all(abs(len(valid) / len(train) - 0.2) < 0.03 for _, valid in data.folds(5, by="key"))
    with pytest.raises(ValueError, match=r"earlier split.*seed=1"):
        len(reopened.split(0.25, by="key")[1])
    assert abs(len(reopened.split(0.25, seed=1, by="key")[1]) / len(train) - 0.25) < 0.03


@pytest.mark.parametrize("patients", [5, 12, 400])
@pytest.mark.parametrize("options", [{}, {"stratify": "ill"}, {"by": "patient"}, {"by": "patient", "stratify": "ill"}])
def test_every_row_is_in_one_fold_and_steps_are_fitted_on_the_others(patients, options):
    table = visits(1003, patients)
    x, ill = table["x"].to_numpy(), table["ill"].to_numpy()
    folds = Dataset(table).scale("x").folds(5, **options)
    held_out = [column(valid, "id") for _, valid in folds]
    assert sorted(np.concatenate(held_out)) == list(range(1003)) and len(folds) == 5
    for (train, valid), ids in zip(folds, held_out, strict=True):
        others = np.setdiff1d(np.arange(1003), ids)
        assert column(train, "id") == others.tolist() and len(valid) == len(ids) > 0
        np.testing.assert_allclose(column(valid, "x"), (x[ids] - x[others].mean()) / x[others].std(), atol=1e-5)
        if "by" in options:
            assert not set(column(train, "patient")) & set(column(valid, "patient"))
            assert 120 < len(ids) < 290
        else:
            assert len(ids) in (200, 201)
        if "stratify" in options and ("by" not in options or patients == 400):
            assert abs(ill[ids].sum() - ill.sum() / 5) <= (5 if "by" in options else 1)
    assert held_out != [column(valid, "id") for _, valid in Dataset(table).folds(5, seed=1, **options)]


def test_a_later_step_and_a_vocabulary_follow_each_fold():
    data = Dataset({"word": list("aabbc"), "x": [1.0, 2.0, 4.0, 8.0, 16.0]})
    for train, valid in data.encode("word", sheaf.Vocabulary(unknown=0)).folds(5):
        x = np.array(column(train, "x"))
        assert ("c" in valid.vocabulary["word"].values) == (16 in x)
        np.testing.assert_allclose(column(valid.scale("x"), "x"), (column(valid, "x") - x.mean()) / x.std(), rtol=1e-6)


def test_copies_and_the_parts_of_a_mix_keep_to_their_fold():
    small = Dataset({"id": range(10)})
    for train, valid in sheaf.concat([small, small]).folds(3):
        assert not set(column(train, "id")) & set(column(valid, "id"))
    mixed = sheaf.mix([small, {"id": range(10, 100)}], [1, 1])
    assert sorted(own for _, valid in mixed.folds(5) for own in set(valid[:]["id"])) == list(range(100))
    assert all(np.mean(np.array(column(valid, "id")) < 10) == 0.5 for _, valid in mixed.folds(5))


def test_too_few_rows_or_keys_are_rejected():
    data = Dataset({"key": [1, 1, 1], "list": [[1], [2], [3]]})
    with pytest.raises(ValueError, match="a row for each fold"):
        data.folds(4)
    with pytest.raises(ValueError, match="a key for each fold"):
        len(data.folds(2, by="key")[0][0])
    with pytest.raises(ValueError, match="leaves a dataset empty"):
        len(data.split(0.5, by="key")[0])
    with pytest.raises(TypeError, match="one value a row"):
        data.split(0.5, by="list")
