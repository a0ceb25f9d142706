"""What the broker has an engine do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from testbed.model.resolved.jobs import JobSpec
from testbed.model.resolved.network import Network


class Command:
    __slots__ = ()


@dataclass(slots=True)
class Fallbacks:
    """For each dataset, the other sites to read it from, best first, and whether each has it whole."""

    sites: Mapping[str, Mapping[str, bool]]
    lost: Sequence[str]


@dataclass(slots=True)
class StartAttempt(Command):
    """Start an attempt now. `sources` gives, for each input, the sites that hold it, best first.

    `guarded` gives the sites that held each dataset that the job counts on: if it has gone from one, the attempt
    is aborted. With `spool` it writes to its own site's appliance, for `SendOutput` to pass on. `sends` gives the
    job, its worker and the bytes of each message that it sends after computing. It has `fallbacks` if hosts may fail.
    """

    worker: str
    spec: JobSpec
    attempt: int
    compute_s: float
    sources: list[tuple[str, ...]]
    macros: Mapping[str, str]
    guarded: Mapping[str, Sequence[str]]
    spool: str | None
    sends: Sequence[tuple[str, str, int]] = ()
    fallbacks: Fallbacks | None = None

    @property
    def provisional(self) -> bool:
        """Whether another attempt may write too, so that its files take the job's name only at `KeepAttempt`."""
        return self.attempt > 1 or self.fallbacks is not None or self.spec.entry.duplicate_after is not None


@dataclass(slots=True)
class ReadFrom(Command):
    """The answer to `InputWanted`."""

    order: StartAttempt
    index: int
    source: str


@dataclass(slots=True)
class KillAttempt(Command):
    order: StartAttempt


@dataclass(slots=True)
class KeepAttempt(Command):
    order: StartAttempt


@dataclass(slots=True)
class SendOutput(Command):
    order: StartAttempt


@dataclass(slots=True)
class CopyFiles(Command):
    """Have `site` fetch files, given by their source. `staging` copies the dataset's folders and links too.

    `read_as` names the file that a symbolic link leads to, which is what the link's replica holds.
    """

    copy: int
    site: str
    dataset: str
    files: Mapping[str, Sequence[str]]
    staging: bool
    streams: int = 1
    read_as: str | None = None


@dataclass(slots=True)
class CancelCopy(Command):
    """Stop it, or undo it if it has arrived."""

    site: str
    copy: int
    files: Sequence[str]


@dataclass(slots=True)
class RemoveFiles(Command):
    """Without `files`, the whole dataset."""

    site: str
    dataset: str
    files: Sequence[str] | None


@dataclass(slots=True)
class CallService(Command):
    request: int
    site: str
    path: str
    body: str


class Disturbance(Command):
    """What the experiment's events do to the grid itself. No message carries it, so no fault can hold it up."""

    __slots__ = ()


@dataclass(slots=True)
class SetNetwork(Disturbance):
    network: Network


@dataclass(slots=True)
class SwitchHosts(Disturbance):
    """A worker or an appliance that is started has its disk, and has lost its cache."""

    hosts: Sequence[str]
    action: Literal["kill", "start", "freeze", "thaw"]


@dataclass(slots=True)
class StartTraffic(Disturbance):
    """`rate_bps` is the most for all its streams together."""

    number: int
    source: str
    target: str
    streams: int
    rate_bps: float


@dataclass(slots=True)
class StopTraffic(Disturbance):
    number: int
