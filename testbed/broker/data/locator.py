"""Answers a running job's question of where its next input is, replicating it first if the policy says so."""

import math
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from testbed.broker.agenda import Agenda
from testbed.broker.commands import ReadFrom
from testbed.broker.data.copies import Copies
from testbed.broker.data.paths import Paths
from testbed.broker.data.replicas import Replicas
from testbed.broker.data.storage_view import Demand, StorageView
from testbed.broker.guard import Guard
from testbed.broker.ledger import Attempt
from testbed.model.resolved.datasets import dataset_of
from testbed.model.resolved.experiment import Experiment
from testbed.plugins.replication import Replication


@dataclass(slots=True, eq=False)
class _Use:
    """A claim on one copy, which keeps it from eviction. One that `queues` waits for a slot of its appliance."""

    source: str
    file: str
    queues: bool
    begin: Callable[[], None]


class Locator:
    def __init__(
        self,
        experiment: Experiment,
        policy: Replication,
        agenda: Agenda,
        replicas: Replicas,
        paths: Paths,
        copies: Copies,
    ) -> None:
        self._policy, self._guard = policy, Guard("replication", experiment.entry.replication["name"])
        self._agenda, self._replicas, self._paths, self._copies = agenda, replicas, paths, copies
        self._demand = Demand()
        self._storage = StorageView(experiment, agenda, replicas, paths, self._demand)
        self._slots = {name: site.entry.storage_slots or math.inf for name, site in experiment.network.sites.items()}
        self._serving: dict[str, set[_Use]] = defaultdict(set)
        self._waiting: dict[str, deque[_Use]] = defaultdict(deque)
        self._uses: dict[Attempt, list[_Use]] = {}
        # For each attempt at a real command: the site that each input is read from.
        self._command_sources: dict[Attempt, list[str]] = {}

    def on_wanted(self, attempt: Attempt, index: int) -> None:
        spec, site, storage = attempt.order.spec, attempt.slot.site.name, self._storage
        if not spec.command:  # A command may read any of its inputs until it ends.
            self.release(attempt)
        if index == len(spec.job.inputs):
            return
        self._uses.setdefault(attempt, [])
        read = spec.job.inputs[index]
        file, dataset = read.file, self._replicas.datasets.get(dataset_of(read.file))
        if not storage.replicas(file) or attempt.slot.cache.get(file, 0) >= storage.size_bytes(file):
            # Either the attempt will find it gone, or no appliance will be asked.
            source = next(iter(storage.replicas(file)), attempt.order.sources[index][0])
            self._answer(attempt, index, source)
            return
        self._demand.requests[site, file] = (storage.requests(site, file) + 1, storage.now)
        source = self._guard.call(self._policy.source, spec.job.name, file, site, storage)
        if source not in storage.replicas(file):
            raise self._guard.fault(spec.job.name, f"chose to read {file} from {source!r:.80}, which does not hold it")
        copy = None if source == site else self._copies.incoming.get((site, file))
        if copy is None and source != site and dataset and dataset.cacheable:
            self._replicate(attempt, index, source)
        elif copy and not copy.command.staging:
            copy.waiters.append(partial(self._on_copied, attempt, index, site))
        else:
            self._read(attempt, index, source)

    def _replicate(self, attempt: Attempt, index: int, source: str) -> None:
        job, site, storage = attempt.order.spec.job, attempt.slot.site.name, self._storage
        file = job.inputs[index].file
        target = self._guard.call(self._policy.destination, job.name, file, site, storage)
        if target is not None and target not in storage.sites:
            raise self._guard.fault(job.name, f"chose to store {file} at {target!r:.80}, which has no storage")
        if target is None or target in storage.replicas(file) or {source, target} & self._replicas.lost:
            self._read(attempt, index, source)
        elif (copy := self._copies.incoming.get((target, file))) and not copy.command.staging:
            copy.waiters.append(partial(self._on_copied, attempt, index, target))
        elif copy or not self._make_room(job.name, file, target):
            self._read(attempt, index, source)
        else:
            copy = self._copies.plan_replica(file, source, target)
            use = _Use(source, file, True, partial(self._copies.send, copy))
            copy.waiters += [
                lambda _arrived: self._end(use),
                partial(self._on_copied, attempt, index, target, own=True),
            ]
            self._begin(use)

    def _make_room(self, job: str, file: str, site: str) -> bool:
        storage = self._storage
        if (lacking_bytes := storage.size_bytes(file) - storage.free_bytes(site)) <= 0:
            return True
        chosen = self._guard.call(self._chosen_victims, job, file, site)
        if chosen is None:
            return False
        if forbidden := set(chosen).difference(storage.evictable(site)):
            victim = min(map(str, forbidden))
            raise self._guard.fault(job, f"chose to evict {victim} from {site}, where it is a master, in use or absent")
        if sum(map(storage.size_bytes, chosen)) < lacking_bytes:
            raise self._guard.fault(job, f"chose to evict too little from {site} for {file}")
        self._copies.evict(site, chosen)
        return True

    def _chosen_victims(self, file: str, site: str) -> list[str] | None:
        chosen = self._policy.victims(file, site, self._storage)
        return None if chosen is None else list(dict.fromkeys(chosen))

    def _on_copied(self, attempt: Attempt, index: int, target: str, arrived: bool, *, own: bool = False) -> None:
        if attempt not in self._uses:
            return
        read, site = attempt.order.spec.job.inputs[index], attempt.slot.site.name
        if arrived and own and target == site:
            attempt.site_miss_bytes += read.size_bytes
        sources = [target] if arrived else self._replicas.sources(read.file, read.size_bytes, site)
        self._read(attempt, index, next(iter(sources), attempt.order.sources[index][0]))

    def _read(self, attempt: Attempt, index: int, source: str) -> None:
        spec, site = attempt.order.spec, attempt.slot.site.name
        answer = partial(self._answer, attempt, index, source)
        # A command would hold its slots all together, and two such could wait for each other for ever.
        use = _Use(source, spec.job.inputs[index].file, source != site and not spec.command, answer)
        self._uses[attempt].append(use)
        self._paths.count_transfer(source, site, +1)
        self._begin(use)

    def _answer(self, attempt: Attempt, index: int, source: str) -> None:
        order, all_sources = attempt.order, None
        if order.spec.command:
            if attempt not in self._command_sources:
                self._command_sources[attempt] = [sites[0] for sites in order.sources]
            chosen = self._command_sources[attempt]
            chosen[index] = source
            if index == len(chosen) - 1:
                all_sources = tuple(chosen)
        self._agenda.order(ReadFrom(order, index, source, all_sources))

    def release(self, attempt: Attempt) -> None:
        for use in self._uses.pop(attempt, ()):
            self._paths.count_transfer(use.source, attempt.slot.site.name, -1)
            self._end(use)
        self._command_sources.pop(attempt, None)

    def _begin(self, use: _Use) -> None:
        self._demand.readers[use.source, use.file] += 1
        if use.file in (recent := self._replicas.evictable.get(use.source, {})):
            recent[use.file] = recent.pop(use.file)
        if use.queues:
            self._demand.queued[use.source] += 1
            self._waiting[use.source].append(use)
            self._serve(use.source)
        else:
            use.begin()

    def _end(self, use: _Use) -> None:
        self._demand.readers[use.source, use.file] -= 1
        if use.queues:
            self._demand.queued[use.source] -= 1
            (self._serving if use in self._serving[use.source] else self._waiting)[use.source].remove(use)
            self._serve(use.source)

    def _serve(self, site: str) -> None:
        while self._waiting[site] and len(self._serving[site]) < self._slots[site]:
            self._serving[site].add(use := self._waiting[site].popleft())
            use.begin()
