"""Quotas and allocations. Only their sizes are stored: use is counted from the disk, so a crash cannot skew it."""

import errno
import os
import secrets
import stat
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from agents.appliance.store.tree import ALLOCATION_FILE, PART_PREFIX, Place, is_own, path_of, read_own
from agents.protocols.chirp.wire import os_error


@dataclass(eq=False)
class Allocation:
    """The space for the files under a directory, in bytes of file size. Without a size, nothing is counted."""

    size_bytes: int | None
    used_bytes: int = 0

    def require(self, extra_bytes: int, credit_bytes: int = 0) -> None:
        if self.size_bytes is not None and extra_bytes > max(0, self.size_bytes + credit_bytes - self.used_bytes):
            raise os_error(errno.ENOSPC)


def identity(found: os.stat_result) -> tuple[int, int]:
    return found.st_dev, found.st_ino


class Space:
    """The allocations of one store, and the count of what each holds.

    `lock` must be held from before a size or a name changes until the allocation shows the change.
    """

    def __init__(self, root: str, quota_bytes: int | None) -> None:
        self.lock = threading.RLock()
        self._own_parts = PART_PREFIX + secrets.token_hex(8)
        self._open: Counter[tuple[int, int]] = Counter()
        self._nested: dict[tuple[int, int], Allocation] = {}
        self._root = Allocation(quota_bytes, 0 if quota_bytes is None else self._count(root))

    def allocation_at(self, place: Place) -> tuple[Allocation, str]:
        """Return the innermost allocation that holds the place's open directory, and that allocation's path."""
        if not place.managed:
            return self._root, "/"
        for depth in range(len(place.directories) - 1, 0, -1):
            directory = place.directories[depth]
            if (size_bytes := size_of_allocation(directory)) is not None:
                with self.lock:
                    key = identity(os.fstat(directory))
                    if key not in self._nested:
                        self._nested[key] = Allocation(size_bytes, self._count(path_of(directory)))
                    return self._nested[key], "/".join(place.path.split("/")[: depth + 1])
        return self._root, "/"

    def part_name(self) -> str:
        """Return a hidden name for an upload to have until it is whole."""
        return self._own_parts + secrets.token_hex(8)

    def sweep(self, directory: int, name: str) -> None:
        """Remove the entry if it is an upload that an earlier server left unfinished."""
        if name.startswith(PART_PREFIX) and is_own(name) and not name.startswith(self._own_parts):
            with suppress(OSError):
                os.unlink(name, dir_fd=directory)

    def opened(self, found: os.stat_result) -> None:
        self._open[identity(found)] += 1

    def closed(self, found: os.stat_result, allocation: Allocation) -> None:
        self._open[identity(found)] -= 1
        if not self._open[identity(found)]:
            del self._open[identity(found)]
            if not found.st_nlink:
                allocation.used_bytes -= found.st_size

    def unlinked(self, found: os.stat_result | None, allocation: Allocation) -> None:
        """Free the space of a file that had the attributes `found`. An open file keeps its space until it closes."""
        if found and stat.S_ISREG(found.st_mode) and found.st_nlink == 1 and identity(found) not in self._open:
            allocation.used_bytes -= found.st_size

    def directory_removed(self, found: os.stat_result, size_bytes: int | None, enclosing: Allocation) -> None:
        self._nested.pop(identity(found), None)
        enclosing.used_bytes -= size_bytes or 0

    def _count(self, top: str) -> int:
        sizes = {}
        for path, directories, names, fd in os.fwalk(f"{top}/."):
            if path != f"{top}/." and (size_bytes := size_of_allocation(fd)) is not None:
                sizes[identity(os.fstat(fd))] = size_bytes
                directories.clear()
                continue
            for name in names:
                self.sweep(fd, name)
                with suppress(FileNotFoundError):
                    if not is_own(name) and stat.S_ISREG((found := os.lstat(name, dir_fd=fd)).st_mode):
                        sizes[identity(found)] = found.st_size
        return sum(sizes.values())


def size_of_allocation(directory: int) -> int | None:
    text = read_own(directory, ALLOCATION_FILE)
    return int(text.split()[0]) if text else None
