"""Pausing Python's cycle collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Graphs have no cycles, and searching a large one for some, again and again, can double a job's time."""
    if not gc.isenabled():  # by the user, or by another thread that will enable it again
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
