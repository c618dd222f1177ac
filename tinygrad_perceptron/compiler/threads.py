"""Sharing a long job between the processor's cores."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable
from concurrent import futures
from typing import TypeVar

T = TypeVar("T")

# In operations, summed over the rows.
WORTH_A_THREAD = 1_500_000  # waking one takes about as long as a third of these
BETWEEN_INTERRUPTS = 200_000_000  # Python sees Ctrl-C only between native calls


def in_parts(task: Callable[[int, int], T], count: int, work: int, share_cores: bool = True) -> list[T]:
    """Run task(start, stop) over parts of range(count). Only the sizes and the cores decide the parts."""
    if work < 2 * WORTH_A_THREAD:
        return [task(0, count)]
    threads = min(_cores(), work // WORTH_A_THREAD) if share_cores else 1
    n_parts = min(count, threads * (work // (threads * BETWEEN_INTERRUPTS) + 1))
    parts = list(itertools.pairwise(count * i // n_parts for i in range(n_parts + 1)))
    results = []
    for first in range(0, n_parts, threads):
        others = [ahead(functools.partial(task, *part), work) for part in parts[first + 1 : first + threads]]
        results += [task(*parts[first]), *[result() for result in others]]
    return results


def ahead(task: Callable[[], T], work: int) -> Callable[[], T]:
    """Start a task on another core, if it is worth one. Call the result to get the task's."""
    if work >= WORTH_A_THREAD:
        with contextlib.suppress(RuntimeError):  # no new threads once the main one has ended
            return _pool(os.getpid()).submit(task).result
    return task


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool(process: int) -> futures.Executor:
    """One for each process, because threads do not survive a fork."""
    return futures.ThreadPoolExecutor(_cores(), thread_name_prefix="tinygrad_perceptron")
