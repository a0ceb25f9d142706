"""Single jobs: as a file of jobs lists them, as a policy sees them, and as a worker must run them."""

from collections.abc import Mapping
from dataclasses import dataclass

from testbed.model.file.ads import JobAd
from testbed.model.file.jobs import JobEntry


@dataclass(frozen=True, slots=True)
class Input:
    """`size_bytes` of `file`, from `offset` on. `whole` says that this is the entire file."""

    file: str
    size_bytes: int
    offset: int = 0
    whole: bool = True


@dataclass(frozen=True, slots=True, eq=False)
class Job:
    """What a policy may know of a job. Its true run time is not here."""

    name: str
    group: str
    index: int
    submit_s: float
    cpus: int
    site: str | None
    inputs: tuple[Input, ...]
    output_bytes: int
    estimate_s: float | None
    after: tuple[str, ...]
    intensive: str | None = None
    together: tuple[str, ...] = ()
    book_ahead_s: float = 0.0
    deadline_s: float | None = None
    book_only: bool = False
    sends: tuple[tuple[str, int], ...] = ()


@dataclass(frozen=True, slots=True)
class Command:
    """In a `sandbox` it runs beside copies of its inputs, and its `outputs`, or all new files, are sent back."""

    template: str
    cwd: str
    env: Mapping[str, str]
    sandbox: bool = False
    outputs: tuple[str, ...] | None = None


@dataclass(frozen=True, slots=True)
class JobSpec:
    """A job and the work behind it. `compute_s` is at speed 1. `entry` holds what the jobs of its entry share."""

    job: Job
    compute_s: float
    writes: Mapping[str, int]
    command: Command | None
    ad: JobAd
    entry: JobEntry
