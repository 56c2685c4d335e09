"""Checks that the contestants of a row agree, and times them."""

import collections
import dataclasses
import functools
import gc
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from summaries import any_order, only

TURNS = 3


@dataclasses.dataclass
class Race:
    """Each contestant takes no argument and gives batches. `theirs` is one baseline or a list of them."""

    ours: Callable
    theirs: Callable | list[Callable]
    summary: Callable = any_order
    rtol: float = 0
    atol: float = 0
    #: How often a timed run does it all, for work that is too short to time once.
    times: int = 1

    @property
    def baselines(self):
        return self.theirs if isinstance(self.theirs, list) else [self.theirs]


@dataclasses.dataclass(frozen=True)
class Inputs:
    folder: Path
    seed: int


def written(name):
    """Makes `write(path, rng)` a function of the inputs, which writes that file or folder once and gives its path."""

    def decorate(write):
        @functools.wraps(write)
        def path_of(inputs):
            path = inputs.folder / name
            if not path.exists():
                inputs.folder.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=inputs.folder) as unfinished:
                    write(f"{unfinished}/{name}", np.random.default_rng([inputs.seed, *name.encode()]))
                    Path(unfinished, name).rename(path)
            return str(path)

        return path_of

    return decorate


class Rows(dict):
    """Functions from the inputs to a race, by name. It is also the decorator that adds one."""

    def __call__(self, make):
        self[make.__name__] = make
        return make


def cpu_now():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def wait_for_threads():
    """Waits for threads that still work after the last batch, so that they count against their own contestant."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.0005:
            return


def cpu_seconds(contestant, times):
    gc.collect()
    start, held = cpu_now(), collections.deque(maxlen=2)
    for _ in range(times):
        held.extend(contestant())
    held.clear()
    wait_for_threads()
    return cpu_now() - start


def check(race):
    ours = race.summary(race.ours())
    for baseline in race.baselines:
        theirs = race.summary(baseline())
        assert sorted(ours) == sorted(theirs), (sorted(ours), sorted(theirs))
        for key in ours:
            assert np.shape(ours[key]) == np.shape(theirs[key]), (key, np.shape(ours[key]), np.shape(theirs[key]))
            if race.rtol or race.atol:
                np.testing.assert_allclose(ours[key], theirs[key], race.rtol, race.atol, err_msg=key)
            else:
                np.testing.assert_array_equal(ours[key], theirs[key], err_msg=key)


def measure(race):
    """sheaf's seconds and the best baseline's."""
    check(race)
    wait_for_threads()
    seconds = functools.partial(cpu_seconds, times=race.times)
    ours = seconds(race.ours)
    theirs, best = min(((seconds(baseline), baseline) for baseline in race.baselines), key=lambda pair: pair[0])
    for _ in range(TURNS - 1):
        ours, theirs = min(ours, seconds(race.ours)), min(theirs, seconds(best))
    return ours, theirs


row = Rows()


def each(readers, use):
    """A baseline for each way to read."""
    return [lambda read=read: use(read) for read in readers]


def again(race, times=2):
    return dataclasses.replace(race, times=times)


def calls(ours, theirs, times):
    """A race of two functions that each give one batch."""
    return Race(lambda: (ours(),), lambda: (theirs(),), only, times=times)


def python(program, *arguments):
    def run():
        done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True, check=True)
        return [{"printed": done.stdout.split()}]

    return run
