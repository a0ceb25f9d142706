"""The worker's side of the site cache. The cache itself is in `agents.appliance.site_cache`."""

import errno
import os
import socket
from contextlib import suppress
from typing import Any

from agents.control.protocol import Read
from agents.datapath.site_cache import Decision
from agents.protocols.chirp.wire import Stat, os_error
from agents.remotes.accounts import Account
from agents.remotes.remote import Remote, RemoteFile
from agents.system.channel import Channel
from agents.system.folders import CACHE_FOLDER, SITE_FOLDER

# In a crowded cache, a file may be pushed out between its fetch and our open.
_FETCH_LIMIT = 3


class SiteCacheRemote(Remote):
    """A distant appliance's datasets, read through the cache on the `local` appliance of the worker's own site.

    Listings, and files that are too large for the cache, still come from `origin` itself.
    """

    def __init__(self, origin: Remote, local: Remote, remember_s: float) -> None:
        super().__init__(origin.name, origin.address, origin.timeout_s, remember_s)
        self._origin, self._local = origin, local
        assert local.peer
        self._cache_address = local.peer.host, local.peer.cache_port
        self._idle: list[Channel] = []

    def _ask(self, kind: str, path: str) -> Any:
        try:
            try:
                cache = self._idle.pop()
            except IndexError:
                cache = Channel(socket.create_connection(self._cache_address, self.timeout_s))
            cache.send({"kind": kind, "origin": self.name, "path": path, "secret": self._local.secret})
            while not (reply := cache.receive()):  # An empty reply says that the cache is still at work.
                pass
        except OSError as error:
            self._idle.clear()
            raise OSError(errno.EIO, "the site's cache does not answer", self._local.name) from error
        self._idle.append(cache)
        if "errno" in reply:
            raise os_error(reply["errno"])
        return reply["value"]

    def _lstat(self, path: str) -> Stat:
        return Stat(*self._ask("stat", path))

    def _listing(self, path: str) -> dict[str, Stat]:
        return self._origin.listing(path)

    def readlink(self, path: str) -> str:
        return str(self._ask("readlink", path))

    def holds(self, path: str) -> bool:
        return self._origin.holds(path)

    def open(self, path: str, flags: int, mode: int, account: Account, planned: Read | None) -> RemoteFile:
        if flags & (os.O_ACCMODE | os.O_CREAT | os.O_TRUNC):
            raise os_error(errno.EACCES)
        missed = False
        for _ in range(_FETCH_LIMIT):
            fetched = self._ask("fetch", path)
            decision = Decision[fetched["decision"]]
            if decision is Decision.BYPASS:
                break
            missed = missed or decision.is_miss
            if fetched["transfer"]:
                account.site_fetches.append(fetched["transfer"])
            with suppress(FileNotFoundError):
                copy = self._local.open(f"/{SITE_FOLDER}/{CACHE_FOLDER}{path}", flags, mode, account, planned)
                if copy.stat.size == Stat(*fetched["stat"]).size:
                    return _SiteCacheFile(copy, path, Stat(*fetched["stat"]), account if missed else None)
                copy.close()  # The file was pushed out, and is being fetched again.
        return self._origin.open(path, flags, mode, account, planned)


class _SiteCacheFile(RemoteFile):
    """The site cache's copy of a file. `missed_by` is the account of the job whose open waited for its fetch."""

    def __init__(self, copy: RemoteFile, path: str, found: Stat, missed_by: Account | None) -> None:
        self.path, self.stat, self._copy, self._missed_by = path, found, copy, missed_by

    def read(self, offset: int, size: int, file_size: int, *, afresh: bool) -> bytes:
        data = self._copy.read(offset, size, file_size, afresh=afresh)
        if self._missed_by:
            self._missed_by.site_miss_bytes += len(data)
        return data

    def close(self) -> None:
        self._copy.close()
