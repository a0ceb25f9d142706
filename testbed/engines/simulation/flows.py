"""Flows that share channels max-min fairly.

Flows over the same channels with the same cap form a bundle and all move at one rate, so a bundle keeps one count of
the bytes that each has been served and one timer. A change is followed only through channels that are full: the
others hold nobody back.
"""

import heapq
import itertools
import math
from collections.abc import Iterable
from functools import partial

import simpy

_CLOSE = 1e-9


class Channel:
    """One direction of a link. Its capacity is in bytes of payload a second."""

    __slots__ = ("_carried_bytes", "_counted_s", "bundles", "capacity", "full", "in_flight_bytes", "used")

    def __init__(self, capacity: float) -> None:
        self.capacity = capacity
        self.bundles: dict[Bundle, None] = {}
        self.used = 0.0
        self.full = False
        self.in_flight_bytes = 0.0
        self._carried_bytes = self._counted_s = 0.0

    def carried_bytes(self, now: float) -> float:
        self._carried_bytes += self.used * (now - self._counted_s)
        self._counted_s = now
        return self._carried_bytes


class Flow(simpy.Event):
    """Succeeds when its bundle has served `goal_bytes`."""

    bundle: "Bundle"
    goal_bytes: float
    in_flight_bytes: float


class Bundle:
    __slots__ = ("cap", "channels", "flows", "rate", "served_bytes", "served_s", "timer")

    def __init__(self, channels: tuple[Channel, ...], cap: float, now: float) -> None:
        self.channels, self.cap = channels, cap
        self.flows: list[tuple[float, int, Flow]] = []
        self.rate = self.served_bytes = 0.0
        self.served_s = now
        self.timer: simpy.Event | None = None

    def advance(self, now: float) -> None:
        self.served_bytes += self.rate * (now - self.served_s)
        self.served_s = now


class Flows:
    def __init__(self, env: simpy.Environment) -> None:
        self._env = env
        self._bundles: dict[tuple[tuple[Channel, ...], float], Bundle] = {}
        self._serial = itertools.count()
        self.bundles_solved = 0

    def start(self, channels: tuple[Channel, ...], cap: float, size_bytes: float, in_flight_bytes: float) -> Flow:
        """`cap` is the most that it may have by itself. `in_flight_bytes` is the most that it puts into queues."""
        bundle = self._bundles.get((channels, cap))
        if bundle is None:
            bundle = self._bundles[channels, cap] = Bundle(channels, cap, self._env.now)
            for channel in channels:
                channel.bundles[bundle] = None
        bundle.advance(self._env.now)
        flow = Flow(self._env)
        flow.bundle, flow.goal_bytes, flow.in_flight_bytes = bundle, bundle.served_bytes + size_bytes, in_flight_bytes
        heapq.heappush(bundle.flows, (flow.goal_bytes, next(self._serial), flow))
        for channel in channels:
            channel.in_flight_bytes += in_flight_bytes
        self._share(bundle)
        return flow

    def cancel(self, flow: Flow) -> float:
        """Returns the bytes that it had left."""
        if flow.triggered:
            return 0.0
        bundle = flow.bundle
        bundle.advance(self._env.now)
        bundle.flows = [item for item in bundle.flows if item[2] is not flow]
        heapq.heapify(bundle.flows)
        self._leave(flow)
        self._share(bundle)
        return max(0.0, flow.goal_bytes - bundle.served_bytes)

    def resize(self, channel: Channel, capacity: float) -> None:
        channel.capacity = capacity
        if channel.bundles:
            channel.full = True  # So that all who use it are looked at again.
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
        now = self._env.now
        if not changed.flows:
            del self._bundles[changed.channels, changed.cap]
            changed.timer = None
            for channel in changed.channels:
                del channel.bundles[changed]
        members: dict[Bundle, None] = {changed: None} if changed.flows else {}
        reached = [channel for channel in changed.channels if channel.full]
        while True:
            _gather(members, reached)
            rates = _fair_rates(members)
            loads = {
                channel: sum(rates.get(bundle, bundle.rate) * len(bundle.flows) for bundle in channel.bundles)
                for channel in dict.fromkeys(itertools.chain(changed.channels, *(each.channels for each in members)))
            }
            # A channel that has just filled may now hold back bundles that were left out.
            reached = [
                channel
                for channel, load in loads.items()
                if load >= channel.capacity * (1 - _CLOSE) and not channel.bundles.keys() <= members.keys()
            ]
            if not reached:
                break
        self.bundles_solved += len(members)
        for channel, load in loads.items():
            channel.carried_bytes(now)
            channel.used, channel.full = load, load >= channel.capacity * (1 - _CLOSE)
        for bundle, rate in rates.items():
            if bundle is changed or rate != bundle.rate:
                bundle.advance(now)
                bundle.rate = rate
                bundle.timer = self._env.timeout(max(0.0, bundle.flows[0][0] - bundle.served_bytes) / rate)
                bundle.timer.callbacks.append(partial(self._on_timer, bundle))


def _gather(members: dict[Bundle, None], reached: list[Channel]) -> None:
    """Add the bundles on these channels, and on every full channel that those lead to."""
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
    flows: dict[Channel, int] = {}
    for bundle in rising:
        for channel in bundle.channels:
            if channel not in spare:
                others = sum(other.rate * len(other.flows) for other in channel.bundles if other not in rising)
                spare[channel], flows[channel] = channel.capacity - others, 0
            flows[channel] += len(bundle.flows)
    rates: dict[Bundle, float] = {}
    while rising:
        shares = {channel: spare[channel] / count for channel, count in flows.items() if count}
        level = min(shares.values(), default=math.inf)
        fixed = [bundle for bundle in rising if bundle.cap <= level]
        if not fixed:
            tightest = (channel for channel, share in shares.items() if share <= level + abs(level) * _CLOSE)
            fixed = list({bundle: None for channel in tightest for bundle in channel.bundles if bundle in rising})
        for bundle in fixed:
            del rising[bundle]
            rates[bundle] = min(bundle.cap, level)
            for channel in bundle.channels:
                spare[channel] -= rates[bundle] * len(bundle.flows)
                flows[channel] -= len(bundle.flows)
    return rates
