"""How far chance could move a simulated transfer's time, which is the evidence for a simulated run's verdict.

The model gives a typical run. But when a few losses decide a connection's window, and the window decides the time, real
runs differ widely from each other, and no single figure is within 20% of them all.
"""

import math

from agents.datapath import tcp
from testbed.engines.simulation.network.paths import LinkSpread
from testbed.engines.simulation.network.queues import Bottleneck

# One loss more or less changes a window by about this factor, since a loss takes 30% of it.
_WINDOW_FACTOR = 1 / 0.7
# A window has forgotten a loss after about this many more, so longer runs of losses average out.
_LOSSES_REMEMBERED = 3


class ConnectionSpread:
    """The seconds by which chance could move the total time of one connection's transfers."""

    __slots__ = ("_chance_events", "_expected_losses", "_reported_s", "_swing_s")

    def __init__(self) -> None:
        self._chance_events = self._expected_losses = self._swing_s = self._reported_s = 0.0

    def note_chance_event(self, count: float = 1) -> None:
        """Note a loss, or an end of slow start that other connections brought about."""
        self._chance_events += count

    def note_rounds(self, size_bytes: float, window_bytes: float, bottleneck: Bottleneck, loss: float) -> None:
        """Add how much longer these bytes would have taken with a less lucky window."""
        self._expected_losses += size_bytes / tcp.SEGMENT_BYTES * loss
        if not (self._chance_events or loss):
            return
        fair_rate = bottleneck.fair_window_bytes / (bottleneck.round_trip_s + bottleneck.full_queue_s)

        def time_s(with_bytes: float) -> float:
            return size_bytes / min(fair_rate, with_bytes / bottleneck.round_trip_s)

        def extra_s(smaller_bytes: float) -> float:
            return max(0.0, time_s(smaller_bytes) - time_s(window_bytes))

        one_more_loss_s = extra_s(window_bytes / _WINDOW_FACTOR) if self._chance_events else 0.0
        # A window that no loss has cut yet would have stayed small, had a loss come early.
        early_loss_s = extra_s(tcp.window_limit_bytes(None, loss)) * min(1.0, self._expected_losses) if loss else 0.0
        self._swing_s += max(one_more_loss_s, early_loss_s)

    def report_to(self, link: LinkSpread) -> None:
        spread_s = self._swing_s / math.sqrt(max(1.0, self._chance_events / _LOSSES_REMEMBERED))
        link.largest_s = max(link.largest_s, spread_s)
        link.squares = max(0.0, link.squares + spread_s**2 - self._reported_s**2)
        self._reported_s = spread_s

    @property
    def is_zero(self) -> bool:
        return not self._swing_s
