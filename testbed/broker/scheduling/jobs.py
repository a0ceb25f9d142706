"""Each job's way from being due to its end, and what that means for the jobs that wait for it."""

import itertools
import math
from collections import Counter, defaultdict, deque

from testbed.broker.agenda import Agenda
from testbed.broker.ledger import Entry, State
from testbed.broker.matchmaking.pools import Pool, Pools
from testbed.model import events
from testbed.model.resolved.experiment import Experiment
from testbed.model.resolved.jobs import Job


class Jobs:
    """`ready` holds the jobs that are to be submitted, each with the time at which it could be."""

    def __init__(self, experiment: Experiment, agenda: Agenda, pools: Pools) -> None:
        self._agenda, self._pools = agenda, pools
        self.entries = {spec.job.name: Entry(spec, len(spec.job.after) + 1) for spec in experiment.specs}
        self.unended = len(self.entries)
        self.unsubmitted = Counter(spec.job.group for spec in experiment.specs)
        self.ready: deque[tuple[Entry, float]] = deque()
        self.pool_of: dict[Entry, Pool] = {}
        self._children: dict[str, list[Entry]] = defaultdict(list)
        for entry in self.entries.values():
            for parent in entry.spec.job.after:
                self._children[parent].append(entry)
        self._future = deque(sorted(self.entries.values(), key=lambda entry: entry.spec.job.submit_s))
        self.next_s = self._future[0].spec.job.submit_s if self._future else math.inf
        self._ages = itertools.count()

    def pool_for(self, job: Job) -> Pool:
        return self._pools.plain(job) if job.book_only else self._pools.of(self.entries[job.name].spec)

    def take_due(self) -> Entry:
        entry, due_s = self._future.popleft(), self.next_s
        self.next_s = self._future[0].spec.job.submit_s if self._future else math.inf
        self._remove_obstacle(entry, due_s)
        return entry

    def _remove_obstacle(self, entry: Entry, at_s: float) -> None:
        entry.obstacles -= 1
        if not entry.obstacles and entry.state is State.PENDING:
            entry.age = next(self._ages)
            self.ready.append((entry, at_s))

    def submit(self, entry: Entry, at_s: float) -> Pool:
        job = entry.spec.job
        entry.state = State.WAITING
        self.unsubmitted[job.group] -= 1
        pool = self.pool_of[entry] = self._pools.of(entry.spec)
        pool.users += 1
        self._agenda.emit(events.JobSubmitted(at_s, job.name, job.cpus, job.after))
        return pool

    def requeue(self, entry: Entry, reason: str) -> None:
        entry.state = State.WAITING
        self._agenda.emit(events.JobRequeued(self._agenda.now, entry.spec.job.name, reason))
        self.pool_of[entry].hold(entry)
        self._pools.stir([self.pool_of[entry]])

    def complete(self, entry: Entry, *, succeeded: bool) -> None:
        self._end(entry)
        name = entry.spec.job.name
        for child in self._children.get(name, ()):
            if succeeded:
                self._remove_obstacle(child, self._agenda.now)
            else:
                self.abandon(child, "unplaced", f"it waits for {name}, which failed")

    def abandon(self, entry: Entry, state: events.GivenUp, reason: str) -> None:
        """End a job that holds no worker, and all that wait for it."""
        doomed = [(entry, state, reason)]
        for entry, state, reason in doomed:
            if entry.state is not State.ENDED:
                name = entry.spec.job.name
                self.unsubmitted[entry.spec.job.group] -= entry.state is State.PENDING
                self._end(entry)
                self._agenda.emit(events.JobAbandoned(self._agenda.now, name, state, reason))
                why = f"it waits for {name}, which {'failed' if state == 'failed' else 'was not placed'}"
                doomed += [(child, "unplaced", why) for child in self._children.get(name, ())]

    def _end(self, entry: Entry) -> None:
        entry.state = State.ENDED
        self.unended -= 1
        if pool := self.pool_of.pop(entry, None):
            self._pools.leave(pool)
