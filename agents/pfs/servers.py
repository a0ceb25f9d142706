"""The servers that a mount shows: a session with each, and the attributes remembered from it."""

import errno
import stat
import threading
import time
from typing import NamedTuple

from agents.chirp.client import Connection
from agents.chirp.wire import Stat, os_error
from agents.pfs.streams import Session

_PATIENCE_S = 300.0
_REMEMBERED_LIMIT = 100_000


class _Remembered(NamedTuple):
    stat: Stat
    until: float


class Server:
    def __init__(self, name: str, address: tuple[str, int], remember_s: float) -> None:
        self.name = name
        self._address = address
        self._remember_s = remember_s
        self._session: Session | None = None
        self._connecting = threading.Lock()
        self._attributes: dict[str, _Remembered] = {}

    @property
    def session(self) -> Session:
        with self._connecting:
            if self._session is None or self._session.connection.broken:
                try:
                    self._session = Session(Connection(self._address, _PATIENCE_S))
                except OSError as error:
                    raise os_error(errno.EIO) from error
            return self._session

    @property
    def connection(self) -> Connection:
        return self.session.connection

    def stat(self, path: str) -> Stat:
        known = self._attributes.get(path)
        if known and time.monotonic() < known.until:
            return known.stat
        found = self.connection.lstat(path)
        self.remember(path, found)
        return found

    def names_in(self, path: str) -> list[str]:
        entries = self.connection.getlongdir(path)
        for name, found in entries.items():
            self.remember(f"{path.rstrip('/')}/{name}", found)
        return list(entries)

    def remember(self, path: str, found: Stat) -> None:
        if len(self._attributes) >= _REMEMBERED_LIMIT:
            self.forget_all()
        self._attributes[path] = _Remembered(found, time.monotonic() + self._remember_s)

    def forget(self, path: str) -> None:
        self._attributes.pop(path, None)

    def forget_all(self) -> None:
        self._attributes = {}

    def forget_tree(self, path: str) -> None:
        known = self._attributes.pop(path, None)
        if known is None or stat.S_ISDIR(known.stat.mode):
            for inner in [inner for inner in list(self._attributes) if inner.startswith(path + "/")]:
                self.forget(inner)
