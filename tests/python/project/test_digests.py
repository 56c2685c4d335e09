"""scripts/digests.py, by which a release compares its wheels."""

import os
import subprocess
import sys

from paths import ROOT

SCRIPT = ROOT / "scripts/digests.py"


def digests(folder, cores):
    run = f"import os, runpy; os.sched_setaffinity(0, {cores}); runpy.run_path({str(SCRIPT)!r}, run_name='__main__')"
    printed = subprocess.check_output([sys.executable, "-W", "error", "-c", run], cwd=folder, text=True)
    return dict(reversed(line.split(" ", 1)) for line in printed.splitlines())


def test_every_kind_of_job_gives_the_same_batches_on_one_core_as_on_all(tmp_path):
    cores = os.sched_getaffinity(0)
    on_all = digests(tmp_path, cores)
    assert {"padded", "forecast", "chats", "cropped images", "video", "replay"} <= set(on_all)
    assert len(set(on_all.values())) == len(on_all)
    assert digests(tmp_path, {min(cores)}) == on_all
