"""A TCP connection: slow start and the window, round by round, until the network is what holds it back."""

import math
from collections.abc import Generator
from typing import Any

import simpy

from testbed.engines.simulation.network import Obstacle, Path, SimulatedNetwork
from testbed.model.constants import SEGMENT_BYTES, SHORTEST_TIMEOUT_S

Steps = Generator[simpy.Event, Any, None]

_INITIAL_WINDOW_BYTES = 10 * SEGMENT_BYTES
# What a reader asks for together with its open. It asks for the rest a round trip later.
_FIRST_BLOCK_BYTES = 64 << 10


class Unreachable(Exception):
    """A host has refused a connection, or been silent for too long. Nothing has moved `since_s`."""

    def __init__(self, host: str, since_s: float) -> None:
        super().__init__(host, since_s)
        self.host, self.since_s = host, since_s


class _PathChanged(Exception):
    pass


def shared(env: simpy.Environment, steps: Generator[simpy.Event, Any, Any]) -> simpy.Process:
    """A process whose failure is for those who wait for it, of whom there may be none left."""
    process = env.process(steps)
    process.defused = True
    return process


def resumes_at(began_s: float, mended_s: float, round_trip_s: float) -> float:
    """When TCP next tries after an outage, since it doubles its wait at each try."""
    timeout_s = SHORTEST_TIMEOUT_S + round_trip_s
    return began_s + timeout_s * (2.0 ** math.ceil(math.log2((mended_s - began_s) / timeout_s + 1)) - 1)


class Connection:
    """One direction of one. `sent_bytes` is how far the last `send` got, should it be interrupted.

    Each step raises Unreachable at a dead host, or once its way has been blocked for the network's patience.
    """

    __slots__ = ("_congestion_bytes", "_network", "_seen", "_used_s", "path", "reverse", "sent_bytes")

    def __init__(self, network: SimulatedNetwork, path: Path) -> None:
        self._network, self.path = network, path
        self.reverse: Connection | None = None
        self._seen: simpy.Event | None = None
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

    def await_way(self) -> Steps:
        env, path = self._network.env, self.path
        began_s, was_cut = env.now, False
        deadline = env.timeout(self._network.timeout_s)
        while path.obstacle and path.changed:
            culprit, was_cut = path.culprit, was_cut or path.obstacle is Obstacle.CUT
            if path.obstacle is Obstacle.DEAD:
                self._congestion_bytes = _INITIAL_WINDOW_BYTES
                yield env.timeout(path.round_trip_s)
                raise Unreachable(culprit, began_s)
            yield path.changed | deadline
            if was_cut and not (path.obstacle or deadline.processed):
                self._congestion_bytes = _INITIAL_WINDOW_BYTES
                yield env.timeout(max(0.0, resumes_at(began_s, env.now, path.round_trip_s) - env.now)) | deadline
            if deadline.processed:
                raise Unreachable(culprit, began_s)

    def round_trips(self, count: int) -> Steps:
        if self.path.obstacle:
            yield from self.await_way()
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
        if self.path.changed:
            return self._through_changes(size_bytes, first_round_bytes)
        return self._steadily(size_bytes, first_round_bytes)

    def _through_changes(self, size_bytes: float, first_round_bytes: float) -> Steps:
        while True:
            if self.path.obstacle:
                yield from self.await_way()
            try:
                yield from self._steadily(max(0.0, size_bytes - self.sent_bytes), first_round_bytes)
                return
            except _PathChanged:
                first_round_bytes = math.inf
                self._use(after_silence=False)

    def _steadily(self, size_bytes: float, first_round_bytes: float) -> Steps:
        self._seen = self.path.changed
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
                    window_bytes = self._congestion_bytes = max(window_bytes, 2 * round_bytes)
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
        network, changed, flow = self._network, self._seen, None
        if changed and changed.triggered:
            raise _PathChanged
        if not size_bytes or (not self.path.channels and cap == math.inf):
            self.sent_bytes += size_bytes
            return
        began_s = network.env.now
        if self.path.channels:
            flow = network.flows.start(self.path.channels, cap, size_bytes, in_flight_bytes)
        done = flow or network.env.timeout(size_bytes / cap)
        try:
            yield done | changed if changed else done
            if not done.processed:
                raise _PathChanged
        except (simpy.Interrupt, _PathChanged):
            self.sent_bytes += size_bytes - network.flows.cancel(flow) if flow else (network.env.now - began_s) * cap
            raise
        self.sent_bytes += size_bytes
