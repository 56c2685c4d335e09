"""Several processes train from S3, are killed, and resume."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from conftest import free_ports

ROWS = 1000


@pytest.fixture(scope="module")
def torchrun(s3, tmp_path_factory):
    local = tmp_path_factory.mktemp("rows")
    for first in range(0, ROWS, 250):
        ids = range(first, first + 250)
        table = pa.table({"id": ids, "x": pa.array([[row / ROWS] * (row % 9) for row in ids], pa.list_(pa.float32()))})
        pq.write_table(table, local / f"{first:03}.parquet", row_group_size=100)
    url, environment = s3.upload(local), os.environ | s3.environment | {"GLOO_SOCKET_IFNAME": "lo"}

    def run(processes, script, folder, *arguments):
        folder.mkdir(exist_ok=True)
        flags = [f"--nproc-per-node={processes}", "--master-addr=127.0.0.1", f"--master-port={free_ports(1)[0]}"]
        program = [Path(__file__).with_name(script), url, folder, *arguments]
        return subprocess.run([sys.executable, "-m", "torch.distributed.run", *flags, *program], env=environment)

    return run


def rows_seen(folder, epoch):
    steps = [json.loads(line) for log in folder.glob("rows-*") for line in log.read_text().splitlines()]
    return sorted(row for number, rows in steps if number == epoch for row in rows)


@pytest.fixture(scope="module")
def killed(torchrun, tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed")
    assert torchrun(2, "train.py", folder, "13").returncode != 0
    assert len(rows_seen(folder, 0)) == 13 * 2 * 16
    return folder


def test_two_processes_end_with_the_weights_of_an_unbroken_run(torchrun, killed, tmp_path):
    folders = [tmp_path / "unbroken", shutil.copytree(killed, tmp_path / "resumed")]
    for folder in folders:
        torchrun(2, "train.py", folder).check_returncode()
    unbroken, resumed = (torch.load(folder / "checkpoint.pt") for folder in folders)
    assert unbroken["loader"] == resumed["loader"] and resumed["loader"]["epoch"] == 2
    torch.testing.assert_close(resumed["model"], unbroken["model"], rtol=0, atol=0)


def test_three_processes_lose_and_repeat_no_row(torchrun, killed, tmp_path):
    folder = shutil.copytree(killed, tmp_path / "resumed")
    torchrun(3, "train.py", folder).check_returncode()
    assert rows_seen(folder, 0) == rows_seen(folder, 1) == list(range(ROWS))


def test_the_recipe_for_accelerate_gives_each_row_once(torchrun, tmp_path):
    torchrun(2, "accelerated.py", tmp_path).check_returncode()
    assert rows_seen(tmp_path, 0) == list(range(ROWS))
