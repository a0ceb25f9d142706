"""Where an engine writes a run down."""

from typing import Any, Protocol

from testbed.model import events


class Journal(Protocol):
    def begin(self, facts: dict[str, Any]) -> None:
        """The grid is ready."""

    def record(self, *happened: events.Event) -> None: ...
