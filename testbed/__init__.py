"""Grid Testbed. The public interface is the command, the file formats and the names in `__all__`."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from testbed.api import Results, run
    from testbed.cli.up import up
    from testbed.model.errors import Error
    from testbed.model.events import Event
    from testbed.model.jobs import Job
    from testbed.model.topology import Topology
    from testbed.policies.base import Allocator, Planner
    from testbed.policies.fragmentation import fragmentation
    from testbed.policies.grid import Grid, Worker
    from testbed.policies.replication import Replication, Storage

__all__ = [
    "Allocator",
    "Error",
    "Event",
    "Grid",
    "Job",
    "Planner",
    "Replication",
    "Results",
    "Storage",
    "Topology",
    "Worker",
    "fragmentation",
    "run",
    "up",
]

# Loaded on first use: every agent is forked from a process that imports this package.
_HOMES = {
    "Allocator": "policies.base",
    "Error": "model.errors",
    "Event": "model.events",
    "Grid": "policies.grid",
    "Job": "model.jobs",
    "Planner": "policies.base",
    "Replication": "policies.replication",
    "Results": "api",
    "Storage": "policies.replication",
    "Topology": "model.topology",
    "Worker": "policies.grid",
    "fragmentation": "policies.fragmentation",
    "run": "api",
    "up": "cli.up",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'testbed' has no attribute {name!r}")
    return getattr(importlib.import_module(f"testbed.{_HOMES[name]}"), name)
