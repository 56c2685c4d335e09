"""A loader lets its process end, fork and be interrupted."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time

import pyarrow.parquet as pq
import pytest
import sheaf
from model import assert_ends_cleanly, column, numbered

START = """
import sys, sheaf
batches = iter(sheaf.Loader(sys.argv[1], 4, shuffle=True, memory=20_000))
batch = next(batches)
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("process") / "rows.parquet"
    pq.write_table(numbered([20] * 2000), path, row_group_size=100)
    return path


@pytest.mark.parametrize(("ending", "code"), [("", 0), ("sys.exit(3)", 3), ("raise KeyError", 1)])
def test_a_process_ends_within_an_epoch(path, ending, code):
    run = subprocess.run([sys.executable, "-c", START + ending, path], capture_output=True, text=True, timeout=60)
    assert run.returncode == code and "panic" not in run.stderr


@pytest.mark.parametrize("call", ["len(loader)", "iter(loader)"])
def test_ctrl_c_ends_a_wait(call):
    # Counting these windows' pools takes far longer than the test waits.
    program = f"""
import signal, numpy as np, sheaf
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with it ignored.
data = sheaf.mix([{{"x": [[1, 2]] * 1000}}], [1], rows=6 * 10**10)
loader = sheaf.Loader(data, 4, shuffle=True, windows=sheaf.Windows({{"x": [0]}}))
print(flush=True)
{call}
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == -signal.SIGINT and b"KeyboardInterrupt" in process.stderr.read()
        finally:
            process.kill()


@pytest.mark.skipif(sys.platform != "linux", reason="it counts in /proc")
def test_abandoned_epochs_leave_no_threads_or_files(path):
    def counts():
        return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))

    data = sheaf.Dataset(path)
    threads, files = counts()
    loader = sheaf.Loader(data, 4, shuffle=True, memory=20_000)
    for number in range(1000):
        next(iter(loader if number % 10 else sheaf.Loader(data, 4)))
    del loader
    deadline = time.monotonic() + 60
    while counts()[0] > threads or counts()[1] > files:
        assert time.monotonic() < deadline, counts()
        time.sleep(0.05)


def send_epoch(loader, results):
    results.put(column(loader))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("memory", ["1GiB", 20_000])
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_loader_in_use_works_in_a_child(path, method, memory):
    loader, context = sheaf.Loader(path, 4, shuffle=True, memory=memory), multiprocessing.get_context(method)
    batches, results = iter(loader), context.Queue()
    first = next(batches)
    child = context.Process(target=send_epoch, args=(loader, results))
    child.start()
    assert results.get(timeout=60) == column(loader)
    assert_ends_cleanly(child)
    assert column([first, *batches]) == column(loader.epoch(0))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_epoch_under_way_goes_on_in_a_forked_child(path):
    batches, context = iter(sheaf.Loader(path, 4, shuffle=True, memory=20_000)), multiprocessing.get_context("fork")
    next(batches)
    results = context.Queue()
    child = context.Process(target=send_epoch, args=(batches, results))
    child.start()
    assert results.get(timeout=60) == column(batches)
    assert_ends_cleanly(child)
