"""Times short calls against each other, in turns, so that a busy machine slows them all alike."""

import statistics
import time
import timeit

ROUNDS = 15
SECONDS_A_TURN = 0.02


def compare(job, calls):
    """Prints each call's median CPU time, and how many times as long it takes as the first."""
    timers = {name: timeit.Timer(call, timer=time.process_time) for name, call in calls.items()}
    counts = {name: max(1, int(SECONDS_A_TURN * 10 / min(timer.repeat(3, 10)))) for name, timer in timers.items()}
    turns = [{name: timer.timeit(counts[name]) / counts[name] for name, timer in timers.items()} for _ in range(ROUNDS)]
    seconds = {name: statistics.median(turn[name] for turn in turns) for name in calls}
    ours = next(iter(seconds.values()))
    print(job)
    for name, theirs in seconds.items():
        print(f"  {name:<24}{theirs * 1e6:>10.2f} µs{theirs / ours:>8.2f}x", flush=True)
