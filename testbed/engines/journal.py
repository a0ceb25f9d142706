"""The interface through which an engine records a run."""

from typing import Any, Protocol

from testbed.model import events


class Journal(Protocol):
    """The record of one run, to which an engine writes as the run goes on."""

    def begin(self, facts: dict[str, Any]) -> None:
        """Record that the grid is ready, with the engine's facts about its network. Time 0 comes after this call."""

    def record(self, *happened: events.Event) -> None:
        """Add the events to the run's log."""
