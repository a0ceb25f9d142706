"""What the cache-aware schemes of Opitz and Koenig share: messages, and directories that learn of caches late."""

import hashlib
from abc import abstractmethod
from collections import deque

from testbed.model.events import CacheChanged, Event
from testbed.model.units import parse_duration
from testbed.plugins.grid import Grid, Worker
from testbed.plugins.placement import Allocator, Policy

HEADER_BYTES = 50
# A load figure, or the id of a worker.
VALUE_BYTES = 4
ITEM_ID_BYTES = 100


def charge_load_server(policy: Policy) -> None:
    """Charge one job's three messages: the load server's answer, and the worker's reports of turning busy and idle."""
    policy.charge_message(HEADER_BYTES + VALUE_BYTES, count=3)


def hashed(text: str) -> int:
    """Return a hash of 128 bits that is the same in every process."""
    return int.from_bytes(hashlib.blake2b(text.encode(errors="surrogateescape"), digest_size=16).digest())


class DirectoryAllocator(Allocator):
    """The base of allocators that keep a directory of the workers' caches.

    A change to a cache reaches the directory after `delay`. Until then the directory's answers are stale.
    """

    def __init__(self, delay: str) -> None:
        self._delay_s = parse_duration(delay)
        self._on_the_way: deque[CacheChanged] = deque()

    def start(self, grid: Grid) -> None:
        self._by_name = {worker.name: worker for worker in grid.workers}

    def observe(self, event: Event) -> None:
        if isinstance(event, CacheChanged):
            self._on_the_way.append(event)

    def catch_up(self, now: float) -> None:
        """Register the changes to caches that have reached the directory by now."""
        while self._on_the_way and self._on_the_way[0].t + self._delay_s <= now:
            change = self._on_the_way.popleft()
            self.register(self._by_name[change.worker], change.file, change.held_bytes)

    @abstractmethod
    def register(self, worker: Worker, file: str, held_bytes: int) -> None:
        """Record in the directory how many bytes of a file a worker's cache holds."""
