"""What the broker knows of the ways between sites: how fast they are, and how busy."""

import functools
import math
from collections import Counter

from testbed.model import events
from testbed.model.resolved.network import Network, Route

# Looking a file up, opening it and asking for its first block.
_ROUND_TRIPS_PER_READ = 3
# Asking for a file's checksum, and for the file.
_ROUND_TRIPS_PER_COPY = 2


class Paths:
    def __init__(self, network: Network, window_bytes: int | None, header_factor: float, *, ideal_links: bool) -> None:
        self.network = self._declared = network
        self._window_bytes, self._header_factor, self._ideal_links = window_bytes, header_factor, ideal_links
        self._path = functools.cache(self._measure_path)
        self._sample: events.LinksSampled | None = None
        self._transfers: Counter[frozenset[str]] = Counter()

    def follow(self, network: Network) -> None:
        self.network = network
        self._path.cache_clear()

    def route(self, source: str, target: str) -> Route:
        """A site that is cut off keeps its declared route: only the silence of its hosts gives it away."""
        return self.network.routes_to(target).get(source) or self._declared.route(source, target)

    def fetch_s(self, source: str, site: str, size_bytes: int) -> float:
        round_trip_s, bytes_per_s = self._path(source, site, self.network.sites[site].lan_bps)
        return _ROUND_TRIPS_PER_READ * round_trip_s + size_bytes / bytes_per_s

    def copy_s(self, source: str, site: str, size_bytes: int) -> float:
        round_trip_s, bytes_per_s = self._path(source, site, self.network.sites[site].storage_bps)
        return _ROUND_TRIPS_PER_COPY * round_trip_s + size_bytes / bytes_per_s

    def _measure_path(self, source: str, site: str, receiver_bps: float) -> tuple[float, float]:
        if source not in self._declared.routes_to(site):
            return math.inf, 1.0
        route = self.route(source, site)
        round_trip_s = route.delay_s + self.route(site, source).delay_s
        rate_bps = min(self.network.sites[source].storage_bps, route.rate_bps, receiver_bps)
        window_bytes = self._window_bytes
        window_limit = window_bytes / round_trip_s if window_bytes and round_trip_s else math.inf
        return round_trip_s, min(rate_bps / 8 / self._header_factor, window_limit)

    def sampled(self, sample: events.LinksSampled) -> None:
        self._sample = sample

    def count_transfer(self, source: str, site: str, change: int) -> None:
        self._transfers[self._clusters_of(source, site)] += change

    def _clusters_of(self, *sites: str) -> frozenset[str]:
        return frozenset(self.network.sites[site].cluster for site in sites)

    def available_bps(self, source: str, target: str, now: float) -> float:
        """The route is shared with the transfers outstanding between the two clusters, or with its measured use."""
        route, sample = self.route(source, target), self._sample
        available_bps = route.rate_bps / (1 + self._transfers[self._clusters_of(source, target)])
        if sample and now <= sample.t + 2 * sample.interval_s:  # Idle links give no sample.
            for link in route.links:
                used_bps = sample.sent_bytes.get(f"{link.source}>{link.target}", 0) * 8 / sample.interval_s
                available_bps = min(available_bps, link.rate_bps / (1 + min(1.0, used_bps / link.rate_bps)))
        return available_bps
