"""What a replayed job does beyond reading its inputs: how its program read each file, and its other requests."""

from dataclasses import dataclass
from pathlib import Path

from agents.datapath.read_ahead import ReadRun


@dataclass(frozen=True, slots=True)
class ReplayedOpen:
    """How a program read one open file. Each run's `compute` is a share of all the job's computing."""

    # Empty for a job that declared its read, which is then replayed as a plain input.
    runs: tuple[ReadRun, ...]
    file_bytes: int
    # Whether the file's folder is listed before the open, which saves the lookups of the files in that folder.
    lists_folder: bool
    # The number of other requests, such as `stat` and `rename`, that go to the site from which the file is read.
    requests: int


@dataclass(frozen=True, slots=True)
class ReplayedWork:
    """The requests of one replayed job. `opens` has an item for each of the job's first inputs."""

    opens: tuple[ReplayedOpen, ...]
    # The number of other requests that go to the site to which the outputs are written.
    requests: int


@dataclass(frozen=True)
class ReplaySource:
    """A saved run that an experiment replays, with each reason why the replay may differ from the run."""

    folder: Path
    doubts: tuple[str, ...]
