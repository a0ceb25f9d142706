"""One open file under /chirp: where its bytes come from, and what they cost its job."""

import os
import threading
import time

from agents.control.protocol import FileRead, Read
from agents.mount.cache import WorkerCache
from agents.protocols.chirp.wire import Stat
from agents.remotes.accounts import Account
from agents.remotes.remote import Remote, RemoteFile, rest_of


class OpenFile:
    """With a `cache` that knows the file, the server is not asked until a read misses."""

    def __init__(
        self,
        remote: Remote,
        path: str,
        flags: int,
        mode: int,
        account: Account,
        planned: Read | None,
        cache: WorkerCache | None,
    ) -> None:
        self.remote, self.path, self.account = remote, path, account
        self.appending = bool(flags & os.O_APPEND)
        self.unlinked = False
        self._flags, self._mode, self._planned, self._cache = flags, mode, planned, cache
        self._lock = threading.Lock()
        self._stale = False
        self._opened: RemoteFile | None = None
        self.stat: Stat = (cache and cache.stat(path[1:])) or self._file.stat
        self._read: FileRead | None = None

    @property
    def _file(self) -> RemoteFile:
        if self._opened is None:
            self._opened = self.remote.open(self.path, self._flags, self._mode, self.account, self._planned)
            self.remote.remember(self.path, self._opened.stat)
        return self._opened

    def moved(self, path: str) -> None:
        self.path = self._file.path = path

    def read(self, offset: int, size: int) -> bytes:
        with self._lock:
            # Once a declared read has gone to the server, all the rest of it is on its way, and no byte is a hit.
            is_fetched = self._planned and self._opened
            data = self._cache.read(self.path[1:], offset, size) if self._cache and not is_fetched else None
            if data is not None:
                self.account.bytes_from_cache += len(data)
            else:
                if self._planned and not self._opened:
                    self._planned = rest_of(self._planned, offset)  # What came before was in the cache.
                afresh, self._stale = self._stale, False
                data = self._file.read(offset, size, self.stat.size, afresh=afresh)
                self._keep(offset, data)
            self._count(offset, len(data))
            return data

    def _count(self, offset: int, size_bytes: int) -> None:
        if self._read is None:
            self._read = FileRead(file=self.path[1:], file_bytes=self.stat.size, offset=offset, size_bytes=0)
            self.account.reads.append(self._read)
        self._read["offset"] = min(self._read["offset"], offset)
        self._read["size_bytes"] += size_bytes
        self.account.bytes_read += size_bytes

    def _keep(self, offset: int, data: bytes) -> None:
        wanted_bytes = (self._planned and self._planned["length"]) or self.stat.size
        # What cannot fit would push everything else out and still miss next time.
        if self._cache and wanted_bytes <= self._cache.capacity_bytes:
            self._cache.add(self.path[1:], self.stat, offset, data)

    def write(self, offset: int, data: bytes) -> None:
        with self._lock:
            self._file.write(offset, data)

    def truncate(self, length: int) -> None:
        with self._lock:
            self._file.truncate(length)

    def changed(self, size: int) -> None:
        """The file was written, so what was read ahead is out of date."""
        self.stat = self.stat._replace(size=size, blocks=-(-size // 512), mtime=int(time.time()))
        self._stale = True

    def renew(self, found: Stat) -> None:
        self._stale |= (found.size, found.mtime) != (self.stat.size, self.stat.mtime)
        self.stat = found

    def flush(self, *, to_disk: bool = False) -> None:
        if self._flags & os.O_ACCMODE:
            with self._lock:
                self._file.flush(to_disk=to_disk)

    def close(self) -> None:
        if self._opened:
            self._opened.close()
