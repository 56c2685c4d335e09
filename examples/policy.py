"""A policy that learns chunks of coming actions from the last two states, and is tested on other episodes.

pip install torch
python examples/policy.py
python examples/policy.py my_lerobot_dataset/data
"""

import argparse
import itertools

import numpy as np
import sheaf
import torch

CHUNK = 16


def made_up(count=300):
    """One row a frame, under LeRobot's names. A hand curves towards a goal, and the state is where both are."""
    rng, frames = np.random.default_rng(0), []
    for episode in range(count):
        hand, goal = rng.uniform(-1, 1, (2, 2))
        for frame in range(rng.integers(30, 90)):
            action = np.tanh(3 * (goal - hand)) @ [[0.04, 0.03], [-0.03, 0.04]] + rng.normal(0, 0.002, 2)
            frames.append((episode, frame, [*hand, *goal], action))
            hand = hand + action
    names = ["episode_index", "frame_index", "observation.state", "action"]
    return {name: np.array(values) for name, values in zip(names, zip(*frames, strict=True), strict=True)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", nargs="?", help="one row a frame; by default some are made up")
    columns = {"episode": "episode_index", "frame": "frame_index", "state": "observation.state", "action": "action"}
    for name, default in (columns | {"steps": 6000}).items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    args = parser.parse_args()
    torch.manual_seed(0)

    source, columns = args.source or made_up(), {name: getattr(args, name) for name in columns}
    first = sheaf.Dataset(source, columns=columns)[0]
    spec = {name: sheaf.Spec(first[name].shape, "float32") for name in ("state", "action")}
    parts = sheaf.Dataset(source, columns=columns, spec=spec, group_by="episode", order_by="frame").split(0.1)
    stats = parts[0].stats()
    mean, std = ({name: torch.tensor(stats[name][key]).float() for name in spec} for key in ("mean", "std"))

    def normalised(batch):
        return batch | {name: (batch[name] - mean[name]) / (std[name] + 1e-6) for name in spec}

    options = {"windows": sheaf.Windows({"state": [-1, 0], "action": range(CHUNK)}), "pad": sheaf.Pad(fill="edge")}
    train, test = (sheaf.Loader(part, 256, shuffle=True, transform=normalised, to="torch", **options) for part in parts)

    layers = [
        torch.nn.Linear(2 * spec["state"].numel, 256),
        torch.nn.ReLU(),
        torch.nn.Linear(256, 256),
        torch.nn.ReLU(),
    ]
    network = torch.nn.Sequential(torch.nn.Flatten(), *layers, torch.nn.Linear(256, CHUNK * spec["action"].numel))

    def errors(batch):
        """Those past an episode's end do not count."""
        return (network(batch["state"]).view_as(batch["action"]) - batch["action"]).abs()[batch["action_mask"]]

    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, args.steps)
    for batch in itertools.islice(itertools.chain.from_iterable(itertools.repeat(train)), args.steps):
        optimiser.zero_grad()
        errors(batch).mean().backward()
        optimiser.step()
        schedule.step()

    with torch.no_grad():
        error = torch.cat([errors(batch) for batch in test]).mean()
    naive = torch.cat([batch["action"][batch["action_mask"]] for batch in test]).abs().mean()
    print(f"held-out error of an action, in standard deviations, {error:.3f}, with the mean action {naive:.3f}")


if __name__ == "__main__":
    main()
