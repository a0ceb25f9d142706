"""The broker: one state machine, events in and commands out, with no I/O and no clock of its own."""

import heapq
import itertools
import math
import random
from collections import defaultdict, deque
from collections.abc import Iterable

from testbed.broker.desk import Bookings, PolicyDesk
from testbed.broker.ledger import Entry, RunJob, Slot, State
from testbed.broker.pools import Pool, Pools
from testbed.broker.replicas import Replicas
from testbed.broker.view import GridView
from testbed.model import events
from testbed.model.errors import counted
from testbed.model.events import Event
from testbed.model.experiment import Experiment
from testbed.model.jobs import Job
from testbed.policies.base import Allocator, Planner

ATTEMPT_LIMIT = 3
# A policy that only ever sets another timer must not keep a run alive for ever.
FRUITLESS_TIMER_LIMIT = 1000

Report = events.JobStarted | events.JobFinished | events.CacheChanged | events.WorkerLost
Output = Event | RunJob


class Broker:
    """An engine calls `handle` at time 0, for each report, and at `wake_at`, until `finished`.

    It logs the events that come out, and carries out the commands.
    """

    def __init__(self, experiment: Experiment, policy: Allocator | Planner) -> None:
        self.now = 0.0
        self._network = experiment.network
        self._policy = policy
        self._planner = policy if isinstance(policy, Planner) else None
        self._desk = PolicyDesk(policy, experiment.entry.allocator["name"], lambda: self.now)
        self._rng = random.Random(f"{experiment.entry.seed}/allocator")
        self._slots = {
            name: Slot(name, site, site.cpus) for site in self._network.sites.values() for name in site.worker_names
        }
        self._pools = Pools(list(self._slots.values()))
        self._replicas = Replicas(experiment)
        self._views: dict[Pool, GridView] = {}
        self._entries = {task.job.name: Entry(task, len(task.job.after) + 1) for task in experiment.tasks}
        self._children: dict[str, list[Entry]] = defaultdict(list)
        self._groups: dict[str, list[Entry]] = defaultdict(list)
        for entry in self._entries.values():
            for parent in entry.task.job.after:
                self._children[parent].append(entry)
            if self._planner:
                self._groups[entry.task.job.group].append(entry)
        self._future = deque(sorted(self._entries.values(), key=lambda entry: entry.task.job.submit_s))
        self._unanswered: dict[str, list[Entry]] = {}
        self._booked_starts: list[tuple[float, int, Entry]] = []
        self._booked_to_start: set[Entry] = set()
        self._serial = itertools.count()
        self._unended = len(self._entries)
        self._running = 0
        self._fruitless_timers = 0
        self._started = False
        self._output: list[Output] = []
        self._unobserved: deque[Event] = deque()

    @property
    def finished(self) -> bool:
        return not self._unended

    @property
    def wake_at(self) -> float:
        """When something is next due with no report arriving; infinite if nothing is."""
        return min(
            self._future[0].task.job.submit_s if self._future else math.inf,
            self._desk.timers[0][0] if self._desk.timers else math.inf,
            self._booked_starts[0][0] if self._booked_starts else math.inf,
        )

    @property
    def metrics(self) -> dict[str, float]:
        return dict(self._desk.metrics)

    def handle(self, now: float, report: Report | None = None) -> list[Output]:
        """Raises PolicyError if the policy fails; `take_output` then gives what came before the fault."""
        self.now = now
        if not self._started:
            self._started = True
            self._desk.call(self._policy.start, None, self._view(self._pools.everyone))
        if isinstance(report, events.JobStarted | events.JobFinished):
            self._on_job_report(report)
        elif report is not None and not self._slots[report.worker].lost:
            self._on_worker_report(report)
        if self.wake_at <= now:
            self._on_due()
        self._settle()
        if not (self._running or self.finished):
            self._end_if_stuck()
        return self.take_output()

    def take_output(self) -> list[Output]:
        output, self._output = self._output, []
        return output

    def _emit(self, event: Event) -> None:
        self._output.append(event)
        if self._desk.observes:
            self._unobserved.append(event)

    def _settle(self) -> None:
        """Tell the policy what has happened, and act on its answers, until neither is left."""
        while self._unobserved or self._desk.answers:
            if self._unobserved:
                event = self._unobserved.popleft()
                self._desk.call(self._policy.observe, getattr(event, "job", None), event)
            elif isinstance(answer := self._desk.answers.popleft(), tuple):
                for entry in self._answered_group(answer[0]):
                    self._abandon(entry, "unplaced", f"rejected by {self._desk.name}: {answer[1]}")
            else:
                self._book(answer)

    def _view(self, pool: Pool) -> GridView:
        if pool not in self._views:
            self._views[pool] = GridView(
                pool, self._pools.everyone, self._replicas, self._network, self._rng, lambda: self.now
            )
        return self._views[pool]

    # Reports and due times

    def _on_job_report(self, report: events.JobStarted | events.JobFinished) -> None:
        entry, slot = self._entries[report.job], self._slots[report.worker]
        if entry not in slot.running or entry.attempt != report.attempt:
            return  # From an attempt that was given up.
        self._emit(report)
        if isinstance(report, events.JobStarted):
            return
        self._release(entry, slot)
        self._end(entry)
        children = self._children.get(report.job, ())
        if report.reason:
            for child in children:
                self._abandon(child, "unplaced", f"it waits for {report.job}, which failed")
        else:
            self._replicas.outputs_stored(entry.task)
        self._start_queued(slot)
        self._offer_waiting(self._pools if entry.task.writes else self._pools.containing[slot])
        for child in children:
            self._remove_obstacle(child, self.now)

    def _on_worker_report(self, report: events.CacheChanged | events.WorkerLost) -> None:
        slot = self._slots[report.worker]
        self._emit(report)
        if isinstance(report, events.CacheChanged):
            self._replicas.cache_changed(slot, report.file, report.held_bytes)
        else:
            self._lose(slot, f"{slot.name} was lost: {report.reason}")
        self._offer_waiting(self._pools.containing[slot])

    def _on_due(self) -> None:
        while (due_s := self.wake_at) <= self.now:
            if self._future and self._future[0].task.job.submit_s == due_s:
                entry = self._future.popleft()
                self._remove_obstacle(entry, due_s)
                if self._planner and (group := self._groups.pop(entry.task.job.group, None)):
                    self._unanswered[entry.task.job.group] = group
                    self._settle()
                    jobs = tuple(member.task.job for member in group)
                    self._desk.call(self._planner.plan, jobs[0].name, jobs, self._view(self._pools.everyone))
            elif self._booked_starts and self._booked_starts[0][0] == due_s:
                entry = heapq.heappop(self._booked_starts)[2]
                self._booked_to_start.add(entry)
                self._start_booked(entry)
            else:
                self._emit(events.TimerFired(self.now, heapq.heappop(self._desk.timers)[2]))
                self._fruitless_timers += not (self._running or self._future or self._booked_starts)
                self._offer_waiting(self._pools)
            self._settle()

    def _lose(self, slot: Slot, reason: str) -> None:
        slot.lost = True
        self._pools.remove(slot)
        for file in list(slot.cache):
            self._replicas.cache_changed(slot, file, 0)
        displaced = [*slot.running, *slot.queue]
        slot.queue.clear()
        for entry in list(slot.running):
            self._release(entry, slot)
        for entry in displaced:
            entry.state, entry.slot = State.WAITING, None
            if self._planner or entry.attempt >= ATTEMPT_LIMIT:
                self._abandon(entry, "failed", f"{reason}, after {counted(entry.attempt, 'attempt')}")
            else:
                self._emit(events.JobRequeued(self.now, entry.task.job.name, reason))
                self._pools.of(entry.task.job).waiting.append(entry)
        for pool in self._pools.containing[slot]:
            pool.waiting = deque(sorted(pool.waiting, key=lambda entry: entry.age))
            while pool.waiting and not pool.workers:
                entry = pool.waiting.popleft()
                self._abandon(entry, "unplaced", self._pools.why_none_suits(entry.task.job))

    def _end_if_stuck(self) -> None:
        patience_left = self._fruitless_timers < FRUITLESS_TIMER_LIMIT
        if self._future or self._booked_starts or (self._desk.timers and patience_left):
            return
        since = "nothing more can happen" if patience_left else f"{FRUITLESS_TIMER_LIMIT:,} timers changed nothing"
        for entry in self._entries.values():
            if entry.state is State.WAITING:
                self._abandon(entry, "unplaced", f"{self._desk.name} chose no worker for it, and {since}")
        self._settle()

    # Placing

    def _remove_obstacle(self, entry: Entry, at_s: float) -> None:
        entry.obstacles -= 1
        if entry.obstacles or entry.state is not State.PENDING:
            return
        job = entry.task.job
        entry.state, entry.age = State.WAITING, next(self._serial)
        self._emit(events.JobSubmitted(at_s, job.name, job.cpus))
        if self._planner:
            self._start_booked(entry)
        elif not (pool := self._pools.of(job)).workers:
            self._abandon(entry, "unplaced", self._pools.why_none_suits(job))
        elif not self._offer(entry, pool):
            pool.waiting.append(entry)

    def _offer_waiting(self, pools: Iterable[Pool]) -> None:
        """Oldest first. A pool's turn ends at a refusal that leaves none of its workers idle."""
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
        self._settle()
        job = entry.task.job
        worker = self._desk.call(self._policy.place, job.name, job, self._view(pool))
        if worker is not None:
            self._assign(entry, self._suitable_slot(job, worker, pool))
        return worker is not None

    def _suitable_slot(self, job: Job, worker: object, pool: Pool) -> Slot:
        try:
            return pool.slots[worker]
        except (KeyError, TypeError):
            raise self._desk.fault(
                job.name, f"chose {worker!r:.80}, which is not a worker that suits the job"
            ) from None

    def _answered_group(self, job: Job) -> list[Entry]:
        if job.group not in self._unanswered:
            raise self._desk.fault(job.name, "answered twice for its group")
        return self._unanswered.pop(job.group)

    def _book(self, bookings: Bookings) -> None:
        first = next(iter(bookings))
        group = self._answered_group(first)
        if bookings.keys() != {entry.task.job for entry in group}:
            raise self._desk.fault(first.name, f"must book all the jobs of {first.group} together, and no others")
        for entry in group:
            job = entry.task.job
            worker, start_s = bookings[job]
            if not self.now <= start_s < math.inf:
                raise self._desk.fault(job.name, f"booked a start at {start_s} s, but it is now {self.now} s")
            entry.slot = self._suitable_slot(job, worker, self._pools.of(job))
            heapq.heappush(self._booked_starts, (start_s, next(self._serial), entry))

    def _start_booked(self, entry: Entry) -> None:
        if entry.state is State.WAITING and entry in self._booked_to_start and entry.slot:
            if entry.slot.lost:
                self._abandon(entry, "unplaced", f"it was booked on {entry.slot.name}, which was lost")
            else:
                self._assign(entry, entry.slot)

    # Running and ending

    def _assign(self, entry: Entry, slot: Slot) -> None:
        entry.state, entry.slot = State.QUEUED, slot
        self._fruitless_timers = 0
        self._emit(events.JobPlaced(self.now, entry.task.job.name, slot.name))
        slot.queue.append(entry)
        self._start_queued(slot)

    def _start_queued(self, slot: Slot) -> None:
        while slot.queue and slot.queue[0].task.job.cpus <= slot.free_cpus:
            entry = slot.queue.popleft()
            task = entry.task
            entry.state = State.RUNNING
            entry.attempt += 1
            slot.running[entry] = None
            slot.free_cpus -= task.job.cpus
            self._running += 1
            sources = [self._replicas.sources(read.file, read.size_bytes, slot.site.name) for read in task.job.inputs]
            self._output.append(RunJob(slot.name, task, entry.attempt, task.compute_s / slot.site.speed, sources))
        self._pools.update(slot)

    def _release(self, entry: Entry, slot: Slot) -> None:
        del slot.running[entry]
        slot.free_cpus += entry.task.job.cpus
        self._running -= 1

    def _end(self, entry: Entry) -> None:
        entry.state = State.ENDED
        self._unended -= 1

    def _abandon(self, entry: Entry, state: events.GivenUp, reason: str) -> None:
        """End a job that holds no worker, and all that wait for it."""
        doomed = [(entry, state, reason)]
        for entry, state, reason in doomed:
            if entry.state is not State.ENDED:
                name = entry.task.job.name
                self._end(entry)
                self._emit(events.JobAbandoned(self.now, name, state, reason))
                why = f"it waits for {name}, which {'failed' if state == 'failed' else 'was not placed'}"
                doomed += [(child, "unplaced", why) for child in self._children.get(name, ())]
