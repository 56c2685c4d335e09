"""Every public object shows what it is."""

import importlib
import inspect

import numpy as np
import pytest
import sheaf
from sheaf import Pad, Spec, tree

ROWS = {"input_ids": [[1, 2], [3]]}


@pytest.mark.parametrize(
    "call",
    [
        "Pad()",
        "Pad(side='left', fill=-100, length=(8, None))",
        "Pack(length=128, overflow='split')",
        "Windows(spans={'x': range(-3, 1), 'y': ('x', [1])}, stride=2)",
        "Windows.forecast('sales', past=28, future=7)",
        "Windows.forecast(['a', 'b'], past=28, future=7, known=['price'], sample='last', min_past=0, min_future=1)",
        "Image(size=224, flip=0.5)",
        "NStep(n=3, gamma=0.99, reward='reward', last=())",
        "Vocabulary('auto', min_count=5)",
        "Vocabulary(['a', 'b'], reserved=1, unknown=0)",
        "Spec((None, 3), 'int32')",
        "BoundedSpec((2,), 'int64', 0, 4)",
        "Collate()",
        "Collate(pad=Pad(fill=1), to='torch')",
    ],
)
def test_options_show_the_call_that_made_them(call):
    assert repr(eval(call, vars(sheaf).copy())) == call


def test_an_option_may_be_an_array():
    assert repr(sheaf.Image(dtype="float32", mean=np.zeros(3))) == "Image(dtype='float32', mean=array([0., 0., 0.]))"


def test_a_long_vocabulary_is_truncated():
    assert (
        repr(sheaf.Vocabulary(range(50_000), reserved=2)) == "Vocabulary([0, 1, 2, 3, 4, ... 49,995 more], reserved=2)"
    )


def test_loaders_show_their_data_and_the_options_given():
    data = sheaf.Dataset(ROWS)
    assert repr(sheaf.Loader(data, 2, shuffle=True)) == f"Loader({data!r}, batch_size=2, shuffle=True)"
    assert repr(sheaf.torch.Loader(data, 2, seed=3)) == f"sheaf.torch.Loader({data!r}, batch_size=2, seed=3)"
    for_model = sheaf.transformers.Loader(data, 2, causal=True, pad=Pad(side="left"))
    assert repr(for_model) == f"sheaf.transformers.Loader({data!r}, batch_size=2, pad=Pad(side='left'), causal=True)"


def test_trainers_show_their_loaders(tmp_path):
    import torch
    import transformers

    train, valid = sheaf.Loader(ROWS, 2), sheaf.Loader(ROWS, 1)
    assert repr(sheaf.lightning.DataModule(train, valid)) == f"DataModule(train={train!r}, valid={valid!r})"
    arguments = transformers.TrainingArguments(tmp_path, report_to=[])
    trainer = sheaf.transformers.Trainer(torch.nn.Linear(1, 1), arguments, train_dataset=train)
    assert repr(trainer) == f"sheaf.transformers.Trainer(Linear, train_dataset={train!r})"


def test_buffers_and_trees_show_what_they_hold():
    replay = sheaf.ReplayBuffer({"obs": Spec((4,))}, 1234)
    replay.add({"obs": np.ones(4)})
    assert "ReplayBuffer" in repr(replay) and "1234" in repr(replay).replace(",", "")
    assert repr(replay.sample(1)[1]).startswith("SampleInfo(index=array([0]), weight=array([1.]")
    assert "obs" in repr(sheaf.Buffer.zeros({"obs": Spec((4,))}, 8))
    assert repr(tree.flatten({"a": (1, None)})[1]) == "TreeDef(dict('a': tuple(*, None)))"
    assert repr(tree.Static("relu")) == "Static('relu')"


@pytest.mark.parametrize("name", ["", ".tree", ".torch", ".transformers", ".lightning", ".ray"])
def test_no_public_class_shows_only_its_address(name):
    if name == ".ray":
        pytest.importorskip("ray")
    module = importlib.import_module(f"sheaf{name}")
    classes = list(filter(inspect.isclass, (getattr(module, name) for name in module.__all__)))
    assert classes and not [cls for cls in classes if cls.__repr__ is object.__repr__]
