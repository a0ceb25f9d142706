"""Grid Testbed. The public interface is the command, the file formats and the names in `__all__`."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from testbed.api.prompt import up
    from testbed.api.results import Results
    from testbed.api.running import run
    from testbed.model.errors import Error
    from testbed.model.events import Event
    from testbed.model.file.topology import Topology
    from testbed.model.resolved.jobs import Job
    from testbed.plugins.grid import Grid, Worker
    from testbed.plugins.placement import Allocator, Planner
    from testbed.plugins.replication import Replication, Storage
    from testbed.policies.reservations.fragmentation import fragmentation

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

# Each name is loaded on first use, because every agent is forked from a process that imports this package.
_MODULE_OF = {
    "Allocator": "plugins.placement",
    "Error": "model.errors",
    "Event": "model.events",
    "Grid": "plugins.grid",
    "Job": "model.resolved.jobs",
    "Planner": "plugins.placement",
    "Replication": "plugins.replication",
    "Results": "api.results",
    "Storage": "plugins.replication",
    "Topology": "model.file.topology",
    "Worker": "plugins.grid",
    "fragmentation": "policies.reservations.fragmentation",
    "run": "api.running",
    "up": "api.prompt",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'testbed' has no attribute {name!r}")
    return getattr(importlib.import_module(f"testbed.{_MODULE_OF[name]}"), name)
