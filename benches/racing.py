"""The method that the races share.

Every run is a fresh process, with imports done and the files in the page cache
before the clock starts. `first` is the time from opening the files to the last
batch of epoch 0, and `next` is epoch 1. Runs alternate between contestants, and
the table gives medians. The figure to report is that against the fastest peer
in each epoch, which follows the table. CPU seconds and peak memory are the main process's.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

CORES = len(os.sched_getaffinity(0))


def in_threads(work, items):
    with ThreadPoolExecutor(CORES) as pool:
        pending = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * CORES:
                yield pending.popleft().result()
        yield from (job.result() for job in pending)


def two_epochs(open_files, drain):
    """The figures of one run, and what `drain` made of each epoch. `open_files` gives a function of the epoch."""
    cpu, start = time.process_time(), time.perf_counter()
    epoch = open_files()
    epochs = [drain(epoch(0))]
    middle = time.perf_counter()
    epochs.append(drain(epoch(1)))
    end, cpu = time.perf_counter(), time.process_time() - cpu
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    return {"first": middle - start, "next": end - middle, "cpu": cpu, "peak_mb": peak}, epochs


def touch_memory():
    """A virtual machine may give idle memory back to its host, and whoever touches it next would pay for that."""
    np.ones(1 << 30, np.uint8)


def run_once(root, name, job):
    touch_memory()
    with tempfile.TemporaryDirectory() as scratch:
        call = [sys.executable, sys.argv[0], str(root), "--child", name, job]
        done = subprocess.run(call, capture_output=True, text=True, env=os.environ | {"TMPDIR": scratch})
    if done.returncode:
        sys.exit(f"{name} failed on {job}:\n{done.stderr[-2000:].rstrip()}")
    return json.loads(done.stdout.splitlines()[-1])


def race(root, job, names, runs):
    """Median figures for each contestant."""
    results = {name: [] for name in names}
    for _ in range(runs):
        for name, done in results.items():
            done.append(run_once(root, name, job))
    return {name: {k: float(np.median([r[k] for r in done])) for k in done[0]} for name, done in results.items()}


def report(job, results):
    print(f"\n{job:24}{'first s':>9}{'next s':>9}{'cpu s':>8}{'peak MB':>9}{'first/sheaf':>13}{'next/sheaf':>12}")
    ours = results.get("sheaf") or results.get("sheaf-streamed")
    for name, r in results.items():
        ratios = f"{r['first'] / ours['first']:13.1f}{r['next'] / ours['next']:12.1f}" if ours else ""
        print(f"{name:24}{r['first']:9.3f}{r['next']:9.3f}{r['cpu']:8.2f}{r['peak_mb']:9.0f}{ratios}", flush=True)
    # Those that only decode make no batch, and show the floor.
    peers = {name: r for name, r in results.items() if not name.startswith(("sheaf", "decode:"))}
    for epoch in ("first", "next") if ours and peers else ():
        seconds, name = min((r[epoch], name) for name, r in peers.items())
        print(f"{epoch} epoch: {seconds / ours[epoch]:.1f} times as fast as the fastest peer, {name}", flush=True)


def arguments(description, jobs, contestants, usual):
    """The parser of a race in which the `usual` contestants run unless others are named."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("dir", type=Path)
    parser.add_argument("--jobs", nargs="*", default=list(jobs), choices=jobs)
    parser.add_argument("--only", nargs="*", default=usual, choices=contestants)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    return parser


def run(args, contestants, measure):
    """Races and reports each job. In a child it makes one measurement, and exits."""
    if args.child:
        name, job = args.child
        print(json.dumps(measure(name, job, str(args.dir / job))))
        sys.exit()
    for job in args.jobs:
        report(job, race(args.dir, job, [name for name in args.only if job in contestants[name][2]], args.runs))
