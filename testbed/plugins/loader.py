"""Finds the policies that an experiment names."""

import copy
import inspect
from importlib.metadata import distribution, entry_points
from pathlib import Path
from typing import Any

from testbed.formats.files.scripts import run_script, seed_global_generators
from testbed.formats.files.user_files import locate
from testbed.model.errors import InputError, suggestion, under
from testbed.model.resolved.experiment import Experiment
from testbed.plugins.placement import Allocator, Planner
from testbed.plugins.replication import Replication

GROUPS = {"allocator": "testbed.allocators", "replication": "testbed.replication"}


def load_policy(experiment: Experiment) -> Allocator | Planner:
    policy: Allocator | Planner = _load("allocator", experiment.entry.allocator, (Allocator, Planner), experiment)
    if isinstance(policy, Planner) and any(job.duplicate_after is not None for job in experiment.entry.jobs):
        raise InputError("a duplicate would take a worker that the planner has booked; remove duplicate_after", "jobs")
    for position, job in enumerate(() if isinstance(policy, Planner) else experiment.entry.jobs):
        keys = ("together", "book_ahead", "deadline", "generate", "talks")
        if given := [key for key in keys if getattr(job, key) not in (None, ())]:
            raise InputError(
                "only a planner can honour this; add allocator: reservations, or zonal", "jobs", position, given[0]
            )
    return policy


def load_replication(experiment: Experiment) -> Replication:
    policy: Replication = _load("replication", experiment.entry.replication, (Replication,), experiment)
    return policy


def _load(key: str, choice: dict[str, Any], bases: tuple[type, ...], experiment: Experiment) -> Any:
    """A new instance, built with the experiment's options."""
    options = copy.deepcopy(choice)
    name = options.pop("name")
    if name not in distribution("grid-testbed").entry_points.names:  # Ours draw only from the run's own streams.
        seed_global_generators(experiment.entry.seed)
    with under(key):
        found = _from_file(name, experiment.folder) if ".py" in name else _from_package(key, name)
        if not (isinstance(found, type) and issubclass(found, bases)):
            raise InputError(
                f"{name} must be a subclass of {' or '.join(f'testbed.{base.__name__}' for base in bases)}"
            )
        if inspect.isabstract(found):
            raise InputError(f"{name} must define {' and '.join(sorted(vars(found)['__abstractmethods__']))}()")
        try:
            return found(**options)
        except InputError:
            raise
        except Exception as error:
            takes = ", ".join(inspect.signature(found).parameters) or "none"
            raise InputError(f"{name} could not be built: {error}; its options are: {takes}") from error


def _from_file(name: str, folder: Path) -> object:
    file, colon, class_name = name.rpartition(":")
    if not colon:
        raise InputError(f"name the class too, as in {name}:MyAllocator")
    names = run_script(locate(folder, file))
    if class_name not in names:
        own = [key for key, value in names.items() if getattr(value, "__module__", None) == names["__name__"]]
        raise InputError(f'{file} has no class "{class_name}"; {suggestion(class_name, own)}')
    return names[class_name]


def _from_package(key: str, name: str) -> object:
    installed = entry_points(group=GROUPS[key])
    targets = {entry.value for entry in installed if entry.name == name}
    if not targets:
        advice = suggestion(name, sorted(installed.names))
        raise InputError(f'there is no {key} "{name}" (your own is named as FILE.py:CLASS); {advice}')
    if len(targets) > 1:
        raise InputError(f'two packages both offer "{name}": {" and ".join(sorted(targets))}; uninstall one')
    try:
        return installed[name].load()
    except Exception as error:
        raise InputError(f"the package that offers {name} failed to load: {error}") from error
