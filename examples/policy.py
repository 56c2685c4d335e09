"""Trains a policy to predict action chunks from cameras and states, and tests it on held-out episodes.

pip install torch pyarrow "arrow-sheaf[video]"
python examples/policy.py
python examples/policy.py my_lerobot_dataset
"""

import argparse
import itertools
import json
import tempfile
from pathlib import Path

import numpy as np
import sheaf
import torch
from torch import nn

STATE = "observation.state"
CHUNK = 16
SIDE = 48
FPS = 30


def record(root, episodes=80):
    """Writes a LeRobot 2.1 dataset. A hand curves towards a goal, which only the camera shows."""
    import av
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng, grid = np.random.default_rng(0), np.moveaxis(np.mgrid[-1.2:1.2:64j, -1.2:1.2:64j], 0, -1)
    for folder in ["meta", "data", "videos"]:
        (root / folder).mkdir()
    for episode in range(episodes):
        (hand, goal), rows = rng.uniform(-1, 1, (2, 2)), []
        with av.open(str(root / f"videos/{episode}.mp4"), "w") as video:
            stream = video.add_stream("libx264", FPS, {"preset": "ultrafast"}, width=64, height=64)
            for frame in range(rng.integers(20, 40)):
                spots = [np.exp(-20 * ((grid - point) ** 2).sum(-1)) for point in (goal, hand, hand)]
                video.mux(stream.encode(av.VideoFrame.from_ndarray((255 * np.stack(spots, -1)).astype(np.uint8))))
                action = np.tanh(2 * (goal - hand)) @ [[0.04, 0.03], [-0.03, 0.04]] + rng.normal(0, 0.002, 2)
                indices = {"episode_index": episode, "frame_index": frame, "timestamp": frame / FPS, "task_index": 0}
                rows.append(indices | {STATE: hand, "action": action})
                hand = hand + action
            video.mux(stream.encode())
        pq.write_table(pa.Table.from_pylist(rows), root / f"data/{episode}.parquet")
    features = {name: {"dtype": "float32", "shape": [2]} for name in (STATE, "action")}
    features["observation.images.top"] = {"dtype": "video", "shape": [64, 64, 3]}
    paths = {"data_path": "data/{episode_index}.parquet", "video_path": "videos/{episode_index}.mp4"}
    (root / "meta/info.json").write_text(
        json.dumps({"codebase_version": "v2.1", "fps": FPS, "features": features} | paths)
    )
    (root / "meta/episodes.jsonl").write_text("\n".join(json.dumps({"episode_index": n}) for n in range(episodes)))
    (root / "meta/tasks.jsonl").write_text(json.dumps({"task_index": 0, "task": "Reach the red spot."}))
    return root


class Policy(nn.Module):
    """Finds a few keypoints in each image, and maps the keypoints and the states to a chunk of actions."""

    POINTS = 8

    def __init__(self, cameras, states, actions):
        super().__init__()
        self.cameras = cameras
        self.encoder = nn.Sequential(nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.Conv2d(16, self.POINTS, 3, padding=1))
        side = torch.linspace(-1, 1, SIDE // 4)
        self.register_buffer("coordinates", torch.cartesian_prod(side, side))
        inputs = 2 * self.POINTS * len(cameras) + 2 * states
        self.head = nn.Sequential(
            nn.Linear(inputs, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, CHUNK * actions)
        )

    def forward(self, batch):
        points = [
            (8 * self.encoder(batch[camera][:, 0])).flatten(2).softmax(2) @ self.coordinates for camera in self.cameras
        ]
        inputs = torch.cat([part.flatten(1) for part in [*points, batch[STATE]]], 1)
        return self.head(inputs).view_as(batch["action"])


def train_and_test(data, steps):
    cameras = [name for name in data.spec if name.startswith("observation.image")]
    parts = data.scale([STATE, "action"]).split(0.1)  # Scaling is fitted on the training episodes.
    options = {
        "windows": sheaf.Windows({STATE: [-1, 0], "action": range(CHUNK)} | {camera: [0] for camera in cameras}),
        "pad": sheaf.Pad(fill="edge"),
        "decode": dict.fromkeys(cameras, sheaf.Image(resize=(SIDE, SIDE), dtype="float32")),
    }
    train, test = (sheaf.Loader(part, 64, shuffle=True, to="torch", **options) for part in parts)
    policy = Policy(cameras, data.spec[STATE].shape[-1], data.spec["action"].shape[-1])

    def errors(batch):
        """Actions past the end of an episode are masked out."""
        return (policy(batch) - batch["action"]).abs()[batch["action_mask"]]

    optimiser = torch.optim.Adam(policy.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, steps)
    for batch in itertools.islice(itertools.chain.from_iterable(itertools.repeat(train)), steps):
        optimiser.zero_grad()
        errors(batch).mean().backward()
        optimiser.step()
        schedule.step()

    with torch.no_grad():
        error = torch.cat([errors(batch) for batch in test]).mean()
    naive = torch.cat([batch["action"][batch["action_mask"]] for batch in test]).abs().mean()
    print(f"held-out error of an action, in standard deviations, {error:.3f}, with the mean action {naive:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("root", nargs="?", help="a LeRobot dataset's folder or URL; synthetic by default")
    parser.add_argument("--steps", type=int, default=2000)
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        train_and_test(sheaf.lerobot(args.root or record(Path(scratch))), args.steps)


if __name__ == "__main__":
    main()
