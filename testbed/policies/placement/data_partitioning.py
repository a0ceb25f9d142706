"""The `data-partitioning` allocators (Opitz and Koenig), which hash a file's name to the directory of its holders."""

import bisect
from collections import Counter
from collections.abc import Iterable, Sequence

from testbed.model.resolved.jobs import Input, Job
from testbed.model.units import parse_size
from testbed.plugins.grid import Grid, Worker
from testbed.policies.placement.directory import (
    HEADER_BYTES,
    ITEM_ID_BYTES,
    VALUE_BYTES,
    DirectoryAllocator,
    charge_load_server,
    hashed,
)

_POINTS_PER_DIRECTORY = 64


class Ring:
    """A consistent hash ring: a directory that comes or goes moves only its own share of the items."""

    def __init__(self, directories: Iterable[int]) -> None:
        points = sorted(
            (hashed(f"{each}/{point}"), each) for each in directories for point in range(_POINTS_PER_DIRECTORY)
        )
        self._points, self._owners = zip(*points, strict=True)

    def owner(self, item: str) -> int:
        return int(self._owners[bisect.bisect(self._points, hashed(item)) % len(self._owners)])


class DataPartitioning(DirectoryAllocator):
    """An allocator that picks an idle worker that caches the job's largest input, or else any idle worker.

    The directories do not list files under `cutoff`.
    """

    def __init__(self, directories: int = 16, cutoff: str = "1 MB", delay: str = "0 s") -> None:
        super().__init__(delay)
        if not isinstance(directories, int) or not 1 <= directories <= 10_000:
            raise ValueError("directories must be a whole number from 1 to 10,000")
        self._cutoff_bytes = max(1, parse_size(cutoff))
        self._ring = Ring(range(directories))
        self._holders: list[dict[str, list[Worker]]] = [{} for _ in range(directories)]

    def register(self, worker: Worker, file: str, held_bytes: int) -> None:
        directory = self._holders[self._ring.owner(file)]
        is_listed = worker in directory.get(file, ())
        if is_listed != (held_bytes >= self._cutoff_bytes):
            self.charge_message(HEADER_BYTES + ITEM_ID_BYTES)
            if is_listed:
                directory[file].remove(worker)
            else:
                directory.setdefault(file, []).append(worker)

    def _asked_about(self, job: Job) -> Sequence[Input]:
        return [max(job.inputs, key=lambda read: read.size_bytes)] if job.inputs else []

    def place(self, job: Job, grid: Grid) -> Worker | None:
        if not (idle := grid.idle):
            return None
        self.catch_up(grid.now)
        held_bytes: Counter[Worker] = Counter()
        items: dict[int, list[int]] = {}  # The lengths of the lists that each directory passes to the load server.
        for read in self._asked_about(job):
            if read.size_bytes >= self._cutoff_bytes:
                owner = self._ring.owner(read.file)
                holders = self._holders[owner].get(read.file, ())
                items.setdefault(owner, []).append(len(holders))
                for worker in filter(idle.__contains__, holders):
                    held_bytes[worker] += read.size_bytes
        for lengths in items.values():
            self.charge_message(HEADER_BYTES + ITEM_ID_BYTES * len(lengths))
            self.charge_message(HEADER_BYTES + VALUE_BYTES * sum(lengths), directories=2)
        if not items:
            self.charge_message(HEADER_BYTES)
        charge_load_server(self)
        most_bytes = max(held_bytes.values(), default=0)
        return grid.rng.choice([worker for worker, held in held_bytes.items() if held == most_bytes] or idle)


class AllItems(DataPartitioning):
    """An allocator that asks about every input, and picks the idle worker that caches most of the job's bytes."""

    def _asked_about(self, job: Job) -> Sequence[Input]:
        return job.inputs
