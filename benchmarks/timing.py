"""Side-by-side timing: the contenders take turns, so that a noisy moment hurts them all alike."""

import gc
import math
import statistics
import time

import numpy as np

ROUNDS, ROUND_SECONDS = 9, 0.05
SETTLE_SECONDS = 0.15  # OpenBLAS and OpenMP threads keep spinning for a while after a call


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def race(calls, rounds=ROUNDS, settle=0.0):
    """The median seconds per call of each contender."""
    repeats = {
        name: math.ceil(ROUND_SECONDS / min(seconds(call), seconds(call))) for name, call in calls.items()
    }
    times = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            gc.collect()
            time.sleep(settle)
            start = time.perf_counter()
            for _ in range(repeats[name]):
                call()
            times[name].append((time.perf_counter() - start) / repeats[name])
    return {name: statistics.median(samples) for name, samples in times.items()}


def require_agreement(results):
    """Each result is a value and a gradient."""
    (ours, expected), *peers = ((name, np.append(*map(np.asarray, r))) for name, r in results.items())
    for name, numbers in peers:
        np.testing.assert_allclose(
            numbers, expected, 1e-8, 1e-10 * abs(expected).max(), err_msg=f"{name}, {ours}"
        )


def duration(time):
    unit, scale = next((u, s) for u, s in [("s", 1), ("ms", 1e3), ("µs", 1e6)] if time * s >= 1 or s == 1e6)
    return f"{time * scale:.3g} {unit}"


def print_header(title, *columns):
    print(f"\n## {title}\n")
    print_row(*columns)
    print("|" + "---|" * len(columns))


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)
