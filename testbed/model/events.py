"""What happens in a run. Every engine logs these, and allocators may observe them.

`t` is seconds since the grid was ready. Quantities are in the experiment's own units, except where a
name says `real`. Saved logs must stay readable: add fields with defaults, and never rename one.
"""

import re
from typing import Any, Literal

import msgspec

Outcome = Literal["complete", "interrupted", "aborted"]
GivenUp = Literal["failed", "unplaced"]
# How the reason begins for which a job was killed at the end of its booking.
OVERRAN = "it overran its booking"
# The reasons for which a host is lost.
FELL_SILENT, HUNG_UP = "it fell silent", "its connection ended"


def _kind_of(class_name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", class_name).lower()


class Event(msgspec.Struct, frozen=True, gc=False, tag_field="kind", tag=_kind_of):
    """Something that happened. `kind` says what, and the other attributes are its fields in events.jsonl."""

    t: float

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


class JobSubmitted(Event, frozen=True, omit_defaults=True):
    job: str
    cpus: int
    after: tuple[str, ...] = ()


class WarmUpEnded(Event, frozen=True):
    """The jobs that are submitted from here on are the measured ones."""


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


class FileRead(msgspec.Struct, frozen=True, gc=False):
    """What a command read between opening a file and closing it, from a cache or not."""

    file: str
    file_bytes: int
    offset: int
    size_bytes: int


class AttemptEnded(Event, frozen=True):
    """`site_miss_bytes` were read from the worker's own site only after the job had them fetched there."""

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
    site_miss_bytes: int = 0
    reads: tuple[FileRead, ...] = ()
    is_command: bool = False

    def aborted(self, reason: str) -> "AttemptAborted":
        fields: Any = {name: getattr(self, name) for name in AttemptEnded.__struct_fields__}
        return AttemptAborted(**fields | {"reason": reason})


class JobFinished(AttemptEnded, frozen=True):
    """An attempt ran to its end. It succeeded if there is no `reason`. If `spooled`, its output is still to come."""

    spooled: bool = False


class AttemptAborted(AttemptEnded, frozen=True):
    """An attempt that does not count: it was evicted or outrun, its data had gone, or its worker was lost."""


class OutputDelivered(Event, frozen=True):
    job: str
    reason: str = ""
    transfers: tuple[Transfer, ...] = ()
    attempt: int = 1


class OutputLost(Event, frozen=True):
    """A spooled output will never arrive, so the attempt that finished does not count after all."""

    job: str
    reason: str


class InputWanted(Event, frozen=True):
    """A job has read the inputs before `index`, and asks where that one is. Not logged."""

    job: str
    attempt: int
    worker: str
    index: int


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
    """`asked` says that one of the experiment's own events explains it."""

    worker: str
    reason: str
    asked: bool = False


class WorkerReturned(Event, frozen=True):
    worker: str


class ApplianceLost(Event, frozen=True):
    site: str
    reason: str
    asked: bool = False


class ApplianceReturned(Event, frozen=True):
    site: str


class Intervened(Event, frozen=True):
    """The entry of `events:` at this `position` has begun, or with `ended` has lasted its time."""

    position: int
    description: str
    ended: bool = False


class LinkChanged(Event, frozen=True):
    """One direction as it now is. No `rate_bps` is no limit."""

    source: str
    target: str
    rate_bps: float | None
    delay_s: float
    jitter_s: float
    loss: float
    up: bool


class RoutesChanged(Event, frozen=True):
    """Routes now avoid the links that are down, and use those that are up."""


class ChangeApplied(Event, frozen=True):
    """The emulator has carried out a timed change, this long after it was ordered."""

    late_real_s: float


class CaptureEnded(Event, frozen=True):
    """`missed` packets passed unrecorded, because the machine was busy or the file was full."""

    file: str
    packets: int
    missed: int


class WorkerLeft(Event, frozen=True):
    worker: str


class WorkerJoined(Event, frozen=True):
    worker: str


class SiteCacheChanged(Event, frozen=True):
    site: str
    file: str
    held_bytes: int


class CopyStarted(Event, frozen=True):
    """`name` is a dataset that is staged, or a file that is replicated."""

    copy: int
    purpose: Literal["staging", "replication"]
    name: str
    site: str


class FileCopied(Event, frozen=True):
    copy: int
    transfer: Transfer


class CopyEnded(Event, frozen=True):
    """Without a `reason` the site now holds it all; with one, none of it."""

    copy: int
    reason: str = ""


class DatasetRemoved(Event, frozen=True):
    site: str
    dataset: str


class ReplicaEvicted(Event, frozen=True):
    site: str
    file: str


class Booked(msgspec.Struct, frozen=True, gc=False):
    job: str
    worker: str
    cpus: int
    start_s: float
    end_s: float | None


class GroupBooked(Event, frozen=True):
    group: str
    bookings: tuple[Booked, ...]
    note: str = ""


class GroupRejected(Event, frozen=True):
    group: str
    cause: str


class ScheduleSampled(Event, frozen=True):
    """The state of a planner's schedule just before it answered for a group."""

    group: str
    utilization: float
    fragmentation: float


class ServiceAnswered(Event, frozen=True):
    """For the policy that asked. Not logged."""

    request: int
    status: int
    body: str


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
    outcome: Outcome
    reason: str = ""
    policy_metrics: dict[str, float] = {}
    broker_cpu_real_s: float = 0.0
    foreign_cores: float = 0.0


def outcome_of(cause: BaseException | None) -> Outcome:
    """Of a run that this stopped."""
    return "complete" if cause is None else "interrupted" if isinstance(cause, KeyboardInterrupt) else "aborted"


AnyEvent = (
    JobSubmitted
    | JobPlaced
    | JobStarted
    | JobFinished
    | JobRequeued
    | JobAbandoned
    | CacheChanged
    | WorkerLost
    | WorkerReturned
    | ApplianceLost
    | ApplianceReturned
    | Intervened
    | LinkChanged
    | RoutesChanged
    | ChangeApplied
    | CaptureEnded
    | WorkerLeft
    | WorkerJoined
    | WarmUpEnded
    | AttemptAborted
    | OutputDelivered
    | OutputLost
    | SiteCacheChanged
    | CopyStarted
    | FileCopied
    | CopyEnded
    | DatasetRemoved
    | ReplicaEvicted
    | GroupBooked
    | GroupRejected
    | ScheduleSampled
    | TimerFired
    | LinksSampled
    | MachineSampled
    | RunEnded
)
