"""How decoding scales with threads, what streaming costs, and how a transform scales: python images.py DIR.

DIR is the folder of the `images` job, which raw/workloads.py writes. Each run is a fresh process.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import sheaf

AUGMENT = {"image": sheaf.Image(224, crop="random_resized", flip=0.5)}


def figure(file, name):
    return int(Path(f"/proc/self/{file}").read_text().split(f"{name}:")[1].split()[0])


def measure(folder, options):
    if "workers" in options:
        loader = sheaf.Loader({"id": range(64)}, 1, transform=lambda batch: time.sleep(0.02), **options)
    else:
        loader = sheaf.Loader(folder, 16, shuffle=True, decode=AUGMENT, **options)
    read, resident, start = figure("io", "rchar"), figure("status", "VmRSS"), time.perf_counter()
    sum(1 for _ in loader)
    return time.perf_counter() - start, figure("io", "rchar") - read, (figure("status", "VmHWM") - resident) * 1024


def main(folder):
    size = sum(path.stat().st_size for path in Path(folder).iterdir())
    print(f"{'':24}{'seconds':>9}{'read / size':>13}{'added MB':>10}")
    for options in [{"threads": 1}, {"threads": 2}, {"memory": size // 10}, {"workers": 1}, {"workers": 8}]:
        output = subprocess.check_output([sys.executable, __file__, folder, json.dumps(options)])
        seconds, read, added = json.loads(output)
        print(f"{json.dumps(options):24}{seconds:9.2f}{read / size:13.2f}{added / 1e6:10.0f}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 2:
        print(json.dumps(measure(sys.argv[1], json.loads(sys.argv[2]))))
    else:
        main(sys.argv[1])
