"""What an experiment makes happen at set times."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import Field, model_validator

from testbed.model.datasets import Dataset
from testbed.model.errors import InputError, suggestion, under
from testbed.model.network import Network
from testbed.model.schema import Duration, Misplaced, PositiveCount, Section, Text, Texts
from testbed.model.units import format_size

# Each action, the keys that it needs, and those that it may have.
_ACTIONS: dict[str, tuple[set[str], set[str]]] = {
    "stage": ({"to"}, {"from", "streams"}),
    "remove": ({"from"}, set()),
    "leave": (set(), set()),
    "join": (set(), set()),
}


class EventEntry(Section):
    at: Duration
    stage: Text | None = None
    remove: Text | None = None
    leave: Texts | None = None
    join: Texts | None = None
    to: Text | None = None
    source: Text | None = Field(None, alias="from")
    streams: Annotated[PositiveCount, Field(le=64)] | None = None

    @model_validator(mode="after")
    def _one_action(self) -> Self:
        given = {"from" if name == "source" else name for name, value in self if value is not None} - {"at"}
        actions = [action for action in _ACTIONS if action in given]
        if len(actions) != 1:
            raise Misplaced(f"give exactly one of {', '.join(f'{action}:' for action in _ACTIONS)}")
        needed, optional = _ACTIONS[actions[0]]
        if missing := needed - given:
            raise Misplaced(f"{actions[0]}: needs this; add it", min(missing))
        if extra := given - needed - optional - set(actions):
            raise Misplaced(f"this does not go with {actions[0]}:; remove it", min(extra))
        return self

    def resolved(self, network: Network, datasets: Mapping[str, Dataset]) -> Self:
        """With host names for sites, and workers for the sites in `leave` and `join`."""
        changes: dict[str, object] = {}
        for key, name in {"stage": self.stage, "remove": self.remove}.items():
            if name is not None and name not in datasets:
                raise InputError(f'there is no dataset "{name}"; {suggestion(name, datasets)}', key)
        for field, key in {"to": "to", "source": "from"}.items():
            if (name := getattr(self, field)) is not None:
                with under(key):
                    changes[field] = network.storage_site(name).name
        if self.stage is not None and self.to is not None:
            needed_bytes, site = datasets[self.stage].size_bytes, network.site(self.to)
            if needed_bytes > site.storage_bytes:
                raise InputError(f"{site.name} has too little storage for {format_size(needed_bytes)}", "to")
        for key in ("leave", "join"):
            if (names := getattr(self, key)) is not None:
                with under(key):
                    changes[key] = tuple(worker for name in names for worker in network.workers_named(name))
        return self.model_copy(update=changes)
