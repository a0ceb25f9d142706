"""The size of a link's queue where the experiment gives none. The emulator and the simulator both follow this."""

from testbed.model.constants import FRAME_BYTES

_SHORTEST_QUEUE_S = 0.010
# Twice TCP's initial window.
_SHORTEST_QUEUE_BYTES = 20 * FRAME_BYTES


def default_queue_bytes(bytes_per_s: float, longest_round_trip_s: float) -> float:
    """Return a queue that holds the longest round trip of the paths over the link, so that one flow can fill it."""
    return max(bytes_per_s * max(longest_round_trip_s, _SHORTEST_QUEUE_S), _SHORTEST_QUEUE_BYTES)
