import os
import shutil
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
import sheaf
import torch
from paths import KEPT
from sheaf import BoundedSpec, NStep, ReplayBuffer, Spec, Windows
from vectors import assert_same

SAVED_V1 = KEPT / "replay-v1"


def example(**options):
    """A ring that has wrapped, with open episodes and priorities. The kept save was made from it."""
    specs = {"obs": {"xy": Spec((2,))}, "reward": BoundedSpec((), "float32", 0, 99), "done": Spec((), "bool")}
    replay = ReplayBuffer(specs, 10, envs=2, episode_end="done", alpha=1.0, seed=3, **options)
    ids = np.arange(14).reshape(7, 2)
    replay.extend({"obs": {"xy": np.stack([ids, -ids], -1)}, "reward": ids, "done": ids % 5 == 0}, mask=ids != 8)
    replay.update_priorities([5, 9, 12], [0.5, 4, 2])
    replay.sample(3)
    return replay


def future(replay):
    """What a buffer draws, before and after one more step."""
    options = {"windows": Windows({"obs": range(-3, 3)}), "n_step": NStep(3, 0.5)}
    draws = [replay.sample(50, **options)]
    replay.add({"obs": {"xy": np.ones((2, 2))}, "reward": [1, 2], "done": [False, True]})
    draws.append(replay.sample(50, **options))
    return [(batch, info.index, info.weight) for batch, info in draws]


def test_a_loaded_buffer_draws_what_the_saved_one_would_have(tmp_path):
    replay = example()
    replay.save(tmp_path / "new" / "folder [1]")
    loaded = ReplayBuffer.load(str(tmp_path / "new" / "folder [1]"))
    assert (loaded.specs, loaded.capacity) == (replay.specs, 10)
    assert_same(future(loaded), future(replay))


def test_the_stored_save_of_version_1_loads():
    assert_same(future(ReplayBuffer.load(SAVED_V1)), future(example()))


def example_of_version_2():
    """It has `next_of` and recorded episodes."""
    specs = {"obs": {"xy": Spec((2,))}, "next": {"xy": Spec((2,))}, "reward": Spec(())}
    replay = ReplayBuffer(specs, 8, envs=2, next_of={"next": "obs"}, alpha=1.0, seed=3)
    xy = np.arange(20).reshape(5, 2, 2)
    replay.extend({"obs": {"xy": xy[:-1]}, "next": {"xy": xy[1:]}, "reward": xy[1:, :, 0]})
    recorded = {"obs": {"xy": xy[:3, 0]}, "next": {"xy": xy[1:4, 0]}, "reward": [1, 2, 3], "episode": [0, 0, 1]}
    replay.extend(sheaf.Dataset(recorded, group_by="episode"))
    return replay


def test_the_stored_save_of_version_2_loads():
    def draw(replay):
        batch, info = replay.sample(50, windows=Windows({"next": range(-3, 3)}), n_step=NStep(3, 0.5))
        return batch, info.index

    assert_same(draw(ReplayBuffer.load(SAVED_V1.with_name("replay-v2"))), draw(example_of_version_2()))


def test_other_tools_read_the_steps_oldest_first(tmp_path):
    example().save(tmp_path)
    table = pq.read_table(tmp_path)
    assert table.column_names == ["obs", "reward", "done"]
    assert table["reward"].to_pylist() == [3, 4, 5, 6, 7, 9, 10, 11, 12, 13]
    assert sheaf.Dataset(tmp_path)[:]["obs"]["xy"][:, 0].tolist() == table["reward"].to_pylist()


@pytest.mark.parametrize("count", [0, 3])
@pytest.mark.parametrize("shape", [(), (2, 3), (0,)])
def test_every_dtype_and_shape_survives(tmp_path, shape, count):
    dtypes = ["bool", "uint8", "int16", "uint64", "float16", "bfloat16", "float64", "timedelta64[s]"]
    dtypes += ["datetime64[D]", "datetime64[s]", "datetime64[ns]"]
    specs = ({dtype: Spec(shape, dtype) for dtype in dtypes}, [Spec(shape)], None)
    replay, ones = ReplayBuffer(specs, 4), np.ones((count, *shape), int)
    replay.extend(sheaf.tree.map(lambda _: ones.cumsum(0), specs))
    replay.save(tmp_path)
    loaded = ReplayBuffer.load(tmp_path)
    assert (loaded.specs, len(loaded)) == (specs, count)
    if count:
        assert_same(loaded.sample(9)[0], replay.sample(9)[0])


def test_a_large_ring_survives(tmp_path):
    replay = ReplayBuffer(Spec((1 << 16,), "int32"), 40)
    replay.extend(np.broadcast_to(np.arange(50, dtype=np.int32)[:, None], (50, 1 << 16)))
    replay.save(tmp_path)
    batch, info = ReplayBuffer.load(tmp_path).sample(100)
    assert (batch == info.index[:, None]).all()


def test_the_framework_is_kept_unless_another_is_asked_for(tmp_path):
    example(to="torch").save(tmp_path)
    batch, info = ReplayBuffer.load(tmp_path).sample(1)
    assert all(isinstance(array, torch.Tensor) for array in [batch["done"], info.index, info.weight])
    assert isinstance(ReplayBuffer.load(tmp_path, to="numpy").sample(1)[0]["done"], np.ndarray)


# The system kills the process as soon as a file would grow past the limit.
CRASH = """
import resource, signal, sys, sheaf
replay = sheaf.ReplayBuffer.load(sys.argv[1])
replay.add({"obs": {"xy": [[0, 0], [0, 0]]}, "reward": [0, 0], "done": [True, True]})
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
replay.save(sys.argv[1])
"""


@pytest.mark.skipif(os.name != "posix", reason="needs resource limits")
@pytest.mark.parametrize("file", ["_history*", "steps*"])
def test_a_crash_during_a_save_leaves_the_previous_one_whole(tmp_path, file):
    example().save(tmp_path)
    limit = next(tmp_path.glob(file)).stat().st_size - 200
    assert subprocess.run([sys.executable, "-B", "-c", CRASH, tmp_path, str(limit)], check=False).returncode < 0
    assert pq.read_table(tmp_path).num_rows == 10
    loaded = ReplayBuffer.load(tmp_path)
    assert_same(future(loaded), future(example()))
    loaded.save(tmp_path)
    assert len(list(tmp_path.glob("*.p*"))) == 2


@pytest.mark.parametrize("file", ["_history*", "steps*"])
def test_damage_is_noticed(tmp_path, file):
    example().save(tmp_path)
    path = next(tmp_path.glob(file))
    whole = path.read_bytes()
    flips = [whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in range(0, len(whole), 23)]
    for damaged in [b"", whole[:-1], *flips]:
        path.write_bytes(damaged)
        with pytest.raises(sheaf.SheafError, match=path.name):
            ReplayBuffer.load(tmp_path)


def test_what_is_no_save_of_this_version_is_rejected(tmp_path):
    with pytest.raises(sheaf.errors.SheafFileNotFoundError, match=r"steps\.parquet"):
        ReplayBuffer.load(tmp_path)
    shutil.copytree(SAVED_V1, tmp_path, dirs_exist_ok=True)
    table = pq.read_table(tmp_path)
    for metadata, words in [({"sheaf.replay": '{"version": 3}'}, "up to 2, found 3"), (None, "not a saved")]:
        pq.write_table(table.replace_schema_metadata(metadata), tmp_path / "steps.parquet")
        with pytest.raises(sheaf.errors.SheafValueError, match=words):
            ReplayBuffer.load(tmp_path)
    with pytest.raises(sheaf.errors.SheafOSError, match=r"steps\.parquet"):
        example().save(tmp_path / "steps.parquet")


@pytest.mark.parametrize("capacity", [None, 1234])
def test_floats_of_every_shape_are_ordinary_parquet_and_load_again(tmp_path, capacity):
    rng = np.random.default_rng(0)
    count = 9001
    steps = {
        "reward": rng.random(count),
        "obs": {"grid": rng.random((count, 2, 3, 5, 3), np.float32), "pose": rng.random((count, 17))},
        "mixed": {"one": rng.random((count, 1), np.float32), "cell": rng.integers(0, 9, (count, 2), np.uint8)},
        "serial": np.arange(count),
    }
    replay = ReplayBuffer(sheaf.spec_of(steps, from_dim=1), count)
    replay.extend(steps)
    replay.save(tmp_path)
    stored = pq.ParquetFile(tmp_path / "steps.parquet")
    assert stored.num_row_groups > 1
    table = stored.read().flatten()
    for name, values in {"reward": steps["reward"], "mixed.one": steps["mixed"]["one"]}.items():
        assert table[name].to_pylist() == values.tolist()
    assert all(table[f"obs.{name}"].to_pylist() == values.tolist() for name, values in steps["obs"].items())
    batch, _ = ReplayBuffer.load(tmp_path, capacity=capacity).sample(5000)
    assert batch["serial"].min() >= count - (capacity or count)
    assert_same(batch, sheaf.tree.map(lambda values: values[batch["serial"]], steps))


@pytest.mark.parametrize("dtype", ["M8[D]", "M8[ms]"])
def test_nat_is_saved_as_null_and_read_back(tmp_path, dtype):
    days = np.array([["2024-02-29", "NaT"], ["NaT", "1969-12-31"]], dtype)
    steps = {"day": days[:, 0], "trip": {"days": days, "km": np.float32([1, 2])}}
    specs = {"day": Spec((), dtype), "trip": {"days": Spec((2,), dtype), "km": Spec(())}}
    replay = ReplayBuffer(specs, 2)
    replay.extend(steps)
    replay.save(tmp_path)
    saved = pq.read_table(tmp_path / "steps.parquet")
    assert saved["day"].to_pylist() == days[:, 0].tolist()
    assert [trip["days"] for trip in saved["trip"].to_pylist()] == days.tolist()
    extended = ReplayBuffer(specs, 2)
    extended.extend(sheaf.Dataset(tmp_path))
    for restored in ReplayBuffer.load(tmp_path), extended:
        batch, info = restored.sample(64)
        np.testing.assert_array_equal(batch["day"], days[info.index, 0], strict=True)
        np.testing.assert_array_equal(batch["trip"]["days"], days[info.index], strict=True)
