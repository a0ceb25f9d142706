"""Shows a store to the GridFTP server, as the file system that pyftpdlib expects."""

import os
import posixpath
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from pyftpdlib.filesystems import AbstractedFS

from agents.appliance.store import acl
from agents.appliance.store.store import Visit


class StoreFiles(AbstractedFS):  # type: ignore[misc]
    """One session's view of a store. Paths are passed on unchanged: the store confines them and checks the rights."""

    def __init__(self, root: str, session: Any) -> None:
        super().__init__(root, session)
        self._visit: Visit = session.visit

    def validpath(self, path: str) -> bool:
        return "\0" not in path

    def realpath(self, path: str) -> str:
        return path

    def stat(self, path: str) -> os.stat_result:
        return self._visit.stat(path, follow=True)

    def lstat(self, path: str) -> os.stat_result:
        return self._visit.stat(path, follow=False)

    def _kind(self, path: str, *, follow: bool) -> int | None:
        with suppress(OSError):
            return stat.S_IFMT(self._visit.stat(path, follow=follow).st_mode)
        return None

    def isfile(self, path: str) -> bool:
        return self._kind(path, follow=True) == stat.S_IFREG

    def isdir(self, path: str) -> bool:
        return self._kind(path, follow=True) == stat.S_IFDIR

    def lexists(self, path: str) -> bool:
        return self._kind(path, follow=False) is not None

    def getsize(self, path: str) -> int:
        return self.stat(path).st_size

    def getmtime(self, path: str) -> float:
        return self.stat(path).st_mtime

    def readlink(self, path: str) -> str:
        return self._visit.readlink(path)

    def listdir(self, path: str) -> list[str]:
        return [name for name, _ in self._visit.entries(path) if name not in (".", "..")]

    def chdir(self, path: str) -> None:
        next(self._visit.entries(path))
        self.cwd = path

    def mkdir(self, path: str) -> None:
        self._visit.mkdir(path, 0o777)

    def rmdir(self, path: str) -> None:
        self._visit.rmdir(path)

    def remove(self, path: str) -> None:
        self._visit.unlink(path)

    def rename(self, src: str, dst: str) -> None:
        self._visit.rename(src, dst)

    def chmod(self, path: str, mode: int) -> None:
        with self._visit.pinned(path, acl.WRITE, follow=True) as real:
            os.chmod(real, mode & 0o777)

    def utime(self, path: str, timeval: float) -> None:
        with self._visit.pinned(path, acl.WRITE, follow=True) as real:
            os.utime(real, (timeval, timeval))

    def format_mlsx(
        self, basedir: str, listing: Iterable[str], *_choices: object, ignore_err: bool = True
    ) -> Iterator[bytes]:
        """Yield a listing's lines. As in Globus, a link has its target's facts, and the target in UNIX.slink."""
        for name in listing:
            path, link = posixpath.join(basedir, name), ""
            try:
                found = self.lstat(path)
                if stat.S_ISLNK(found.st_mode):
                    link = f"UNIX.slink={quote(os.fsencode(self.readlink(path)))};"
                    with suppress(OSError):
                        found = self.stat(path)
            except FileNotFoundError:
                if ignore_err:
                    continue
                raise
            kind = {stat.S_IFDIR: "dir", stat.S_IFREG: "file"}.get(stat.S_IFMT(found.st_mode), "OS.unix=other")
            facts = (
                f"Type={kind};Modify={time.strftime('%Y%m%d%H%M%S', time.gmtime(found.st_mtime))};Size={found.st_size};"
                f"UNIX.mode={found.st_mode & 0o777:04o};Unique={found.st_dev:x}-{found.st_ino:x};{link}"
            )
            yield os.fsencode(f"{facts} {name}\r\n")
