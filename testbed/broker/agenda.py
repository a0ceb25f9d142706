"""The broker's time, what is due later, and what it has to say now."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable

from testbed.broker.commands import AnyCommand, Output
from testbed.model.events import Event


class Agenda:
    def __init__(self, observed: bool) -> None:
        self.now = 0.0
        self.next_s = math.inf
        self.output: list[Output] = []
        self.unobserved: deque[Event] = deque()
        # How many of the things due may let a waiting job run, and so are worth waiting for.
        self.promising = 0
        self._observed = observed
        self._due: list[tuple[float, int, bool, Callable[[], None]]] = []
        self._serial = itertools.count()

    def emit(self, event: Event) -> None:
        self.output.append(event)
        if self._observed:
            self.unobserved.append(event)

    def order(self, command: AnyCommand) -> None:
        self.output.append(command)

    def at(self, t: float, action: Callable[[], None], *, promising: bool = False) -> None:
        heapq.heappush(self._due, (t, next(self._serial), promising, action))
        self.promising += promising
        self.next_s = self._due[0][0]

    def after(self, delay_s: float, action: Callable[[], None]) -> None:
        """Rounding never makes it look early to one who takes the two times apart."""
        due_s = self.now + delay_s
        self.at(due_s if due_s - self.now >= delay_s else math.nextafter(due_s, math.inf), action)

    def do_next(self) -> None:
        _, _, promising, action = heapq.heappop(self._due)
        self.promising -= promising
        self.next_s = self._due[0][0] if self._due else math.inf
        action()
