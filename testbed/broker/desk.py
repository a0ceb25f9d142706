"""The broker's dealings with its policy: guarded calls to it, and the requests that it makes."""

import heapq
import itertools
import math
import re
import traceback
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from testbed.model.errors import PolicyError
from testbed.model.jobs import Job
from testbed.policies.base import Policy
from testbed.policies.grid import Worker

T = TypeVar("T")
Bookings = Mapping[Job, tuple[Worker, float]]


class PolicyDesk:
    """Requests are only noted here, so the ledger never changes while the policy is looking at it."""

    def __init__(self, policy: Policy, name: str, clock: Callable[[], float]) -> None:
        self.name = name
        self.observes = type(policy).observe is not Policy.observe
        self.timers: list[tuple[float, int, str]] = []
        self.metrics: dict[str, float] = {}
        self.answers: deque[Bookings | tuple[Job, str]] = deque()
        self._clock = clock
        self._serial = itertools.count()
        policy._desk = self

    def call(self, method: Callable[..., T], job: str | None, *arguments: Any) -> T:
        try:
            return method(*arguments)
        except (Exception, SystemExit) as error:
            own_frames = traceback.extract_tb(error.__traceback__)[1:]
            where = f" at {own_frames[0].filename}:{own_frames[0].lineno}" if own_frames else ""
            raise self.fault(job, f"raised {type(error).__name__}: {error}{where}") from error

    def fault(self, job: str | None, problem: str) -> PolicyError:
        return PolicyError(f"allocator {self.name}{f', on job {job},' if job else ''} {problem}")

    def set_timer(self, delay_s: float, tag: str) -> None:
        if not 0 < delay_s < math.inf:
            raise ValueError(f"a timer's delay must be above 0 and finite, not {delay_s}")
        heapq.heappush(self.timers, (self._clock() + float(delay_s), next(self._serial), str(tag)))

    def add_metric(self, name: str, amount: float) -> None:
        if name not in self.metrics and not re.fullmatch(r"[A-Za-z]\w*", name):
            raise ValueError(f"a metric's name must be a word of letters, digits and _, not {name!r}")
        if not math.isfinite(amount):
            raise ValueError(f"the metric {name} was given {amount}")
        self.metrics[name] = self.metrics.get(name, 0.0) + float(amount)

    def book(self, bookings: Bookings) -> None:
        checked = {job: (worker, float(start_s)) for job, (worker, start_s) in bookings.items()}
        if not checked or not all(isinstance(job, Job) for job in checked):
            raise ValueError("book() takes a mapping from each job to its worker and start time")
        self.answers.append(checked)

    def reject(self, job: Job, reason: str) -> None:
        if not isinstance(job, Job):
            raise TypeError("reject() takes the jobs that plan() was given")
        self.answers.append((job, str(reason)))
