"""The locks that clients hold on a store's files, by the rules of `flock` and `fcntl` on Linux. No I/O."""

import errno
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from agents.protocols.chirp.locks import Lock, LockKind, LockMode
from agents.protocols.chirp.wire import os_error

_LOCKS_PER_FILE_LIMIT = 10_000


class Descriptor(NamedTuple):
    """An open file through which locks are taken: its connection, its number there, and its device and inode."""

    client: object
    number: int
    file: tuple[int, int]


class _Claim(NamedTuple):
    """A lock that is held or awaited, with the descriptor that it was asked for through."""

    lock: Lock
    descriptor: Descriptor

    @property
    def holder(self) -> tuple[object, int, bool]:
        return self.descriptor.client, self.lock.owner, self.lock.kind is LockKind.FLOCK

    def conflicts_with(self, held: "_Claim") -> bool:
        ours, theirs = self.lock, held.lock
        if ours.kind is LockKind.MEMORY and held.descriptor.client is not self.descriptor.client:
            return True
        if self.holder == held.holder or (ours.kind is LockKind.FLOCK) != (theirs.kind is LockKind.FLOCK):
            return False
        overlaps = ours.first <= theirs.last and theirs.first <= ours.last
        return overlaps and LockMode.EXCLUSIVE in (ours.mode, theirs.mode)


@dataclass
class _LockedFile:
    """The state of one file that has been locked through a descriptor that is still open."""

    held: list[_Claim] = field(default_factory=list)
    # For each such descriptor, whether another client has given up a lock since this descriptor last took one.
    outdated: dict[Descriptor, bool] = field(default_factory=dict)

    def note_release(self, client: object) -> None:
        for descriptor in self.outdated:
            if descriptor.client is not client:
                self.outdated[descriptor] = True


class LockTable:
    """All the locks of one store. They are kept in memory, and each lasts no longer than its descriptor."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._files: dict[tuple[int, int], _LockedFile] = {}
        # What each holder that is waiting asked for last. This is kept only to find deadlocks.
        self._awaited: dict[tuple[object, int, bool], _Claim] = {}

    def acquire(self, descriptor: Descriptor, lock: Lock, *, will_retry: bool) -> bool:
        """Take a lock, or raise EAGAIN. Raise EDEADLK instead if the caller `will_retry` and could never succeed.

        Returns whether another client may have held a lock on the file since the descriptor last took one.
        """
        claim = _Claim(lock, descriptor)
        with self._mutex:
            self._awaited.pop(claim.holder, None)
            file = self._files.setdefault(descriptor.file, _LockedFile())
            file.outdated.setdefault(descriptor, True)
            if any(self._blockers(claim)):
                if lock.kind is LockKind.FLOCK:
                    # Linux drops a flock before it converts it, so two holders who both convert do not deadlock.
                    self._replace(file, _Claim(lock._replace(mode=LockMode.UNLOCKED), descriptor))
                elif will_retry:
                    if self._would_deadlock(claim):
                        raise os_error(errno.EDEADLK)
                    self._awaited[claim.holder] = claim
                raise os_error(errno.EAGAIN)
            self._replace(file, claim)
            outdated, file.outdated[descriptor] = file.outdated[descriptor], False
            return outdated

    def release(self, descriptor: Descriptor, lock: Lock) -> bool:
        """Unlock a range. Returns whether its owner still holds any other range of the file."""
        claim = _Claim(lock, descriptor)
        with self._mutex:
            if (file := self._files.get(descriptor.file)) is None:
                return False
            self._replace(file, claim)
            return any(held.holder == claim.holder for held in file.held)

    def conflict(self, descriptor: Descriptor, lock: Lock) -> Lock | None:
        """Return a lock that stands in the way of this one. Asking also says that the owner no longer waits."""
        claim = _Claim(lock, descriptor)
        with self._mutex:
            self._awaited.pop(claim.holder, None)
            blocker = next(self._blockers(claim), None)
        if blocker is None:
            return None
        if blocker.descriptor.client is descriptor.client:
            return blocker.lock
        # A process id means nothing on another machine.
        if lock.kind is LockKind.MEMORY:
            return lock._replace(mode=LockMode.EXCLUSIVE, owner=0, pid=0)
        return blocker.lock._replace(owner=0, pid=0)

    def holds_any(self, descriptor: Descriptor) -> bool:
        with self._mutex:
            file = self._files.get(descriptor.file)
            return file is not None and any(held.descriptor == descriptor for held in file.held)

    def closed(self, descriptor: Descriptor) -> None:
        """Release the locks that were taken through a descriptor."""
        with self._mutex:
            self._awaited = {holder: each for holder, each in self._awaited.items() if each.descriptor != descriptor}
            if (file := self._files.get(descriptor.file)) is None:
                return
            kept = [held for held in file.held if held.descriptor != descriptor]
            if len(kept) < len(file.held):
                file.held = kept
                file.note_release(descriptor.client)
            file.outdated.pop(descriptor, None)
            if not (file.outdated or file.held):
                del self._files[descriptor.file]

    def _blockers(self, claim: _Claim) -> Iterator[_Claim]:
        if file := self._files.get(claim.descriptor.file):
            yield from filter(claim.conflicts_with, file.held)

    def _would_deadlock(self, claim: _Claim) -> bool:
        seen, waiting = set(), [claim]
        while waiting:
            for blocker in self._blockers(waiting.pop()):
                if blocker.holder == claim.holder:
                    return True
                if blocker.holder in self._awaited and blocker.holder not in seen:
                    seen.add(blocker.holder)
                    waiting.append(self._awaited[blocker.holder])
        return False

    def _replace(self, file: _LockedFile, claim: _Claim) -> None:
        """Give a range its new mode, splitting or joining the holder's other ranges."""
        new, kept, released = claim.lock, [], False
        for held in file.held:
            old = held.lock
            if held.holder != claim.holder:
                kept.append(held)
            elif old.mode is new.mode and old.first <= new.last + 1 and new.first <= old.last + 1:
                new = new._replace(first=min(old.first, new.first), last=max(old.last, new.last))
            elif old.first <= new.last and new.first <= old.last:
                released = True
                if old.first < new.first:
                    kept.append(held._replace(lock=old._replace(last=new.first - 1)))
                if new.last < old.last:
                    kept.append(held._replace(lock=old._replace(first=new.last + 1)))
            else:
                kept.append(held)
        if new.mode is not LockMode.UNLOCKED:
            kept.append(claim._replace(lock=new))
        if len(kept) > _LOCKS_PER_FILE_LIMIT:
            raise os_error(errno.ENOLCK)
        file.held = kept
        if released:
            file.note_release(claim.descriptor.client)
