"""Another machine's clock, as far as it can be known from here."""

import math

# How fast two quartz clocks may drift apart.
_DRIFT = 1e-4


class Clock:
    """What to add to a reading of another machine's clock, by the question that bounds it most closely."""

    def __init__(self) -> None:
        self.offset_s, self.round_trip_s = 0.0, math.inf
        self._error_s, self._taken_at = math.inf, 0.0

    def note(self, asked_at: float, reading: float, answered_at: float) -> None:
        self.round_trip_s = min(self.round_trip_s, answered_at - asked_at)
        if (error_s := (answered_at - asked_at) / 2) <= self.error_s(answered_at):
            self.offset_s, self._error_s, self._taken_at = (asked_at + answered_at) / 2 - reading, error_s, answered_at

    def error_s(self, now: float) -> float:
        return self._error_s + _DRIFT * (now - self._taken_at)
