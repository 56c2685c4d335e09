"""Runs the command, an example or a few lines of Python in a process of their own."""

import re
import shlex
import subprocess
import sys

import numpy as np
from paths import DATA, EXAMPLES

CAPPED = """
import resource, sys
import numpy as np, sheaf

{setup}
# Threads take address space, and only data that is not small starts them.
data = sheaf.Dataset({{"x": np.zeros(50_000)}})
list(sheaf.Loader(data, len(data) // 2, threads=2))
with open("/proc/self/status") as status:
    cap = next(int(line.split()[1]) << 10 for line in status if line.startswith("VmSize")) + (256 << 20)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
try:
    print({work})
except MemoryError as error:
    print("rejected", isinstance(error, sheaf.SheafError), sheaf.getitem([1, 2], [1]))
"""
REJECTED = "rejected True [2]"


def capped(work, setup=""):
    """What `work` gives with 256 MiB of address space to spare."""
    program = CAPPED.format(work=work, setup=setup)
    child = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert child.returncode == 0, child.stderr[:500]
    return child.stdout.strip()


def run(command, code=0):
    done = subprocess.run([sys.executable, "-m", "sheaf", *shlex.split(command)], capture_output=True, cwd=DATA)
    assert done.returncode == code, done.stderr
    return (done.stderr if code else done.stdout).decode()


def plain(batch):
    return {
        key: plain(value) if isinstance(value, dict) else np.asarray(value).tolist() for key, value in batch.items()
    }


def output_of(*arguments):
    return subprocess.check_output([sys.executable, "-m", "sheaf", *map(str, arguments)], text=True)


def last_figures(folder, name, *arguments):
    output = subprocess.check_output([sys.executable, EXAMPLES / f"{name}.py", *arguments], cwd=folder, text=True)
    return [float(figure) for figure in re.findall(r"\d[\d.]*", output.splitlines()[-1])]
