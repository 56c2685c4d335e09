"""Clips of whole videos."""

import io
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import sheaf
from baselines import permutation, spans
from harness import Race, row, written
from summaries import thumbnails

from topics.media import scene

VIDEOS, STORED_FRAMES, RATE, HEIGHT, WIDTH, FRAMES, BATCH = 24, 90, 30, 240, 320, 8, 4


def encoded_videos(rng, container, codec, options):
    """Four slow pans, repeated."""
    files = [io.BytesIO() for _ in range(4)]
    for target in files:
        wall = scene(rng, HEIGHT + STORED_FRAMES, WIDTH + STORED_FRAMES)
        with av.open(target, "w", container) as file:
            stream = file.add_stream(codec, RATE, options, width=WIDTH, height=HEIGHT)
            for n in range(STORED_FRAMES):
                file.mux(stream.encode(av.VideoFrame.from_ndarray(wall[n : n + HEIGHT, n : n + WIDTH].copy())))
            file.mux(stream.encode())
    return [files[number % len(files)].getvalue() for number in range(VIDEOS)]


def with_pyav(data, wanted, reformatter, out):
    """Seeks wherever a key frame is between two wanted frames, and converts only those."""
    with av.open(io.BytesIO(data)) as file:
        stream = file.streams.video[0]
        stream.codec_context.thread_count = 1
        ticks = 1 / (RATE * stream.time_base)
        last = -1
        for planes, number in zip(out, wanted, strict=True):
            if last < 0 or number // RATE > (last + 1) // RATE:
                file.seek(round(number * ticks), stream=stream)
                frames = file.decode(stream)
            frame = next(frame for frame in frames if round(frame.pts / ticks) >= number)
            planes[:] = reformatter.reformat(frame, format="rgb24").to_ndarray().transpose(2, 0, 1)
            last = number


def clip_row(name, container, codec, options, every):
    @written(f"{name}.parquet")
    def videos(path, rng):
        cells = encoded_videos(rng, container, codec, options | {"g": str(RATE)})
        pq.write_table(pa.table({"id": np.arange(VIDEOS), "image": cells}), path, use_dictionary=False)

    if every is None:
        wanted = np.linspace(0, STORED_FRAMES - 1, FRAMES).round().astype(int).tolist()
    else:
        wanted = [(STORED_FRAMES - 1 - every * (FRAMES - 1)) // 2 + every * step for step in range(FRAMES)]

    def make(inputs):
        path = Path(videos(inputs))
        clip = sheaf.Image((HEIGHT, WIDTH), frames=FRAMES, every=every)

        def theirs():
            cells = pq.read_table(path)["image"].to_pylist()
            order = permutation(VIDEOS)
            reformatter = av.video.reformatter.VideoReformatter()
            for span in spans(VIDEOS, BATCH):
                out = np.empty((BATCH, FRAMES, 3, HEIGHT, WIDTH), np.uint8)
                for planes, index in zip(out, order[span], strict=True):
                    with_pyav(cells[index], wanted, reformatter, planes)
                yield {"id": order[span], "image": out}

        def summary(batches):
            return thumbnails({"id": b["id"], "image": b["image"].reshape(BATCH, -1, HEIGHT, WIDTH)} for b in batches)

        return Race(lambda: sheaf.Loader(path, BATCH, shuffle=True, decode={"image": clip}), theirs, summary, atol=2.5)

    row[name] = make


clip_row("clips_spread_h264", "mp4", "libx264", {"preset": "veryfast", "sc_threshold": "0"}, None)
clip_row("clips_vp9_webm", "webm", "libvpx-vp9", {"deadline": "realtime", "cpu-used": "8", "keyint_min": str(RATE)}, 2)
clip_row("clips_mpeg4_avi", "avi", "mpeg4", {"qmax": "5"}, 4)
