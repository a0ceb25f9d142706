"""A topology as users write it: sites and links, in YAML or in a script."""

from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from testbed.model.errors import InputError, under
from testbed.model.schema import (
    Count,
    Duration,
    Factor,
    Misplaced,
    Percentage,
    PositiveCount,
    Rate,
    Section,
    Size,
    Text,
    validate,
)

WORKER_LIMIT = 100_000
# Less than two full packets would drop most of any burst.
SMALLEST_QUEUE_BYTES = 3028


class SiteEntry(Section):
    workers: Annotated[Count, Field(le=WORKER_LIMIT)] = 0
    cpus: PositiveCount = 1
    speed: Factor = 1.0
    lan: Rate = 1e9
    storage: Size = 0
    storage_rate: Rate | None = None
    worker_cache: Size = 0
    site_cache: Size = 0

    @field_validator("site_cache")
    @classmethod
    def _no_site_cache(cls, size_bytes: int) -> int:
        if size_bytes:
            raise ValueError("site caches are not built yet; remove this, or use worker_cache")
        return size_bytes


class DirectionEntry(Section):
    rate: Rate | None = None
    delay: Duration | None = None
    jitter: Duration | None = None
    loss: Percentage | None = None
    queue: Size | None = None

    @model_validator(mode="after")
    def _can_carry_packets(self) -> Self:
        if (self.loss or 0) >= 1:
            raise Misplaced("a link that loses everything joins nothing; use less than 100 %", "loss")
        if self.queue is not None and self.queue < SMALLEST_QUEUE_BYTES:
            raise Misplaced(f"a queue must hold two packets; use at least {SMALLEST_QUEUE_BYTES} B", "queue")
        return self


class LinkEntry(DirectionEntry):
    between: tuple[Text, ...]
    rate: Rate
    rtt: Duration | None = None
    back: DirectionEntry = DirectionEntry()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.between) != 2:
            raise Misplaced("name exactly two sites, as in [bologna, geneva]", "between")
        if self.rtt is not None and (self.delay, self.back.delay) != (None, None):
            raise Misplaced("give rtt or delay (one way), not both", "rtt")
        return self


class TopologyEntry(Section):
    sites: dict[Text, SiteEntry]
    links: tuple[LinkEntry, ...] = ()


class Topology:
    """Builds a topology in a script. Settings are those of an experiment file, such as `rate="1 Gbit/s"`."""

    def __init__(self) -> None:
        self._sites: dict[str, dict[str, Any]] = {}
        self._links: list[dict[str, Any]] = []

    def add_site(self, name: str, **settings: object) -> str:
        """Add a site and return its name."""
        with under("sites", name):
            if name in self._sites:
                raise InputError("this site was added before; give each site its own name")
            validate(SiteEntry, settings)
        self._sites[name] = settings
        return name

    def add_link(self, one: str, other: str, **settings: object) -> None:
        """Link two sites. `back` holds the settings that differ from `other` to `one`."""
        link = {"between": [one, other], **settings}
        with under("links", len(self._links)):
            validate(LinkEntry, link)
        self._links.append(link)

    def to_dict(self) -> dict[str, Any]:
        """The topology as an experiment file would hold it."""
        return {"sites": dict(self._sites), "links": list(self._links)}
