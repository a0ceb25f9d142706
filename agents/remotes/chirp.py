"""A Chirp server under the mount. Its files outlive its connections: after a break they are opened again."""

import errno
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from agents.control.protocol import Read
from agents.datapath.read_ahead import first_block
from agents.protocols.chirp.client import Connection
from agents.protocols.chirp.wire import ConnectionLost, Stat, StatFs, os_error
from agents.remotes.accounts import Account
from agents.remotes.remote import Remote, RemoteFile, end_of
from agents.remotes.streams import ReadAhead, Session, WriteBehind

T = TypeVar("T")

_REPEATABLE = {"chmod", "utime", "lutime", "truncate"}


class ChirpRemote(Remote):
    def __init__(
        self, name: str, address: tuple[str, int], timeout_s: float, remember_s: float, logins: Sequence[str]
    ) -> None:
        super().__init__(name, address, timeout_s, remember_s)
        self._logins = logins
        self._session: Session | None = None
        self._connecting = threading.Lock()

    def _connected(self) -> Session:
        with self._connecting:
            if self._session is None or self._session.connection.failure:
                self._require_hope()
                try:
                    self._session = Session(Connection(self.address, self.timeout_s, self._logins, self.secret))
                except ConnectionLost as lost:
                    if lost.timed_out:  # Before those who queue behind us each wait as long.
                        self._give_up()
                    raise
                self._was_up = True
            return self._session

    def ask(self, request: Callable[[Session], T], *, repeatable: bool = True) -> T:
        """A request that may have been carried out before its connection broke is sent again only if `repeatable`."""

        def attempt() -> T:
            session = self._connected()
            try:
                return request(session)
            except ConnectionLost as lost:
                if repeatable or lost.timed_out:
                    raise
                raise os_error(errno.EIO) from lost

        return self.persist(attempt)

    def _lstat(self, path: str) -> Stat:
        return self.ask(lambda session: session.connection.lstat(path))

    def _listing(self, path: str) -> dict[str, Stat]:
        return self.ask(lambda session: session.connection.getlongdir(path))

    def readlink(self, path: str) -> str:
        return self.ask(lambda session: session.connection.readlink(path))

    def statfs(self, path: str) -> StatFs:
        return self.ask(lambda session: session.connection.statfs(path))

    def change(self, verb: str, path: str, *arguments: str | int) -> None:
        if verb == "symlink":
            self.ask(lambda session: session.connection.symlink(path, str(arguments[0])), repeatable=False)
        else:
            self.ask(lambda session: session.connection.call(verb, path, *arguments), repeatable=verb in _REPEATABLE)

    def open(self, path: str, flags: int, mode: int, account: Account, planned: Read | None) -> RemoteFile:
        return _ChirpFile(self, path, flags, mode, account, planned)


class _ChirpFile(RemoteFile):
    def __init__(
        self, remote: ChirpRemote, path: str, flags: int, mode: int, account: Account, planned: Read | None
    ) -> None:
        self.path, self._remote, self._flags = path, remote, flags
        began = time.monotonic()
        first = None
        if not flags & (os.O_ACCMODE | os.O_TRUNC):
            known = remote.remembered(path)
            first = first_block(_range_of(planned), known.size if known else None)
        offset_and_length = first and (first[0], first[1] - first[0])
        self._session, (self._fd, self.stat, block) = remote.ask(
            lambda session: (session, session.connection.open(path, flags, mode, offset_and_length)),
            repeatable=not flags & os.O_EXCL,
        )
        self._download = account.new_transfer(remote.name, path, began, upload=False)
        self._planned_end = end_of(planned, self.stat.size) if planned else None
        self._reader = ReadAhead(self._session, self._fd, self._download, self._planned_end)
        if first and block and first[0] < self.stat.size:
            self._reader.adopt(first[0], min(first[1], self.stat.size), block)
        self._writer = WriteBehind(self._session, self._fd, account.new_transfer(remote.name, path, began, upload=True))
        if flags & os.O_CREAT and not self.stat.size and self.stat.mode & 0o777 != mode:
            self._session.connection.start("fchmod", self._fd, mode)  # Servers add rights or mask them.
            self.stat = self.stat._replace(mode=self.stat.mode & ~0o777 | mode)

    def _do(self, action: Callable[[], T]) -> T:
        def attempt(session: Session) -> T:
            if session is not self._session:
                self._open_again(session)
            return action()

        return self._remote.ask(attempt)

    def _open_again(self, session: Session) -> None:
        try:
            fd, found, _ = session.connection.open(self.path, self._flags & ~(os.O_CREAT | os.O_TRUNC | os.O_EXCL), 0)
        except FileNotFoundError:
            raise os_error(errno.ESTALE) from None
        if found.ino != self.stat.ino:
            session.connection.close_file(fd)
            raise os_error(errno.ESTALE)
        self._session, self._fd = session, fd
        self._reader = ReadAhead(session, fd, self._download, self._planned_end)
        self._writer.resume(session, fd, appending=bool(self._flags & os.O_APPEND))

    def read(self, offset: int, size: int, file_size: int, *, afresh: bool) -> bytes:
        if afresh:
            self._reader.forget()
        return self._do(lambda: self._reader.read(offset, size, file_size))

    def write(self, offset: int, data: bytes) -> None:
        self._do(lambda: self._writer.write(offset, data))

    def truncate(self, length: int) -> None:
        self._after_writes("ftruncate", length)

    def flush(self, *, to_disk: bool) -> None:
        if to_disk:
            self._after_writes("fsync")
        else:
            self._do(self._writer.drain)

    def _after_writes(self, verb: str, *arguments: int) -> None:
        def both() -> None:
            reply = self._session.connection.start(verb, self._fd, *arguments)
            self._writer.drain()
            reply.result()

        self._do(both)

    def close(self) -> None:
        with suppress(OSError):
            self._session.connection.close_file(self._fd)


def _range_of(planned: Read | None) -> tuple[int, int | None] | None:
    if planned is None:
        return None
    return planned["offset"], None if planned["length"] is None else planned["offset"] + planned["length"]
