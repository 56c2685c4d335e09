"""Loader options that are legal and do not do what was meant, and the options of PyTorch's DataLoader."""

import inspect
import warnings

import numpy as np
import pytest
import sheaf
import torch
from sheaf import Pack, Pad, Windows

TOKENS = {"input_ids": [[5, 6], [7, 8]], "labels": [[5, 6], [7, 8]], "learn": [[True, True], [True, True]]}
SERIES = {"x": [[1, 2, 3]]}


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (TOKENS, {"bucket": "labels", "pad": Pad(length=4)}, "bucket.*max_length"),
        (TOKENS, {"workers": 2}, "workers=2.*threads="),
        (SERIES, {"windows": Windows({"x": [-1]}, sample="next", stride=2)}, "stride=2"),
    ],
)
def test_an_idle_option_warns_once_and_names_the_fix(data, options, words):
    with pytest.warns(sheaf.SheafWarning, match=words) as caught:
        loader = sheaf.Loader(data, 4, **options)
        list(loader), list(loader)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (TOKENS, {"pack": Pack(4, blank_first=["labels"]), "pad": {"labels": Pad(fill=0)}}),
        (TOKENS, {"pack": Pack(4, blank_first=["labels"]), "pad": Pad(fill=1)}),
        (TOKENS, {"pack": Pack(4, blank_first=["learn"])}),
        (TOKENS, {"bucket": "labels", "pad": Pad(max_length=4, multiple_of=4)}),
        ({"x": np.ones((2, 8))}, {"pad": Pad(max_length=8, multiple_of=4)}),
        (TOKENS, {"seed": 3, "cast": {"float64": "float32"}, "workers": 0}),
        (SERIES, {"windows": Windows({"x": [0]}, sample="last", count=2, stride=2), "pad": Pad(fill="edge")}),
    ],
)
def test_ordinary_options_do_not_warn(data, options):
    with warnings.catch_warnings(action="error"):
        assert list(sheaf.Loader(data, 4, **options))


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (TOKENS, lambda: {"pack": Pack(4, blank_first=["input_ids"])}, r"'input_ids': Pad\(fill=-100\)"),
        (TOKENS, lambda: {"pack": Pack(4, strategy="concat", overflow="truncate")}, "truncate.*best_fit"),
        (TOKENS, lambda: {"pad": Pad(length=5, multiple_of=4)}, "length=5.*multiple_of=4.*max_length"),
        (TOKENS, lambda: {"pad": Pad(jagged=True, multiple_of=4)}, "jagged.*multiple_of"),
        (SERIES, lambda: {"windows": Windows({"x": [0]}, count=2)}, "count=2.*sample='random'"),
        (SERIES, lambda: {"windows": Windows({"x": [-1]}, sample="next", count=2)}, "count=2"),
        (SERIES, lambda: {"windows": Windows({"x": [0]}), "pad": Pad(max_length=2)}, "max_length.*leave it out"),
        ({"x": np.ones((2, 8))}, lambda: {"pad": Pad(max_length=2)}, "max_length.*'x' has a fixed length"),
        ({"n": [1, 2], "x": [1.0, None]}, lambda: {"pad": Pad(fill=0)}, r"pad={'x': Pad\(fill="),
    ],
)
def test_an_option_that_cannot_be_honoured_is_rejected(data, options, words):
    with pytest.raises(sheaf.SheafError, match=words):
        sheaf.Loader(data, 4, **options())


def test_blank_first_writes_the_label_that_a_loss_ignores():
    (batch,) = sheaf.Loader(TOKENS, 1, pack=Pack(5, blank_first=["labels"]))
    assert batch["labels"].tolist() == [[-100, 6, -100, 8, -100]]


@pytest.mark.parametrize("loader", [sheaf.Loader, sheaf.torch.Loader])
def test_each_option_of_dataloader_names_its_counterpart(loader):
    ours = {"drop_last": "tail", "num_workers": "threads", "collate_fn": "transform", "generator": "seed"}
    for option in set(inspect.signature(torch.utils.data.DataLoader).parameters) - {"batch_size", "shuffle"}:
        with pytest.raises(TypeError, match=f"{option} is an option of DataLoader.*{ours.get(option, '')}"):
            loader(SERIES, 1, **{option: 1})


def test_a_misspelt_option_suggests_the_nearest():
    with pytest.raises(TypeError, match="no option 'shufle'; did you mean 'shuffle'"):
        sheaf.Loader(SERIES, 1, shufle=True)
