"""Filling a replay buffer from recorded episodes, and from a saved buffer."""

import os
import signal
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from sheaf import Pad, ReplayBuffer, Spec, Windows
from vectors import assert_same

SPECS = {"id": Spec((), "int64"), "obs": {"xy": Spec((2,))}, "episode": Spec((), "int64")}
EPISODES = [0, 0, 0, 1, 2, 2, 2, 2]


def recording(**changes):
    ids = list(range(len(EPISODES)))
    return pa.table({"id": ids, "obs": [{"xy": [i, -i]} for i in ids], "episode": EPISODES} | changes)


def neighbours(replay):
    """For each id, the ids before and after it in its episode, with -1 for none."""
    batch, _ = replay.sample(2000, windows=Windows({"near": ("id", [-1, 1])}), pad=Pad(fill=-1))
    return dict(sorted(zip(batch["id"].tolist(), batch["near"].tolist(), strict=True)))


APART = {0: [-1, 1], 1: [0, 2], 2: [1, -1], 3: [-1, -1], 4: [-1, 5], 5: [4, 6], 6: [5, 7], 7: [6, -1]}


@pytest.mark.parametrize("envs", [None, 2])
def test_each_row_of_a_grouped_dataset_is_an_episode_and_open_ones_go_on(envs, tmp_path):
    def add(name):
        ids = np.array([name, name + 100] if envs else name)
        replay.add({"id": ids, "obs": {"xy": np.stack([ids, -ids], -1)}, "episode": ids // 50})

    replay = ReplayBuffer(SPECS, 99, envs=envs)
    add(50)
    replay.extend(sheaf.Dataset(recording(), group_by="episode", order_by="id"))
    replay.save(tmp_path)
    replay = ReplayBuffer.load(tmp_path)
    add(51)
    live = {50: [-1, 51], 51: [50, -1]} | ({150: [-1, 151], 151: [150, -1]} if envs else {})
    assert neighbours(replay) == APART | live
    batch = replay.sample(500)[0]
    recorded = sheaf.getitem(batch, batch["id"] < 50)
    assert (recorded["episode"] == np.array(EPISODES)[recorded["id"]]).all()
    assert (recorded["obs"]["xy"][:, 1] == -recorded["id"]).all()


def test_a_table_of_lists_is_taken_as_episodes():
    replay = ReplayBuffer({"id": Spec((), "int64")}, 99)
    replay.extend(sheaf.Dataset({"id": [[0, 1, 2], [3], [], [4, 5, 6, 7]]}))
    assert neighbours(replay) == APART


def test_a_bad_episode_is_named_and_nothing_is_added(tmp_path):
    replay = ReplayBuffer({"a": Spec(()), "b": Spec(())}, 9)
    for b, words in [([[1], [2]], "expected 2 steps"), ([[1], [2, None]], "null")]:
        pq.write_table(pa.table({"a": [[1], [2, 3]], "b": b}), tmp_path / "a.parquet")
        with pytest.raises(sheaf.errors.SheafValueError, match=f"a.parquet, column 'b', row 1.*{words}"):
            replay.extend(sheaf.Dataset(tmp_path / "a.parquet"))
    assert len(replay) == 0


@pytest.mark.parametrize("specs", [SPECS, {"id": SPECS["id"]}])
def test_an_episode_ends_where_its_number_changes(specs, tmp_path):
    for part in range(2):
        pq.write_table(recording()[5 * part :][:5], tmp_path / f"{part}.parquet")
    replay = ReplayBuffer(specs, 99)
    replay.extend(sheaf.Dataset(tmp_path))
    assert neighbours(replay) == APART


def test_steps_that_are_added_with_an_episodes_number_stay_apart():
    replay = ReplayBuffer({"id": SPECS["id"], "episode": SPECS["episode"]}, 99)
    replay.extend({"id": np.arange(8), "episode": EPISODES})
    assert neighbours(replay) == APART


def two_environments(folder):
    """Even ids are one environment's steps and odd ids the other's. The ring has wrapped."""
    replay = ReplayBuffer({"id": Spec((), "int64")}, 10, envs=2, alpha=1.0)
    replay.extend({"id": np.arange(14).reshape(7, 2)})
    replay.update_priorities([13], [3])
    replay.save(folder)


@pytest.mark.parametrize("capacity", [2, 5, 10, 11, 40])
def test_loading_with_a_capacity_keeps_the_newest_steps_of_each_environment(tmp_path, capacity):
    two_environments(tmp_path)
    replay = ReplayBuffer.load(tmp_path, capacity=capacity)
    assert (replay.capacity, len(replay)) == (capacity, min(capacity, 10))
    batch, info = replay.sample(200, beta=1, windows=Windows({"near": ("id", [0])}))
    assert (batch["id"] == info.index).all()
    assert (batch["anchor"] == batch["id"] // 2).all()
    assert np.allclose(info.weight, np.where(info.index == 13, 1 / 3, 1))
    for last in range(15, 60, 2):
        replay.add({"id": [last - 1, last]})
        live = range(max(4, last + 1 - capacity, 14 - capacity), last + 1)
        assert neighbours(replay) == {i: [j if j in live else -1 for j in (i - 2, i + 2)] for i in live}
        if last % 10 == 5:
            replay.save(tmp_path)
            assert_same(ReplayBuffer.load(tmp_path).sample(20)[0], replay.sample(20)[0])


def recorded_episodes(folder):
    replay = ReplayBuffer({"id": SPECS["id"]}, 99)
    replay.extend(sheaf.Dataset(recording(), group_by="episode"))
    replay.save(folder)


@pytest.mark.parametrize("save", [two_environments, recorded_episodes])
def test_extending_from_a_save_that_needs_its_history_is_rejected(tmp_path, save):
    save(tmp_path)
    replay = ReplayBuffer({"id": Spec((), "int64")}, 99)
    with pytest.raises(sheaf.SheafError, match=r"load\(path, capacity="):
        replay.extend(sheaf.Dataset(tmp_path))
    replay.extend({"id": np.arange(10)})
    replay.save(tmp_path)
    replay.extend(sheaf.Dataset(tmp_path))
    assert len(replay) == 20


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("kind", ["replay", "buffer"])
def test_a_child_forked_during_a_write_finds_the_buffer_whole(kind):
    spec, stop = {"x": Spec((1 << 16,), "int32")}, threading.Event()
    replay, buffer = ReplayBuffer(spec, 64), sheaf.Buffer.zeros(spec, 64)
    steps = [{"x": np.full((64, 1 << 16), value, np.int32)} for value in (1, 2)]
    replay.extend(steps[0])

    def write():
        while not stop.is_set():
            for values in steps:
                replay.extend(values) if kind == "replay" else buffer.__setitem__(..., values)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        for _ in range(10):
            if (child := os.fork()) == 0:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(20)
                values = (replay.sample(64)[0] if kind == "replay" else buffer[:])["x"]
                os._exit(int(np.ptp(values)))
            assert os.waitpid(child, 0)[1] == 0
    finally:
        stop.set()
        writer.join()
