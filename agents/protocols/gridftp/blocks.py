"""GridFTP's extended block mode, MODE E. No I/O."""

import struct
from collections.abc import Iterator

from agents.datapath.ranges import merged

HEADER = struct.Struct(">BQQ")
END_OF_DATA, END_OF_FILE = 8, 64
_GAP_LIMIT = 10_000


def header(offset: int, count: int) -> bytes:
    return HEADER.pack(0, count, offset)


def trailer(stream: int, streams: int) -> bytes:
    """Return the block that ends one stream's part. The first stream's also says how many endings to expect."""
    return HEADER.pack(END_OF_DATA | END_OF_FILE, 0, streams) if stream == 0 else HEADER.pack(END_OF_DATA, 0, 0)


class Arrivals:
    """The record of what has arrived of one transfer, over all of its streams."""

    def __init__(self) -> None:
        self.endings = 0
        self.endings_expected: int | None = None
        self._ranges: list[tuple[int, int]] = []

    @property
    def complete(self) -> bool:
        return self.endings == self.endings_expected

    def add(self, start: int, end: int) -> None:
        self._ranges = merged(self._ranges, start, end)
        if len(self._ranges) > _GAP_LIMIT:
            raise ValueError("the blocks are too scattered")

    def size_bytes(self) -> int:
        """Return the size of the file that arrived. Raises ValueError if a part is missing."""
        if len(self._ranges) > 1 or any(start for start, _ in self._ranges):
            raise ValueError("a part of the file never came")
        return sum(end for _, end in self._ranges)


class BlockReader:
    """The parser of one stream's bytes in one transfer. It gives each piece of data with its offset in the file."""

    def __init__(self, arrivals: Arrivals) -> None:
        self.begun = self.ended = False
        self._arrivals = arrivals
        self._header = b""
        self._flags = self._left = self._offset = 0

    @property
    def wanted_bytes(self) -> int:
        """The most that may be fed next, so that nothing of the following transfer is taken."""
        return self._left or HEADER.size - len(self._header)

    def feed(self, data: bytes) -> Iterator[tuple[bytes, int]]:
        self.begun = True
        if self._left:
            yield data, self._offset
            self._arrivals.add(self._offset, self._offset + len(data))
            self._offset, self._left = self._offset + len(data), self._left - len(data)
        else:
            self._header += data
            if len(self._header) < HEADER.size:
                return
            self._flags, self._left, self._offset = HEADER.unpack(self._header)
            self._header = b""
            if self._flags & END_OF_FILE:
                self._arrivals.endings_expected, self._left = self._offset, 0
        if not self._left and self._flags & END_OF_DATA:
            self.ended = True
            self._arrivals.endings += 1
