"""A simulated worker. Its jobs make the requests that a real one's /chirp agent would."""

import itertools
import math
from collections.abc import Generator
from typing import Any

import simpy

from agents.datapath.failover import FailedSites, ReplicaSearch
from testbed.broker.commands import StartAttempt
from testbed.engines.simulation.appliances import Appliances, Tell
from testbed.engines.simulation.caches import SiteCache, WorkerCache
from testbed.engines.simulation.network import SimulatedNetwork
from testbed.engines.simulation.tcp import Connection, Steps, Unreachable
from testbed.model import events
from testbed.model.constants import REMEMBER_ATTRIBUTES_S
from testbed.model.resolved.datasets import OUTPUTS, dataset_of
from testbed.model.resolved.jobs import Input
from testbed.model.resolved.network import Site
from testbed.model.units import format_duration

_KILLED = -9
# Finding that the name is free, creating it, and closing it.
_ROUND_TRIPS_PER_WRITTEN_FILE = 3


class _Gone(Exception):
    """A dataset has been taken from under a job, or cannot be reached."""


class SimulatedWorker:
    def __init__(
        self, name: str, site: Site, network: SimulatedNetwork, appliances: Appliances, tell: Tell, located: bool
    ) -> None:
        self.name, self.site, self.network, self.appliances = name, site, network, appliances
        self.tell, self.located = tell, located
        self.cache = WorkerCache(site.worker_cache_bytes) if site.worker_cache_bytes else None
        self.attempts: dict[str, Attempt] = {}
        self.remembered: dict[tuple[str, str], float] = {}
        self._connections: dict[tuple[str, bool], Connection] = {}
        self._connected: set[str] = set()
        self._kept_folders: set[str] = set()
        self._avoidance: FailedSites | None = None

    @property
    def avoidance(self) -> FailedSites:
        self._avoidance = self._avoidance or FailedSites(self.network.timeout_s)
        return self._avoidance

    def drop_attempts(self) -> None:
        for attempt in self.attempts.values():
            attempt.kill()

    def kill(self) -> None:
        self.drop_attempts()
        self.cache = self.cache and WorkerCache(self.site.worker_cache_bytes)
        self._connections, self._connected, self._kept_folders, self._avoidance = {}, set(), set(), None

    def report_cache(self) -> None:
        for file, held_bytes in list(self.cache.sizes.items()) if self.cache else ():
            self.tell(self.name, events.CacheChanged(self.network.env.now, self.name, file, held_bytes))

    def start(self, order: StartAttempt) -> None:
        self.remembered = {}
        if order.fallbacks:
            self.avoidance.lost = order.fallbacks.lost
        self.attempts[order.spec.job.name] = Attempt(self, order)

    def connection(self, appliance: str, *, upload: bool = False) -> Connection:
        if (appliance, upload) not in self._connections or self.site.cpus > 1:
            other = self.appliances.sites[appliance]
            path = (
                self.network.path(self.site, other, from_worker=self.name)
                if upload
                else self.network.path(other, self.site, to_worker=self.name)
            )
            # Jobs that run side by side are given a connection each, which each must warm up.
            made = self._connections[appliance, upload] = Connection(self.network, path)
            if self.site.cpus == 1 and (reverse := self._connections.get((appliance, not upload))):
                made.reverse, reverse.reverse = reverse, made
        return self._connections[appliance, upload]

    def look_up(self, appliance: str, connection: Connection, path: str, *, cached: bool) -> Steps:
        """Each part of the path that it does not remember. With a cache, it keeps what it learns of folders."""
        parts = list(itertools.accumulate(path.split("/"), "{}/{}".format))
        asked = int(appliance not in self._connected)
        self._connected.add(appliance)
        for part in parts:
            is_kept = cached and part != path
            if is_kept and part in self._kept_folders:
                continue
            if self.remembered.get((appliance, part), -math.inf) <= self.network.env.now:
                self.remembered[appliance, part] = self.network.env.now + REMEMBER_ATTRIBUTES_S
                asked += 1
            if is_kept:
                self._kept_folders.add(part)
        yield from connection.round_trips(asked)


class Attempt:
    __slots__ = (
        "_answer",
        "_cached_bytes",
        "_frozen_s",
        "_missed_bytes",
        "_process",
        "_read_bytes",
        "_worker",
        "order",
        "transfers",
    )

    def __init__(self, worker: SimulatedWorker, order: StartAttempt) -> None:
        self._worker, self.order = worker, order
        self.transfers: list[events.Transfer] = []
        self._read_bytes = self._cached_bytes = self._missed_bytes = 0
        self._frozen_s = 0.0
        self._answer: simpy.Event | None = None
        self._process = worker.network.env.process(self._perform())
        if (timeout_s := order.spec.entry.timeout) is not None:
            reason = f"killed at its timeout of {format_duration(timeout_s)}"
            worker.network.env.timeout(timeout_s).callbacks.append(lambda _timer: self.kill(reason))

    def kill(self, reason: str = "ended by signal 9 (Killed)") -> None:
        if self._process.is_alive:
            self._process.interrupt(reason)

    def answer(self, source: str) -> None:
        if self._answer:
            self._answer.succeed(source)

    def _perform(self) -> Steps:
        worker, order, spec = self._worker, self.order, self.order.spec
        env, job = worker.network.env, spec.job
        marks, reason = [env.now], ""
        ending: type[events.AttemptEnded] = events.JobFinished
        worker.tell(worker.name, events.JobStarted(env.now, job.name, order.attempt, worker.name))
        try:
            for index, read in enumerate(job.inputs):
                source = order.sources[index][0]
                if worker.located:
                    source = yield self._ask(index)
                yield from (self._read_failing_over if order.fallbacks else self._read)(read, source)
            if worker.located and job.inputs:
                self._ask(len(job.inputs))
            marks.append(env.now)
            if order.fallbacks:
                yield from self._compute_unless_frozen(order.compute_s)
            elif order.compute_s:
                yield env.timeout(order.compute_s)
            marks.append(env.now)
            for message in order.sends:
                yield from self._send(*message)
            for name, size_bytes in spec.writes.items():
                yield from (self._write_patiently if order.fallbacks else self._write)(name, size_bytes)
        except simpy.Interrupt as interrupt:
            reason = str(interrupt.cause)
        except _Gone as gone:
            reason, ending = str(gone), events.AttemptAborted
        except Unreachable as silence:
            reason = f"{silence.host} does not answer"
        marks += [env.now] * (4 - len(marks))
        del worker.attempts[job.name]
        if worker.cache and worker.cache.changed:
            changes, worker.cache.changed = worker.cache.changed, {}
            for file, held_bytes in changes.items():
                worker.tell(worker.name, events.CacheChanged(env.now, worker.name, file, held_bytes))
        report = ending(
            *(env.now, job.name, order.attempt, worker.name, reason, _KILLED if reason else 0),
            read_s=marks[1] - marks[0],
            compute_s=marks[2] - marks[1] - self._frozen_s,
            write_s=marks[3] - marks[2],
            bytes_read=self._read_bytes,
            bytes_from_cache=self._cached_bytes,
            transfers=tuple(self.transfers),
            site_miss_bytes=self._missed_bytes,
        )
        if order.spool:
            worker.appliances.spooled[job.name, order.attempt] = [
                each for each in self.transfers if (each.source, each.destination) == (worker.name, order.spool)
            ]
        worker.tell(worker.name, report)

    def _ask(self, index: int) -> simpy.Event:
        worker, env = self._worker, self._worker.network.env
        self._answer = answer = env.event()
        worker.tell(
            worker.name, events.InputWanted(env.now, self.order.spec.job.name, self.order.attempt, worker.name, index)
        )
        return answer

    def _compute_unless_frozen(self, left_s: float) -> Steps:
        worker, env = self._worker, self._worker.network.env
        own = worker.network.path(worker.site, worker.site, from_worker=worker.name, to_worker=worker.name)
        while left_s > 0 and own.changed:
            began_s = env.now
            if own.obstacle:
                yield own.changed
                self._frozen_s += env.now - began_s
            else:
                yield (done := env.timeout(left_s)) | own.changed
                left_s = 0.0 if done.processed else left_s - (env.now - began_s)

    def _read_failing_over(self, read: Input, origin: str) -> Steps:
        assert self.order.fallbacks
        env, avoidance, holds = self._worker.network.env, self._worker.avoidance, self._worker.appliances.holds
        others = [site for site in self.order.fallbacks.sites.get(dataset_of(read.file), ()) if holds(site, read.file)]
        search, failed, done_bytes = ReplicaSearch(avoidance, origin, others, env.now), False, 0
        while next_try := search.next_try(env.now):
            if next_try.pause_s:
                yield env.timeout(next_try.pause_s)
            before_bytes = self._read_bytes
            try:
                yield from self._read(read, next_try.site, done_bytes)
                return
            except Unreachable as silence:
                if not failed or self._read_bytes > before_bytes:
                    search = ReplicaSearch(avoidance, origin, others, silence.since_s)
                search.note_failure(
                    silence.host if silence.host in self._worker.appliances.sites else next_try.site, env.now
                )
                failed, done_bytes = True, done_bytes + self._read_bytes - before_bytes
        raise _Gone(f"{read.file} could not be reached at {origin}")

    def _read(self, read: Input, source: str, done_bytes: int = 0) -> Steps:
        worker, appliances, env = self._worker, self._worker.appliances, self._worker.network.env
        dataset = appliances.datasets.get(dataset_of(read.file))
        cache = worker.cache if dataset is None or dataset.cacheable else None
        size_bytes = read.size_bytes - done_bytes
        if cache and not done_bytes and (hit_bytes := cache.hit_bytes(read)):
            self._read_bytes += hit_bytes
            self._cached_bytes += hit_bytes
            if not (size_bytes := size_bytes - hit_bytes):
                return
        site_cache = appliances.caches.get(worker.site.name) if dataset and dataset.cacheable else None
        if site_cache and self.order.fallbacks and worker.avoidance.avoids(worker.site.name, env.now):
            site_cache = None
        if site_cache and source != worker.site.name:
            if (own := worker.connection(worker.site.name)).path.obstacle:
                yield from own.await_way()
            source = yield from self._through_site_cache(site_cache, read, source, size_bytes)
            connection = worker.connection(source)
        else:
            connection = worker.connection(source)
            if connection.path.round_trip_s:
                yield from worker.look_up(source, connection, read.file, cached=bool(cache and dataset))
            if appliances.removed:
                self._require(source, read.file)
        began_s = env.now
        try:
            yield from connection.read(size_bytes)
        except (simpy.Interrupt, Unreachable):
            self._note(read.file, source, worker.name, round(connection.sent_bytes), began_s)
            self._read_bytes += round(connection.sent_bytes)
            raise
        self._note(read.file, source, worker.name, size_bytes, began_s)
        self._read_bytes += size_bytes
        if cache:
            cache.add(read)

    def _through_site_cache(
        self, cache: SiteCache, read: Input, source: str, size_bytes: int
    ) -> Generator[simpy.Event, Any, str]:
        """Returns the appliance to read from."""
        worker, origin = self._worker, self._worker.appliances.sites[source]
        for part in itertools.accumulate(read.file.split("/"), "{}/{}".format):
            yield from cache.look_up(origin, part)
        if read.file not in cache.sizes:
            self._require(source, read.file)
        if (file_bytes := worker.appliances.size_bytes(read.file)) > worker.site.site_cache_bytes:
            return source
        if transfer := (yield from cache.fetch(origin, read.file, file_bytes)):
            self.transfers += [transfer] * bool(file_bytes)
            self._missed_bytes += size_bytes
        return worker.site.name

    def _require(self, source: str, file: str) -> None:
        if not self._worker.appliances.holds(source, file):
            raise _Gone(f"{dataset_of(file)} had gone from {source}")

    def _send(self, job: str, other: str, size_bytes: int) -> Steps:
        """Over a new connection, until the other worker has said that it has it all."""
        worker, network, began_s = self._worker, self._worker.network, self._worker.network.env.now
        site = worker.appliances.sites[other.rpartition("-")[0]]
        connection = Connection(network, network.path(worker.site, site, from_worker=worker.name, to_worker=other))
        yield from connection.round_trips(1)
        yield from connection.send(size_bytes)
        yield from connection.round_trips(1)
        self._note(f"to {job}", worker.name, other, size_bytes, began_s)

    def _write_patiently(self, name: str, size_bytes: int) -> Steps:
        """It has only one place to go, so it waits for a dead appliance too, and goes on where it stopped."""
        network, since_s = self._worker.network, math.inf
        while True:
            noted = len(self.transfers)
            try:
                yield from self._write(name, size_bytes)
                return
            except Unreachable as silence:
                sent_bytes = sum(each.size_bytes for each in self.transfers[noted:])
                size_bytes, since_s = (
                    size_bytes - sent_bytes,
                    silence.since_s if sent_bytes else min(since_s, silence.since_s),
                )
                if network.env.now >= since_s + network.timeout_s * (1 - 1e-9):
                    raise _Gone(
                        f"{OUTPUTS}/{self.order.spec.job.name} could not be reached at {silence.host}"
                    ) from None
            yield network.env.timeout(network.timeout_s / 50)

    def _write(self, name: str, size_bytes: int) -> Steps:
        worker, folder = self._worker, f"{OUTPUTS}/{self.order.spec.job.name}"
        target = self.order.spool or worker.appliances.broker.name
        connection = worker.connection(target, upload=True)
        yield from worker.look_up(target, connection, folder, cached=False)
        began_s, connection.sent_bytes = worker.network.env.now, 0.0
        try:
            yield from connection.round_trips(_ROUND_TRIPS_PER_WRITTEN_FILE - 1)
            yield from connection.send(size_bytes)
            yield from connection.round_trips(1)
        except (simpy.Interrupt, Unreachable):
            self._note(f"{folder}/{name}", worker.name, target, round(connection.sent_bytes), began_s)
            raise
        self._note(f"{folder}/{name}", worker.name, target, size_bytes, began_s)

    def _note(self, file: str, source: str, destination: str, size_bytes: int, began_s: float) -> None:
        if size_bytes:
            now = self._worker.network.env.now
            self.transfers.append(events.Transfer(file, source, destination, size_bytes, began_s, now))
