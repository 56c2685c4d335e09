"""A user's program, which `mypy` checks. Each `type: ignore` marks a mistake that it must catch."""

# mypy: warn-unused-ignores

from pathlib import Path
from typing import assert_type

import numpy as np
import sheaf
import torch
from numpy.typing import NDArray


def right(folder: Path) -> None:
    data = sheaf.Dataset(folder / "reviews.parquet", vocabulary={"user.country": "auto"})
    train, test = data.filter("stars > 1").split(0.1)
    test = test.scale("user.age", train.stats())
    assert train.stats()["stars"]["max"] <= 5
    assert data.vocabulary["user.country"].decode([[0]])[0][0].isupper()
    assert len(data[np.arange(3)]["id"]) == len(data[:3]["id"]) == len(data[[0, 1, 2]]["id"])

    pads = {"input_ids": sheaf.Pad(max_length=8)}
    loader = sheaf.Loader(train, 32, pad=pads, cast={"int64": torch.int32, ("user", "age"): np.float32}, to="torch")
    for batch in loader:
        assert batch["input_ids"].shape[1] <= 8
    assert_type(loader.stats.rows, int)
    assert_type(loader.stats.seconds_waiting, float)
    loader.load_state_dict(loader.state_dict())

    series = {"x": [[1.0, 2.0, 3.0]]}
    spans = {"x": range(-1, 1), "next": ("x", [1])}
    sheaf.Loader(series, 2, windows=sheaf.Windows(spans))
    sheaf.torch.Loader(series, 2, windows=sheaf.Windows.forecast("x", past=2, future=1, sample="last"), device="cpu")
    sheaf.Loader(sheaf.mix([test, test], np.array([1.0, 2.0])), 2, transform=lambda batch, rng: batch["id"])
    sheaf.Image((8, 8), dtype=torch.float16, mean=np.zeros(3), std=[0.5, 0.5, 0.5])

    spec = sheaf.BoundedSpec((2,), np.float32, minimum=[-1, 0], maximum=1)
    action: NDArray[np.float32] = spec.sample()
    assert_type(spec.validate(action), NDArray[np.float32])
    replay = sheaf.ReplayBuffer({"action": spec}, 10, alpha=0.5, to="torch")
    replay.add({"action": action})
    steps, info = replay.sample(4)
    replay.update_priorities(info.index, torch.ones(4))
    sheaf.Loader(sheaf.Buffer(sheaf.getitem(steps, np.s_[1:, ...])), 2)

    torch.utils.data.DataLoader(sheaf.torch.Loader(train, 2), batch_size=None)
    assert sheaf.collate([{"x": [1]}], spec={"x": sheaf.Spec((None,), "int8")})["x"].dtype == np.int8
    treedef, numbers, rest = sheaf.tree.partition({"a": 1}, int)
    assert sheaf.tree.combine(treedef, numbers, rest)["a"] == 1
    assert [key.upper() for key in sheaf.tree.merge({"a": 1}, {"b": 2})] == ["A", "B"]


def wrong(data: sheaf.Dataset, loader: sheaf.Loader) -> None:
    sheaf.Dataset(3)  # type: ignore[arg-type]
    sheaf.Dataset(data, spec={"x": "float32"})  # type: ignore[dict-item]
    sheaf.Loader(None, 8)  # type: ignore[arg-type]
    sheaf.Loader(data, 8, drop_last=True)  # type: ignore[arg-type]
    sheaf.Loader(data, 8, tail="skip")  # type: ignore[arg-type]
    sheaf.Loader(data, 8, pad={"x": 0})  # type: ignore[dict-item]
    sheaf.torch.Loader(data, 8, shufle=True)  # type: ignore[call-arg]
    sheaf.transformers.Loader(data, 8, pack=512)  # type: ignore[arg-type]
    sheaf.Windows.forecast("x", past=2, future=1, sample="latest")  # type: ignore[arg-type]
    sheaf.collate([], to="tensorflow")  # type: ignore[arg-type]
    sheaf.Spec((2,), 32)  # type: ignore[arg-type]
    sheaf.tree.Namespace().tree_repr(width=80)  # type: ignore[call-arg]
    print(loader.stats["rows"].upper())  # type: ignore[attr-defined]
    print(loader.stats.row)  # type: ignore[attr-defined]
