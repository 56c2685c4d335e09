"""The trainers of transformers, TRL and Lightning on two processes. The checks are in trainers.py: starting is slow."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import free_ports


@pytest.mark.timeout(900)
def test_both_trainers_give_each_row_once_and_resume_exactly(tmp_path):
    flags = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_ports(1)[0]}"]
    program = [Path(__file__).with_name("trainers.py"), tmp_path]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([sys.executable, "-m", "torch.distributed.run", *flags, *program], env=environment, check=True)
    assert sorted(file.name for file in tmp_path.glob("done-*")) == ["done-0", "done-1"]
