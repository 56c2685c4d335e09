"""cast, default_dtype and cast_inputs."""

import jax
import numpy as np
import pytest
import sheaf
import torch
from vectors import assert_same, cases, check, decode

OPS = {
    "default_dtype": lambda dtype: sheaf.default_dtype(dtype).name,
    "default_cast": lambda tree: sheaf.cast(tree, sheaf.default_dtype),
}


@pytest.mark.parametrize("case", cases("tree", *OPS))
def test_vector(case):
    check(case, lambda: OPS[case["op"]](**decode(case["args"])))


def test_a_path_wins_over_its_parent_and_that_over_a_dtype():
    tree = {"a": {"x": np.ones(1), "y": [np.ones(1)]}, "b": np.ones(1), "c": np.int8([1]), "n": 1, "s": np.array(["a"])}
    found = sheaf.cast(tree, {"a.x": "int8", "a": np.int16, "float64": torch.float32})
    assert_same(found, tree | {"a": {"x": np.int8([1]), "y": [np.int16([1])]}, "b": np.float32([1])})


def test_arrays_move_between_frameworks_as_copies():
    array = np.ones(2)
    moved = sheaf.cast((array, jax.numpy.ones(1), "text"), to="torch")
    moved[0].zero_()
    assert array.tolist() == [1, 1] and moved[1].dtype == torch.float32 and moved[2] == "text"
    assert isinstance(sheaf.cast(moved, "bfloat16", to="jax")[0], jax.Array)


def test_a_gradient_flows_through_a_cast():
    weight = torch.ones(1, requires_grad=True)
    (sheaf.cast(weight, "float64", to="torch") * 3).backward()
    assert weight.grad.item() == 3


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dtypes": {"big": "int32"}}, ValueError, "column 'big'"),
        ({"to": "jax"}, ValueError, "column 'big'"),
        ({"dtypes": {"half": "int64"}}, ValueError, "column 'half'.*0.5"),
        ({"dtypes": {"bug": "int64"}}, KeyError, "did you mean 'big'"),
        ({"dtypes": 3}, TypeError, "not a dtype"),
        ({"to": "mxnet"}, ValueError, "mxnet"),
    ],
)
def test_no_value_changes_in_silence(options, error, message):
    with pytest.raises(error, match=message) as raised:
        sheaf.cast({"big": np.array([2**40]), "half": np.array([0.5])}, **options)
    assert isinstance(raised.value, sheaf.SheafError)


def test_cast_inputs_casts_every_argument_but_self():
    results = []

    class Trainer(sheaf.tree.Namespace):
        @sheaf.cast_inputs(callback=results.append)
        def step(self, batch, log, *rest, **named):
            self.steps = 1
            log.append("stepped")
            return batch["done"].dtype, rest[0].dtype, named["x"].dtype

    trainer, batch, log = Trainer(), {"done": np.array([True])}, []
    trainer.weight = np.ones(1)
    assert trainer.step(batch, log, np.int64([1]), x=np.ones(1)) == (torch.float32, torch.int32, torch.float64)
    assert (trainer.steps, log, len(results), batch["done"].dtype) == (1, ["stepped"], 1, bool)


def test_cast_inputs_takes_a_caster_or_paths():
    assert sheaf.cast_inputs(caster=len)(lambda x, y: (x, y))([np.ones(3)], "y") == ([3], "y")
    assert (
        sheaf.cast_inputs({"batch.x": "int8"}, to="numpy")(lambda batch: batch["x"].dtype)({"x": np.ones(1)}) == "int8"
    )
