"""A loader's transform, on the consumer's thread and on workers."""

import functools
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import weakref

import numpy as np
import pytest
import sheaf

ROWS = {"id": np.arange(60)}
each_way = pytest.mark.parametrize("workers", [0, 3])


def drawn(batch, rng):
    return batch["id"].tolist(), rng.random()


def drawing(**options):
    return sheaf.Loader(ROWS, 5, shuffle=True, transform=drawn, **options)


def test_workers_run_at_once_and_keep_the_order():
    all_four = threading.Barrier(4, timeout=60)

    def meet(batch):
        # The last to arrive leaves first.
        time.sleep(0.01 * (3 - all_four.wait()))
        return batch["id"].tolist()

    loader = sheaf.Loader(ROWS, 5, transform=meet, workers=4)
    assert list(loader) == np.arange(60).reshape(12, 5).tolist()
    assert loader.stats.seconds_transforming > 0.15


def test_workers_stay_a_bounded_way_ahead_and_stop_with_their_epoch():
    seen, before = [], set(threading.enumerate())
    batches = iter(sheaf.Loader(ROWS, 1, transform=seen.append, workers=2))
    next(batches)
    workers = set(threading.enumerate()) - before
    while len(seen) < 5:
        time.sleep(0.01)
    del batches
    for worker in workers:
        worker.join(60)
    assert len(seen) == 5 and workers and not any(worker.is_alive() for worker in workers)


def test_draws_follow_from_the_seed_the_epoch_and_the_batch():
    loader = drawing()
    first, second = list(loader), list(loader)
    assert first == list(drawing(workers=4))
    assert first == [batch for rank in range(3) for batch in drawing(rank=rank, world_size=3, workers=2)]
    assert second == list(pickle.loads(pickle.dumps(drawing(workers=2))).epoch(1))
    assert len({draw for _, draw in first + second + list(drawing(seed=1))}) == 36


def test_a_generator_that_is_bound_already_is_left_alone():
    loader = sheaf.Loader(ROWS, 60, transform=functools.partial(drawn, rng=np.random.default_rng(5)))
    assert next(iter(loader))[1] == np.random.default_rng(5).random()
    assert list(sheaf.Loader(ROWS, 60, transform=len)) == [1]


@each_way
def test_a_state_counts_only_what_was_handed_over(workers):
    whole, loader = list(drawing()), drawing(workers=workers)
    batches = iter(loader)
    for step in range(1, 12):
        next(batches)
        assert (loader.stats.batches, len(batches)) == (step, 12 - step)
        later = drawing(workers=2)
        later.load_state_dict(loader.state_dict())
        assert list(later) == whole[step:]
    list(batches)
    assert loader.state_dict()["epoch"] == 1


@each_way
def test_an_exception_is_raised_in_its_batchs_place(workers):
    def reject_two(batch):
        return 1 // (int(batch["id"][0]) - 2)

    loader = sheaf.Loader({"id": [1, 2, 300, 3]}, 1, cast={"id": "int8"}, transform=reject_two, workers=workers)
    batches = iter(loader)
    assert next(batches) == -1
    with pytest.raises(ZeroDivisionError):
        next(batches)
    with pytest.raises(sheaf.SheafError, match="300"):
        next(batches)
    assert list(batches) == [1] and loader.stats.batches == 3


@each_way
def test_a_transform_cannot_end_the_epoch(workers):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(sheaf.Loader(ROWS, 5, transform=lambda batch: next(iter(())), workers=workers))


@pytest.mark.parametrize(("workers", "kind"), [(-1, ValueError), (10**6, ValueError), (1.5, TypeError)])
def test_a_bad_number_of_workers_is_named(workers, kind):
    with pytest.raises(kind, match="workers"):
        drawing(workers=workers)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_its_own_epochs_and_rejects_a_begun_one():
    loader, expected = drawing(workers=2), list(drawing())
    begun = iter(loader)
    next(begun)
    if not (child := os.fork()):
        try:
            with pytest.raises(sheaf.SheafError, match="fork"):
                next(begun)
            os._exit(list(loader.epoch(0)) != expected)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@each_way
def test_an_object_that_transforms_with_its_own_method_is_freed(workers):
    class Owner:
        def __init__(self):
            self.batches = iter(sheaf.Loader(ROWS, 5, transform=self.count, workers=workers))

        def count(self, batch):
            return len(batch)

    owner, before = Owner(), set(threading.enumerate())
    assert list(owner.batches) == [1] * 12
    for worker in set(threading.enumerate()) - before:
        worker.join(60)
    owner = weakref.ref(owner)
    gc.collect()
    assert owner() is None


def test_an_interrupted_wait_loses_no_batch(request):
    # A shell's background job starts with SIGINT ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    interrupted = threading.Event()

    def interrupt_once(batch):
        if not interrupted.is_set():
            signal.raise_signal(signal.SIGINT)
            interrupted.wait(60)
        return int(batch["id"][0])

    batches = iter(sheaf.Loader(ROWS, 20, transform=interrupt_once, workers=1))
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    interrupted.set()
    assert list(batches) == [0, 20, 40]


def test_a_process_ends_cleanly_while_workers_are_busy():
    program = """import sheaf, time
batches = iter(sheaf.Loader({"id": range(10**5)}, 1, transform=lambda batch: time.sleep(0.05), workers=4))
next(batches)"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
