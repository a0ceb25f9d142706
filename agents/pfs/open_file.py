"""One open file under /chirp: its reads, its writes and what they cost its job."""

import os
import threading
import time
from dataclasses import dataclass

from agents.chirp.wire import Stat
from agents.control import Read, Transfer
from agents.pfs.accounts import Account
from agents.pfs.cache import WorkerCache
from agents.pfs.servers import Server
from agents.pfs.streams import ReadAhead, Session, WriteBehind


@dataclass
class _Remote:
    session: Session
    fd: int
    reader: ReadAhead
    writer: WriteBehind


class OpenFile:
    """With a `cache` that knows the file, the server is not asked until a read misses."""

    def __init__(
        self,
        server: Server,
        path: str,
        flags: int,
        mode: int,
        account: Account,
        planned: Read | None,
        cache: WorkerCache | None,
    ) -> None:
        self.server, self.path, self.account = server, path, account
        self.writable = bool(flags & os.O_ACCMODE)
        self._flags, self._mode, self._planned, self._cache = flags, mode, planned, cache
        self._file = path[1:]
        self._lock = threading.Lock()
        self._stale = False
        self._remote: _Remote | None = None
        known = cache.stat(self._file) if cache else None
        self.stat: Stat
        if known:
            self.stat = known
        else:
            self._connect()

    def _connect(self) -> _Remote:
        if self._remote is None:
            began = time.monotonic()
            session = self.server.session
            fd, self.stat = session.connection.open(self.path, self._flags, self._mode)
            self.server.remember(self.path, self.stat)
            download, upload = (self._transfer(began, upload) for upload in (False, True))
            reader = ReadAhead(session, fd, download, self._planned_end())
            self._remote = _Remote(session, fd, reader, WriteBehind(session, fd, upload))
        return self._remote

    def _transfer(self, began: float, upload: bool) -> Transfer:
        transfer = Transfer(
            file=self._file,
            server=self.server.name,
            upload=upload,
            size_bytes=0,
            started_at=began,
            finished_at=time.monotonic(),
        )
        self.account.transfers.append(transfer)
        return transfer

    def _planned_end(self) -> int | None:
        if self._planned is None:
            return None
        length = self._planned["length"]
        return self.stat.size if length is None else self._planned["offset"] + length

    def read(self, offset: int, size: int) -> bytes:
        with self._lock:
            data = self._cache.read(self._file, offset, size) if self._cache else None
            if data is not None:
                self.account.bytes_from_cache += len(data)
            else:
                reader = self._connect().reader
                if self._stale:
                    self._stale = False
                    reader.forget()
                data = reader.read(offset, size, self.stat.size)
                self._keep(offset, data)
            self.account.bytes_read += len(data)
            return data

    def _keep(self, offset: int, data: bytes) -> None:
        wanted_bytes = (self._planned and self._planned["length"]) or self.stat.size
        # What cannot fit would push everything else out and still miss next time.
        if self._cache and wanted_bytes <= self._cache.capacity_bytes:
            self._cache.add(self._file, self.stat, offset, data)

    def write(self, offset: int, data: bytes) -> None:
        with self._lock:
            self._connect().writer.write(offset, data)

    def truncate(self, length: int) -> None:
        remote = self._connect()
        remote.session.connection.call("ftruncate", remote.fd, length)

    def changed(self, size: int) -> None:
        """The file was written through this mount, so what was read ahead is out of date."""
        self.stat = self.stat._replace(size=size, blocks=-(-size // 512), mtime=int(time.time()))
        self._stale = True

    def flush(self, *, to_disk: bool = False) -> None:
        if self.writable:
            with self._lock:
                remote = self._connect()
                remote.writer.drain()
                if to_disk:
                    remote.session.connection.call("fsync", remote.fd)

    def close(self) -> None:
        if self._remote and not self._remote.session.connection.broken:
            self._remote.session.connection.close(self._remote.fd)
