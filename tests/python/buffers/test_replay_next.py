"""`next_of`, and what the usual names of fields say without it."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import sheaf
from sheaf import NStep, Pad, ReplayBuffer, Spec, Windows
from vectors import assert_same

SPECS = {"obs": Spec((4,)), "reward": Spec(()), "next_obs": Spec((4,)), "done": Spec((), "bool")}
NEXT = {"next_obs": "obs"}


def step(obs, next_obs, done=False):
    return {"obs": np.full(4, obs), "reward": 1, "next_obs": np.full(4, next_obs), "done": done}


@pytest.mark.parametrize(("padding", "fill"), [("reset", "edge"), ("zero", 0)])
@pytest.mark.parametrize("n", [1, 3])
@pytest.mark.parametrize("declared", [{"episode_end": "done", "next_of": NEXT}, {}])
def test_frames_stack_as_gymnasiums_do(padding, fill, n, declared):
    def make():
        return gym.wrappers.FrameStackObservation(
            gym.make("CartPole-v1", max_episode_steps=14), 4, padding_type=padding
        )

    envs, rng = gym.vector.SyncVectorEnv([make] * 3), np.random.default_rng(0)
    replay = ReplayBuffer(SPECS, 500, envs=3, **declared)
    (stack, _), resetting = envs.reset(seed=0), np.zeros(3, bool)
    episodes, steps = [[], [], []], []
    for _ in range(60):
        next_stack, reward, terminated, truncated, _ = envs.step(rng.integers(2, size=3))
        done = terminated | truncated
        replay.add({"obs": stack[:, -1], "reward": reward, "next_obs": next_stack[:, -1], "done": done}, ~resetting)
        for env in np.flatnonzero(~resetting):
            steps.append((stack[env], episodes[env], len(episodes[env])))
            episodes[env].append(next_stack[env])
            if done[env]:
                episodes[env] = []
        stack, resetting = next_stack, done
    windows = Windows({"obs": range(-3, 1), "next_obs": range(-3, 1)})
    batch, info = replay.sample(3000, windows=windows, pad=Pad(fill=fill), n_step=NStep(n, 0.9))
    assert len(set(info.index)) == len(steps)
    drawn = [steps[serial] for serial in info.index]
    assert_same(batch["obs"], np.stack([stack for stack, _, _ in drawn]))
    assert_same(batch["next_obs"], np.stack([later[at : at + n][-1] for _, later, at in drawn]))
    real = [[min(at + n, len(later)) + offset >= 0 for offset in range(-3, 1)] for _, later, at in drawn]
    assert batch["next_obs_mask"].tolist() == real


@pytest.mark.parametrize("seed", range(12))
def test_samples_are_those_of_a_buffer_that_stores_both(seed, tmp_path):
    rng, envs = np.random.default_rng(seed), 1 + seed % 3
    frame = {"xy": Spec((2,)), "id": Spec((), "int64")}
    specs = {"next": frame, "now": frame, "reward": Spec(()), "done": Spec((), "bool")}
    options = {"capacity": int(rng.integers(envs, 25)), "envs": envs, "episode_end": "done", "alpha": 0.5}
    shared, plain = ReplayBuffer(specs, next_of={"next": "now"}, **options), ReplayBuffer(specs, **options)
    now = np.arange(envs)
    for turn in range(60):
        after, done, mask = rng.integers(1000, size=envs), rng.random(envs) < 0.2, rng.random(envs) < 0.8 + (turn == 0)
        frames = {name: {"xy": np.stack([ids, -ids], -1), "id": ids} for name, ids in [("now", now), ("next", after)]}
        for replay in (shared, plain):
            replay.add(frames | {"reward": now, "done": done}, mask)
        now = np.where(mask, np.where(done, rng.integers(1000, size=envs), after), now)
        if turn % 20 == 9:
            shared.save(tmp_path)
            shared = ReplayBuffer.load(tmp_path)
        assert_same(shared.sample(30)[0], plain.sample(30)[0])
        ahead = Windows({"ahead": ("next", range(3))})
        batch, _ = shared.sample(30, n_step=NStep(3, 0.5), windows=ahead)
        assert_same(batch, plain.sample(30, n_step=NStep(3, 0.5, last="next"), windows=ahead)[0])


def by_obs(replay, name, **options):
    batch, _ = replay.sample(200, **options)
    return dict(zip(batch["obs"][:, 0].tolist(), batch[name].tolist(), strict=True))


@pytest.mark.parametrize("next_of", [NEXT, None])
def test_an_episode_ends_where_the_following_step_does_not_repeat_the_next_observation(next_of, tmp_path):
    replay = ReplayBuffer(SPECS, 9, next_of=next_of)
    for obs in [0, 1, 5, 7, 8]:
        replay.add(step(obs, obs + 1))
    replay.save(tmp_path)
    for buffer in [replay, ReplayBuffer.load(tmp_path)]:
        assert by_obs(buffer, "reward", n_step=NStep(3, 1)) == {0: 2, 1: 1, 5: 1, 7: 2, 8: 1}
        finals = by_obs(buffer, "next_obs", n_step=NStep(3, 1))
        assert {obs: final[0] for obs, final in finals.items()} == {0: 2, 1: 2, 5: 6, 7: 9, 8: 9}


def test_another_next_value_is_the_final_steps_and_ends_no_episode():
    replay = ReplayBuffer({"obs": Spec((1,)), "reward": Spec(()), "action": Spec(()), "next_action": Spec(())}, 9)
    replay.extend({"obs": [[0], [1], [2]], "reward": [1, 1, 1], "action": [0, 0, 0], "next_action": [7, 8, 9]})
    assert by_obs(replay, "next_action", n_step=NStep(2, 1)) == {0: 8, 1: 9, 2: 9}


@pytest.mark.parametrize("dtype", ["bool", "float32"])
@pytest.mark.parametrize(
    ("episode_end", "returns"), [(None, [2, 1, 1, 1]), ("terminated", [2, 1, 2, 1]), ([], [4, 3, 2, 1])]
)
def test_the_usual_flags_end_episodes_unless_others_are_named(dtype, episode_end, returns, tmp_path):
    specs = {"obs": Spec((1,)), "reward": Spec(()), "terminated": Spec((), dtype), "truncated": Spec((), dtype)}
    replay = ReplayBuffer(specs, 9, episode_end=episode_end)
    flags = {"terminated": np.arange(4) == 1, "truncated": np.arange(4) == 2}
    replay.extend({"obs": np.arange(4)[:, None], "reward": np.ones(4), **flags})
    replay.save(tmp_path)
    for buffer in [replay, ReplayBuffer.load(tmp_path)]:
        assert by_obs(buffer, "reward", n_step=NStep(9, 1)) == dict(enumerate(returns))


MEMORY = """
import sys, numpy as np, sheaf
frame = sheaf.Spec((84, 84), "uint8")
specs = {"obs": frame, "next_obs": frame, "done": sheaf.Spec((), "bool")}
replay = sheaf.ReplayBuffer(specs, 10_000, episode_end="done", next_of={"next_obs": "obs"} if sys.argv[1] else None)
frames = np.ones((100, 84, 84), np.uint8)
def resident():
    return int(open("/proc/self/statm").read().split()[1])
before = resident()
for _ in range(150):
    replay.extend({"obs": frames, "next_obs": frames, "done": np.arange(100) == 99})
print(resident() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_frames_take_about_half_the_memory():
    shared, plain = (int(subprocess.check_output([sys.executable, "-c", MEMORY, flag])) for flag in ["shared", ""])
    assert shared < 0.6 * plain


@pytest.mark.parametrize(
    ("next_of", "words"),
    [
        ({"next_ob": "obs"}, "did you mean 'next_obs'"),
        ({"next_obs": "reward"}, "'next_obs'.*spec of 'reward'"),
        ({"obs": "obs"}, "one side"),
        ({"next_obs": "obs", "obs": "next_obs"}, "one side"),
        (["next_obs"], "dict"),
    ],
)
def test_a_bad_pair_is_rejected(next_of, words):
    with pytest.raises(sheaf.SheafError, match=words):
        ReplayBuffer(SPECS, 9, next_of=next_of)


def test_a_float_flag_of_negative_zero_ends_no_episode():
    replay = ReplayBuffer({"reward": Spec(()), "done": Spec(())}, 10)
    replay.extend({"reward": np.ones(4), "done": -(np.array([1.0, 1, 1, 0]) - 1)})
    batch, info = replay.sample(32, n_step=NStep(9, 1))
    assert batch["reward"].tolist() == (4 - info.index).tolist()
