"""The /chirp file system: /HOST/path is `path` on that host's appliance."""

import errno
import itertools
import logging
import os
import stat
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from agents.mount.cache import WorkerCache
from agents.mount.hosts import Hosts
from agents.mount.open_file import OpenFile
from agents.mount.settings import MountSettings
from agents.protocols.chirp.wire import Stat, os_error
from agents.remotes.accounts import Account, Accounts
from agents.remotes.remote import Remote
from agents.system.folders import GRIDFTP_FOLDER

# fusepy cannot pass names that are not valid in its encoding. Latin-1 holds every byte.
FUSE_ENCODING = "latin-1"

_WRITING_CALLS = {"create", "write", "flush", "fsync", "truncate", "mkdir", "rename"}
_TOPS = ("/", f"/{GRIDFTP_FOLDER}")
# libfuse removes an open file by renaming it so, and unlinks that name at the last close.
_HIDDEN = "/.fuse_hidden"
_UTIME_NOW, _UTIME_OMIT = (1 << 30) - 1, (1 << 30) - 2


def _from_fuse(name: str) -> str:
    return name if name.isascii() else os.fsdecode(name.encode(FUSE_ENCODING))


def _to_fuse(name: str) -> str:
    return os.fsencode(name).decode(FUSE_ENCODING)


class ChirpFileSystem:
    """fusepy's operations."""

    use_ns = True
    flag_nullpath_ok = 1
    flag_utime_omit_ok = 1

    def __init__(
        self,
        hosts: Hosts,
        cache: WorkerCache,
        settings: MountSettings,
        accounts: Accounts,
        caller: Callable[[], int],
        on_mounted: Callable[[], None],
    ) -> None:
        self._hosts, self._cache, self._settings = hosts, cache, settings
        self._accounts, self._caller, self._on_mounted = accounts, caller, on_mounted
        self._open: dict[int, OpenFile] = {}
        self._hidden: dict[str, OpenFile | None] = {}
        self._handles = itertools.count(1)
        self._cached_folders: dict[str, Stat] = {}
        self._owner = {"st_uid": os.getuid(), "st_gid": os.getgid()}
        now = int(time.time())
        self._top = Stat(0, 1, stat.S_IFDIR | 0o755, 1, 0, 0, 0, 0, 0, 0, now, now, now)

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
                if account.guarded and error.errno in (errno.ENOENT, errno.ESTALE):
                    self._abort_if_gone(account, arguments)
                elif error.errno == errno.EIO and self._accounts.is_open(account):
                    # A pipeline would pass over the error, and end well with a wrong result.
                    remote, path = self._subject_of(arguments)
                    account.abort(f"{path[1:]} could not be reached at {remote.name}")
                raise
            # fusepy mishandles any other exception, and may even report success.
            logging.exception("/chirp: %s failed", operation)
            raise os_error(errno.EIO) from error
        finally:
            account.call_ended()
            if not moves_data:
                account.lookup_cpu_s += time.thread_time() - cpu_before_s

    def _subject_of(self, arguments: Sequence[Any]) -> tuple[Remote, str]:
        file = self._open.get(getattr(arguments[-1], "fh", 0))
        return (file.remote, file.path) if file else self._locate(arguments[0] or "/")

    def _abort_if_gone(self, account: Account, arguments: Sequence[Any]) -> None:
        """Kill a job whose dataset has been taken away, before it can be told that there is no such file."""
        with suppress(OSError):
            remote, path = self._subject_of(arguments)
            dataset = path.split("/")[1]
            if (remote.name, dataset) in account.guarded and not remote.holds(f"/{dataset}"):
                account.abort(f"{dataset} had gone from {remote.name}")

    def _account(self) -> Account:
        return self._accounts.of(self._caller)

    def _locate(self, fuse_path: str) -> tuple[Remote, str]:
        return self._hosts.locate(_from_fuse(fuse_path))

    def _open_at(self, remote: Remote, path: str) -> list[OpenFile]:
        """The open files at `path` or under it."""
        files = (file for file in list(self._open.values()) if file.remote is remote and not file.unlinked)
        return [file for file in files if f"{file.path}/".startswith(f"{path}/")]

    def _open_as(self, remote: Remote, found: Stat) -> list[OpenFile]:
        """The open files that are this one, under any name."""
        files = list(self._open.values())
        return [file for file in files if file.remote is remote and (file.stat.dev, file.stat.ino) == found[:2]]

    def _attributes(self, host: str, found: Stat) -> dict[str, int]:
        return self._owner | {  # Chirp has subjects in place of owners, and `git` distrusts others' folders.
            # Programs tell hard links by inode number, so two hosts' numbers must not coincide.
            "st_ino": found.ino ^ zlib.crc32(os.fsencode(host), found.dev & 0xFFFFFFFF) << 31,
            "st_mode": found.mode,
            "st_nlink": found.nlink,
            "st_size": found.size,
            "st_blocks": found.blocks,
            "st_blksize": 128 << 10,
            "st_atime": found.atime * 10**9,
            "st_mtime": found.mtime * 10**9,
            "st_ctime": found.ctime * 10**9,
        }

    def init(self, _path: str) -> None:
        self._on_mounted()

    # Looking

    def getattr(self, fuse_path: str | None, info: Any = None) -> dict[str, int]:
        if file := (info and self._open.get(info.fh)) or self._hidden.get(_hidden_name(fuse_path)):
            return self._attributes(file.remote.name, file.stat._replace(nlink=0) if file.unlinked else file.stat)
        if fuse_path is None or _hidden_name(fuse_path):
            raise os_error(errno.ENOENT)
        if fuse_path in _TOPS:
            return self._attributes(fuse_path, self._top)
        remote, path = self._locate(fuse_path)
        if path == "/":  # Asking the host would cost every path a round trip.
            return self._attributes(fuse_path, self._top)
        found = self._cache.stat(path[1:]) or self._cached_folders.get(path) or remote.stat(path)
        rules = self._settings.cache_rules
        if (
            self._cache.capacity_bytes
            and stat.S_ISDIR(found.mode)
            and rules.worker_keeps_folders_of(path.split("/")[1])
        ):
            self._cached_folders[path] = found  # Or a cache hit would still cost round trips.
        return self._attributes(remote.name, found)

    def readdir(self, fuse_path: str | None, _handle: int) -> list[Any]:
        if fuse_path is None or fuse_path in _TOPS:
            return [".", "..", *(self._hosts.names() if fuse_path else ())]
        remote, path = self._locate(fuse_path)
        entries = remote.listing(path).items()
        return [".", "..", *((_to_fuse(name), self._attributes(remote.name, found), 0) for name, found in entries)]

    def readlink(self, fuse_path: str) -> str:
        remote, path = self._locate(fuse_path)
        return _to_fuse(remote.readlink(path))

    def statfs(self, fuse_path: str) -> dict[str, int]:
        if fuse_path in _TOPS:
            return {"f_namemax": 255}
        remote, path = self._locate(fuse_path)
        found = remote.statfs(path)
        return {f"f_{name}": value for name, value in found._asdict().items()} | {
            "f_frsize": found.bsize,
            "f_namemax": 255,
        }

    # Open files

    def open(self, fuse_path: str, info: Any, mode: int = 0) -> None:
        remote, path = self._locate(fuse_path)
        account = self._account()
        reading_only = not info.flags & (os.O_ACCMODE | os.O_TRUNC)
        planned = account.take_planned(path[1:]) if reading_only else None
        may_cache = self._settings.cache_rules.worker_may_cache(path.split("/")[1], declared=planned is not None)
        cacheable = self._cache.capacity_bytes and reading_only and may_cache
        try:
            file = OpenFile(remote, path, info.flags, mode, account, planned, self._cache if cacheable else None)
        except FileNotFoundError:
            # Another client has removed it. This makes the kernel look again, and create it if asked to.
            remote.forget_all()
            raise os_error(errno.ESTALE) from None
        info.fh = next(self._handles)
        self._open[info.fh] = file
        # The kernel drops a file's pages at each open, but would share them between two jobs that have it open
        # together: a hit that no declared cache gave. It would also read past a declared range. Such an open
        # neither uses the pages nor takes them from the other job.
        info.direct_io = info.keep_cache = planned is not None or any(
            other.account is not account and self._accounts.is_open(other.account)
            for other in self._open_at(remote, path)
        )
        if info.flags & os.O_TRUNC:
            self._resized(remote, file.stat, 0)
        self._renew_open_files(remote, file.stat)

    def create(self, fuse_path: str, mode: int, info: Any) -> None:
        self.open(fuse_path, info, mode & 0o777)
        self._open[info.fh].remote.entry_changed(self._open[info.fh].path)

    def read(self, _path: str | None, size: int, offset: int, info: Any) -> bytes:
        return self._open[info.fh].read(offset, size)

    def write(self, _path: str | None, data: bytes, offset: int, info: Any) -> int:
        file = self._open[info.fh]
        file.write(offset, data)
        end = (file.stat.size if file.appending else offset) + len(data)
        self._resized(file.remote, file.stat, max(file.stat.size, end))
        return len(data)

    def truncate(self, fuse_path: str, length: int, info: Any = None) -> None:
        if info is None:
            remote, path = self._change("truncate", fuse_path, length)
            self._resized(remote, remote.stat(path), length)
        else:
            (file := self._open[info.fh]).truncate(length)
            self._resized(file.remote, file.stat, length)

    def _resized(self, remote: Remote, found: Stat, size: int) -> None:
        if found.nlink > 1:
            remote.forget_all()
        for file in self._open_as(remote, found):
            file.changed(size)
            if not file.unlinked:
                remote.remember(file.path, file.stat)

    def _renew_open_files(self, remote: Remote, found: Stat) -> None:
        for file in self._open_as(remote, found):
            file.renew(found)

    def flush(self, _path: str | None, info: Any) -> None:
        self._open[info.fh].flush()

    def fsync(self, _path: str | None, _data_only: int, info: Any) -> None:
        self._open[info.fh].flush(to_disk=True)

    def release(self, _path: str | None, info: Any) -> None:
        file = self._open.pop(info.fh)
        with suppress(OSError):  # Pages of a mapping may be written after the last close, and none waits for them.
            file.flush()
        file.close()

    # Attributes

    def _change(self, verb: str, fuse_path: str, *arguments: int) -> tuple[Remote, str]:
        remote, path = self._locate(fuse_path)
        remote.change(verb, path, *arguments)
        remote.forget(path)
        if self._open:
            self._renew_open_files(remote, remote.stat(path))
        return remote, path

    def chmod(self, fuse_path: str, mode: int) -> None:
        self._change("chmod", fuse_path, mode & 0o777)

    def chown(self, _path: str, _uid: int, _gid: int) -> None:
        """Chirp has no owners. Succeeding, as its servers do, lets `cp -p` and `tar x` finish."""

    def utimens(self, fuse_path: str, times_ns: tuple[int, int] | None = None) -> None:
        remote, path = self._locate(fuse_path)
        found, now = remote.stat(path), int(time.time())
        atime, mtime = (
            {_UTIME_OMIT: kept, _UTIME_NOW: now}.get(given, given // 10**9)
            for given, kept in zip(times_ns or (_UTIME_NOW, _UTIME_NOW), (found.atime, found.mtime), strict=True)
        )
        try:
            self._change("lutime" if stat.S_ISLNK(found.mode) else "utime", fuse_path, atime, mtime)
        except OSError as error:
            if not (stat.S_ISLNK(found.mode) and error.errno == errno.EINVAL):  # cctools cannot set a link's times.
                raise

    # Names

    def mknod(self, _path: str, _mode: int, _device: int) -> None:
        raise os_error(errno.EPERM)

    def mkdir(self, fuse_path: str, mode: int) -> None:
        remote, path = self._locate(fuse_path)
        remote.change("mkdir", path, mode & 0o777)
        remote.entry_changed(path, +1)
        if remote.stat(path).mode & 0o777 != mode & 0o777:  # Servers add rights or mask them.
            with suppress(PermissionError):
                self.chmod(fuse_path, mode)

    def rmdir(self, fuse_path: str) -> None:
        remote, path = self._locate(fuse_path)
        remote.change("rmdir", path)
        remote.forget(path)
        remote.entry_changed(path, -1)

    def unlink(self, fuse_path: str) -> None:
        if _hidden_name(fuse_path):
            self._hidden.pop(_hidden_name(fuse_path), None)
        else:
            remote, path = self._locate(fuse_path)
            remote.change("unlink", path)
            remote.forget(path)
            remote.entry_changed(path)
            for file in self._open_at(remote, path):
                file.unlinked = True

    def symlink(self, fuse_path: str, target: str) -> None:
        remote, path = self._locate(fuse_path)
        remote.change("symlink", _from_fuse(target), path)
        remote.entry_changed(path)

    def link(self, new: str, old: str) -> None:
        remote, old_path, _ = self._relate("link", old, new)
        self._renew_open_files(remote, remote.stat(old_path))

    def rename(self, old: str, new: str) -> None:
        if _hidden_name(new):
            # The server keeps an open file alive by itself, so the name can really go, and block no `rmdir`.
            files = self._open_at(*self._locate(old))
            self.unlink(old)
            self._hidden[_hidden_name(new)] = files[0] if files else None
            return
        remote, old_path, new_path = self._relate("rename", old, new)
        remote.entry_changed(old_path)
        for file in self._open_at(remote, old_path):
            file.moved(new_path + file.path[len(old_path) :])

    def _relate(self, verb: str, old: str, new: str) -> tuple[Remote, str, str]:
        (remote, old_path), (other, new_path) = self._locate(old), self._locate(new)
        if remote is not other:
            raise os_error(errno.EXDEV)
        remote.change(verb, old_path, new_path)
        remote.forget_tree(old_path)
        if remote.remembered(new_path):
            remote.forget(new_path)
        remote.entry_changed(new_path)
        return remote, old_path, new_path


def _hidden_name(fuse_path: str | None) -> str:
    """The name that libfuse gave a removed file that is still open; empty for any other path."""
    name = fuse_path[fuse_path.rfind("/") :] if fuse_path else ""
    return name if name.startswith(_HIDDEN) and len(name) == len(_HIDDEN) + 16 else ""
