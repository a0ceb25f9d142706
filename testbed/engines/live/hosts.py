"""How hosts come to exist and agents are started on them: all that differs between the live engines."""

import socket
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from agents.control.protocol import Contact
from testbed.broker.commands import Disturbance, StartAttempt
from testbed.model import events
from testbed.model.errors import Error
from testbed.plugins.service import Service


class Hosts(Protocol):
    def work_folder(self, worker: str) -> str:
        """Where it may make a job's own folder."""

    def start_folder(self, worker: str, asked: str) -> str:
        """Where a command starts, given the folder on this machine."""

    def clock_offset_s(self, host: str) -> float:
        """What to add to a reading of its clock, to have one of ours."""

    def broker_socket(self) -> socket.socket:
        """A bound socket that agents can be brought to."""

    def start_agents(self, broker: Contact, services: Mapping[str, Service]) -> None: ...

    def facts(self, congestion_controls: Mapping[str, str]) -> dict[str, Any]:
        """How the grid was made, for the manifest. Each host has said which TCP it uses."""

    def make_output_folder(self, order: StartAttempt) -> None: ...

    def keep_attempt(self, order: StartAttempt) -> None:
        """Give a provisional attempt's output and logs the job's own name."""

    def disturb(self, disturbance: Disturbance) -> None: ...

    def watch(self, on_failure: Callable[[Error], None]) -> None:
        """Report, on the running event loop, any failure of the hosts themselves."""

    def start_sampling(self, time_of: Callable[[float], float], record: Callable[[events.Event], None]) -> None: ...

    def stop_sampling(self) -> float:
        """Record the last samples, and return the mean number of cores that other programs used."""
