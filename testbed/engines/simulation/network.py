"""The simulated links, and the paths between hosts over them."""

import functools
import math
import random
from dataclasses import dataclass

import simpy

from testbed.engines.simulation.flows import Channel, Flows
from testbed.model.experiment import SEGMENT_BYTES, Experiment
from testbed.model.network import Site

# Mathis and others (1997): a loss rate of p holds the mean window to this many segments over the root of p.
_MATHIS_SEGMENTS = math.sqrt(1.5)
# No two real round trips are equal. If they were, like jobs would stay in step for ever, a balance that the least
# difference upsets. How small the difference is hardly matters.
_ROUND_TRIP_SPREAD = 0.001


@dataclass(frozen=True, slots=True)
class Path:
    """From a sender to a receiver. `cap` stands for the links that only one flow can be using.

    `queues` gives, for each channel out and back, the most that can wait at it.
    """

    channels: tuple[Channel, ...]
    cap: float
    round_trip_s: float
    window_bytes: float
    queues: tuple[tuple[Channel, float], ...]


class SimulatedNetwork:
    """A host is a site, for its appliance, or one of its workers by name."""

    def __init__(self, env: simpy.Environment, experiment: Experiment) -> None:
        self.env, self.flows = env, Flows(env)
        self.ideal = experiment.entry.ideal_links
        self._entry, self._network = experiment.entry, experiment.network
        self._has_talks = experiment.has_talks
        self._rng = random.Random(f"{experiment.entry.seed}/round-trips")
        self._channels: dict[str, Channel] = {}
        self._sampled_bytes: dict[str, float] = {}
        self._path = functools.cache(self._find_path)

    def path(self, source: Site, target: Site, *, from_worker: str = "", to_worker: str = "") -> Path:
        # A worker of one CPU moves one file at a time, so all such workers of a site have the same paths,
        # unless other workers send to them.
        sender = from_worker and (from_worker if source.cpus > 1 else "*")
        receiver = to_worker and (to_worker if target.cpus > 1 or self._has_talks else "*")
        return self._path(source, sender, target, receiver)

    def between_routers(self, source: Site, target: Site) -> Path:
        return self._path(source, None, target, None)

    def answer_s(self, path: Path) -> float:
        """The round trip of a small request, which waits behind what TCP keeps queued at the full links."""
        if self.ideal:
            return path.round_trip_s
        delay_s = path.round_trip_s * (1 + _ROUND_TRIP_SPREAD * self._rng.random())
        for channel, queue_bytes in path.queues:
            if channel.full:
                waiting_bytes = channel.in_flight_bytes - channel.capacity * path.round_trip_s
                delay_s += min(max(waiting_bytes, 0.0), queue_bytes) / channel.capacity
        return delay_s

    def _payload(self, rate_bps: float) -> float:
        return rate_bps / 8 / self._entry.header_factor

    def _channel(self, key: str, rate_bps: float, *, sampled: bool = True) -> Channel:
        if key not in self._channels:
            self._channels[key] = Channel(self._payload(rate_bps))
            if sampled:
                self._sampled_bytes[key] = 0.0
        return self._channels[key]

    def _find_path(self, source: Site, sender: str | None, target: Site, receiver: str | None) -> Path:
        route, back = self._network.route(source.name, target.name), self._network.route(target.name, source.name)
        round_trip_s = route.delay_s + back.delay_s
        channels, cap = [], math.inf
        for site, worker, form in ((source, sender, "{}>"), (target, receiver, ">{}")):
            rate_bps = site.lan_bps if worker else site.storage_bps
            if worker == "*":
                cap = min(cap, self._payload(rate_bps))
            elif worker is not None and rate_bps < math.inf:
                channels.append(self._channel(form.format(worker or site.name), rate_bps, sampled=not worker))
        queues = []
        for link in (*route.links, *back.links):
            if link.rate_bps < math.inf:
                channel = self._channel(f"{link.source}>{link.target}", link.rate_bps)
                channels += [channel] * (link in route.links)
                queues.append((channel, link.queue_bytes or channel.capacity * round_trip_s))
        window_bytes = self._entry.tcp.window or math.inf
        if route.loss and not self.ideal:
            window_bytes = min(window_bytes, SEGMENT_BYTES * _MATHIS_SEGMENTS / math.sqrt(route.loss))
        return Path(tuple(channels), cap, round_trip_s, window_bytes, tuple(queues))

    def sample(self) -> dict[str, int]:
        """The bytes on each busy link since the last call, headers included."""
        sent_bytes = {}
        for key, before in self._sampled_bytes.items():
            self._sampled_bytes[key] = self._channels[key].carried_bytes(self.env.now)
            if count := round((self._sampled_bytes[key] - before) * self._entry.header_factor):
                sent_bytes[key] = count
        return sent_bytes
