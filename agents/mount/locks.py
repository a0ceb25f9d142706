"""File locks under /chirp. The server keeps them; the mount makes what a lock guards fresh, and notices a lost lock."""

import errno
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from agents.mount.files import Files, Handle, session_of
from agents.mount.fuse.device import Device
from agents.mount.hosts import Hosts
from agents.mount.inodes import Inode, tick
from agents.mount.names import Call
from agents.protocols.chirp.locks import LAST_BYTE, Lock, LockKind, LockMode
from agents.protocols.chirp.wire import os_error

# SQLite in WAL mode keeps an index in a file with this ending, and reads it through a mapping without any lock.
_SHARED_MEMORY_SUFFIX = "-shm"


class _Holder(NamedTuple):
    """An owner of locks on one file: a process, or an open file for `flock` and for locks of open file descriptions."""

    inode: Inode
    owner: int
    kind: LockKind


class _Holding(NamedTuple):
    """How a holder came by its locks, and a function that says whether the server may have dropped them."""

    handles: frozenset[Handle]
    session: int
    is_lost: Callable[[], bool]


class Locks:
    """The locks that the programs of one mount hold.

    A lock often guards other files than the one that it is on. So taking a lock refreshes, and releasing it writes
    out, every file that the holder's session has open.
    """

    def __init__(self, files: Files, hosts: Hosts, device: Device) -> None:
        self._files, self._hosts, self._device = files, hosts, device
        self._held: dict[_Holder, _Holding] = {}
        self._changed = threading.Condition()
        # How many times a lock has been released here, and how many holders of each file are being closed.
        self._releases = 0
        self._closing: Counter[Inode] = Counter()

    # Taking

    def take(self, call: Call, handle: Handle, lock: Lock, *, will_retry: bool) -> None:
        """Take a lock, or raise BlockingIOError if another holder is in the way."""
        _, inode, file = handle
        if inode.job is not None:
            # Any replica or cache may serve this file, so no server could keep its lock. Nobody writes to it, so a
            # shared lock is safe for as long as nobody can have an exclusive one.
            if lock.mode is LockMode.EXCLUSIVE:
                raise os_error(errno.ENOLCK)
            return
        lock, session = _for_file(handle, lock), session_of(call)
        holder = _Holder(inode, lock.owner, lock.kind)
        if (holding := self._held.get(holder)) and holding.is_lost():
            raise os_error(errno.EIO)
        while True:
            releases, asked_tick = self._releases, tick()
            try:
                taken = file.use(lambda opened: opened.lock(lock, will_retry=will_retry))
                break
            except BlockingIOError:
                if lock.kind is LockKind.FLOCK:  # A conversion that fails has given up the old lock.
                    self._held.pop(holder, None)
                if not self._closed_since(releases, inode):
                    raise
        with self._changed:
            holding = self._held.get(holder, _Holding(frozenset(), session, taken.is_lost))
            self._held[holder] = holding._replace(handles=holding.handles | {handle})
        changed = inode.answered(taken.granted.stat, asked_tick, with_lock=True)
        if taken.granted.follows_other_client:
            self._hosts.forget_attributes()
            for other in {each.inode for each in self._open_in(session)} - {inode}:
                other.doubt()
                self._drop_cached_bytes(other)
        if taken.granted.follows_other_client or (changed and lock.kind is not LockKind.MEMORY):
            self._drop_cached_bytes(inode)

    def conflict(self, handle: Handle, lock: Lock) -> Lock | None:
        """Return a lock that is in the way of this one, if any."""
        if handle.inode.job is not None:
            return None
        while True:
            releases = self._releases
            found = handle.file.use(lambda opened: opened.conflicting_lock(_for_file(handle, lock)))
            if found is None or not self._closed_since(releases, handle.inode):
                return found

    def _closed_since(self, releases: int, inode: Inode) -> bool:
        """Return whether a refusal may be out of date. `close` returns before the kernel tells us of the last close."""
        with self._changed:
            self._changed.wait_for(lambda: not self._closing[inode])
            return self._releases != releases

    def wait_for_release(self, longest_s: float) -> None:
        with self._changed:
            self._changed.wait(longest_s)

    def _open_in(self, session: int) -> list[Handle]:
        handles = list(self._files.handles.values())
        return [handle for handle in handles if handle.file.session == session and handle.inode.job is None]

    def _drop_cached_bytes(self, inode: Inode) -> None:
        inode.dropped_tick = tick()
        readers = [file for file in inode.open_files if file.readable]
        for file in readers:
            file.drop_read_ahead()
        if readers:
            self._device.drop_pages(inode.node)

    # Releasing

    def release(self, handle: Handle, lock: Lock) -> None:
        lock = _for_file(handle, lock)
        holder = _Holder(handle.inode, lock.owner, lock.kind)
        if (holding := self._held.get(holder)) is None:
            return
        holds_more = False
        try:
            if not holding.is_lost():
                if lock.kind is not LockKind.MEMORY:
                    self._write_out(holding.session, handle)
                holds_more = handle.file.use(lambda opened: opened.unlock(lock))
            elif (lock.first, lock.last) != (0, LAST_BYTE):
                holds_more = True  # The program may believe that it holds the rest.
        except OSError:
            holds_more = True
            raise
        finally:
            with self._changed:
                if not holds_more:
                    self._held.pop(holder, None)
                self._changed.notify_all()

    def release_at_close(self, handle: Handle, owner: int) -> None:
        """Release a process's locks on ranges of a file, as closing any descriptor of the file does."""
        if self._held:
            self.release(handle, Lock(LockKind.RANGE, LockMode.UNLOCKED, 0, LAST_BYTE, owner, 0))

    @contextmanager
    def last_close(self, handle: Handle) -> Iterator[None]:
        """Surround the last close of an open file, at which the server releases the locks taken through it."""
        with self._changed:
            holders = {holder: holding for holder, holding in self._held.items() if handle in holding.handles}
            if holders:
                self._closing[handle.inode] += 1
        try:
            for session in {holding.session for holding in holders.values() if not holding.is_lost()}:
                self._write_out(session, handle)
            yield
        finally:
            if holders:
                with self._changed:
                    for holder in holders:
                        self._held.pop(holder, None)
                    self._releases += 1
                    self._closing -= Counter([handle.inode])
                    self._changed.notify_all()

    def _write_out(self, session: int, locked: Handle) -> None:
        """Make a session's writes reach their servers before the release of a lock does."""
        for handle in self._open_in(session):
            file = handle.file
            if file.readable and file.writable and not file.path.endswith(_SHARED_MEMORY_SUFFIX):
                self._drop_cached_bytes(handle.inode)  # Only this makes the kernel hand over a mapping's changes.
            if file.remote is not locked.file.remote:  # One server takes our requests in order.
                with suppress(OSError):  # The file's next write, fsync or close reports the failure.
                    self._files.flush(handle)

    # Lost locks

    def refuse_if_lost(self, call: Call, session: Callable[[], int], inode: Inode | None = None) -> None:
        """Raise EIO if the session believes that it holds a lock, on this inode or on any, that has been lost."""
        for holder, holding in list(self._held.items()):
            if holding.is_lost() and inode in (None, holder.inode) and holding.session == session():
                file = next(iter(holding.handles)).file
                call.subject = file.remote, file.path
                raise os_error(errno.EIO)


def _for_file(handle: Handle, lock: Lock) -> Lock:
    if lock.kind is LockKind.RANGE and handle.file.path.endswith(_SHARED_MEMORY_SUFFIX):
        return lock._replace(kind=LockKind.MEMORY)
    return lock
