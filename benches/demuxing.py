"""Races the project's MP4 parser against FFmpeg's demuxer, at listing when every frame of a video is shown.

python benches/demuxing.py VIDEO.mp4

FFmpeg is timed twice: on the same file through PyAV, and inside sheaf on the same frames as MKV.
"""

import sys
import tempfile
import time
from pathlib import Path

import av
import sheaf

RUNS, COPIES = 9, 20


def least_milliseconds(work):
    def once():
        start = time.process_time()
        work()
        return time.process_time() - start

    return 1000 * min(once() for _ in range(RUNS)) / COPIES


def remux(source, path):
    with av.open(source) as old, av.open(str(path), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0], opaque=True)
        for packet in old.demux(video=0):
            if packet.size:
                packet.stream = stream
                new.mux(packet)
    return path


def with_sheaf(path):
    """Each cell starts after its video's end, so the index is read and no frame is decoded."""
    links = [path.with_stem(f"link-{number}") for number in range(COPIES)]
    for link in links:
        link.hardlink_to(path)
    data = sheaf.Dataset({"video": [{"path": link.name, "start": 1e9, "duration": 1.0} for link in links]})
    image = sheaf.Image(4, frames=1, root=path.parent, damaged="mask")
    return least_milliseconds(lambda: list(sheaf.Loader(data, COPIES, threads=1, decode={"video": image})))


def with_pyav(path):
    def times():
        with av.open(str(path), format="mp4", options={"probesize": "32", "analyzeduration": "1"}) as file:
            return [packet.pts for packet in file.demux(video=0)]

    return least_milliseconds(lambda: [times() for _ in range(COPIES)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        mp4, mkv = (remux(sys.argv[1], Path(folder, name)) for name in ["a.mp4", "a.mkv"])
        figures = {"own parser": with_sheaf(mp4), "FFmpeg, as MKV": with_sheaf(mkv), "FFmpeg, by PyAV": with_pyav(mp4)}
    for name, milliseconds in figures.items():
        print(f"{name:18}{milliseconds:9.3f} ms{milliseconds / figures['own parser']:7.1f} times as long")
