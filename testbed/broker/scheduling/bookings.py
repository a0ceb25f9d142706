"""A planner's groups of jobs, from being asked about to joining their workers' queues."""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Sequence
from functools import partial

from testbed.broker.agenda import Agenda
from testbed.broker.ledger import Entry, Slot, State
from testbed.broker.scheduling.execution import Execution
from testbed.broker.scheduling.jobs import Jobs
from testbed.broker.scheduling.policy_calls import Booking, CheckedPolicyCalls, Rejection
from testbed.model import events
from testbed.model.resolved.experiment import Experiment
from testbed.model.resolved.jobs import Job
from testbed.model.resolved.workflows import synchronous_groups

# Enough for the report's chart. Where nothing runs, the rest would only fill the log.
_UNRUN_BOOKINGS_LOGGED = 200


class Bookings:
    """`to_plan` holds the groups that the planner is to be asked about. Those that are only booked are in no ledger."""

    def __init__(
        self, experiment: Experiment, agenda: Agenda, policy_calls: CheckedPolicyCalls, jobs: Jobs, execution: Execution
    ) -> None:
        self._agenda, self._policy_calls, self._jobs, self._execution = agenda, policy_calls, jobs, execution
        self._unasked: dict[str, list[Job]] = defaultdict(list)
        for spec in experiment.specs:
            self._unasked[spec.job.group].append(spec.job)
        self.to_plan: deque[tuple[Job, ...]] = deque()
        self.unanswered: dict[str, Sequence[Job]] = {}
        self.requests_left = experiment.request_count
        self._requests = heapq.merge(*experiment.requests(), key=lambda jobs: jobs[0].submit_s)
        self._due: dict[Entry, Slot] = {}
        self._partners: dict[Entry, list[Entry]] = {}
        self._unrun_bookings = 0
        self._await_request()

    def on_due(self, entry: Entry) -> None:
        """The first job of a group to be due brings all of it before the planner."""
        if group := self._unasked.pop(entry.spec.job.group, None):
            self._ask(tuple(group))

    def _await_request(self) -> None:
        if request := next(self._requests, None):
            self._agenda.at(request[0].submit_s, partial(self._on_request, request), promising=True)

    def _on_request(self, request: tuple[Job, ...]) -> None:
        self._ask(request)
        self._await_request()

    def _ask(self, group: tuple[Job, ...]) -> None:
        self.unanswered[group[0].group] = group
        self.to_plan.append(group)

    def reject(self, rejection: Rejection) -> None:
        group = self._answered_group(rejection.job)
        self._agenda.emit(events.GroupRejected(self._agenda.now, rejection.job.group, rejection.cause))
        for job in (job for job in group if not job.book_only):
            self._jobs.abandon(
                self._jobs.entries[job.name], "unplaced", f"rejected by {self._policy_calls.name}: {rejection.reason}"
            )

    def book(self, booking: Booking) -> None:
        first, now = next(iter(booking.places)), self._agenda.now
        group = self._answered_group(first)
        if booking.places.keys() != set(group):
            raise self._policy_calls.fault(
                first.name, f"must book all the jobs of {first.group} together, and no others"
            )
        booked, starts_s = [], {job.name: place[1] for job, place in booking.places.items()}
        for job in group:
            worker, start_s, end_s = booking.places[job]
            if not (now <= start_s < math.inf and (end_s is None or start_s <= end_s < math.inf)):
                raise self._policy_calls.fault(
                    job.name, f"booked a start at {start_s} s (to {end_s}), but it is now {now} s"
                )
            if apart := [partner for partner in job.together if starts_s[partner] != start_s]:
                raise self._policy_calls.fault(job.name, f"booked it apart from {apart[0]}, with which it must start")
            slot = self._policy_calls.slot_chosen(job, worker, self._jobs.pool_for(job).slots)
            booked.append(events.Booked(job.name, slot.name, job.cpus, start_s, end_s))
            if not job.book_only:
                entry = self._jobs.entries[job.name]
                self._agenda.at(start_s, partial(self._on_start, entry, slot), promising=True)
                self._execution.booked_on[job.name] = slot.name
                if booking.strictly and end_s is not None:
                    self._execution.limits_s[entry] = end_s - start_s
        for together in () if first.book_only else synchronous_groups(group):
            entries = [self._jobs.entries[job.name] for job in together]
            self._partners |= dict.fromkeys(entries, entries)
        self._unrun_bookings += first.book_only
        is_logged = not first.book_only or self._unrun_bookings <= _UNRUN_BOOKINGS_LOGGED
        self._agenda.emit(events.GroupBooked(now, first.group, tuple(booked) if is_logged else (), booking.note))

    def _answered_group(self, job: Job) -> Sequence[Job]:
        if job.group not in self.unanswered:
            raise self._policy_calls.fault(job.name, "answered twice for its group")
        self.requests_left -= job.book_only
        return self.unanswered.pop(job.group)

    def _on_start(self, entry: Entry, slot: Slot) -> None:
        self._due[entry] = slot
        self.start_if_due(entry)

    def start_if_due(self, entry: Entry) -> None:
        """Jobs that must start together wait until the last of them can."""
        entries = self._partners.get(entry, [entry])
        if all(each.state is State.WAITING and each in self._due for each in entries):
            slots = [self._due.pop(each) for each in entries]
            gone = next((slot for slot in slots if not slot.present), None)
            for each, slot in zip(entries, slots, strict=True):
                if gone:
                    how = "was lost" if gone.lost else "has left"
                    self._jobs.abandon(
                        each,
                        "unplaced",
                        f"it was booked {'on' if gone is slot else 'with a job on'} {gone.name}, which {how}",
                    )
                else:
                    self._execution.assign(each, slot)
