"""The broker's records of jobs, attempts and workers."""

import enum
from collections import deque
from dataclasses import dataclass, field

from testbed.broker.commands import StartAttempt
from testbed.model.resolved.jobs import JobSpec
from testbed.model.resolved.network import Site
from testbed.plugins.grid import Worker


class State(enum.Enum):
    PENDING = "not yet due, or waiting for other jobs"
    WAITING = "with the broker"
    QUEUED = "in a worker's queue"
    RUNNING = "sent to a worker"
    DELIVERING = "finished, with its output on the way"
    ENDED = "done, failed or unplaced"


@dataclass(slots=True, eq=False)
class Entry:
    spec: JobSpec
    # The jobs that it still waits for, plus one until its submit time comes.
    obstacles: int
    state: State = State.PENDING
    age: int = 0
    attempts_made: int = 0
    running: tuple["Attempt", ...] = ()
    setbacks: tuple["Setback", ...] = ()


class Setback(enum.Enum):
    """Why an attempt did not count, and after how many such the job fails."""

    LOST = ("lost", 3)
    STALE = ("stale", 3)
    EVICTED = ("evicted", 100)

    @property
    def limit(self) -> int:
        return self.value[1]


@dataclass(slots=True, eq=False)
class Attempt:
    """It holds its CPUs until its worker says that it has ended. `killed_for` says why it was told to."""

    entry: Entry
    slot: "Slot"
    order: StartAttempt
    killed_for: str = ""
    started: bool = False
    site_miss_bytes: int = 0


@dataclass(slots=True, eq=False)
class Slot:
    """A worker as the broker keeps it. Policies get only its `view`. It is `present` unless it is `lost` or `away`."""

    name: str
    site: Site
    number: int
    speed: float
    free_cpus: int
    present: bool = True
    lost: bool = False
    away: bool = False
    running: dict[str, Attempt] = field(default_factory=dict)
    queue: deque[Entry] = field(default_factory=deque)
    cache: dict[str, int] = field(default_factory=dict)
    view: "WorkerView" = field(init=False)

    def __post_init__(self) -> None:
        self.view = WorkerView(self)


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
    def cluster(self) -> str:
        return self._slot.site.cluster

    @property
    def cpus(self) -> int:
        return self._slot.site.cpus

    @property
    def speed(self) -> float:
        return self._slot.speed

    @property
    def lan_bps(self) -> float:
        return self._slot.site.lan_bps

    @property
    def free_cpus(self) -> int:
        return self._slot.free_cpus

    @property
    def load(self) -> int:
        return len(self._slot.running) + len(self._slot.queue)
