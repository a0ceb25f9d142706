"""A request to run a study, as `testbed run` and `testbed.run` both make it, and the answer to a request."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class StudyRequest:
    """A request to run a study. Each field means what the flag of that name means to `testbed run`."""

    # An experiment file, or the name of a bundled experiment.
    file: Path
    # Changes to the file, each as KEY=VALUE.
    settings: Sequence[str] = ()
    out: Path | None = None
    cluster: str | None = None
    resume: bool = False
    metric: str | None = None
    baseline: str | None = None
    # When false, the tables are written but the report and its figures are not. No flag sets this.
    draw_report: bool = True


@dataclass(frozen=True)
class StudyOutcome:
    """The answer to a request that was run in another process."""

    # The message of whatever stopped the study, or None if the study ran to its end.
    problem: str | None = None
