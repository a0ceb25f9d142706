"""What a run asked of each link: the WAN's, the appliances' and the workers' own."""

import math
from collections import Counter
from dataclasses import dataclass

from testbed.model.units import format_rate
from testbed.results.saved_run import SavedRun


@dataclass(frozen=True)
class Channel:
    """One direction of a link. `key` is its name in samples: A>B between sites, A> from a host, >A to it."""

    key: str
    label: str
    rate_bps: float

    def __str__(self) -> str:
        return f"{self.label} ({format_rate(self.rate_bps)})"


@dataclass(frozen=True)
class Load:
    channel: Channel
    file_bytes: int
    header_factor: float

    @property
    def least_s(self) -> float:
        """The time that its files, with their headers, need at its rate."""
        return self.file_bytes * 8 * self.header_factor / self.channel.rate_bps


def channel_named(run: SavedRun, key: str) -> Channel:
    source, _, target = key.partition(">")
    if source and target:
        label = f"{run.site_of[source].label} \N{RIGHTWARDS ARROW} {run.site_of[target].label}"
        return Channel(key, label, run.network.links[source, target].rate_bps)
    host, way = (source, "from") if source else (target, "to")
    site = run.site_of[host]
    if host == site.name:
        return Channel(key, f"{way} the appliance at {site.label}", site.storage_bps)
    return Channel(key, f"{way} worker {host}", site.lan_bps)


def loads(run: SavedRun) -> list[Load]:
    """The links that carried files, the one that needs longest first."""
    between: Counter[tuple[str, str]] = Counter()
    for transfer in run.transfers:
        between[transfer.source, transfer.destination] += transfer.size_bytes
    carried: Counter[str] = Counter()
    for (source, target), size_bytes in between.items():
        route = run.network.route(run.site_of[source].name, run.site_of[target].name)
        for key in (*(f"{link.source}>{link.target}" for link in route.links), f"{source}>", f">{target}"):
            carried[key] += size_bytes
    return sorted(
        (Load(channel_named(run, key), size, run.entry.header_factor) for key, size in carried.items()),
        key=lambda load: -load.least_s,
    )


def transferring_s(run: SavedRun) -> float:
    """For how long at least one transfer was under way."""
    total_s, covered_to = 0.0, -math.inf
    for started_s, finished_s in sorted((transfer.started_s, transfer.finished_s) for transfer in run.transfers):
        total_s += max(0.0, finished_s - max(started_s, covered_to))
        covered_to = max(covered_to, finished_s)
    return total_s
