"""What a cache holds: the index behind the workers' caches and the site caches, on every engine."""

from collections.abc import Sequence

from agents.datapath.eviction import LeastRecentlyUsed
from agents.datapath.ranges import ByteRange, merged, total_bytes

# The bytes that a cache now holds of each file that changed. An evicted file has 0.
CacheChanges = dict[str, int]


class CacheIndex:
    """The record of which bytes of which files are in one cache. The bytes themselves are the caller's to store.

    Files are known by name alone, so any site's copy of a file is a hit. Files are evicted whole.
    """

    __slots__ = ("_eviction", "_ranges", "_used_bytes", "capacity_bytes")

    def __init__(self, capacity_bytes: int) -> None:
        self.capacity_bytes = capacity_bytes
        self._eviction = LeastRecentlyUsed()
        self._ranges: dict[str, Sequence[ByteRange]] = {}
        self._used_bytes = 0

    def __contains__(self, file: str) -> bool:
        return file in self._ranges

    def contents(self) -> dict[str, int]:
        """Return how many bytes the cache holds of each file."""
        return {file: total_bytes(ranges) for file, ranges in self._ranges.items()}

    def use(self, file: str) -> Sequence[ByteRange]:
        """Return the ranges of the file that the cache holds, in order, and count that as a use of the file."""
        ranges = self._ranges.get(file)
        if ranges is None:
            return ()
        self._eviction.note_use(file)
        return ranges

    def can_hold(self, file: str, start: int, end: int) -> bool:
        """Return whether this range and the file's cached ranges fit together, once other files have been evicted."""
        if file not in self._ranges:
            return end - start <= self.capacity_bytes
        return total_bytes(merged(self._ranges[file], start, end)) <= self.capacity_bytes

    def add(self, file: str, start: int, end: int) -> CacheChanges:
        """Record a range, and evict other files to make room. Nothing changes if the cache cannot hold the range."""
        if before := self._ranges.get(file):
            ranges = merged(before, start, end)
            held_bytes = total_bytes(ranges)
            added_bytes = held_bytes - total_bytes(before)
        else:
            ranges = [(start, end)]
            held_bytes = added_bytes = end - start
        if held_bytes > self.capacity_bytes:
            return {}
        self._ranges[file] = ranges
        self._used_bytes += added_bytes
        self._eviction.note_use(file)
        changes = {file: held_bytes}
        while self._used_bytes > self.capacity_bytes:
            victim = self._eviction.take_victim()
            self._used_bytes -= total_bytes(self._ranges.pop(victim))
            changes[victim] = 0
        return changes
