"""One check of a run, and what it found."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "degraded", "unknown"]


@dataclass(frozen=True)
class Evidence:
    """The last three say by how much `time / data`, `time` and `data` must each be divided to pass."""

    subject: str
    status: Status
    finding: str
    overload: float = 1.0
    too_fast: float = 1.0
    too_small: float = 1.0
