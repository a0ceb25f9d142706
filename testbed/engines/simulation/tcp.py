"""The model of a TCP connection: slow start and the window, round by round, until the links set the pace."""

import math
from collections.abc import Generator
from typing import Any

import simpy

from agents.datapath.estimates import SEGMENT_BYTES
from testbed.engines.simulation.flows import Flow
from testbed.engines.simulation.network import Obstacle, Path, SimulatedNetwork
from testbed.model.constants import SHORTEST_TIMEOUT_S

# The body of a SimPy process, or a part of one.
Steps = Generator[simpy.Event, Any, None]

_INITIAL_WINDOW_BYTES = 10 * SEGMENT_BYTES


class Unreachable(Exception):
    """The error that a host has refused a connection, or has been silent for too long.

    Nothing has moved since `since_s`.
    """

    def __init__(self, host: str, since_s: float) -> None:
        super().__init__(host, since_s)
        self.host, self.since_s = host, since_s


class _PathChanged(Exception):
    """The signal that a link or a host on a transfer's path has changed, so that the rest must be planned again."""


def shared_process(env: simpy.Environment, steps: Generator[simpy.Event, Any, Any]) -> simpy.Process:
    """Start a process that may fail when nobody waits for it any more, without that stopping the simulation."""
    process = env.process(steps)
    process.defused = True
    return process


def resumes_at(began_s: float, mended_s: float, round_trip_s: float) -> float:
    """Return when TCP first tries again after an outage has ended. It doubles its wait at each try."""
    timeout_s = SHORTEST_TIMEOUT_S + round_trip_s
    return began_s + timeout_s * (2.0 ** math.ceil(math.log2((mended_s - began_s) / timeout_s + 1)) - 1)


class Sending:
    """The bytes of one file or message, on their way over a connection."""

    __slots__ = ("done_bytes", "flow", "path_changed", "size_bytes")

    def __init__(self, size_bytes: float) -> None:
        self.size_bytes = size_bytes
        # What has been sent, apart from the progress of the present flow.
        self.done_bytes = 0.0
        self.flow: Flow | None = None
        self.path_changed: simpy.Event | None = None

    @property
    def sent_bytes(self) -> float:
        return self.done_bytes + self.flow.sent_bytes if self.flow else self.done_bytes


class Connection:
    """One direction of a TCP connection, with its congestion window.

    If the connection `is_shared`, several files may be on it at once. They divide its window and its rate evenly.
    Each step raises Unreachable at a dead host, or once the path has been blocked for the network's timeout.
    """

    __slots__ = ("_congestion_bytes", "_is_shared", "_network", "_used_s", "path", "reverse", "sendings")

    def __init__(self, network: SimulatedNetwork, path: Path, *, is_shared: bool = False) -> None:
        self._network, self.path, self._is_shared = network, path, is_shared
        self.reverse: Connection | None = None
        # What a shared connection is sending now.
        self.sendings: list[Sending] = []
        self._congestion_bytes: float = _INITIAL_WINDOW_BYTES
        self._used_s = 0.0

    @property
    def bytes_per_s(self) -> float:
        """The rate at which a shared connection is sending now."""
        window_bytes = self.path.window_bytes
        if not self._network.ideal:
            window_bytes = min(window_bytes, self._congestion_bytes)
        link_rate = sum(sending.flow.bytes_per_s for sending in self.sendings if sending.flow)
        return min(window_bytes / self.path.round_trip_s, link_rate or math.inf)

    def await_path(self) -> Steps:
        """Wait until the path is no longer blocked."""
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
        """Make small requests, one after another."""
        if self.path.obstacle:
            yield from self.await_path()
        if count and self.path.round_trip_s:
            self._shrink_idle_windows()
            yield self._network.env.timeout(count * self._network.request_s(self.path))
            self._note_use()

    def send(self, sending: Sending, first_round_bytes: float = math.inf) -> Steps:
        """Send until the last byte has left. The caller adds that byte's way to the receiver."""
        if self._is_shared:
            return self._send_beside_others(sending, first_round_bytes)
        if self.path.changed:
            return self._send_through_changes(sending, first_round_bytes)
        return self._send_steadily(sending, first_round_bytes)

    def _shrink_idle_windows(self) -> None:
        """Halve each direction's window for each timeout that has passed with nothing sent, as Linux does."""
        now, timeout_s = self._network.env.now, SHORTEST_TIMEOUT_S + self.path.round_trip_s
        for direction in (self, self.reverse):
            if direction:
                if not direction.sendings and (timeouts := min(int((now - direction._used_s) / timeout_s), 64)):
                    direction._congestion_bytes = max(direction._congestion_bytes / 2**timeouts, _INITIAL_WINDOW_BYTES)
                direction._used_s = now

    def _note_use(self) -> None:
        """Note that both directions have sent, as they do for any request."""
        self._used_s = self._network.env.now
        if self.reverse:
            self.reverse._used_s = self._used_s

    def _send_beside_others(self, sending: Sending, first_round_bytes: float) -> Steps:
        if self.path.round_trip_s:
            self._shrink_idle_windows()
        self.sendings.append(sending)
        try:
            yield from self._send_through_changes(sending, first_round_bytes)
        finally:
            self.sendings.remove(sending)
            self._note_use()

    def _send_through_changes(self, sending: Sending, first_round_bytes: float) -> Steps:
        while True:
            if self.path.obstacle:
                yield from self.await_path()
            try:
                yield from self._send_steadily(sending, first_round_bytes)
                return
            except _PathChanged:
                first_round_bytes = math.inf
                self._note_use()

    def _send_steadily(self, sending: Sending, first_round_bytes: float) -> Steps:
        """Send the rest, or raise _PathChanged."""
        sending.path_changed = self.path.changed
        left_bytes = max(0.0, sending.size_bytes - sending.done_bytes)
        if not self.path.round_trip_s:
            return self._flow(sending, left_bytes, self.path.cap, left_bytes)
        return self._send_in_rounds(sending, left_bytes, first_round_bytes)

    def _send_in_rounds(self, sending: Sending, left_bytes: float, requested_bytes: float) -> Steps:
        env, path, round_trip_s = self._network.env, self.path, self.path.round_trip_s
        self._shrink_idle_windows()
        windowed_cap = min(path.cap, path.window_bytes / round_trip_s)
        while True:
            files = len(self.sendings) or 1
            congestion_bytes = math.inf if self._network.ideal else self._congestion_bytes
            largest_round_bytes = path.window_bytes / files
            round_bytes = min(congestion_bytes / files, largest_round_bytes, requested_bytes)
            # A round leaves in a burst, unless other files take their turns within the same window.
            burst_cap = windowed_cap if files > 1 else path.cap
            if left_bytes <= round_bytes:
                break
            if round_bytes == largest_round_bytes:
                # The window has stopped growing, so all the rounds but the last are one flow.
                round_bytes *= math.ceil(left_bytes / round_bytes) - 1
                yield from self._flow(sending, round_bytes, windowed_cap, largest_round_bytes)
            else:
                began_s = env.now
                yield from self._flow(sending, round_bytes, burst_cap, round_bytes)
                if (idle_s := began_s + round_trip_s - env.now) > 0:
                    yield env.timeout(idle_s)
                    self._grow_window(2 * round_bytes * files)
                else:
                    # The window outlasts the round trip, so from here on the links set the pace.
                    rest_bytes = left_bytes - round_bytes
                    yield from self._flow(sending, rest_bytes, windowed_cap, min(rest_bytes, largest_round_bytes))
                    # The window goes on growing until the queue is full, which by default is a round trip's worth.
                    self._congestion_bytes = 2 * files * left_bytes / (env.now - began_s) * round_trip_s
                    round_bytes = left_bytes
            left_bytes -= round_bytes
            requested_bytes = math.inf
        yield from self._flow(sending, left_bytes, burst_cap, left_bytes)
        self._grow_window(2 * left_bytes * files)
        self._note_use()

    def _grow_window(self, window_bytes: float) -> None:
        self._congestion_bytes = max(self._congestion_bytes, window_bytes)

    def _flow(self, sending: Sending, size_bytes: float, cap: float, in_flight_bytes: float) -> Steps:
        """Move bytes at this connection's share of the links, and at no more than `cap` bytes a second."""
        network, changed, channels = self._network, sending.path_changed, self.path.channels
        if changed and changed.triggered:
            raise _PathChanged
        if not size_bytes or (not channels and cap == math.inf):
            sending.done_bytes += size_bytes
            return
        began_s, flow = network.env.now, None
        if channels or self._is_shared:
            shared_connection = self if self._is_shared else None
            flow = sending.flow = network.flows.start(channels, cap, size_bytes, in_flight_bytes, shared_connection)
        done = flow or network.env.timeout(size_bytes / cap)
        try:
            yield done | changed if changed else done
            if not done.processed:
                raise _PathChanged
        except (simpy.Interrupt, _PathChanged):
            sending.done_bytes += network.flows.cancel(flow) if flow else (network.env.now - began_s) * cap
            raise
        finally:
            sending.flow = None
        sending.done_bytes += size_bytes
