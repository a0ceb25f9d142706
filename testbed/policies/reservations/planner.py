"""Advance reservations for whole workflows, after Gehr and Schneider. Each worker is one resource."""

import math
from collections.abc import Sequence

from testbed.model.events import OVERRAN, AttemptAborted, Event, JobFinished, JobStarted
from testbed.model.resolved.jobs import Job
from testbed.model.units import parse_duration, parse_percentage
from testbed.plugins.grid import Grid, Worker
from testbed.plugins.placement import Planner
from testbed.policies.reservations import workflow_fitting
from testbed.policies.reservations.schedule import Schedule
from testbed.policies.reservations.workflow_fitting import Need, Workflow

# Finding a file's name free, creating it and closing it, and looking its folders up.
_ROUND_TRIPS_TO_WRITE = 5


class Reservations(Planner):
    """Books each task for its estimate and its transfers over idle links, plus `margin`, in whole slots.

    The schedule is sampled before a request, from the one after `skip` on, with `sample_every` requests (a number, or
    the least and the most) from one sample to the next.
    """

    def __init__(
        self,
        slot: str = "1 s",
        margin: str = "10 %",
        overrun: str = "delay",
        placement: str = "earliest",
        skip: int = 0,
        sample_every: int | Sequence[int] = 1,
    ) -> None:
        self._slot_s, self._margin = parse_duration(slot), parse_percentage(margin)
        self._gaps = [sample_every] if isinstance(sample_every, int) else list(sample_every)
        if self._slot_s < 0.001:
            raise ValueError("slot must be at least 1 ms")
        if overrun not in ("delay", "kill") or placement not in ("earliest", "least-fragmenting"):
            raise ValueError("overrun must be delay or kill, and placement earliest or least-fragmenting")
        if not all(isinstance(n, int) for n in (skip, *self._gaps)) or not 1 <= self._gaps[0] <= self._gaps[-1]:
            raise ValueError("skip must be a whole number, and sample_every one or [LEAST, MOST], from 1")
        self._kills, self._avoids, self._until_sample = overrun == "kill", placement != "earliest", skip
        self._booked: dict[str, tuple[float, float, float]] = {}  # Its start, its end and its deadline.
        self._ends_by: dict[str, float] = {}

    def start(self, grid: Grid) -> None:
        self._resources = sorted(grid.workers, key=lambda worker: -worker.cpus)
        self._schedule, self._empty = (Schedule([worker.cpus for worker in self._resources]) for _ in range(2))
        self._numbers = {worker: number for number, worker in enumerate(self._resources)}

    def plan(self, jobs: Sequence[Job], grid: Grid) -> None:
        for schedule in (self._schedule, self._empty):
            schedule.forget_before(self._slot_of(grid.now) - 1)
        if problem := self._unbookable(jobs, grid):
            self.reject(jobs, problem, "shape")
            return
        workflow = Workflow(self._needs(jobs, grid))
        self._sample(workflow, grid)
        places = workflow_fitting.fit(self._schedule, workflow, avoid_fragmentation=self._avoids)
        if places is None and self._avoids:
            places = workflow_fitting.fit(self._schedule, workflow)
        if places is None:
            cause, reason = workflow_fitting.cause_of_failure(self._schedule, self._empty, workflow)
            self.reject(jobs, reason, cause)
            return
        bookings = {}
        for job in jobs:
            place = places[job.name]
            start_s, end_s = max(grid.now, place.start * self._slot_s), place.end * self._slot_s
            bookings[job] = (self._resources[place.resource], start_s, end_s)
            if not job.book_only:
                self._booked[job.name] = (start_s, end_s, math.inf if job.deadline_s is None else job.deadline_s)
        self.book(bookings, strictly=self._kills)

    def _slot_of(self, t: float) -> int:
        """The first that begins at `t` or later."""
        return math.ceil(t / self._slot_s - 1e-9)

    def _unbookable(self, jobs: Sequence[Job], grid: Grid) -> str | None:
        names = {job.name for job in jobs}
        for job in jobs:
            if job.estimate_s is None:
                return f"{job.name} has no estimate, so there is no telling how long to book"
            if not grid.suiting(job):
                return f"no worker suits {job.name}"
            if strangers := [name for name in job.after if name not in names and name not in self._booked]:
                return f"{job.name} waits for {strangers[0]}, which is not booked; give them the same workflow"
        return None

    def _needs(self, jobs: Sequence[Job], grid: Grid) -> list[Need]:
        lengths = [
            sorted((self._numbers[worker], self._length(job, worker, grid)) for worker in grid.suiting(job))
            for job in jobs
        ]
        starts = []
        for job in jobs:
            outside = (self._booked[name][1] for name in job.after if name in self._booked)
            starts.append(self._slot_of(max(grid.now, job.submit_s + job.book_ahead_s, *outside)))
        # Without a deadline: late enough for all of it to run in turn on a grid that has emptied.
        horizon = max(self._schedule.booked_until, *starts) + sum(max(length for _, length in own) for own in lengths)
        return [
            Need(
                job,
                own,
                min(length for _, length in own),
                start,
                horizon if job.deadline_s is None else math.floor(job.deadline_s / self._slot_s + 1e-9),
            )
            for job, own, start in zip(jobs, lengths, starts, strict=True)
        ]

    def _length(self, job: Job, worker: Worker, grid: Grid) -> int:
        duration_s = (job.estimate_s or 0.0) / worker.speed
        if job.inputs:
            duration_s += sum(time_s for read in job.inputs if (time_s := grid.transfer_time(read, worker)) < math.inf)
        if job.output_bytes:
            route = grid.route(worker.site, grid.broker)
            duration_s += job.output_bytes * 8 / route.rate_bps + _ROUND_TRIPS_TO_WRITE * 2 * route.delay_s
        return math.ceil(duration_s * (1 + self._margin) / self._slot_s - 1e-9) or 1

    def _sample(self, workflow: Workflow, grid: Grid) -> None:
        """Over the request's own time, from its earliest start to its deadline."""
        self._until_sample -= 1
        start, end = workflow.window
        if self._until_sample < 0 and start < end:
            self._until_sample = grid.rng.randint(self._gaps[0], self._gaps[-1]) - 1
            job = workflow.stages[0][0].job
            self.record_schedule(job, self._schedule.utilization(start, end), self._schedule.fragmentation(start, end))

    def observe(self, event: Event) -> None:
        if isinstance(event, JobStarted):
            start_s, end_s, _ = self._booked[event.job]
            self._ends_by[event.job] = event.t + end_s - start_s
            self.add_metric("late_starts", event.t > start_s + self._slot_s)
        elif isinstance(event, JobFinished | AttemptAborted):
            was_killed = event.reason.startswith(OVERRAN)
            self.add_metric("overruns", was_killed or event.t > self._ends_by.pop(event.job) * (1 + 1e-9))
            self.add_metric("missed_deadlines", event.t > self._booked[event.job][2] * (1 + 1e-9))
