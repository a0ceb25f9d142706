"""The congestion window of Linux's CUBIC (RFC 9438). Its constants are Linux's own."""

import math

from agents.datapath.tcp import SEGMENT_BYTES

INITIAL_WINDOW_BYTES = 10.0 * SEGMENT_BYTES
_LEAST_WINDOW_BYTES = 2.0 * SEGMENT_BYTES
# What a loss leaves of the window.
_BETA = 0.7
# The window grows by this many bytes times the cube of the seconds since it regained its last peak.
_CUBIC_BYTES = 0.4 * SEGMENT_BYTES
# It never grows more slowly than this many bytes a round trip, which keeps pace with Reno.
_RENO_BYTES = 3 * (1 - _BETA) / (1 + _BETA) * SEGMENT_BYTES
# Until the first loss it grows by at least the first factor each round trip, and never by more than the second.
_LEAST_FIRST_GROWTH, _MOST_GROWTH = 1.05, 1.5
# HyStart ends slow start before any loss, but only from this window on.
_HYSTART_BYTES = 16 * SEGMENT_BYTES
# It judges a round by eight acknowledgements of two segments each, which the window grows by meanwhile.
_HYSTART_SAMPLE_BYTES = 8 * 2 * SEGMENT_BYTES
_HYSTART_LEAST_RISE_S, _HYSTART_MOST_RISE_S = 0.004, 0.016
# It counts acknowledgements as one train only if they come at most 2 ms apart, and each is for two segments.
_HYSTART_TRAIN_RATE = 2 * SEGMENT_BYTES / 0.002


class CubicWindow:
    """How many bytes one connection may have in flight, and how that changes with each round trip and each loss."""

    __slots__ = (
        "_age_s",
        "_least_round_trip_s",
        "_origin_bytes",
        "_peak_bytes",
        "_recovery_rounds",
        "_reno_bytes",
        "_threshold",
        "bytes",
    )

    def __init__(self) -> None:
        self.bytes = INITIAL_WINDOW_BYTES
        self._threshold = self._least_round_trip_s = math.inf
        # The window at the last loss, or 0 if there has been none.
        self._peak_bytes = 0.0
        # The window when growth along the cubic curve began, the time since then, and what Reno would have by now.
        self._origin_bytes = self._age_s = self._reno_bytes = 0.0
        # The window does not grow during the round in which lost packets are sent again.
        self._recovery_rounds = 0.0

    @property
    def in_slow_start(self) -> bool:
        return self.bytes < self._threshold

    @property
    def steady_s(self) -> float:
        """A time within which the cubic curve, however steep, adds no more than half to the window."""
        return 1.0 + self._age_s / 8

    def note_round_trip(self, round_trip_s: float) -> None:
        if round_trip_s < self._least_round_trip_s:
            self._least_round_trip_s = round_trip_s

    def slow_start(self, sent_bytes: float, round_trip_s: float, sending_s: float) -> None:
        """Grow after a round of slow start, whose bytes took `sending_s` to pass the slowest link.

        HyStart ends slow start when the round trip has risen, or when a round's acknowledgements keep coming for half
        a round trip. Both show that the path is nearly full.
        """
        self.note_round_trip(round_trip_s)
        least_s = self._least_round_trip_s
        if self._threshold == math.inf and sent_bytes >= _HYSTART_BYTES:
            risen_s = least_s + min(max(least_s / 8, _HYSTART_LEAST_RISE_S), _HYSTART_MOST_RISE_S)
            if round_trip_s > risen_s:
                self._begin_avoidance(self.bytes + _HYSTART_SAMPLE_BYTES)
                return
            if sending_s > least_s / 2 and sent_bytes >= _HYSTART_TRAIN_RATE * sending_s:
                self._begin_avoidance(max(self.bytes, sent_bytes * (1 + least_s / 2 / sending_s)))
                return
            if sending_s > risen_s:  # The next round waits behind this one, and so shows the rise.
                self._begin_avoidance(max(self.bytes, 2 * sent_bytes))
                return
        self.bytes = max(self.bytes, min(2 * sent_bytes, self._threshold))

    def grow(self, rounds: float, duration_s: float) -> None:
        """Grow for some rounds after slow start, in which the whole window was used and nothing was lost."""
        recovering = min(rounds, self._recovery_rounds)
        self._recovery_rounds -= recovering
        if recovering == rounds:
            return
        rounds, duration_s = rounds - recovering, duration_s * (1 - recovering / rounds)
        self._age_s += duration_s
        self._reno_bytes += _RENO_BYTES * rounds
        plateau_bytes = max(self._peak_bytes, self._origin_bytes)
        plateau_s = ((plateau_bytes - self._origin_bytes) / _CUBIC_BYTES) ** (1 / 3)
        # Linux aims at where the curve will be a round trip from now.
        cubic_bytes = plateau_bytes + _CUBIC_BYTES * (self._age_s + duration_s / rounds - plateau_s) ** 3
        rounds = min(rounds, 100)  # No window could grow for longer, and the powers would overflow.
        least_bytes = self.bytes if self._peak_bytes else self.bytes * _LEAST_FIRST_GROWTH**rounds
        self.bytes = min(max(cubic_bytes, self._reno_bytes, least_bytes), self.bytes * _MOST_GROWTH**rounds)

    def lose(self, window_bytes: float) -> None:
        """Shrink after a loss that was noticed when the window had reached `window_bytes`."""
        if window_bytes < self._peak_bytes:  # The connection's share is falling, so it makes room more quickly.
            self._peak_bytes = window_bytes * (1 + _BETA) / 2
        else:
            self._peak_bytes = window_bytes
        # Linux rounds down to whole segments, which takes half a segment on average.
        self._begin_avoidance(max(_BETA * window_bytes - SEGMENT_BYTES / 2, _LEAST_WINDOW_BYTES))
        self._recovery_rounds = 1.0

    def settle(self, peak_bytes: float) -> None:
        """Take the mean window of a connection that keeps growing to this peak and losing a packet there."""
        self._peak_bytes = peak_bytes
        self._begin_avoidance(max(peak_bytes * (3 + _BETA) / 4, _LEAST_WINDOW_BYTES))

    def idle(self, timeouts: int) -> None:
        """Halve for each timeout that has passed with nothing sent. Slow start then regains most of the window."""
        if self._threshold < math.inf:
            self._begin_avoidance(max(self._threshold, 0.75 * self.bytes), keeps_window=True)
        self.bytes = max(self.bytes / 2 ** min(timeouts, 64), min(self.bytes, INITIAL_WINDOW_BYTES))

    def _begin_avoidance(self, window_bytes: float, *, keeps_window: bool = False) -> None:
        self._threshold = self._origin_bytes = self._reno_bytes = window_bytes
        self._age_s = 0.0
        if not keeps_window:
            self.bytes = window_bytes
