"""Writes videos whose frames carry their numbers, and LeRobot datasets of them."""

import contextlib
import json
import os
from fractions import Fraction

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

os.environ["SVT_LOG"] = "1"

BITS, HEIGHT, WIDTH = 10, 64, 96
CAMERAS = {"observation.images.top": 0, "observation.images.wrist": 500}
TASKS = ["Fold the towel.", "Open the drawer."]


def numbered_frame(number, height=HEIGHT, width=WIDTH):
    """The top quarter is a barcode of `number`, and smooth colours move below it."""
    y, x = np.mgrid[:height, :width] / 64
    waves = [np.sin(x + number / 9), np.sin(y - number / 13), np.sin(x - y + number / 7)]
    pixels = (128 + 90 * np.stack(waves, -1)).astype(np.uint8)
    pixels[: height // 4] = 255 * (number >> np.arange(width) * BITS // width & 1)[:, None]
    return pixels


def numbers(frames):
    """What the barcodes of frames of shape [..., 3, height, width] say."""
    frames = np.asarray(frames)
    height, width = frames.shape[-2:]
    cells = frames[..., 1, height // 8, ((np.arange(BITS) + 0.5) * width / BITS).astype(int)]
    return ((cells > 127) << np.arange(BITS)).sum(-1)


ENCODERS = {
    "av1": ("libsvtav1", {"g": "2", "crf": "30", "preset": "12"}),
    "h264": ("libx264", {"g": "12", "bf": "3", "crf": "18", "sc_threshold": "0"}),
    "hevc": ("libx265", {"g": "12", "crf": "18", "preset": "ultrafast", "x265-params": "log-level=none"}),
    "mjpeg": ("mjpeg", {"qmax": "3"}),
    "mpeg4": ("mpeg4", {"g": "12", "bf": "2", "qmax": "3"}),
    "vp8": ("libvpx", {"g": "12", "crf": "10", "b": "1M", "deadline": "realtime"}),
    "vp9": ("libvpx-vp9", {"g": "12", "crf": "15", "deadline": "realtime", "cpu-used": "8"}),
}


@contextlib.contextmanager
def usual_priority():
    """Where it may, SVT-AV1 gives its caller real-time priority, which every later thread would inherit."""
    try:
        yield
    finally:
        if hasattr(os, "sched_getscheduler") and os.sched_getscheduler(0) in (os.SCHED_FIFO, os.SCHED_RR):
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def write_video(
    path, frames, codec="h264", *, rate=30, size=(HEIGHT, WIDTH), start=0, ticks=None, muxer=None, **settings
):
    """`frames` are the numbers to draw, and `start` is the first one's time in frames, or `ticks` each one's."""
    encoder, options = ENCODERS.get(codec, (codec, {}))
    path.parent.mkdir(parents=True, exist_ok=True)
    with usual_priority(), av.open(str(path), "w", options=muxer or {}) as file:
        stream = file.add_stream(encoder, rate, options=options | settings.pop("options", {}))
        stream.height, stream.width, stream.pix_fmt = *size, "yuv420p"
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
        for at, number in zip(ticks or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(numbered_frame(number, *size), "rgb24")
            frame.pts, frame.time_base = start + at, 1 / Fraction(rate)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def decoded(path):
    """Every frame as PyAV gives it, channels first."""
    with av.open(str(path)) as file:
        return np.stack([frame.to_ndarray(format="rgb24").transpose(2, 0, 1) for frame in file.decode(video=0)])


def difference(ours, theirs):
    """The mean difference in levels, in the frame where it is largest."""
    assert ours.shape == theirs.shape
    return np.abs(ours.astype(float) - theirs).mean((-3, -2, -1)).max()


def write_lerobot(root, version, lengths=(7, 3, 12, 5), codec="h264", fps=30):
    """Frame `index` has `action[0] == index`, and its cameras show `index` plus their number in CAMERAS.

    In version 3.0 the data and each camera go on to a new file at episodes of their own.
    """
    ends = np.cumsum(lengths)
    indices = [np.arange(end - length, end) for length, end in zip(lengths, ends, strict=True)]
    tables = [_frames(episode, index, fps) for episode, index in enumerate(indices)]
    episodes = [{"episode_index": n, "tasks": [TASKS[n % 2]], "length": len(index)} for n, index in enumerate(indices)]
    (root / "meta").mkdir(parents=True)
    if version == "v3.0":
        paths = _write_version_3(root, tables, indices, episodes, codec, fps)
    else:
        paths = _write_version_2(root, tables, indices, episodes, codec, fps)
    features = {
        name: {"dtype": "video", "shape": [HEIGHT, WIDTH, 3], "names": ["height", "width", "channels"]}
        for name in CAMERAS
    }
    features |= {name: {"dtype": "float32", "shape": [3], "names": None} for name in ["observation.state", "action"]}
    features |= {
        name: {"dtype": "int64", "shape": [1]} for name in ["frame_index", "episode_index", "index", "task_index"]
    }
    features["timestamp"] = {"dtype": "float32", "shape": [1]}
    info = {"codebase_version": version, "fps": fps, "chunks_size": 3, "features": features}
    (root / "meta/info.json").write_text(json.dumps(info | dict(zip(["data_path", "video_path"], paths, strict=True))))
    return root


def _frames(episode, index, fps):
    vectors = np.stack([index, np.sin(index), np.cos(index)], -1).astype(np.float32)
    frame, constant = np.arange(len(index)), np.ones(len(index), int)
    columns = {"observation.state": (-vectors).tolist(), "action": vectors.tolist()}
    columns = {name: pa.array(values, pa.list_(pa.float32())) for name, values in columns.items()}
    columns |= {
        "timestamp": (frame / fps).astype(np.float32),
        "frame_index": frame,
        "episode_index": episode * constant,
    }
    return pa.table(columns | {"index": index, "task_index": episode % 2 * constant})


def _write_table(table, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


def _write_version_2(root, tables, indices, episodes, codec, fps):
    data = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
    video = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
    for episode, (table, index) in enumerate(zip(tables, indices, strict=True)):
        names = {"episode_chunk": episode // 3, "episode_index": episode}
        _write_table(table, root / data.format(**names))
        for camera, offset in CAMERAS.items():
            write_video(root / video.format(video_key=camera, **names), index + offset, codec, rate=fps)
    tasks = [{"task_index": index, "task": task} for index, task in enumerate(TASKS)]
    for name, lines in [("episodes", episodes), ("tasks", tasks)]:
        (root / f"meta/{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return data, video


def _write_version_3(root, tables, indices, episodes, codec, fps):
    data = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
    video = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
    for place, per_file in [("data", 2), *zip(CAMERAS, [3, 2], strict=True)]:
        for file, first in enumerate(range(0, len(tables), per_file)):
            members, names = slice(first, first + per_file), {"chunk_index": file // 2, "file_index": file % 2}
            prefix = place if place == "data" else f"videos/{place}"
            for episode, index in zip(episodes[members], indices[members], strict=True):
                episode |= {f"{prefix}/{name}": value for name, value in names.items()}
                if place != "data":
                    start = (index[0] - indices[first][0]) / fps
                    episode |= {f"{prefix}/from_timestamp": start, f"{prefix}/to_timestamp": start + len(index) / fps}
            if place == "data":
                _write_table(pa.concat_tables(tables[members]), root / data.format(**names))
            else:
                frames = np.concatenate(indices[members]) + CAMERAS[place]
                write_video(root / video.format(video_key=place, **names), frames, codec, rate=fps)
    for episode, index in zip(episodes, indices, strict=True):
        episode |= {"dataset_from_index": index[0], "dataset_to_index": index[-1] + 1}
    for file, part in enumerate([episodes[:1], episodes[1:]]):
        _write_table(pa.Table.from_pylist(part), root / f"meta/episodes/chunk-000/file-{file:03d}.parquet")
    _write_table(pa.table({"task_index": [0, 1], "__index_level_0__": TASKS}), root / "meta/tasks.parquet")
    return data, video


def check_windows(batch, spans, lengths, cameras, read_barcodes):
    """Holds a batch to LeRobot's rule for `delta_timestamps`, and gives the `index` of each row's anchor.

    An offset outside the episode gives its first or last frame, and is flagged in `<key>_is_pad`, the mask's opposite.
    """
    ends = np.cumsum(lengths)[np.asarray(batch["episode_index"])][:, None]
    starts = ends - np.array(lengths)[np.asarray(batch["episode_index"])][:, None]
    anchors = starts + np.asarray(batch["anchor"])[:, None]
    for name, offsets in spans.items():
        wanted = anchors + np.array(offsets)
        if name in cameras:
            found = read_barcodes(batch[name]) - cameras[name]
        else:
            found = batch[name] if name == "index" else batch[name][..., 0]
        assert (found == wanted.clip(starts, ends - 1)).all(), name
        is_real = batch[f"{name}_mask"].reshape(*wanted.shape, -1).all(-1)
        assert (~is_real == ((wanted < starts) | (wanted >= ends))).all(), name
    return anchors[:, 0].tolist()
