"""An appliance's files: which real file a path means, who may change it, and how much space is left."""

import errno
import os
import posixpath
import stat
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from agents.chirp.wire import Stat, StatFs, os_error

_BLOCK_BYTES = 4096


@dataclass(frozen=True)
class Folder:
    """A folder of this machine, shown at the top of a store without being copied."""

    path: str
    writable: bool = False
    hidden: frozenset[str] = frozenset()


class Store:
    """A tree of files. Paths are anchored at its root, and links that lead out of it are not followed."""

    def __init__(self, root: str, free_bytes: int | None = None, attached: Mapping[str, Folder] | None = None) -> None:
        self._root = Folder(os.path.realpath(root), writable=True)
        self._attached = {
            name: Folder(os.path.realpath(folder.path), folder.writable, folder.hidden)
            for name, folder in (attached or {}).items()
        }
        self._capacity_bytes = free_bytes
        self._used_bytes = 0
        self._space = threading.Lock()

    def locate(self, path: str, *, change: bool = False, follow: bool = True) -> str:
        """The real path behind `path`. With `follow`, a final symbolic link is resolved too."""
        relative = posixpath.normpath("/" + path.lstrip("/"))[1:]
        top, _, rest = relative.partition("/")
        folder, inner = (self._attached[top], rest) if top in self._attached else (self._root, relative)
        if inner in folder.hidden:
            raise os_error(errno.ENOENT)
        if change and not (folder.writable and inner):
            raise os_error(errno.EACCES)
        if change and "\n" in inner:
            raise os_error(errno.EINVAL)  # Chirp could never list such a name.
        if not inner:
            return folder.path
        parent, name = os.path.split(os.path.join(folder.path, inner))
        real = os.path.join(os.path.realpath(parent), name)
        real = os.path.realpath(real) if follow else real
        if os.path.commonpath((real, folder.path)) != folder.path:
            raise os_error(errno.EACCES)
        return real

    def stat(self, path: str, *, follow: bool) -> Stat:
        return Stat.of(os.lstat(self.locate(path, follow=follow)))

    def listing(self, path: str) -> dict[str, Stat]:
        real = self.locate(path)
        names = [".", "..", *os.listdir(real), *(self._attached if real == self._root.path else ())]
        entries = {}
        for name in names:
            with suppress(FileNotFoundError):  # Hidden, or removed since it was listed.
                entries[name] = self.stat(f"{path}/{name}", follow=name in (".", ".."))
        return entries

    def statfs(self) -> StatFs:
        disk = os.statvfs(self._root.path)
        total, free = disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize
        if self._capacity_bytes is not None:
            total, free = self._capacity_bytes, min(free, self._capacity_bytes - self._used_bytes)
        blocks, free_blocks = total // _BLOCK_BYTES, free // _BLOCK_BYTES
        return StatFs(0, _BLOCK_BYTES, blocks, free_blocks, free_blocks, disk.f_files, disk.f_ffree)

    def open(self, path: str, flags: int, mode: int) -> int:
        change = bool(flags & (os.O_ACCMODE | os.O_CREAT | os.O_TRUNC))
        real = self.locate(path, change=change)
        # O_NONBLOCK, so that a named pipe in a user's folder cannot hold a session for ever.
        fd = os.open(real, flags & ~os.O_TRUNC | os.O_NONBLOCK, mode & 0o777 | 0o600)
        try:
            if flags & os.O_TRUNC:
                self.resize(fd, 0)
        except OSError:
            os.close(fd)
            raise
        return fd

    def write(self, fd: int, data: bytes, offset: int, *, append: bool = False) -> int:
        with self._charging(fd) as size:
            self._require((size if append else offset) + len(data) - size)
            return os.pwrite(fd, data, offset)

    def resize(self, fd: int, length: int) -> None:
        with self._charging(fd) as size:
            self._require(length - size)
            os.ftruncate(fd, length)

    def unlink(self, path: str) -> None:
        real = self.locate(path, change=True, follow=False)
        with self._refunding(real):
            os.unlink(real)

    def rename(self, old: str, new: str) -> None:
        source, target = (self.locate(path, change=True, follow=False) for path in (old, new))
        if source != target:
            with self._refunding(target):
                os.rename(source, target)

    def _require(self, extra_bytes: int) -> None:
        if self._capacity_bytes is not None and extra_bytes > self._capacity_bytes - self._used_bytes:
            raise os_error(errno.ENOSPC)

    @contextmanager
    def _charging(self, fd: int) -> Iterator[int]:
        with self._space:
            before = os.fstat(fd).st_size
            try:
                yield before
            finally:
                self._used_bytes += os.fstat(fd).st_size - before

    @contextmanager
    def _refunding(self, real: str) -> Iterator[None]:
        with self._space:
            doomed = os.lstat(real) if os.path.lexists(real) else None
            yield
            if doomed and stat.S_ISREG(doomed.st_mode) and doomed.st_nlink == 1:
                self._used_bytes -= doomed.st_size
