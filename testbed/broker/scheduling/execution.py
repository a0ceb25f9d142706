"""Jobs on workers: queues, claims, attempts, and what follows when an attempt ends."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from types import MappingProxyType

import msgspec

from testbed.broker.agenda import Agenda
from testbed.broker.commands import Fallbacks, JobMessage, KeepAttempt, KillAttempt, SendOutput, StartAttempt
from testbed.broker.data.locator import Locator
from testbed.broker.data.replicas import Replicas
from testbed.broker.ledger import Attempt, Entry, Setback, Slot, State
from testbed.broker.matchmaking.pools import Pool, Pools
from testbed.broker.scheduling.jobs import Jobs
from testbed.model import events
from testbed.model.errors import counted
from testbed.model.resolved.datasets import OUTPUTS, dataset_of
from testbed.model.resolved.experiment import Experiment
from testbed.model.resolved.jobs import JobSpec
from testbed.model.units import format_duration

_NOTHING: Mapping[str, str] = MappingProxyType({})


class Execution:
    """A booked job has nowhere else to go, so with `booked` it fails where another would be requeued."""

    def __init__(
        self,
        experiment: Experiment,
        agenda: Agenda,
        jobs: Jobs,
        pools: Pools,
        replicas: Replicas,
        locator: Locator | None,
        *,
        booked: bool,
    ) -> None:
        self._agenda, self._jobs, self._pools, self._replicas = agenda, jobs, pools, replicas
        self._locator, self._booked = locator, booked
        self._spools = set(experiment.appliances) - {experiment.broker}
        self._data_may_go = any(event.remove for event in experiment.events)
        self._fallible = experiment.has_faults
        # Attempts and deliveries that are still to be reported.
        self.under_way = 0
        self._delivering: dict[Entry, tuple[StartAttempt, bool]] = {}  # With whether the job itself succeeded.
        self.booked_on: dict[str, str] = {}
        self.limits_s: dict[Entry, float] = {}
        self.overdue: dict[tuple[Pool, str], dict[Attempt, None]] = defaultdict(dict)

    def assign(self, entry: Entry, slot: Slot) -> None:
        entry.state = State.QUEUED
        self._agenda.emit(events.JobPlaced(self._agenda.now, entry.spec.job.name, slot.name))
        slot.queue.append(entry)
        self._start_queued(slot)

    def _start_queued(self, slot: Slot) -> None:
        while slot.queue and slot.queue[0].spec.job.cpus <= slot.free_cpus:
            entry = slot.queue.popleft()
            if slot not in self._jobs.pool_of[entry].ranks:
                self._send_back(entry, f"the claim on {slot.name} was refused, since they no longer match")
            elif problem := self._start(entry, slot):
                self._jobs.abandon(entry, "failed", problem)
        self._pools.update(slot)

    def _start(self, entry: Entry, slot: Slot) -> str | None:
        """Returns why the job cannot run, if it cannot."""
        spec, site, macros = entry.spec, slot.site.name, _NOTHING
        sources = [self._replicas.sources(read.file, read.size_bytes, site) for read in spec.job.inputs]
        if not all(sources):
            return self._replicas.why_gone(spec.job.inputs[sources.index(())].file)
        if spec.writes and self._replicas.broker in self._replicas.given_up:
            return f"its output has nowhere to go: the appliance at {self._replicas.broker} was lost"
        if spec.ad.macros and self._pools.matchmaker:
            try:
                macros = self._pools.matchmaker.expand_macros(spec, slot.site, slot.number)
            except LookupError as error:
                return f"{error} on {slot.name}"
        entry.state = State.RUNNING
        entry.attempts_made += 1
        order = StartAttempt(
            slot.name,
            spec,
            entry.attempts_made,
            spec.compute_s / slot.speed,
            tuple(sources),
            macros,
            self._guarded(spec) if self._data_may_go else _NOTHING,
            site if spec.entry.async_output and self._can_spool(spec, site) else None,
            self._messages(spec, slot) if spec.job.sends else (),
            self._fallbacks(spec, site) if self._fallible else None,
        )
        attempt = slot.running[spec.job.name] = Attempt(entry, slot, order)
        entry.running += (attempt,)
        slot.free_cpus -= spec.job.cpus
        self.under_way += 1
        self._agenda.order(order)
        if self._booked and (limit_s := self.limits_s.pop(entry, None)) is not None:
            self._agenda.at(self._agenda.now + limit_s, partial(self._end_booking, attempt, limit_s))
        if spec.entry.duplicate_after is not None and len(entry.running) == 1:
            self._agenda.at(self._agenda.now + spec.entry.duplicate_after, partial(self._note_overdue, attempt))
        return None

    def _can_spool(self, spec: JobSpec, site: str) -> bool:
        return bool(spec.writes or spec.command) and site in self._spools and site not in self._replicas.lost

    def _messages(self, spec: JobSpec, slot: Slot) -> tuple[JobMessage, ...]:
        """Return the job's messages, less those to jobs on the same worker, which cross no link."""
        messages = (JobMessage(job, self.booked_on[job], size_bytes) for job, size_bytes in spec.job.sends)
        return tuple(message for message in messages if message.worker != slot.name)

    def _fallbacks(self, spec: JobSpec, site: str) -> Fallbacks:
        if spec.command:  # A real command may read any dataset.
            return self._replicas.fallbacks(self._replicas.datasets, site)
        return self._replicas.fallbacks(dict.fromkeys(dataset_of(read.file) for read in spec.job.inputs), site)

    def _end_booking(self, attempt: Attempt, limit_s: float) -> None:
        if attempt in attempt.entry.running:
            self._kill(attempt, f"{events.OVERRAN} of {format_duration(limit_s)}")

    def _guarded(self, spec: JobSpec) -> dict[str, Sequence[str]]:
        asked = self._pools.matchmaker.datasets_asked_for(spec) if self._pools.matchmaker else []
        names = dict.fromkeys([*(dataset_of(read.file) for read in spec.job.inputs), *asked])
        return {name: self._replicas.sites_with_part_of(name) for name in names if name != OUTPUTS}

    # Duplicates

    def _note_overdue(self, attempt: Attempt) -> None:
        if attempt.entry.running == (attempt,) and attempt.entry.state is State.RUNNING:
            self.overdue[self._jobs.pool_of[attempt.entry], attempt.order.spec.job.group][attempt] = None

    def start_duplicates(self) -> None:
        """On workers that no waiting job wanted, for the longest running of an entry's last jobs."""
        for (pool, group), attempts in list(self.overdue.items()):
            while attempts and pool.idle and not (pool.waiting or self._jobs.unsubmitted[group]):
                attempt = next(iter(attempts))
                entry, name = attempt.entry, attempt.order.spec.job.name
                if entry.running == (attempt,) and entry.state is State.RUNNING:
                    spare = [slot for worker in pool.idle if name not in (slot := pool.slots[worker]).running]
                    if not spare:
                        break
                    slot = max(spare, key=lambda slot: (slot.speed, slot.name))
                    if not self._start(entry, slot):
                        self._agenda.emit(events.JobPlaced(self._agenda.now, name, slot.name))
                        self._pools.update(slot)
                del attempts[attempt]
            if not attempts:
                del self.overdue[pool, group]

    # Endings

    def on_ended(self, attempt: Attempt, report: events.AttemptEnded) -> None:
        entry, slot = attempt.entry, attempt.slot
        self._release(attempt)
        if attempt.site_miss_bytes:
            report = msgspec.structs.replace(report, site_miss_bytes=report.site_miss_bytes + attempt.site_miss_bytes)
        if entry.state is not State.RUNNING:
            self._agenda.emit(report.aborted("another attempt finished first"))
        elif report.reason and (attempt.killed_for or entry.running or isinstance(report, events.AttemptAborted)):
            reason = attempt.killed_for or report.reason
            self._agenda.emit(report.aborted(reason))
            self._set_back(entry, Setback.EVICTED if attempt.killed_for else Setback.STALE, reason)
        else:
            self._accept(attempt, report)
        self._start_queued(slot)
        self._pools.stir(self._pools.containing[slot])

    def _accept(self, attempt: Attempt, report: events.AttemptEnded) -> None:
        entry, order = attempt.entry, attempt.order
        for rival in entry.running:
            self._kill(rival, "another attempt finished first")
        if order.spool:
            entry.state = State.DELIVERING
            self.under_way += 1
            self._delivering[entry] = order, not report.reason
            self._agenda.emit(msgspec.structs.replace(report, spooled=True))
            self._agenda.order(SendOutput(order, order.spool))
            self.fail_deliveries()
        else:
            self._agenda.emit(report)
            self._complete(entry, order, succeeded=not report.reason)

    def on_delivered(self, report: events.OutputDelivered) -> None:
        entry = self._jobs.entries[report.job]
        if entry not in self._delivering or self._delivering[entry][0].attempt != report.attempt:
            return
        order, succeeded = self._delivering.pop(entry)
        self.under_way -= 1
        if report.reason and succeeded and self._fallible:
            # If a duplicate is still being killed, its end sends the job back.
            entry.state = State.RUNNING
            self._agenda.emit(events.OutputLost(self._agenda.now, report.job, report.reason))
            self._set_back(entry, Setback.STALE, report.reason)
        else:
            self._agenda.emit(report)
            self._complete(entry, order, succeeded=succeeded and not report.reason)

    def fail_deliveries(self) -> None:
        """Those from or to an appliance that is lost."""
        for order, _ in list(self._delivering.values()) if self._replicas.lost else ():
            if lost := self._replicas.lost & {order.spool, self._replicas.broker}:
                reason = f"its output was not delivered: the appliance at {min(lost)} was lost"
                self.on_delivered(
                    events.OutputDelivered(self._agenda.now, order.spec.job.name, reason, (), order.attempt)
                )

    def _complete(self, entry: Entry, order: StartAttempt, *, succeeded: bool) -> None:
        if order.provisional:
            self._agenda.order(KeepAttempt(order))
        if succeeded and entry.spec.writes:
            self._replicas.outputs_stored(entry.spec)
            self._pools.stir(self._pools)
        self._jobs.complete(entry, succeeded=succeeded)

    def vacate(self, slot: Slot, reason: str, *, asked: bool = True) -> None:
        """The worker has left, and its jobs are killed; or it is lost, and nothing more will be heard of them."""
        queued = list(slot.queue)
        slot.queue.clear()
        for attempt in list(slot.running.values()):
            if not slot.lost:
                self._kill(attempt, reason)
                continue
            self._release(attempt)
            if attempt.started:
                job, number = attempt.order.spec.job.name, attempt.order.attempt
                self._agenda.emit(events.AttemptAborted(self._agenda.now, job, number, slot.name, reason))
            if attempt.entry.state is State.RUNNING:
                # Only a job that may have brought its worker down is soon given up.
                self._set_back(attempt.entry, Setback.EVICTED if asked else Setback.LOST, reason)
        for entry in queued:
            self._send_back(entry, reason)

    def _kill(self, attempt: Attempt, reason: str) -> None:
        if not attempt.killed_for:
            attempt.killed_for = reason
            self._agenda.order(KillAttempt(attempt.order))

    def _release(self, attempt: Attempt) -> None:
        entry, slot = attempt.entry, attempt.slot
        del slot.running[entry.spec.job.name]
        entry.running = (
            tuple(other for other in entry.running if other is not attempt) if len(entry.running) > 1 else ()
        )
        slot.free_cpus += entry.spec.job.cpus
        self.under_way -= 1
        if self._locator:
            self._locator.release(attempt)

    def _set_back(self, entry: Entry, setback: Setback, reason: str) -> None:
        if entry.running:  # Its duplicate goes on.
            return
        entry.setbacks += (setback,)
        if entry.setbacks.count(setback) >= setback.limit:
            self._jobs.abandon(entry, "failed", f"{reason}, after {counted(entry.attempts_made, 'attempt')}")
        else:
            self._send_back(entry, reason)

    def _send_back(self, entry: Entry, reason: str) -> None:
        if self._booked:
            self._jobs.abandon(entry, "failed", f"{reason}, after {counted(entry.attempts_made, 'attempt')}")
        else:
            self._jobs.requeue(entry, reason)
