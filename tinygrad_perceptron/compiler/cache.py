"""Recently compiled code."""

import threading
from collections.abc import Hashable
from typing import TypeVar

T = TypeVar("T")


class Cache(dict[Hashable, T]):
    """A dict that drops its oldest entry when full. Reading it costs no more than reading any dict."""

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, threading.Lock()

    def keep(self, key: Hashable, entry: T) -> T:
        with self._lock:
            self[key] = entry
            if len(self) > self._size:
                del self[next(iter(self))]
        return entry
