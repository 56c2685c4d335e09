"""A DQN that learns CartPole from eight environments, with prioritised three-step replay.

pip install torch gymnasium
python examples/dqn.py
"""

import argparse
import copy

import gymnasium as gym
import numpy as np
import sheaf
import torch

ENVS = 8
GAMMA = 0.99
SOLVED = 475


def play(network, episodes=20, seed=1000):
    """Returns the mean return of greedy episodes, from initial states that training has not seen."""
    envs = gym.make_vec("CartPole-v1", episodes)
    obs, _ = envs.reset(seed=seed)
    returns, playing = np.zeros(episodes), np.ones(episodes, bool)
    while playing.any():
        obs, reward, terminated, truncated, _ = envs.step(act(network, obs))
        returns += reward * playing
        playing &= ~(terminated | truncated)
    return returns.mean()


@torch.no_grad()
def act(network, obs):
    return network(torch.from_numpy(obs)).argmax(1).numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=10_000, help="the maximum steps per environment")
    steps = parser.parse_args().steps
    torch.manual_seed(0)
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    layers = [torch.nn.Linear(4, 128), torch.nn.ReLU(), torch.nn.Linear(128, 128), torch.nn.ReLU()]
    network = torch.nn.Sequential(*layers, torch.nn.Linear(128, 2))
    target = copy.deepcopy(network)
    optimiser = torch.optim.Adam(network.parameters(), lr=1e-3)

    specs = {
        "obs": sheaf.Spec((4,)),
        "action": sheaf.BoundedSpec((), "int64", minimum=0, maximum=1),
        "reward": sheaf.Spec(()),
        "next_obs": sheaf.Spec((4,)),
        "terminated": sheaf.Spec((), "bool"),
        "truncated": sheaf.Spec((), "bool"),
    }
    ends = ["terminated", "truncated"]
    next_of = {"next_obs": "obs"}
    replay = sheaf.ReplayBuffer(specs, 50_000, envs=ENVS, episode_end=ends, next_of=next_of, alpha=0.6, to="torch")
    n_step = sheaf.NStep(3, GAMMA)

    envs = gym.make_vec("CartPole-v1", ENVS)
    obs, _ = envs.reset(seed=0)
    resetting = np.zeros(ENVS, bool)
    for step in range(1, steps + 1):
        explore = rng.random(ENVS) < max(0.05, 1 - step / 1500)
        action = np.where(explore, rng.integers(2, size=ENVS), act(network, obs))
        next_obs, reward, terminated, truncated, _ = envs.step(action)
        values = [obs, action, reward, next_obs, terminated, truncated]
        # The step after an episode ends only resets that environment, so it is masked out.
        replay.add(dict(zip(specs, values, strict=True)), mask=~resetting)
        obs, resetting = next_obs, terminated | truncated
        if len(replay) < 1000:
            continue

        batch, info = replay.sample(128, beta=0.4 + 0.6 * step / steps, n_step=n_step)
        with torch.no_grad():
            best = network(batch["next_obs"]).argmax(1, keepdim=True)
            future = target(batch["next_obs"]).gather(1, best)[:, 0] * ~batch["terminated"]
            td_target = batch["reward"] + batch["discount"] * future
        value = network(batch["obs"]).gather(1, batch["action"][:, None])[:, 0]
        loss = (info.weight * torch.nn.functional.huber_loss(value, td_target, reduction="none")).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        replay.update_priorities(info.index, (value - td_target).abs())

        if step % 100 == 0:
            target.load_state_dict(network.state_dict())
        if step % 500 == 0:
            score = play(network)
            print(f"{step * ENVS:>6} steps: mean return {score:.0f}", flush=True)
            if score >= SOLVED:
                break
    print(f"held-out mean return {play(network, 100, seed=2000):.0f} of 500; acting at random gets about 22")


if __name__ == "__main__":
    main()
