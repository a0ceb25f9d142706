"""One open file under /chirp: where its bytes come from, and what they cost its job."""

import os
import threading
import time

from agents.control.protocol import FileRead, Read
from agents.mount.cache import CachedFile, WorkerCache
from agents.protocols.chirp.wire import Stat
from agents.remotes.accounts import Account
from agents.remotes.remote import Remote, RemoteFile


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
        self._flags = flags
        self._lock = threading.Lock()
        self._stale = False
        self._read: FileRead | None = None

        def open_remote(wanted: Read | None) -> RemoteFile:
            opened = remote.open(self.path, flags, mode, account, wanted)
            remote.remember(self.path, opened.stat)
            return opened

        self._file = CachedFile(cache, path, account, planned, open_remote) if cache else open_remote(planned)
        self.stat: Stat = self._file.stat

    def moved(self, path: str) -> None:
        self.path = self._file.path = path

    def read(self, offset: int, size: int) -> bytes:
        with self._lock:
            afresh, self._stale = self._stale, False
            data = self._file.read(offset, size, self.stat.size, afresh=afresh)
            self._count(offset, len(data))
            return data

    def _count(self, offset: int, size_bytes: int) -> None:
        if self._read is None:
            self._read = FileRead(file=self.path[1:], file_bytes=self.stat.size, offset=offset, size_bytes=0)
            self.account.reads.append(self._read)
        self._read["offset"] = min(self._read["offset"], offset)
        self._read["size_bytes"] += size_bytes
        self.account.bytes_read += size_bytes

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
        self._file.close()
