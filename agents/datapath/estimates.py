"""Estimates of how long a read or a copy takes, for allocators and for the choice of a replica."""

import math
from typing import NamedTuple

from agents.datapath import round_trips

# TCP's payload in a 1500-byte packet with timestamps.
SEGMENT_BYTES = 1448
# Mathis and others (1997): a loss rate of p holds the mean window to this many segments over the root of p.
_MATHIS_SEGMENTS = math.sqrt(1.5)


def window_limit_bytes(tcp_window_bytes: int | None, loss: float) -> float:
    """Return the most that one TCP connection sends in a round trip, given its window and its route's loss."""
    limit_bytes = tcp_window_bytes or math.inf
    if loss:
        return min(limit_bytes, SEGMENT_BYTES * _MATHIS_SEGMENTS / math.sqrt(loss))
    return limit_bytes


class IdlePath(NamedTuple):
    """The way from an appliance to a reader, when nothing else uses it. `bytes_per_s` is that of one connection."""

    round_trip_s: float
    bytes_per_s: float

    @classmethod
    def of(cls, round_trip_s: float, link_bytes_per_s: float, window_bytes: float) -> "IdlePath":
        """Describe a path by the payload that its slowest link carries, and by its `window_limit_bytes`."""
        if not round_trip_s:
            return cls(0.0, link_bytes_per_s)
        return cls(round_trip_s, min(link_bytes_per_s, window_bytes / round_trip_s))

    def read_s(self, size_bytes: int) -> float:
        """Return the time to look a file up, open it and read this much of it over Chirp."""
        trips = round_trips.CHIRP_LOOKUP + round_trips.CHIRP_OPEN + round_trips.CHIRP_READ_REST
        return trips * self.round_trip_s + size_bytes / self.bytes_per_s

    def copy_s(self, size_bytes: int) -> float:
        """Return the time to copy one more file over GridFTP."""
        return round_trips.GRIDFTP_FETCH_FILE * self.round_trip_s + size_bytes / self.bytes_per_s
