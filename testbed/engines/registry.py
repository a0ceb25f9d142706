"""The table of engines by name. An engine's code and libraries are loaded only when that engine is asked for."""

import functools
import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from testbed.engines.interface import Engine

_CLASSES = {
    "emulate": "testbed.engines.emulation.engine:EmulationEngine",
    "simulate": "testbed.engines.simulation.engine:SimulationEngine",
    "ssh": "testbed.engines.ssh.engine:SshEngine",
}
ENGINE_NAMES = tuple(_CLASSES)
# The engine that a user means by giving an inventory of machines.
INVENTORY_ENGINE_NAME = "ssh"


@functools.cache
def engine_named(name: str) -> "Engine":
    """Return the engine that `engine: NAME` chooses. One name always gives the same object."""
    engine_class: type[Engine] = pkgutil.resolve_name(_CLASSES[name])
    return engine_class()
