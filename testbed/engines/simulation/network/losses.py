"""Which packets a lossy link loses."""

import math

from agents.datapath.tcp import SEGMENT_BYTES


class LossGaps:
    """How much a path carries from one random loss to the next, in units of the mean.

    The gaps are exponentially distributed, but are not drawn by chance: they take the distribution's median, then its
    quartiles, and so on. One simulated run is then a typical run, where a real one may be lucky or unlucky.
    """

    __slots__ = ("_count",)

    def __init__(self) -> None:
        self._count = 0

    def next_gap(self) -> float:
        self._count += 1
        digits = format(self._count, "b")
        return -math.log(int(digits[::-1], 2) / 2 ** len(digits))


class RandomLosses:
    """The place in one connection's bytes of its next random loss."""

    __slots__ = ("_gaps", "_left")

    def __init__(self, gaps: LossGaps) -> None:
        self._gaps = gaps
        self._left: float | None = None

    def bytes_until_loss(self, loss: float) -> float:
        if not loss:
            return math.inf
        if self._left is None:
            self._left = self._gaps.next_gap()
        return self._left / loss * SEGMENT_BYTES

    def send(self, size_bytes: float, loss: float) -> bool:
        """Move on by these bytes, and return whether they meet a loss. Several in one round count as one."""
        if (left_bytes := self.bytes_until_loss(loss) - size_bytes) < math.inf:
            self._left = left_bytes * loss / SEGMENT_BYTES if left_bytes > 1e-6 else None
            return self._left is None
        return False
