"""Estimates how far another machine's clock is from this machine's."""

import math

# How fast two quartz clocks may drift apart.
_DRIFT = 1e-4


class Clock:
    """An estimate of another machine's clock, taken from the reading that bounds it most closely.

    Adding `offset_s` to a reading of that clock gives a reading of ours. `round_trip_s` is the shortest seen.
    """

    def __init__(self) -> None:
        self.offset_s, self.round_trip_s = 0.0, math.inf
        self._error_s, self._taken_at = math.inf, 0.0

    def note(self, asked_at: float, reading: float, answered_at: float) -> None:
        """Take in a `reading` of the other clock, which was made between two readings of ours."""
        self.round_trip_s = min(self.round_trip_s, answered_at - asked_at)
        if (error_s := (answered_at - asked_at) / 2) <= self.error_s(answered_at):
            self.offset_s, self._error_s, self._taken_at = (asked_at + answered_at) / 2 - reading, error_s, answered_at

    def error_s(self, now: float) -> float:
        """Return the most by which `offset_s` can be wrong by now."""
        return self._error_s + _DRIFT * (now - self._taken_at)
