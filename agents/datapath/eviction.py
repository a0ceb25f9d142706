"""Which file leaves a full cache."""

from collections import OrderedDict


class LeastRecentlyUsed:
    """The eviction rule that picks the file whose last use is the oldest."""

    __slots__ = ("_oldest_first",)

    def __init__(self) -> None:
        self._oldest_first: OrderedDict[str, None] = OrderedDict()

    def note_use(self, file: str) -> None:
        """Note that the file was read from the cache, or that bytes of it were stored."""
        self._oldest_first[file] = None
        self._oldest_first.move_to_end(file)

    def take_victim(self) -> str:
        """Return the file to evict, and forget it."""
        return self._oldest_first.popitem(last=False)[0]
