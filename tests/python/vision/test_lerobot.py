"""LeRobot datasets, written here in both layouts."""

import io
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sheaf
from hub import Hub
from images import encoded
from PIL import Image
from programs import run
from servers import S3, Web, serving
from videos import CAMERAS, TASKS, check_windows, numbered_frame, numbers, write_lerobot, write_video

LENGTHS = [7, 3, 12, 5]
TOP, WRIST = CAMERAS
SPANS = {"index": [-2, 0], TOP: [-2, 0], WRIST: [0, 3], "action": range(4)}


@pytest.fixture(scope="module", params=["v2.1", "v3.0"])
def written(request, tmp_path_factory):
    codec = {"v2.1": "av1", "v3.0": "h264"}[request.param]
    return write_lerobot(tmp_path_factory.mktemp("robot") / "my robot", request.param, LENGTHS, codec)


@pytest.fixture
def root(written, tmp_path):
    """A copy to spoil."""
    return shutil.copytree(written, tmp_path / "robot")


def loader(data, batch_size=4, image=None, **options):
    decode = dict.fromkeys(CAMERAS, sheaf.Image(**image or {}))
    pad = sheaf.Pad(fill="edge")
    return sheaf.Loader(data, batch_size, shuffle=True, windows=sheaf.Windows(SPANS), pad=pad, decode=decode, **options)


def anchors(batches):
    """The frames that the batches' windows are centred on, once each window has been checked."""
    return [frame for batch in batches for frame in check_windows(batch, SPANS, LENGTHS, CAMERAS, numbers)]


def change_info(root, **changes):
    path = root / "meta/info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_row_is_an_episode(written):
    data = sheaf.lerobot(written)
    assert data.spec["action"] == sheaf.Spec((None, 3))
    rows = pa.table(data).to_pylist()
    assert [(row["episode_index"], row["task"]) for row in rows] == list(enumerate(TASKS * 2))
    assert [len(row[TOP]) for row in rows] == [len(row["timestamp"]) for row in rows] == LENGTHS
    assert list(rows[1][TOP][0]) == ["path", "timestamp"]


@pytest.mark.parametrize("image", [None, {"resize": (32, 80)}])
def test_every_window_shows_its_frames_on_any_rank_and_after_a_resume(written, image):
    data = pickle.loads(pickle.dumps(sheaf.lerobot(written)))
    whole = loader(data, image=image)
    order = anchors(whole)
    assert sorted(order) == sorted(anchors(whole)) == list(range(27))
    shares = [anchors(loader(data, image=image, rank=rank, world_size=3, tail="keep")) for rank in range(3)]
    assert sorted(frame for share in shares for frame in share) == list(range(27))
    first, second = loader(data, image=image), loader(sheaf.lerobot(written), image=image)
    batches = iter(first)
    begun = anchors([next(batches), next(batches)])
    second.load_state_dict(first.state_dict())
    assert begun + anchors(second) == order


def test_a_subset_of_episodes_opens_only_their_files(root):
    for path in [*root.glob("**/episode_000000.*"), *root.glob("data/chunk-000/file-000.parquet")]:
        path.write_bytes(b"spoilt")
    data = pickle.loads(pickle.dumps(sheaf.lerobot(root, episodes=np.array([3, 2, 3]))))
    assert sorted(anchors(loader(data))) == list(range(10, 27))
    assert sorted(anchors(loader(sheaf.lerobot(root, episodes=[3])))) == list(range(22, 27))
    with pytest.raises(sheaf.SheafError):
        loader(sheaf.lerobot(root, episodes=[2])).load_state_dict(
            loader(sheaf.lerobot(root, episodes=[3])).state_dict()
        )


@pytest.mark.parametrize(
    ("episodes", "words"), [([9], "no episode 9"), ([], "empty"), (3, "list"), ([0.5], "integer"), ([-1], "-1")]
)
def test_bad_episodes_are_rejected(written, episodes, words):
    with pytest.raises(sheaf.SheafError, match=words):
        sheaf.lerobot(written, episodes=episodes)


def test_steps_splits_and_streaming_keep_the_frames(written, tmp_path):
    data = sheaf.lerobot(written, cache=tmp_path).scale(["observation.state"])
    assert sorted(anchors(loader(data.filter(f"task = '{TASKS[1]}'")))) == [7, 8, 9, *range(22, 27)]
    assert sorted(frame for part in data.split(0.5) for frame in anchors(loader(part))) == list(range(27))
    assert sorted(anchors(loader(data, memory=3000))) == list(range(27))


def test_datasets_of_two_folders_keep_their_own_videos(written, root):
    for path in root.glob("videos/**/*.mp4"):
        write_video(path, [999] * 22)
    both = sheaf.concat([sheaf.lerobot(written), sheaf.lerobot(root)], source="part")
    for batch in loader(both):
        assert ((numbers(batch[TOP]) == 999).all(1) == batch["part"]).all()


def test_a_pickle_opens_from_another_folder(written, monkeypatch, tmp_path):
    monkeypatch.chdir(written.parent)
    pickled = pickle.dumps(loader(sheaf.lerobot(written.name)))
    monkeypatch.chdir(tmp_path)
    assert len(anchors(pickle.loads(pickled))) == 27


def test_a_state_resumes_on_a_copy_in_the_hubs_cache(written, tmp_path):
    """There each file is a link to a blob."""
    repository = tmp_path / "datasets--owner--name [1]"
    (repository / "blobs").mkdir(parents=True)
    for number, path in enumerate(path for path in written.rglob("*") if path.is_file()):
        link = repository / "snapshots/abc" / path.relative_to(written)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(shutil.copy(path, repository / f"blobs/{number}"))
    first, second = loader(sheaf.lerobot(written)), loader(sheaf.lerobot(repository / "snapshots/abc"))
    begun = anchors([next(iter(first))])
    second.load_state_dict(first.state_dict())
    assert begun + anchors(second) == anchors(loader(sheaf.lerobot(written)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_decodes_with_its_own_decoders(written):
    batches = loader(sheaf.lerobot(written), image={"resize": 64})
    next(iter(batches))
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        try:
            os._exit(int(sorted(anchors(batches.epoch(1))) != list(range(27))))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_a_replay_buffer_takes_its_episodes(written):
    replay = sheaf.ReplayBuffer({"action": sheaf.Spec((3,)), "frame_index": sheaf.Spec((), "int64")}, 99)
    replay.extend(sheaf.lerobot(written))
    batch, info = replay.sample(200, windows=sheaf.Windows({"action": [0]}))
    assert (batch["action"][:, 0, 0] == info.index).all()
    assert (batch["anchor"] == batch["frame_index"]).all()


@pytest.mark.parametrize("kind", ["web", "s3", "hub"])
def test_a_remote_dataset_gives_the_same(written, monkeypatch, kind):
    files = {str(path.relative_to(written)): path.read_bytes() for path in written.rglob("*.*") if path.is_file()}
    with serving(monkeypatch) as serve:
        if kind == "web":
            data = sheaf.lerobot(serve(Web, {f"/robot/{path}": body for path, body in files.items()}) + "/robot/")
        elif kind == "s3":
            endpoint = serve(S3, {f"robot/{path}": body for path, body in files.items()})
            keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy", "aws_region": "us-east-1"}
            data = sheaf.lerobot(
                "s3://bucket/robot", storage_options=keys | {"aws_endpoint": endpoint, "aws_allow_http": "true"}
            )
        else:
            hub = Hub(serve)
            hub.commit(files)
            monkeypatch.setenv("HF_ENDPOINT", hub.url)
            data = sheaf.lerobot("hf://datasets/owner/name")
            hub.commit({})
        assert anchors(loader(pickle.loads(pickle.dumps(data)))) == anchors(loader(sheaf.lerobot(written)))


@pytest.mark.parametrize("fault", ["missing", "short", "damaged"])
def test_a_bad_video_names_its_file_camera_and_episode(root, fault):
    path = sorted(root.glob(f"videos/**/{TOP}/**/*.mp4"))[-1]
    path.unlink()
    if fault == "short":
        write_video(path, range(22, 26))
    elif fault == "damaged":
        path.write_bytes(bytes(999))
    with pytest.raises(sheaf.SheafError, match=rf"{path.name}.*episode_index=3") as raised:
        list(loader(sheaf.lerobot(root)))
    assert raised.value.column == TOP
    states = sheaf.Loader(sheaf.lerobot(root), 99, windows=sheaf.Windows({"action": [0]}))
    assert len(next(iter(states))["action"]) == 27


def test_an_episode_never_gets_the_frames_of_the_next(tmp_path):
    root = write_lerobot(tmp_path, "v3.0")
    path, end = root / "meta/episodes/chunk-000/file-000.parquet", f"videos/{WRIST}/to_timestamp"
    pq.write_table(pa.Table.from_pylist([pq.read_table(path).to_pylist()[0] | {end: 6 / 30}]), path)
    with pytest.raises(sheaf.errors.SheafValueError, match=rf"{WRIST}.*file-000\.mp4.*episode 0"):
        list(loader(sheaf.lerobot(root)))


def change_column(root, name, values_of):
    for path in root.glob("data/*/*"):
        table = pq.read_table(path)
        values = values_of({name: table[name].to_numpy() for name in table.column_names})
        pq.write_table(table.set_column(table.column_names.index(name), name, [values]), path)


@pytest.mark.parametrize("memory", [2**30, 2000])
def test_a_window_has_the_task_of_its_anchor(root, memory):
    change_column(root, "task_index", lambda frames: frames["index"] // 2 % 2)
    data = sheaf.lerobot(root)
    assert data[1]["task"] == [TASKS[1], TASKS[0], TASKS[0]]
    batches = sheaf.Loader(data, 5, shuffle=True, memory=memory, windows=sheaf.Windows({"index": [0, 1]}))
    found = {index: task for batch in batches for (index, _), task in zip(batch["index"], batch["task"], strict=True)}
    assert found == {index: TASKS[index // 2 % 2] for index in range(27)}
    assert batches.spec["task"] == sheaf.Spec((), "str")


@pytest.mark.parametrize(("start", "rate"), [(0, 34), (0, 25), (1.5, 30), (1e4, 29)])
def test_each_row_keeps_its_frame_whatever_the_recorders_clock(root, start, rate):
    change_column(root, "timestamp", lambda frames: np.float32(start + frames["frame_index"] / rate))
    assert sorted(anchors(loader(sheaf.lerobot(root)))) == list(range(27))


def test_an_episode_is_not_sliced_since_its_frames_depend_on_all_its_rows(tmp_path):
    root = write_lerobot(tmp_path, "v2.1", [60])
    change_column(root, "timestamp", lambda frames: np.float32(frames["frame_index"] / 34))
    change_column(root, "task_index", lambda frames: frames["index"] % 2)
    options = {"windows": sheaf.Windows({TOP: [0], "index": [0]}), "decode": {TOP: sheaf.Image()}}
    with pytest.raises(sheaf.SheafError, match="raise memory"):
        list(sheaf.Loader(sheaf.lerobot(root), 60, memory=3000, **options))
    (batch,) = sheaf.Loader(sheaf.lerobot(root), 60, memory=8000, **options)
    assert numbers(batch[TOP][:, 0]).tolist() == list(range(60))


@pytest.mark.parametrize("spare_frames", [0, 4])
@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_times_are_on_the_clock_of_a_video_whose_first_frame_is_not_at_0(tmp_path, version, spare_frames):
    root = write_lerobot(tmp_path, version, [9])
    write_video(next(root.glob(f"videos/**/{TOP}/**/*.mp4")), range(9 + spare_frames), start=6)
    if version == "v2.1":
        change_column(root, "timestamp", lambda frames: frames["timestamp"] + np.float32(0.2))
    else:
        (episode,) = pq.read_table(path := root / "meta/episodes/chunk-000/file-000.parquet").to_pylist()
        episode |= {f"videos/{TOP}/from_timestamp": 0.2, f"videos/{TOP}/to_timestamp": 0.5}
        pq.write_table(pa.Table.from_pylist([episode]), path)
        path.with_name("file-001.parquet").unlink()
    (batch,) = sheaf.Loader(sheaf.lerobot(root), 9, windows=sheaf.Windows({TOP: [0]}), decode={TOP: sheaf.Image()})
    assert numbers(batch[TOP][:, 0]).tolist() == list(range(9))


def write_depths(root, codes, use_log):
    write_lerobot(root, "v2.1", [len(codes)])
    scale = {"video.depth_min": 0.01, "video.depth_max": 10.0, "video.shift": 3.5, "video.use_log": use_log}
    change_info(root, features={TOP: {"dtype": "video", "shape": [64, 96, 1], "info": {"is_depth_map": True, **scale}}})
    with av.open(str(next(root.glob(f"videos/*/{TOP}/*.mp4"))), "w") as file:
        lossless = {"x265-params": "lossless=1:log-level=none"}
        stream = file.add_stream("libx265", 30, options=lossless, width=96, height=64, pix_fmt="gray12le")
        for code in codes:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((64, 96), code, np.uint16), "gray12le")))
        file.mux(stream.encode())
    return sheaf.lerobot(root)


@pytest.mark.parametrize("resize", [None, 16])
def test_a_depth_camera_gives_millimetres_by_its_own_scale(tmp_path, resize):
    codes, windows = np.array([0, 1000, 1001, 4095]), sheaf.Windows({TOP: [0]})
    data = sheaf.concat([write_depths(tmp_path / str(use_log), codes, use_log) for use_log in [False, True]])
    metres = np.concatenate([0.01 + 9.99 * codes / 4095, 3.51 * (13.5 / 3.51) ** (codes / 4095) - 3.5])
    image = sheaf.Image(resize=resize, mode="gray", dtype="float32", mean=500, std=2)
    (batch,) = sheaf.Loader(data, 8, windows=windows, decode={TOP: image})
    np.testing.assert_allclose(batch[TOP][:, 0, 0, 3, 3], (1000 * metres - 500) / 2, atol=0.01)
    with pytest.raises(sheaf.SheafError, match=r"depth map.*dtype='float32'"):
        sheaf.Loader(data, 8, windows=windows, decode={TOP: sheaf.Image()})


@pytest.mark.parametrize(
    ("dtype", "unit", "format"), [("uint16", 1, "PNG"), ("uint16", 1, "TIFF"), ("f4", 1000, "TIFF")]
)
def test_depth_images_give_millimetres(tmp_path, dtype, unit, format):
    root, millimetres = write_lerobot(tmp_path, "v2.1", [3]), [0, 1234, 9001]
    change_info(root, features={"depth": {"dtype": "image", "shape": [4, 6, 1], "info": {"is_depth_map": True}}})
    images = [encoded(Image.fromarray(np.full((4, 6), depth / unit).astype(dtype)), format) for depth in millimetres]
    (path,) = root.glob("data/*/*")
    cells = pa.array([{"bytes": image, "path": "frame"} for image in images])
    pq.write_table(pq.read_table(path).append_column("depth", cells), path)
    decode = {"depth": sheaf.Image(resize=2, mode="gray", dtype="float32")}
    (batch,) = sheaf.Loader(sheaf.lerobot(root), 3, windows=sheaf.Windows({"depth": [0]}), decode=decode)
    np.testing.assert_allclose(batch["depth"][:, 0, 0, 0, 0], millimetres, atol=0.01)


def test_episodes_that_the_data_lacks_are_rejected(root):
    sorted(root.glob("data/*/*"))[-1].unlink()
    with pytest.raises(sheaf.SheafError, match=r"lists 4 episodes.*episodes=") as raised:
        sheaf.lerobot(root)
    present = eval(str(raised.value).partition("episodes=")[2])
    assert len(sheaf.lerobot(root, episodes=present)) == len(present) >= 2
    with pytest.raises(FileNotFoundError, match="parquet"):
        sheaf.lerobot(root, episodes=[3])


def test_a_vector_of_another_size_than_declared_is_named(root):
    change_info(root, features={"action": {"dtype": "float32", "shape": [4]}})
    with pytest.raises(sheaf.errors.SheafValueError, match=r"parquet, column 'action', row 0.*4"):
        sheaf.lerobot(root)[0]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"codebase_version": "v1.6"}, r"info\.json.*2\.0, 2\.1 or 3\.0, found 1\.6"),
        ({"fps": None}, r"info\.json"),
        ({"video_path": None}, "video_path"),
        ({"video_path": "{camera}.mp4"}, "{camera}"),
    ],
)
def test_a_bad_description_is_rejected(root, changes, words):
    change_info(root, **changes)
    with pytest.raises(sheaf.errors.SheafValueError, match=words):
        sheaf.lerobot(root)


def test_a_folder_that_is_no_root_says_so(written):
    with pytest.raises(FileNotFoundError, match=r"data.*meta/info\.json"):
        sheaf.lerobot(written / "data")
    with pytest.raises(FileNotFoundError, match="hf://datasets/lerobot/pusht"):
        sheaf.lerobot("lerobot/pusht")


def test_cameras_that_are_stored_as_images_decode_alike(root):
    def png(number):
        Image.fromarray(numbered_frame(number)).save(file := io.BytesIO(), "PNG")
        return {"bytes": file.getvalue(), "path": "frame_000000.png"}

    shutil.rmtree(root / "videos")
    for path in root.glob("data/*/*"):
        table = pq.read_table(path)
        for camera, offset in CAMERAS.items():
            table = table.append_column(camera, pa.array([png(index + offset) for index in table["index"].to_pylist()]))
        pq.write_table(table, path)
    change_info(
        root, video_path=None, features={camera: {"dtype": "image", "shape": [64, 96, 3]} for camera in CAMERAS}
    )
    assert sorted(anchors(loader(sheaf.lerobot(root)))) == list(range(27))


def test_the_command_opens_one_too(written):
    source = f"'{written}' --lerobot --episodes 1,3"
    batch = json.loads(run(f"batch {source} --columns task,index --json"))
    assert (batch["task"], batch["index"]) == ([TASKS[1]] * 2, [[7, 8, 9, 0, 0], [22, 23, 24, 25, 26]])
    assert TOP in run(f"inspect {source}")


WITHOUT_AV = """
import sys
sys.modules["av"] = None
import sheaf
data, camera = sheaf.lerobot(sys.argv[1]), sys.argv[2]
assert len(list(sheaf.Loader(data, 99, windows=sheaf.Windows({"action": [0], camera: [0]})))) == 1
try:
    sheaf.Loader(data, 99, windows=sheaf.Windows({camera: [0]}), decode={camera: sheaf.Image()})
except sheaf.SheafError as error:
    print(error)
"""


@pytest.mark.skipif(shutil.which("ffmpeg") is not None, reason="the system has an FFmpeg of its own")
def test_with_no_ffmpeg_all_else_works_and_the_error_says_what_to_install(written):
    said = subprocess.check_output([sys.executable, "-c", WITHOUT_AV, written, TOP], text=True)
    assert 'pip install "arrow-sheaf[video]"' in said
