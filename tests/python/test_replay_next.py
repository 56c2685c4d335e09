"""`next_of`, and the warnings about the spellings that it replaces."""

import subprocess
import sys
import warnings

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
def test_frames_stack_as_gymnasiums_do(padding, fill, n):
    def make():
        return gym.wrappers.FrameStackObservation(
            gym.make("CartPole-v1", max_episode_steps=14), 4, padding_type=padding
        )

    envs, rng = gym.vector.SyncVectorEnv([make] * 3), np.random.default_rng(0)
    replay = ReplayBuffer(SPECS, 500, envs=3, episode_end="done", next_of=NEXT)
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


def test_a_value_that_the_following_step_does_not_repeat_is_kept_and_warned_of():
    replay = ReplayBuffer(SPECS, 9, next_of=NEXT)
    replay.add(step(0, 1))
    with pytest.warns(sheaf.SheafWarning, match="'next_obs'.*episode_end") as caught:
        for obs in [5, 7]:
            replay.add(step(obs, obs + 1))
    assert len(caught) == 1
    batch, _ = replay.sample(50)
    assert set(batch["obs"][:, 0]) == {0, 5, 7}
    assert (batch["next_obs"] == batch["obs"] + 1).all()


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
def test_a_bad_pair_is_refused(next_of, words):
    with pytest.raises(sheaf.SheafError, match=words):
        ReplayBuffer(SPECS, 9, next_of=next_of)


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ({"windows": Windows({"next_obs": range(-3, 1)})}, "next_of={'next_obs': 'obs'}"),
        ({"n_step": NStep(3, 0.9)}, r"last=\['next_obs'\]"),
    ],
)
def test_the_spellings_that_mislead_warn_once_and_keep_their_values(options, cure):
    replay = ReplayBuffer(SPECS, 9, episode_end="done")
    for obs in range(5):
        replay.add(step(obs, obs + 1))
    with pytest.warns(sheaf.SheafWarning, match=cure):
        batch, info = replay.sample(20, **options)
    assert (batch["next_obs"].reshape(20, -1)[:, -1] == info.index + 1).all()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        replay.sample(1, n_step=NStep(1, 0.9), windows=Windows({"obs": range(-3, 1), "next_obs": range(2)}))
        replay.sample(1, n_step=NStep(3, 0.9, last="next_obs"))
        replay.sample(1, **options)
