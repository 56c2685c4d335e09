import collections
import math
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from sheaf import BoundedSpec, NStep, Pad, ReplayBuffer, Spec, Windows
from vectors import assert_same

SPECS = {"id": Spec((), "int64"), "obs": {"xy": Spec((2,))}, "reward": Spec(()), "done": Spec((), "bool")}


def steps(ids, done=False):
    """Steps whose every column follows from their ids."""
    ids = np.asarray(ids)
    done = np.broadcast_to(done, ids.shape)
    return {"id": ids, "obs": {"xy": np.stack([ids, -ids], -1)}, "reward": ids % 7, "done": done}


def filled(count, capacity=None, done=False, **options):
    replay = ReplayBuffer(SPECS, capacity or count, episode_end="done", **options)
    replay.extend(steps(np.arange(count), done))
    return replay


class Model:
    """Keeps every episode as a list of serial numbers."""

    def __init__(self, capacity, envs):
        self.capacity, self.open, self.steps, self.top = capacity, [[] for _ in range(envs)], [], 1.0

    def add(self, env, name, done):
        self.open[env].append(len(self.steps))
        self.steps.append({"id": name, "done": done, "episode": self.open[env], "priority": self.top})
        if done:
            self.open[env] = []

    def live(self):
        return range(max(0, len(self.steps) - self.capacity), len(self.steps))

    def update(self, serial, priority):
        if serial in self.live():
            self.steps[serial]["priority"], self.top = priority, max(self.top, priority)

    def around(self, serial):
        """The live steps of its episode, and its place among them."""
        episode = [other for other in self.steps[serial]["episode"] if other in self.live()]
        return [self.steps[other] for other in episode], episode.index(serial)


def check_against(model, replay, rng, alpha):
    offsets, n, gamma = rng.integers(-5, 6, 4).tolist(), int(rng.integers(1, 5)), 0.5
    windows = Windows({"near": ("id", offsets), "edge": ("id", offsets)})
    pad = {"near": Pad(fill=-1, lengths=True), "edge": Pad(fill="edge", mask=False)}
    batch, info = replay.sample(16, beta=0.7, windows=windows, pad=pad, n_step=NStep(n, gamma, last=["obs"]))
    mass = {serial: (model.steps[serial]["priority"] + 1e-8) ** (alpha or 0) for serial in model.live()}
    for row, serial in enumerate(info.index.tolist()):
        episode, at = model.around(serial)
        taken, inside = episode[at : at + n], [0 <= at + offset < len(episode) for offset in offsets]
        edge = [episode[min(max(at + offset, 0), len(episode) - 1)]["id"] for offset in offsets]
        assert sheaf.tree.map(lambda column, row=row: column[row].tolist(), batch) == {
            "id": episode[at]["id"],
            "obs": {"xy": [taken[-1]["id"], -taken[-1]["id"]]},
            "reward": sum(gamma**k * (step["id"] % 7) for k, step in enumerate(taken)),
            "done": taken[-1]["done"],
            "discount": gamma ** len(taken),
            "anchor": episode[at]["episode"].index(serial),
            "near": [name if real else -1 for name, real in zip(edge, inside, strict=True)],
            "near_mask": inside,
            "near_length": sum(inside),
            "edge": edge,
        }
        assert info.weight[row] == pytest.approx((mass[serial] / min(mass.values())) ** -0.7, rel=1e-5)


@pytest.mark.parametrize("seed", range(40))
def test_any_history_agrees_with_a_naive_model(seed, tmp_path):
    rng = np.random.default_rng(seed)
    envs, alpha = [None, 1, 2, 5][seed % 4], [None, 0.6, 1.0][seed % 3]
    capacity = int(rng.integers(envs or 1, 30))
    replay = ReplayBuffer(SPECS, capacity, envs=envs, episode_end=["done"], alpha=alpha, seed=seed)
    model = Model(capacity, envs or 1)
    for turn in range(30):
        time = [(), (), (0,), (3,), (40,)][rng.integers(5)]
        shape = (*time, envs) if envs else time
        ids = 1000 * turn + np.arange(math.prod(shape)).reshape(shape)
        done, mask = np.asarray(rng.random(shape) < 0.2), np.asarray(rng.random(shape) < 0.8)
        (replay.extend if time else replay.add)(steps(ids, done), mask=mask)
        for at in np.flatnonzero(mask):
            model.add(at % (envs or 1), int(ids.flat[at]), bool(done.flat[at]))
        assert len(replay) == len(model.live())
        if turn % 10 == 7:
            replay.save(tmp_path)
            replay = ReplayBuffer.load(tmp_path)
        if not model.steps:
            continue
        if alpha:
            serials = rng.integers(max(0, len(model.steps) - 2 * capacity), len(model.steps), 5)
            priorities = rng.choice([0, 0.25, 3, 50], 5)
            replay.update_priorities(serials, priorities)
            for serial, priority in zip(serials.tolist(), priorities, strict=True):
                model.update(serial, priority)
        check_against(model, replay, rng, alpha)


@pytest.mark.parametrize("min_future", [1, 3])
def test_windows_are_consecutive_steps_of_one_live_episode(min_future):
    replay, episodes = ReplayBuffer(SPECS, 10, episode_end="done"), []
    windows = Windows({"id": range(-2, 3)}, min_future=min_future)
    for episode, length in enumerate([4, 4, 5, 1, 13]):
        for step in range(length):
            replay.add(steps(len(episodes), done=step == length - 1))
            episodes.append(episode)
            live = range(max(0, len(episodes) - 10), len(episodes))
            real = {t: [t + k in live and episodes[t + k] == episodes[t] for k in range(-2, 3)] for t in live}
            anchors = {t for t in live if all(real[t][2 : 2 + min_future])}
            if not anchors:
                with pytest.raises(sheaf.errors.SheafValueError, match="min_future=3"):
                    replay.sample(1, windows=windows)
                continue
            batch, info = replay.sample(200, windows=windows)
            assert set(info.index) == anchors
            assert batch["id_mask"].tolist() == [real[t] for t in info.index]
            assert (batch["id"] == (info.index[:, None] + np.arange(-2, 3)) * batch["id_mask"]).all()


def test_empty_slots_are_never_drawn_after_a_million_updates():
    rng, replay = np.random.default_rng(0), filled(100, capacity=500, alpha=1.0)
    for _ in range(100):
        replay.update_priorities(rng.integers(100, size=10_000), 10 ** rng.uniform(-8, 6, 10_000))
        assert replay.sample(500)[1].index.max() < 100
    replay.update_priorities(np.arange(100), np.full(100, 1e-8))
    batch, info = replay.sample(20_000)
    assert np.ptp(np.bincount(batch["id"], minlength=100)) < 120
    assert (info.weight == 1).all()


@pytest.mark.parametrize(("alpha", "min_past"), [(None, 0), (0.0, 0), (0.5, 0), (0.5, 10), (None, 95), (1.0, 95)])
def test_steps_are_drawn_in_proportion(alpha, min_past):
    replay, priorities = filled(100, alpha=alpha), np.arange(100) % 9 + 0.5
    if alpha is not None:
        replay.update_priorities(np.arange(100), priorities)
    _, info = replay.sample(50_000, windows=Windows({"id": [0]}, min_past=min_past))
    counts, share = np.bincount(info.index, minlength=100), priorities[min_past:] ** (alpha or 0)
    expected = 50_000 * share / share.sum()
    assert not counts[:min_past].any()
    assert (abs(counts[min_past:] - expected) < 4.5 * np.sqrt(expected)).all()


def test_a_seed_gives_the_same_draws_in_every_release():
    draws = [filled(1000, seed=seed, alpha=alpha).sample(3)[1].index.tolist() for seed, alpha in [(0, None), (1, 0.6)]]
    assert draws == [[652, 701, 387], [368, 943, 45]]


BAD_PRIORITIES = [np.nan, -1.0, np.inf, 1e300]


@pytest.mark.parametrize(
    ("index", "priorities", "error"),
    [
        *[([0, 1], [9, bad], ValueError) for bad in BAD_PRIORITIES],
        ([0, 1], [9], ValueError),
        ([0, 4], [9, 9], IndexError),
        ([0, -1], [9, 9], IndexError),
        ([0.0], [9], TypeError),
    ],
)
def test_a_bad_update_changes_nothing(index, priorities, error):
    replay = filled(4, capacity=8, alpha=1.0)
    with pytest.raises(error) as raised:
        replay.update_priorities(index, priorities)
    assert isinstance(raised.value, sheaf.SheafError)
    replay.add(steps(4))
    assert (replay.sample(100)[1].weight == 1).all()


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"in": {"move": 3}}, ValueError, "'in.move'.*from 0 to 2, found 3"),
        ({"in": {"move": 1.5}}, ValueError, "'in.move'.*1.5"),
        ({"in": {"move": [1]}}, ValueError, r"'in.move'.*\[\], found \[1\]"),
        ({"in": {"move": "left"}}, TypeError, "'in.move'.*str"),
        ({"in": {"move": None}}, TypeError, "'in.move'"),
        ({"in": {}}, KeyError, "'in.move'"),
        ({"in": 1}, TypeError, "'in'.*dict"),
        ({"extra": 1}, KeyError, "extra"),
    ],
)
def test_a_bad_step_names_its_path_and_changes_nothing(change, error, words):
    replay = ReplayBuffer({"a": Spec(()), "in": {"move": BoundedSpec((), "int8", 0, 2)}}, 1)
    replay.add({"a": 1, "in": {"move": 2}})
    with pytest.raises(error, match=words) as raised:
        replay.add({"a": 9, "in": {"move": 0}} | change)
    assert isinstance(raised.value, sheaf.SheafError)
    batch, info = replay.sample(1)
    assert_same(batch, {"a": np.float32([1]), "in": {"move": np.int8([2])}})
    assert info.index == 0


def test_masked_environments_are_not_checked():
    replay = ReplayBuffer({"x": BoundedSpec((), "int8", 0, 5)}, 9, envs=2)
    replay.add({"x": [np.nan, 5]}, mask=[False, True])
    for mask, error in [([True, False], ValueError), ([0, 1], TypeError), ([True], ValueError)]:
        with pytest.raises(error, match="mask"):
            replay.add({"x": [6, 5]}, mask=mask)
    assert len(replay) == 1


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"capacity": 0}, ValueError, "capacity"),
        ({"capacity": -1}, ValueError, "capacity"),
        ({"capacity": 1.5}, TypeError, "capacity"),
        ({"capacity": 10**15}, MemoryError, "capacity of 1000000000000000 steps"),
        ({"capacity": 2**63}, MemoryError, "capacity"),
        ({"envs": 0}, ValueError, "envs"),
        ({"alpha": -1}, ValueError, "alpha"),
        ({"alpha": math.nan}, ValueError, "alpha"),
        ({"episode_end": "dome"}, KeyError, "did you mean 'done'"),
        ({"episode_end": "reward"}, TypeError, "'reward'.*bool"),
        ({"specs": {}}, ValueError, "spec"),
        ({"specs": {"x": Spec((None,))}}, ValueError, "'x'.*fixed"),
        ({"specs": {"x": 3}}, TypeError, "'x'.*Spec"),
    ],
)
def test_bad_options_are_rejected(options, error, words):
    with pytest.raises(error, match=words) as raised:
        ReplayBuffer(**{"specs": SPECS, "capacity": 4} | options)
    assert isinstance(raised.value, sheaf.SheafError)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda _: ReplayBuffer(SPECS, 4).sample(1), "empty"),
        (lambda replay: replay.sample(0), "at least 1"),
        (lambda replay: replay.sample(10**12), "4 GiB"),
        (lambda replay: replay.sample(1, beta=math.nan), "beta"),
        (lambda replay: replay.sample(1, pad=Pad()), "needs windows"),
        (lambda replay: replay.sample(10**4, windows=Windows({"id": range(10**6)})), "4 GiB"),
        (lambda replay: replay.sample(1, windows=Windows({"idd": [0]})), "did you mean 'id'"),
        (lambda replay: replay.sample(1, windows=Windows({"id": [0]}, stride=2)), "stride"),
        (lambda replay: replay.sample(1, windows=Windows({"id": [0]}), pad=Pad(fill=0.5)), "fill must fit int64"),
        (lambda replay: replay.sample(1, windows=Windows({"id": [0]}), pad=Pad(mask="done")), "two arrays.*'done'"),
        (lambda replay: replay.sample(1, windows=Windows({"reward": [0]}), n_step=NStep(2, 1)), "another name"),
        (lambda replay: replay.sample(1, n_step=NStep(2, 1, reward="score")), "'score'"),
        (lambda replay: replay.sample(1, n_step=3), "NStep"),
        (lambda replay: replay.update_priorities([0], [1]), "without alpha"),
        (lambda _: NStep(0, 0.9), "at least 1"),
        (lambda _: NStep(3, 1.5), "gamma"),
    ],
)
def test_bad_calls_are_rejected(call, words):
    with pytest.raises(sheaf.SheafError, match=words):
        call(filled(4))


def test_windows_give_what_the_loader_gives():
    values = np.array([[1, np.nan], [np.nan, np.nan], [3, 4], [5, np.nan]], np.float32)
    replay = ReplayBuffer({"x": Spec((2,))}, 4)
    replay.extend({"x": values})
    series = pa.table({"x": pa.array([values.tolist()], pa.list_(pa.list_(pa.float32(), 2)))})
    for windows in [Windows({"x": [-9, -1, 0, 2]}), Windows.forecast("x", past=3, future=2)]:
        for pad in [None, Pad(fill=-1, lengths=True), Pad(fill="edge"), Pad(fill="edge", mask_nan=True)]:
            expected = next(iter(sheaf.Loader(series, batch_size=9, windows=windows, pad=pad)))
            batch, _ = replay.sample(30, windows=windows, pad=pad)
            rows = np.searchsorted(expected["anchor"], batch["anchor"])
            assert_same({key: batch[key] for key in expected}, sheaf.getitem(expected, rows))


def test_stacked_frames_of_the_last_step_are_around_that_step():
    windows = Windows({"id": [-1, 0], "obs": [-1, 0]})
    batch, info = filled(9).sample(30, windows=windows, n_step=NStep(3, 1, last="obs"))
    assert (batch["id"][:, 1] == info.index).all()
    assert (batch["obs"]["xy"][:, :, 0] == np.minimum(info.index + 2, 8)[:, None] + [-1, 0]).all()
    assert batch["obs"]["xy_mask"].all()


def test_a_changed_dict_of_pads_takes_effect():
    replay, windows, pad = filled(1), Windows({"id": [5]}), {}
    for fill in [7, 8]:
        pad["id"] = Pad(fill=fill)
        assert replay.sample(1, windows=windows, pad=pad)[0]["id"] == fill


def test_tuples_and_lone_specs_keep_their_form():
    pair = collections.namedtuple("Pair", "b a")
    specs = {"z": (Spec(()), [Spec((2,), "int8")]), 1: pair(Spec(()), None)}
    replay = ReplayBuffer(specs, 2)
    replay.add({1: pair(3, None), "z": (1, [[4, 5]])})
    batch, _ = replay.sample(1)
    assert_same(batch["z"], (np.float32([1]), [np.int8([[4, 5]])]))
    assert (batch[1].b, batch[1].a) == (3, None)
    lone = ReplayBuffer(Spec((2,)), 2)
    lone.add([1, 2])
    assert_same(lone.sample(1)[0], np.float32([[1, 2]]))


def test_a_sample_shares_no_memory_with_the_ring():
    replay = filled(1)
    held, _ = replay.sample(1)
    replay.add(steps(5))
    assert held["id"] == 0
    replay.sample(1)[0]["id"][:] = 9
    assert replay.sample(1)[0]["id"] == 5


def test_one_thread_adds_while_another_samples():
    replay, stop = filled(50, alpha=0.6), threading.Event()

    def add():
        added = 50
        while not stop.is_set():
            replay.add(steps(added))
            replay.extend(steps(np.arange(added + 1, added + 30_000)))
            added += 30_000

    adder = threading.Thread(target=add)
    adder.start()
    try:
        newest = 0
        while newest < 200_000 and adder.is_alive():
            batch, info = replay.sample([8, 30_000][newest % 2])
            assert (batch["id"] == info.index).all()
            assert (batch["obs"]["xy"][:, 1] == -info.index.astype(np.float32)).all()
            replay.update_priorities(info.index[:8], np.ones(8))
            newest = info.index.max()
    finally:
        stop.set()
        adder.join()
    assert newest >= 200_000


def offline(path, **changes):
    columns = {"id": [0, 1, 2], "obs": [{"xy": [i, -i]} for i in range(3)], "reward": [0, 1, 2], "done": [False] * 3}
    pq.write_table(pa.table(columns | {"note": list("abc")} | changes), path, row_group_size=1)
    return sheaf.Dataset(path)


def test_extend_takes_a_dataset(tmp_path):
    replay = ReplayBuffer(SPECS, 2, episode_end="done")
    replay.extend(offline(tmp_path / "a.parquet"))
    assert_same(replay.sample(9)[0], filled(3, capacity=2).sample(9)[0])


@pytest.mark.parametrize(
    "changes", [{"id": [0, 1, None]}, {"id": [0, 1, 2.5]}, {"obs": [{"xy": [1, 2]}] * 2 + [{"xy": [1]}]}], ids=str
)
def test_a_bad_row_of_a_dataset_is_named_and_nothing_is_added(tmp_path, changes):
    replay = ReplayBuffer(SPECS, 9)
    with pytest.raises(sheaf.errors.SheafValueError, match=r"a.parquet, column '(id|obs.xy)', row 2"):
        replay.extend(offline(tmp_path / "a.parquet", **changes))
    assert len(replay) == 0


def test_a_span_with_a_star_covers_what_it_does_in_a_loader():
    steps = {"arm_x": np.arange(4.0), "arm_y": -np.arange(4.0), "grip": np.ones(4)}
    replay = sheaf.ReplayBuffer({name: sheaf.Spec((), "float64") for name in steps}, 4)
    replay.extend(steps)
    batch, _ = replay.sample(8, windows=sheaf.Windows({"arm_*": [-1, 0]}, min_past=1))
    expected = batch["anchor"][:, None] + [-1, 0]
    assert (batch["arm_x"] == expected).all() and (batch["arm_y"] == -expected).all() and batch["grip"].shape == (8,)
