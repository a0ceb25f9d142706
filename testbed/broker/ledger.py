"""The broker's records of jobs and workers, and the commands that it gives."""

import enum
from collections import deque
from dataclasses import dataclass, field

from testbed.model.jobs import Task
from testbed.model.network import Site
from testbed.policies.grid import Worker


class State(enum.Enum):
    PENDING = "not yet due, or waiting for other jobs"
    WAITING = "with the broker"
    QUEUED = "in a worker's queue"
    RUNNING = "sent to a worker"
    ENDED = "done, failed or unplaced"


@dataclass(slots=True, eq=False)
class Entry:
    task: Task
    # The jobs that it still waits for, plus one until its submit time comes.
    obstacles: int
    state: State = State.PENDING
    age: int = 0
    attempt: int = 0
    slot: "Slot | None" = None


@dataclass(slots=True, eq=False)
class Slot:
    """A worker as the broker keeps it. Policies get only its `view`."""

    name: str
    site: Site
    free_cpus: int
    lost: bool = False
    running: dict[Entry, None] = field(default_factory=dict)
    queue: deque[Entry] = field(default_factory=deque)
    cache: dict[str, int] = field(default_factory=dict)
    view: "WorkerView" = field(init=False)

    def __post_init__(self) -> None:
        self.view = WorkerView(self)

    def suits(self, site: str | None, cpus: int) -> bool:
        return not self.lost and cpus <= self.site.cpus and site in (None, self.site.name)


class WorkerView(Worker):
    __slots__ = ("_slot",)

    def __init__(self, slot: Slot) -> None:
        self._slot = slot

    def __repr__(self) -> str:
        return f"<Worker {self.name}>"

    @property
    def name(self) -> str:
        return self._slot.name

    @property
    def site(self) -> str:
        return self._slot.site.name

    @property
    def cpus(self) -> int:
        return self._slot.site.cpus

    @property
    def speed(self) -> float:
        return self._slot.site.speed

    @property
    def free_cpus(self) -> int:
        return self._slot.free_cpus

    @property
    def load(self) -> int:
        return len(self._slot.running) + len(self._slot.queue)


@dataclass(slots=True)
class RunJob:
    """Start an attempt now. `sources` gives, for each input, the sites that hold it, best first."""

    worker: str
    task: Task
    attempt: int
    compute_s: float
    sources: list[tuple[str, ...]]
