"""The /chirp file system: /HOST/path is `path` on that host's appliance."""

import errno
import itertools
import logging
import os
import stat
import time
import zlib
from collections.abc import Callable, Collection, Mapping
from typing import Any

from agents.chirp.wire import Stat, os_error
from agents.pfs.accounts import Account, Accounts
from agents.pfs.cache import WorkerCache
from agents.pfs.open_file import OpenFile
from agents.pfs.servers import Server

# fusepy cannot pass names that are not valid in its encoding. Latin-1 holds every byte.
FUSE_ENCODING = "latin-1"

_WRITING_CALLS = {"create", "write", "flush", "fsync", "truncate", "mkdir", "rename"}


def _from_fuse(name: str) -> str:
    return os.fsdecode(name.encode(FUSE_ENCODING))


def _to_fuse(name: str) -> str:
    return os.fsencode(name).decode(FUSE_ENCODING)


class ChirpFileSystem:
    """fusepy's operations. Only files in the top-level folders `unchanging`, or declared, are cached."""

    use_ns = True

    def __init__(
        self,
        servers: Mapping[str, Server],
        cache: WorkerCache,
        unchanging: Collection[str],
        accounts: Accounts,
        caller: Callable[[], int],
        on_mounted: Callable[[], None],
    ) -> None:
        self._servers, self._cache, self._unchanging = servers, cache, unchanging
        self._accounts, self._caller, self._on_mounted = accounts, caller, on_mounted
        self._open: dict[int, OpenFile] = {}
        self._handles = itertools.count(1)
        self._cached_folders: dict[str, Stat] = {}
        now = int(time.time())
        self._top = Stat(0, 1, stat.S_IFDIR | 0o755, 1, os.getuid(), os.getgid(), 0, 0, 0, 0, now, now, now)

    def __call__(self, operation: str, *arguments: Any) -> Any:
        if operation in ("init", "release"):  # No job waits for these.
            return getattr(self, operation)(*arguments)
        moves_data = operation in ("read", "write")
        cpu_before_s = 0.0 if moves_data else time.thread_time()
        account = self._open[arguments[-1].fh].account if moves_data else self._account()
        account.call_began(operation in _WRITING_CALLS)
        try:
            return getattr(self, operation)(*arguments)
        except Exception as error:
            if isinstance(error, OSError) and error.errno:
                raise
            # fusepy mishandles any other exception, and may even report success.
            logging.exception("/chirp: %s failed", operation)
            raise os_error(errno.EIO) from error
        finally:
            account.call_ended()
            if not moves_data:
                account.lookup_cpu_s += time.thread_time() - cpu_before_s

    def _account(self) -> Account:
        return self._accounts.of(self._caller())

    def _locate(self, fuse_path: str) -> tuple[Server, str]:
        host, _, path = _from_fuse(fuse_path)[1:].partition("/")
        if host.lower() not in self._servers:
            raise os_error(errno.ENOENT)
        return self._servers[host.lower()], "/" + path

    def _in_unchanging_folder(self, path: str) -> bool:
        return path.split("/")[1] in self._unchanging

    def _change(self, verb: str, fuse_path: str, *arguments: int) -> None:
        server, path = self._locate(fuse_path)
        server.connection.call(verb, path, *arguments)
        server.forget(path)

    def _resized(self, server: Server, path: str, found: Stat, size: int) -> None:
        for file in list(self._open.values()):
            if file.server is server and file.stat[:2] == found[:2]:
                file.changed(size)
                server.remember(path, file.stat)

    def init(self, _path: str) -> None:
        self._on_mounted()

    def getattr(self, fuse_path: str, info: Any = None) -> dict[str, int]:
        if fuse_path == "/":
            return _attributes("", self._top)
        server, path = self._locate(fuse_path)
        if path == "/":
            return _attributes(server.name, self._top)
        if info is not None and info.fh in self._open:
            return _attributes(server.name, self._open[info.fh].stat)
        found = self._cache.stat(path[1:]) or self._cached_folders.get(path) or server.stat(path)
        if self._cache.capacity_bytes and stat.S_ISDIR(found.mode) and self._in_unchanging_folder(path):
            self._cached_folders[path] = found  # Or a cache hit would still cost round trips.
        return _attributes(server.name, found)

    def readdir(self, fuse_path: str, _handle: int) -> list[str]:
        if fuse_path == "/":
            return [".", "..", *self._servers]
        server, path = self._locate(fuse_path)
        return [_to_fuse(name) for name in server.names_in(path)]

    def readlink(self, fuse_path: str) -> str:
        server, path = self._locate(fuse_path)
        return _to_fuse(server.connection.readlink(path))

    def statfs(self, fuse_path: str) -> dict[str, int]:
        if fuse_path == "/":
            return {"f_namemax": 255}
        server, path = self._locate(fuse_path)
        found = server.connection.statfs(path)
        fields = {f"f_{name}": value for name, value in found._asdict().items()}
        return fields | {"f_frsize": found.bsize, "f_namemax": 255}

    def open(self, fuse_path: str, info: Any, mode: int = 0) -> None:
        server, path = self._locate(fuse_path)
        account = self._account()
        reading_only = not info.flags & (os.O_ACCMODE | os.O_TRUNC)
        planned = account.take_planned(path[1:]) if reading_only else None
        cacheable = self._cache.capacity_bytes and reading_only and (planned or self._in_unchanging_folder(path))
        file = OpenFile(server, path, info.flags, mode, account, planned, self._cache if cacheable else None)
        if info.flags & os.O_TRUNC:
            self._resized(server, path, file.stat, 0)
        # The kernel drops a file's pages at each open, but would share them between two jobs that have
        # it open together: a hit that no declared cache gave. It would also read past a declared range.
        info.direct_io = planned is not None or any(
            (other.server, other.path) == (server, path) and other.account is not account
            for other in list(self._open.values())
            if self._accounts.is_open(other.account)
        )
        info.fh = next(self._handles)
        self._open[info.fh] = file

    def create(self, fuse_path: str, mode: int, info: Any) -> None:
        self.open(fuse_path, info, mode & 0o777)

    def read(self, _path: str, size: int, offset: int, info: Any) -> bytes:
        return self._open[info.fh].read(offset, size)

    def write(self, fuse_path: str, data: bytes, offset: int, info: Any) -> int:
        file = self._open[info.fh]
        file.write(offset, data)
        self._resized(*self._locate(fuse_path), file.stat, max(file.stat.size, offset + len(data)))
        return len(data)

    def truncate(self, fuse_path: str, length: int, info: Any = None) -> None:
        server, path = self._locate(fuse_path)
        if info is None:
            self._change("truncate", fuse_path, length)
            self._resized(server, path, server.stat(path), length)
        else:
            self._open[info.fh].truncate(length)
            self._resized(server, path, self._open[info.fh].stat, length)

    def flush(self, _path: str, info: Any) -> None:
        self._open[info.fh].flush()

    def fsync(self, _path: str, _data_only: int, info: Any) -> None:
        self._open[info.fh].flush(to_disk=True)

    def release(self, _path: str, info: Any) -> None:
        self._open.pop(info.fh).close()

    def mkdir(self, fuse_path: str, mode: int) -> None:
        self._change("mkdir", fuse_path, mode & 0o777)

    def rmdir(self, fuse_path: str) -> None:
        self._change("rmdir", fuse_path)

    def unlink(self, fuse_path: str) -> None:
        self._change("unlink", fuse_path)

    def chmod(self, fuse_path: str, mode: int) -> None:
        self._change("chmod", fuse_path, mode & 0o777)

    def chown(self, _path: str, _uid: int, _gid: int) -> None:
        """Chirp has no owners. Succeeding, as its servers do, lets `cp -p` and `tar x` finish."""

    def utimens(self, fuse_path: str, times_ns: tuple[int, int] | None = None) -> None:
        self._change("utime", fuse_path, *(ns // 10**9 for ns in times_ns or (time.time_ns(),) * 2))

    def symlink(self, fuse_path: str, target: str) -> None:
        server, path = self._locate(fuse_path)
        server.connection.call("symlink", _from_fuse(target), path)

    def link(self, new: str, old: str) -> None:
        self._relate("link", old, new)

    def rename(self, old: str, new: str) -> None:
        self._relate("rename", old, new)

    def _relate(self, verb: str, old: str, new: str) -> None:
        (server, old_path), (other, new_path) = self._locate(old), self._locate(new)
        if server is not other:
            raise os_error(errno.EXDEV)
        server.connection.call(verb, old_path, new_path)
        server.forget_tree(old_path)
        server.forget(new_path)


def _attributes(host: str, found: Stat) -> dict[str, int]:
    fields = {f"st_{name}": value for name, value in found._asdict().items()}
    for name in ("st_atime", "st_mtime", "st_ctime"):
        fields[name] *= 10**9
    # Programs tell hard links by inode number, so two hosts' numbers must not coincide.
    fields["st_ino"] ^= zlib.crc32(f"{host}/{found.dev}".encode()) << 31
    fields["st_blksize"] = 128 << 10
    return fields
