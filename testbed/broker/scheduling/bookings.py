"""Advance bookings: a planner's groups of jobs, from the question to the planner until the jobs start."""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from testbed.broker.matchmaking.pools import Pool
from testbed.broker.outbox import Outbox
from testbed.broker.plugin_caller import PluginCaller
from testbed.broker.scheduling.execution import Execution
from testbed.broker.scheduling.jobs import Jobs
from testbed.broker.scheduling.policy_calls import Booking, Rejection, chosen_worker
from testbed.broker.state import JobState, Phase, WorkerState
from testbed.broker.timeline import Timeline
from testbed.model import events
from testbed.model.resolved.jobs import Job
from testbed.model.resolved.workflows import synchronous_groups

# Enough for the report's chart. Where nothing runs, the rest would only fill the log.
_UNRUN_BOOKINGS_LOGGED = 200


class Bookings:
    """The part of the broker that asks a planner about each group of jobs, and carries its answers out.

    `requests` gives, for each job entry with `book_only`, its workflows in order of time; there are `request_count`
    in all. They are booked but never run, so their jobs have no `JobState`.

    Absent workers are waited for at two points. The question about a group is postponed while every worker that suits
    one of its jobs is absent, and a booked job's start is held while its worker is absent.
    """

    def __init__(
        self,
        requests: Iterable[Iterator[tuple[Job, ...]]],
        request_count: int,
        timeline: Timeline,
        outbox: Outbox,
        caller: PluginCaller,
        jobs: Jobs,
        execution: Execution,
    ) -> None:
        self._timeline, self._outbox, self._caller = timeline, outbox, caller
        self._jobs, self._execution = jobs, execution
        self._unasked: dict[str, list[Job]] = defaultdict(list)
        for state in jobs.by_name.values():
            self._unasked[state.spec.job.group].append(state.spec.job)
        # The groups that the planner is to be asked about now.
        self.to_plan: deque[tuple[Job, ...]] = deque()
        self.unanswered: dict[str, Sequence[Job]] = {}
        self._postponed: dict[str, tuple[Job, ...]] = {}
        # The jobs that could start but for an absent worker. One job stands for all that start together.
        self._held: dict[JobState, None] = {}
        self.requests_left = request_count
        self._requests = heapq.merge(*requests, key=lambda group: group[0].submit_s)
        # The jobs whose booked start has come, each with its worker.
        self._due: dict[JobState, WorkerState] = {}
        # For each job: all the jobs that must start with it, itself included.
        self._partners: dict[JobState, list[JobState]] = {}
        self._unrun_bookings = 0
        self._await_request()

    def on_due(self, job: JobState) -> None:
        """Bring a whole group before the planner when the first of its jobs is due."""
        if group := self._unasked.pop(job.spec.job.group, None):
            self._ask_or_postpone(tuple(group))

    def _ask_or_postpone(self, group: tuple[Job, ...]) -> None:
        if self._deserted_pools(group) or self._follows_postponed(group):
            self._postponed[group[0].group] = group
        else:
            self._ask(group)

    def _deserted_pools(self, group: Sequence[Job]) -> list[Pool]:
        """Return the pools of a group's jobs that have workers, all of which are absent."""
        pools = dict.fromkeys(map(self._jobs.pool_for, group))
        return [pool for pool in pools if pool.ranks and not pool.present]

    def _follows_postponed(self, group: Sequence[Job]) -> bool:
        parents = (self._jobs.by_name[name].spec.job for job in group for name in job.after)
        return any(parent.group in self._postponed for parent in parents)

    def on_workers_changed(self) -> None:
        """Go on with the questions and the starts whose workers have come back."""
        postponed, self._postponed = self._postponed, {}
        for group in postponed.values():
            self._ask_or_postpone(group)
        held, self._held = self._held, {}
        for job in held:
            self.start_if_due(job)

    def pools_awaited(self) -> Iterator[Pool]:
        """Yield the pools in which a worker's return may let a job run."""
        for group in self._postponed.values():
            deserted = self._deserted_pools(group)
            if all(any(worker.comes_back for worker in pool.ranks) for pool in deserted):
                yield from deserted
        for jobs in self.unanswered.values():
            yield from map(self._jobs.pool_for, jobs)
        for job in self._held:
            absent = self._absent_workers(job)
            if all(worker.comes_back for worker in absent.values()):
                yield from (self._jobs.pool_for(partner.spec.job) for partner in absent)

    def give_up_on_absent_workers(self) -> bool:
        """End the held jobs and ask about the postponed groups after all. Return whether there were any."""
        held, postponed, self._held, self._postponed = self._held, self._postponed, {}, {}
        for job in held:
            if absent := self._absent_workers(job):
                gone = next(iter(absent.values()))
                how = "was lost" if gone.lost else "has left"
                for partner in self._partners[job]:
                    where = "on" if self._due[partner] is gone else "with a job on"
                    self._jobs.abandon(partner, "unplaced", f"it was booked {where} {gone.name}, which {how}")
        for group in postponed.values():
            self._ask(group)
        return bool(held or postponed)

    def _absent_workers(self, job: JobState) -> dict[JobState, WorkerState]:
        """Return the absent workers that are booked for a due job and its partners, by job."""
        return {partner: self._due[partner] for partner in self._partners[job] if not self._due[partner].present}

    def _await_request(self) -> None:
        if request := next(self._requests, None):
            self._timeline.at(request[0].submit_s, partial(self._on_request, request), may_unblock=True)

    def _on_request(self, request: tuple[Job, ...]) -> None:
        self._ask(request)
        self._await_request()

    def _ask(self, group: tuple[Job, ...]) -> None:
        self.unanswered[group[0].group] = group
        self.to_plan.append(group)

    def reject(self, rejection: Rejection) -> None:
        group = self._answered_group(rejection.job)
        self._outbox.emit(events.GroupRejected(self._timeline.now, rejection.job.group, rejection.cause))
        reason = f"rejected by {self._caller.name}: {rejection.reason}"
        for job in group:
            if not job.book_only:
                self._jobs.abandon(self._jobs.by_name[job.name], "unplaced", reason)

    def book(self, booking: Booking) -> None:
        """Check a planner's booking, and schedule the start of each job. Raises PolicyError if it is impossible."""
        first, now = next(iter(booking.places)), self._timeline.now
        self._note_overtaking(first.group)
        group = self._answered_group(first)
        if booking.places.keys() != set(group):
            raise self._caller.fault(first.name, f"must book all the jobs of {first.group} together, and no others")
        booked, starts_s = [], {job.name: place.start_s for job, place in booking.places.items()}
        for job in group:
            view, start_s, end_s = booking.places[job]
            if not (now <= start_s < math.inf and (end_s is None or start_s <= end_s < math.inf)):
                raise self._caller.fault(job.name, f"booked a start at {start_s} s (to {end_s}), but it is now {now} s")
            if apart := [partner for partner in job.together if starts_s[partner] != start_s]:
                raise self._caller.fault(job.name, f"booked it apart from {apart[0]}, with which it must start")
            worker = chosen_worker(self._caller, job, view, self._jobs.pool_for(job).present)
            booked.append(events.Booked(job.name, worker.name, job.cpus, start_s, end_s))
            if not job.book_only:
                state = self._jobs.by_name[job.name]
                self._timeline.at(start_s, partial(self._on_start, state, worker), may_unblock=True)
                self._execution.booked_on[job.name] = worker.name
                if booking.strictly and end_s is not None:
                    self._execution.limits_s[state] = end_s - start_s
        if first.book_only:
            self._unrun_bookings += 1
        else:
            for together in synchronous_groups(group):
                partners = [self._jobs.by_name[job.name] for job in together]
                self._partners |= dict.fromkeys(partners, partners)
        is_logged = not first.book_only or self._unrun_bookings <= _UNRUN_BOOKINGS_LOGGED
        self._outbox.emit(events.GroupBooked(now, first.group, tuple(booked) if is_logged else (), booking.note))

    def _note_overtaking(self, booked: str) -> None:
        """Count a group's jobs against each older, wider group that the planner has left unanswered."""
        jobs = self.unanswered.get(booked, ())
        for name, older in self.unanswered.items():
            if name == booked:
                return
            if not older[0].book_only and sum(job.cpus for job in older) > sum(job.cpus for job in jobs):
                self._jobs.by_name[older[0].name].overtaken_by += len(jobs)

    def _answered_group(self, job: Job) -> Sequence[Job]:
        if job.group not in self.unanswered:
            raise self._caller.fault(job.name, "answered twice for its group")
        if job.book_only:
            self.requests_left -= 1
        return self.unanswered.pop(job.group)

    def _on_start(self, job: JobState, worker: WorkerState) -> None:
        self._due[job] = worker
        self.start_if_due(job)

    def start_if_due(self, job: JobState) -> None:
        """Queue a job on its booked worker. Jobs that must start together wait until the last of them can start."""
        partners = self._partners.get(job, [job])
        if not all(partner.phase is Phase.WAITING and partner in self._due for partner in partners):
            return
        if self._absent_workers(job):
            self._held[partners[0]] = None
            return
        self._held.pop(partners[0], None)
        for partner in partners:
            self._execution.assign(partner, self._due.pop(partner))
