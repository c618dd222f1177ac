"""Sharing a long job between the processor's cores.

Ctrl-C can stop the main thread between any two calls, also where concurrent.futures holds a lock. So the
threads here meet only through queues and locks that are written in C.
"""

import _thread
import atexit
import contextlib
import functools
import itertools
import os
import sys
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from ..autodiff.collector import process_lock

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
    """Start a task on another core, if it is worth one. Call the result to get the task's.

    The task must bear being run again after an error, and must itself keep alive the memory that it works on.
    """
    if work < WORTH_A_THREAD:
        return task
    job = _Job(task)
    _workers(os.getpid()).put(job)
    return job.result


def uninterrupted(task: Callable[[], T]) -> T:
    """Run a task that must not stop halfway. Ctrl-C, which only the main thread gets, just ends the wait."""
    if threading.get_ident() != threading.main_thread().ident:
        return task()
    job, finished = _Job(task), SimpleQueue[None]()

    def run() -> None:
        job.attempt()
        finished.put(None)

    if _start_thread(run):
        finished.get()
    return job.result()


@atexit.register  # a process that ends while LLVM is at work may crash
def finish_jobs() -> None:
    for job in _unfinished.copy():
        job.attempt()


class _Job(Generic[T]):
    """A task that the first thread to ask for it runs, so nobody waits for a worker that is busy or gone."""

    def __init__(self, task: Callable[[], T]) -> None:
        self._task: Callable[[], T] | None = task
        self._lock = process_lock()
        _unfinished.add(self)

    def result(self) -> T:
        with self._lock():
            if self._task is not None:
                self._result, self._task = self._task(), None
            _unfinished.discard(self)
        return self._result

    def attempt(self) -> None:
        with contextlib.suppress(Exception):  # whoever needs the result will meet the error again
            self.result()
        _unfinished.discard(self)


_unfinished: set[_Job[Any]] = set()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _workers(process: int) -> SimpleQueue[_Job[Any]]:
    """The queue that they serve. There is one for each process, because threads do not survive a fork."""
    jobs = SimpleQueue[_Job[Any]]()

    def serve() -> None:
        while True:
            jobs.get().attempt()

    for _ in range(_cores()):
        _start_thread(serve)
    return jobs


def _start_thread(run: Callable[[], None]) -> bool:
    """There are no new threads once the interpreter is ending, or if the system has no more."""
    with contextlib.suppress(RuntimeError):
        return not sys.is_finalizing() and bool(_thread.start_new_thread(run, ()))
    return False
