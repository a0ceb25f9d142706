"""Estimates of the memory, disk and time that a run takes, in the parts that are common to the engines."""

from dataclasses import dataclass

from testbed.model.resolved.experiment import Experiment

# Measured with the benchmarks, and rounded down, so that a run that is refused would surely not have fitted.
_MEMORY_AT_START_BYTES = 150e6
_MEMORY_PER_JOB_BYTES = 1200
_LOG_PER_JOB_BYTES = 550
_LOG_PER_READ_BYTES = 150


@dataclass(frozen=True)
class Needs:
    """A low estimate of what one run takes of the machine that carries it out."""

    memory_bytes: float
    # Disk space that stays in use, as results.
    kept_bytes: float
    # Disk space that is freed when the run ends.
    scratch_bytes: float = 0
    # The time that the run keeps one core busy. Only the simulator estimates it.
    simulating_s: float = 0


def broker_memory_bytes(experiment: Experiment) -> float:
    """Estimate the memory of the process that holds the broker and the jobs."""
    return _MEMORY_AT_START_BYTES + len(experiment.specs) * _MEMORY_PER_JOB_BYTES


def log_bytes(experiment: Experiment) -> float:
    """Estimate the size of a run's event log and tables."""
    size_bytes = len(experiment.specs) * _LOG_PER_JOB_BYTES
    if experiment.entry.records == "all":
        size_bytes += sum(len(spec.job.inputs) for spec in experiment.specs) * _LOG_PER_READ_BYTES
    return size_bytes


def output_bytes(experiment: Experiment) -> float:
    """Return the real size of what synthetic jobs write. What a command will write is not known beforehand."""
    return experiment.scale.real_bytes(sum(spec.job.output_bytes for spec in experiment.specs if not spec.command))
