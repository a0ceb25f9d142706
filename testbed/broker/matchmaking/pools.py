"""Jobs that suit the same workers share a pool, so that neither workers nor waiting jobs are rescanned."""

import bisect
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from testbed.broker.ledger import Entry, Slot
from testbed.model.errors import counted
from testbed.model.resolved.experiment import Experiment
from testbed.model.resolved.jobs import Job, JobSpec
from testbed.plugins.grid import Worker

if TYPE_CHECKING:
    from testbed.broker.matchmaking.matchmaker import JobKind, Matchmaker

# Each pool costs something whenever one of its workers changes, so beyond this many the unused ones go.
_KEPT_POOLS = 64


class WorkerSet(Sequence[Worker]):
    """Adds, removes, tests and picks in constant time. Its order depends only on what was done to it."""

    def __init__(self) -> None:
        self._members: list[Worker] = []
        self._positions: dict[object, int] = {}

    def __repr__(self) -> str:
        return repr(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, position: Any) -> Any:
        return self._members[position]

    def __iter__(self) -> Iterator[Worker]:
        return iter(self._members)

    def __contains__(self, worker: object) -> bool:
        return worker in self._positions

    def _mark(self, worker: Worker, member: bool) -> None:
        if member and worker not in self._positions:
            self._positions[worker] = len(self._members)
            self._members.append(worker)
        elif not member and worker in self._positions:
            position, last = self._positions.pop(worker), self._members.pop()
            if last is not worker:
                self._members[position] = last
                self._positions[last] = position


class Pool:
    """`candidates` have the site and the CPUs; `ranks` holds those that match too, and `slots` those present."""

    def __init__(self, site: str | None, cpus: int, kind: "JobKind | None", candidates: Sequence[Slot]) -> None:
        self.site, self.cpus, self.kind, self.candidates = site, cpus, kind, candidates
        self.ranked = kind is not None and kind.rank is not None
        self.ranks: dict[Slot, float] = {}
        self.slots: dict[object, Slot] = {}
        self.idle = WorkerSet()
        self.waiting: deque[Entry] = deque()
        self.users = 0
        self._idle_by_rank: dict[float, WorkerSet] = {}
        self._workers: tuple[Worker, ...] | None = None

    @property
    def workers(self) -> tuple[Worker, ...]:
        if self._workers is None:
            self._workers = tuple(slot.view for slot in self.ranks if slot.present)
        return self._workers

    def set_ranks(self, ranks: dict[Slot, float]) -> None:
        self.ranks, self.slots = ranks, {}
        self._idle_by_rank = {rank: WorkerSet() for rank in sorted({0.0, *ranks.values()}, reverse=True)}
        self.idle, self._workers = self._idle_by_rank[0.0], None
        for slot in ranks:
            self.update_presence(slot)

    def update_presence(self, slot: Slot) -> None:
        if slot.present:
            self.slots[slot.view] = slot
        else:
            self.slots.pop(slot.view, None)
        self._workers = None
        self.update(slot)

    def update(self, slot: Slot) -> None:
        is_idle = slot.free_cpus >= self.cpus and not slot.queue and slot.present
        if self.ranked:
            self._idle_by_rank[self.ranks[slot]]._mark(slot.view, is_idle)
            self.idle = next(filter(None, self._idle_by_rank.values()), self.idle)
        else:
            self.idle._mark(slot.view, is_idle)

    def hold(self, entry: Entry) -> None:
        """Keep a job that comes back among the waiting, in its old place."""
        bisect.insort(self.waiting, entry, key=lambda waiting: waiting.age)


class Pools:
    """`stirred` holds the pools whose waiting jobs are to be offered again."""

    def __init__(self, experiment: Experiment, slots: Sequence[Slot]) -> None:
        self.matchmaker = _matchmaker(experiment)
        self.containing: dict[Slot, dict[Pool, None]] = {slot: {} for slot in slots}
        self.stirred: dict[Pool, None] = {}
        self._slots = slots
        self._by_need: dict[tuple[str | None, int, JobKind | None], Pool] = {}
        self.everyone = self._pool(None, 1, None)
        self.everyone.users = 1

    def __iter__(self) -> Iterator[Pool]:
        return iter(list(self._by_need.values()))

    def of(self, spec: JobSpec) -> Pool:
        kind = self.matchmaker.kind_of(spec) if self.matchmaker else None
        return self._by_need.get((spec.job.site, spec.job.cpus, kind)) or self._pool(spec.job.site, spec.job.cpus, kind)

    def plain(self, job: Job) -> Pool:
        """By its site and its CPUs alone."""
        return self._by_need.get((job.site, job.cpus, None)) or self._pool(job.site, job.cpus, None)

    def _pool(self, site: str | None, cpus: int, kind: "JobKind | None") -> Pool:
        candidates = [slot for slot in self._slots if cpus <= slot.site.cpus and site in (None, slot.site.name)]
        pool = self._by_need[site, cpus, kind] = Pool(site, cpus, kind, candidates)
        self._match(pool)
        return pool

    def leave(self, pool: Pool) -> None:
        """One of its jobs has ended."""
        pool.users -= 1
        if not pool.users and len(self._by_need) > _KEPT_POOLS:
            del self._by_need[pool.site, pool.cpus, pool.kind]
            for slot in pool.ranks:
                del self.containing[slot][pool]

    def _match(self, pool: Pool) -> None:
        ranks = dict.fromkeys(pool.candidates, 0.0)
        if self.matchmaker and pool.kind:
            judged = ((slot, self.matchmaker.rank(pool.kind, slot.site, slot.number)) for slot in pool.candidates)
            ranks = {slot: rank for slot, rank in judged if rank is not None}
        if ranks != pool.ranks:
            for slot in pool.ranks:
                del self.containing[slot][pool]
            for slot in ranks:
                self.containing[slot][pool] = None
            pool.set_ranks(ranks)

    def match_again(self) -> None:
        for pool in self:
            self._match(pool)
        self.stir(self)

    def stir(self, pools: Iterable[Pool]) -> None:
        for pool in pools:
            if pool.waiting:
                self.stirred[pool] = None

    def update(self, slot: Slot) -> None:
        for pool in self.containing[slot]:
            pool.update(slot)

    def update_presence(self, slot: Slot) -> None:
        for pool in self.containing[slot]:
            pool.update_presence(slot)
        self.stir(self.containing[slot])

    def may_fill(self, pool: Pool, now: float) -> bool:
        """Whether a worker may yet come to a pool by itself: back from an absence, or at another time of day."""
        if any(slot.site.entry.comes_and_goes and not (slot.present or slot.lost) for slot in pool.ranks):
            return True
        others = [(slot.site, slot.number) for slot in pool.candidates if slot.present and slot not in pool.ranks]
        return bool(self.matchmaker and pool.kind and self.matchmaker.matches_at_another_time(pool.kind, others, now))

    def why_empty(self, pool: Pool) -> str:
        where = f" at {pool.site}" if pool.site else ""
        there = [slot for slot in self._slots if pool.site in (None, slot.site.name)]
        if not there:
            return f"there are no workers{where}"
        if not pool.candidates:
            largest = max(slot.site.cpus for slot in there)
            return f"it needs {counted(pool.cpus, 'CPU')}, and the largest worker{where} has {largest}"
        if self.matchmaker and pool.kind and not pool.ranks:
            machines = [(slot.site, slot.number) for slot in pool.candidates]
            return f"no worker{where} matches: {self.matchmaker.explain(pool.kind, machines)}"
        return f"every worker{where} that suited it {'was lost' if all(s.lost for s in pool.ranks) else 'has left'}"


def _matchmaker(experiment: Experiment) -> "Matchmaker | None":
    """Only where something asks for one, since the ClassAd library takes a while to load."""
    ads = {spec.ad for spec in experiment.specs}
    sites = experiment.network.sites.values()
    if not any(ad.requirements or ad.rank or ad.macros for ad in ads) and not any(s.entry.requirements for s in sites):
        return None
    from testbed.broker.matchmaking.matchmaker import Matchmaker

    return Matchmaker(experiment)
