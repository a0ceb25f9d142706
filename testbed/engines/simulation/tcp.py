"""A TCP connection: slow start and the window, round by round, until the network is what holds it back."""

import math
from collections.abc import Generator
from typing import Any

import simpy

from testbed.engines.simulation.network import Path, SimulatedNetwork
from testbed.model.experiment import SEGMENT_BYTES, SHORTEST_TIMEOUT_S

Steps = Generator[simpy.Event, Any, None]

_INITIAL_WINDOW_BYTES = 10 * SEGMENT_BYTES
# What a reader asks for together with its open. It asks for the rest a round trip later.
_FIRST_BLOCK_BYTES = 64 << 10


class Connection:
    """One direction of one. `sent_bytes` is how far the last `send` got, should it be interrupted."""

    __slots__ = ("_congestion_bytes", "_network", "_used_s", "path", "reverse", "sent_bytes")

    def __init__(self, network: SimulatedNetwork, path: Path) -> None:
        self._network, self.path = network, path
        self.reverse: Connection | None = None
        self._congestion_bytes: float = _INITIAL_WINDOW_BYTES
        self._used_s = self.sent_bytes = 0.0

    def _use(self, *, after_silence: bool) -> None:
        """Linux halves the window for each timeout that passes with nothing sent. Any request has both ends send."""
        now = self._network.env.now
        for end in filter(None, (self, self.reverse)):
            if after_silence:
                timeouts = min(int((now - end._used_s) / (SHORTEST_TIMEOUT_S + self.path.round_trip_s)), 64)
                end._congestion_bytes = max(end._congestion_bytes / 2**timeouts, _INITIAL_WINDOW_BYTES)
            end._used_s = now

    def round_trips(self, count: int) -> Steps:
        if count and self.path.round_trip_s:
            self._use(after_silence=True)
            yield self._network.env.timeout(count * self._network.answer_s(self.path))
            self._use(after_silence=False)

    def read(self, size_bytes: int) -> Steps:
        """Open a file and read it, as a worker's agent does."""
        self.sent_bytes = 0.0
        if self.path.round_trip_s:
            yield from self.round_trips(1)
        yield from self.send(size_bytes, math.inf if self._network.ideal else _FIRST_BLOCK_BYTES)

    def send(self, size_bytes: float, first_round_bytes: float = math.inf) -> Steps:
        """Until the last byte has left. Its way to the receiver is for the caller to add."""
        self.sent_bytes = 0.0
        if not self.path.round_trip_s:
            return self._flow(size_bytes, self.path.cap, size_bytes)
        return self._in_rounds(size_bytes, first_round_bytes)

    def _in_rounds(self, left_bytes: float, asked_bytes: float) -> Steps:
        env, path, round_trip_s = self._network.env, self.path, self.path.round_trip_s
        self._use(after_silence=True)
        window_bytes = math.inf if self._network.ideal else self._congestion_bytes
        windowed_cap = min(path.cap, path.window_bytes / round_trip_s)
        while left_bytes > (round_bytes := min(window_bytes, path.window_bytes, asked_bytes)):
            if round_bytes == path.window_bytes:
                round_bytes *= math.ceil(left_bytes / round_bytes) - 1
                yield from self._flow(round_bytes, windowed_cap, path.window_bytes)
            else:
                began_s = env.now
                yield from self._flow(round_bytes, path.cap, round_bytes)
                if (idle_s := began_s + round_trip_s - env.now) > 0:
                    window_bytes = max(window_bytes, 2 * round_bytes)
                    yield env.timeout(idle_s)
                else:  # The window outlasts the round trip, so from here on the links set the pace.
                    rest_bytes = left_bytes - round_bytes
                    yield from self._flow(rest_bytes, windowed_cap, min(rest_bytes, path.window_bytes))
                    # It goes on growing until the queue is full, which by default is a round trip's worth.
                    window_bytes = 2 * left_bytes / (env.now - began_s) * round_trip_s
                    round_bytes = left_bytes
            left_bytes -= round_bytes
            asked_bytes = math.inf
        yield from self._flow(left_bytes, path.cap, left_bytes)
        self._congestion_bytes = max(window_bytes, 2 * left_bytes)
        self._use(after_silence=False)

    def _flow(self, size_bytes: float, cap: float, in_flight_bytes: float) -> Steps:
        network = self._network
        if size_bytes and self.path.channels:
            flow = network.flows.start(self.path.channels, cap, size_bytes, in_flight_bytes)
            try:
                yield flow
            except simpy.Interrupt:
                self.sent_bytes += size_bytes - network.flows.cancel(flow)
                raise
        elif size_bytes and cap < math.inf:
            began_s = network.env.now
            try:
                yield network.env.timeout(size_bytes / cap)
            except simpy.Interrupt:
                self.sent_bytes += (network.env.now - began_s) * cap
                raise
        self.sent_bytes += size_bytes
