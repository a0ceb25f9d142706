"""The broker: one state machine, events in and commands out, with no I/O and no clock of its own."""

import heapq
import math
import random
from collections.abc import Callable
from functools import partial
from typing import Any

from testbed.broker.agenda import Agenda
from testbed.broker.commands import CallService, Output
from testbed.broker.data.copies import Copies
from testbed.broker.data.locator import Locator
from testbed.broker.data.paths import Paths
from testbed.broker.data.replicas import Replicas
from testbed.broker.faults.changes import Changes
from testbed.broker.faults.disturbances import Disturbances
from testbed.broker.faults.losses import Losses
from testbed.broker.ledger import Attempt, Entry, Slot, State
from testbed.broker.matchmaking.pools import Pool, Pools
from testbed.broker.scheduling.bookings import Bookings
from testbed.broker.scheduling.execution import Execution
from testbed.broker.scheduling.grid_view import GridView, Shown
from testbed.broker.scheduling.jobs import Jobs
from testbed.broker.scheduling.policy_calls import Booking, CheckedPolicyCalls, Rejection, Sample, Staging, Timer
from testbed.model import events
from testbed.model.events import Event
from testbed.model.resolved.experiment import Experiment
from testbed.model.resolved.jobs import Job
from testbed.plugins.grid import Worker
from testbed.plugins.placement import Allocator, Planner, Policy
from testbed.plugins.replication import Replication

# A policy that only ever sets another timer, or refuses every worker that comes, must not keep a run alive for ever.
FRUITLESS_LIMIT = 1000


class Broker:
    """An engine calls `handle` at time 0, for each report, and at `wake_at`, until `finished`.

    It logs the events that come out, and carries out the commands.
    """

    def __init__(
        self, experiment: Experiment, policy: Allocator | Planner, replication: Replication | None = None
    ) -> None:
        self._policy = policy
        self._policy_calls = CheckedPolicyCalls(policy, experiment)
        agenda = self._agenda = Agenda(observed=type(policy).observe is not Policy.observe)
        self._slots = {
            name: Slot(name, site, number, site.speed_of(number), site.cpus)
            for site in experiment.network.sites.values()
            for number, name in enumerate(site.worker_names)
        }
        pools = self._pools = Pools(experiment, list(self._slots.values()))
        paths = Paths(
            experiment.network,
            experiment.entry.tcp.window,
            experiment.entry.header_factor,
            ideal_links=experiment.entry.ideal_links,
        )
        replicas = self._replicas = Replicas(experiment, paths)
        copies = self._copies = Copies(agenda, replicas, paths, pools, fallible=experiment.has_faults)
        jobs = self._jobs = Jobs(experiment, agenda, pools)
        locator = self._locator = (
            Locator(experiment, replication or Replication(), agenda, replicas, paths, copies)
            if experiment.locates_reads
            else None
        )
        booked = isinstance(policy, Planner)
        execution = self._execution = Execution(experiment, agenda, jobs, pools, replicas, locator, booked=booked)
        self._bookings = Bookings(experiment, agenda, self._policy_calls, jobs, execution) if booked else None
        disturbances = Disturbances(experiment, agenda, paths)
        self._changes = Changes(experiment, agenda, self._slots, pools, copies, execution)
        losses = Losses(experiment, agenda, self._slots, pools, replicas, copies, execution, disturbances.explains)
        rng = random.Random(f"{experiment.entry.seed}/allocator")
        views: dict[Worker, Slot] = {slot.view: slot for slot in self._slots.values()}
        self._shown = Shown(agenda, views, replicas, paths, copies, rng, jobs.pool_for)
        self._handlers: dict[type[Event], Callable[[Any], None]] = {
            events.JobStarted: self._on_started,
            events.InputWanted: self._on_wanted,
            events.JobFinished: self._on_ended,
            events.AttemptAborted: self._on_ended,
            events.OutputDelivered: execution.on_delivered,
            events.CacheChanged: self._on_cache_changed,
            events.SiteCacheChanged: self._on_site_cache_changed,
            events.FileCopied: copies.on_copied,
            events.CopyEnded: copies.on_ended,
            events.WorkerLost: losses.on_worker_lost,
            events.WorkerReturned: losses.on_worker_returned,
            events.ApplianceLost: losses.on_appliance_lost,
            events.ApplianceReturned: losses.on_appliance_returned,
            events.ServiceAnswered: self._on_answered,
            events.LinksSampled: paths.sampled,
        }
        self._warm_up_jobs = int(experiment.entry.warm_up * len(experiment.specs)) or -1
        self._timers = self._fruitless_timers = self._turns_at_last_placing = 0
        self._started = False
        self._unanswered_calls = 0
        self.services = dict(self._policy_calls.call(policy.services, None, GridView(pools.everyone, self._shown)))
        self._policy_calls.served_sites = self.services.keys()

    @property
    def finished(self) -> bool:
        if self._jobs.unended or self._execution.under_way or self._unanswered_calls:
            return False
        return not (self._bookings and self._bookings.requests_left)

    @property
    def wake_at(self) -> float:
        """When something is next due with no report arriving; infinite if nothing is."""
        return min(self._jobs.next_s, self._agenda.next_s)

    @property
    def metrics(self) -> dict[str, float]:
        return self._policy_calls.metrics

    def handle(self, now: float, report: Event | None = None) -> list[Output]:
        """Raises PolicyError if a policy fails; `take_output` then gives what came before the fault."""
        agenda, jobs = self._agenda, self._jobs
        agenda.now = now
        if not self._started:
            self._started = True
            self._policy_calls.call(self._policy.start, None, GridView(self._pools.everyone, self._shown))
        if report is not None:
            self._handlers[type(report)](report)
        self._settle()
        while jobs.next_s <= now or agenda.next_s <= now:
            if agenda.next_s <= jobs.next_s:
                agenda.do_next()
            elif self._bookings:
                self._bookings.on_due(jobs.take_due())
            else:
                jobs.take_due()
            self._settle()
        if self._execution.overdue:
            self._execution.start_duplicates()
            self._settle()
        if not self._execution.under_way and not self.finished:
            self._end_if_stuck()
        return self.take_output()

    def take_output(self) -> list[Output]:
        output, self._agenda.output = self._agenda.output, []
        return output

    def _settle(self) -> None:
        """Follow up all that has happened. Jobs that were waiting come before those that are new."""
        agenda, jobs = self._agenda, self._jobs
        while True:
            if agenda.unobserved or self._policy_calls.requests:
                self._hear_policy()
            elif self._pools.stirred:
                self._offer_waiting()
            elif jobs.ready:
                self._submit(*jobs.ready.popleft())
            elif self._bookings and self._bookings.to_plan:
                self._plan(self._bookings.to_plan.popleft())
            else:
                return

    def _hear_policy(self) -> None:
        """Tell it what has happened, and act on its requests, until neither is left."""
        unobserved, requests = self._agenda.unobserved, self._policy_calls.requests
        while unobserved or requests:
            if unobserved:
                event = unobserved.popleft()
                self._policy_calls.call(self._policy.observe, getattr(event, "job", None), event)
                continue
            match requests.popleft():
                case Timer(delay_s, tag):
                    self._timers += 1
                    self._agenda.after(delay_s, partial(self._on_timer, tag))
                case Staging(dataset, site):
                    self._copies.stage(dataset, site)
                case Booking() as booking if self._bookings:
                    self._bookings.book(booking)
                case Rejection() as rejection if self._bookings:
                    self._bookings.reject(rejection)
                case CallService() as call:
                    self._unanswered_calls += 1
                    self._agenda.order(call)
                case Sample(group, utilization, fragmentation):
                    self._agenda.emit(events.ScheduleSampled(self._agenda.now, group, utilization, fragmentation))

    # Reports and due times

    def _attempt_of(self, report: events.JobStarted | events.InputWanted | events.AttemptEnded) -> Attempt | None:
        """None for an attempt that was given up."""
        attempt = self._slots[report.worker].running.get(report.job)
        return attempt if attempt and attempt.order.attempt == report.attempt else None

    def _on_started(self, report: events.JobStarted) -> None:
        if attempt := self._attempt_of(report):
            attempt.started = True
            self._agenda.emit(report)

    def _on_wanted(self, report: events.InputWanted) -> None:
        if self._locator and (attempt := self._attempt_of(report)):
            self._locator.on_wanted(attempt, report.index)

    def _on_ended(self, report: events.AttemptEnded) -> None:
        if attempt := self._attempt_of(report):
            self._execution.on_ended(attempt, report)

    def _on_cache_changed(self, report: events.CacheChanged) -> None:
        """It comes just before the end of the job that caused it, when waiting jobs are offered anyway."""
        if not (slot := self._slots[report.worker]).lost:
            self._agenda.emit(report)
            self._replicas.cache_changed(slot, report.file, report.held_bytes)

    def _on_site_cache_changed(self, report: events.SiteCacheChanged) -> None:
        self._agenda.emit(report)
        held = self._replicas.site_cached[report.site]
        held.add(report.file) if report.held_bytes else held.discard(report.file)

    def _on_answered(self, report: events.ServiceAnswered) -> None:
        self._unanswered_calls -= 1
        self._agenda.unobserved.append(report)

    def _on_timer(self, tag: str) -> None:
        self._timers -= 1
        self._fruitless_timers += not self._hopeful
        self._agenda.emit(events.TimerFired(self._agenda.now, tag))
        self._pools.stir(self._pools)

    def _plan(self, group: tuple[Job, ...]) -> None:
        assert isinstance(self._policy, Planner)
        self._policy_calls.call(self._policy.plan, group[0].name, group, GridView(self._pools.everyone, self._shown))

    @property
    def _hopeful(self) -> bool:
        """Whether something is bound to happen that may let a waiting job run."""
        expected = (
            self._execution.under_way or self._copies.under_way or self._agenda.promising or self._unanswered_calls
        )
        return bool(expected) or self._jobs.next_s < math.inf

    def _end_if_stuck(self) -> None:
        if self._hopeful or (self._timers and self._fruitless_timers < FRUITLESS_LIMIT):
            return
        turns_left = self._changes.turns - self._turns_at_last_placing < FRUITLESS_LIMIT * len(self._slots)
        if turns_left and any(pool.waiting and self._pools.may_fill(pool, self._agenda.now) for pool in self._pools):
            return
        since = f"{FRUITLESS_LIMIT:,} timers changed nothing" if self._timers else "nothing more can happen"
        if self._bookings and self._bookings.requests_left:
            raise self._policy_calls.fault(None, f"never answered for {next(iter(self._bookings.unanswered))}")
        reasons: dict[Pool, str] = {}
        for entry, pool in list(self._jobs.pool_of.items()):
            if entry.state is State.WAITING:
                if pool not in reasons:
                    refused = f"{self._policy_calls.name} chose no worker for it, and {since}"
                    if self._bookings and entry.spec.job.group not in self._bookings.unanswered:
                        refused = "a job that it was to start with never could"
                    reasons[pool] = refused if pool.slots else self._pools.why_empty(pool)
                    pool.waiting.clear()
                self._jobs.abandon(entry, "unplaced", reasons[pool])
        self._settle()

    # Placing

    def _submit(self, entry: Entry, at_s: float) -> None:
        if entry.state is not State.PENDING:
            return
        if entry.age == self._warm_up_jobs:
            self._agenda.emit(events.WarmUpEnded(at_s))
            self._policy_calls.forget_metrics()
        pool = self._jobs.submit(entry, at_s)
        if self._bookings:
            self._bookings.start_if_due(entry)
        elif not pool.candidates:
            self._jobs.abandon(entry, "unplaced", self._pools.why_empty(pool))
        elif not self._offer(entry, pool):
            pool.waiting.append(entry)

    def _offer_waiting(self) -> None:
        """Oldest first. A pool's turn ends at a refusal that leaves none of its workers idle."""
        pools, self._pools.stirred = self._pools.stirred, {}
        heads = [(pool.waiting[0].age, pool) for pool in pools if pool.waiting]
        heapq.heapify(heads)
        refused = []
        while heads:
            pool = heapq.heappop(heads)[1]
            entry = pool.waiting.popleft()
            if not self._offer(entry, pool):
                refused.append((pool, entry))
                if not pool.idle:
                    continue
            if pool.waiting:
                heapq.heappush(heads, (pool.waiting[0].age, pool))
        for pool, entry in reversed(refused):
            pool.waiting.appendleft(entry)

    def _offer(self, entry: Entry, pool: Pool) -> bool:
        assert isinstance(self._policy, Allocator)
        self._hear_policy()
        if not pool.slots:
            return False
        job = entry.spec.job
        worker = self._policy_calls.call(self._policy.place, job.name, job, GridView(pool, self._shown))
        if worker is not None:
            self._fruitless_timers, self._turns_at_last_placing = 0, self._changes.turns
            self._execution.assign(entry, self._policy_calls.slot_chosen(job, worker, pool.slots))
        return worker is not None
