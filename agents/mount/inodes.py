"""The files and folders that the kernel knows under /chirp: their names, and their latest attributes."""

import errno
import itertools
import stat
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import NamedTuple

from agents.mount.fuse.messages import ROOT_NODE
from agents.mount.open_file import OpenFile
from agents.protocols.chirp.wire import Stat, os_error

# A number that orders the events of one mount: a reply that was asked for before a change may not show the change.
tick = itertools.count(1).__next__


class Inode:
    """One file, folder or link as the kernel knows it, whatever its names. All its open files share its attributes.

    `job` is None for a file that may change: all jobs share one inode for it, and so its pages and its size. A file
    that never changes is known by its path alone, so that any replica may serve it. Then `job` is the leader of the
    one job that uses the inode, or 0 if all jobs do.
    """

    def __init__(self, node: int, host: str, found: Stat, job: int | None) -> None:
        self.node, self.host, self.stat, self.job = node, host, found, job
        # Each name is a folder and a name in it. The last one was used most recently.
        self.names: list[tuple[Inode, str]] = []
        # How many times the kernel has been given this inode, less those that it has forgotten.
        self.lookups = 0
        # This is replaced, never changed in place, so it can be read without a lock.
        self.open_files: tuple[OpenFile, ...] = ()
        # The attributes that the server was asked for after the last write, and the tick at which it was asked.
        self.awaited: tuple[Future[Stat], int] | None = None
        self.confirmed_s = time.monotonic()
        # When this worker last changed the file, and when it last threw away what it had read of the file.
        self.changed_tick = self.dropped_tick = 0
        # An answer that was asked for before this tick may be older than `stat`.
        self._current_tick = 0
        self._doubt_tick: int | None = None
        self._updating = threading.Lock()

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.stat.mode)

    @property
    def doubtful(self) -> bool:
        """Whether another client may have changed the open file, so that the server must be asked before its use."""
        return self._doubt_tick is not None

    def doubt(self) -> None:
        with self._updating:
            self._doubt_tick = tick()

    def may_have(self, found: Stat) -> bool:
        """Return whether these may be this file's attributes. The replicas of a file have different inode numbers."""
        same_type = stat.S_IFMT(self.stat.mode) == stat.S_IFMT(found.mode)
        return same_type and (self.job is not None or self.stat.identity == found.identity)

    def looked_up(self, found: Stat, asked_tick: int) -> None:
        """Take in what a lookup gave. That may have been remembered, so it only casts doubt on an open file."""
        with self._updating:
            if asked_tick < self.changed_tick:
                return
            if not self.open_files or self.job is not None:
                self.stat = found
            elif _without_atime(found) != _without_atime(self.stat):
                self._doubt_tick = tick()

    def answered(self, found: Stat, asked_tick: int, *, with_lock: bool = False) -> bool:
        """Take in attributes that came straight from the server. Returns whether the file's bytes may have changed.

        Attributes that came `with_lock` show all that was done before the lock was given, and not only before it was
        asked for. No answer that is still in flight may replace them.
        """
        with self._updating:
            changed = _version(found) != _version(self.stat)
            if asked_tick > max(self._current_tick, self.changed_tick):
                self.stat, self.confirmed_s = found, time.monotonic()
                if self._doubt_tick is not None and asked_tick > self._doubt_tick:
                    self._doubt_tick = None
            elif with_lock or asked_tick < self._current_tick:
                if changed:  # There is no telling which of the two is newer.
                    self._doubt_tick = tick()
            elif found.size > self.stat.size:  # The answer may lack our latest write, so it can only add to the size.
                self.stat = self.stat._replace(size=found.size, blocks=found.blocks)
            self._current_tick = tick() if with_lock else max(self._current_tick, asked_tick)
            self._spread(bytes_changed=changed)
            return changed

    def attributes_set(self, found: Stat, asked_tick: int, *, resized: bool) -> None:
        """Take in the attributes that a change by this worker left."""
        with self._updating:
            if asked_tick < self.changed_tick and self.open_files:
                self._doubt_tick = tick()  # Only the server knows which of the two changes came last.
            bytes_changed = resized or found.size != self.stat.size
            self.stat, self.changed_tick = found, tick()
            if resized:
                self._current_tick = self.changed_tick
            self._spread(bytes_changed=bytes_changed)

    def written(self, end: int) -> None:
        """Note a write that ended at this offset. The time is this machine's until the server's is known."""
        with self._updating:
            size = max(self.stat.size, end)
            self.stat = self.stat.modified_at(time.time_ns())._replace(size=size, blocks=-(-size // 512))
            self.changed_tick, self.confirmed_s = tick(), time.monotonic()
            self._spread(bytes_changed=True)

    def links_changed(self, by: int) -> None:
        with self._updating:
            nlink = 0 if self.is_folder else max(0, self.stat.nlink + by)
            self.stat, self.changed_tick = self.stat._replace(nlink=nlink), tick()

    def _spread(self, *, bytes_changed: bool) -> None:
        for file in self.open_files:
            file.attributes_changed(self.stat, bytes_changed=bytes_changed)


def _without_atime(found: Stat) -> Stat:
    return found._replace(atime=0, atime_nsec=0)


def _version(found: Stat) -> tuple[int, int, int]:
    return found.size, found.mtime, found.mtime_nsec


class Lookup(NamedTuple):
    """A name in a folder, and the inode that it led to."""

    folder: Inode
    name: str
    inode: Inode


class Inodes:
    """The table of a mount's inodes, by node number, by name, and by the file that each stands for."""

    def __init__(self, top: Stat) -> None:
        self._root = Inode(ROOT_NODE, "", top, 0)
        self._by_node = {ROOT_NODE: self._root}
        # A name has several inodes only if jobs have their own.
        self._by_name: dict[tuple[Inode, str], list[Inode]] = {}
        self._by_file: dict[tuple[str, int, int], Inode] = {}
        self._nodes = itertools.count(ROOT_NODE + 1)
        self._lock = threading.RLock()

    def __getitem__(self, node: int) -> Inode:
        return self._by_node[node]

    def path_of(self, inode: Inode) -> str | None:
        """Return the inode's path under the mount, which is empty for the top, or None if it has no name left."""
        with self._lock:
            if inode is self._root:
                return ""
            for folder, name in reversed(inode.names):
                if (above := self.path_of(folder)) is not None:
                    return f"{above}/{name}"
            return None

    def last_name(self, inode: Inode) -> Lookup:
        """Return the name by which the inode was used most recently, or raise ENOENT."""
        with self._lock:
            if not inode.names:
                raise os_error(errno.ENOENT)
            return Lookup(*inode.names[-1], inode)

    def names_folder(self, folder: Inode, name: str) -> bool:
        with self._lock:
            return any(inode.is_folder for inode in self._by_name.get((folder, name), ()))

    def found(self, folder: Inode, name: str, host: str, found: Stat, job: int | None, asked_tick: int) -> Inode:
        """Return the inode of the file that was found under a name, and count one lookup of it."""
        with self._lock:
            inode = self._known(folder, name, host, found, job, asked_tick)
            if inode is None:
                inode = Inode(next(self._nodes), host, found, job)
                self._by_node[inode.node] = inode
                if job is None and not inode.is_folder:
                    self._by_file[host, *found.identity] = inode
            inode.lookups += 1
            if asked_tick > inode.changed_tick or not inode.names:
                self._give_name(inode, folder, name, only=found.nlink <= 1)
            return inode

    def _known(
        self, folder: Inode, name: str, host: str, found: Stat, job: int | None, asked_tick: int
    ) -> Inode | None:
        # A folder goes by its name too. Its number may be reused, and would then lead a process into another folder.
        if job is not None or stat.S_ISDIR(found.mode):
            named = self._by_name.get((folder, name), ())
            return next((inode for inode in named if inode.job == job and inode.may_have(found)), None)
        inode = self._by_file.get((host, *found.identity))
        if inode is None or not inode.may_have(found):
            return None
        was_removed = inode.stat.nlink == 0 and asked_tick > inode.changed_tick and found.nlink > 0
        return None if was_removed else inode

    def _give_name(self, inode: Inode, folder: Inode, name: str, *, only: bool) -> None:
        if inode.names == [(folder, name)]:
            return
        for other in list(self._by_name.get((folder, name), ())):
            if other is inode or not other.may_have(inode.stat):
                self._take_name(other, folder, name)
        if only:
            for old in list(inode.names):
                self._take_name(inode, *old)
        inode.names.append((folder, name))
        self._by_name.setdefault((folder, name), []).append(inode)
        self._tell_open_files(inode)

    def _take_name(self, inode: Inode, folder: Inode, name: str) -> None:
        inode.names.remove((folder, name))
        self._by_name[folder, name].remove(inode)
        if not self._by_name[folder, name]:
            del self._by_name[folder, name]
        self._tell_open_files(inode)

    def _tell_open_files(self, inode: Inode) -> None:
        for file in inode.open_files:
            file.moved(self.path_of(inode))

    def gone(self, folder: Inode, name: str) -> list[Inode]:
        """Note that a name no longer exists, and return the inodes that had it."""
        with self._lock:
            inodes = list(self._by_name.get((folder, name), ()))
            for inode in inodes:
                self._take_name(inode, folder, name)
            return inodes

    def removed(self, folder: Inode, name: str) -> None:
        """Note that this worker has removed a name."""
        for inode in self.gone(folder, name):
            inode.links_changed(-1)

    def renamed(self, folder: Inode, name: str, new_folder: Inode, new_name: str) -> None:
        with self._lock:
            self.removed(new_folder, new_name)
            moved = self.gone(folder, name)
            for inode in moved:
                inode.changed_tick = tick()
                self._give_name(inode, new_folder, new_name, only=False)
            if any(inode.is_folder for inode in moved):
                for inode in self._by_node.values():
                    self._tell_open_files(inode)

    def count_lookup(self, inode: Inode) -> None:
        with self._lock:
            inode.lookups += 1

    def forget(self, inode: Inode, lookups: int) -> None:
        with self._lock:
            inode.lookups -= lookups
            self._drop_if_unused(inode)

    def attach(self, inode: Inode, file: OpenFile) -> None:
        with self._lock:
            inode.open_files = (*inode.open_files, file)
            # A rename may have overtaken the open.
            file.moved(self.path_of(inode))

    def detach(self, inode: Inode, file: OpenFile) -> None:
        with self._lock:
            inode.open_files = tuple(other for other in inode.open_files if other is not file)
            self._drop_if_unused(inode)

    def _drop_if_unused(self, inode: Inode) -> None:
        if inode.lookups > 0 or inode.open_files or inode is self._root:
            return
        self._by_node.pop(inode.node, None)
        for name in list(inode.names):
            self._take_name(inode, *name)
        if self._by_file.get((inode.host, *inode.stat.identity)) is inode:
            del self._by_file[inode.host, *inode.stat.identity]


class PathGuard:
    """The lock that keeps the paths of one server still while requests use them.

    Renaming a folder changes every path below it, so it waits for the requests in flight and holds new ones back.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._users = 0
        self._renaming = False

    def __enter__(self) -> None:
        with self._changed:
            while self._renaming:
                self._changed.wait()
            self._users += 1

    def __exit__(self, *_exception: object) -> None:
        with self._changed:
            self._users -= 1
            if self._renaming:
                self._changed.notify_all()

    @contextmanager
    def renaming_folder(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._renaming)
            self._renaming = True
            self._changed.wait_for(lambda: not self._users)
        try:
            yield
        finally:
            with self._changed:
                self._renaming = False
                self._changed.notify_all()
