"""Simulated appliances: what is on their disks, and the copies between them, with GridFTP's round trips."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import simpy

from testbed.broker.commands import CancelCopy, CopyFiles, RemoveFiles, StartAttempt
from testbed.engines.simulation.caches import SiteCache
from testbed.engines.simulation.network import SimulatedNetwork
from testbed.engines.simulation.tcp import Connection, Steps, Unreachable, shared
from testbed.model import events
from testbed.model.resolved.datasets import dataset_of
from testbed.model.resolved.experiment import Experiment

# Sends a host's report to the broker.
Tell = Callable[[str, events.Event], None]

# Two control connections of three each, the transfer's settings, the first look, and the data connection.
_ROUND_TRIPS_TO_FETCH = 9
_ROUND_TRIPS_TO_LIST = 3
# The checksum, and the request with the data's way back.
_ROUND_TRIPS_PER_FETCHED_FILE = 2
# One control connection, the settings, the port, the folder, and the data connection.
_ROUND_TRIPS_TO_DELIVER = 7
# The announcement, the data's way there with its receipt, and the file's mode and time.
_ROUND_TRIPS_PER_DELIVERED_FILE = 3


class Appliances:
    def __init__(self, experiment: Experiment, network: SimulatedNetwork, tell: Tell) -> None:
        self._network, self._env, self._tell = network, network.env, tell
        self.sites = experiment.network.sites
        self.broker = self.sites[experiment.broker]
        self.datasets = {dataset.name: dataset for dataset in experiment.datasets}
        self._files = {file.name: file for dataset in experiment.datasets for file in dataset.files}
        self._copies: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._under_way: dict[str, dict[object, simpy.Process]] = defaultdict(dict)
        self.removed: set[tuple[str, str]] = set()
        self.spooled: dict[tuple[str, int], list[events.Transfer]] = {}
        self.caches = {
            name: SiteCache(site, network, partial(tell, name))
            for name, site in self.sites.items()
            if site.site_cache_bytes
        }

    def size_bytes(self, file: str) -> int:
        return self._files[file].size_bytes

    def holds(self, site: str, file: str) -> bool:
        place = site, dataset_of(file)
        if file not in self._files or file in self._copies.get(place, ()):
            return True
        return site in self._files[file].sites and place not in self.removed

    def remove(self, order: RemoveFiles) -> None:
        copies = self._copies[order.site, order.dataset]
        copies.difference_update(order.files or list(copies))
        if order.files is None:
            self.removed.add((order.site, order.dataset))

    def cancel(self, order: CancelCopy) -> None:
        if process := self._under_way[order.site].get(order.copy):
            process.interrupt()
        for file in order.files:
            self._copies[order.site, dataset_of(file)].discard(file)

    def kill(self, site: str) -> None:
        for process in self._under_way[site].values():
            process.interrupt()
        if site in self.caches:
            self.caches[site].wipe()

    def report_cache(self, site: str) -> None:
        for file, size_bytes in list(self.caches[site].sizes.items()) if site in self.caches else ():
            self._tell(site, events.SiteCacheChanged(self._env.now, site, file, size_bytes))

    def copy(self, order: CopyFiles) -> None:
        self._begin(
            order.site, order.copy, self._copy(order), lambda why: events.CopyEnded(self._env.now, order.copy, why)
        )

    def deliver(self, order: StartAttempt) -> None:
        def failure(why: str) -> events.Event:
            return events.OutputDelivered(self._env.now, job, f"its output was not delivered: {why}", (), order.attempt)

        job = order.spec.job.name
        self._begin(str(order.spool), (job, order.attempt), self._deliver(order), failure)

    def _begin(self, site: str, key: object, work: Steps, failure: Callable[[str], events.Event]) -> None:
        def steps() -> Steps:
            try:
                yield from work
            except Unreachable as silence:
                self._tell(site, failure(f"{silence.host} does not answer"))
            except simpy.Interrupt:
                pass
            del self._under_way[site][key]

        self._under_way[site][key] = self._env.process(steps())

    def _copy(self, order: CopyFiles) -> Steps:
        dataset, site = self.datasets[order.dataset], self.sites[order.site]
        for source, files in order.files.items():
            path = self._network.path(self.sites[source], site)
            streams = [Connection(self._network, path) for _ in range(order.streams)]
            folders = len({posixpath.dirname(file) for file in (f"{dataset.name}/", *files)}) if order.staging else 0
            yield from streams[0].round_trips(_ROUND_TRIPS_TO_FETCH + folders * _ROUND_TRIPS_TO_LIST)
            for file in files:
                if not self.holds(source, file):
                    self._tell(site.name, events.CopyEnded(self._env.now, order.copy, f"{file} had gone from {source}"))
                    return
                size_bytes = dataset.stored_bytes(self._files[file]) if order.staging else self.size_bytes(file)
                if size_bytes == self.size_bytes(file):  # A link is made without asking the source.
                    began_s = self._env.now
                    yield from self._move(streams, size_bytes, _ROUND_TRIPS_PER_FETCHED_FILE)
                    transfer = events.Transfer(file, source, site.name, size_bytes, began_s, self._env.now)
                    self._tell(site.name, events.FileCopied(self._env.now, order.copy, transfer))
        self._copies[site.name, dataset.name].update(*order.files.values())
        self._tell(site.name, events.CopyEnded(self._env.now, order.copy))

    def _deliver(self, order: StartAttempt) -> Steps:
        assert order.spool
        site, transfers = self.sites[order.spool], []
        stream = Connection(self._network, self._network.path(site, self.broker))
        yield from stream.round_trips(_ROUND_TRIPS_TO_DELIVER)
        for each in self.spooled.pop((order.spec.job.name, order.attempt)):
            began_s = self._env.now
            yield from self._move([stream], each.size_bytes, _ROUND_TRIPS_PER_DELIVERED_FILE)
            transfers.append(
                events.Transfer(each.file, site.name, self.broker.name, each.size_bytes, began_s, self._env.now)
            )
        self._tell(
            site.name, events.OutputDelivered(self._env.now, order.spec.job.name, "", tuple(transfers), order.attempt)
        )

    def _move(self, streams: Sequence[Connection], size_bytes: int, round_trips: int) -> Steps:
        yield from streams[0].round_trips(round_trips)
        if len(streams) == 1:
            yield from streams[0].send(size_bytes)
        else:
            parts = [shared(self._env, stream.send(size_bytes / len(streams))) for stream in streams]
            together = self._env.all_of(parts)
            together.defused = True
            try:
                yield together
            except (Unreachable, simpy.Interrupt):
                for part in (part for part in parts if part.is_alive):
                    part.interrupt()
                raise
