"""Times row gathers and cond_take against NumPy on a million elements.

python benches/indexing.py
"""

import numpy as np
import sheaf
from timing import compare

SIZE = 1_000_000
rng = np.random.default_rng(0)


def gather(shape, count):
    x, rows = rng.random(shape, np.float32), rng.integers(shape[0], size=count)
    np.testing.assert_array_equal(sheaf.getitem(x, rows), x[rows])
    calls = {
        "sheaf": lambda: sheaf.getitem(x, rows),
        "NumPy x[rows]": lambda: x[rows],
        "NumPy take": lambda: x.take(rows, axis=0),
    }
    compare(f"{count} rows of float32{list(shape)}", calls)


def cond_take(share):
    x = rng.random(SIZE, np.float32)
    mask = x < share

    def by_positions():
        positions = np.flatnonzero(mask)
        return x.take(positions), positions

    np.testing.assert_array_equal(sheaf.cond_take(x, mask), by_positions())
    calls = {
        "sheaf": lambda: sheaf.cond_take(x, mask),
        "NumPy x[mask]": lambda: (x[mask], np.flatnonzero(mask)),
        "NumPy take": by_positions,
    }
    compare(f"cond_take of {share:.0%} of float32[{SIZE}]", calls)


if __name__ == "__main__":
    gather((SIZE,), SIZE)
    gather((16 * SIZE,), SIZE)
    gather((SIZE // 16, 16), SIZE // 16)
    gather((1000, 1000), 1000)
    gather((SIZE, 16), SIZE // 10)
    for share in (0.01, 0.5, 0.99):
        cond_take(share)
