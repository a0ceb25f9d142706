"""Read-ahead and write-behind: keeping enough requests in flight to fill the path, and no more."""

import errno
import time
from collections import deque
from concurrent.futures import Future
from typing import Any, NamedTuple

from agents.control.protocol import Transfer
from agents.protocols.chirp.client import Connection
from agents.protocols.chirp.wire import ConnectionLost, os_error

_MIN_WINDOW_BYTES = 256 << 10
_MAX_WINDOW_BYTES = 128 << 20
_MAX_BLOCK_BYTES = 1 << 20
# Another open drops the pages that the kernel had read ahead, and it then asks for them again.
_KEPT_BEHIND_BYTES = 256 << 10
_MOST_UNCONFIRMED = 8192
# A full queue doubles the round trip, and recovery from a loss stalls delivery for as long again.
_ROUND_TRIPS_AHEAD = 4
_SCHEDULING_SLACK_S = 0.002


class Session:
    """A connection, with an estimate of how many bytes must be in flight to fill its path."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._round_trip_s = connection.handshake_s + _SCHEDULING_SLACK_S
        self._delivered_bytes = 0
        self._bytes_per_s = 0.0

    @property
    def window_bytes(self) -> int:
        wanted = _ROUND_TRIPS_AHEAD * self._bytes_per_s * self._round_trip_s
        return int(min(max(wanted, _MIN_WINDOW_BYTES), _MAX_WINDOW_BYTES))

    def track(self, reply: Future[Any], size_bytes: int, transfer: Transfer) -> None:
        """Count a request's bytes, which cross the network whether or not anyone waits for them."""
        sent_at, delivered_before = time.monotonic(), self._delivered_bytes
        transfer["size_bytes"] += size_bytes

        # It must not refer to `reply`: that cycle would keep each block until the collector ran.
        def arrived(done: Future[Any]) -> None:
            if isinstance(done.exception(), ConnectionLost):
                transfer["size_bytes"] -= size_bytes
                return
            transfer["finished_at"] = time.monotonic()
            elapsed_s = max(transfer["finished_at"] - sent_at, self._round_trip_s)
            self._delivered_bytes += size_bytes
            rate = (self._delivered_bytes - delivered_before) / elapsed_s
            # Up at once, down slowly: a small request says little about the path.
            self._bytes_per_s = max(rate, 0.95 * self._bytes_per_s)

        reply.add_done_callback(arrived)


class _Block(NamedTuple):
    start: int
    end: int
    reply: Future[bytes]


class ReadAhead:
    """Reads of one open file. `planned_end` says that all up to there will be read, and nothing after."""

    def __init__(self, session: Session, fd: int, transfer: Transfer, planned_end: int | None) -> None:
        self._session, self._fd, self._transfer = session, fd, transfer
        self._planned_end = planned_end
        self._blocks: deque[_Block] = deque()
        self._requested_to = 0
        self._streak_bytes = 0

    def adopt(self, start: int, end: int, reply: Future[bytes]) -> None:
        """Take a block that was asked for together with the open."""
        self._session.track(reply, end - start, self._transfer)
        self._blocks.append(_Block(start, end, reply))
        self._requested_to = end

    def forget(self) -> None:
        self._blocks.clear()
        self._requested_to = self._streak_bytes = 0

    def read(self, offset: int, size: int, file_size: int) -> bytes:
        end = min(offset + size, file_size)
        if offset >= end:
            return b""
        if (self._blocks[0].start if self._blocks else self._requested_to) <= offset <= self._requested_to:
            self._streak_bytes += end - offset
        else:
            self.forget()
            self._requested_to = offset
        while self._blocks and self._blocks[0].end <= offset - _KEPT_BEHIND_BYTES:
            self._blocks.popleft()
        self._request(end, file_size)
        parts = []
        for block in self._blocks:
            if block.start >= end:
                break
            if block.end <= offset:
                continue
            data = block.reply.result()
            parts.append(data[max(offset - block.start, 0) : end - block.start])
            if (got_to := block.start + len(data)) < min(block.end, end):
                # Either the file has been cut short, and nothing more will come, or the server gave less than asked.
                self.forget()
                resume = max(got_to, offset)
                return b"".join(parts) + (self.read(resume, end - resume, file_size) if data else b"")
        return b"".join(parts)

    def _request(self, needed_to: int, file_size: int) -> None:
        window = self._session.window_bytes
        if self._planned_end is None:
            # The lead grows with the run of sequential reads, so a peek or a seek wastes little.
            window, stop = min(window, 4 * self._streak_bytes), file_size
        else:
            stop = max(needed_to, min(self._planned_end, file_size))
        block_bytes = min(max(window // 4, needed_to - self._requested_to), _MAX_BLOCK_BYTES)
        while self._requested_to < min(needed_to + window, stop):
            start = self._requested_to
            length = min(block_bytes, stop - start)
            reply = self._session.connection.pread(self._fd, length, start)
            self._session.track(reply, length, self._transfer)
            self._blocks.append(_Block(start, start + length, reply))
            self._requested_to += length


class _Write(NamedTuple):
    offset: int
    data: bytes
    reply: Future[int]


class WriteBehind:
    """Writes of one open file. A refusal is raised by a later write, and by every `drain` after it.

    ConnectionLost leaves the unconfirmed writes in hand, for `resume` to send again.
    """

    def __init__(self, session: Session, fd: int, transfer: Transfer) -> None:
        self._session, self._fd, self._transfer = session, fd, transfer
        self._unconfirmed: deque[_Write] = deque()
        self._unconfirmed_bytes = 0
        self._failure: BaseException | None = None

    def resume(self, session: Session, fd: int, *, appending: bool) -> None:
        self._session, self._fd = session, fd
        in_doubt = [write for write in self._unconfirmed if write.reply.exception()]
        self._unconfirmed.clear()
        self._unconfirmed_bytes = 0
        if appending and in_doubt:  # Sending an append again might add it twice.
            self._failure = os_error(errno.EIO)
            return
        for write in in_doubt:
            self._send(write.offset, write.data)

    def write(self, offset: int, data: bytes) -> None:
        self._confirm(leaving_bytes=self._session.window_bytes)
        self._send(offset, data)

    def drain(self) -> None:
        self._confirm(leaving_bytes=0)

    def _send(self, offset: int, data: bytes) -> None:
        reply = self._session.connection.pwrite(self._fd, data, offset)
        self._session.track(reply, len(data), self._transfer)
        self._unconfirmed.append(_Write(offset, data, reply))
        self._unconfirmed_bytes += len(data)

    def _confirm(self, leaving_bytes: int) -> None:
        while self._unconfirmed and (
            self._unconfirmed_bytes > leaving_bytes
            or len(self._unconfirmed) > _MOST_UNCONFIRMED
            or self._unconfirmed[0].reply.done()
        ):
            _, data, reply = self._unconfirmed[0]
            if isinstance(refusal := reply.exception(), ConnectionLost):
                raise refusal
            self._unconfirmed.popleft()
            self._unconfirmed_bytes -= len(data)
            if refusal or reply.result() != len(data):
                self._failure = self._failure or refusal or os_error(errno.ENOSPC)
        if self._failure:
            raise self._failure
