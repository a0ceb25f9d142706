"""Finds the allocator or planner that an experiment names."""

import copy
import inspect
from importlib.metadata import entry_points
from pathlib import Path

from testbed.formats.scripts import run_script
from testbed.model.errors import InputError, suggestion, under
from testbed.model.experiment import Experiment
from testbed.policies.base import Allocator, Planner

_GROUP = "testbed.allocators"


def load_policy(experiment: Experiment) -> Allocator | Planner:
    """A new instance, built with the experiment's options."""
    options = copy.deepcopy(experiment.entry.allocator)
    name = options.pop("name")
    with under("allocator"):
        found = _from_file(name, experiment.folder) if ".py" in name else _from_package(name)
        if not (isinstance(found, type) and issubclass(found, Allocator | Planner)):
            raise InputError(f"{name} must be a subclass of testbed.Allocator or testbed.Planner")
        if inspect.isabstract(found):
            raise InputError(f"{name} must define {' and '.join(sorted(found.__abstractmethods__))}()")
        try:
            policy: Allocator | Planner = found(**options)
        except Exception as error:
            takes = ", ".join(inspect.signature(found).parameters) or "none"
            raise InputError(f"{name} could not be built: {error}; its options are: {takes}") from error
    return policy


def _from_file(name: str, folder: Path) -> object:
    file, colon, class_name = name.rpartition(":")
    if not colon:
        raise InputError(f"name the class too, as in {name}:MyAllocator")
    names = run_script(folder / Path(file).expanduser())
    if class_name not in names:
        own = [key for key, value in names.items() if getattr(value, "__module__", None) == names["__name__"]]
        raise InputError(f'{file} has no class "{class_name}"; {suggestion(class_name, own)}')
    return names[class_name]


def _from_package(name: str) -> object:
    installed = entry_points(group=_GROUP)
    targets = {entry.value for entry in installed if entry.name == name}
    if not targets:
        advice = suggestion(name, sorted(installed.names))
        raise InputError(f'there is no allocator "{name}"; {advice} Your own is named as FILE.py:CLASS')
    if len(targets) > 1:
        raise InputError(f'two packages both offer "{name}": {" and ".join(sorted(targets))}; uninstall one')
    try:
        return installed[name].load()
    except Exception as error:
        raise InputError(f"the package that offers {name} failed to load: {error}") from error
