"""Pools of workers. Jobs that suit the same workers share one, so that neither workers nor jobs are rescanned."""

import bisect
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from testbed.broker.state import JobState, WorkerState
from testbed.model.errors import counted
from testbed.model.resolved.jobs import Job, JobSpec
from testbed.plugins.grid import Worker

if TYPE_CHECKING:
    from testbed.broker.matchmaking.matchmaker import JobKind, Matchmaker

# Each pool costs something whenever one of its workers changes, so beyond this many the unused ones go.
_KEPT_POOLS = 64


class WorkerSet(Sequence[Worker]):
    """A set of workers that can be indexed, and that adds, removes and tests in constant time.

    Its order depends only on the additions and removals that were made, so runs repeat.
    """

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

    def _set_member(self, worker: Worker, member: bool) -> None:
        if member and worker not in self._positions:
            self._positions[worker] = len(self._members)
            self._members.append(worker)
        elif not member and worker in self._positions:
            position, last = self._positions.pop(worker), self._members.pop()
            if last is not worker:
                self._members[position] = last
                self._positions[last] = position


class Pool:
    """The workers that suit one kind of job, and the jobs of that kind that are waiting.

    `candidates` are the workers that are at the right site and have enough CPUs.
    """

    def __init__(self, site: str | None, cpus: int, kind: "JobKind | None", candidates: Sequence[WorkerState]) -> None:
        self.site, self.cpus, self.kind, self.candidates = site, cpus, kind, candidates
        self.ranked = kind is not None and kind.rank is not None
        # The candidates whose ClassAds match too, each with the rank that the jobs give it.
        self.ranks: dict[WorkerState, float] = {}
        # The matching workers that are present, by their views.
        self.present: dict[object, WorkerState] = {}
        # The present workers that could start a job now and, among them, have the highest rank.
        self.idle = WorkerSet()
        self.waiting: deque[JobState] = deque()
        # How many submitted jobs of the pool have not ended.
        self.job_count = 0
        # How often a worker has become available to the pool, by coming back or by beginning to match.
        self.arrivals = 0
        # Sorted: the ready numbers of the narrower jobs that got one of the pool's workers while the pool had jobs.
        self.narrower_placed: list[int] = []
        self._idle_by_rank: dict[float, WorkerSet] = {}
        self._workers: tuple[Worker, ...] | None = None

    @property
    def workers(self) -> tuple[Worker, ...]:
        if self._workers is None:
            self._workers = tuple(worker.view for worker in self.ranks if worker.present)
        return self._workers

    def set_ranks(self, ranks: dict[WorkerState, float]) -> None:
        self.ranks, self.present = ranks, {}
        self._idle_by_rank = {rank: WorkerSet() for rank in sorted({0.0, *ranks.values()}, reverse=True)}
        self.idle, self._workers = self._idle_by_rank[0.0], None
        for worker in ranks:
            self.update_presence(worker)

    def update_presence(self, worker: WorkerState) -> None:
        if worker.present:
            self.present[worker.view] = worker
            self.arrivals += 1
        else:
            self.present.pop(worker.view, None)
        self._workers = None
        self.update(worker)

    def update(self, worker: WorkerState) -> None:
        is_idle = worker.free_cpus >= self.cpus and not worker.queue and worker.present
        if self.ranked:
            self._idle_by_rank[self.ranks[worker]]._set_member(worker.view, is_idle)
            self.idle = next(filter(None, self._idle_by_rank.values()), self.idle)
        else:
            self.idle._set_member(worker.view, is_idle)

    def put_back(self, job: JobState) -> None:
        """Put a requeued job back among the waiting jobs, in its old place."""
        bisect.insort(self.waiting, job, key=lambda waiting: waiting.ready_number)
        job.placed_before_wait = self.count_later_narrower(job)

    def count_later_narrower(self, job: JobState) -> int:
        """Return how many jobs that came after this one, and need fewer CPUs, have got one of the pool's workers."""
        return len(self.narrower_placed) - bisect.bisect(self.narrower_placed, job.ready_number)


class Pools:
    """The pools of a run, each made when a job first needs it. Without a matchmaker, ClassAds play no part."""

    def __init__(self, workers: Sequence[WorkerState], matchmaker: "Matchmaker | None") -> None:
        self.matchmaker = matchmaker
        # For each worker: the pools whose jobs it matches.
        self.containing: dict[WorkerState, dict[Pool, None]] = {worker: {} for worker in workers}
        # The pools whose waiting jobs are to be offered to the allocator again.
        self.to_offer: dict[Pool, None] = {}
        # Whether a worker has come, gone, or begun or ceased to match, since the broker last set this to False.
        self.members_changed = False
        self._workers = workers
        self._by_need: dict[tuple[str | None, int, JobKind | None], Pool] = {}
        self.everyone = self._pool(None, 1, None)

    def __iter__(self) -> Iterator[Pool]:
        return iter(list(self._by_need.values()))

    def of(self, spec: JobSpec) -> Pool:
        kind = self.matchmaker.kind_of(spec) if self.matchmaker else None
        return self._by_need.get((spec.job.site, spec.job.cpus, kind)) or self._pool(spec.job.site, spec.job.cpus, kind)

    def without_ads(self, job: Job) -> Pool:
        """Return the pool that suits a job by its site and its CPUs alone."""
        return self._by_need.get((job.site, job.cpus, None)) or self._pool(job.site, job.cpus, None)

    def _pool(self, site: str | None, cpus: int, kind: "JobKind | None") -> Pool:
        candidates = [
            worker for worker in self._workers if cpus <= worker.site.cpus and site in (None, worker.site.name)
        ]
        pool = self._by_need[site, cpus, kind] = Pool(site, cpus, kind, candidates)
        self._match(pool)
        return pool

    def note_overtaking(self, job: JobState, pool: Pool, worker: WorkerState) -> None:
        """Count the jobs that overtook a job that has just been placed, and note the job in every wider pool."""
        if pool.narrower_placed:
            job.overtaken_by = pool.count_later_narrower(job) - job.placed_before_wait
        for other in self.containing[worker]:
            if other.cpus > pool.cpus and other.job_count:
                bisect.insort(other.narrower_placed, job.ready_number)

    def leave(self, pool: Pool) -> None:
        """Note that one of a pool's jobs has ended."""
        pool.job_count -= 1
        if not pool.job_count:
            pool.narrower_placed.clear()
        if not pool.job_count and len(self._by_need) > _KEPT_POOLS and pool is not self.everyone:
            del self._by_need[pool.site, pool.cpus, pool.kind]
            for worker in pool.ranks:
                del self.containing[worker][pool]

    def _match(self, pool: Pool) -> None:
        ranks = dict.fromkeys(pool.candidates, 0.0)
        if self.matchmaker and pool.kind:
            judged = (
                (worker, self.matchmaker.rank(pool.kind, worker.site, worker.number)) for worker in pool.candidates
            )
            ranks = {worker: rank for worker, rank in judged if rank is not None}
        if ranks != pool.ranks:
            for worker in pool.ranks:
                del self.containing[worker][pool]
            for worker in ranks:
                self.containing[worker][pool] = None
            pool.set_ranks(ranks)
            self.members_changed = True

    def match_again(self) -> None:
        for pool in self:
            self._match(pool)
        self.offer_again(self)

    def offer_again(self, pools: Iterable[Pool]) -> None:
        """Have the waiting jobs of these pools offered to the allocator again."""
        for pool in pools:
            if pool.waiting:
                self.to_offer[pool] = None

    def update(self, worker: WorkerState) -> None:
        for pool in self.containing[worker]:
            pool.update(worker)

    def update_presence(self, worker: WorkerState) -> None:
        for pool in self.containing[worker]:
            pool.update_presence(worker)
        self.members_changed = True
        self.offer_again(self.containing[worker])

    def may_fill(self, pool: Pool, now: float) -> bool:
        """Return whether a worker may yet join a pool by itself: after an absence, or at another time of day."""
        if any(worker.comes_back for worker in pool.ranks):
            return True
        others = [
            (worker.site, worker.number)
            for worker in pool.candidates
            if (worker.present or worker.comes_back) and worker not in pool.ranks
        ]
        return bool(self.matchmaker and pool.kind and self.matchmaker.matches_at_another_time(pool.kind, others, now))

    def why_empty(self, pool: Pool) -> str:
        """Explain to the user why a pool has no workers."""
        where = f" at {pool.site}" if pool.site else ""
        there = [worker for worker in self._workers if pool.site in (None, worker.site.name)]
        if not there:
            return f"there are no workers{where}"
        if not pool.candidates:
            largest = max(worker.site.cpus for worker in there)
            return f"it needs {counted(pool.cpus, 'CPU')}, and the largest worker{where} has {largest}"
        if self.matchmaker and pool.kind and not pool.ranks:
            machines = [(worker.site, worker.number) for worker in pool.candidates]
            return f"no worker{where} matches: {self.matchmaker.explain(pool.kind, machines)}"
        how = "was lost" if all(worker.lost for worker in pool.ranks) else "has left"
        return f"every worker{where} that suited it {how}"
