"""A pipelining Chirp client: requests leave at once, and a thread matches replies to them in order."""

import errno
import os
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any, TypeVar

from agents.chirp import wire
from agents.chirp.wire import Stat, StatFs

T = TypeVar("T")
# Reads what follows a reply's non-negative result.
Body = Callable[[IO[bytes], int], T]


class Connection:
    """One session with a server. Once it breaks, every request on it fails with EIO."""

    def __init__(self, address: tuple[str, int], patience_s: float) -> None:
        began = time.monotonic()
        self._socket = socket.create_connection(address, timeout=patience_s)
        self.handshake_s = time.monotonic() - began
        self.broken = False
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._sending = threading.Lock()
        self._pending: SimpleQueue[tuple[Future[Any], Body[Any]]] = SimpleQueue()
        # Requests follow the login without waiting for its answer, which saves a round trip.
        self._socket.sendall(b"address\n")
        threading.Thread(target=self._receive_replies, daemon=True).start()

    def call(self, *words: str | int) -> int:
        """Send a request whose reply is only a number, and wait for it."""
        return self.submit(wire.line(*words), _nothing).result()

    def open(self, path: str, flags: int, mode: int) -> tuple[int, Stat]:
        request = wire.line("open", path, wire.flag_letters(flags), mode)
        return self.submit(request, lambda stream, fd: (fd, _stat(stream, 0))).result()

    def close(self, fd: int) -> Future[int]:
        return self.submit(wire.line("close", fd), _nothing)

    def pread(self, fd: int, length: int, offset: int) -> Future[bytes]:
        return self.submit(wire.line("pread", fd, length, offset), _counted)

    def pwrite(self, fd: int, data: bytes, offset: int) -> Future[int]:
        return self.submit(wire.line("pwrite", fd, len(data), offset) + data, _nothing)

    def lstat(self, path: str) -> Stat:
        return self.submit(wire.line("lstat", path), _stat).result()

    def statfs(self, path: str) -> StatFs:
        return self.submit(wire.line("statfs", path), lambda stream, _: StatFs(*_numbers(stream))).result()

    def readlink(self, path: str) -> str:
        return os.fsdecode(self.submit(wire.line("readlink", path, 4096), _counted).result())

    def getlongdir(self, path: str) -> dict[str, Stat]:
        return self.submit(wire.line("getlongdir", path), _listing).result()

    def submit(self, request: bytes, body: Body[T]) -> Future[T]:
        reply: Future[T] = Future()
        with self._sending:
            if self.broken:
                raise wire.os_error(errno.EIO)
            self._pending.put((reply, body))
            try:
                self._socket.sendall(request)
            except OSError:
                self._hang_up()
        return reply

    def _hang_up(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _receive_replies(self) -> None:
        reply: Future[Any] | None = None
        with self._socket, self._socket.makefile("rb") as stream:
            with suppress(OSError, ValueError, TypeError):
                _await_login(stream)
                while True:
                    reply, body = self._pending.get()
                    result = int(_line(stream))
                    if result < 0:
                        reply.set_exception(wire.error_of(result))
                    else:
                        reply.set_result(body(stream, result))
                    reply = None
            self._hang_up()
            with self._sending:
                self.broken = True
        if reply is not None:
            reply.set_exception(wire.os_error(errno.EIO))
        while not self._pending.empty():
            self._pending.get()[0].set_exception(wire.os_error(errno.EIO))


def _await_login(stream: IO[bytes]) -> None:
    if any(_line(stream) != b"yes" for _ in range(3)):
        raise PermissionError("the server refused the login")
    _method, _name = _line(stream), _line(stream)


def _line(stream: IO[bytes]) -> bytes:
    text = stream.readline(wire.LINE_LIMIT_BYTES)
    if not text.endswith(b"\n"):
        raise ConnectionResetError("the reply was cut short")
    return text[:-1]


def _numbers(stream: IO[bytes]) -> list[int]:
    return [int(word) for word in _line(stream).split()]


def _nothing(_stream: IO[bytes], result: int) -> int:
    return result


def _stat(stream: IO[bytes], _result: int) -> Stat:
    return Stat(*_numbers(stream))


def _counted(stream: IO[bytes], count: int) -> bytes:
    data = stream.read(min(count, wire.BLOCK_LIMIT_BYTES))
    if len(data) != count:
        raise ConnectionResetError("the reply was cut short")
    return data


def _listing(stream: IO[bytes], _result: int) -> dict[str, Stat]:
    entries = {}
    while name := _line(stream):
        entries[os.fsdecode(name)] = _stat(stream, 0)
    return entries
