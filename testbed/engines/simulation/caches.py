"""Simulated caches. They keep and evict as the agents' caches do."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any

import simpy

from agents.datapath.ranges import merged
from testbed.engines.simulation.network import SimulatedNetwork
from testbed.engines.simulation.tcp import Connection, Steps, Unreachable, shared
from testbed.model import events
from testbed.model.resolved.jobs import Input
from testbed.model.resolved.network import Site


class WorkerCache:
    __slots__ = ("_capacity_bytes", "_extents", "_held_bytes", "changed", "sizes")

    def __init__(self, capacity_bytes: int) -> None:
        self._capacity_bytes, self._held_bytes = capacity_bytes, 0
        self.sizes: OrderedDict[str, int] = OrderedDict()
        self._extents: dict[str, list[tuple[int, int]]] = {}  # Of the files that are held only in part.
        self.changed: dict[str, int] = {}

    def hit_bytes(self, read: Input) -> int:
        if read.file not in self.sizes:
            return 0
        self.sizes.move_to_end(read.file)
        if read.file not in self._extents:
            return read.size_bytes
        end = read.offset + read.size_bytes
        return sum(max(0, min(high, end) - max(low, read.offset)) for low, high in self._extents[read.file])

    def add(self, read: Input) -> None:
        size_bytes, extents = read.size_bytes, None
        if not read.whole:
            extents = merged(self._extents.get(read.file, []), read.offset, read.offset + read.size_bytes)
            size_bytes = sum(high - low for low, high in extents)
        if not 0 < size_bytes <= self._capacity_bytes:
            return
        if extents:
            self._extents[read.file] = extents
        elif self._extents:
            self._extents.pop(read.file, None)
        self._held_bytes += size_bytes - self.sizes.get(read.file, 0)
        self.sizes[read.file] = self.changed[read.file] = size_bytes
        while self._held_bytes > self._capacity_bytes:
            victim, victim_bytes = self.sizes.popitem(last=False)
            self._extents.pop(victim, None)
            self._held_bytes -= victim_bytes
            self.changed[victim] = 0


class SiteCache:
    """Its work goes on in processes of its own, so that a job's end does not stop what others wait for."""

    def __init__(self, site: Site, network: SimulatedNetwork, tell: Callable[[events.Event], None]) -> None:
        self._site, self._network, self._env, self._tell = site, network, network.env, tell
        self.sizes: OrderedDict[str, int] = OrderedDict()
        self._held_bytes = 0
        self._lookups: dict[str, simpy.Process] = {}
        self._fetches: dict[str, simpy.Process] = {}
        self._idle: dict[Site, list[Connection]] = defaultdict(list)

    def wipe(self) -> None:
        """Its host is killed. Those who wait for it are told."""
        for process in (*self._lookups.values(), *self._fetches.values()):
            if process.is_alive:
                process.interrupt()
        self.sizes.clear()
        self._lookups, self._held_bytes = {}, 0
        self._idle.clear()

    def look_up(self, origin: Site, path: str) -> Steps:
        if path not in self._lookups or (self._lookups[path].triggered and not self._lookups[path].ok):
            self._lookups[path] = shared(self._env, self._ask(origin))
        if not self._lookups[path].processed:
            yield self._lookups[path]

    def fetch(self, origin: Site, file: str, size_bytes: int) -> Generator[simpy.Event, Any, events.Transfer | None]:
        """Returns the transfer if it was this request that fetched the file."""
        if file in self.sizes:
            self.sizes.move_to_end(file)
            return None
        if file in self._fetches:
            yield self._fetches[file]
            return None
        self._fetches[file] = shared(self._env, self._download(origin, file, size_bytes))
        transfer: events.Transfer = yield self._fetches[file]
        return transfer

    def _ask(self, origin: Site) -> Steps:
        with self._connection_to(origin) as (connection, is_new):
            yield from connection.round_trips(1 + is_new)

    def _download(self, origin: Site, file: str, size_bytes: int) -> Generator[simpy.Event, Any, events.Transfer]:
        began_s, site = self._env.now, self._site
        try:
            with self._connection_to(origin) as (connection, is_new):
                yield from connection.round_trips(is_new)
                yield from connection.read(size_bytes)
        finally:
            del self._fetches[file]
        self.sizes[file] = size_bytes
        self._held_bytes += size_bytes
        self._tell(events.SiteCacheChanged(self._env.now, site.name, file, size_bytes))
        while self._held_bytes > site.site_cache_bytes:
            victim, victim_bytes = self.sizes.popitem(last=False)
            self._held_bytes -= victim_bytes
            self._tell(events.SiteCacheChanged(self._env.now, site.name, victim, 0))
        return events.Transfer(file, origin.name, site.name, size_bytes, began_s, self._env.now)

    @contextmanager
    def _connection_to(self, origin: Site) -> Iterator[tuple[Connection, bool]]:
        idle = self._idle[origin]
        is_new = not idle
        connection = Connection(self._network, self._network.path(origin, self._site)) if is_new else idle.pop()
        try:
            yield connection, is_new
        except simpy.Interrupt:
            raise Unreachable(self._site.name, self._env.now) from None
        idle.append(connection)
