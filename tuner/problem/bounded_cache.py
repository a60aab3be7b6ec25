"""A cache of arrays that follow the configuration, bounded by their size."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable
from typing import Generic, TypeVar

import psutil

T = TypeVar("T")

CACHE_BYTES = min(4 << 30, psutil.virtual_memory().total // 8)
_MIN_ENTRY_BYTES = 1 << 20
"""Small entries count as this much, which bounds their number too."""


class BoundedCache(Generic[T]):
    """Evicts the least recently used, but never what the current configuration needs."""

    def __init__(self, nbytes: Callable[[T], int], limit: int | None = None) -> None:
        self._nbytes, self.limit = nbytes, CACHE_BYTES if limit is None else limit
        self._entries: OrderedDict[Hashable, T] = OrderedDict()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._entries

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._entries:
            self._entries[key] = make()
        self._entries.move_to_end(key)
        return self._entries[key]

    def clear(self) -> None:
        self._entries.clear()

    def trim(self, keep: Collection[Hashable], incoming: int = 0) -> list[Hashable]:
        """Make room for `incoming` more bytes. Returns the keys that were evicted."""
        sizes = {k: max(_MIN_ENTRY_BYTES, self._nbytes(v)) for k, v in self._entries.items()}
        excess, evicted = sum(sizes.values()) + incoming - self.limit, []
        for key, size in sizes.items():
            if excess > 0 and key not in keep:
                del self._entries[key]
                evicted.append(key)
                excess -= size
        return evicted
