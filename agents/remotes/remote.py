"""What the file system needs of a server, whatever its protocol: attributes, files, and patience with it."""

import errno
import stat
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from agents.control.peers import Peer
from agents.control.protocol import Read
from agents.datapath.failover import Retries
from agents.datapath.lookups import RememberedPaths
from agents.protocols.chirp.wire import ConnectionLost, Stat, StatFs, os_error
from agents.remotes.accounts import Account

T = TypeVar("T")

# The kernel and programs try a failed call again at once, and each try must not wait out the deadline anew.
_HOLD_OFF_S = 1.0


_retrying = ContextVar("retrying", default=True)


@contextmanager
def without_retries() -> Iterator[None]:
    """For a caller that has other servers to try. The `filename` of a failure then names the server."""
    before = _retrying.set(False)
    try:
        yield
    finally:
        _retrying.reset(before)


def rest_of(planned: Read, offset: int) -> Read:
    length = planned["length"] and max(0, planned["offset"] + planned["length"] - offset)
    return Read(file=planned["file"], sources=planned["sources"], offset=offset, length=length)


def end_of(planned: Read, file_size: int) -> int:
    """Return the offset at which a declared read ends."""
    return file_size if planned["length"] is None else min(planned["offset"] + planned["length"], file_size)


class RemoteFile(ABC):
    """Used by one thread at a time. `path` follows renames, so that the file can be opened again."""

    path: str
    stat: Stat

    @abstractmethod
    def read(self, offset: int, size: int, file_size: int, *, afresh: bool) -> bytes:
        """With `afresh`, what was read ahead is out of date."""

    @abstractmethod
    def close(self) -> None: ...

    def write(self, offset: int, data: bytes) -> None:
        raise os_error(errno.EROFS)

    def truncate(self, length: int) -> None:
        raise os_error(errno.EROFS)

    def flush(self, *, to_disk: bool) -> None:
        raise os_error(errno.EROFS)


class Remote(ABC):
    """One that is a run's `peer` is waited for even if it has never answered."""

    peer: Peer | None = None

    def __init__(self, name: str, address: tuple[str, int], timeout_s: float, remember_s: float) -> None:
        self.name, self.address, self.timeout_s = name, address, timeout_s
        self._attributes: RememberedPaths[Stat] = RememberedPaths(remember_s)
        self._was_up = False
        self._held_off_until = 0.0

    @property
    def secret(self) -> str:
        return self.peer.secret if self.peer else ""

    @abstractmethod
    def _lstat(self, path: str) -> Stat: ...

    @abstractmethod
    def _listing(self, path: str) -> dict[str, Stat]: ...

    @abstractmethod
    def readlink(self, path: str) -> str: ...

    @abstractmethod
    def open(self, path: str, flags: int, mode: int, account: Account, planned: Read | None) -> RemoteFile: ...

    def statfs(self, path: str) -> StatFs:
        return StatFs(0, 4096, 0, 0, 0, 0, 0)

    def change(self, verb: str, path: str, *arguments: str | int) -> None:
        """Do what the Chirp verb does."""
        raise os_error(errno.EROFS)

    def persist(self, attempt: Callable[[], T]) -> T:
        """Repeat an attempt while a server that was up is away, for at most `timeout_s`."""
        retries = None
        self._was_up |= self.peer is not None
        while True:
            self._require_hope()
            try:
                result = attempt()
            except ConnectionLost as lost:
                if not _retrying.get():
                    raise OSError(errno.EIO, lost.strerror, self.name) from lost
                retries = retries or Retries(self.timeout_s, time.monotonic())
                pause_s = retries.next_pause_s(time.monotonic())
                if lost.timed_out or (self._was_up and pause_s is None):
                    self._give_up()
                if not self._was_up or pause_s is None:
                    raise
                time.sleep(pause_s)
            else:
                return result

    def _give_up(self) -> None:
        self._was_up, self._held_off_until = False, time.monotonic() + min(_HOLD_OFF_S, self.timeout_s / 10)

    def _require_hope(self) -> None:
        if time.monotonic() < self._held_off_until:
            raise OSError(errno.EIO, "the server does not answer", self.name)

    # Attributes

    def remembered(self, path: str) -> Stat | None:
        return self._attributes.get(path, time.monotonic())

    def stat(self, path: str) -> Stat:
        if (found := self.remembered(path)) is None:
            self.remember(path, found := self._lstat(path))
        return found

    def holds(self, path: str) -> bool:
        """Whether the server has it at this moment."""
        try:
            self._lstat(path)
        except FileNotFoundError:
            return False
        return True

    def listing(self, path: str) -> dict[str, Stat]:
        entries = {name: found for name, found in self._listing(path).items() if name not in (".", "..")}
        for name, found in entries.items():
            self.remember(f"{path.rstrip('/')}/{name}", found)
        return entries

    def remember(self, path: str, found: Stat) -> None:
        self._attributes.remember(path, found, time.monotonic())

    def forget(self, path: str) -> None:
        """Forget what a change to `path` may have changed: its other names too, if it has any."""
        known = self._attributes.last_known(path)
        self._attributes.forget(path)
        if known is None or (known.nlink > 1 and not stat.S_ISDIR(known.mode)):
            self.forget_all()

    def forget_tree(self, path: str) -> None:
        known = self._attributes.last_known(path)
        if known and stat.S_ISDIR(known.mode):
            self.forget_all()
        else:
            self.forget(path)

    def forget_all(self) -> None:
        self._attributes.forget_all()

    def entry_changed(self, path: str, subdirectories: int = 0) -> None:
        """Keep a directory's attributes true when a name in it comes or goes, without asking again."""
        directory, now = path.rpartition("/")[0], int(time.time())
        if known := self._attributes.last_known(directory):
            changed = known._replace(mtime=now, ctime=now, nlink=max(1, known.nlink + subdirectories))
            self._attributes.correct(directory, changed)
