"""What all threads share: the cycle collector and locks, and keeping them usable across a fork.

A forked child has only the thread that forked, so nothing that another thread had begun is ever finished.
"""

import contextlib
import functools
import gc
import importlib
import logging  # noqa: F401 (its fork hook takes a lock that imports need, so it must be older than ours)
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

_PACKAGE = __name__.partition(".")[0]

held_during_fork: list[Callable[[], contextlib.AbstractContextManager[Any]]] = []
_this_thread = threading.local()
_pauses: set[object] = set()
_forks = 0  # between the first process and this one


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Graphs have no cycles, and searching a large one for some, again and again, can double a job's time."""
    if not gc.isenabled():  # by the user, or by another thread that will enable it again
        yield
        return
    pause = object()
    try:
        _pauses.add(pause)
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.discard(pause)


def process_lock() -> Callable[[], threading.RLock]:
    """A reentrant lock that is free in a forked child. Take it by `with lock():`."""
    locks: dict[int, threading.RLock] = {}
    return lambda: locks.get(_forks) or locks.setdefault(_forks, threading.RLock())


class cached_property(functools.cached_property[T]):
    """Without the lock that Python 3.11 shares between all instances, and that a fork could leave taken."""

    def __init__(self, method: Callable[[Any], T]) -> None:
        super().__init__(method)
        self.lock = contextlib.nullcontext()


def _before_fork() -> None:
    _this_thread.held = contextlib.ExitStack()
    for name in list(importlib._bootstrap._module_locks):  # type: ignore[attr-defined]
        if name.partition(".")[0] == _PACKAGE:
            importlib.import_module(name)  # waits for the thread that is loading it on first use
    for hold in held_during_fork:
        _this_thread.held.enter_context(hold())


def _in_parent() -> None:
    _this_thread.held.close()


def _in_child() -> None:
    global _forks
    _forks += 1
    _this_thread.held.close()
    if _pauses:
        gc.enable()
        _pauses.clear()


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
