"""Times the race's robot job where its frames do not fit in memory, and with two frames a camera.

python benches/raw/workloads.py DIR --only robot
python benches/video.py DIR
"""

import statistics
import sys
import time
from functools import partial
from pathlib import Path

import sheaf

sys.path.append(str(Path(__file__).parent / "raw"))
from contestants import BATCH, CAMERAS, CHUNK, SIZE, pyav_threads

RUNS = 3


def with_sheaf(folder, memory, offsets):
    windows = sheaf.Windows({"action": range(CHUNK)} | dict.fromkeys(CAMERAS, offsets))
    decode = dict.fromkeys(CAMERAS, sheaf.Image(resize=(SIZE, SIZE)))
    options = {"windows": windows, "pad": sheaf.Pad(fill="edge"), "decode": decode, "memory": memory}
    return sheaf.Loader(sheaf.lerobot(folder), BATCH["robot"], shuffle=True, **options).epoch


def two_epochs(opener):
    marks = [time.perf_counter()]
    epoch = opener()
    for number in range(2):
        for _ in epoch(number):
            pass
        marks.append(time.perf_counter())
    return marks[1] - marks[0], marks[2] - marks[1]


def main():
    folder = Path(sys.argv[1]) / "robot"
    frames = len(sheaf.Dataset(folder / "data")) * len(CAMERAS) * 3 * SIZE * SIZE
    openers = {"pyav+threads": partial(pyav_threads, "robot", str(folder))}
    for share, offsets in [(2, [0]), (0.3, [0]), (0.1, [0]), (0.01, [0]), (2, [-1, 0]), (0.01, [-1, 0])]:
        name = f"{len(offsets)} a camera, room for {min(share, 1):.0%}"
        openers[name] = partial(with_sheaf, folder, int(share * frames), offsets)
    turns = [{name: two_epochs(opener) for name, opener in openers.items()} for _ in range(RUNS)]
    seconds = {name: [statistics.median(turn[name][at] for turn in turns) for at in range(2)] for name in openers}
    print(f"{'':28}{'first s':>9}{'next s':>9}{'times as fast as the peer':>28}")
    for name, (first, later) in seconds.items():
        peer_first, peer_later = seconds["pyav+threads"]
        print(f"{name:28}{first:9.3f}{later:9.3f}{peer_first / first:19.2f}{peer_later / later:9.2f}")


if __name__ == "__main__":
    main()
