"""Jobs that suit the same workers share a pool, so that neither workers nor waiting jobs are rescanned."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from testbed.broker.ledger import Entry, Slot
from testbed.model.errors import counted
from testbed.model.jobs import Job
from testbed.policies.grid import Worker


class WorkerSet(Sequence[Worker]):
    """Adds, removes, tests and picks in constant time. Its order depends only on what was done to it."""

    def __init__(self) -> None:
        self._members: list[Worker] = []
        self._positions: dict[object, int] = {}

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
    def __init__(self, site: str | None, cpus: int, slots: Sequence[Slot]) -> None:
        self.site, self.cpus = site, cpus
        self.slots: dict[object, Slot] = {slot.view: slot for slot in slots}
        self.workers: tuple[Worker, ...] = tuple(slot.view for slot in slots)
        self.idle = WorkerSet()
        self.waiting: deque[Entry] = deque()
        for slot in slots:
            self.update(slot)

    def update(self, slot: Slot) -> None:
        self.idle._mark(slot.view, slot.free_cpus >= self.cpus and not slot.queue and not slot.lost)


class Pools:
    def __init__(self, slots: Sequence[Slot]) -> None:
        self._slots = slots
        self._by_need: dict[tuple[str | None, int], Pool] = {}
        self.containing: dict[Slot, list[Pool]] = {slot: [] for slot in slots}
        self.everyone = self._pool(None, 1)

    def __iter__(self) -> Iterator[Pool]:
        return iter(list(self._by_need.values()))

    def of(self, job: Job) -> Pool:
        return self._pool(job.site, job.cpus)

    def _pool(self, site: str | None, cpus: int) -> Pool:
        pool = self._by_need.get((site, cpus))
        if pool is None:
            slots = [slot for slot in self._slots if slot.suits(site, cpus)]
            pool = self._by_need[site, cpus] = Pool(site, cpus, slots)
            for slot in slots:
                self.containing[slot].append(pool)
        return pool

    def update(self, slot: Slot) -> None:
        for pool in self.containing[slot]:
            pool.update(slot)

    def remove(self, slot: Slot) -> None:
        self.update(slot)
        for pool in self.containing[slot]:
            del pool.slots[slot.view]
            pool.workers = tuple(worker for worker in pool.workers if worker is not slot.view)

    def why_none_suits(self, job: Job) -> str:
        where = f" at {job.site}" if job.site else ""
        there = [slot for slot in self._slots if job.site in (None, slot.site.name)]
        if not there:
            return f"there are no workers{where}"
        if (largest := max(slot.site.cpus for slot in there)) < job.cpus:
            return f"it needs {counted(job.cpus, 'CPU')}, and the largest worker{where} has {largest}"
        return f"every worker{where} that suited it was lost"
