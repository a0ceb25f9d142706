"""The simulated links, and the paths between hosts over them."""

import enum
import math
import random
from dataclasses import dataclass, field, replace

import simpy

from testbed.engines.simulation.flows import Channel, Flows
from testbed.model.constants import SEGMENT_BYTES
from testbed.model.resolved.experiment import Experiment
from testbed.model.resolved.network import Network, Route, Site

# Mathis and others (1997): a loss rate of p holds the mean window to this many segments over the root of p.
_MATHIS_SEGMENTS = math.sqrt(1.5)
# No two real round trips are equal. If they were, like jobs would stay in step for ever, a balance that the least
# difference upsets. How small the difference is hardly matters.
_ROUND_TRIP_SPREAD = 0.001


class Obstacle(enum.Enum):
    CUT = "packets do not get through"
    FROZEN = "the host's kernel answers, and nothing else"
    DEAD = "the host refuses connections"


@dataclass(slots=True)
class Path:
    """From a sender to a receiver. `cap` stands for the links that only one flow can be using.

    `queues` gives, for each channel out and back, the most that can wait at it; by default a round trip's worth.
    `culprit` is the host that an `obstacle` is put down to. Where paths can change, `changed` happens when it does.
    """

    channels: tuple[Channel, ...]
    cap: float
    round_trip_s: float
    window_bytes: float
    queues: tuple[tuple[Channel, int | None], ...]
    obstacle: Obstacle | None = None
    culprit: str = ""
    changed: simpy.Event | None = field(default=None, compare=False)


# The sites and the hosts at each end, and the sender's own limit. None is a router, and "" an appliance.
_PathKey = tuple[Site, str | None, Site, str | None, float]


class SimulatedNetwork:
    """A host is a site, for its appliance, or one of its workers by name."""

    def __init__(self, env: simpy.Environment, experiment: Experiment) -> None:
        self.env, self.flows = env, Flows(env)
        self.ideal, self.timeout_s = experiment.entry.ideal_links, experiment.entry.recovery.timeout
        self.links = self._declared = experiment.network
        self.stopped: dict[str, Obstacle] = {}
        self._entry, self._has_talks = experiment.entry, experiment.has_talks
        self._changes = experiment.has_faults or any(event.link for event in experiment.events)
        self._fallible = {
            host for event in experiment.events for host in event.kill or event.freeze or event.restart or ()
        }
        self._rng = random.Random(f"{experiment.entry.seed}/round-trips")
        self._channels: dict[str, Channel] = {}
        self._sampled_bytes: dict[str, float] = {}
        self._paths: dict[_PathKey, Path] = {}

    def path(self, source: Site, target: Site, *, from_worker: str = "", to_worker: str = "") -> Path:
        # A worker of one CPU moves one file at a time, so all such workers of a site have the same paths,
        # unless other workers send to them or they may stop.
        sender = from_worker and (from_worker if source.cpus > 1 or from_worker in self._fallible else "*")
        is_own = target.cpus > 1 or self._has_talks or to_worker in self._fallible
        return self._path((source, sender, target, to_worker and (to_worker if is_own else "*"), math.inf))

    def between_routers(self, source: Site, target: Site, limit_bps: float = math.inf) -> Path:
        return self._path((source, None, target, None, self._payload(limit_bps)))

    def _path(self, key: _PathKey) -> Path:
        if (path := self._paths.get(key)) is None:
            path = self._paths[key] = self._find_path(*key)
            path.changed = self.env.event() if self._changes else None
        return path

    def route(self, source: str, target: str) -> Route:
        """The declared one where there is none now."""
        return self.links.routes_to(target).get(source) or self._declared.route(source, target)

    def change(self, links: Network) -> bool:
        """Returns whether more has changed than the capacity of channels."""
        before, self.links = self.links, links
        reshaped = links.routing is not before.routing
        for ends, link in links.links.items():
            if link is not (old := before.links[ends]):
                reshaped |= replace(old, rate_bps=link.rate_bps) != link or math.inf in (old.rate_bps, link.rate_bps)
                if (channel := self._channels.get(">".join(ends))) and link.rate_bps < math.inf:
                    self.flows.resize(channel, self._payload(link.rate_bps))
        if reshaped:
            self.review_paths()
        return reshaped

    def review_paths(self) -> None:
        for key, path in self._paths.items():
            if (found := self._find_path(*key)) != path and (changed := path.changed):
                for name in Path.__slots__:
                    setattr(path, name, getattr(found, name))
                path.changed = self.env.event()
                changed.succeed()

    def answer_s(self, path: Path) -> float:
        """The round trip of a small request, which waits behind what TCP keeps queued at the full links."""
        if self.ideal:
            return path.round_trip_s
        delay_s = path.round_trip_s * (1 + _ROUND_TRIP_SPREAD * self._rng.random())
        for channel, queue_bytes in path.queues:
            if channel.full:
                on_wire_bytes = channel.capacity * path.round_trip_s
                waiting_bytes = max(channel.in_flight_bytes - on_wire_bytes, 0.0)
                delay_s += min(waiting_bytes, queue_bytes or on_wire_bytes) / channel.capacity
        return delay_s

    def _payload(self, rate_bps: float) -> float:
        return rate_bps / 8 / self._entry.header_factor

    def _channel(self, key: str, rate_bps: float, *, sampled: bool = True) -> Channel:
        if key not in self._channels:
            self._channels[key] = Channel(self._payload(rate_bps))
            if sampled:
                self._sampled_bytes[key] = 0.0
        return self._channels[key]

    def _find_path(self, source: Site, sender: str | None, target: Site, receiver: str | None, cap: float) -> Path:
        route, back = self.route(source.name, target.name), self.route(target.name, source.name)
        round_trip_s = route.delay_s + back.delay_s
        channels = []
        for site, worker, form in ((source, sender, "{}>"), (target, receiver, ">{}")):
            rate_bps = site.lan_bps if worker else site.storage_bps
            if worker == "*":
                cap = min(cap, self._payload(rate_bps))
            elif worker is not None and rate_bps < math.inf:
                channels.append(self._channel(form.format(worker or site.name), rate_bps, sampled=not worker))
        queues = []
        for link in (self.links.links[each.source, each.target] for each in (*route.links, *back.links)):
            if link.rate_bps < math.inf:
                channel = self._channel(f"{link.source}>{link.target}", link.rate_bps)
                channels += [channel] * (link in route.links)
                queues.append((channel, link.queue_bytes))
        window_bytes = self._entry.tcp.window or math.inf
        if route.loss and not self.ideal:
            window_bytes = min(window_bytes, SEGMENT_BYTES * _MATHIS_SEGMENTS / math.sqrt(route.loss))
        path = Path(tuple(channels), cap, round_trip_s, window_bytes, tuple(queues))
        if self._changes:
            hosts = [host or site.name for site, host in ((source, sender), (target, receiver)) if host is not None]
            if not self.links.joins(source.name, target.name):
                path.obstacle, path.culprit = Obstacle.CUT, (target if sender else source).name
            elif culprit := next((host for host in hosts if host in self.stopped), None):
                path.obstacle, path.culprit = self.stopped[culprit], culprit
        return path

    def sample(self) -> dict[str, int]:
        """The bytes on each busy link since the last call, headers included."""
        sent_bytes = {}
        for key, before in self._sampled_bytes.items():
            self._sampled_bytes[key] = self._channels[key].carried_bytes(self.env.now)
            if count := round((self._sampled_bytes[key] - before) * self._entry.header_factor):
                sent_bytes[key] = count
        return sent_bytes
