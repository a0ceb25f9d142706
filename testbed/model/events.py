"""What happens in a run. Every engine logs these, and allocators may observe them.

`t` is seconds since the grid was ready. Quantities are in the experiment's own units, except where a
name says `real`. Saved logs must stay readable: add fields with defaults, and never rename one.
"""

import re
from typing import Literal

import msgspec

GivenUp = Literal["failed", "unplaced"]


def _kind_of(class_name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", class_name).lower()


class Event(msgspec.Struct, frozen=True, gc=False, tag_field="kind", tag=_kind_of):
    """Something that happened. `kind` says what, and the other attributes are its fields in events.jsonl."""

    t: float

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


class JobSubmitted(Event, frozen=True):
    job: str
    cpus: int


class JobPlaced(Event, frozen=True):
    job: str
    worker: str


class JobStarted(Event, frozen=True):
    job: str
    attempt: int
    worker: str


class Transfer(msgspec.Struct, frozen=True, gc=False):
    file: str
    source: str
    destination: str
    size_bytes: int
    started_s: float
    finished_s: float


class OwnCost(msgspec.Struct, frozen=True, gc=False):
    """The real time that the testbed's own machinery spent on a job."""

    launch_real_s: float
    overrun_real_s: float
    lookup_cpu_real_s: float
    agent_cpu_real_s: float


class JobFinished(Event, frozen=True):
    """An attempt ran to its end. It succeeded if there is no `reason`."""

    job: str
    attempt: int
    worker: str
    reason: str = ""
    exit_code: int | None = None
    read_s: float = 0.0
    compute_s: float = 0.0
    write_s: float = 0.0
    bytes_read: int = 0
    bytes_from_cache: int = 0
    cpu_real_s: float | None = None
    peak_memory_bytes: int | None = None
    transfers: tuple[Transfer, ...] = ()
    own_cost: OwnCost | None = None


class JobRequeued(Event, frozen=True):
    job: str
    reason: str


class JobAbandoned(Event, frozen=True):
    """The broker gave up on a job that no worker finished."""

    job: str
    state: GivenUp
    reason: str


class CacheChanged(Event, frozen=True):
    worker: str
    file: str
    held_bytes: int


class WorkerLost(Event, frozen=True):
    worker: str
    reason: str


class TimerFired(Event, frozen=True):
    tag: str


class LinksSampled(Event, frozen=True):
    """Bytes on the wire in the `interval_s` before `t`, by "SOURCE>TARGET"; idle links are left out."""

    interval_s: float
    sent_bytes: dict[str, int]


class MachineSampled(Event, frozen=True):
    """How the emulating machine fared in the `interval_s` before `t`."""

    interval_s: float
    busy_cores: float
    saturated_share: float
    frames: int
    lateness_real_s: float
    stray_drops: int


class RunEnded(Event, frozen=True):
    outcome: Literal["complete", "interrupted", "aborted"]
    reason: str = ""
    policy_metrics: dict[str, float] = {}
    broker_cpu_real_s: float = 0.0
    foreign_cores: float = 0.0


AnyEvent = (
    JobSubmitted
    | JobPlaced
    | JobStarted
    | JobFinished
    | JobRequeued
    | JobAbandoned
    | CacheChanged
    | WorkerLost
    | TimerFired
    | LinksSampled
    | MachineSampled
    | RunEnded
)
