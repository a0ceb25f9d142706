"""The entries under `jobs:`, as a file gives them."""

import random
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from testbed.model.file.ads import Ad, Expression
from testbed.model.file.distributions import DrawnDuration
from testbed.model.file.schema import (
    TEXT,
    Count,
    Duration,
    FileName,
    Misplaced,
    Percentage,
    PositiveCount,
    Section,
    Size,
    Text,
    Texts,
    also,
    listed,
    quantity_form,
    takes,
)
from testbed.model.units import parse_size

JOB_LIMIT = 5_000_000
# The file that `writes: SIZE` makes.
DEFAULT_OUTPUT = "output"

# Each key that is allowed only beside another key.
_GOES_WITH = {"first": "from", "columns": "from", "cwd": "command", "env": "command", "book_only": "generate"}

# One number, or the least and the most.
_FilesPerJob = Annotated[tuple[PositiveCount, ...], BeforeValidator(listed), Field(min_length=1, max_length=2)]


class ReadEntry(Section):
    """An item under a job's `reads:`: named files, or a random draw from a `dataset`.

    `file` is a name or a pattern. `offset` and `length` limit the read to a range of each file.
    """

    file: Text | None = None
    offset: Size = 0
    length: Size | None = None
    dataset: Text | None = None
    per_job: _FilesPerJob | None = None
    sets: PositiveCount | None = None
    zipf: Annotated[float, Field(ge=0, le=10)] | None = None

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if (self.file is None) == (self.dataset is None):
            raise Misplaced("give either file: or dataset:")
        if self.file is not None and (self.per_job, self.zipf, self.sets) != (None, None, None):
            raise Misplaced("per_job, zipf and sets go with dataset:, not with file:")
        if self.dataset is not None and self.per_job is None:
            raise Misplaced("say how many files each job draws, such as per_job: 2", "per_job")
        if self.per_job and self.per_job[0] > self.per_job[-1]:
            raise Misplaced("give the least first", "per_job")
        return self


@takes(also(TEXT))
def _read_of_file(given: Any) -> Any:
    return given if isinstance(given, dict) else {"file": given}


@takes(also(quantity_form("1 MB")))
def _named_outputs(given: Any) -> Any:
    if isinstance(given, dict):
        return given
    parse_size(given)  # So that a mistake is reported here, and not under a name the user never wrote.
    return {DEFAULT_OUTPUT: given}


class NormalEntry(Section):
    """A normal distribution of durations."""

    mean: Duration
    deviation: Duration

    def draw(self, rng: random.Random) -> float:
        return rng.normalvariate(self.mean, self.deviation)


def _normal(mean: str, deviation: str) -> Any:
    return Field({"mean": mean, "deviation": deviation}, validate_default=True)


_Range = Annotated[
    tuple[Annotated[Count, Field(le=1000)], ...], BeforeValidator(listed), Field(min_length=1, max_length=2)
]


class GeneratorEntry(Section):
    """The `generate:` section, which describes random workflows. The defaults are those of Gehr and Schneider."""

    tasks: _Range = (4, 10)
    duration: DrawnDuration = Field({"uniform": ["250 s", "750 s"]}, validate_default=True)
    cpus: Annotated[tuple[PositiveCount, ...], BeforeValidator(listed), Field(min_length=1)] = tuple(
        2**n for n in range(1, 9)
    )
    dependencies: _Range = (0, 3)
    synchronous: Percentage = 1 / 3
    gap: NormalEntry = _normal("100 s", "1000 s")
    book_ahead: NormalEntry = _normal("150 s", "300 s")
    slack: NormalEntry = _normal("0 s", "300 s")

    @model_validator(mode="after")
    def _ranges_rise(self) -> Self:
        for key, least in {"tasks": 1, "dependencies": 0}.items():
            if not least <= getattr(self, key)[0] <= getattr(self, key)[-1]:
                raise Misplaced(f"give a number, or [LEAST, MOST], from {least}", key)
        if self.synchronous > 1:
            raise Misplaced("a share cannot exceed 100 %", "synchronous")
        return self


class TalksEntry(Section):
    """The `talks:` section: how much each job of an entry sends to each other job.

    The sizes come from a `matrix`, or from teams. A team's members send `within` to each other, and the teams' first
    members exchange `between` with job 0.
    """

    matrix: tuple[tuple[Size, ...], ...] | None = None
    teams_of: Annotated[PositiveCount, Field(le=1000)] | None = None
    within: Size = 0
    between: Size = 0

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if (not self.matrix) == (self.teams_of is None) or (self.matrix and (self.within or self.between)):
            raise Misplaced("give either matrix:, or teams_of: with within: and between:")
        return self

    def sent_by(self, index: int, count: int) -> list[tuple[int, int]]:
        """Return the receiver and the size of each message that job `index` of `count` jobs sends.

        The list begins with the next job, so that the jobs do not all send to the same receiver at once.
        """
        if self.teams_of:
            first = index - index % self.teams_of
            sizes: dict[int, int] = {}
            if index == 0:
                sizes = dict.fromkeys(range(0, count, self.teams_of), self.between)
            elif index == first:
                sizes = {0: self.between}
            sizes |= dict.fromkeys(range(first, min(first + self.teams_of, count)), self.within)
        else:
            sizes = dict(enumerate((self.matrix or ())[index]))
        order = sorted(sizes, key=lambda other: (other - index) % count)
        return [(other, sizes[other]) for other in order if other != index and sizes[other]]


class JobEntry(Section):
    """An item under `jobs:`, which stands for one job or for many alike."""

    name: FileName | None = None
    job_file: Text | None = Field(None, alias="from")
    first: PositiveCount | None = None
    columns: dict[Text, Text] = {}
    count: Annotated[PositiveCount, Field(le=JOB_LIMIT)] | None = None
    each: Text | None = None
    site: Text | None = None
    cpus: PositiveCount | None = None
    after: Texts = ()
    submit: Duration = 0.0
    every: DrawnDuration | None = None
    command: Text | None = None
    cwd: Text | None = None
    env: dict[Text, Text] | None = None
    reads: Annotated[tuple[Annotated[ReadEntry, BeforeValidator(_read_of_file)], ...], BeforeValidator(listed)] = ()
    compute: DrawnDuration | None = None
    burn: bool = False
    writes: Annotated[dict[FileName, Size], BeforeValidator(_named_outputs)] = {}
    estimate: Duration | None = None
    timeout: Duration | None = None
    intensive: Literal["data", "compute"] | None = None
    requirements: Expression | None = None
    rank: Expression | None = None
    ad: Ad = {}
    async_output: bool = False
    duplicate_after: Duration | None = None
    workflow: FileName | None = None
    together: Texts = ()
    book_ahead: Duration | None = None
    deadline: Duration | None = None
    generate: GeneratorEntry | None = None
    book_only: bool = False
    talks: TalksEntry | None = None

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        given = {"from" if name == "job_file" else name for name, value in self if value not in (None, (), {})}
        given -= {name for name, value in self if value is False} | {"submit"}
        if self.generate and (extra := given - {"generate", "name", "count", "site", "book_only", "burn"}):
            raise Misplaced("this cannot be combined with generate:; remove one", min(extra))
        for key, needed in _GOES_WITH.items():
            if key in given and needed not in given:
                raise Misplaced(f"this goes with {needed}:, which is missing", key)
        excluded = {
            "from": ("each", "command", "talks"),
            "each": ("count",),
            "command": ("burn", "talks"),
        }
        for key, others in excluded.items():
            for other in others:
                if {key, other} <= given:
                    raise Misplaced(f"this cannot be combined with {key}:; remove one", other)
        if self.talks and self.count is None:
            raise Misplaced("this goes with count:, which is missing", "talks")
        if self.talks and self.talks.matrix and {len(self.talks.matrix), *map(len, self.talks.matrix)} != {self.count}:
            raise Misplaced(f"give {self.count} rows of {self.count} sizes, one for each job", "talks", "matrix")
        if self.timeout == 0:
            raise Misplaced("a timeout of 0 would end the job at once; remove it for no limit", "timeout")
        for variable in self.env or ():
            if not variable or "=" in variable or variable.startswith("TESTBED_"):
                raise Misplaced('a name may not be empty, hold "=" or begin with TESTBED_', "env", variable)
        return self
