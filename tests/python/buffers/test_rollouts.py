"""`Buffer` as the store of an on-policy rollout."""

import numpy as np
import pytest
import sheaf
import torch
from programs import last_figures
from sheaf import Buffer, Spec
from vectors import assert_same


@pytest.fixture
def rollout():
    buffer = Buffer.zeros({"obs": {"xy": Spec((2,))}, "id": Spec((), "int64"), "done": Spec((), "bool")}, (5, 3))
    ids = np.arange(15).reshape(5, 3)
    buffer[:] = {"obs": {"xy": np.stack([ids, -ids], -1)}, "id": ids}
    return buffer


def test_a_key_reads_and_writes_a_whole_array(rollout):
    assert_same(rollout["id"], np.arange(15).reshape(5, 3))
    assert_same(rollout["obs"], {"xy": rollout["obs.xy"]})
    rollout["id"] = rollout["id"] * 2
    rollout["obs"] = {"xy": 0.5}
    assert rollout[4, 2]["id"] == 28
    assert_same(rollout["obs.xy"], np.full((5, 3, 2), 0.5, np.float32))
    with pytest.raises(sheaf.errors.SheafKeyError, match="did you mean 'done'"):
        rollout["dome"]
    with pytest.raises(sheaf.errors.SheafValueError, match=r"'obs\.xy'.*broadcast"):
        rollout["obs.xy"] = np.ones(7)


def test_a_write_through_a_key_is_not_lost_in_silence(rollout):
    with pytest.raises(ValueError, match="read-only"):
        rollout["id"][0] = 9


def test_python_numbers_are_values(rollout):
    rollout[1] = {"obs": {"xy": 1.5}, "id": 7, "done": True}
    assert_same(rollout[1, 0], {"obs": {"xy": np.float32([1.5, 1.5])}, "id": np.array(7), "done": np.array(True)})
    with pytest.raises(sheaf.errors.SheafValueError, match="'id'"):
        rollout[1] = {"id": 0.5}


def test_minibatches_give_each_row_once_in_a_fresh_order(rollout):
    def order(**options):
        batches = list(rollout.minibatches(4, axes=2, **options))
        assert [len(batch["id"]) for batch in batches] == [4, 4, 4, 3]
        assert all((batch["obs"]["xy"][:, 1] == -batch["id"]).all() for batch in batches)
        return np.concatenate([batch["id"] for batch in batches]).tolist()

    assert sorted(order()) == list(range(15))
    assert order() != order()
    assert order(seed=1) == order(seed=1) != order(seed=2)
    assert len(rollout.minibatches(4, axes=2)) == 4
    batch = next(rollout.minibatches(2, to="torch"))
    assert isinstance(batch["id"], torch.Tensor)
    assert batch["obs"]["xy"].shape == (2, 3, 2)


@pytest.mark.parametrize(
    ("arrays", "arguments", "words"),
    [
        ({"a": np.ones(3)}, (0,), "size"),
        ({"a": np.ones(3)}, (1, 0), "axes"),
        ({"a": np.ones(3)}, (1, 2), "'a'.*axes=2"),
        ({"a": np.ones(3), "b": np.ones(4)}, (1,), r"'b'.*\[3\]"),
    ],
)
def test_minibatches_reject_what_has_no_rows(arrays, arguments, words):
    with pytest.raises(sheaf.errors.SheafValueError, match=words):
        Buffer(arrays).minibatches(*arguments)


def test_a_buffer_is_a_source_as_it_is_at_that_moment(rollout):
    expected, data = rollout[:], sheaf.Dataset(rollout)
    assert_same(next(iter(sheaf.Loader(rollout, 5))), expected)
    rollout["id"] = 0
    assert_same(data[:], expected)
    with pytest.raises(sheaf.errors.SheafValueError, match=r"'b'.*3 rows"):
        sheaf.Dataset(Buffer({"a": np.ones(3), "b": np.ones(4)}))


@pytest.mark.parametrize("dtype", ["M8[D]", "M8[s]", "M8[ns]", "m8[ms]"])
def test_nat_in_a_buffer_is_null_in_a_dataset(dtype):
    buffer = Buffer({"id": np.arange(3), "time": np.array([5, "NaT", 7], dtype)})
    assert sheaf.Dataset(buffer, where="time IS NULL").select("id")[:]["id"].tolist() == [1]


def test_the_ppo_example_beats_acting_at_random(tmp_path):
    score, _, at_random = last_figures(tmp_path, "ppo", "--rollouts=15")
    assert score > 3 * at_random
