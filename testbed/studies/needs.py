"""What a run will take of time, memory and disk, roughly; and whether this machine has it."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from testbed.model.errors import MachineError
from testbed.model.resolved.experiment import Experiment
from testbed.model.units import format_size

# Measured with the benchmarks, and rounded down, so that what is refused would surely not have fitted.
_MEMORY_BYTES = {"start": 150e6, "job": 1200, "emulated worker": 9e6}
_LOG_BYTES = {"job": 550, "read": 150}
_SIMULATING_S = {"run": 0.02, "job": 3e-4, "request": 1e-3}


@dataclass(frozen=True)
class Needs:
    """`kept_bytes` of disk stay as results, and `scratch_bytes` go when the run ends."""

    simulating_s: float
    memory_bytes: float
    kept_bytes: float
    scratch_bytes: float

    @classmethod
    def of(cls, experiment: Experiment) -> "Needs":
        specs, engine, scale = experiment.specs, experiment.entry.engine, experiment.scale
        reads = sum(len(spec.job.inputs) for spec in specs) if experiment.entry.records == "all" else 0
        kept_bytes = len(specs) * _LOG_BYTES["job"] + reads * _LOG_BYTES["read"]
        if engine != "simulate":
            kept_bytes += scale.real_bytes(sum(spec.job.output_bytes for spec in specs if not spec.command))
        workers = experiment.network.worker_count if engine == "emulate" else 0
        return cls(
            _SIMULATING_S["run"]
            + len(specs) * _SIMULATING_S["job"]
            + experiment.request_count * _SIMULATING_S["request"],
            _MEMORY_BYTES["start"] + len(specs) * _MEMORY_BYTES["job"] + workers * _MEMORY_BYTES["emulated worker"],
            kept_bytes,
            scale.real_bytes(_scratch_bytes(experiment)) if engine == "emulate" else 0,
        )


def _scratch_bytes(experiment: Experiment) -> int:
    """Generated files that are filled, what is staged, and as much of the caches as is sure to be used."""
    sizes = {dataset.name: dataset.size_bytes for dataset in experiment.datasets}
    filled = sum(sizes[each.name] for each in experiment.datasets if experiment.has_commands and not each.listing)
    staged = sum(sizes[name] for name, _ in {(event.stage, event.to) for event in experiment.events} if name)
    read = {each.file: each.size_bytes for spec in experiment.specs for each in spec.job.inputs}
    sites = [site for site in experiment.network.sites.values() if site.workers]
    smallest_cache = min((max(site.site_cache_bytes, site.worker_cache_bytes) for site in sites), default=0)
    return filled + staged + min(sum(read.values()), smallest_cache)


def available_memory_bytes() -> float:
    """A container or a batch job may have less than its machine."""
    limits = [psutil.virtual_memory().available + psutil.swap_memory().free + psutil.Process().memory_info().rss]
    with suppress(OSError, ValueError):
        group = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
        limits.append(int(Path("/sys/fs/cgroup", group, "memory.max").read_text()))
    return min(limits)


def require_room(runs: Sequence[Needs], results: Path, *, here: bool) -> None:
    """`here` says that this machine carries the runs out, and does not only keep their results."""
    if here and (needed := max(run.memory_bytes for run in runs)) > (available := available_memory_bytes()):
        raise MachineError(
            f"a run needs at least {format_size(needed)} of memory, and {format_size(available)} is free; "
            "use fewer jobs or emulated workers, or a larger machine"
        )
    needed = sum(run.kept_bytes for run in runs) + max(run.scratch_bytes * here for run in runs)
    folder = next(path for path in (results.absolute(), *results.absolute().parents) if os.path.isdir(path))
    if needed > (free := shutil.disk_usage(folder).free):
        raise MachineError(
            f"this needs at least {format_size(needed)} of disk, and {folder} has {format_size(free)} free; choose "
            "another with --out, or shrink it with scale.data, records: jobs or --engine simulate"
        )
