"""Running out of memory is an error, and the process lives on."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")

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
    print("refused", isinstance(error, sheaf.SheafError), sheaf.getitem([1, 2], [1]))
"""
REFUSED = "refused True [2]"


def capped(work, setup=""):
    """What `work` gives with 256 MiB of address space to spare."""
    program = CAPPED.format(work=work, setup=setup)
    child = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert child.returncode == 0, child.stderr[:500]
    return child.stdout.strip()


def count_rows(path, options=""):
    return f"sum(len(batch['x']) for batch in sheaf.Loader({str(path)!r}, 100, shuffle=True, threads=2, {options}))"


@pytest.mark.parametrize(("compression", "rows"), [("zstd", 10_000), ("zstd", 20), ("lz4", 1000)])
def test_a_compressed_arrow_file_that_is_too_large_is_refused(tmp_path, compression, rows):
    path, text = tmp_path / "rows.arrow", pa.array(["a" * 10_000] * rows)
    table = pa.table({"x": pa.chunked_array([text] * (50_000 // rows))})
    with pa.ipc.new_file(path, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table)
    assert capped(count_rows(path)) == REFUSED


def test_an_arrow_file_with_one_large_batch_is_streamed_within_the_cap(tmp_path):
    path, values = tmp_path / "rows.arrow", pa.array(np.zeros(300_000_000, np.uint8))
    table = pa.table({"x": pa.FixedSizeListArray.from_arrays(values, 10_000)})
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)
    assert capped(count_rows(path, "memory='32MiB'")) == "30000"


@pytest.mark.parametrize(
    "work",
    [
        "sheaf.Dataset({'x': x})",
        "sheaf.getitem(x.reshape(-1, 1000), np.arange(50_000))",
        "sheaf.getitem(x, slice(None, None, -1))",
        "sheaf.cond_take(x, mask)",
    ],
)
def test_a_copy_that_is_too_large_is_refused(work):
    assert capped(work, "x, mask = np.zeros(50_000_000), np.ones(50_000_000, bool)") == REFUSED
