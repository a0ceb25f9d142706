"""How transfers share links: max-min fairly, as flows over channels.

Flows over the same channels with the same cap form a bundle and all move at one rate. So a bundle needs only one timer
and one count of the bytes that each of its flows has been served. A change is followed only through the channels that
are full, since the other channels hold no flow back.
"""

import heapq
import itertools
import math
from collections.abc import Hashable, Iterable
from functools import partial

import simpy

_ROUNDING = 1e-9


class Channel:
    """One direction of a link. Its `capacity`, and how much of that is `used`, are in bytes of payload a second."""

    __slots__ = ("_carried_bytes", "_counted_s", "bundles", "capacity", "full", "in_flight_bytes", "used")

    def __init__(self, capacity: float) -> None:
        self.capacity = capacity
        self.bundles: dict[Bundle, None] = {}
        self.used = 0.0
        self.full = False
        self.in_flight_bytes = 0.0
        self._carried_bytes = self._counted_s = 0.0

    def carried_bytes(self, now: float) -> float:
        """Return all that the channel has carried. This must be called before `used` changes."""
        self._carried_bytes += self.used * (now - self._counted_s)
        self._counted_s = now
        return self._carried_bytes


class Flow(simpy.Event):
    """Bytes on their way over some channels. As an event, it succeeds when the last byte has left."""

    bundle: "Bundle"
    size_bytes: float
    # The bundle's `served_bytes` at which this flow ends.
    goal_bytes: float
    in_flight_bytes: float

    @property
    def bytes_per_s(self) -> float:
        return 0.0 if self.triggered else self.bundle.flow_rate

    @property
    def sent_bytes(self) -> float:
        if self.triggered:
            return self.size_bytes
        bundle = self.bundle
        served_bytes = bundle.served_bytes + bundle.flow_rate * (self.env.now - bundle.served_s)
        return max(0.0, self.size_bytes - max(0.0, self.goal_bytes - served_bytes))


class Bundle:
    """The flows that have the same channels and the same cap.

    Links are shared between TCP connections, and `rate` is what one connection gets. Each flow has a connection of its
    own, unless the bundle is that of a `shared_connection`, whose flows divide one connection's rate.
    """

    __slots__ = (
        "cap",
        "channels",
        "connections",
        "flow_rate",
        "flows",
        "rate",
        "served_bytes",
        "served_s",
        "shared_connection",
        "timer",
    )

    def __init__(self, channels: tuple[Channel, ...], cap: float, shared_connection: Hashable, now: float) -> None:
        self.channels, self.cap, self.shared_connection = channels, cap, shared_connection
        # A heap by goal. The serial number breaks ties.
        self.flows: list[tuple[float, int, Flow]] = []
        self.connections = 0
        self.rate = self.flow_rate = self.served_bytes = 0.0
        self.served_s = now
        self.timer: simpy.Event | None = None

    def advance(self, now: float) -> None:
        self.served_bytes += self.flow_rate * (now - self.served_s)
        self.served_s = now


class Flows:
    """All the flows of a simulation, with their rates kept max-min fair."""

    def __init__(self, env: simpy.Environment) -> None:
        self._env = env
        self._bundles: dict[tuple[tuple[Channel, ...], float, Hashable], Bundle] = {}
        self._serial = itertools.count()
        self.bundles_solved = 0

    def start(
        self,
        channels: tuple[Channel, ...],
        cap: float,
        size_bytes: float,
        in_flight_bytes: float,
        shared_connection: Hashable = None,
    ) -> Flow:
        """Start a flow. Its connection sends at most `cap` bytes a second, and it queues at most `in_flight_bytes`."""
        key = channels, cap, shared_connection
        bundle = self._bundles.get(key)
        if bundle is None:
            bundle = self._bundles[key] = Bundle(channels, cap, shared_connection, self._env.now)
            for channel in channels:
                channel.bundles[bundle] = None
        bundle.advance(self._env.now)
        flow = Flow(self._env)
        flow.bundle, flow.size_bytes, flow.in_flight_bytes = bundle, size_bytes, in_flight_bytes
        flow.goal_bytes = bundle.served_bytes + size_bytes
        heapq.heappush(bundle.flows, (flow.goal_bytes, next(self._serial), flow))
        for channel in channels:
            channel.in_flight_bytes += in_flight_bytes
        self._share(bundle)
        return flow

    def cancel(self, flow: Flow) -> float:
        """Stop a flow, and return the bytes that it had sent."""
        sent_bytes, bundle = flow.sent_bytes, flow.bundle
        if not flow.triggered:
            bundle.advance(self._env.now)
            bundle.flows = [item for item in bundle.flows if item[2] is not flow]
            heapq.heapify(bundle.flows)
            self._leave(flow)
            self._share(bundle)
        return sent_bytes

    def resize(self, channel: Channel, capacity: float) -> None:
        channel.capacity = capacity
        if channel.bundles:
            channel.full = True  # This makes `_share` look at every bundle on the channel.
            self._share(next(iter(channel.bundles)))

    def _leave(self, flow: Flow) -> None:
        for channel in flow.bundle.channels:
            channel.in_flight_bytes -= flow.in_flight_bytes

    def _on_timer(self, bundle: Bundle, timer: simpy.Event) -> None:
        if timer is not bundle.timer:
            return
        bundle.advance(self._env.now)
        bundle.served_bytes = max(bundle.served_bytes, bundle.flows[0][0])
        while bundle.flows and bundle.flows[0][0] <= bundle.served_bytes:
            flow = heapq.heappop(bundle.flows)[2]
            self._leave(flow)
            flow.succeed()
        self._share(bundle)

    def _share(self, changed: Bundle) -> None:
        """Work out the rates anew, for a bundle whose flows have changed and for the bundles that this affects."""
        now = self._env.now
        changed.connections = 1 if changed.shared_connection else len(changed.flows)
        if not changed.flows:
            del self._bundles[changed.channels, changed.cap, changed.shared_connection]
            changed.timer = None
            for channel in changed.channels:
                del channel.bundles[changed]
        members: dict[Bundle, None] = {changed: None} if changed.flows else {}
        reached = [channel for channel in changed.channels if channel.full]
        while True:
            _gather(members, reached)
            rates = _fair_rates(members)
            loads = {
                channel: sum(rates.get(bundle, bundle.rate) * bundle.connections for bundle in channel.bundles)
                for channel in dict.fromkeys(itertools.chain(changed.channels, *(each.channels for each in members)))
            }
            # A channel that has just filled may now hold back bundles that were left out.
            reached = [
                channel
                for channel, load in loads.items()
                if load >= channel.capacity * (1 - _ROUNDING) and not channel.bundles.keys() <= members.keys()
            ]
            if not reached:
                break
        self.bundles_solved += len(members)
        for channel, load in loads.items():
            channel.carried_bytes(now)
            channel.used, channel.full = load, load >= channel.capacity * (1 - _ROUNDING)
        for bundle, rate in rates.items():
            if bundle is changed or rate != bundle.rate:
                bundle.advance(now)
                bundle.rate = rate
                bundle.flow_rate = rate / len(bundle.flows) if bundle.shared_connection else rate
                bundle.timer = self._env.timeout(max(0.0, bundle.flows[0][0] - bundle.served_bytes) / bundle.flow_rate)
                bundle.timer.callbacks.append(partial(self._on_timer, bundle))


def _gather(members: dict[Bundle, None], reached: list[Channel]) -> None:
    """Add the bundles on these channels, and on every full channel that those bundles lead to."""
    seen = set(reached)
    for channel in reached:
        for bundle in channel.bundles:
            if bundle not in members:
                members[bundle] = None
                further = [other for other in bundle.channels if other.full and other not in seen]
                seen.update(further)
                reached += further


def _fair_rates(members: Iterable[Bundle]) -> dict[Bundle, float]:
    """Raise all rates together, and fix each bundle's when it meets its cap or one of its channels fills."""
    rising = dict.fromkeys(members)
    spare: dict[Channel, float] = {}
    connections: dict[Channel, int] = {}
    for bundle in rising:
        for channel in bundle.channels:
            if channel not in spare:
                others = sum(other.rate * other.connections for other in channel.bundles if other not in rising)
                spare[channel], connections[channel] = channel.capacity - others, 0
            connections[channel] += bundle.connections
    rates: dict[Bundle, float] = {}
    while rising:
        shares = {channel: spare[channel] / count for channel, count in connections.items() if count}
        level = min(shares.values(), default=math.inf)
        fixed = [bundle for bundle in rising if bundle.cap <= level]
        if not fixed:
            tightest = (channel for channel, share in shares.items() if share <= level + abs(level) * _ROUNDING)
            fixed = list({bundle: None for channel in tightest for bundle in channel.bundles if bundle in rising})
        for bundle in fixed:
            del rising[bundle]
            rates[bundle] = min(bundle.cap, level)
            for channel in bundle.channels:
                spare[channel] -= rates[bundle] * bundle.connections
                connections[channel] -= bundle.connections
    return rates
