"""What limits one TCP connection: its window, its route's loss, and the timeouts that loss causes."""

import math

# TCP's payload in a 1500-byte packet with timestamps.
SEGMENT_BYTES = 1448
# What Linux adds to the round trip, at least, before it takes silence for loss.
SHORTEST_TIMEOUT_S = 0.2
# Its first timeout, before it has measured a round trip.
HANDSHAKE_TIMEOUT_S = 1.0
# Mathis and others (1997): a loss rate of p holds the mean window to this many segments over the root of p.
_MATHIS_SEGMENTS = math.sqrt(1.5)
# Linux gives up on a connection after this many timeouts in a row.
_MOST_TIMEOUTS = 15
_LONGEST_TIMEOUT_S = 120.0


def window_limit_bytes(tcp_window_bytes: int | None, loss: float) -> float:
    """Return about the most that a long transfer sends in a round trip, given its window and its route's loss."""
    limit_bytes = tcp_window_bytes or math.inf
    if loss:
        return min(limit_bytes, SEGMENT_BYTES * _MATHIS_SEGMENTS / math.sqrt(loss))
    return limit_bytes


def lone_packet_stall_s(loss: float, back_loss: float, first_timeout_s: float) -> float:
    """Return the mean time that timeouts add to a packet with none behind it, such as a request.

    No later packet can reveal its loss, or that of its answer. So the sender waits, and twice as long at each try.
    """
    failing = 1 - (1 - loss) * (1 - back_loss)
    waits_s = (min(first_timeout_s * 2**tries, _LONGEST_TIMEOUT_S) for tries in range(_MOST_TIMEOUTS))
    return sum(failing**tries * wait_s for tries, wait_s in enumerate(waits_s, 1))


def stall_s_per_byte(loss: float, back_loss: float, round_trip_s: float) -> float:
    """Return the mean time that timeouts add to each byte of a transfer.

    Later packets reveal a lost one at once. But where loss is frequent enough to matter the window is small, so the
    packet that is sent again has none behind it.
    """
    if not loss:
        return 0.0
    return loss * lone_packet_stall_s(loss, back_loss, SHORTEST_TIMEOUT_S + round_trip_s) / SEGMENT_BYTES
