"""What a connection sends in a run of round trips after slow start."""

from typing import NamedTuple

from testbed.engines.simulation.network.cubic import CubicWindow
from testbed.engines.simulation.network.losses import RandomLosses
from testbed.engines.simulation.network.queues import Bottleneck

# The window's growth is followed in this many strides a step, and from loss to loss.
_STRIDES_PER_STEP = 8
# After so many losses the window has settled into its cycle, and the rest of a step is taken to go alike.
_LOSSES_PER_STEP = 16


class Step(NamedTuple):
    """Some rounds of one connection: their bytes, the time that they need on an empty link, and their mean window."""

    size_bytes: float
    least_s: float
    window_bytes: float
    losses: float
    # Whether the window grew until the queue overflowed.
    overflows: bool


def plan_step(
    window: CubicWindow,
    losses: RandomLosses,
    bottleneck: Bottleneck,
    *,
    loss: float,
    limit_bytes: float,
    most_rounds: float,
    most_bytes: float,
) -> Step:
    """Take the window through its next rounds, supposing that the other connections stay as they are.

    `limit_bytes` is the receiver's window. The step ends after `most_rounds`, or once it has sent `most_bytes`.
    """
    room_bytes, stride = bottleneck.room_bytes, max(1.0, most_rounds / _STRIDES_PER_STEP)
    sent_bytes = least_s = rounds_done = 0.0
    loss_count, has_overflowed = 0, False
    while rounds_done < most_rounds and sent_bytes < most_bytes and loss_count < _LOSSES_PER_STEP:
        before_bytes = min(window.bytes, limit_bytes)
        overflows = before_bytes >= room_bytes
        rounds = min(1.0 if overflows else stride, (most_bytes - sent_bytes) / before_bytes)
        if loss:
            # The window grows on the way to the next loss, so the way is halved until the loss is in the next round.
            halfway = losses.bytes_until_loss(loss) / before_bytes / 2
            rounds = min(rounds, max(1.0, min(halfway, window.steady_s / bottleneck.round_trip_s)))
        if not overflows and window.bytes < limit_bytes:
            window.grow(rounds, rounds * (bottleneck.round_trip_s + bottleneck.queue_s(before_bytes)))
            window.bytes = min(window.bytes, room_bytes)
        mean_bytes = min((before_bytes + min(window.bytes, limit_bytes)) / 2, room_bytes)
        if losses.send(rounds * mean_bytes, loss) or overflows:
            window.lose(window.bytes)
            loss_count, has_overflowed = loss_count + 1, has_overflowed or overflows
        sent_bytes += rounds * mean_bytes
        least_s += rounds * max(bottleneck.round_trip_s, mean_bytes / bottleneck.capacity)
        rounds_done += rounds
        if rounds < 1:
            break
    repeats = max(1.0, most_rounds / rounds_done) if loss_count == _LOSSES_PER_STEP else 1.0
    repeats = min(repeats, most_bytes / sent_bytes)
    return Step(repeats * sent_bytes, repeats * least_s, sent_bytes / rounds_done, repeats * loss_count, has_overflowed)
