"""Answers the requests that differ in HTCondor's dialect of Chirp."""

import itertools
import os
import re
from collections.abc import Iterable
from functools import cached_property

from agents.appliance.chirp.verbs import Verbs, counted
from agents.protocols.chirp import wire
from agents.protocols.chirp.wire import number

_LISTING_LIMIT = 200_000


class CondorVerbs(Verbs):
    """The session of a client that speaks HTCondor's dialect, which it shows by logging in with a cookie."""

    @staticmethod
    def words_of(request: bytes) -> list[str]:
        words = re.findall(rb"(?:\\.|[^\s\\])+", request, re.DOTALL)
        return [os.fsdecode(re.sub(rb"\\(.)", rb"\1", word, flags=re.DOTALL)) for word in words]

    @cached_property
    def _positions(self) -> dict[int, int]:
        return {}

    def _send_lines(self, lines: Iterable[bytes]) -> bytes:
        """Reply with the listing's length and then the listing, which must therefore be held whole."""
        held = list(itertools.islice(lines, _LISTING_LIMIT + 1))
        if len(held) > _LISTING_LIMIT:
            raise OverflowError
        return counted(b"".join(held))

    def do_close(self, descriptor: str) -> None:
        super().do_close(descriptor)
        self._positions.pop(int(descriptor), None)

    def do_read(self, descriptor: str, length: str) -> bytes:
        position = self._positions.get(int(descriptor), 0)
        left_bytes = max(0, self._file(descriptor).readable_size() - position)
        count = min(number(length), left_bytes, wire.BLOCK_LIMIT_BYTES)
        self._positions[int(descriptor)] = position + count
        return self.do_pread(descriptor, str(count), str(position))

    def do_write(self, descriptor: str, length: str) -> bytes:
        def write(piece: bytes, _start: int) -> None:
            position = self._positions.get(int(descriptor), 0)
            self._file(descriptor).write(piece, position)
            self._positions[int(descriptor)] = position + len(piece)

        return self._body(length, write)

    def do_lseek(self, descriptor: str, offset: str, whence: str) -> bytes:
        origins = (0, self._positions.get(int(descriptor), 0), self._file(descriptor).stat().st_size)
        position = self._positions[int(descriptor)] = number(str(origins[number(whence, 2)] + int(offset)))
        return wire.line(position)

    def do_sread(self, *words: str) -> bytes:
        return super().do_sread(*_offset_last(words))

    def do_swrite(self, *words: str) -> bytes:
        return super().do_swrite(*_offset_last(words))

    def do_whoami(self, limit: str = "1024") -> bytes:
        return super().do_whoami(limit)

    def do_readlink(self, path: str, limit: str = "4096") -> bytes:
        return super().do_readlink(path, limit)


def _offset_last(words: tuple[str, ...]) -> tuple[str, ...]:
    descriptor, length, offset, stride, skip = words
    return descriptor, length, stride, skip, offset
