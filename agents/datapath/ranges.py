"""Ranges of bytes within a file."""

from collections.abc import Sequence

# The offset of the first byte, and the offset just past the last byte.
ByteRange = tuple[int, int]


def merged(ranges: Sequence[ByteRange], start: int, end: int) -> list[ByteRange]:
    """Return the ranges with one more, which is joined to the ranges that it touches. The order is by offset."""
    before, after = [], []
    for low, high in ranges:
        if high < start:
            before.append((low, high))
        elif end < low:
            after.append((low, high))
        else:
            start, end = min(start, low), max(end, high)
    return [*before, (start, end), *after]


def total_bytes(ranges: Sequence[ByteRange]) -> int:
    return sum([end - start for start, end in ranges])
