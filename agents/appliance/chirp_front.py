"""Serves a store over Chirp, with a thread for each connection."""

import errno
import ipaddress
import os
import socket
import socketserver
import stat
from collections.abc import Callable
from contextlib import suppress

from agents.appliance.store import Store
from agents.chirp import wire
from agents.chirp.wire import Stat

_OK = b"0\n"
_CHUNK_BYTES = 1 << 20


class ChirpServer(socketserver.ThreadingTCPServer):
    """Admits, by `address` login, the clients in the network `admitted`, and gives them every right."""

    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = socket.SOMAXCONN

    def __init__(self, address: tuple[str, int], store: Store, admitted: str) -> None:
        super().__init__(address, _Session)
        self.store = store
        self.admitted = ipaddress.ip_network(admitted)


class _OutOfStep(Exception):
    """Requests and bodies can no longer be told apart, so the connection must end."""


class _Session(socketserver.StreamRequestHandler):
    """A `do_VERB` method takes the request's words and returns the reply, or raises OSError."""

    server: ChirpServer
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self.store = self.server.store
        self.files: dict[int, tuple[int, int]] = {}  # Chirp's descriptor -> ours, and its open flags.
        try:
            with suppress(_OutOfStep, ConnectionError, TimeoutError):
                self._log_in()
                while True:
                    if words := self._next_request():
                        self.connection.sendall(self._answer(*words))
        finally:
            for fd, _flags in self.files.values():
                os.close(fd)

    def _next_request(self) -> list[str]:
        request = self.rfile.readline(wire.LINE_LIMIT_BYTES)
        if not request.endswith(b"\n"):
            raise _OutOfStep
        return wire.words_of(request)

    def _log_in(self) -> None:
        client = self.client_address[0]
        admitted = ipaddress.ip_address(client) in self.server.admitted
        while self._next_request() != ["address"] or not admitted:
            self.connection.sendall(b"no\n")
        self.subject = f"address:{client}"
        self.connection.sendall(f"yes\nyes\nyes\naddress\n{client}\n".encode())

    def _answer(self, verb: str, *arguments: str) -> bytes:
        action: Callable[..., bytes | None] | None = getattr(self, f"do_{verb}", None)
        try:
            if action is None:
                raise wire.os_error(errno.EINVAL)
            reply = action(*arguments)
        except (TypeError, ValueError, OverflowError):  # Too few words, or one that is not a number.
            return wire.line(wire.code_of(wire.os_error(errno.EINVAL)))
        except OSError as error:
            return wire.line(wire.code_of(error))
        return _OK if reply is None else reply

    def _file(self, descriptor: str) -> tuple[int, int]:
        if int(descriptor) not in self.files:
            raise wire.os_error(errno.EBADF)
        return self.files[int(descriptor)]

    def _body(self, length: int) -> bytes:
        if not 0 <= length <= wire.BLOCK_LIMIT_BYTES or len(data := self.rfile.read(length)) != length:
            raise _OutOfStep
        return data

    def _send_range(self, fd: int, offset: int, length: int | None) -> bytes:
        found = os.fstat(fd)
        if not stat.S_ISREG(found.st_mode):
            raise wire.os_error(errno.EISDIR if stat.S_ISDIR(found.st_mode) else errno.EINVAL)
        if offset < 0 or (length or 0) < 0:
            raise wire.os_error(errno.EINVAL)
        left = max(0, found.st_size - offset)
        left = left if length is None else min(left, length)
        try:
            self.connection.sendall(wire.line(left), socket.MSG_MORE if left else 0)
            while left and (sent := os.sendfile(self.connection.fileno(), fd, offset, left)):
                offset, left = offset + sent, left - sent
        except OSError as error:
            raise _OutOfStep from error
        if left:  # The file shrank after its length was promised.
            raise _OutOfStep
        return b""

    def do_whoami(self, limit: str) -> bytes:
        return _counted(self.subject.encode()[: int(limit)])

    def do_open(self, path: str, letters: str, mode: str) -> bytes:
        flags = wire.open_flags(letters)
        fd = self.store.open(path, flags, int(mode))
        descriptor = next(number for number in range(len(self.files) + 1) if number not in self.files)
        self.files[descriptor] = fd, flags
        return wire.line(descriptor) + wire.line(*Stat.of(os.fstat(fd)))

    def do_close(self, descriptor: str) -> None:
        fd, _flags = self._file(descriptor)
        del self.files[int(descriptor)]
        os.close(fd)

    def do_pread(self, descriptor: str, length: str, offset: str) -> bytes:
        fd, flags = self._file(descriptor)
        if flags & os.O_WRONLY:
            raise wire.os_error(errno.EBADF)
        return self._send_range(fd, int(offset), min(int(length), wire.BLOCK_LIMIT_BYTES))

    def do_pwrite(self, descriptor: str, length: str, offset: str) -> bytes:
        data = self._body(int(length))
        fd, flags = self._file(descriptor)
        return wire.line(self.store.write(fd, data, int(offset), append=bool(flags & os.O_APPEND)))

    def do_fsync(self, descriptor: str) -> None:
        os.fsync(self._file(descriptor)[0])

    def do_fstat(self, descriptor: str) -> bytes:
        return _OK + wire.line(*Stat.of(os.fstat(self._file(descriptor)[0])))

    def do_ftruncate(self, descriptor: str, length: str) -> None:
        self.store.resize(self._file(descriptor)[0], int(length))

    def do_getfile(self, path: str) -> bytes:
        with open(self.store.open(path, os.O_RDONLY, 0), "rb") as file:
            return self._send_range(file.fileno(), 0, None)

    def do_putfile(self, path: str, mode: str, length: str) -> bytes:
        size = int(length)
        with open(self.store.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, int(mode)), "wb") as file:
            self.store.resize(file.fileno(), size)
            self.connection.sendall(_OK)
            try:
                for offset in range(0, size, _CHUNK_BYTES):
                    self.store.write(file.fileno(), self._body(min(_CHUNK_BYTES, size - offset)), offset)
            except (OSError, _OutOfStep) as error:
                self.store.unlink(path)
                raise _OutOfStep from error
        return wire.line(size)

    def do_stat(self, path: str) -> bytes:
        return _OK + wire.line(*self.store.stat(path, follow=True))

    def do_lstat(self, path: str) -> bytes:
        return _OK + wire.line(*self.store.stat(path, follow=False))

    def do_statfs(self, _path: str) -> bytes:
        return _OK + wire.line(*self.store.statfs())

    def do_access(self, path: str, bits: str) -> None:
        os.stat(self.store.locate(path, change=bool(int(bits) & os.W_OK)))

    def do_getdir(self, path: str) -> bytes:
        return _OK + b"".join(os.fsencode(name) + b"\n" for name in self.store.listing(path)) + b"\n"

    def do_getlongdir(self, path: str) -> bytes:
        entries = self.store.listing(path).items()
        return _OK + b"".join(os.fsencode(name) + b"\n" + wire.line(*found) for name, found in entries) + b"\n"

    def do_mkdir(self, path: str, mode: str) -> None:
        if os.path.lexists(self.store.locate(path, follow=False)):
            raise wire.os_error(errno.EEXIST)  # Even where nothing may be made, as `mkdir -p` expects.
        os.mkdir(self.store.locate(path, change=True), int(mode) & 0o777 | 0o700)

    def do_rmdir(self, path: str) -> None:
        os.rmdir(self.store.locate(path, change=True, follow=False))

    def do_unlink(self, path: str) -> None:
        self.store.unlink(path)

    def do_rename(self, old: str, new: str) -> None:
        self.store.rename(old, new)

    def do_link(self, old: str, new: str) -> None:
        # The old name must be changeable too, or the new one would open a read-only file to writing.
        os.link(self.store.locate(old, change=True), self.store.locate(new, change=True, follow=False))

    def do_symlink(self, target: str, new: str) -> None:
        os.symlink(target, self.store.locate(new, change=True, follow=False))

    def do_readlink(self, path: str, limit: str) -> bytes:
        return _counted(os.fsencode(os.readlink(self.store.locate(path, follow=False)))[: int(limit)])

    def do_truncate(self, path: str, length: str) -> None:
        with open(self.store.open(path, os.O_WRONLY, 0), "wb") as file:
            self.store.resize(file.fileno(), int(length))

    def do_chmod(self, path: str, mode: str) -> None:
        os.chmod(self.store.locate(path, change=True), int(mode) & 0o777)

    def do_utime(self, path: str, atime: str, mtime: str) -> None:
        real = self.store.locate(path, change=True, follow=False)
        os.utime(real, (int(atime), int(mtime)), follow_symlinks=False)


def _counted(data: bytes) -> bytes:
    return wire.line(len(data)) + data
