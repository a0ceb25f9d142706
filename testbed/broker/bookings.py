"""A planner's groups of jobs, from being asked about to joining their workers' queues."""

import math
from collections import defaultdict
from functools import partial

from testbed.broker.agenda import Agenda
from testbed.broker.desk import Booking, PolicyDesk, Rejection
from testbed.broker.execution import Execution
from testbed.broker.jobs import Jobs
from testbed.broker.ledger import Entry, Slot, State
from testbed.broker.pools import Pools
from testbed.model.jobs import Job


class Bookings:
    def __init__(self, agenda: Agenda, desk: PolicyDesk, jobs: Jobs, pools: Pools, execution: Execution) -> None:
        self._agenda, self._desk, self._jobs, self._pools, self._execution = agenda, desk, jobs, pools, execution
        self._unasked: dict[str, list[Entry]] = defaultdict(list)
        for entry in jobs.entries.values():
            self._unasked[entry.task.job.group].append(entry)
        self._unanswered: dict[str, list[Entry]] = {}
        self._due: dict[Entry, Slot] = {}

    def group_to_plan(self, entry: Entry) -> tuple[Job, ...]:
        """The job's whole group if it is the first of them to be due, else nothing."""
        group = self._unasked.pop(entry.task.job.group, [])
        if group:
            self._unanswered[entry.task.job.group] = group
        return tuple(member.task.job for member in group)

    def reject(self, rejection: Rejection) -> None:
        for entry in self._answered_group(rejection.job):
            self._jobs.abandon(entry, "unplaced", f"rejected by {self._desk.name}: {rejection.reason}")

    def book(self, booking: Booking) -> None:
        first, now = next(iter(booking.places)), self._agenda.now
        group = self._answered_group(first)
        if booking.places.keys() != {entry.task.job for entry in group}:
            raise self._desk.fault(first.name, f"must book all the jobs of {first.group} together, and no others")
        for entry in group:
            job = entry.task.job
            worker, start_s = booking.places[job]
            if not now <= start_s < math.inf:
                raise self._desk.fault(job.name, f"booked a start at {start_s} s, but it is now {now} s")
            slot = self._desk.slot_chosen(job, worker, self._pools.of(entry.task).slots)
            self._agenda.at(start_s, partial(self._on_due, entry, slot), promising=True)

    def _answered_group(self, job: Job) -> list[Entry]:
        if job.group not in self._unanswered:
            raise self._desk.fault(job.name, "answered twice for its group")
        return self._unanswered.pop(job.group)

    def _on_due(self, entry: Entry, slot: Slot) -> None:
        self._due[entry] = slot
        self.start_if_due(entry)

    def start_if_due(self, entry: Entry) -> None:
        if entry.state is State.WAITING and (slot := self._due.pop(entry, None)):
            if slot.present:
                self._execution.assign(entry, slot)
            else:
                gone = "was lost" if slot.lost else "has left"
                self._jobs.abandon(entry, "unplaced", f"it was booked on {slot.name}, which {gone}")
