"""Where the copies of each file are, on appliances and in workers' caches, and which is best to read."""

import functools
import math

from testbed.broker.ledger import Slot
from testbed.model.datasets import OUTPUTS, File
from testbed.model.experiment import FRAME_BYTES, SEGMENT_BYTES, Experiment
from testbed.model.jobs import Task
from testbed.policies.grid import Worker

# Looking a file up, opening it and asking for its first block.
_ROUND_TRIPS_PER_FILE = 3


class Replicas:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self.files = {file.name: file for dataset in experiment.datasets for file in dataset.files}
        self.holders: dict[str, dict[Worker, None]] = {}
        self._path = functools.cache(self._measure_path)

    def outputs_stored(self, task: Task) -> None:
        for name, size_bytes in task.writes.items():
            file = File(f"{OUTPUTS}/{task.job.name}/{name}", size_bytes, (self._experiment.broker,))
            self.files[file.name] = file

    def cache_changed(self, slot: Slot, file: str, held_bytes: int) -> None:
        holders = self.holders.setdefault(file, {})
        if held_bytes:
            slot.cache[file] = held_bytes
            holders[slot.view] = None
        else:
            slot.cache.pop(file, None)
            holders.pop(slot.view, None)

    def sites_of(self, file: str) -> tuple[str, ...]:
        return self.files[file].sites if file in self.files else ()

    def sources(self, file: str, size_bytes: int, site: str) -> tuple[str, ...]:
        sites = self.files[file].sites
        if len(sites) == 1:
            return sites
        return tuple(sorted(sites, key=lambda source: (self.fetch_s(source, site, size_bytes), source != site)))

    def fetch_s(self, source: str, site: str, size_bytes: int) -> float:
        latency_s, bytes_per_s = self._path(source, site)
        return latency_s + size_bytes / bytes_per_s

    def _measure_path(self, source: str, site: str) -> tuple[float, float]:
        network = self._experiment.network
        round_trip_s = network.round_trip_s(source, site)
        rates_bps = (
            network.sites[source].storage_bps,
            network.route(source, site).rate_bps,
            network.sites[site].lan_bps,
        )
        window_bytes = self._experiment.entry.tcp.window
        window_limit = window_bytes / round_trip_s if window_bytes and round_trip_s else math.inf
        return _ROUND_TRIPS_PER_FILE * round_trip_s, min(min(rates_bps) / 8 * SEGMENT_BYTES / FRAME_BYTES, window_limit)
