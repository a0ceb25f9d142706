"""The two plug-ins that place jobs. They propose; the broker checks and acts."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Protocol

from testbed.model.events import Event
from testbed.model.resolved.jobs import Job
from testbed.plugins.grid import Grid, Worker
from testbed.plugins.service import Service

Bookings = Mapping[Job, tuple[Worker, float] | tuple[Worker, float, float]]


class PolicyCalls(Protocol):
    """Where the broker takes a policy's requests."""

    def set_timer(self, delay_s: float, tag: str) -> None: ...

    def add_metric(self, name: str, amount: float) -> None: ...

    def charge_messages(self, size_bytes: int, count: int, directories: int) -> None: ...

    def stage(self, dataset: str, site: str) -> None: ...

    def book(self, bookings: Bookings, strictly: bool, note: str) -> None: ...

    def request(self, site: str, path: str, body: bytes) -> int: ...

    def record_schedule(self, job: Job, utilization: float, fragmentation: float) -> None: ...

    def reject(self, job: Job, reason: str, cause: str) -> None: ...


class Policy:
    """What allocators and planners share. Each run gets a new instance."""

    # Set by the broker before `start`, so that a subclass's constructor need not call ours.
    _policy_calls: PolicyCalls

    def services(self, grid: Grid) -> Mapping[str, Service]:
        """Called once, before the run: what is to be served at which sites."""
        return {}

    def request(self, site: str, path: str, body: bytes) -> int:
        """Send text to the service at a site. A `service_answered` event follows, with the number returned here."""
        return self._policy_calls.request(site, path, body)

    def start(self, grid: Grid) -> None:
        """Called once, at time 0, with a view of the whole grid that stays valid."""

    def observe(self, event: Event) -> None:
        """Called for each event, once the grid shows its effect."""

    def set_timer(self, delay_s: float, tag: str = "") -> None:
        """Ask for a `timer_fired` event, after which waiting jobs are offered again."""
        self._policy_calls.set_timer(delay_s, tag)

    def add_metric(self, name: str, amount: float) -> None:
        """Add to a total that becomes a column of summary.csv."""
        self._policy_calls.add_metric(name, amount)

    def charge_message(self, size_bytes: int, count: int = 1, directories: int = 1) -> None:
        """Count messages, each of which keeps that many directory machines busy while they send or receive it."""
        self._policy_calls.charge_messages(size_bytes, count, directories)

    def stage(self, dataset: str, site: str) -> None:
        """Have a dataset copied to a site. A `copy_ended` event follows, and waiting jobs are offered again."""
        self._policy_calls.stage(dataset, site)


class Allocator(Policy, ABC):
    """Places one job at a time."""

    @abstractmethod
    def place(self, job: Job, grid: Grid) -> Worker | None:
        """One of `grid.workers`, where the job queues if it is busy; or None to be asked again later."""


class Planner(Policy, ABC):
    """Places all the jobs of one entry or workflow together, with start times, or none of them."""

    @abstractmethod
    def plan(self, jobs: Sequence[Job], grid: Grid) -> None:
        """Called when the first of the jobs is due. Answer with `book` or `reject`, now or from `observe`."""

    def book(self, bookings: Bookings, *, strictly: bool = False, note: str = "") -> None:
        """Give every job of a group its worker, the time at which it joins that worker's queue, and perhaps an end.

        With `strictly`, a job that runs for longer than it was booked is killed. `note` goes into the log.
        """
        self._policy_calls.book(bookings, strictly, note)

    def reject(self, jobs: Sequence[Job], reason: str, cause: str = "") -> None:
        """End a whole group as unplaced. Rejections are counted by `cause`, which is one word."""
        self._policy_calls.reject(jobs[0], reason, cause)

    def record_schedule(self, job: Job, utilization: float, fragmentation: float) -> None:
        """Log the schedule's state, each from 0 to 1, before answering for the job's group."""
        self._policy_calls.record_schedule(job, utilization, fragmentation)
