"""The broker's present time, and the actions that it has scheduled for later."""

import heapq
import itertools
import math
from collections.abc import Callable


class Timeline:
    """The present time, as the engine last gave it, and a queue of the actions that are due later.

    Actions that are due at the same time run in the order in which they were added.
    """

    def __init__(self) -> None:
        self.now = 0.0
        # When the next action is due; infinite if there is none.
        self.next_s = math.inf
        # How many of the queued actions may let a waiting job run, and so are worth keeping the run alive for.
        self.unblocking_actions = 0
        self._queue: list[tuple[float, int, bool, Callable[[], None]]] = []
        self._serial = itertools.count()

    def at(self, t: float, action: Callable[[], None], *, may_unblock: bool = False) -> None:
        """Schedule an action for time `t`. `may_unblock` says that the action may let a waiting job run."""
        heapq.heappush(self._queue, (t, next(self._serial), may_unblock, action))
        if may_unblock:
            self.unblocking_actions += 1
        self.next_s = self._queue[0][0]

    def after(self, delay_s: float, action: Callable[[], None]) -> None:
        """Schedule an action so that its time minus the present is at least `delay_s`, even after rounding."""
        due_s = self.now + delay_s
        if due_s - self.now < delay_s:
            due_s = math.nextafter(due_s, math.inf)
        self.at(due_s, action)

    def run_next(self) -> None:
        _, _, may_unblock, action = heapq.heappop(self._queue)
        if may_unblock:
            self.unblocking_actions -= 1
        self.next_s = self._queue[0][0] if self._queue else math.inf
        action()
