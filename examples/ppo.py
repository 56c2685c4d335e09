"""PPO learns CartPole from eight environments, with its rollouts in a Buffer.

pip install torch gymnasium
python examples/ppo.py
"""

import argparse

import gymnasium as gym
import numpy as np
import sheaf
import torch

ENVS = 8
STEPS = 64
EPOCHS = 10
GAMMA = 0.98
LAMBDA = 0.9
CLIP = 0.2


def network(outputs):
    hidden = [torch.nn.Linear(4, 64), torch.nn.Tanh(), torch.nn.Linear(64, 64), torch.nn.Tanh()]
    return torch.nn.Sequential(*hidden, torch.nn.Linear(64, outputs))


@torch.no_grad()
def play(actor, episodes=50):
    """Returns the mean return of greedy episodes, from initial states that training has not seen."""
    envs = gym.make_vec("CartPole-v1", episodes)
    obs, _ = envs.reset(seed=1000)
    returns, playing = np.zeros(episodes), np.ones(episodes, bool)
    while playing.any():
        obs, reward, terminated, truncated, _ = envs.step(actor(torch.from_numpy(obs)).argmax(1).numpy())
        returns += reward * playing
        playing &= ~(terminated | truncated)
    return returns.mean()


def advantages(rollout):
    """Generalised advantage estimates, which stop at each episode's end."""
    advantage = rollout["reward"] + GAMMA * rollout["next_value"] - rollout["value"]
    ended = rollout["ended"]
    for step in reversed(range(STEPS - 1)):
        advantage[step] += GAMMA * LAMBDA * advantage[step + 1] * ~ended[step]
    return advantage


def loss_of(batch, actor, critic):
    advantage, returns = batch["advantage"], batch["advantage"] + batch["value"]
    advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    policy = torch.distributions.Categorical(logits=actor(batch["obs"]))
    ratio = (policy.log_prob(batch["action"]) - batch["log_prob"]).exp()
    gain = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
    losses = 0.5 * (critic(batch["obs"])[:, 0] - returns) ** 2 - gain
    return losses[batch["real"]].mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rollouts", type=int, default=60)
    rollouts = parser.parse_args().rollouts
    torch.manual_seed(0)
    torch.set_num_threads(1)
    actor, critic = network(2), network(1)
    optimiser = torch.optim.Adam([*actor.parameters(), *critic.parameters()], lr=1e-3)

    specs = {"obs": sheaf.Spec((4,)), "action": sheaf.Spec((), "int64")}
    specs |= {name: sheaf.Spec(()) for name in ["log_prob", "reward", "value", "next_value", "advantage"]}
    specs |= {name: sheaf.Spec((), "bool") for name in ["ended", "real"]}
    rollout = sheaf.Buffer.zeros(specs, (STEPS, ENVS))

    envs = gym.make_vec("CartPole-v1", ENVS)
    obs, ended = torch.from_numpy(envs.reset(seed=0)[0]), np.zeros(ENVS, bool)
    for _ in range(rollouts):
        with torch.no_grad():
            for step in range(STEPS):
                policy = torch.distributions.Categorical(logits=actor(obs))
                action = policy.sample()
                # The step after an episode ends only resets that environment, so it is excluded from the loss.
                rollout[step] = {"obs": obs, "action": action, "value": critic(obs)[:, 0], "real": ~ended}
                next_obs, reward, terminated, truncated, _ = envs.step(action.numpy())
                obs, ended = torch.from_numpy(next_obs), terminated | truncated
                outcome = {"reward": reward, "next_value": critic(obs)[:, 0].numpy() * ~terminated, "ended": ended}
                rollout[step] = outcome | {"log_prob": policy.log_prob(action)}
        rollout["advantage"] = advantages(rollout)

        for _ in range(EPOCHS):
            for batch in rollout.minibatches(256, axes=2, to="torch"):
                optimiser.zero_grad()
                loss_of(batch, actor, critic).backward()
                optimiser.step()
    print(f"held-out mean return {play(actor):.0f} of 500; acting at random gets about 22")


if __name__ == "__main__":
    main()
