"""Datasets that LeRobot wrote, and published ones without their videos."""

import pickle

import numpy as np
import pyarrow.parquet as pq
import pytest
import sheaf
from paths import REAL
from videos import check_windows, decoded

ROBOT = REAL / "robot"
LENGTHS, TASKS = [23, 9, 31, 17], ["Pick up the red cube.", "Push the blue ball."]
CAMERAS = {"observation.images.top": 0, "observation.images.wrist": 100}
SPANS = {"index": [0], "action": range(-1, 16)} | dict(zip(CAMERAS, [[-1, 0], [-30, 0, 2]], strict=True))
WRITTEN = pytest.mark.parametrize("root", [ROBOT / "lerobot_v21", ROBOT / "lerobot_v30"], ids=["2.1", "3.0"])


def barcodes(frames):
    width = frames.shape[-1]
    cells = frames[..., 1, frames.shape[-2] // 12, width // 16 :: width // 8]
    return ((cells > 127) << np.arange(7, -1, -1)).sum(-1)


def loader(data, image=None, **options):
    decode, pad = dict.fromkeys(CAMERAS, sheaf.Image(**image or {})), sheaf.Pad(fill="edge")
    return sheaf.Loader(data, 6, shuffle=True, windows=sheaf.Windows(SPANS), pad=pad, decode=decode, **options)


def anchors(batches):
    return [frame for batch in batches for frame in check_windows(batch, SPANS, LENGTHS, CAMERAS, barcodes)]


@WRITTEN
@pytest.mark.parametrize("image", [None, {"resize": (48, 64)}])
@pytest.mark.parametrize(("episodes", "frames"), [(None, range(80)), ([3, 1], [*range(23, 32), *range(63, 80)])])
def test_every_frame_of_every_window_shows_its_number(root, image, episodes, frames):
    data = pickle.loads(pickle.dumps(sheaf.lerobot(root, episodes=episodes)))
    order = anchors(loader(data, image))
    assert sorted(order) == list(frames)
    shares = [anchors(loader(data, image, rank=rank, world_size=3, tail="keep")) for rank in range(3)]
    assert sorted(frame for share in shares for frame in share) == list(frames)
    first, second = loader(data, image), loader(data, image)
    begun = anchors([next(iter(first))])
    second.load_state_dict(first.state_dict())
    assert begun + anchors(second) == order


@WRITTEN
def test_pixels_and_tasks_are_those_in_the_files(root):
    (batch,) = sheaf.Loader(sheaf.lerobot(root), 4, decode=dict.fromkeys(CAMERAS, sheaf.Image()))
    assert list(batch["task"]) == [TASKS[0], TASKS[1], TASKS[1], TASKS[0]]
    for camera in CAMERAS:
        expected = np.concatenate([decoded(path) for path in sorted(root.glob(f"videos/**/{camera}/**/*.mp4"))])
        assert np.abs(batch[camera][batch[f"{camera}_mask"]] - expected.astype(float)).mean((1, 2, 3)).max() < 2


@pytest.mark.parametrize(
    ("name", "episodes", "size", "camera"),
    [
        ("unitree_g1", 100, 26, "observation.images.cam_high"),
        ("gr00t_pick_n_place", 5, 44, "observation.images.ego_view"),
    ],
)
def test_sets_without_their_videos_open_and_say_what_is_missing(name, episodes, size, camera):
    data = sheaf.lerobot(ROBOT / name)
    assert (len(data), data.spec["action"].shape) == (episodes, (None, size))
    actions = np.concatenate(
        [batch["action"][:, 0] for batch in sheaf.Loader(data, 999, windows=sheaf.Windows({"action": [0]}))]
    )
    assert (actions == np.stack(pq.read_table(ROBOT / name / "data")["action"].to_numpy())).all()
    frames = sheaf.Loader(data, 4, windows=sheaf.Windows({camera: [0]}), decode={camera: sheaf.Image()})
    with pytest.raises(FileNotFoundError, match=rf"'{camera}'.*episode_000000\.mp4.*episode_index=0"):
        next(iter(frames))
