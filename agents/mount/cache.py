"""A worker's own cache: the parts that were read of files that never change, evicted by whole file."""

import itertools
import os
import threading
from collections import OrderedDict
from dataclasses import dataclass, field

from agents.datapath.ranges import merged
from agents.protocols.chirp.wire import Stat


@dataclass
class _Entry:
    stat: Stat
    backing: str
    extents: list[tuple[int, int]] = field(default_factory=list)

    @property
    def held_bytes(self) -> int:
        return sum(end - start for start, end in self.extents)

    def covers(self, start: int, end: int) -> bool:
        return start >= end or any(low <= start and end <= high for low, high in self.extents)


class WorkerCache:
    """Least recently used first out. Files are known by name alone, so any site's copy is a hit."""

    def __init__(self, folder: str, capacity_bytes: int) -> None:
        self.capacity_bytes = capacity_bytes
        self._folder = folder
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._held_bytes = 0
        self._changed: dict[str, None] = {}
        self._serial = itertools.count()
        self._lock = threading.Lock()

    def stat(self, file: str) -> Stat | None:
        entry = self._entries.get(file)
        return entry.stat if entry else None

    def read(self, file: str, offset: int, size: int) -> bytes | None:
        """The bytes if all of them are here, else None."""
        with self._lock:
            entry = self._entries.get(file)
            if entry is None or not entry.covers(offset, min(offset + size, entry.stat.size)):
                return None
            self._entries.move_to_end(file)
            with open(entry.backing, "rb", buffering=0) as backing:
                return os.pread(backing.fileno(), size, offset)

    def add(self, file: str, stat: Stat, offset: int, data: bytes) -> None:
        with self._lock:
            entry = self._entries.get(file) or _Entry(stat, f"{self._folder}/{next(self._serial)}")
            grown = _Entry(stat, entry.backing, merged(entry.extents, offset, offset + len(data)))
            if not data or grown.held_bytes > self.capacity_bytes:
                return
            with open(os.open(entry.backing, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as backing:
                backing.seek(offset)
                backing.write(data)
            self._held_bytes += grown.held_bytes - entry.held_bytes
            self._entries[file] = grown
            self._entries.move_to_end(file)
            self._changed[file] = None
            while self._held_bytes > self.capacity_bytes:
                name, victim = self._entries.popitem(last=False)
                self._held_bytes -= victim.held_bytes
                self._changed[name] = None
                os.unlink(victim.backing)

    def held(self) -> dict[str, int]:
        with self._lock:
            return {file: entry.held_bytes for file, entry in self._entries.items()}

    def take_changes(self) -> dict[str, int]:
        """The bytes now held of each file that changed since the last call; 0 for one evicted."""
        with self._lock:
            changed, self._changed = self._changed, {}
            return {file: self._entries[file].held_bytes if file in self._entries else 0 for file in changed}
