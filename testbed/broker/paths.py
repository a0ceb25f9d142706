"""What the broker knows of the ways between sites: how fast they are, and how busy."""

import functools
import math
from collections import Counter

from testbed.model import events
from testbed.model.experiment import Experiment

# Looking a file up, opening it and asking for its first block.
_ROUND_TRIPS_PER_READ = 3
# Asking for a file's checksum, and for the file.
_ROUND_TRIPS_PER_COPY = 2


class Paths:
    def __init__(self, experiment: Experiment) -> None:
        self._entry, self.network = experiment.entry, experiment.network
        self._path = functools.cache(self._measure_path)
        self._sample: events.LinksSampled | None = None
        self._transfers: Counter[tuple[str, str]] = Counter()

    def fetch_s(self, source: str, site: str, size_bytes: int) -> float:
        round_trip_s, bytes_per_s = self._path(source, site, self.network.sites[site].lan_bps)
        return _ROUND_TRIPS_PER_READ * round_trip_s + size_bytes / bytes_per_s

    def copy_s(self, source: str, site: str, size_bytes: int) -> float:
        round_trip_s, bytes_per_s = self._path(source, site, self.network.sites[site].storage_bps)
        return _ROUND_TRIPS_PER_COPY * round_trip_s + size_bytes / bytes_per_s

    def _measure_path(self, source: str, site: str, receiver_bps: float) -> tuple[float, float]:
        network = self.network
        if source not in network.routes_to(site):
            return math.inf, 1.0
        round_trip_s = network.round_trip_s(source, site)
        rate_bps = min(network.sites[source].storage_bps, network.route(source, site).rate_bps, receiver_bps)
        window_bytes = self._entry.tcp.window
        window_limit = window_bytes / round_trip_s if window_bytes and round_trip_s else math.inf
        return round_trip_s, min(rate_bps / 8 / self._entry.header_factor, window_limit)

    def sampled(self, sample: events.LinksSampled) -> None:
        self._sample = sample

    def count_transfer(self, source: str, site: str, change: int) -> None:
        for link in self.network.route(source, site).links:
            self._transfers[link.source, link.target] += change

    def available_bps(self, source: str, target: str, now: float) -> float:
        """Each link is shared with the transfers known to want it, or with its measured use if that is more."""
        sample = self._sample
        if sample and now > sample.t + 2 * sample.interval_s:  # Idle links give no sample.
            sample = None
        available_bps = math.inf
        for link in self.network.route(source, target).links:
            sent_bytes = sample.sent_bytes.get(f"{link.source}>{link.target}", 0) if sample else 0
            used = min(1.0, sent_bytes * 8 / sample.interval_s / link.rate_bps) if sample else 0.0
            available_bps = min(
                available_bps, link.rate_bps / (1 + max(used, self._transfers[link.source, link.target]))
            )
        return available_bps
